"""What one pod takes of one node.

A charge's life::

    filter -> HELD --bind--> SENT --the watch shows the pod bound--> BOUND --finished or gone-->
               |              |
               expired,       the pod is known to be unbound at a newer version, or gone
               or replaced

KEPT and PROMISED belong to seats, which are not in the totals. See `reservations`.
"""

from enum import Enum
from typing import NamedTuple

from hami_operator.model.allocations import Allocation, Footprint, footprint
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Amount


class Stage(Enum):
    PROMISED = "promised"
    """The room will exist once other pods have left."""
    KEPT = "kept"
    HELD = "held"
    SENT = "sent"
    """A Binding is on its way, and may commit however late."""
    BOUND = "bound"


class Charge(NamedTuple):
    pod: Pod
    node: str
    allocation: Allocation
    footprint: Footprint
    stage: Stage
    billed: bool = True
    """It counts against quotas. A pod that outlives its deletion keeps only its cards."""

    @classmethod
    def of(cls, pod: Pod, node: str, allocation: Allocation, stage: Stage) -> "Charge":
        exclusive = pod.request.policy.exclusive
        return cls(pod, node, allocation, footprint(allocation, exclusive) + pod.besides, stage)

    @property
    def weight(self) -> object:
        """All that the totals and indices in the books depend on."""
        pod = self.pod
        standing = pod.namespace, pod.priority, pod.preemptible, pod.traits, pod.astray
        return self.node, self.footprint, self.billed, pod.request, pod.problem, standing

    @property
    def amount(self) -> Amount:
        memory = cores = 0
        own = self.footprint[: len(self.footprint) - len(self.pod.besides)]
        for _, usage in own:
            memory, cores = memory + usage.memory, cores + usage.cores
        return Amount(memory, cores, self.pod.request.devices or len(own))
