"""What the log and the Events say of evictions and drains."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from hami_operator.formats import names
from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge
from hami_operator.model.pods import Pod
from hami_operator.model.reservations import Claim, Drain, stands_for
from hami_operator.scheduling.effects import Evict

Cause = Literal["priority", "reclaim", "idle", "move"]

IN_VAIN = (
    "RoomLost",
    "Some of the room that evictions were to make for it is gone, so it needs a new plan. If the "
    "operator cannot see why, it evicts nobody for this pod for a minute or more",
)
REFUSED = (
    "EvictionRefused",
    "The API server refused to evict a pod for it, which is asked again after 30 s; "
    "the operator's log names that pod and the cause",
)
"""The reason and the message of an Event on the preemptor."""


class Notice(NamedTuple):
    cause: Cause
    line: str
    events: Sequence[tuple[Pod, str, str]]
    """Each with its subject, reason and message."""


class Causes:
    """Why each victim of one plan has to go."""

    def __init__(self, books: Snapshot, effect: Evict) -> None:
        self._books, self._guarantee = books, effect.plan.ground.queue
        self._seats, self._first = {seat.node: seat for seat in effect.seats}, effect.seats[0]
        self._berths = {stands_for(berth.pod): berth for berth in effect.berths}
        members = [(each.pod.group.key, each) for each in effect.plan.victims if each.pod.group]
        self._in_the_way = {key: self._seats[v.node] for key, v in members if v.node in self._seats}
        self._with_cards = {key for key, each in members if each.footprint}

    def notice(self, victim: Charge) -> Notice:
        pod, (seat, need) = victim.pod, self._need(victim)
        if berth := self._berths.get(pod.uid):
            return _move(victim, seat, berth)
        preemptor, kind = seat.pod, self._cause(victim)
        by, of = f"pod {preemptor.key}", f"pod {pod.key}"
        if kind == "idle":
            minutes = (self._books.idle_for(pod) or 0) / 60
            cause = f"because it {names.IDLE_WORDS} for {minutes:.0f} min ({names.IDLE_AFTER})"
            line = f"Evicted {of} from {victim.node} {cause}, for {by}, which needs {need}"
        elif kind == "reclaim":
            borrower = self._books.tree.owners[pod.namespace]
            cause = (
                f"which {names.RECLAIM_WORDS} that GpuQueue {borrower} had borrowed, "
                f"under the guarantee of GpuQueue {self._guarantee}"
            )
            line = f"Evicted {of} from {victim.node} for {by}, {cause}, and needs {need}"
        else:
            cause = f"which has a higher priority ({preemptor.priority} against {pod.priority})"
            line = (
                f"Evicted {of} (priority {pod.priority}) from {victim.node} for {by} "
                f"(priority {preemptor.priority}), which needs {need}"
            )
        told = f"Preempted by {_named(preemptor, pod)}, {cause}, on {victim.node}"
        telling = f"Preempting {_named(pod, preemptor)} to make room on node {seat.node}"
        if victim.node != seat.node:
            told, telling = (f"{each}; it needs {need}" for each in (told, telling))
        if kind == "reclaim":
            telling += f", under the guarantee of GpuQueue {self._guarantee}"
        return Notice(kind, line, ((pod, "Preempted", told), (preemptor, "Preempting", telling)))

    def _cause(self, victim: Charge) -> Cause:
        if self._books.is_idler(victim.pod):
            return "idle"
        return "reclaim" if self._is_loan(victim) else "priority"

    def _is_loan(self, victim: Charge) -> bool:
        """A plan that reclaims may also evict pods of lower priority."""
        pod = victim.pod
        theirs = self._books.tree.path(pod.namespace)
        has_cards = victim.footprint or (pod.group and pod.group.key in self._with_cards)
        return bool(self._guarantee and theirs and self._guarantee not in theirs and has_cards)

    def _need(self, victim: Charge) -> tuple[Charge, str]:
        """The seat that it leaves for, and what that lacks."""
        if seat := self._seats.get(victim.node):
            return seat, "its room"
        pod, books, preemptor = victim.pod, self._books, self._first.pod
        if pod.group and (seat := self._in_the_way.get(pod.group.key)):
            return seat, f"another of the victim's group to leave {seat.node}"
        quotas = (books.quotas.get(pod.namespace) or {}).values()
        shared = [
            f"ResourceQuota {each.name}"
            for each in quotas
            if pod.namespace == preemptor.namespace
            if each.covers(pod.traits) and each.covers(preemptor.traits)
        ]
        shared += (
            f"GpuQueue {name}"
            for name in books.tree.path(pod.namespace)
            if name in books.tree.path(preemptor.namespace)
        )
        return self._first, f"the victim's part of {' or '.join(sorted(shared)) or 'a quota'}"


def _named(pod: Pod, reader: Pod) -> str:
    """Those who read a namespace's Events may have no right to know other teams' pods."""
    return f"pod {pod.key}" if pod.namespace == reader.namespace else "a pod of another namespace"


def _move(victim: Charge, seat: Charge, berth: Charge) -> Notice:
    pod, waiter = victim.pod, seat.pod
    path = (
        f"from {victim.node} to {'other cards there' if berth.node == victim.node else berth.node}"
    )
    told = f"Moved {path} to make way for {_named(waiter, pod)}; room is kept for its replacement"
    telling = f"Moving {_named(pod, waiter)} to make room on node {seat.node}"
    line = f"Moved pod {pod.key} {path} for pod {waiter.key}"
    return Notice("move", line, ((pod, "Moved", told), (waiter, "Moving", telling)))


def drain_line(drain: Drain, claims: Sequence[Claim]) -> str:
    return (
        f"Keeping room {_room([each.seat for each in claims])}, which has waited long; "
        f"pods that have yet to end: {len(drain.awaited)}"
    )


def in_vain_line(seats: Sequence[Charge]) -> str:
    return f"Gave up a plan that had evicted pods {_room(seats)}"


def _room(seats: Sequence[Charge]) -> str:
    pod, nodes = seats[0].pod, sorted({each.node for each in seats})
    party = f"group {pod.group.key}" if pod.group and len(seats) > 1 else f"pod {pod.key}"
    where = nodes[0] + (f" and {len(nodes) - 1} more" if len(nodes) > 1 else "")
    return f"on {where} for {party}"
