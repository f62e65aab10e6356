"""What the scheduler would do with a pod now, with our model standing in for kube-scheduler."""

from collections.abc import Collection
from dataclasses import replace

from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal, nearest_miss
from hami_operator.model.reservations import Drain, Preemption
from hami_operator.placement.accepting import cards_of
from hami_operator.placement.neighbours import HostTest
from hami_operator.scheduling.evidence import host_test
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.plans import Plan
from hami_operator.scheduling.scheduler import Scheduler
from hami_operator.scheduling.slices import Search, finish

_MUCH_LATER = 2.0**33
"""By then no Job is still creating its pods."""


def host_model(books: Snapshot, pod: Pod, planner: Planner) -> HostTest:
    return finish(host_test(books, pod, planner.census))


def hosts(books: Snapshot, pod: Pod, planner: Planner) -> list[str]:
    """The nodes that kube-scheduler would offer, as far as we can tell."""
    return list(filter(host_model(books, pod, planner).passes, books.nodes))


def foresee(
    books: Snapshot, pod: Pod, planner: Planner, offered: Collection[str]
) -> Plan | Refusal:
    """Where the pod would go and after whose eviction; or where its group's minimum would."""
    return finish(foreseeing(books, pod, planner, offered))


def foreseeing(
    books: Snapshot, pod: Pod, planner: Planner, offered: Collection[str]
) -> Search[Plan | Refusal]:
    pod = replace(pod, sampled=False, nominated="", has_preferences=False, outside=False)
    ledger = Ledger(books)
    scheduler = Scheduler(ledger, planner, asks=False)
    if scheduler.filter(pod, offered, _MUCH_LATER).nodes:
        return Plan((ledger.books.charges[pod.uid],))
    if seat := books.seats.get(pod.uid):
        ledger.changes.parties.add(seat.party)
    while scheduler.is_busy:
        yield
        scheduler.step(_MUCH_LATER)
    after = ledger.books
    reservation = after.reservation_of(pod.uid) or next(
        (each for party, each in after.reservations.items() if party not in books.reservations),
        None,
    )
    if reservation is None or isinstance(reservation, Drain):
        return _reason(after, pod, planner, offered)
    awaited = reservation.awaited if isinstance(reservation, Preemption) else ()
    return Plan(tuple(after.seats_of(reservation)), reservation.victims, awaited)


def _reason(books: Snapshot, pod: Pod, planner: Planner, offered: Collection[str]) -> Refusal:
    """Nodes without cards are never the story, unless there are no others."""
    refusal = books.waiting[pod.uid].refusal
    if refusal.reason is Reason.PREEMPTING:  # Its stored claim has turned out not to work.
        refusal = nearest_miss(planner.refusals(books, pod, offered).values())
    cardless = Reason.UNREGISTERED, Reason.VENDOR, Reason.NO_GPUS, Reason.NO_HOST
    if refusal.reason in cardless and pod.request.asks:
        has_cards = any(cards_of(book.node, pod.vendor) for book in books.nodes.values())
        return Refusal(Reason.NO_HOST if has_cards else Reason.UNREGISTERED)
    return refusal
