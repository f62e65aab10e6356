"""What the passing of time ends."""

import math
from dataclasses import replace
from itertools import islice

from hami_operator.model.charges import Stage
from hami_operator.model.reservations import (
    Draft,
    Drain,
    Gathering,
    Offer,
    Preemption,
    Reservation,
    Step,
    Vacancy,
)
from hami_operator.scheduling import effects
from hami_operator.scheduling.claims import VACANCY_SECONDS, VICTIM_SECONDS
from hami_operator.scheduling.gathering import Usher
from hami_operator.scheduling.keeping import OFFER_SECONDS, Keeper
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.lines import Lines
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.slices import Search

SETTLE_SECONDS = 5
"""How long the watch may take to show a pod that we have bound, before we ask for it."""
SWEEP_SECONDS, SWEEP_STEPS = 30, 32
"""A sweep takes at most so many steps in one tick."""
LONGEST_OFFER = 120
"""For room that evictions have made, while kube-scheduler is busy with other pods."""
WARMED_PER_TICK, AGED_PER_TICK = 250, 500
EVICTION_SECONDS, SECONDS_PER_VICTIM = 90, 0.1
"""By then the watch must have shown that a victim is terminating."""


class Ageing:
    def __init__(
        self, ledger: Ledger, planner: Planner, lines: Lines, keeper: Keeper, usher: Usher
    ) -> None:
        self._ledger, self._planner, self._lines = ledger, planner, lines
        self._keeper, self._usher = keeper, usher
        self._swept, self._warmed = -math.inf, 0
        self._sweep: Search[None] | None = None
        self.calls: dict[int, float] = {}
        """When kube-scheduler last brought a pod of each priority, if that was lately."""

    def tick(self) -> None:
        ledger, now = self._ledger, self._keeper.now
        ledger.age(now, AGED_PER_TICK)
        self._age_holds(now)
        self.calls = {key: at for key, at in self.calls.items() if now < at + OFFER_SECONDS}
        for uid, until in ledger.books.shielded.items():
            if now >= until:
                ledger.books = ledger.books._replace(shielded=ledger.books.shielded.delete(uid))
                ledger.changes.loosened = True
        for reservation in ledger.books.reservations.values():
            self._age(reservation, now)
        self._lines.ring(now)
        if not self._sweep and now >= self._swept + SWEEP_SECONDS:
            self._swept, self._sweep = now, self._lines.sweep(now)
        if self._sweep and len(list(islice(self._sweep, SWEEP_STEPS))) < SWEEP_STEPS:
            self._sweep = None
        self._warm()

    def _age_holds(self, now: float) -> None:
        ledger = self._ledger
        for uid in [uid for uid, due in ledger.books.holds.items() if now >= due]:
            charge = ledger.books.charges[uid]
            if charge.stage is Stage.HELD:
                ledger.release(uid)
                ledger.effects.append(effects.HoldExpired(charge.pod))
            else:
                ledger.move_on(uid, Stage.SENT, now + SETTLE_SECONDS)
                ledger.effects.append(effects.LookUp(charge.pod))

    def _age(self, reservation: Reservation, now: float) -> None:
        books, keeper = self._ledger.books, self._keeper
        if isinstance(reservation, Gathering) and not reservation.complete:
            if reservation.present or now < reservation.until or not self._is_queued(reservation):
                self._usher.tick(reservation)
        elif isinstance(reservation, Preemption):
            self._age_preemption(reservation, now)
        elif isinstance(reservation, Drain):
            if now >= reservation.until:
                self._ledger.changes.parties.add(reservation.party)
        elif isinstance(reservation, Vacancy):
            self._age_vacancy(reservation, now)
        elif now >= reservation.until:
            seats = books.seats_of(reservation)
            if any(seat.pod.uid in books.holds for seat in seats) or self._is_queued(reservation):
                return
            if isinstance(reservation, Draft) or reservation.failed_binds:
                keeper.lose(reservation, excused=not reservation.failed_binds)
            else:
                keeper.spurn(reservation, seats, late=True)

    def _is_queued(self, kept: Reservation) -> bool:
        """Whether the pods for which others were evicted may only be waiting their turn."""
        woken = isinstance(kept, Gathering) or (isinstance(kept, Offer) and kept.heard)
        if not (woken and kept.paid) or kept.failed_binds:
            return False
        pods = (seat.pod for seat in self._ledger.books.seats_of(kept))
        behind = any(priority >= pod.priority for pod in pods for priority in self.calls)
        return behind and self._keeper.now < kept.since + LONGEST_OFFER

    def _age_vacancy(self, vacancy: Vacancy, now: float) -> None:
        """A StatefulSet makes no replacement until the victim has gone."""
        victim = self._ledger.books.charges.get(vacancy.victim)
        if victim and self._ledger.books.departure(victim) is not None:
            if vacancy.until < now + VACANCY_SECONDS:
                self._keeper.update(replace(vacancy, until=now + VACANCY_SECONDS + VICTIM_SECONDS))
        elif now >= vacancy.until:
            self._keeper.close(vacancy)

    def _age_preemption(self, preemption: Preemption, now: float) -> None:
        books, leavers = self._ledger.books, (*preemption.victims, *preemption.awaited)
        due = preemption.since + EVICTION_SECONDS + SECONDS_PER_VICTIM * len(preemption.victims)
        charged = (
            each for each in preemption.victims if now > due and each.pod.uid in books.charges
        )
        if staying := [each for each in charged if each.pod.uid not in books.terminating]:
            self._keeper.spare(staying, shield=True)
            self._keeper.lose(preemption, excused=True)
        elif preemption.step is Step.CLEARED or not any(
            books.departure(each) is not None for each in leavers
        ):
            self._ledger.changes.parties.add(preemption.party)
            # One that has evicted runs out only once it has been looked at, in `Tender.tend`.
            late = now >= preemption.until + VICTIM_SECONDS * (preemption.step is Step.CLEARED)
            if late and preemption.step is not Step.EVICTING:
                self._keeper.lose(preemption)
        elif now >= preemption.until - VICTIM_SECONDS / 2:
            self._keeper.update(replace(preemption, until=now + VICTIM_SECONDS))

    def _warm(self) -> None:
        """A call that meets thousands of changed nodes at once would take too long."""
        books = self._ledger.books
        if len(books.nodes) > WARMED_PER_TICK:
            start = self._warmed if self._warmed < len(books.nodes) else 0
            self._warmed = start + WARMED_PER_TICK
            self._planner.placer.warm(books, islice(books.nodes, start, self._warmed))
