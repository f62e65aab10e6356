"""The steps in a reservation's life, which `model.reservations` draws."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count, islice
from typing import NamedTuple

from hami_operator.model.books import FOR_GOOD
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.replacements import MOST_REPLACEMENTS
from hami_operator.model.reservations import (
    Draft,
    Drain,
    Gathering,
    Offer,
    Preemption,
    Reservation,
    Step,
    Vacancy,
    after,
)
from hami_operator.placement.hosts import has_host_room
from hami_operator.placement.soundness import in_card_order, is_sound
from hami_operator.scheduling import effects
from hami_operator.scheduling.blame import is_overtaken, returners
from hami_operator.scheduling.claims import (
    VICTIM_SECONDS,
    claims_of,
    replacements,
    with_vacancy,
    would_borrow,
)
from hami_operator.scheduling.evidence import SAMPLED_FROM
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.lines import MEMORY_SECONDS, SHORTEST_CALM, Line, Lines
from hami_operator.scheduling.nominations import may_nominate
from hami_operator.scheduling.plans import Plan
from hami_operator.scheduling.slices import finish
from hami_operator.scheduling.views import Views

OFFER_SECONDS = 6
"""Longer than kube-scheduler's longest back-off in the manifests."""
SECONDS_PER_WAITER = 0.01
"""A woken pod goes to the back of kube-scheduler's queue."""
DRAFT_SECONDS = 120
SHIELD_SECONDS, RETURNER_SECONDS = 30, 600
LONGEST_PAUSE, LONGEST_GROUP_PAUSE = 300, 60
LONGEST_CALM = 3600
LOST, SPURNED = 6, 8
"""How often such a failure doubles the time for which a line evicts nobody."""


class Tuning(NamedTuple):
    """The settings that bear on scheduling. The first three are in seconds."""

    hold: float = 30
    gather: float = 15
    patience: float = 300
    window: int = 8
    moves: float = 10
    """In a minute, of those that nobody has asked for."""


class Keeper:
    def __init__(self, ledger: Ledger, lines: Lines, tuning: Tuning) -> None:
        self._ledger, self._lines, self.tuning = ledger, lines, tuning
        self.now = 0.0
        self._serial, self._views = count(1), Views(lines.entitlement)

    def update(self, reservation: Reservation, seats: Iterable[Charge] = ()) -> None:
        self._ledger.books = self._ledger.books.with_reservation(reservation, seats)

    def is_current(self, reservation: Reservation) -> bool:
        return self._ledger.books.is_current(reservation)

    def draft(self, party: str, plan: Plan) -> Draft:
        """Keep a plan's room from others while it is checked. It replaces what the party had."""
        ledger, members = self._ledger, tuple([seat.pod.uid for seat in plan.seats])
        before = self._vacate(party, keeping=plan.seats)
        draft = Draft(
            party=party,
            members=members,
            serial=before.serial if before else next(self._serial),
            since=self.now,
            until=self.now + DRAFT_SECONDS,
            victims=plan.victims,
            paid=bool(before and before.paid),
            ousting=bool(before and before.ousting),
            stored=bool(before and before.stored),
            nominated=bool(before and before.nominated),
            berths=plan.berths,
            fixed=bool(before and before.fixed),
        )
        self.update(draft, (*plan.seats, *plan.berths))
        # It may fail its check, so it takes over no other plan's victims yet.
        staying = (each for each in plan.victims if ledger.books.departure(each) is None)
        ledger.books = ledger.books.with_departures(staying, party)
        # It may have taken the seats of a preemptor that it outranks.
        rivals = {uid for seat in plan.seats for uid in ledger.books.kept[seat.node]}
        ledger.changes.parties.update({ledger.books.seats[uid].party for uid in rivals} - {party})
        return draft

    def confirm(self, draft: Draft, plan: Plan, together: bool) -> None:
        """With `together`, a group's members wait for each other."""
        books, first = self._ledger.books, plan.seats[0]
        patience = self.now + SECONDS_PER_WAITER * books.inside
        draft = replace(draft, since=self.now)
        if self._displace(plan.seats):
            draft = replace(draft, ousting=True)
        if plan.waits:
            self._preempt(draft, plan)
            return
        if draft.party == first.pod.uid:
            self.update(draft.become(Offer, until=patience + OFFER_SECONDS))
        else:
            ordered = any(seat.pod.hosts.order_matters for seat in plan.seats)
            until = patience + self.tuning.gather
            self.update(
                draft.become(Gathering, until=until, ordered=ordered, complete=not together)
            )
        self.wake(plan.seats)

    def restore(self, preemption: Preemption, seats: Sequence[Charge]) -> None:
        """In the place of a draft that has failed its check."""
        self._vacate(preemption.party, keeping=seats)
        self.update(preemption, seats)
        self._ledger.changes.parties.add(preemption.party)

    def wake(self, seats: Iterable[Charge]) -> None:
        books = self._ledger.books
        # On a large cluster kube-scheduler looks at a sample, and at a nominated node first.
        large = len(books.nodes) >= SAMPLED_FROM
        for seat in seats:
            reservation = books.reservation_of(seat.pod.uid)
            nominate = (large and seat.pod.sampled) or bool(reservation and reservation.nominated)
            wake = effects.LetIn if books.pods.get(seat.pod.uid, seat.pod).outside else effects.Wake
            self._ledger.effects.append(wake(seat.pod, seat.node if nominate else ""))

    def _preempt(self, draft: Draft, plan: Plan) -> None:
        ledger = self._ledger
        self._spare_all_but(draft, plan.victims)
        self._free_berths(draft, keeping=plan.berths)
        staying = (each for each in plan.victims if ledger.books.departure(each) != FOR_GOOD)
        ledger.books = ledger.books.with_departures(staying, draft.party)
        step = Step.PLANNED if plan.victims else Step.EVICTING
        preemption = draft.become(
            Preemption,
            until=self.now + VICTIM_SECONDS,
            step=step,
            stored=True,
            nominated=may_nominate(ledger.books, draft, plan.seats),
            victims=plan.victims,
            awaited=plan.awaited,
            ground=plan.ground,
            berths=plan.berths,
        )
        self.update(preemption)
        first, *others = claims_of(plan)
        expected = tuple(islice(replacements(ledger.books, plan, self.now), MOST_REPLACEMENTS))
        claims = first._replace(fixed=draft.fixed, replacements=expected), *others
        ledger.effects.append(effects.Prepare(preemption, claims, preemption.nominated))
        for seat in plan.seats:
            self.reword(seat.pod.uid, Refusal(Reason.PREEMPTING, seat.node))
        ledger.effects += (effects.LetIn(seat.pod) for seat in plan.seats if seat.pod.outside)

    def bequeath(self, berth: Charge, awaited: Iterable[Charge]) -> None:
        """The replacement of a pod that was moved has come for its berth."""
        party, books = berth.pod.uid, self._ledger.books
        plan = Plan((berth,), (), tuple(each for each in awaited if each.pod.uid in books.charges))
        self._preempt(replace(self.draft(party, plan), paid=True, fixed=True), plan)
        self._ledger.changes.parties.add(party)

    def close(self, vacancy: Vacancy) -> None:
        self._vacate(vacancy.party)

    def _free_berths(self, reservation: Reservation, keeping: Sequence[Charge] = ()) -> None:
        ledger = self._ledger
        freed = [each for each in ledger.books.berths_of(reservation) if each not in keeping]
        ledger.books = ledger.books.without_seats(each.pod.uid for each in freed)
        for berth in freed:
            ledger.open(berth)

    def drain(self, party: str, plan: Plan, until: float) -> None:
        draft = self.draft(party, plan)
        borrows = would_borrow(self._ledger.books, plan.seats)
        drain = draft.become(Drain, until=until, stored=True, awaited=plan.awaited, borrows=borrows)
        self.update(drain)
        self._ledger.effects.append(effects.StoreClaims(drain, claims_of(plan)))
        self._ledger.changes.parties.add(party)
        for seat in plan.seats:
            self.reword(seat.pod.uid, self.draining(seat))

    def draining(self, seat: Charge) -> Refusal:
        """What a pod says while its seat is drained."""
        books = self._ledger.books
        allowance = self._lines.entitlement.allowance(books, seat.pod)
        ration = allowance.refuses(seat.amount, books.parts(seat))
        return Refusal(Reason.DRAINING, seat.node, ration)

    def reword(self, uid: str, refusal: Refusal) -> bool:
        waiter = self._ledger.books.waiting.get(uid)
        if waiter and waiter.refusal != refusal:
            self._ledger.books = self._ledger.books.with_waiter(waiter._replace(refusal=refusal))
            return True
        return False

    def evict(self, preemption: Preemption, plan: Plan) -> None:
        ledger = self._ledger
        self._spare_all_but(preemption, plan.victims)
        self._free_berths(preemption)
        leavers = (*plan.victims, *plan.awaited)
        for expected in replacements(ledger.books, plan, self.now):
            ledger.books = with_vacancy(ledger.books, expected, leavers, self.now)
        preemption = replace(
            preemption,
            berths=(),
            step=Step.EVICTING,
            victims=plan.victims,
            awaited=plan.awaited,
            paid=preemption.paid or bool(plan.victims),
            until=self.now + VICTIM_SECONDS,
        )
        self.update(preemption)
        ledger.books = ledger.books.with_departures(plan.victims, FOR_GOOD)
        ledger.effects.append(effects.Evict(preemption, plan.seats, plan.berths))
        self._lines.stirred = True  # The backlog may have held a line up.

    def _spare_all_but(self, reservation: Reservation, victims: Sequence[Charge]) -> None:
        books, needed = self._ledger.books, {each.pod.uid for each in victims}
        doomed = (
            each for each in reservation.victims if books.departure(each) == reservation.party
        )
        self.spare([each for each in doomed if each.pod.uid not in needed])

    def spare(self, victims: Iterable[Charge], shield: bool = False) -> None:
        """They are staying after all."""
        ledger = self._ledger
        for victim in victims:
            if (pod := ledger.books.pods.get(victim.pod.uid)) and not pod.terminating:
                if isinstance(vacancy := ledger.books.reservations.get(after(pod.uid)), Vacancy):
                    self.close(vacancy)
                books = ledger.books.with_departures([victim], None)
                if shield:
                    books = books._replace(
                        shielded=books.shielded.set(pod.uid, self.now + SHIELD_SECONDS)
                    )
                ledger.books, ledger.changes.loosened = books, True
                ledger.changes.stirred.add(victim.node)
                ledger.changes.groups.update([pod.group.key] if pod.group else [])

    def take(self, seat: Charge) -> None:
        """Give the pod a hold. Its seat stays until it is bound, in case the bind fails."""
        ledger, uid = self._ledger, seat.pod.uid
        seat = in_card_order(ledger.books.book(seat.node), seat)
        if (line := self._lines.of(uid)) and not line.group:
            line.setbacks = 0
            # A line that moves without our help is not starving.
            if not ((earlier := ledger.books.reservation_of(uid)) and earlier.stored):
                line.patient_until = self.now + self.tuning.patience
        ledger.hold(seat, self.now + self.tuning.hold)
        self._displace([seat])
        if not (reservation := ledger.books.reservation_of(uid)):
            return
        seat, own = seat._replace(stage=Stage.KEPT), ledger.books.seats[uid].charge
        if isinstance(reservation, Gathering):
            if (own.node, own.allocation) != (seat.node, seat.allocation):
                ledger.open(own)
            until = max(reservation.until, self.now + self.tuning.gather)
            self.update(replace(reservation, until=until), [seat])
        else:
            self._vacate(reservation.party, keeping=[seat])
            offer = reservation.become(Offer, victims=(), berths=(), until=self.now + OFFER_SECONDS)
            self.update(offer, [seat])

    def _displace(self, taken: Iterable[Charge]) -> bool:
        """End the seats that these have taken, or a third pod would seem to have lost its own.

        Returns whether pods had been evicted for any of them.
        """
        ledger, outranks, paid = self._ledger, self._lines.entitlement.outranks, False
        for seat in taken:
            for other in (ledger.books.kept.get(seat.node) or {}).values():
                books, pod = ledger.books, other.pod
                if pod.uid in books.charges or not outranks(books, seat.pod, pod):
                    continue
                reservation = books.reservation_of(pod.uid)
                if isinstance(reservation, Offer | Gathering | Preemption | Vacancy):
                    book = finish(self._views.beside(books.without_drains(), other))
                    if not (is_sound(book.plus(other), other) and has_host_room(book, pod)):
                        self.lose_seat(reservation, pod, excused=True)
                        paid |= reservation.paid or reservation.ousting
        return paid

    def _vacate(self, party: str, keeping: Sequence[Charge] = ()) -> Reservation | None:
        ledger = self._ledger
        if reservation := ledger.books.reservations.get(party):
            rooms = Counter(map(_room, keeping))
            uids = {seat.pod.uid for seat in keeping}
            for seat in ledger.books.seats_of(reservation):
                if seat.pod.uid in ledger.books.charges:
                    continue
                rooms[room := _room(seat)] -= 1
                if rooms[room] < 0:
                    ledger.open(seat)
                if reservation.stored and seat.pod.uid not in uids:
                    ledger.effects.append(effects.ClearClaim(seat.pod))
            self._free_berths(reservation)
            self._spare_all_but(reservation, ())
            ledger.books = ledger.books.without_reservation(party)
        return reservation

    def drop(self, reservation: Reservation) -> set[Line]:
        """Its pods wait again, and are tried everywhere. Returns their lines."""
        ledger = self._ledger
        seats = ledger.books.seats_of(reservation)
        pods, refusal = [seat.pod for seat in seats], Refusal(Reason.NO_HOST)
        if reservation.paid and seats:
            ledger.effects.append(effects.InVain(tuple(seats)))
        if isinstance(reservation, Vacancy):
            self.close(reservation)
            return set()
        if isinstance(reservation, Gathering) and not reservation.complete:
            refusal = Refusal(Reason.GROUP_PAUSED, reservation.party.split("/")[1])
            ledger.effects.append(effects.Resume(tuple(reservation.present), refusal))
            for pod in pods:
                ledger.release_hold(pod.uid)
                if (line := self._lines.line_for(pod, self.now)).group:
                    line.refusals[reservation.party] = refusal
                self._lines.enlist(line, pod, refusal)
        self._vacate(reservation.party)
        for pod in pods if reservation.paid else ():
            # A pod whose bind has failed is in no line, and its evictions must be remembered.
            if pod.uid not in ledger.books.charges and pod.uid not in ledger.books.waiting:
                self._lines.enlist(self._lines.line_for(pod, self.now), pod, refusal)
        lines = set(filter(None, (self._lines.of(pod.uid) for pod in pods)))
        for line in lines:
            line.reopen()
            self._lines.stirred = True
        for waiter in filter(None, (ledger.books.waiting.get(pod.uid) for pod in pods)):
            if isinstance(reservation, Drain) or waiter.refusal.reason is Reason.PREEMPTING:
                own = self._lines.of(waiter.pod.uid)
                said = own and (own.told or own.refusals.get(reservation.party))
                self.reword(waiter.pod.uid, said or refusal)
        return lines

    def lose(self, reservation: Reservation, excused: bool = False) -> None:
        """Its room has gone. Without an excuse the same may happen after its next evictions."""
        books, entitlement = self._ledger.books, self._lines.entitlement
        excused = excused or not reservation.paid or is_overtaken(books, reservation, entitlement)
        if not excused:
            until = dict.fromkeys(returners(books, reservation), self.now + RETURNER_SECONDS)
            self._ledger.books = books._replace(shielded=books.shielded.update(until))
        for line in self.drop(reservation):
            if not excused:
                self._calm(line, LOST)
                continue
            # The first time it plans again at once, before others take the room that it has freed.
            recent = {who: at for who, at in line.losers.items() if self.now < at + SHORTEST_CALM}
            line.losers = recent | {reservation.party: self.now}
            if reservation.party in recent:
                self._calm(line, 0)

    def put_off(self, reservation: Reservation) -> None:
        """Its pods wait again, and evict nobody for a while."""
        for line in self.drop(reservation):
            line.calm_until = max(line.calm_until, self.now + SHIELD_SECONDS)
            self._lines.set_alarm(line, line.calm_until)

    def lose_seat(self, reservation: Reservation, pod: Pod, excused: bool = False) -> None:
        """Only the members of a group that has begun to bind can do without each other."""
        if isinstance(reservation, Gathering) and reservation.complete:
            self._ledger.unseat(pod.uid)
            self._ledger.effects += [effects.ClearClaim(pod)] * reservation.stored
        else:
            self.lose(reservation, excused)

    def spurn(self, reservation: Reservation, absent: Sequence[Charge], late: bool) -> None:
        """kube-scheduler did not put these pods on their seats, for a cause that we cannot see."""
        heard = not isinstance(reservation, Offer) or reservation.heard
        in_turn = not any(seat.pod.hosts.order_matters for seat in absent)
        for line in self.drop(reservation):
            line.setbacks += 1
            pause = min(2.0 ** min(line.setbacks + 1, 10), LONGEST_PAUSE)
            if line.group:
                wait = self.tuning.gather * line.setbacks if late else pause / 4
                line.paused_until = self.now + min(wait, LONGEST_GROUP_PAUSE)
                self._lines.set_alarm(line, line.paused_until)
                pause += line.paused_until - self.now
            elif late:
                # The fault may lie with this one pod, so the others of its kind get a turn.
                line.skipped[reservation.party] = self.now + 2 * pause
                self._lines.set_alarm(line, self.now + 2 * pause)
            for seat in absent if heard else ():
                self._lines.evidence(line, seat.pod).spurn(seat.node, self.now + pause)
            self._lines.set_alarm(line, self.now + pause)
            if reservation.paid:
                self._calm(line, SPURNED if heard and in_turn else LOST)

    def _calm(self, line: Line, blame: int) -> None:
        """Without blame it is only a moment, so that no two plans undo each other at speed."""
        if blame and line.in_vain and line.calm_until > self.now + SHORTEST_CALM:
            return  # It has evicted nobody since the pause began, so this is the same failure.
        if self.now > line.calm_until + MEMORY_SECONDS:
            line.in_vain = 0
        line.in_vain += blame
        pause = min(2.0 ** min(line.in_vain, 12), LONGEST_CALM) if blame else SHORTEST_CALM
        line.calm_until = max(line.calm_until, self.now + pause)
        self._lines.set_alarm(line, line.calm_until)


def _room(seat: Charge) -> object:
    return seat.node, seat.allocation, seat.pod.request
