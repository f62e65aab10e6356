"""Why one pod waits, and what to do about it."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from hami_operator.console.forms import Form
from hami_operator.console.obstacles import NO_NODE_AT_FAULT, obstacles
from hami_operator.console.rehearsal import (
    LongQueueError,
    how_many,
    party,
    rivals,
    without,
)
from hami_operator.console.spots import holders, spot
from hami_operator.console.status import waiting_reason
from hami_operator.console.surveys import Survey, complaint, recorded_reason
from hami_operator.console.why import members
from hami_operator.console.why.causes import with_cause
from hami_operator.console.why.explanations import Explanation, describe, group_status
from hami_operator.console.why.rollouts import Kin, Runs, unstick
from hami_operator.formats import Json
from hami_operator.formats.limits import Defaults
from hami_operator.formats.refusals import words
from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.scheduling.fitting import Batch
from hami_operator.scheduling.foresight import foresee, hosts
from hami_operator.scheduling.planner import Planner

_ONLY_THE_LEADER_SEES = (Reason.GROUP_PAUSED, Reason.STALLED)
_UNUSABLE_CLAIM = re.compile(r"persistentvolumeclaim|resourceclaim", re.IGNORECASE)
"""In kube-scheduler's words for a claim that is missing, unbound, in use or being deleted."""


def is_ours_to_place(pod: Pod) -> bool:
    """Otherwise the pod itself says all that there is to say."""
    return pod.ours and not (pod.node or pod.gated or pod.terminating)


def from_record(
    pod: Pod, body: Json, defaults: Defaults, books: Snapshot, is_astray: bool = False
) -> Explanation:
    """All that the pod's own object tells. The books need hold only its node and its group."""
    said = complaint(body)
    known = Explanation(pod.namespace, pod.name, describe(pod), scheduler_message=said)
    if pod.node:
        reason, message = _after_binding(pod, body.get("status") or {})
        if message == pod.problem and books.book(pod.node).node.foreign:
            message = "its node is under NVIDIA's own plugin, which picks its GPUs"
        where = spot(books, pod.node, pod.allocation)
        return replace(known, waiting=False, reason=reason, message=message, spot=where)
    if pod.terminating:
        return replace(known, waiting=False, reason="Terminating", message="it is being deleted")
    reason = waiting_reason(pod, said, is_astray)
    gates = ", ".join(gate["name"] for gate in body["spec"].get("schedulingGates") or ())
    message = {
        "WrongScheduler": (
            f"it names {body['spec'].get('schedulerName')}, and only {defaults.scheduler} gives "
            "out cards; create it again, with that schedulerName if it still lacks it"
        ),
        "SchedulingGated": f"no scheduler looks at it until these gates are removed: {gates}",
        "NotYetTried": "no scheduler has looked at it yet; if this lasts, run kubectl hami doctor",
    }.get(reason, said)
    return replace(known, reason=reason, message=message, group=group_status(books, pod))


def _after_binding(pod: Pod, status: Json) -> tuple[str, str]:
    phase = status.get("phase", "Pending")
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    for state in (status, *(each["state"].get("waiting") or {} for each in containers)):
        if (reason := state.get("reason")) and reason != "PodInitializing":
            return reason, state.get("message", "")
    if pod.awaits_plugin:
        return phase, "the node has yet to admit it; if this lasts, check its kubelet and agent"
    return phase, pod.problem


def explain(
    known: Explanation, pod: Pod, survey: Survey, planner: Planner, form: Form, kin: Kin
) -> Explanation:
    """Add what the placement code finds now."""
    books, said = survey.books, known.scheduler_message
    if _UNUSABLE_CLAIM.search(said):
        return known  # No room would help.
    if blocked := _blocked_group(pod, survey):
        return replace(known, reason="GroupMemberBlocked", message=blocked)
    if survey.namespace:
        return members.explain(known, pod, books, form, kin)
    recorded = recorded_reason(said)
    outcome = foresee(books, pod, planner, hosts(books, pod, planner))
    if isinstance(outcome, Refusal):
        return _refused(known, outcome, pod, books, planner, form, kin)
    own = next((seat for seat in outcome.seats if seat.pod.uid == pod.uid), None)
    if recorded and pod.hosts.unmodelled and pod.uid not in books.seats:
        return known  # Only kube-scheduler knows which nodes its volumes allow.
    known = replace(known, spot=own and spot(books, own.node, own.allocation))
    if evicts := holders((*outcome.victims, *outcome.awaited)):
        known = replace(known, evicts=evicts)
        if pod.uid in books.seats:
            refusal = Refusal(Reason.PREEMPTING, books.seats[pod.uid].charge.node)
            return replace(known, reason=refusal.reason, message=words(refusal))
    if not recorded or recorded in _ONLY_THE_LEADER_SEES:
        return known
    return replace(
        known,
        reason="RoomForIt",
        message=(
            f"it fits {'by evicting pods ' * bool(evicts)}now, and should be placed within "
            "seconds. If it is not, run kubectl hami doctor"
        ),
    )


def _blocked_group(pod: Pod, survey: Survey) -> str:
    """The operator sees only that kube-scheduler offers such a member no node."""
    pods, needed = party(survey.books, pod)
    said = {each.name: survey.complaints.get(each.uid, "") for each in pods[1:]}
    blocked = sorted(name for name, text in said.items() if _UNUSABLE_CLAIM.search(text))
    if len(pods) - len(blocked) >= needed:
        return ""
    name = blocked[0]
    return f"its group cannot start without pod {name}, of which kube-scheduler says: {said[name]}"


def rehearsing(books: Snapshot, pod: Pod, planner: Planner, kin: Kin, queue: bool = True) -> Runs:
    """The new pods are like this one, which need not exist. Without `queue`, nobody else waits."""

    def runs(gone: Collection[str], wanted: int) -> int:
        left = without(books, [*gone, *books.terminating])
        mine = (left.pods.get(uid) for uid in dict.fromkeys((pod.uid, *sorted(kin.uids))))
        own = [e for e in mine if e and not e.node and e.uid not in kin.old][:wanted]
        new = kin.successor or pod
        others = [each for each in rivals(left, new) if queue and each.uid not in kin.uids]
        with suppress(LongQueueError):
            return how_many(left, own, Batch(new, wanted - len(own)), others, planner)
        return 0

    return runs


def _refused(
    known: Explanation,
    refusal: Refusal,
    pod: Pod,
    books: Snapshot,
    planner: Planner,
    form: Form,
    kin: Kin,
) -> Explanation:
    said, stuck, outrun = known.scheduler_message, None, False
    if refusal.reason not in NO_NODE_AT_FAULT:
        known = replace(known, obstacles=obstacles(books, pod, planner, form, kin.uids))
        stuck = unstick(kin, books, rehearsing(books, pod, planner, kin))
        alone = rehearsing(books, pod, planner, kin, queue=False)
        outrun = not stuck and bool(unstick(kin, books, alone))
    # Without a reason of ours, kube-scheduler gave up before it came to the cards.
    ours = refusal if recorded_reason(said) or not said else None
    return with_cause(known, ours, stuck, outrun)
