"""A refusal in words: the cause, then the remedy."""

from hami_operator.formats import names
from hami_operator.model.refusals import Reason, Refusal

_WAIT = "or wait for a pod to finish"
_WORDS = {
    Reason.MODEL: f"too few cards pass the type lists; change {names.USE_MODELS} or nouse-gputype",
    Reason.MODE: f"too few cards are in the mode asked for; change {names.USE_MODES}",
    Reason.UUID: f"too few cards pass the UUID lists; change {names.USE_UUIDS} or nouse-gpuuuid",
    Reason.TOO_SMALL: "even an empty card lacks {}; ask for less GPU memory or add larger cards",
    Reason.PARTITIONED: (
        f"cards in MIG mode take no new pods; put the node's plugin in {names.SHARED_MODE} mode"
    ),
    Reason.UNHEALTHY: "a card it needs is unhealthy; see the device plugin's log on the node",
    Reason.CORDONED: f"a card it needs is cordoned; take it out of the node's {names.CORDON}",
    Reason.SLOTS: f"the cards have no slot left; raise the split count {_WAIT}",
    Reason.MEMORY: f"too few cards have {{}} free; ask for less GPU memory {_WAIT}",
    Reason.CORES: f"too few cards have {{}} of their cores free; ask for fewer cores {_WAIT}",
    Reason.EXCLUSIVE: (
        f"100% of the cores or the mutex policy needs a card to itself; ask for a share {_WAIT}"
    ),
    Reason.NUMA: f"no NUMA node has enough cards with room; drop {names.NUMA_BIND} {_WAIT}",
    Reason.TOO_FEW_CARDS: (
        f"the node has fewer than {{}} cards; {names.COUNT} counts physical cards and not the "
        "slots that nodes advertise, so ask for fewer"
    ),
    Reason.DEVICES: f"allocatable {names.COUNT} is used up; raise the split count {_WAIT}",
    Reason.UNREGISTERED: "no GPUs are registered; if the node has any, run the agent on it",
    Reason.BAD_REGISTRATION: "{}; restart the node's device plugin",
    Reason.PLUGIN_DOWN: f"the device plugin is stopped or offers no {names.COUNT}; check its pod",
    Reason.DISPLACED: (
        f"another device plugin has taken {names.COUNT} over from the one that registered the "
        "cards; take NVIDIA's own plugin off the node, and restart the agent"
    ),
    Reason.DRA: (
        "a DRA driver publishes the node's GPUs too, so they could be given out twice; take "
        "either that driver or the agent off the node"
    ),
    Reason.TAKEN: f"the GPUs under NVIDIA's own plugin are taken; ask for fewer {_WAIT}",
    Reason.UNACCOUNTED_POD: "pod {} may be using any of the cards; delete it or let it finish",
    Reason.STALLED: "the node is still locked for {}; check its kubelet and device plugin",
    Reason.QUOTA: f"too little is left of the {{}}; raise the quota, ask for less {_WAIT}",
    Reason.BAD_REQUEST: "{}",
    Reason.NO_HOST: (
        "the nodes with GPU room are ruled out by taints, affinity, volumes, CPU or RAM; "
        f"loosen those {_WAIT}"
    ),
    Reason.KEPT: f"the room is kept for pods that are ahead of it; raise its priority {_WAIT}",
    Reason.PREEMPTING: "pods are leaving node {} to make room; it starts when they are gone",
    Reason.GROUP_DISAGREES: (
        f"the pods of group {{}} differ in {names.GROUP_MINIMUM}; give them all one value"
    ),
    Reason.GROUP_INCOMPLETE: (
        f"fewer than {{}} pods of its group exist; create the rest or lower {names.GROUP_MINIMUM}"
    ),
    Reason.GROUP_NO_ROOM: (
        f"there is no room for {{}} pods of its group at once; lower {names.GROUP_MINIMUM}, "
        f"ask for less {_WAIT}"
    ),
    Reason.GROUP_FORMING: "group {} is being placed; its pods start together within seconds",
    Reason.GROUP_PAUSED: (
        "kube-scheduler did not place all of group {} in time, and it is tried again shortly; "
        "see the events of its other pods"
    ),
}


def words(refusal: Refusal) -> str:
    return _template(refusal).format(refusal.detail)


def cause(refusal: Refusal) -> str:
    """Without the remedy."""
    return _template(refusal).partition("; ")[0].format(refusal.detail)


def _template(refusal: Refusal) -> str:
    """An agent that has paused its node may say why."""
    return (
        "{}" if refusal.reason is Reason.PLUGIN_DOWN and refusal.detail else _WORDS[refusal.reason]
    )


def explain(refusal: Refusal) -> str:
    return f"{refusal.reason}: {words(refusal)}"
