"""Whether one card takes one container, and whether a node takes GPU pods at all."""

from functools import lru_cache

from hami_operator.model.allocations import Share, shares_on
from hami_operator.model.cards import IDLE, Card, Usage
from hami_operator.model.marks import badge
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.nodes import Node
from hami_operator.model.refusals import BUSY, Reason, Refusal
from hami_operator.model.requests import Ask, Container, Request, Selector
from hami_operator.placement.cutting import bits, free_instances, free_places, how_many

AMOUNTS = {"slots": Reason.SLOTS, "memory": Reason.MEMORY, "cores": Reason.CORES}
_UNCHOOSY, _FIRST_BADGE = Request(), badge(0)


def node_refusal(book: NodeBook, request: Request) -> Refusal | None:
    """What rules the node out for a GPU pod, whichever cards are free."""
    node = book.node
    if request.vendor not in node.vendors:
        return Refusal(Reason.VENDOR)
    if node.problem:
        return node.problem
    widest = max(request.asks, key=lambda ask: ask.cards) if request.asks[1:] else request.asks[0]
    if widest.cards > cards_of(node, request.vendor) and widest.cards > width(
        node, widest.vendor, widest
    ):
        return Refusal(Reason.TOO_FEW_CARDS, str(widest.cards))
    return hindrance(book, request.vendor) or ending(book, request.vendor)


def cards_of(node: Node, vendor: str) -> int:
    if node.vendors == (vendor,):
        return len(node.cards)
    return sum(card.vendor == vendor for card in node.cards)


def width(node: Node, vendor: str, ask: Ask | None = None) -> int:
    """The most cards that this container, or any, could have. Each instance counts as one."""
    own = [card for card in node.cards if card.vendor == vendor]
    cut = [card for card in own if card.has_instances]
    more = sum((how_many(card, IDLE, ask) if ask else card.slots) for card in cut)
    return len(own) + max(0, more - len(cut))


def hindrance(book: NodeBook, vendor: str) -> Refusal | None:
    """What keeps every pod of a vendor off a node that is otherwise in order."""
    if book.unaccounted and (uids := book.unaccounted_of(vendor)):
        return Refusal(Reason.UNACCOUNTED_POD, book.charges[min(uids)].pod.key)
    if book.stalled:
        return Refusal(Reason.STALLED, book.stalled)
    return None


def ending(book: NodeBook, vendor: str) -> Refusal | None:
    """HAMi's plugin fails a new pod if it cannot first destroy the instances of terminating ones.

    A seat or a hold that exists already stays good, and its bind waits.
    """
    node = book.node
    if vendor or node.lock_free or not (node.cards and node.cards[0].has_instances):
        return None
    pods = (charge.pod for charge in book.charges.values() if charge.allocation)
    keys = [pod.key for pod in pods if pod.terminating and not pod.vendor]
    return Refusal(Reason.ENDING, min(keys)) if keys else None


def card_refusal(card: Card, used: Usage, ask: Ask, request: Request) -> Reason | None:
    """The first test that the card fails. What waiting cannot cure comes first."""
    if card.vendor != ask.vendor:
        return Reason.VENDOR
    if any(request.selector) and (reason := mismatch(card, request.selector)):
        return reason
    memory = ask.memory_on(card)
    if memory > card.memory:
        return Reason.SIZE if card.sizes else Reason.TOO_SMALL
    if card.partitioned:
        return Reason.PARTITIONED
    if not card.healthy:
        return Reason.UNHEALTHY
    if card.cordoned:
        return Reason.CORDONED
    if used.marks and card.has_instances and not free_instances(card, used, ask):
        return Reason.PLACE
    if lack := card.lacks(used.memory + memory, used.cores + ask.cores_on(card), used.slots + 1):
        return AMOUNTS[lack]
    full = used.cores >= card.cores > 0
    # A container that reserves no cores still needs some to be left.
    if full and not ask.rides:
        return Reason.CORES
    if (used.exclusive and not full) or (used.slots and request.wants_alone(ask)):
        return Reason.EXCLUSIVE
    return Reason.COMPANY if used.marks & (ask.shuns | ask.avoids) else None


def free_shares(card: Card, used: Usage, ask: Ask) -> list[Share]:
    """Of a card that takes the container, the best first."""
    return free_instances(card, used, ask) if card.is_cut else shares_on(card, ask)


def least_refusal(card: Card, used: Usage) -> Reason | None:
    """The first test that the card fails for every container."""
    # The smallest size need not have the most places.
    plain = card._replace(sizes=()) if card.sizes else card
    reason = card_refusal(plain, used, _least(card.vendor, used.marks >= _FIRST_BADGE), _UNCHOOSY)
    if card.has_instances and (reason is None or reason in BUSY):
        taken = bits(used.marks)
        return (
            reason
            if any(free_places(card.sizes, each, taken) for each in card.sizes)
            else Reason.PLACE
        )
    return reason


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
