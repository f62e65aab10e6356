"""Which reservation gives way when two no longer fit together.

One for which pods have been evicted gives way only to a pod that outranks its party. Among the
other preemptions the later one does, unless it has taken such room. None gives way to a later one
whose affinity or spreading counts on it. A drain gives way to all.
"""

from collections.abc import Iterable, Sequence

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge
from hami_operator.model.hosts import Peers
from hami_operator.model.reservations import (
    Draft,
    Gathering,
    Offer,
    Preemption,
    Reservation,
    Vacancy,
)
from hami_operator.placement.neighbours import is_among
from hami_operator.scheduling.entitlement import Entitlement
from hami_operator.scheduling.slices import Search


def as_owed(books: Snapshot, own: Reservation, entitlement: Entitlement) -> Search[Snapshot]:
    """The books in which a reservation is checked: without those that give way to it."""
    rules = _rules(books.seats_of(own))

    def gives_way(other: Reservation) -> bool:
        if other.paid or other.party == own.party or not isinstance(other, Draft | Preemption):
            return False
        if other.ousting and not own.paid:
            return False
        if isinstance(other, Draft):  # It may be out of date, and is checked against this one.
            return own.paid
        if other.serial < own.serial and _count_on(books, rules, [other]):
            return False
        owner, theirs = books.seats.get(own.members[0]), books.seats.get(other.members[0])
        return bool(
            (own.paid or other.serial > own.serial)
            and owner
            and theirs
            and not entitlement.outranks(books, theirs.charge.pod, owner.charge.pod)
        )

    yielding = list(filter(gives_way, books.reservations.values()))
    return (yield from _without(books, yielding)).without_drains()


def if_unpaid_fail(books: Snapshot) -> Search[Snapshot | None]:
    """The books if the plans that have yet to evict come to nothing. None if nobody would suffer.

    Such a plan may free more than it takes, and one that has evicted must not depend on that.
    """
    plans, unsure = books.reservations.values(), unsure_plans(books)
    if not (unsure and any(each.paid and isinstance(each, Preemption | Vacancy) for each in plans)):
        return None
    return (yield from _without(books, unsure))


def must_stay(books: Snapshot, own: Preemption) -> bool:
    """Whether it is fixed, or another party that has evicted may need its pods to go just there.

    An earlier one cannot have counted on them. That is worth the risk only to spare a victim.
    """
    if own.fixed:
        return True
    others = (each for each in books.reservations.values() if each.paid and each.party != own.party)
    later = (each for each in others if own.paid or each.serial > own.serial)
    return _count_on(books, _rules(seat for each in later for seat in books.seats_of(each)), [own])


def leans_on_unsure(books: Snapshot, own: Preemption) -> bool:
    """Whether it may need the pods of an earlier plan that could still come to nothing."""
    woken = (each for each in books.reservations.values() if isinstance(each, Offer | Gathering))
    earlier = (each for each in (*unsure_plans(books), *woken) if each.serial < own.serial)
    return _count_on(books, _rules(books.seats_of(own)), earlier)


def sought_gatherings(books: Snapshot, seats: Sequence[Charge]) -> list[Gathering]:
    """The groups that are gathering on their nodes, and whose members their rules count."""
    here = {books.seats[uid].party for seat in seats for uid in books.kept.get(seat.node, ())}
    groups = (each for each in map(books.reservations.get, here) if isinstance(each, Gathering))
    rules = _rules(seats)
    return [each for each in groups if not each.complete and _count_on(books, rules, [each])]


def _rules(seats: Iterable[Charge]) -> set[Peers]:
    """Those of their affinity and spreading."""
    hosts = (seat.pod.hosts for seat in seats)
    return {peers for h in hosts for peers in (*h.near, *(each.peers for each in h.spreads))}


def _count_on(books: Snapshot, rules: set[Peers], earlier: Iterable[Reservation]) -> bool:
    pods = (seat.pod for each in earlier for seat in books.seats_of(each)) if rules else ()
    return any(is_among(pod, peers, books) for pod in pods for peers in rules)


def unsure_plans(books: Snapshot) -> list[Reservation]:
    """Those that have victims and have yet to evict any."""
    return [each for each in books.reservations.values() if each.victims and not each.paid]


def _without(books: Snapshot, reservations: list[Reservation]) -> Search[Snapshot]:
    for each in reservations:
        books = books.without_reservation(each.party)
        yield
    return books
