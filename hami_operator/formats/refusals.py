"""A refusal in words: the cause, then the remedy."""

import re
from functools import cache, lru_cache

from hami_operator.formats import names
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.requests import Bond
from hami_operator.vendors import DEFAULT, Vendor

_WAIT = "or wait for a pod to finish"
_UNCHECKED = (
    ". Its volumes and claims are checked only once it is let in; "
    "kubectl hami why looks for a missing volume claim now"
)
_NAME_A_POD = (Reason.UNACCOUNTED_POD, Reason.STALLED, Reason.ENDING)
_POD_KEY = re.compile(r"([a-z0-9-]+)/[a-z0-9.-]+$")


@cache
def _templates(vendor: Vendor) -> dict[Reason, str]:
    return _usual(vendor) if vendor.is_default else _usual(vendor) | _in_its_own_names(vendor)


def _in_its_own_names(vendor: Vendor) -> dict[Reason, str]:
    """Our annotations, our agent and its settings are for the default vendor alone."""
    plugin, memory = f"{vendor.maker}'s device plugin for HAMi", vendor.memory
    if vendor.memory_unit > 1:
        memory += f" (in units of {vendor.memory_unit} MiB)"
    unregistered = (
        f"no {vendor.count} cards are registered; if the node has any, run {plugin} on it"
    )
    found = {
        Reason.UNREGISTERED: unregistered,
        Reason.SIZE: f"the cards have no profile of that size; change {vendor.count}",
        Reason.MODE: (
            f"the node does not allow the mode asked for; change {' or '.join(vendor.options)}, "
            "or allow it on the node"
        ),
        Reason.TOO_SMALL: f"even an empty card lacks {{}}; lower {memory} or add larger cards",
        Reason.MEMORY: f"too few cards have {{}} free; set a lower {memory} {_WAIT}",
        Reason.CORES: f"too few cards have enough cores free; set a lower {vendor.cores} {_WAIT}",
        Reason.SLOTS: f"too few cards have a slot left; add {vendor.count} cards {_WAIT}",
        Reason.DEVICES: f"the node takes no more {vendor.count}; add nodes {_WAIT}",
        Reason.DISPLACED: (
            f"another device plugin has taken {vendor.count} over from the one that registered the "
            f"cards; run only {plugin} on the node, or remove its annotation {vendor.register}"
        ),
    }
    if not vendor.memory or vendor.quota_resources[1] != vendor.cores:
        full = f"too few cards have room; lower {vendor.count}, add cards {_WAIT}"
        found |= dict.fromkeys((Reason.SLOTS, Reason.MEMORY, Reason.CORES, Reason.PLACE), full)
    elif not vendor.cores:
        found[Reason.CORES] = f"too few cards have room; lower {vendor.memory} {_WAIT}"
    return found


def _usual(vendor: Vendor) -> dict[Reason, str]:
    agreed = " and ".join(vendor.options) or vendor.memory
    return {
        Reason.VENDOR: f"the node has no {vendor.count} cards; add a node that has",
        Reason.SIZE: "no profile of the cards covers it; ask for less GPU memory or fewer cores",
        Reason.PLACE: f"the cards have no free place for its profile; ask for less {_WAIT}",
        Reason.COMPANY: (
            f"the cards with room have pods that differ from it in {agreed}; change that {_WAIT}"
        ),
        Reason.UNWIRED: f"the free cards are not wired to each other; lower {vendor.count} {_WAIT}",
        Reason.COUNT: f"the node's cards are not wired in sets of {{}}; change {vendor.count}",
        Reason.BOND: (
            "its containers need the same cards, and none has room for all of them; "
            f"ask for less {_WAIT}"
            if vendor.bond is Bond.TOGETHER
            else "its containers differ in size, so they need a card each, and too few have room; "
            f"give them equal amounts {_WAIT}"
        ),
        Reason.MODEL: (
            "too few cards pass the type lists; "
            f"change {vendor.use_models} or {_short(vendor.ban_models)}"
        ),
        Reason.MODE: f"too few cards are in the mode asked for; change {vendor.use_modes}",
        Reason.UUID: (
            "too few cards pass the UUID lists; "
            f"change {vendor.use_uuids} or {_short(vendor.ban_uuids)}"
        ),
        Reason.TOO_SMALL: (
            "even an empty card lacks {}; ask for less GPU memory or add larger cards"
        ),
        Reason.PARTITIONED: (
            f"its cards are in {vendor.partitioned_mode.upper()} mode and list no profiles; "
            "see the device plugin's log on the node"
        ),
        Reason.UNHEALTHY: "a card it needs is unhealthy; see the device plugin's log on the node",
        Reason.CORDONED: f"a card it needs is cordoned; take it out of the node's {names.CORDON}",
        Reason.SLOTS: f"the cards have no slot left; raise the split count {_WAIT}",
        Reason.MEMORY: f"too few cards have {{}} free; ask for less GPU memory {_WAIT}",
        Reason.CORES: f"too few cards have {{}} of their cores free; ask for fewer cores {_WAIT}",
        Reason.EXCLUSIVE: (
            f"all the cores, or the mutex policy, need an empty card; ask for a share {_WAIT}"
        ),
        Reason.NUMA: f"no NUMA node has enough cards with room; drop {vendor.numa_bind} {_WAIT}",
        Reason.TOO_FEW_CARDS: (
            f"the node has fewer than {{}} cards; {vendor.count} counts physical cards and not the "
            "slots that nodes advertise, so ask for fewer"
        ),
        Reason.DEVICES: f"allocatable {vendor.count} is used up; raise the split count {_WAIT}",
        Reason.UNREGISTERED: "no GPUs are registered; if the node has any, run the agent on it",
        Reason.NO_GPUS: "the node has no GPUs",
        Reason.BAD_REGISTRATION: "{}; restart the node's device plugin",
        Reason.PLUGIN_DOWN: (
            f"the device plugin is stopped or offers no {vendor.count}; check its pod"
        ),
        Reason.DISPLACED: (
            f"another device plugin has taken {vendor.count} over from the one that registered the "
            f"cards; take {vendor.maker}'s own plugin off the node, and restart the agent"
        ),
        Reason.DRA: (
            "a DRA driver publishes the node's GPUs too, so they could be given out twice; take "
            "either that driver or the agent off the node"
        ),
        Reason.TAKEN: (
            f"the GPUs under {vendor.maker}'s own plugin are taken; ask for fewer {_WAIT}"
        ),
        Reason.UNACCOUNTED_POD: "pod {} may be using any of the cards; delete it or let it finish",
        Reason.ENDING: "its plugin can make no instance while one is ending; wait for pod {}",
        Reason.CONTAINERS: (
            "even when empty, the node's cards cannot hold all of its containers; "
            "ask for less, or give its containers equal amounts"
        ),
        Reason.STALLED: "the node is still locked for {}; check its kubelet and device plugin",
        Reason.QUOTA: f"too little is left of the {{}}; raise the quota, ask for less {_WAIT}",
        Reason.LIMIT: (
            f"too little is left of the limit for {{}}; raise the limit, ask for less {_WAIT}"
        ),
        Reason.GUARANTEE: (
            "it may not borrow, and too little is left of the guarantee for {}; "
            f"raise the guarantee, drop {names.PREEMPTIBLE} {_WAIT}"
        ),
        Reason.BAD_REQUEST: "{}",
        Reason.NO_HOST: (
            "the nodes with GPU room are ruled out by taints, affinity, volumes, CPU or RAM; "
            f"loosen those {_WAIT}"
        ),
        Reason.HOSTS_RULED_OUT: (
            "the nodes with suitable cards are ruled out by CPU, RAM, taints, ports or other pods; "
            f"ask for less CPU or RAM, loosen its rules {_WAIT}"
        ),
        Reason.UNTRIED: "it has just joined the queue; it is tried within seconds",
        Reason.KEPT: (
            "the room is kept for pods that are ahead of it; "
            f"raise its priority, unless they are in another GpuQueue, {_WAIT}"
        ),
        Reason.PREEMPTING: "pods are leaving node {} to make room; it starts when they are gone",
        Reason.DRAINING: (
            "it has waited long, so the room that pods leave on node {} is kept for it; "
            "it starts when enough of them have ended"
        ),
        Reason.GROUP_DISAGREES: (
            f"the pods of group {{}} differ in {names.GROUP_MINIMUM}; give them all one value"
        ),
        Reason.GROUP_INCOMPLETE: (
            f"fewer than {{}} pods of its group exist; create the rest "
            f"or lower {names.GROUP_MINIMUM}"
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


def _short(key: str) -> str:
    return key.rpartition("/")[2]


def words(refusal: Refusal, vendor: Vendor = DEFAULT) -> str:
    if refusal.ration:
        lack, _, remedy = words(refusal.ration, vendor).partition("; ")
        return f"{lack}, and {cause(refusal, vendor)}; {remedy}"
    return _template(refusal, vendor).format(_detail(refusal, vendor))


def _detail(refusal: Refusal, vendor: Vendor) -> str:
    if refusal.reason is not Reason.QUOTA or vendor.is_default:
        return refusal.detail
    what, _, quota = refusal.detail.partition(" in ")
    named = dict(zip(("GPU memory", "GPU cores", "GPU count"), vendor.quota_resources, strict=True))
    return f"{named.get(what) or what} in {quota}"


def cause(refusal: Refusal, vendor: Vendor = DEFAULT) -> str:
    """Without the remedy."""
    return _template(refusal, vendor).partition("; ")[0].format(_detail(refusal, vendor))


def _template(refusal: Refusal, vendor: Vendor) -> str:
    """An agent that has paused its node may say why."""
    said = refusal.reason is Reason.PLUGIN_DOWN and refusal.detail
    return "{}" if said else _templates(vendor)[refusal.reason]


def discreet(refusal: Refusal, namespace: str) -> Refusal:
    """As that namespace may hear it. Its members may have no right to know other teams' pods."""
    if refusal.reason not in _NAME_A_POD:
        return refusal
    named = _POD_KEY.sub(lambda m: m[0] if m[1] == namespace else "(name withheld)", refusal.detail)
    return refusal._replace(detail=named)


def explain(refusal: Refusal, vendor: Vendor = DEFAULT) -> str:
    """For kube-scheduler."""
    return unformatted(f"{refusal.reason}: {words(refusal, vendor)}")


def explain_outside(refusal: Refusal, pod: Pod, vendor: Vendor = DEFAULT) -> str:
    """For a pod behind our gate, whose claims kube-scheduler has not looked at."""
    return _explained(discreet(refusal, pod.namespace), vendor) + _UNCHECKED * bool(
        pod.hosts.unmodelled
    )


_explained = lru_cache(1024)(explain)


def unformatted(text: str) -> str:
    """kube-scheduler uses our text as the format of its Event, but as it is in the condition.

    So no way of writing a percent sign comes out right in both.
    """
    return text.replace("%", " percent")
