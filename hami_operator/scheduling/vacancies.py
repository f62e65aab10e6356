"""Which pod fills which vacancy. A claim goes on naming one after its heir has come."""

from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.reservations import Vacancy


def vacancy_for(books: Snapshot, pod: Pod) -> Vacancy:
    """Of its owner's: the one whose berth it has taken already, or else the oldest with a berth."""
    node = books.seats[pod.uid].charge.node if pod.uid in books.seats else pod.node

    def order(each: Vacancy) -> tuple[object, ...]:
        berths = books.seats_of(each)
        return bool(berths) == pod.meek, all(b.node != node for b in berths), each.since, each.party

    found = (books.reservations[party] for party in books.vacancies[pod.owner])
    return min((each for each in found if isinstance(each, Vacancy)), key=order)


def earlier_heirs(books: Snapshot) -> list[Pod]:
    """For vacancies read from claims. Those known to be heirs come first, and then the youngest."""

    def may_be_one(pod: Pod) -> bool:
        made = min(books.reservations[party].since for party in books.vacancies[pod.owner])
        if pod.node:
            return pod.bound_at >= int(made)
        own = books.reservation_of(pod.uid)
        return not own or own.fixed

    pods = books.pods.values() if books.vacancies else ()
    found = [p for p in pods if p.owner in books.vacancies and not p.terminating and may_be_one(p)]
    found.sort(key=lambda p: (bool(p.node or p.meek or p.uid in books.seats), p.created))
    return found[::-1]


def without_filled(books: Snapshot) -> Snapshot:
    """For a reader who only must not count a berth twice."""
    for pod in earlier_heirs(books):
        if pod.owner in books.vacancies and not pod.gated:
            books = books.without_reservation(vacancy_for(books, pod).party)
    return books
