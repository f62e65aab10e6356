"""What is left of freed room once seats have been kept on it.

Thousands of lines may be waiting to look at one node. When little is left there, a glance at one
card rules most of them out.
"""

from collections.abc import Collection
from typing import NamedTuple

from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card, Usage
from hami_operator.model.charges import Charge, Stage
from hami_operator.placement.accepting import card_refusal, has_room
from hami_operator.scheduling.entitlement import Entitlement
from hami_operator.scheduling.lines import Line

MOST_NODES = 16


class Leftovers(NamedTuple):
    nodes: Collection[str]
    seats: list[Charge]
    cards: list[tuple[Card, Usage]]
    """Those that have any room."""

    def rule_out(self, books: Snapshot, entitlement: Entitlement, line: Line) -> bool:
        """Whether the line is certain to find no room where it has yet to look."""
        pod, request = line.pod, line.pod.request
        if line.group or not request.asks:
            return False
        return (
            all(name in self.nodes for name in line.rooms.nodes(books))
            and all(card_refusal(card, used, request.asks[0], request) for card, used in self.cards)
            and not any(entitlement.overrides(books, pod, seat) for seat in self.seats)
        )


def leftovers(books: Snapshot, nodes: Collection[str]) -> Leftovers | None:
    """None while more than one card has room, or where we cannot tell."""
    if len(nodes) > MOST_NODES or any(name in books.foreign_nodes for name in nodes):
        return None
    seats, cards = list[Charge](), list[tuple[Card, Usage]]()
    for name in nodes:
        book = books.book(name)
        for uid, seat in (books.kept.get(name) or {}).items():
            if seat.stage is Stage.KEPT and uid not in books.charges:
                book = book.plus(seat)
                seats.append(seat)
        cards += (each for each in zip(book.node.cards, book.used, strict=True) if has_room(*each))
    return Leftovers(nodes, seats, cards) if len(cards) <= 1 else None
