"""The Cause line. A refusal's stock advice is cut down to what the findings bear out."""

from dataclasses import replace

from hami_operator.console.obstacles import Obstacles
from hami_operator.console.why.explanations import Explanation
from hami_operator.console.why.rollouts import Stuck
from hami_operator.formats import names
from hami_operator.formats.refusals import cause, words
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.vendors import Vendor

_LACKING_ROOM = {
    Reason.MEMORY: "",
    Reason.CORES: "",
    Reason.EXCLUSIVE: "",
    Reason.TAKEN: "",
    Reason.QUOTA: "",
    Reason.LIMIT: "",
    Reason.GUARANTEE: "",
    Reason.TOO_SMALL: "add larger cards",
    Reason.TOO_FEW_CARDS: "add a node with more",
    Reason.SLOTS: "raise the split count",
    Reason.DEVICES: "raise the split count",
    Reason.NUMA: "drop {vendor.numa_bind}",
    Reason.PLACE: "",
    Reason.UNWIRED: "",
    Reason.BOND: "",
    Reason.NO_HOST: "loosen those",
    Reason.HOSTS_RULED_OUT: "loosen those",
    Reason.KEPT: "",
    Reason.GROUP_NO_ROOM: f"lower {names.GROUP_MINIMUM}",
}
"""Each with its advice on which the findings have no bearing."""
_FOR_OTHERS = {Reason.SLOTS: "add cards", Reason.DEVICES: "add nodes"}
"""The split count is a setting of the default vendor's plugin."""
_RATIONS = {Reason.QUOTA: "quota", Reason.LIMIT: "limit", Reason.GUARANTEE: "guarantee"}
RAISE_ITS_PRIORITY = "raise its priority"


def with_cause(
    known: Explanation,
    refusal: Refusal | None,
    stuck: Stuck | None,
    vendor: Vendor,
    outrun: bool = False,
) -> Explanation:
    """Without a refusal the recorded words stand. `outrun`: others would get its old pods' room."""
    found = known.obstacles
    if stuck and stuck.remedy:
        if refusal:
            known = replace(
                known, reason=refusal.reason, message=cause(refusal, vendor) + stuck.words
            )
        found = replace(found, remedies=[stuck.remedy, *found.remedies])
        if stuck.old:
            found = replace(found, in_the_way=list(stuck.old), only_its_own=True)
        else:  # The template needs no change, and a pod that is made from it no other pod's room.
            found = replace(found, in_the_way=[], smaller=[], rewrites=[])
        return replace(known, obstacles=found)
    if refusal:
        known = replace(
            known, reason=refusal.reason, message=_message(refusal, found, vendor, outrun)
        )
    return with_sentence(known, stuck.words) if stuck else known


def with_sentence(known: Explanation, sentence: str) -> Explanation:
    return replace(known, message=f"{known.message.rstrip('. ')}. {sentence}")


def _message(refusal: Refusal, found: Obstacles, vendor: Vendor, outrun: bool) -> str:
    wait = "wait for a pod to finish" * bool(found.in_the_way and not found.only_its_own)
    if any(each.overdue for each in found.in_the_way):
        wait = "check the finalizers and the node of the pod that is overdue"
    if found.budgets:
        budgets = " and ".join(found.budgets)
        is_mixed = found.queues or any(each.idle for each in found.in_the_way)
        whom = "pods" if is_mixed else "pods of lower priority"
        why = f", and PodDisruptionBudget {budgets} keeps it from evicting {whom}"
        options = [*found.levers, wait]
    elif outrun:
        why = ", and pods that wait ahead of it could take the room of its workload's old pods"
        options = [*found.levers, _less(found, vendor), wait]
    elif refusal.reason in _LACKING_ROOM:
        why = ", as its own workload's pods hold the rest" * found.only_its_own
        advice = _LACKING_ROOM if vendor.is_default else _LACKING_ROOM | _FOR_OTHERS
        stock = advice[refusal.reason].format(vendor=vendor)
        options = [*found.levers, stock, _less(found, vendor), wait]
    else:
        return words(refusal, vendor)
    *first, last = list(filter(None, options)) or [_last_resort(refusal)]
    return f"{cause(refusal, vendor)}{why}; {', '.join(first)}{' or ' * bool(first)}{last}"


def _less(found: Obstacles, vendor: Vendor) -> str:
    if len(found.smaller) == 1 and found.smaller[0].cards is found.smaller[0].cores is None:
        return "ask for less GPU memory" if vendor.is_default else f"lower {vendor.memory}"
    return "ask for less" * bool(found.smaller)


def _last_resort(refusal: Refusal) -> str:
    if larger := _RATIONS.get(refusal.reason):
        return f"it needs a larger {larger}, and room beside the pods that run or wait ahead of it"
    if refusal.reason is Reason.KEPT:
        return "wait for those to start"
    return "it needs more cards that it can use"
