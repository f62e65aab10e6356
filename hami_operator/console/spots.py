"""Where pods are or would be, as the reports show it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from hami_operator.console import units
from hami_operator.console.optional import OPTIONAL
from hami_operator.console.profiles import Place, instances, place_of, profile_of
from hami_operator.model.allocations import Allocation, footprint
from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card
from hami_operator.model.charges import Charge
from hami_operator.vendors import Vendor, Vendors


@dataclass(frozen=True)
class CardShare:
    index: int | None
    """None if the node no longer lists the card."""
    uuid: str
    memory_mib: int | None
    cores: int | None
    profile: str = field(default="", metadata=OPTIONAL)
    place: Place | None = field(default=None, metadata=OPTIONAL)


@dataclass(frozen=True)
class Spot:
    node: str
    cards: list[CardShare]


@dataclass(frozen=True)
class Holder:
    namespace: str
    name: str
    node: str
    priority: int
    memory_mib: int | None
    cores: int | None
    leaving: bool
    cards: int = 0
    """How many it asks for. Only this is known of a pod without an allocation."""
    idle: bool = False
    """For so long that any waiting pod may evict it."""
    overdue: bool = field(default=False, metadata=OPTIONAL)
    """It is so late in leaving that no plan counts on that."""


def spot(books: Snapshot, node: str, allocation: Allocation, vendor: Vendor) -> Spot:
    cards = {card.uuid: card for card in books.book(node).node.cards}
    shares = card_shares(cards, allocation, vendor)
    return Spot(node, sorted(shares, key=lambda share: share.index or 0))


def card_shares(
    cards: Mapping[str, Card], allocation: Allocation, vendor: Vendor
) -> Iterator[CardShare]:
    """One for each card, or for each instance on a card that has profiles."""
    for uuid, usage in footprint(allocation):
        card = cards.get(uuid)
        if card and card.sizes and vendor.memory:
            for each in instances(allocation, uuid):
                amounts = each.memory, units.percent(vendor, each.cores, card)
                yield CardShare(card.index, uuid, *amounts, profile_of(card, each), place_of(each))
        else:
            memory = units.mebibytes(vendor, usage.memory)
            cores = units.percent(vendor, usage.cores, card)
            yield CardShare(card.index if card else None, uuid, memory, cores)


def holders(
    charges: Iterable[Charge], vendors: Vendors, books: Snapshot | None = None
) -> list[Holder]:
    """The largest first. The books tell which are idle or overdue."""
    return [
        Holder(
            pod.namespace,
            pod.name,
            each.node,
            pod.priority,
            units.mebibytes(vendors[pod.vendor], each.amount.memory),
            units.percent(vendors[pod.vendor], each.amount.cores),
            pod.terminating,
            len(each.footprint) if pod.vendor and each.footprint else pod.request.devices,
            bool(books and books.is_idler(pod)),
            bool(books and books.is_overdue(each)),
        )
        for each in sorted(charges, key=lambda each: (-each.amount.memory, each.pod.key))
        for pod in [each.pod]
    ]
