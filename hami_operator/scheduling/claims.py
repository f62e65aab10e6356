"""Reservations as they are stored on their pods, and as the next leader takes them over."""

import math
from collections.abc import Iterable, Iterator, Sequence

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.pods import Pod
from hami_operator.model.replacements import Replacement, fingerprint
from hami_operator.model.reservations import (
    Claim,
    Drain,
    Preemption,
    Reservation,
    Step,
    Vacancy,
    stand_in,
    stands_for,
)
from hami_operator.scheduling.groups import run_of
from hami_operator.scheduling.plans import Plan
from hami_operator.scheduling.standing import guaranteed_models

VICTIM_SECONDS = 15
"""How long a preemption lasts while nobody is leaving for it."""
VACANCY_SECONDS = 120
"""How long a replacement is expected after its victim has gone. A quota can hold it up."""
MOST_LISTED = 100
"""Past this many victims, each claim names only those on its own node, to stay small."""


def replacements(books: Snapshot, plan: Plan, now: float) -> Iterator[Replacement]:
    berths = {stands_for(berth.pod): berth for berth in plan.berths}
    for pod in (victim.pod for victim in plan.victims if victim.pod.owner):
        if berth := berths.get(pod.uid):
            place = berth.node, berth.allocation, fingerprint(pod.namespace), pod.priority
            yield Replacement(pod.uid, pod.owner, now, *place)
        elif books.is_idler(pod):
            yield Replacement(pod.uid, pod.owner, now)


def with_vacancy(
    books: Snapshot, expected: Replacement, awaited: tuple[Charge, ...], now: float
) -> Snapshot:
    """Once the victim has gone we know only of the berth's cards, and not of its CPU or rules."""
    victim, owner, since, node, allocation, namespace, priority = expected
    if not (running := books.pods.get(victim)):
        names = (name for name in books.namespaces if fingerprint(name) == namespace)
        running = Pod(victim, next(names, "") if node else "", victim, priority=priority)
    pod = stand_in(running)
    berths = [Charge.of(pod, node, allocation, Stage.PROMISED)] if node else []
    vacancy = Vacancy(
        party=pod.uid,
        members=tuple([each.pod.uid for each in berths]),
        since=since,
        until=now + VACANCY_SECONDS,
        paid=bool(berths),
        owner=owner,
        victim=victim,
        awaited=awaited if berths else (),
    )
    return books.with_reservation(vacancy, berths)


def claims_of(plan: Plan) -> tuple[Claim, ...]:
    leavers = (*plan.victims, *plan.awaited)
    everyone = tuple(each.pod.uid for each in leavers)
    by_node: dict[str, list[str]] = {}
    for each in leavers if len(everyone) > MOST_LISTED else ():
        by_node.setdefault(each.node, []).append(each.pod.uid)
    return tuple(
        Claim(seat, tuple(by_node.get(seat.node, ())) if by_node else everyone, plan.ground.patient)
        for seat in plan.seats
    )


def would_borrow(books: Snapshot, seats: Sequence[Charge]) -> bool:
    carded = [seat for seat in seats if seat.footprint]
    within = guaranteed_models(books, carded[0].pod, times=len(carded)) if carded else set()
    return not (carded and all(m in within for seat in carded for m, _ in books.parts(seat)))


def with_claims(books: Snapshot, claims: Iterable[Claim], now: float) -> Snapshot:
    """The reservations that an earlier leader stored. They evict nobody until planned afresh."""
    parties: dict[str, list[Claim]] = {}
    for claim in sorted(claims, key=lambda each: bool(each.seat.pod.hosts.near)):
        pod = claim.seat.pod
        run = run_of(books, pod) if pod.group else None
        parties.setdefault(run.party if run and run.needed > 1 else pod.uid, []).append(claim)
    for party, members in parties.items():
        leaving = {uid for claim in members for uid in claim.victims}
        preemption = Preemption(
            party=party,
            members=tuple([claim.seat.pod.uid for claim in members]),
            since=now,
            until=now + VICTIM_SECONDS,
            step=Step.EVICTING,
            awaited=tuple(filter(None, map(books.charges.get, sorted(leaving)))),
            paid=bool(leaving) and all(_is_leaving(books, uid) for uid in leaving),
            stored=True,
            nominated=not members[0].patient
            and any(claim.seat.pod.nominated == claim.seat.node for claim in members),
            fixed=members[0].fixed,
        )
        seats = [claim.seat for claim in members]
        reservation: Reservation = preemption
        if members[0].patient:
            borrows = would_borrow(books, seats)
            # The drainer sets its time when it first looks at it.
            reservation = preemption.become(
                Drain, until=math.inf, awaited=preemption.awaited, borrows=borrows, paid=False
            )
        books = books.with_reservation(reservation, seats)
        for expected in (each for claim in members for each in claim.replacements):
            if _is_leaving(books, expected.victim):
                books = with_vacancy(books, expected, preemption.awaited, now)
    return books


def with_late_vacancies(books: Snapshot, now: float) -> Snapshot:
    """Those of the pods that have been bound already. A replacement can come after that.

    That of an idle pod that has gone may have come and gone too, and the mark is for good.
    """
    for pod in [pod for pod in books.pods.values() if pod.replacements]:
        victims = (books.charges.get(each.victim) for each in pod.replacements)
        leaving = tuple(each for each in victims if each and each.pod.terminating)
        recent = bool(leaving) or now < pod.bound_at + VACANCY_SECONDS
        for expected in pod.replacements:
            gone = expected.victim not in books.charges
            if expected.victim in books.terminating or (gone and recent and expected.node):
                books = with_vacancy(books, expected, leaving, now)
    return books


def _is_leaving(books: Snapshot, uid: str) -> bool:
    return uid in books.terminating or uid not in books.charges
