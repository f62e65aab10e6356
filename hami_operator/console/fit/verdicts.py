"""One workload's answer, from all that was found."""

from collections.abc import Iterator
from dataclasses import replace

from hami_operator.admission.trial import UNKNOWN, Room
from hami_operator.console.fit import objects, rollouts
from hami_operator.console.fit.answers import Answer
from hami_operator.console.fit.questions import Case
from hami_operator.console.fit.rooms import Found
from hami_operator.console.fit.tried import Fault
from hami_operator.console.obstacles import Obstacles
from hami_operator.console.remedies import deleting
from hami_operator.console.spots import spot
from hami_operator.console.states import absent_mode
from hami_operator.console.text import counted, some
from hami_operator.console.why import describe
from hami_operator.formats import Json, names
from hami_operator.formats.limits import Defaults, containers, resources
from hami_operator.formats.pods import read_pod
from hami_operator.formats.quantities import quantity, typed_whole
from hami_operator.formats.refusals import words
from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Group, Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.vendors import Vendors

_STUCK = "RolloutStuck"
_MANUAL = "its pods keep their old template until you delete them"
_UNSEEN = (
    "the operator's webhook passes over this pod, so it would get no card; remove the label "
    "hami.io/webhook from it and its namespace, or run kubectl hami doctor"
)


def verdict(case: Case, found: Found | None, books: Snapshot | None, defaults: Defaults) -> Answer:
    """The books are given if they have the whole cluster."""
    tried, part = case.tried, case.part
    answer = Answer(
        tried.body["kind"],
        tried.namespace,
        objects.name(tried.body),
        case.wanted,
        part.workload.part,
        warnings=list(dict.fromkeys((*tried.warnings, *part.warnings))),
    )
    faults = [each for each in (tried.fault, part.fault, *case.faults) if each]
    if part.pod and found:
        pod = read_pod(part.pod, defaults)
        answer = _with_room(answer, case, found, pod, books, defaults.vendors)
        faults += _faults(case, found.room, pod, part.pod, books, defaults)
        faults += _update_faults(case, found.room)
        if case.old and not tried.same_pods and rollouts.is_manual(tried.body):
            answer.warnings.append(_MANUAL)
    # A certain "no" comes before a doubt, and a lack of room before what is easily put right.
    faults.sort(key=lambda fault: (fault.reason == UNKNOWN, not fault.final))
    if not faults:
        return replace(answer, fits=True)
    also = [fault.message for fault in faults[1:] if not fault.final]
    (reason, message, _), warnings = faults[0], answer.warnings + also
    if reason == _STUCK and rollouts.is_one_by_one(tried.body) and found:
        advice = "delete the pods that it waits for"
        remedy = deleting(tried.body, tried.namespace, _blockers(case, found.room), advice)
        remedy = replace(remedy, advice=f"once it is applied, {remedy.advice}")
        answer = replace(answer, obstacles=Obstacles(remedies=[remedy]))
    return replace(answer, reason=reason, message=message, warnings=warnings, spare=None)


def _with_room(
    answer: Answer, case: Case, found: Found, pod: Pod, books: Snapshot | None, vendors: Vendors
) -> Answer:
    room, uids = found.room, (each["metadata"]["uid"] for each in case.kept)
    kept = filter(None, map(books.charges.get, uids)) if books else ()
    spare = None if room.spare is None else min(room.spare, case.spare)
    return replace(
        answer,
        wanted=room.wanted if answer.kind == "DaemonSet" else case.wanted,
        placed=None if room.placed is None else min(room.placed, case.new) + len(case.kept),
        running=len(case.kept),
        replaces=sum(bool(each["spec"].get("nodeName")) for each in case.old),
        request=[*describe(pod, vendors), *_other_devices(pod)] or ["no GPU"],
        spots=[
            *(spot(books, c.node, c.allocation, vendors[c.pod.vendor]) for c in kept if books),
            *found.spots[: case.new],
        ],
        evictions=room.evictions,
        evicts=list(found.evicts),
        queue=room.queue,
        borrowed=min(room.borrowed, case.new),
        reclaims=room.reclaims,
        spare=spare,
        spare_is_floor=room.spare_is_floor and spare == room.spare,
        group=found.group,
        obstacles=found.obstacles,
    )


def _other_devices(pod: Pod) -> Iterator[str]:
    for name, amount in pod.request.others:
        if "/" in name:
            yield f"{amount} of {name}, which hami-operator does not hand out"


def _faults(
    case: Case, room: Room, pod: Pod, body: Json, books: Snapshot | None, defaults: Defaults
) -> Iterator[Fault]:
    if pod.problem:
        yield Fault(Reason.BAD_REQUEST, pod.problem)
    if room.misrouted or _went_unseen(body, defaults):
        if body["spec"].get("schedulerName") not in (None, "default-scheduler", *defaults.profiles):
            message = f"only {defaults.scheduler} gives out cards; remove its schedulerName"
            yield Fault("WrongScheduler", message)
        else:
            yield Fault("WebhookSkipped", _UNSEEN)
    if case.over_quota:
        yield Fault(Reason.QUOTA, words(Refusal(Reason.QUOTA, case.over_quota)))
    if room.reason:
        is_mode = room.reason == Reason.MODE
        absent = books and is_mode and absent_mode(books, pod, defaults.vendors[pod.vendor])
        yield Fault(room.reason, absent or _with_cure(case, room, pod, books))
    if (doubt := case.part.workload.count.doubt) and not case.is_counted:
        yield Fault(UNKNOWN, f"{doubt} may be a number of pods; give the number with --replicas")
    if body["spec"].get("resourceClaims") and not pod.request.asks:
        yield Fault(UNKNOWN, "it asks by resource claims, and only kube-scheduler can answer those")


def _went_unseen(body: Json, defaults: Defaults) -> bool:
    """Admission would have given it a number of cards."""
    annotations, vendor = objects.section(body, "metadata", "annotations"), defaults.vendor
    limits = [resources(each) for _, each in containers(body["spec"])]
    sizes = (
        each.get(key, 0) for each in limits for key in (vendor.memory, vendor.percent, vendor.cores)
    )
    asks = any(map(quantity, sizes)) or not annotations.keys().isdisjoint(names.ASK_KEYS)
    return (
        asks
        and typed_whole(annotations.get(names.ASK_COUNT, "1")) != 0
        and not any(vendor.count in each for each in limits)
    )


def _with_cure(case: Case, room: Room, pod: Pod, books: Snapshot | None) -> str:
    if room.reason == Reason.GROUP_INCOMPLETE and pod.group and (cure := _cure(case, pod.group)):
        needs = f"its group starts only when {pod.group.minimum} pods exist"
        return f"{needs}, and {cure}, or lower {names.GROUP_MINIMUM}"
    if books and room.reason == Reason.NO_HOST:
        offered = {name for book in books.nodes.values() for name in book.node.others}
        if absent := [name for name, _ in pod.request.others if name not in offered]:
            return f"no node offers {absent[0]}; check its spelling and its device plugin"
    return room.message


def _cure(case: Case, group: Group) -> str:
    """The change that would have the whole group exist at once."""
    counts = [each.workload.count for each in case.tried.parts]
    if sum(case.wanted if case.is_counted else each.pods for each in counts) >= group.minimum:
        return next((each.cure for each in counts if each.at_first is not None), "")
    own = case.part.workload.count
    return own.cure if own.at_first is None and not case.is_counted else ""


def _update_faults(case: Case, room: Room) -> Iterator[Fault]:
    body, blockers = case.tried.body, _blockers(case, room)
    cure = f"apply it, and delete pod{'s' * (len(blockers) > 1)} {some(blockers)}"
    if early := max(room.stuck_by, case.stuck_by):
        lacking = f"{case.stuck_on_quota} leaves" if case.stuck_on_quota else "there is"
        if not rollouts.is_one_by_one(body):
            cure = f"set {rollouts.setting(body, case.wanted, early)}"
        lack = f"{lacking} no room beside its {counted(len(case.old), 'old pod')}"
        yield Fault(_STUCK, f"the update would never finish, as {lack}; {cure}")
    elif case.new and case.stale and not (replaces := rollouts.replaces_waiting_pods(body)):
        reason, verb = (UNKNOWN, "may") if replaces is None else (_STUCK, "would")
        yield Fault(reason, f"it {verb} not replace a pod that waits with an old template; {cure}")
    if absent := case.held_back - set(map(objects.name, case.kept)):
        held = f"its partition keeps pod {min(absent)}, which does not run, on the old template"
        yield Fault(UNKNOWN, f"{held}; lower the partition")


def _blockers(case: Case, room: Room) -> list[str]:
    """The pods to delete. Deleting only some would let one new pod in, and not the next."""
    return list(map(objects.name, case.old if room.stuck_by or case.stuck_by else case.stale))
