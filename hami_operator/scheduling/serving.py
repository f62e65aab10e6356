"""What is done for one waiting party when its turn comes. Each job says whether it got anywhere.

A job searches in one snapshot, while the books move on. So what it finds is first drafted, which
keeps others out, and then checked against the books as they are.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.reservations import (
    Draft,
    Drain,
    Gathering,
    Ground,
    Offer,
    Preemption,
    Reservation,
    Step,
)
from hami_operator.scheduling import effects
from hami_operator.scheduling.evidence import Evidence
from hami_operator.scheduling.grouping import GroupSearch
from hami_operator.scheduling.groups import Run, run_of, runs, settles_at
from hami_operator.scheduling.keeping import Keeper
from hami_operator.scheduling.kinds import EvidenceOf, likeness
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.lines import Line, Lines, Scope
from hami_operator.scheduling.planner import Found, Planner
from hami_operator.scheduling.plans import Plan
from hami_operator.scheduling.slices import Search, mapped

ATTEMPTS = 3
"""How often in a row a search is made again because the books changed under it."""


class Server:
    def __init__(self, ledger: Ledger, planner: Planner, lines: Lines, keeper: Keeper) -> None:
        self._ledger, self._planner, self._lines, self._keeper = ledger, planner, lines, keeper

    def digest(self, line: Line) -> Search[None]:
        while line.undigested:
            yield from line.undigested.pop().digest(self._planner.census)

    def serve_pod(self, line: Line, pod: Pod) -> Search[bool]:
        yield from self.digest(line)
        planner, now, latest = self._planner, self._keeper.now, self._ledger.books
        waiter = latest.waiting.get(pod.uid)
        if not waiter or pod.problem:
            line.rooms, line.prey = (Scope(), Scope()) if waiter else (line.rooms, line.prey)
            return False
        if (other := self._lines.line_for(pod, now)) is not line:
            self._lines.enlist(other, pod, waiter.refusal)
            return False
        books, evidence = latest.without_reservation(pod.uid), self._lines.evidence(line, pod)
        found, line.eased, line.moved = Found(), False, False
        if line.rooms:
            scope, line.rooms = line.rooms, Scope()
            spared = books.sparing(latest.reservations.get(pod.uid))
            found = yield from planner.room(spared, pod, scope.nodes(books), evidence, now)
            _remember(line, line.rooms, scope, found)
        if not found.plan and line.prey and _may_evict(latest.reservations.get(pod.uid)):
            scope, line.prey = line.prey, Scope()
            if planner.entitlement.may_preempt(books, pod):
                found = yield from planner.victims(books, pod, scope.nodes(books), evidence)
                if found.plan and found.plan.victims and now < line.calm_until:
                    found = Found()
                _remember(line, line.prey, scope, found)
        if not found.plan:
            return False
        if not (done := (yield from self._commit(pod.uid, found.plan, latest))):
            self._give_up(pod.uid)
        return done

    def serve_group(self, line: Line) -> Search[bool]:
        yield from self.digest(line)
        books, now = self._ledger.books, self._keeper.now
        roomier, line.rooms, line.prey = bool(line.rooms), Scope(), Scope()
        line.near, line.eased, line.moved = Scope(True), False, False
        if not (roster := books.groups.get(line.group)):
            return False
        if now < (settled := settles_at(roster)) and len({g.owner for g, _ in roster.counts}) > 1:
            self._lines.set_alarm(line, settled)
        found = runs(books, roster, now)
        line.refusals = {r.party: line.refusals[r.party] for r in found if r.party in line.refusals}
        done, waiting = False, [run for run in found if run.unbound]
        if len(waiting) > 1:
            turns: dict[object, tuple[object, ...]] = {}
            yield from mapped(partial(self._note_turn, books, turns), roster.members.values())
            waiting.sort(key=lambda run: min(turns[g] for g in run.groups if g in turns))
        for run in waiting:
            done |= yield from self._serve_run(line, run, roomier)
            yield
        line.retry_near()
        return done

    def _note_turn(
        self, books: Snapshot, turns: dict[object, tuple[object, ...]], pod: Pod
    ) -> None:
        """Each group's turn is that of its first unbound member."""
        if not pod.node:
            waiter = books.waiting.get(pod.uid)
            turn = self._planner.entitlement.turn(pod), waiter.ticket if waiter else math.inf
            turns[pod.group] = min(turn, turns.get(pod.group, turn))

    def _serve_run(self, line: Line, run: Run, roomier: bool) -> Search[bool]:
        ledger, now = self._ledger, self._keeper.now
        reservation = ledger.books.reservations.get(run.party)
        if isinstance(reservation, Gathering) or not (roomier or _may_evict(reservation)):
            return False
        if run.missing and line.recount and run.group.owner:
            line.recount = False
            ledger.effects.append(effects.CountFinished(run.group))
        if run.forming and run.refusal:
            yield from self._tell(line, run, run.refusal)
            return False
        if run.needed <= 1:
            yield from mapped(self._refile, run.members(ledger.books))
            return True
        if now < line.paused_until:
            return False
        if not run.refusal:
            hungry = line.ruled or self._planner.entitlement.may_preempt(ledger.books, line.pod)
            if not (roomier or hungry):
                return False
            outcome = yield from self._plan_run(line, run, preempt=_may_evict(reservation))
            if outcome is True or reservation:
                return outcome is True
            if isinstance(outcome, Refusal) and run.forming:
                yield from self._tell(line, run, outcome)
        return False if run.forming else (yield from self._replace(line, run))

    def _plan_run(self, line: Line, run: Run, preempt: bool) -> Search[bool | Refusal]:
        ledger = self._ledger
        outcome: bool | Refusal = False
        for _ in range(ATTEMPTS):
            latest = ledger.books
            books = latest.without_reservation(run.party)
            if not (pods := self.unplaced(books, run)):
                break
            search = self.search(line, books, pods, run.needed)
            found = yield from search.plan(preempt, self._keeper.now)
            line.ruled = search.ruled
            if isinstance(found, Plan) and found.victims and self._keeper.now < line.calm_until:
                found = Refusal(Reason.GROUP_NO_ROOM, str(run.group.minimum))
            if isinstance(found, Refusal):
                outcome = found
                break
            # A draft that fails its check stays, so that the next search can keep most of it.
            if (yield from self._commit(run.party, found, latest, run.forming)):
                line.refusals.pop(run.party, None)
                return True
        self._give_up(run.party)
        return outcome

    def unplaced(self, books: Snapshot, run: Run) -> list[Pod]:
        """None if they are too few, or some hold room of their own and are being placed already."""
        pods = [pod for pod in run.members(books) if not pod.node]
        busy = any(pod.uid in books.seats or pod.uid in books.holds for pod in pods)
        return [] if busy or len(pods) < run.needed else pods

    def search(self, line: Line, books: Snapshot, pods: list[Pod], needed: int) -> GroupSearch:
        pods = sorted(pods, key=lambda pod: (pod.created, pod.name))
        return GroupSearch(self._planner, books, pods, needed, self._evidence(line, pods))

    def _evidence(self, line: Line, pods: Sequence[Pod]) -> EvidenceOf:
        known: dict[object, Evidence] = {}

        def evidence_of(pod: Pod) -> Evidence:
            """kube-scheduler offers nothing to a member until the pod that it seeks is placed."""
            own, volumes = self._lines.evidence(line, pod), pod.hosts.unmodelled
            if own.is_blank and pod.hosts.near:
                return known.get(volumes, own)
            return own

        for pod in pods if any(pod.hosts.near for pod in pods) else ():
            if pod.hosts.unmodelled and not (evidence := self._lines.evidence(line, pod)).is_blank:
                known[pod.hosts.unmodelled] = evidence
        return evidence_of

    def _replace(self, line: Line, run: Run) -> Search[bool]:
        """A group that runs takes each member that fits, though it preempts only for all."""
        ledger, hopeless, done = self._ledger, set(), False
        for pod in run.members(ledger.books):
            books = ledger.books
            kind = likeness(books, pod)
            if pod.uid in books.waiting and pod.uid not in books.seats and kind not in hopeless:
                evidence = self._lines.evidence(line, pod)
                found = yield from self._planner.room(
                    books, pod, books.nodes, evidence, self._keeper.now
                )
                line.ruled |= found.ruled
                if not found.plan:
                    hopeless.add(kind)
                elif (yield from self._commit(pod.uid, found.plan, books)):
                    done = True
                else:
                    self._give_up(pod.uid)
            yield
        return done

    def _refile(self, pod: Pod) -> None:
        """It no longer depends on the others, and its message may still say that it does."""
        if (
            waiter := self._ledger.books.waiting.get(pod.uid)
        ) and pod.uid not in self._ledger.books.seats:
            line = self._lines.line_for(waiter.pod, self._keeper.now)
            if line.number != waiter.line:
                self._lines.enlist(line, waiter.pod, waiter.refusal)
                self._retell(waiter.pod)

    def _retell(self, pod: Pod) -> None:
        """A pod inside hears of a new reason when kube-scheduler next asks about it."""
        if not pod.outside:
            self._ledger.effects.append(effects.Wake(pod))
        elif pod.uid in self._ledger.books.pods:
            self._ledger.unheard[pod.uid] = None

    def _tell(self, line: Line, run: Run, refusal: Refusal) -> Search[None]:
        def tell(pod: Pod) -> None:
            if self._keeper.reword(pod.uid, refusal):
                self._retell(pod)

        if line.refusals.get(run.party) != refusal:
            line.refusals[run.party] = refusal
            yield from mapped(tell, run.members(self._ledger.books))

    def tend(self, party: str) -> Search[bool]:
        """Take a preemption a step on, or end it."""
        ledger, keeper, planner = self._ledger, self._keeper, self._planner
        latest = ledger.books
        if not isinstance(preemption := latest.reservations.get(party), Preemption):
            return False
        books = yield from self._as_planned(latest, preemption)
        seats = tuple(latest.seats_of(preemption))
        if not keeper.is_current(preemption):
            return False
        if not self.is_whole(latest, preemption, seats):
            keeper.drop(preemption)
            return True
        other = yield from planner.ripe(books.sparing(preemption), seats)
        # Once the victims have been evicted, the room is its party's on any ground.
        ground = preemption.ground if _is_revocable(preemption) else Ground()
        planned = Plan(seats, preemption.victims, ground=ground)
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
        if plan is None:
            keeper.lose(ledger.books.reservations[party])
        elif cleared and preemption.looks < ATTEMPTS and _has_changed(ledger.books, latest):
            keeper.update(replace(preemption, looks=preemption.looks + 1))
            ledger.changes.parties.add(party)
        elif cleared and _is_certain(ledger.books, latest, preemption, plan):
            keeper.evict(preemption, plan)
        return plan is None or cleared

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
        if not (yield from self._commit(party, plan, searched, forming)):
            self._give_up(party)

    def _is_confirmed(self, seats: Sequence[Charge], since: float) -> bool | None:
        """For pods that were outside when it was planned, or have volumes. None: not yet known."""
        books = self._ledger.books
        pods = [books.pods.get(seat.pod.uid, seat.pod) for seat in seats]
        if any(pod.outside for pod in pods):
            return None
        if not any(seat.pod.outside or seat.pod.hosts.unmodelled for seat in seats):
            return True
        evidence_of = self._evidence(self._lines.line_for(pods[0], self._keeper.now), pods)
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

    def _as_planned(self, books: Snapshot, own: Reservation) -> Search[Snapshot]:
        """Without the reservation, and without later plans that have cost nothing yet."""
        outranks, owner = self._planner.entitlement.outranks, books.seats.get(own.members[0])
        for party, other in books.reservations.items():
            if other.serial > own.serial and isinstance(other, Preemption) and not other.paid:
                theirs = books.seats.get(other.members[0])
                if owner and theirs and not outranks(books, theirs.charge.pod, owner.charge.pod):
                    books = books.without_reservation(party)
                    yield
        return _with_the_settled(books.without_reservation(own.party), own)

    def _cheaper(self, books: Snapshot, party: str, plan: Plan) -> Search[Plan | None]:
        """The last look, before anyone is evicted, at what has changed since the plan was made."""
        planner, now, pod = self._planner, self._keeper.now, plan.seats[0].pod
        line = self._lines.line_for(pod, now)
        found: Plan | Refusal | None
        if party != pod.uid:
            unbound = [each for each in run_of(books, pod, now).members(books) if not each.node]
            search = self.search(line, books, unbound or [pod], len(plan.seats))
            found = yield from search.plan(True, now)
        else:
            evidence = self._lines.evidence(line, pod)
            found = (yield from planner.room(books, pod, books.nodes, evidence, now)).plan
            found = found or (yield from planner.victims(books, pod, books.nodes, evidence)).plan
        best = planner.cheapest(books, [plan, found if isinstance(found, Plan) else None])
        return None if best is plan else best

    def _commit(
        self, party: str, plan: Plan, searched: Snapshot, together: bool = False
    ) -> Search[bool]:
        """On failure a draft may be left, for `_give_up`."""
        ledger, keeper = self._ledger, self._keeper
        books, before = ledger.books, ledger.books.reservations.get(party)
        if isinstance(before, Offer | Gathering):
            return False
        if not all(self.is_free(seat, party) for seat in plan.seats):
            return False
        draft, checked = keeper.draft(party, plan), plan
        if _has_changed(books, searched):
            yield
            books = ledger.books.without_reservation(party)
            books = _with_the_settled(books, before) if before and before.stored else books
            found = yield from self._planner.checked(books, plan)
            if not found:
                return False
            checked = found
        elif len(plan.seats) > 1:
            yield
        if not keeper.is_current(draft) or len(ledger.books.seats_of(draft)) < len(plan.seats):
            return False
        keeper.confirm(draft, checked, together)
        return True

    def is_free(self, seat: Charge, party: str) -> bool:
        books, uid = self._ledger.books, seat.pod.uid
        pod, taken = books.pods.get(uid, seat.pod), books.seats.get(uid)
        known = uid in books.waiting or (party != uid and uid in books.pods)
        return (
            known
            and not pod.terminating
            and uid not in books.charges
            and (taken is None or taken.party == party)
        )

    @staticmethod
    def is_whole(books: Snapshot, reservation: Reservation, seats: Sequence[Charge]) -> bool:
        """Whether its seats would still let its party start."""
        if len(seats) < len(reservation.members):
            return False
        pod = books.pods.get(seats[0].pod.uid, seats[0].pod)
        run = run_of(books, pod) if pod.group else None
        return run is None or (run.needed <= len(seats) and not (run.forming and run.refusal))

    def _give_up(self, party: str) -> None:
        if isinstance(draft := self._ledger.books.reservations.get(party), Draft):
            self._keeper.drop(draft)


def _remember(line: Line, rest: Scope, tried: Scope, found: Found) -> None:
    """A search that succeeded has ruled no node out for the next pod in line."""
    if found.plan:
        rest.add(tried)
    else:
        line.near.add(found.near)
        line.ruled |= found.ruled
        line.retry_near()
    if found.plan or found.near:
        line.worded_until = 0


def _with_the_settled(books: Snapshot, own: Reservation) -> Snapshot:
    """A draft may be out of date, and must not undo a plan for which pods have been evicted."""
    for party, other in books.reservations.items() if own.paid else ():
        if isinstance(other, Draft) and not other.paid:
            books = books.without_reservation(party)
    return books.without_drains()


def _may_evict(reservation: Reservation | None) -> bool:
    """Whether a party that has this still looks for victims."""
    return reservation is None or isinstance(reservation, Drain)


def _is_revocable(reservation: Reservation) -> bool:
    return isinstance(reservation, Preemption) and reservation.step is not Step.EVICTING


def _has_changed(books: Snapshot, before: Snapshot) -> bool:
    """In anything that a plan rests on."""
    facts = ("nodes", "kept", "departing", "quotas", "budgets", "shielded", "tree")
    return any(getattr(books, name) is not getattr(before, name) for name in facts)


def _is_certain(books: Snapshot, checked: Snapshot, preemption: Preemption, plan: Plan) -> bool:
    """Whether the pods that it awaits really are leaving, and nobody has come since the check."""
    for party in filter(None, map(books.departure, plan.awaited)):
        if books.reservations[party].serial < preemption.serial:
            return False
    for name in {seat.node for seat in plan.seats}:
        now, then = books.book(name), checked.book(name)
        if now is not then and (now.node != then.node or set(now.charges) - set(then.charges)):
            return False
    return all(books.kept.get(seat.node) is checked.kept.get(seat.node) for seat in plan.seats)
