"""kube-scheduler counts a nominated pod on top of the victims that have yet to leave for it.

So it can turn down a pod of no higher priority for which there is room both now and afterwards.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.reservations import Reservation
from hami_operator.placement.hosts import has_host_room
from hami_operator.scheduling.slices import Search, mapped


def is_crowded(books: Snapshot, party: str, seats: Sequence[Charge]) -> bool:
    """Whether kube-scheduler would refuse one of these seats for another party's nomination."""
    by_node: dict[str, list[Charge]] = {}
    for seat in seats:
        by_node.setdefault(seat.node, []).append(seat)
    for node, own in by_node.items():
        if not (book := _as_counted(books, party, node, min(seat.pod.priority for seat in own))):
            continue
        for seat in own:
            if not has_host_room(book, seat.pod):
                return True
            book = book.plus(seat)
    return False


def crowded(view: Snapshot, books: Snapshot, priority: int) -> Search[Snapshot]:
    """The view of a party that has no seats, with no more CPU and RAM than kube-scheduler sees."""
    counted = yield from mapped(lambda node: _as_counted(books, "", node, priority), books.kept)
    pages = {}
    for book in filter(None, counted):
        page = view.book(book.node.name)
        # It knows nothing of cards.
        pages[book.node.name] = page.peak(book._replace(used=page.used, devices=page.devices))
        yield
    return view._replace(nodes=view.nodes.update(pages)) if pages else view


def may_nominate(books: Snapshot, own: Reservation, seats: Sequence[Charge]) -> bool:
    """Not beside a pod that is on its way, if that has evicted or would be refused for it.

    Nor where order matters: kube-scheduler counts the pods nominated to one node alone, which
    upsets spreading.
    """
    if any(seat.pod.hosts.order_matters for seat in seats):
        return False
    coming: dict[str, list[Charge]] = {}
    for node in {seat.node for seat in seats}:
        for seat, other in _others(books, own.party, node):
            if seat.stage is Stage.KEPT:
                coming.setdefault(other.party, []).append(seat)
    then = books.with_reservation(replace(own, nominated=True))
    return not any(
        books.reservations[party].paid or is_crowded(then, party, theirs)
        for party, theirs in coming.items()
    )


def with_nominees(books: Snapshot) -> set[str]:
    """The nodes that kube-scheduler may turn down for this cause, which passes."""
    nominated = (each for each in books.reservations.values() if each.nominated)
    return {seat.node for each in nominated for seat in books.seats_of(each)}


def _as_counted(books: Snapshot, party: str, node: str, priority: int) -> NodeBook | None:
    """The node as kube-scheduler counts it for a pod. None if no nominee there awaits its room."""
    nominees = [
        seat
        for seat, reservation in _others(books, party, node)
        if reservation.nominated and seat.pod.priority >= priority
    ]
    if not any(seat.stage is Stage.PROMISED for seat in nominees):
        return None
    return reduce(NodeBook.plus, nominees, books.book(node))


def _others(books: Snapshot, party: str, node: str) -> Iterator[tuple[Charge, Reservation]]:
    for uid, seat in (books.kept.get(node) or {}).items():
        if uid not in books.charges and (other := books.seats[uid].party) != party:
            yield seat, books.reservations[other]
