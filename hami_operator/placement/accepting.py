"""Whether one card takes one container, and whether a node takes GPU pods at all."""

from functools import lru_cache

from hami_operator.model.cards import Card, Usage
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.requests import Ask, Container, Request, Selector

AMOUNTS = {"slots": Reason.SLOTS, "memory": Reason.MEMORY, "cores": Reason.CORES}
_SMALLEST, _UNCHOOSY = Ask(Container("", 0), memory=1), Request()


def node_refusal(book: NodeBook, request: Request) -> Refusal | None:
    """What rules the node out for a GPU pod, whichever cards are free."""
    node = book.node
    if node.problem:
        return node.problem
    if (wanted := max(ask.cards for ask in request.asks)) > len(node.cards):
        return Refusal(Reason.TOO_FEW_CARDS, str(wanted))
    return hindrance(book)


def hindrance(book: NodeBook) -> Refusal | None:
    """What keeps every GPU pod off a node that is otherwise in order."""
    if book.unaccounted:
        return Refusal(Reason.UNACCOUNTED_POD, book.charges[min(book.unaccounted)].pod.key)
    if book.stalled:
        return Refusal(Reason.STALLED, book.stalled)
    return None


def card_refusal(card: Card, used: Usage, ask: Ask, request: Request) -> Reason | None:
    """The first test that the card fails. What waiting cannot cure comes first."""
    if any(request.selector) and (reason := mismatch(card, request.selector)):
        return reason
    memory = ask.memory_on(card)
    if memory > card.memory:
        return Reason.TOO_SMALL
    if card.partitioned:
        return Reason.PARTITIONED
    if not card.healthy:
        return Reason.UNHEALTHY
    if card.cordoned:
        return Reason.CORDONED
    if lack := card.lacks(used.memory + memory, used.cores + ask.cores, used.slots + 1):
        return AMOUNTS[lack]
    # A container that reserves no cores still needs some to be left.
    if used.cores >= card.cores > 0:
        return Reason.CORES
    if used.exclusive or (used.slots and request.wants_alone(ask)):
        return Reason.EXCLUSIVE
    return None


def mismatch(card: Card, selector: Selector) -> Reason | None:
    if not accepts_model(selector, card.model):
        return Reason.MODEL
    if not selector.accepts_mode(card.mode):
        return Reason.MODE
    return None if selector.accepts_uuid(card.uuid) else Reason.UUID


def accepts_model(selector: Selector, model: str) -> bool:
    return _accepts_model(selector.models, selector.banned_models, model)


@lru_cache(maxsize=1024)
def _accepts_model(wanted: tuple[str, ...], banned: tuple[str, ...], model: str) -> bool:
    """Matching long lists is slow, and every node asks again."""
    return Selector(wanted, banned).accepts_model(model)


def has_room(card: Card, used: Usage) -> bool:
    """Whether the card would take the smallest of requests."""
    return card_refusal(card, used, _SMALLEST, _UNCHOOSY) is None
