"""Room for a party that smaller ones keep passing: it is kept as running pods end.

That leaves cards idle, so there are two bounds. Drains together cover a small part of the cluster,
or else there is only one. And a place is given up when none of the pods in the way has ended for a
while; those pods are then not counted on for a time.

A large party that only succeeds one other pod leaves nothing idle, and makes no new room for its
kind either. So it does not stop the next party from draining.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial, reduce
from typing import NamedTuple

from immutables import Map

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Amount
from hami_operator.model.refusals import BUSY, RATIONED, UNSUITABLE, Reason
from hami_operator.model.reservations import Drain, Ground
from hami_operator.model.use import Use
from hami_operator.placement.accepting import has_room, suits
from hami_operator.scheduling.claims import would_borrow
from hami_operator.scheduling.groups import run_of
from hami_operator.scheduling.keeping import Keeper
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.lines import Line, Lines
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.plans import Plan, could_take
from hami_operator.scheduling.serving import Server
from hami_operator.scheduling.slices import Search, mapped
from hami_operator.scheduling.tending import Tender, is_whole
from hami_operator.scheduling.turns import Head, Turns

MOST_COVERED = 0.05
"""Of each vendor's cards."""
FOR_A_SERVICE, FOR_A_JOB, SHORTEST_WAIT = 2, 12, 10
"""How many times the patience a drain waits for the next pod to end, but at least 10 s."""
MOST_DOUBLINGS = 5
SEARCHES_PER_REVIEW = 4
SECONDS_PER_LINE = 0.002
"""Reviews are a second apart, and further where there are many lines to look through."""

_CURABLE = BUSY | RATIONED | {Reason.KEPT, Reason.NO_HOST, Reason.TAKEN, Reason.DRAINING}
_CURABLE |= {Reason.HOSTS_RULED_OUT, Reason.GROUP_NO_ROOM, Reason.GROUP_FORMING}


class _Stayer(NamedTuple):
    until: float = -math.inf
    strikes: int = 0


class Drainer:
    def __init__(
        self,
        ledger: Ledger,
        planner: Planner,
        lines: Lines,
        keeper: Keeper,
        server: Server,
        tender: Tender,
    ) -> None:
        self._ledger, self._planner, self._lines = ledger, planner, lines
        self._keeper, self._server, self._tender = keeper, server, tender
        self._stayers: dict[str, _Stayer] = {}
        self._rested_at = self._review_at = -math.inf

    def stir(self) -> None:
        """The lines may have changed."""
        self._review_at = -math.inf

    @property
    def is_due(self) -> bool:
        due = self._keeper.now >= max(self._rested_at, self._review_at)
        return due and self._patience > 0 and bool(self._ledger.books.waiting)

    def work(self) -> Search[bool]:
        """Begin drains for the parties that starve, in their turn."""
        ledger, turns = self._ledger, Turns(self._ledger)
        self._rested_at = self._keeper.now + max(1, SECONDS_PER_LINE * len(self._lines))
        self._review_at = math.inf
        self._stayers = {uid: s for uid, s in self._stayers.items() if uid in ledger.books.charges}
        yield from mapped(self._reconsider, list(ledger.books.reservations))
        for head in filter(None, (yield from mapped(self._starving, self._lines.all()))):
            turns.push(head)
        owners = ledger.books.tree.owners
        waiting = (line.pod for line in self._lines.all() if line.places)
        queues = Counter(v for v, _ in {(pod.vendor, owners.get(pod.namespace)) for pod in waiting})
        vendors, full, searches = set(queues), set[str](), 0
        while searches < SEARCHES_PER_REVIEW and full < vendors and (first := turns.pop()):
            (_, _, uid), _, line = first
            if not (waiter := ledger.books.waiting.get(uid)) or waiter.pod.vendor in full:
                yield
                continue
            if not self._has_space(waiter.pod, contested=queues[waiter.pod.vendor] > 1):
                full.add(waiter.pod.vendor)  # Later parties must not keep it out for ever.
                continue
            searches += 1
            if (yield from self._begin(line, waiter.pod)):
                line.fruitless = 0
                if following := self._starving(line):
                    turns.push(following)
            else:
                line.fruitless = min(line.fruitless + 1, MOST_DOUBLINGS)
                line.patient_until = self._keeper.now + self._patience * 2 ** (line.fruitless - 2)
        for vendor in {card.vendor for card in ledger.books.tree.cards}:
            self._keep_within_bounds(vendor)
        return True

    @property
    def _patience(self) -> float:
        return self._keeper.tuning.patience

    def _reconsider(self, party: str) -> None:
        """A drain lasts long, and meanwhile its party's limits and standing can change."""
        books = self._ledger.books
        drain = books.reservations.get(party)
        if not (isinstance(drain, Drain) and (seats := books.seats_of(drain))):
            return
        if self._is_beyond_a_limit(seats):
            self._keeper.drop(drain)
        elif drain.borrows != would_borrow(books, seats):
            self._keeper.update(replace(drain, borrows=not drain.borrows))
            for seat in () if drain.borrows else seats:
                self._ledger.open(seat)

    def _is_beyond_a_limit(self, seats: Sequence[Charge]) -> bool:
        """Even if every other pod had ended. Only seats that the same limits bind are added up."""
        books, pod = self._ledger.books, max(seats, key=lambda seat: seat.amount).pod
        alike = [
            s for s in seats if (s.pod.traits, s.pod.preemptible) == (pod.traits, pod.preemptible)
        ]
        allowance = self._planner.entitlement.allowance(books._replace(use=Use(), spent=Map()), pod)
        total = reduce(Amount.plus, (seat.amount for seat in alike))
        return bool(allowance.refuses(total, tuple(p for s in alike for p in books.parts(s))))

    def _starving(self, line: Line) -> Head | None:
        """The line's first pod without a seat, if it has waited long and the line stands still."""
        books, now = self._ledger.books, self._keeper.now
        place = self._lines.after(line)
        while place and place[2] in books.seats and not line.group:
            place = self._lines.after(line, place)
        if not place or place[2] in books.seats:
            return None
        pod, refusal, *_ = books.waiting[place[2]]
        # kube-scheduler offers only the nodes that have the pod's CPU, which may be the wrong ones.
        unsure = refusal.reason in UNSUITABLE and not pod.outside
        curable = refusal.reason in _CURABLE or (unsure and _suits_a_card(books, pod))
        if not (curable and pod.created and (pod.request.asks or line.group)):
            return None
        due = max(starves_at(pod, self._patience), line.patient_until, line.paused_until)
        self._review_at = min(self._review_at, due)
        return (place, line.number, line) if now >= due else None

    def _drains(self, vendor: str) -> list[tuple[Drain, list[Charge]]]:
        books = self._ledger.books
        drains = (each for each in books.reservations.values() if isinstance(each, Drain))
        seated = ((drain, books.seats_of(drain)) for drain in drains)
        return [(drain, seats) for drain, seats in seated if seats and _vendor(seats) == vendor]

    def _most_covered(self, vendor: str) -> float:
        cards = self._ledger.books.tree.cards.items()
        return MOST_COVERED * sum(count for card, count in cards if card.vendor == vendor)

    def _has_space(self, pod: Pod, contested: bool) -> bool:
        """Where queues compete, successions count too. Many of them would undo the weights."""
        books, outranks = self._ledger.books, self._planner.entitlement.outranks
        firm = [
            seats
            for drain, seats in self._drains(pod.vendor)
            if not outranks(books, pod, seats[0].pod)
            and (contested or not _is_succession(books, drain, seats))
        ]
        needed = max(1, pod.request.devices) * max(1, run_of(books, pod).needed if pod.group else 1)
        return not firm or sum(map(_cards, firm)) + needed <= self._most_covered(pod.vendor)

    def _keep_within_bounds(self, vendor: str) -> None:
        """A pod may have outranked other drains, or an earlier leader have left a claim behind."""
        books, turn = self._ledger.books, self._planner.entitlement.turn
        costly = [each for each in self._drains(vendor) if not _is_succession(books, *each)]
        costly.sort(key=lambda each: (turn(each[1][0].pod), each[0].serial))
        covered = sum(_cards(seats) for _, seats in costly)
        while len(costly) > 1 and covered > self._most_covered(vendor):
            drain, seats = costly.pop()
            self._keeper.drop(drain)
            covered -= _cards(seats)

    def _begin(self, line: Line, pod: Pod, before: Drain | None = None) -> Search[bool]:
        ledger, now = self._ledger, self._keeper.now
        yield from self._server.digest(line)
        latest = ledger.books
        run = run_of(latest, pod, now) if line.group else None
        party = run.party if run else pod.uid
        books = latest.without_reservation(party) if before else latest
        ground = Ground(stayers=frozenset(u for u, s in self._stayers.items() if now < s.until))
        plan = None
        if not run:
            evidence = self._lines.evidence(line, pod)
            found = yield from self._planner.victims(books, pod, books.nodes, evidence, [ground])
            plan = found.plan
        elif run.needed > 1 and not run.refusal and (pods := self._server.unplaced(books, run)):
            plan = yield from self._server.search(line, books, pods, run.needed).with_victims(
                ground
            )
        # Its line may have been served during the search.
        current = ledger.books.reservations.get(party)
        if not (plan and (plan.victims or plan.awaited)) or (current and current is not before):
            return False
        plan = Plan(plan.seats, (), (*plan.victims, *plan.awaited), ground)
        if not all(self._server.committer.is_free(seat, party) for seat in plan.seats):
            return False
        self._keeper.drain(party, plan, now + self._wait_for(plan.awaited))
        if len(plan.awaited) == 1 and not before:
            # One end is enough, so it lacks only its turn. That must not undo the queues' weights.
            line.patient_until = now + self._patience
        return True

    def pass_on(self, line: Line, drain: Drain, seat: Charge) -> None:
        """If its pod has found room elsewhere, what was gathered goes to the next of its kind."""
        books = self._ledger.books
        new = books.seats.get(drain.party)
        if not new or new.charge.node == seat.node or not _keeps_idle(books, [seat]):
            return
        if head := self._starving(line):
            heir, ground = books.waiting[head[0][2]].pod, Ground(stayers=frozenset())
            plan = Plan((seat._replace(pod=heir),), (), drain.awaited, ground)
            self._keeper.drain(heir.uid, plan, drain.until)

    def _wait_for(self, awaited: Sequence[Charge]) -> float:
        """Each time that it has given up on a job it waits twice as long, so any is outlasted."""
        if any(each.pod.lasting for each in awaited):
            return max(FOR_A_SERVICE * self._patience, SHORTEST_WAIT)
        strikes = max(self._stayers.get(each.pod.uid, _Stayer()).strikes for each in awaited)
        return max(FOR_A_JOB * self._patience, SHORTEST_WAIT) * 2.0**strikes

    def tend(self, party: str) -> Search[bool]:
        """Note the pods that have ended, and hand the room over or give the place up."""
        books, keeper = self._ledger.books, self._keeper
        if not isinstance(drain := books.reservations.get(party), Drain):
            return False
        seats = books.seats_of(drain)
        left = tuple(each for each in drain.awaited if each.pod.uid in books.charges)
        if not (self._patience and is_whole(books, drain, seats)):
            keeper.drop(drain)
        elif not all((yield from mapped(partial(could_take, books), seats))):
            yield from self._begin_again(drain, seats[0].pod)
        elif not keeper.is_current(drain):
            return False
        elif not left:
            if not (yield from self._tender.ripen(drain)):
                # Pods with a better right have taken some of the room. The rest is not given away.
                yield from self._begin_again(drain, seats[0].pod)
        elif len(left) < len(drain.awaited) or drain.until == math.inf:
            keeper.update(replace(drain, awaited=left, until=keeper.now + self._wait_for(left)))
        elif keeper.now >= drain.until:
            yield from self._move_on(drain, seats)
        return True

    def _begin_again(self, drain: Drain, pod: Pod) -> Search[bool]:
        """In the place that is best now. If there is none it ends, and the result is false."""
        keeper = self._keeper
        line = self._lines.line_for(pod, keeper.now)
        if (yield from self._begin(line, pod, drain)) or not keeper.is_current(drain):
            return True
        keeper.drop(drain)
        return False

    def _move_on(self, drain: Drain, seats: Sequence[Charge]) -> Search[None]:
        keeper, idle = self._keeper, _keeps_idle(self._ledger.books, seats)
        stuck = [each for each in drain.awaited if each.pod.lasting] or drain.awaited
        for pod in (each.pod for each in stuck):
            strikes = min(self._stayers.get(pod.uid, _Stayer()).strikes + 1, MOST_DOUBLINGS)
            rest = self._patience * (FOR_A_SERVICE * 2**strikes if pod.lasting else FOR_A_JOB)
            self._stayers[pod.uid] = _Stayer(keeper.now + max(rest, 2 * SHORTEST_WAIT), strikes)
        if (yield from self._begin_again(drain, seats[0].pod)):
            return
        self._lines.line_for(seats[0].pod, keeper.now).patient_until = keeper.now + self._patience
        # Waiting there has cost nothing, so it may try again once others have had their turn.
        for uid in () if idle else {each.pod.uid for each in stuck} & self._stayers.keys():
            self._stayers[uid] = self._stayers[uid]._replace(until=-math.inf)


def starves_at(pod: Pod, patience: float) -> float:
    if not (pod.created and patience > 0):
        return math.inf
    return datetime.fromisoformat(pod.created).timestamp() + patience


def _suits_a_card(books: Snapshot, pod: Pod) -> bool:
    asks = pod.request.asks
    kinds = [card for card in books.tree.cards if suits(pod.request, card)]
    return all(any(ask.memory_on(card) <= card.memory for card in kinds) for ask in asks)


def _vendor(seats: Iterable[Charge]) -> str:
    """A member without cards has the default one, which comes last."""
    return max(seat.pod.vendor for seat in seats)


def _cards(seats: Iterable[Charge]) -> int:
    """A member without cards keeps CPU idle, and counts as one."""
    return sum(max(1, seat.pod.request.devices) for seat in seats)


def _is_succession(books: Snapshot, drain: Drain, seats: Sequence[Charge]) -> bool:
    return len(drain.awaited) == 1 and _cards(seats) > 1 and not _keeps_idle(books, seats)


def _keeps_idle(books: Snapshot, seats: Sequence[Charge]) -> bool:
    """Whether another pod could use one of its cards."""
    for seat in seats:
        book, own = books.book(seat.node), dict(seat.footprint)
        cards = zip(book.node.cards, book.used, strict=True)
        if not own or any(card.uuid in own and has_room(card, used) for card, used in cards):
            return True
    return False
