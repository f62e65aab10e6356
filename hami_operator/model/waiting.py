"""Pods that were refused, and room that is kept for them."""

from typing import NamedTuple

from hami_operator.model.allocations import Allocation
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Refusal


class Waiter(NamedTuple):
    pod: Pod
    refusal: Refusal
    """The nearest miss."""
    ruled_out: frozenset[str] = frozenset()
    """Nodes with room that kube-scheduler would not take, for a cause that we cannot see."""
    setbacks: int = 0
    retry_at: float | None = None
    """When `ruled_out`, or its group's pause, lapses."""


class Claim(NamedTuple):
    """Room kept for a pod until kube-scheduler comes back with it.

    It is no charge: it may overlap its victims, and a pod of higher priority may take it.
    """

    pod: Pod
    node: str
    allocation: Allocation
    firm: bool = False
    """It keeps out pods of equal priority too. Otherwise only lower ones."""
    victims: tuple[str, ...] = ()
    """UIDs of the pods that must leave first."""
    until: float = 0

    def binds(self, pod: Pod) -> bool:
        return self.pod.uid != pod.uid and self.pod.priority + self.firm > pod.priority
