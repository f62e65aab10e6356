"""When pods are moved for a waiting party: at once if their owners have asked for it, and
otherwise those that are movable, at a bounded rate.
"""

import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from hami_operator.model.books import Snapshot
from hami_operator.model.hosts import Reach
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.pods import Pod
from hami_operator.model.reservations import MOVABLE, Drain
from hami_operator.placement.accepting import cards_of
from hami_operator.scheduling.committing import has_changed
from hami_operator.scheduling.draining import starves_at
from hami_operator.scheduling.effects import ReadVolumes
from hami_operator.scheduling.groups import run_of
from hami_operator.scheduling.hunting import Levels
from hami_operator.scheduling.keeping import Keeper
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.lines import Line, Lines
from hami_operator.scheduling.luck import Luck, members
from hami_operator.scheduling.moves import MOST_MOVES, MoveSearch, unread
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.serving import Server
from hami_operator.scheduling.slices import Search, mapped
from hami_operator.scheduling.turns import Head, Turns

WAIT_SECONDS = 5
"""A pod waits so long before others are moved for it unasked. Room often comes by itself."""
PATIENCES = 3
"""A party that luck favours, and that is smaller than a node, waits for so many times the patience.
Its moves would use up what larger ones need."""
FIRST_MOVES, SECONDS_PER_MOVE = 3, 300
"""So many may be moved unasked for each of a party's pods, and more as it goes on waiting."""
SEARCHES_PER_REVIEW = 4
SECONDS_PER_WORK, SECONDS_PER_LINE = 0.005, 0.002
"""Reviews are a second apart, and further after a long one."""
FIRST_PAUSE, LONGEST_PAUSE, RETRY_SECONDS = 2, 30, 600
"""After a search in vain. The last is for a cluster in which we have seen nothing change."""
VOLUME_SECONDS = 60
"""How long a reading of a running pod's volumes is believed."""


class _Failure(NamedTuple):
    at: float = -math.inf
    pause: float = 0
    epoch: int = -1
    most: int = 0


class Mover:
    def __init__(
        self, ledger: Ledger, planner: Planner, lines: Lines, keeper: Keeper, server: Server
    ) -> None:
        self._ledger, self._planner, self._lines = ledger, planner, lines
        self._keeper, self._server = keeper, server
        self._rested_at = -math.inf
        self._paid_off_at = -math.inf
        """When the moves made so far would have been made at the steady rate."""
        self._seen, self._epoch = Snapshot(), 0
        """The books at the last review, and a number that rises when they have changed."""
        self._failures: dict[Hashable, _Failure] = {}
        self._volumes: dict[str, tuple[float, Reach | None]] = {}
        self._levels: Levels = {}
        self._work = 0
        self._luck, self._largest = Luck(), dict[str, int]()
        """The second is the most cards that a node has."""

    @property
    def is_due(self) -> bool:
        books = self._ledger.books
        rested = self._keeper.now >= self._rested_at
        return rested and bool(books.waiting) and (bool(books.willing) or has_movable(books))

    def hear(self, answers: Mapping[str, Reach | None]) -> None:
        self._volumes |= {uid: (self._keeper.now, reach) for uid, reach in answers.items()}
        self._epoch += 1

    def work(self) -> Search[bool]:
        self._take_stock()
        try:
            yield from self._review()
        finally:
            rest = SECONDS_PER_WORK * self._work + SECONDS_PER_LINE * len(self._lines)
            self._rested_at = self._keeper.now + max(1, rest)
        return True

    def _take_stock(self) -> None:
        books, seen, now = self._ledger.books, self._seen, self._keeper.now
        self._epoch += has_changed(books, seen) or books.groups is not seen.groups
        self._seen, self._work = books, 0
        self._failures = {k: v for k, v in self._failures.items() if now < v.at + RETRY_SECONDS}
        self._volumes = {k: v for k, v in self._volumes.items() if now < v[0] + VOLUME_SECONDS}

    def _review(self) -> Search[None]:
        ledger, searches = self._ledger, 0
        for uid in (yield from mapped(str, ledger.books.willing)):
            line = self._lines.of(uid)
            if line and searches < SEARCHES_PER_REVIEW and self._is_worth_a_try(line, uid, uid):
                searches += 1
                yield from self._try(line, uid, uid)
        if not (self._may_move and has_movable(ledger.books)):
            return
        yield from self._luck.look(ledger.books, self._keeper.now)
        sizes = yield from mapped(_sizes, ledger.books.nodes.values())
        turns, self._largest = (
            Turns(ledger),
            dict(sorted({each for some in sizes for each in some})),
        )
        for head in filter(None, (yield from mapped(self._first, self._lines.all()))):
            turns.push(head)
        for _ in range(SEARCHES_PER_REVIEW):
            if not (self._may_move and (first := turns.pop())):
                break
            (_, _, uid), _, line = first
            if moves := (yield from self._try(line, uid, MOVABLE)):
                spent = 60 * moves / self._keeper.tuning.moves
                self._paid_off_at = max(self._paid_off_at, self._keeper.now - 60) + spent
                if following := self._first(line):
                    turns.push(following)

    @property
    def _may_move(self) -> bool:
        """A minute's moves can be saved up. A plan is made whole, and may run into debt."""
        return self._keeper.tuning.moves > 0 and self._paid_off_at < self._keeper.now

    def _first(self, line: Line) -> Head | None:
        books, place = self._ledger.books, self._lines.after(line)
        while place and not line.group and not _lacks_room(books, place[2]):
            place = self._lines.after(line, place)
        if not place or not self._is_worth_a_try(line, place[2], MOVABLE):
            return None
        pod = books.waiting[place[2]].pod
        if pod.meek:
            return None
        self._luck.watch(pod)
        small = pod.request.devices * members(pod) < self._largest.get(pod.vendor, 0)
        hopeful = small and self._luck.favours(pod)
        due = starves_at(pod, max(WAIT_SECONDS, hopeful * PATIENCES * self._keeper.tuning.patience))
        return (place, line.number, line) if self._keeper.now >= due else None

    def _most_moves(self, uid: str, movers: str) -> int:
        if movers != MOVABLE:
            return MOST_MOVES
        pod = self._ledger.books.waiting[uid].pod
        waited = max(0, self._keeper.now - starves_at(pod, WAIT_SECONDS))
        return min(MOST_MOVES, FIRST_MOVES * members(pod) + int(waited // SECONDS_PER_MOVE))

    def _is_worth_a_try(self, line: Line, uid: str, movers: str) -> bool:
        books, now = self._ledger.books, self._keeper.now
        failure, waiter = (
            self._failures.get(self._key(line, movers), _Failure()),
            books.waiting[uid],
        )
        return (
            _lacks_room(books, uid)
            and not waiter.pod.problem
            and now >= max(line.calm_until, line.paused_until, line.skipped.get(uid, 0))
            and (failure.epoch != self._epoch or failure.most < self._most_moves(uid, movers))
            and now >= failure.at + failure.pause
        )

    def _key(self, line: Line, movers: str) -> Hashable:
        """Pods are asked to make way one by one, and the last must be heard at once."""
        return line.number, movers, movers and self._ledger.books.willing.get(movers)

    def _try(self, line: Line, uid: str, movers: str) -> Search[int]:
        """Returns how many moves have been planned."""
        if uid not in self._ledger.books.waiting:
            return 0
        key, most = self._key(line, movers), self._most_moves(uid, movers)
        pause = min(2 * self._failures.get(key, _Failure()).pause, LONGEST_PAUSE) or FIRST_PAUSE
        self._failures[key] = _Failure(self._keeper.now, pause, self._epoch, most)
        yield from self._server.digest(line)
        waiter = self._ledger.books.waiting.get(uid)
        if not (waiter and _lacks_room(self._ledger.books, uid)):
            return 0
        if moves := (yield from self._plan(line, waiter.pod, movers, most)):
            self._luck.forget(waiter.pod)
            del self._failures[key]
        return moves

    def _plan(self, line: Line, pod: Pod, movers: str, most: int) -> Search[int]:
        ledger, latest = self._ledger, self._ledger.books
        run = run_of(latest, pod, self._keeper.now) if line.group else None
        party = run.party if run else pod.uid
        books = latest.without_reservation(party)
        pods = self._server.unplaced(books, run) if run else [pod]
        if not pods or (run and (run.refusal or run.needed < 2)):
            return 0
        volumes = {uid: reach for uid, (_, reach) in self._volumes.items()}
        search = MoveSearch(self._planner, books, movers, volumes, self._levels, most)
        evidence_of = self._server.evidence(line, pods)
        plan = yield from search.plan(pods, run.needed if run else 1, evidence_of)
        self._work += search.work + len(books.nodes) // 100
        if not (plan and plan.victims and _lacks_room(ledger.books, pod.uid)):
            return 0
        if unknown := unread(plan, volumes):
            ledger.effects.append(ReadVolumes(tuple(unknown), running=True))
            return 0
        together = bool(run and run.forming)
        done = yield from self._server.committer.commit(party, plan, latest, together)
        return len(plan.victims) * done


def has_movable(books: Snapshot) -> bool:
    return MOVABLE in books.willing or any(each.movable for each in books.consents.values())


def _lacks_room(books: Snapshot, uid: str) -> bool:
    return uid not in books.seats or isinstance(books.reservation_of(uid), Drain)


def _sizes(book: NodeBook) -> list[tuple[str, int]]:
    return [(vendor, cards_of(book.node, vendor)) for vendor in book.node.vendors]
