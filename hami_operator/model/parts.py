"""Shares as parts of a card, which is how queues and bills count them."""

from collections.abc import Iterable

from hami_operator.model.allocations import Footprint
from hami_operator.model.cards import Card, Model
from hami_operator.model.requests import Request, peak

CARD = 1_000_000
"""Parts are whole numbers, so that sums never drift. They are rounded down, so thirds add up."""

Parts = tuple[tuple[Model, int], ...]


def part(card: Card, memory: int, cores: int, alone: object = False) -> int:
    """The larger of the two. A card that nobody else may use counts whole."""
    if alone:
        return CARD
    return max(memory * CARD // max(1, card.memory), cores * CARD // max(1, card.cores))


def parts_of(footprint: Footprint, cards: Iterable[Card]) -> Parts:
    """A card that the node no longer lists counts as nothing."""
    taken, totals = dict(footprint), dict[Model, int]()
    for card in cards if taken else ():
        if used := taken.get(card.uuid):
            model, size = card.vendor_model, part(card, used.memory, used.cores, used.exclusive)
            totals[model] = totals.get(model, 0) + size
    return tuple(totals.items())


def least_part(request: Request, card: Card) -> int:
    """The least that the request comes to on cards like this one."""

    def total(memory: int, cores: int) -> int:
        return peak(
            (
                ask.container.role,
                ask.cards
                * part(
                    card,
                    memory * ask.memory_on(card),
                    cores * ask.cores_on(card),
                    request.wants_alone(ask),
                ),
            )
            for ask in request.asks
        )

    # Containers that share a card can come to less than the sum of their own parts.
    return total(1, 1) if len(request.asks) < 2 else max(total(1, 0), total(0, 1))


def in_cards(amount: int) -> str:
    return f"{amount / CARD:.2f}".rstrip("0").rstrip(".")
