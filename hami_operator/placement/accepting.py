"""Whether one card takes one container, and whether a node takes GPU pods at all."""

from functools import lru_cache

from hami_operator.model.allocations import Share, shares_on
from hami_operator.model.cards import Card, Usage
from hami_operator.model.marks import every
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.nodes import Node
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.requests import Ask, Container, Request, Selector

AMOUNTS = {"slots": Reason.SLOTS, "memory": Reason.MEMORY, "cores": Reason.CORES}
_UNCHOOSY = Request()


def node_refusal(book: NodeBook, request: Request) -> Refusal | None:
    """What rules the node out for a GPU pod, whichever cards are free."""
    node = book.node
    if request.vendor not in node.vendors:
        return Refusal(Reason.VENDOR)
    if node.problem:
        return node.problem
    if (wanted := max(ask.cards for ask in request.asks)) > cards_of(node, request.vendor):
        return Refusal(Reason.TOO_FEW_CARDS, str(wanted))
    return hindrance(book)


def cards_of(node: Node, vendor: str) -> int:
    if node.vendors == (vendor,):
        return len(node.cards)
    return sum(card.vendor == vendor for card in node.cards)


def hindrance(book: NodeBook) -> Refusal | None:
    """What keeps every GPU pod off a node that is otherwise in order."""
    if book.unaccounted:
        return Refusal(Reason.UNACCOUNTED_POD, book.charges[min(book.unaccounted)].pod.key)
    if book.stalled:
        return Refusal(Reason.STALLED, book.stalled)
    return None


def card_refusal(card: Card, used: Usage, ask: Ask, request: Request) -> Reason | None:
    """The first test that the card fails. What waiting cannot cure comes first."""
    if card.vendor != ask.vendor:
        return Reason.VENDOR
    if any(request.selector) and (reason := mismatch(card, request.selector)):
        return reason
    memory = ask.memory_on(card)
    if memory > card.memory:
        return Reason.SIZE if ask.slices else Reason.TOO_SMALL
    if card.partitioned:
        return Reason.PARTITIONED
    if not card.healthy:
        return Reason.UNHEALTHY
    if card.cordoned:
        return Reason.CORDONED
    if lack := card.lacks(used.memory + memory, used.cores + ask.cores_on(card), used.slots + 1):
        return AMOUNTS[lack]
    full = used.cores >= card.cores > 0
    # A container that reserves no cores still needs some to be left.
    if full and not ask.rides:
        return Reason.CORES
    if (used.exclusive and not full) or (used.slots and request.wants_alone(ask)):
        return Reason.EXCLUSIVE
    if used.marks and not free_shares(card, used, ask):
        return Reason.COMPANY if ask.shuns else Reason.PLACE
    return None


def free_shares(card: Card, used: Usage, ask: Ask) -> list[Share]:
    """Those that no mark on the card is against."""
    return [each for each in shares_on(card, ask) if not used.marks & shunned(ask, each)]


def shunned(ask: Ask, share: Share) -> int:
    return ask.shuns | every(share.marks - ask.badge)


def least_refusal(card: Card, used: Usage) -> Reason | None:
    """The first test that the card fails for every container."""
    return card_refusal(card, used, _least(card.vendor, bool(used.marks)), _UNCHOOSY)


@lru_cache(maxsize=256)
def _least(vendor: str, rides: bool) -> Ask:
    return Ask(Container("", 0), memory=1, vendor=vendor, rides=rides)


def suits(request: Request, card: Card) -> bool:
    """Whether it is of the vendor and a model that the pod accepts."""
    return card.vendor == request.vendor and accepts_model(request.selector, card.model)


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
    return least_refusal(card, used) is None
