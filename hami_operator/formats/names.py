"""The names on the wire that are the same for every vendor."""

from collections.abc import Iterable

from hami_operator.vendors import Vendor
from hami_operator.vendors.seam import MUTEX

SCHEDULER = "hami-scheduler"
PLACEHOLDER = "hami-placeholder"
"""Of the pods that ask for nodes: their PriorityClass, and a scheduler that does not exist."""
WEBHOOKS = ("hami-operator", "zzzzzzzz-hami-operator")
"""The API server calls them in the order of their names, so the second follows other people's."""

# Pod annotations that users write.
ASK_COUNT = "hami.io/gpu"
ASK_MEMORY = "hami.io/gpu-memory"
ASK_CORES = "hami.io/gpu-cores"
ASK_CONTAINER = "hami.io/gpu-container"
ASK_KEYS = (ASK_COUNT, ASK_MEMORY, ASK_CORES, ASK_CONTAINER)
NODE_POLICY = "hami.io/node-scheduler-policy"
CARD_POLICY = "hami.io/gpu-scheduler-policy"
WEIGHTS = "hami.io/device-scoring-weights"
GROUP_MINIMUM = "hami.io/pod-group-min"
GROUP_LABEL = "scheduling.x-k8s.io/pod-group"
PREEMPTIBLE = "hami.io/preemptible"
# These two may stand on a namespace too.
IDLE_AFTER = "hami.io/idle-after"
MOVABLE = "hami.io/movable"
MAKE_WAY = "hami.io/make-way"
"""`<UID of a waiting pod>/<node>`, which `kubectl hami defrag --apply` puts on each pod to move."""

GATE = "hami.io/queue"
"""The scheduling gate behind which pods wait outside kube-scheduler."""
RECLAIM_WORDS, IDLE_WORDS = "takes back cards", "had been idle"
"""In a Preempted Event. `why` tells the cause by them."""

# Pod annotations that the operator and the device plugin write.
ASSIGNED_NODE = "hami.io/vgpu-node"
ASSIGNED_TIME = "hami.io/vgpu-time"
BIND_TIME = "hami.io/bind-time"
BIND_PHASE = "hami.io/bind-phase"
WAKE = "hami.io/wake"
CLAIM = "hami.io/preemption"
REPLACES_IDLE = "hami.io/replaces-idle"
ZEROED = "hami.io/zeroed-defaults"
"""The containers in which admission has set a LimitRange's count to 0."""

# Node annotations.
CORDON = "hami.io/device-cordon"
LOCK = MUTEX
PAUSED = "hami.io/agent-paused"
UNMATCHED_CARDS = "hami.io/unmatched-exclusions"
"""The words of a node's `excluded_cards` that name no card. Only its agent can tell."""


def guarded(vendors: Iterable[Vendor]) -> tuple[str, ...]:
    """The pod annotations that users may not write."""
    allocations = dict.fromkeys(key for vendor in vendors for key in vendor.written_keys)
    return ASSIGNED_NODE, ASSIGNED_TIME, *allocations, BIND_TIME, BIND_PHASE, CLAIM
