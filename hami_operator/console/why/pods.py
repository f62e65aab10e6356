"""Why one pod waits, and what to do about it."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache

from hami_operator.console.forms import Form
from hami_operator.console.moves import MoveFinder, under_way
from hami_operator.console.obstacles import NO_NODE_AT_FAULT, Obstacles, obstacles
from hami_operator.console.rationing import queue_figures
from hami_operator.console.rehearsal import (
    LongQueueError,
    how_many,
    party,
    rivals,
    without,
)
from hami_operator.console.spots import holders, spot
from hami_operator.console.states import absent_mode, waiting_reason
from hami_operator.console.surveys import Survey, complaint, recorded_reason
from hami_operator.console.why import members, waste
from hami_operator.console.why.causes import RAISE_ITS_PRIORITY, with_cause
from hami_operator.console.why.explanations import Explanation, describe, group_status
from hami_operator.console.why.rollouts import Kin, Runs, unstick
from hami_operator.formats import Json, names
from hami_operator.formats.limits import Defaults
from hami_operator.formats.refusals import words
from hami_operator.model.books import Snapshot
from hami_operator.model.hosts import Hosts
from hami_operator.model.nodes import Node
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.reservations import Drain
from hami_operator.placement.hosts import admits
from hami_operator.scheduling.fitting import Batch, priority_helps, reclaimed
from hami_operator.scheduling.foresight import foresee, hosts
from hami_operator.scheduling.misses import beyond_hosts
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.slices import finish
from hami_operator.vendors import Vendors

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
    vendor, request = defaults.vendors[pod.vendor], describe(pod, defaults.vendors)
    known = Explanation(pod.namespace, pod.name, request, scheduler_message=said)
    if pod.node:
        reason, message = _after_binding(pod, body.get("status") or {})
        if message == pod.problem and _is_theirs(pod, books.book(pod.node).node):
            message = f"its node is under {vendor.maker}'s own plugin, which picks its GPUs"
        where = spot(books, pod.node, pod.allocation, vendor)
        return replace(known, waiting=False, reason=reason, message=message, spot=where)
    if pod.terminating:
        return replace(known, waiting=False, reason="Terminating", message="it is being deleted")
    reason = waiting_reason(pod, said, is_astray)
    gates = (gate["name"] for gate in body["spec"].get("schedulingGates") or ())
    theirs = ", ".join(name for name in gates if name != names.GATE)
    message = {
        "WrongScheduler": (
            f"it names {body['spec'].get('schedulerName')}, and only {defaults.scheduler} gives "
            "out cards; create it again, with that schedulerName if it still lacks it"
        ),
        "SchedulingGated": f"no scheduler looks at it until these gates are removed: {theirs}",
        "NotYetTried": "no scheduler has looked at it yet; if this lasts, run kubectl hami doctor",
    }.get(reason, said.removeprefix(f"{reason}: ") if pod.outside else said)
    return replace(known, reason=reason, message=message, group=group_status(books, pod))


def _is_theirs(pod: Pod, node: Node) -> bool:
    """Whether the vendor's own plugin serves it. The user may have no right to see the node."""
    if node.foreign and pod.vendor in node.vendors:
        return True
    is_unserved = pod.vendor not in node.vendors or bool(pod.vendor and node.unclaimed)
    return is_unserved and pod.request.plain and not (pod.ours or pod.allocation)


def _after_binding(pod: Pod, status: Json) -> tuple[str, str]:
    phase = status.get("phase", "Pending")
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    for state in (status, *(each["state"].get("waiting") or {} for each in containers)):
        if (reason := state.get("reason")) and reason != "PodInitializing":
            return reason, state.get("message", "")
    if pod.awaits_plugin:
        plugin = "device plugin" if pod.vendor else "agent"
        return phase, f"the node has yet to admit it; if this lasts, check its kubelet and {plugin}"
    return phase, pod.problem


def explain(
    known: Explanation,
    pod: Pod,
    survey: Survey,
    planner: Planner,
    form: Form,
    kin: Kin,
    finder: MoveFinder | None = None,
) -> Explanation:
    """Add what the placement code finds now. Without a finder, no moves are sought."""
    books, said = survey.books, known.scheduler_message
    if _UNUSABLE_CLAIM.search(said):
        return known  # No room would help.
    if blocked := _blocked_group(pod, survey):
        return replace(known, reason="GroupMemberBlocked", message=blocked)
    recorded, vendors, vendor = recorded_reason(said), survey.vendors, survey.vendors[pod.vendor]
    if survey.has_nodes and (absent := absent_mode(books, pod, vendor)):
        return replace(known, reason=Reason.MODE, message=absent)
    if survey.namespace:
        return waste.with_meekness(members.explain(known, pod, survey, form, kin), pod)
    if pod.request.asks:
        known = replace(known, queue=books.tree.owners.get(pod.namespace, ""))
    outcome = foresee(books, pod, planner, offered := hosts(books, pod, planner))
    if isinstance(outcome, Refusal):
        outcome = finish(beyond_hosts(books, pod, planner, offered, outcome))
        if isinstance(drain := books.reservation_of(pod.uid), Drain):
            known = _draining(known, outcome, pod, drain, books, planner, vendors, form, kin)
        else:
            known = _refused(known, outcome, pod, books, planner, vendors, form, kin)
        known = waste.with_berths(known, pod, survey, planner)
        known = waste.with_moves(known, outcome, pod, survey, finder) if finder else known
        return waste.with_rights_back(waste.with_meekness(known, pod), pod, books, planner)
    own = next((seat for seat in outcome.seats if seat.pod.uid == pod.uid), None)
    unseen = recorded is Reason.STALLED or pod.hosts.unmodelled
    if recorded and unseen and pod.uid not in books.seats:
        return known  # We cannot see which nodes are stalled, or which its volumes allow.
    known = replace(known, spot=own and spot(books, own.node, own.allocation, vendor))
    if leavers := (*outcome.victims, *outcome.awaited):
        expected = survey.replacements
        moved = {uid for uid, each in expected.items() if each.node}
        known = replace(
            known,
            evicts=holders((each for each in leavers if each.pod.uid not in moved), vendors, books),
            moves=under_way(survey, leavers),
            reclaims=dict(reclaimed(books, pod, (e for e in leavers if e.pod.uid not in expected))),
            obstacles=Obstacles(queues=list(queue_figures(books, pod))),
        )
        if pod.uid in books.seats:
            refusal = Refusal(Reason.PREEMPTING, books.seats[pod.uid].charge.node)
            doing = "the operator is moving pods for it: " * bool(known.moves)
            return replace(known, reason=refusal.reason, message=doing + words(refusal, vendor))
    if not recorded or recorded in _ONLY_THE_LEADER_SEES:
        return known
    return replace(
        known,
        reason="RoomForIt",
        message=(
            f"it fits {'by evicting pods ' * bool(leavers)}now, and should be placed within "
            "seconds. If it is not, "
            + "look for the Events EvictionRefused and RoomLost in kubectl describe pod, or "
            * bool(leavers)
            + "run kubectl hami doctor"
        ),
    )


def _blocked_group(pod: Pod, survey: Survey) -> str:
    """The operator sees only that kube-scheduler offers such a member no node."""
    pods, needed = party(survey.books, pod)
    nodes = [book.node for book in survey.books.nodes.values()] if survey.has_nodes else []

    @cache
    def is_admitted(hosts: Hosts, cards: bool) -> bool:
        member = replace(pod, hosts=hosts)
        return any(admits(node, member) for node in nodes if not (cards and node.gpuless))

    admitted = {each.uid: is_admitted(each.hosts, bool(each.request.asks)) for each in pods}
    blocked = {}
    for other in pods[1:]:
        if _UNUSABLE_CLAIM.search(said := survey.complaints.get(other.uid, "")):
            blocked[other.name] = f"of which kube-scheduler says: {said}"
        elif admitted[pod.uid] and not admitted[other.uid]:
            blocked[other.name] = "whose node selector, affinity or tolerations suit no node"
    if len(pods) - len(blocked) >= needed:
        return ""
    return f"its group cannot start without pod {min(blocked)}, {blocked[min(blocked)]}"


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


def _draining(
    known: Explanation,
    refusal: Refusal,
    pod: Pod,
    drain: Drain,
    books: Snapshot,
    planner: Planner,
    vendors: Vendors,
    form: Form,
    kin: Kin,
) -> Explanation:
    """What would start it sooner is the same as if no room were kept for it."""
    bare = books.without_reservation(drain.party)
    if refusal.reason is not Reason.DRAINING:  # Its stored claim has turned out not to work.
        return _refused(known, refusal, pod, bare, planner, vendors, form, kin)
    found, seat = (
        obstacles(bare, pod, planner, vendors, form, kin.uids),
        books.seats[pod.uid].charge,
    )
    found = replace(found, in_the_way=holders(drain.awaited, vendors), only_its_own=False)
    vendor = vendors[pod.vendor]
    known = replace(known, obstacles=found, spot=spot(books, seat.node, seat.allocation, vendor))
    stuck = unstick(kin, bare, rehearsing(bare, pod, planner, kin), vendors)
    return with_cause(known, refusal, stuck, vendor)


def _refused(
    known: Explanation,
    refusal: Refusal,
    pod: Pod,
    books: Snapshot,
    planner: Planner,
    vendors: Vendors,
    form: Form,
    kin: Kin,
) -> Explanation:
    said, stuck, outrun = known.scheduler_message, None, False
    if refusal.reason not in NO_NODE_AT_FAULT:
        known = replace(known, obstacles=obstacles(books, pod, planner, vendors, form, kin.uids))
        stuck = unstick(kin, books, rehearsing(books, pod, planner, kin), vendors)
        alone = rehearsing(books, pod, planner, kin, queue=False)
        outrun = not stuck and bool(unstick(kin, books, alone, vendors))
        if (outrun and not _has_rivals_in_other_queues(books, pod)) or (
            refusal.reason is Reason.KEPT and finish(priority_helps(books, pod, planner))
        ):
            levers = [RAISE_ITS_PRIORITY, *known.obstacles.levers]
            known = replace(known, obstacles=replace(known.obstacles, levers=levers))
    # Without a reason of ours, kube-scheduler gave up before it came to the cards.
    ours = refusal if recorded_reason(said) or not said else None
    return with_cause(known, ours, stuck, vendors[pod.vendor], outrun)


def _has_rivals_in_other_queues(books: Snapshot, pod: Pod) -> bool:
    paths = {books.tree.path(each.namespace) for each in rivals(books, pod)}
    return bool(paths - {(), books.tree.path(pod.namespace)})
