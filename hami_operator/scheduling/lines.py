"""The waiting pods, in lines: one for each kind of pod, and one for each group that must start.

A line remembers where it has failed. So a pod that cannot be helped costs nothing until a node
changes, and then only a look at that node.
"""

import heapq
import math
from bisect import bisect_right
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Refusal
from hami_operator.model.waiting import Waiter
from hami_operator.scheduling.entitlement import Entitlement
from hami_operator.scheduling.evidence import Evidence, Numbering
from hami_operator.scheduling.groups import run_of
from hami_operator.scheduling.kinds import likeness
from hami_operator.scheduling.ledger import Changes, Ledger, purses
from hami_operator.scheduling.slices import Search, mapped

MOST_NAMED = 256
MEMORY_SECONDS = 600
"""How long after its pause a line remembers that it has evicted in vain."""
SECONDS_PER_NODE = 0.0001
"""Searches of the whole cluster for a change in somebody's standing are this far apart."""

Place = tuple[tuple[Any, ...], int, str]
"""A pod's turn, its ticket and its UID."""

SHORTEST_CALM = 1


class Scope:
    """Some nodes, or all of them once they are too many to list for every line."""

    def __init__(self, everywhere: bool = False) -> None:
        self._names: set[str] | None = None if everywhere else set()

    def __bool__(self) -> bool:
        return self._names is None or bool(self._names)

    def add(self, more: "Iterable[str] | Scope") -> None:
        names = more._names if isinstance(more, Scope) else more
        if self._names is not None and names is not None:
            self._names.update(names)
        if names is None or (self._names and len(self._names) > MOST_NAMED):
            self._names = None

    def nodes(self, books: Snapshot) -> Collection[str]:
        return books.nodes if self._names is None else [n for n in self._names if n in books.nodes]


@dataclass(eq=False)
class Line:
    number: int
    pod: Pod
    """Of those that are or were in it, one with the most rights."""
    group: str
    """The group's key, in a line of pods that start together."""
    places: list[Place] = field(default_factory=list)
    """In order. Those of pods that have left are dropped when they are met."""
    rooms: Scope = field(default_factory=Scope)
    """Where it is not known to lack room."""
    prey: Scope = field(default_factory=Scope)
    """Where it is not known to lack victims."""
    near: Scope = field(default_factory=Scope)
    """Where it failed over a quota or a rule between pods, which a change elsewhere can cure."""
    ruled: bool = False
    """Rules between pods bear on it."""
    eased: bool = False
    moved: bool = False
    """Whether its quota, and any pod, has changed since its last search began."""
    evidence: dict[Hashable, Evidence] = field(default_factory=dict)
    undigested: set[Evidence] = field(default_factory=set)
    refusals: dict[str, Refusal] = field(default_factory=dict)
    """What its pods are told, by party in a group's line."""
    worded_until: float = -math.inf
    skipped: dict[str, float] = field(default_factory=dict)
    """Pods that did not come for their room, and until when the others go first."""
    setbacks: int = 0
    paused_until: float = -math.inf
    in_vain: int = 0
    """Grows when a preemption has not let it start."""
    calm_until: float = -math.inf
    """It evicts nobody until then."""
    losers: dict[str, float] = field(default_factory=dict)
    """Its parties that have just lost a plan through no fault of their own, and when."""
    recount: bool = True
    hunt_at: float = -math.inf
    """When it is next tried everywhere because some queue or quota has changed hands."""
    patient_until: float = -math.inf
    """It does not count as starving until then."""
    fruitless: int = 0
    """How often in a row no place has been found to drain for it."""
    told: Refusal | None = None
    """What its pods that are outside are told, if it has had any."""
    last_told: Refusal | None = None
    told_until: float = -math.inf

    def reopen(self) -> None:
        self.rooms, self.prey, self.near = Scope(True), Scope(True), Scope()

    def is_calm(self, now: float, evicts: bool) -> bool:
        """Whether it may make no preemption yet. One without victims waits only a moment."""
        lost = max(self.losers.values(), default=-math.inf)
        return now < self.calm_until and (evicts or now < lost + SHORTEST_CALM)

    def retry_near(self) -> None:
        if self.eased or (self.ruled and self.moved):
            self.rooms.add(self.near)
            self.prey.add(self.near)
            self.near = Scope()

    @property
    def is_due(self) -> bool:
        return bool(self.rooms or self.prey or self.undigested)


class Lines:
    def __init__(self, ledger: Ledger, entitlement: Entitlement, asks: bool = True) -> None:
        """Without `asks` there is no kube-scheduler, and our model stands in for it."""
        self._ledger, self.entitlement = ledger, entitlement
        self.numbering, self._asks = Numbering(), asks
        self._lines: dict[Hashable, Line] = {}
        self._by_number: dict[int, Line] = {}
        self._ranks: dict[Hashable, Pod] = {}
        self._stale_ranks: set[Hashable] = set()
        """Those that the sweep under way has not met."""
        self._alarms: list[tuple[float, int]] = []
        self._serial = count(1)
        self._next_hunt = -math.inf
        self.untold: set[Line] = set()
        """Those whose pods outside may be waiting for another reason by now."""
        self.doubted: dict[str, Pod] = {}
        """Pods whose volumes must be read before anyone is evicted for them."""
        self.stirred = False
        """Some line may have become due."""

    def __len__(self) -> int:
        return len(self._lines)

    def all(self) -> list[Line]:
        return list(self._lines.values())

    def of(self, uid: str) -> Line | None:
        waiter = self._ledger.books.waiting.get(uid)
        return self._by_number.get(waiter.line) if waiter else None

    def has_rival(self, pod: Pod) -> bool:
        """Whether some other waiting pod may be ahead of this one."""
        books = self._ledger.books
        return len(books.waiting) > (pod.uid in books.waiting) and not all(
            self.entitlement.outranks(books, pod, other) for other in self._ranks.values()
        )

    def has_waiters(self, purse: str) -> bool:
        """Whether pods that it bounds may be waiting."""
        books = self._ledger.books
        return any(purse in (p.namespace, *purses(books, p)) for p in self._ranks.values())

    def expect(self, line: Line, evidence: Evidence) -> None:
        """Have the evidence's latest news compared with the model."""
        if evidence.sighting or evidence.proposal:
            line.undigested.add(evidence)
            self.stirred = True

    def line_for(self, pod: Pod, now: float) -> Line:
        books = self._ledger.books
        group = pod.group.key if pod.group and run_of(books, pod, now).needed > 1 else ""
        key = group or (likeness(books, pod), pod.group)
        if key not in self._lines:
            line = self._lines[key] = Line(next(self._serial), pod, group)
            self._by_number[line.number] = line
        return self._lines[key]

    def enlist(self, line: Line, pod: Pod, refusal: Refusal) -> None:
        books = self._ledger.books
        known = books.waiting.get(pod.uid)
        if not (known and known.line == line.number):
            if self.after(line) is None:
                # What has changed while nobody waited was not noted.
                line.reopen()
                line.recount = True
            # A rule that looks at a new label makes new kinds, and must not end a pause.
            if (left := self.of(pod.uid)) and left.calm_until > line.calm_until:
                line.calm_until, line.in_vain = left.calm_until, left.in_vain
                self.set_alarm(line, line.calm_until)
            ticket = known.ticket if known else next(self._serial)
            place = self.entitlement.turn(pod), ticket, pod.uid
            at = bisect_right(line.places, place)
            if not (at and line.places[at - 1] == place):
                line.places.insert(at, place)
            self._ranks[rank := self.entitlement.rank(pod)] = pod
            self._stale_ranks.discard(rank)
            line.pod = max(line.pod, pod, key=_rights)
            self.stirred = True
        else:
            ticket = known.ticket
        if known != (waiter := Waiter(pod, refusal, line.number, ticket)):
            self._ledger.books = books.with_waiter(waiter)

    def after(self, line: Line, place: Place | None = None) -> Place | None:
        """The first place, or the next one, whose pod still waits."""
        at = bisect_right(line.places, place) if place else 0
        end = at
        while end < len(line.places) and not self._holds(line, line.places[end]):
            end += 1
        del line.places[at:end]
        return line.places[at] if at < len(line.places) else None

    def _holds(self, line: Line, place: Place) -> bool:
        waiter = self._ledger.books.waiting.get(place[2])
        return waiter is not None and (waiter.line, waiter.ticket) == (line.number, place[1])

    def evidence(self, line: Line, pod: Pod) -> Evidence:
        key = likeness(self._ledger.books, pod) if line.group else ""
        if key not in line.evidence:
            line.evidence[key] = Evidence(self.numbering if self._asks else None)
        return line.evidence[key]

    def note(self, line: Line, changes: Changes, books: Snapshot, now: float) -> None:
        """Widen the line's scopes by what has changed."""
        pod = line.pod
        if pod.group and pod.group.key in changes.groups:
            line.reopen()
            line.recount |= pod.group.key in changes.shrunk
            line.paused_until = -math.inf
        if changes.requeued:
            line.reopen()
        line.rooms.add(changes.opened)
        grounds, own = self.entitlement.grounds(books, pod), purses(books, pod)
        if line.group or grounds:
            line.prey.add(Scope(True) if changes.loosened else changes.stirred)
        eased = pod.namespace in changes.eased or not changes.eased.isdisjoint(own)
        # A pod that is bound on one node can make loans, or victims for a quota, of those on all.
        # One that ends in another queue can end what `invites_return` has refused.
        shifted = eased or changes.grown or (line.near and changes.eased)
        reclaims = any(ground.queue for ground in grounds) and shifted
        if reclaims or (grounds and line.near and not changes.grown.isdisjoint(own)):
            self._hunt_soon(line, now)
        line.eased |= eased
        line.moved |= bool(changes.stirred or changes.loosened)
        line.retry_near()
        if line.told and (line.rooms or eased):
            self.untold.add(line)

    def _hunt_soon(self, line: Line, now: float) -> None:
        if line.hunt_at > now:
            return
        line.hunt_at = max(now, self._next_hunt)
        self._next_hunt = line.hunt_at + SECONDS_PER_NODE * len(self._ledger.books.nodes)
        if line.hunt_at > now:
            self.set_alarm(line, line.hunt_at)
        else:
            line.prey = Scope(True)

    def set_alarm(self, line: Line, when: float) -> None:
        """Then it is tried on every node again."""
        heapq.heappush(self._alarms, (when, line.number))

    def ring(self, now: float) -> None:
        while self._alarms and self._alarms[0][0] <= now:
            if line := self._by_number.get(heapq.heappop(self._alarms)[1]):
                line.reopen()
                self.stirred = True

    def sweep(self, now: float) -> Search[None]:
        """Forget the pods that have left, and the lines that are empty."""

        def tidy(key: Hashable) -> None:
            books, line = self._ledger.books, self._lines[key]
            line.places = [place for place in line.places if self._holds(line, place)]
            line.skipped = {uid: at for uid, at in line.skipped.items() if uid in books.waiting}
            roster = books.groups.get(line.group)
            # A group's setbacks must outlast a gathering, during which nobody waits.
            unbound = roster and not all(bound for _, bound in roster.counts)
            if not (line.places or unbound or now < line.calm_until + MEMORY_SECONDS):
                del self._lines[key], self._by_number[line.number]
            pods = (books.waiting[uid].pod for *_, uid in line.places)
            self._stale_ranks.difference_update(map(self.entitlement.rank, pods))

        self._stale_ranks = set(self._ranks)
        yield from mapped(tidy, list(self._lines))
        for rank in self._stale_ranks:
            del self._ranks[rank]


def _rights(pod: Pod) -> tuple[bool, bool, bool, int]:
    """A member without cards has no guarantee, so it cannot stand for its group."""
    return bool(pod.request.asks), not pod.meek, pod.may_preempt, pod.priority
