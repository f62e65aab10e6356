"""The steps of a reservation whose room does not exist yet, up to the eviction or the offer."""

from collections.abc import Sequence
from dataclasses import replace

from hami_operator.model.books import FOR_GOOD, Snapshot
from hami_operator.model.charges import Charge
from hami_operator.model.refusals import Refusal
from hami_operator.model.reservations import (
    Drain,
    Ground,
    Preemption,
    Reservation,
    Step,
)
from hami_operator.model.rosters import Roster
from hami_operator.scheduling.committing import ATTEMPTS, has_changed
from hami_operator.scheduling.groups import run_of
from hami_operator.scheduling.keeping import Keeper
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.lines import Lines
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.plans import Plan
from hami_operator.scheduling.precedence import as_owed, leans_on_unsure
from hami_operator.scheduling.serving import Server
from hami_operator.scheduling.slices import Search


class Tender:
    def __init__(
        self, ledger: Ledger, planner: Planner, lines: Lines, keeper: Keeper, server: Server
    ) -> None:
        self._ledger, self._planner, self._lines, self._keeper = ledger, planner, lines, keeper
        self._server = server

    def tend(self, party: str) -> Search[bool]:
        """Take a preemption a step on, or end it."""
        ledger, keeper, planner = self._ledger, self._keeper, self._planner
        latest = ledger.books
        if not isinstance(preemption := latest.reservations.get(party), Preemption):
            return False
        books = yield from as_owed(latest, preemption, planner.entitlement)
        books = books.without_reservation(party)
        seats = tuple(latest.seats_of(preemption))
        if not keeper.is_current(preemption):
            return False
        if not is_whole(latest, preemption, seats):
            keeper.drop(preemption)
            return True
        if preemption.step is Step.CLEARED and _may_lose_its_group(ledger.books, preemption, seats):
            # The other plan may have counted on its victims, and gets time to do without.
            keeper.put_off(ledger.books.reservations[party])
            return True
        other = yield from planner.ripe(books.sparing(preemption), seats)
        # Once the victims have been evicted, the room is its party's on any ground.
        ground = Ground() if preemption.step is Step.EVICTING else preemption.ground
        planned = Plan(seats, preemption.victims, ground=ground, berths=preemption.berths)
        if not other and preemption.step is Step.CLEARED:
            if (confirmed := self._is_confirmed(seats, preemption.since)) is None:
                return False
            if not confirmed and keeper.is_current(preemption):
                keeper.drop(ledger.books.reservations[party])
                return True
            other = yield from self._cheaper(books, party, planned)
        if other and keeper.is_current(preemption):
            yield from self._switch(party, other, latest)
            return True
        cleared = preemption.step is Step.CLEARED
        plan = yield from planner.checked(books, planned)
        if not keeper.is_current(preemption):
            return False
        if plan is None or self._has_run_out(party, plan):
            keeper.lose(ledger.books.reservations[party])
        elif cleared and preemption.looks < ATTEMPTS and has_changed(ledger.books, latest):
            keeper.update(replace(preemption, looks=preemption.looks + 1))
            ledger.changes.parties.add(party)
        elif cleared and _is_certain(ledger.books, latest, preemption, plan):
            keeper.evict(preemption, plan)
            self._server.backlog.evicts_for(seats[0].pod)
        return plan is None or cleared

    def _has_run_out(self, party: str, plan: Plan) -> bool:
        latest = self._ledger.books.reservations[party]
        evicted = isinstance(latest, Preemption) and latest.step is Step.EVICTING
        return evicted and not plan.awaited and self._keeper.now >= latest.until

    def ripen(self, drain: Drain) -> Search[bool]:
        """Offer its party the room, if that exists now."""
        latest = self._ledger.books
        plan = yield from self._planner.ripe(latest.without_drains(), latest.seats_of(drain))
        if plan and self._keeper.is_current(drain):
            yield from self._switch(drain.party, plan, latest)
        return bool(plan)

    def _switch(self, party: str, plan: Plan, searched: Snapshot) -> Search[None]:
        pod = plan.seats[0].pod
        forming = party != pod.uid and run_of(searched.without_reservation(party), pod).forming
        yield from self._server.committer.commit(party, plan, searched, forming)

    def _is_confirmed(self, seats: Sequence[Charge], since: float) -> bool | None:
        """For pods that were outside when it was planned, or have volumes. None: not yet known."""
        books = self._ledger.books
        pods = [books.pods.get(seat.pod.uid, seat.pod) for seat in seats]
        if any(pod.outside for pod in pods):
            return None
        if not any(seat.pod.outside or seat.pod.hosts.unmodelled for seat in seats):
            return True
        evidence_of = self._server.evidence(self._lines.line_for(pods[0], self._keeper.now), pods)
        confirmed: bool | None = True
        for pod, seat in zip(pods, seats, strict=True):
            evidence = evidence_of(pod)
            unseen = evidence.needs_reading(pod, seat.node)
            if unseen and evidence.reading.at < since:
                # kube-scheduler goes first, as it may know more.
                self._lines.doubted |= {pod.uid: pod} if pod.refused else {}
                confirmed = None
            elif not evidence.allows_victims(pod, seat.node):
                return False
        return confirmed

    def _cheaper(self, books: Snapshot, party: str, plan: Plan) -> Search[Plan | None]:
        """The last look, before anyone is evicted, at what has changed since the plan was made."""
        planner, now, pod = self._planner, self._keeper.now, plan.seats[0].pod
        line = self._lines.line_for(pod, now)
        found: Plan | Refusal | None
        thinned = None
        if party != pod.uid:
            unbound = [each for each in run_of(books, pod, now).members(books) if not each.node]
            search = self._server.search(line, books, unbound or [pod], len(plan.seats))
            found = yield from search.plan(True, now)
            # That search is greedy, and may miss that the same seats have become cheaper.
            thinned = yield from planner.thinned(books, plan)
        else:
            evidence = self._lines.evidence(line, pod)
            found = (yield from planner.room(books, pod, books.nodes, evidence, now)).plan
            found = found or (yield from planner.victims(books, pod, books.nodes, evidence)).plan
        best = planner.cheapest(books, [plan, thinned, found if isinstance(found, Plan) else None])
        return None if best is plan else best


def is_whole(books: Snapshot, reservation: Reservation, seats: Sequence[Charge]) -> bool:
    """Whether its seats would still let its party start."""
    if len(seats) < len(reservation.members):
        return False
    pod = books.pods.get(seats[0].pod.uid, seats[0].pod)
    run = run_of(books, pod) if pod.group else None
    return run is None or (run.needed <= len(seats) and not (run.forming and run.refusal))


def _may_lose_its_group(books: Snapshot, own: Preemption, seats: Sequence[Charge]) -> bool:
    """Whether other plans are about to evict running members that its pods cannot do without."""
    group = seats[0].pod.group
    members = books.groups.get(group.key, Roster()).members if group else ()
    doomed = [each for each in map(books.charges.get, members) if each and books.departure(each)]
    return bool(doomed) and not is_whole(books.with_departures(doomed, FOR_GOOD), own, seats)


def _is_certain(books: Snapshot, checked: Snapshot, preemption: Preemption, plan: Plan) -> bool:
    """Whether the pods that it counts on do leave or come, and nobody has come since the check."""
    withdrawn = (_consent(books, each) != _consent(checked, each) for each in plan.victims)
    if any(withdrawn) or leans_on_unsure(books, preemption):
        return False
    for party in filter(None, map(books.departure, plan.awaited)):
        if books.reservations[party].serial < preemption.serial:
            return False
    seats = (*plan.seats, *plan.berths)
    for name in {seat.node for seat in seats}:
        now, then = books.book(name), checked.book(name)
        if now is not then and (now.node != then.node or set(now.charges) - set(then.charges)):
            return False
    return all(books.kept.get(seat.node) is checked.kept.get(seat.node) for seat in seats)


def _consent(books: Snapshot, victim: Charge) -> object:
    pod = books.pods.get(victim.pod.uid, victim.pod)
    return pod.consent, books.consents.get(pod.namespace), books.is_idler(pod)
