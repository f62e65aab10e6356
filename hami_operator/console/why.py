"""Why one pod waits, and what to do about it."""

from dataclasses import dataclass, field, replace

from hami_operator.console.forms import Form
from hami_operator.console.obstacles import Obstacles, obstacles
from hami_operator.console.spots import Holder, Spot, holders, spot
from hami_operator.console.status import waiting_reason
from hami_operator.console.surveys import complaint, recorded_reason
from hami_operator.console.text import counted, size
from hami_operator.formats import Json
from hami_operator.formats.limits import Defaults
from hami_operator.formats.refusals import words
from hami_operator.model.books import Snapshot
from hami_operator.model.cards import WHOLE
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.requests import Ask
from hami_operator.scheduling.foresight import foresee, hosts
from hami_operator.scheduling.groups import run_of
from hami_operator.scheduling.planner import Planner

_ONLY_THE_LEADER_SEES = (Reason.GROUP_PAUSED, Reason.STALLED)
_NO_NODE_AT_FAULT = (Reason.BAD_REQUEST, Reason.GROUP_INCOMPLETE, Reason.GROUP_DISAGREES)


@dataclass(frozen=True)
class GroupStatus:
    name: str
    minimum: int
    running: int
    waiting: int
    missing: int
    """How many members have yet to be created."""


@dataclass(frozen=True)
class Explanation:
    namespace: str
    name: str
    request: list[str]
    waiting: bool = True
    reason: str = ""
    message: str = ""
    scheduler_message: str = ""
    """What kube-scheduler last recorded on the pod."""
    spot: Spot | None = None
    """Where it is, or would go."""
    evicts: list[Holder] = field(default_factory=list)
    group: GroupStatus | None = None
    obstacles: Obstacles = Obstacles()
    missing_permissions: list[str] = field(default_factory=list)


def describe(pod: Pod) -> list[str]:
    asks = pod.request.asks
    return [(f"{ask.container.name}: " if len(asks) > 1 else "") + _ask(ask) for ask in asks]


def _ask(ask: Ask) -> str:
    if not ask.memory and ask.percent == WHOLE == ask.cores:
        return counted(ask.cards, "whole card")
    memory = size(ask.memory) if ask.memory else f"{ask.percent}% of the memory"
    cores = f" and {ask.cores}% of the cores" if ask.cores else ""
    return f"{memory}{cores} on {'each of ' * (ask.cards > 1)}{counted(ask.cards, 'card')}"


def group_status(books: Snapshot, pod: Pod) -> GroupStatus | None:
    if not pod.group:
        return None
    run = run_of(books, pod)
    counts = (run.running, run.unbound, run.missing)
    return GroupStatus(pod.group.name, pod.group.minimum, *counts)


def is_ours_to_place(pod: Pod) -> bool:
    """Otherwise the pod itself says all that there is to say."""
    return pod.ours and not (pod.node or pod.gated or pod.terminating)


def from_record(pod: Pod, body: Json, defaults: Defaults, books: Snapshot) -> Explanation:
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
    reason = waiting_reason(pod, said)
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
    known: Explanation, pod: Pod, books: Snapshot, planner: Planner, form: Form
) -> Explanation:
    """Add what the placement code finds now."""
    said = known.scheduler_message
    recorded = recorded_reason(said)
    outcome = foresee(books, pod, planner, hosts(books, pod, planner))
    if isinstance(outcome, Refusal):
        if outcome.reason not in _NO_NODE_AT_FAULT:
            known = replace(known, obstacles=obstacles(books, pod, planner, form))
        if said and not recorded:  # kube-scheduler gave up before it came to the cards.
            return known
        return replace(known, reason=outcome.reason, message=words(outcome))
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
