"""Where pods are or would be, as the reports show it."""

from collections.abc import Iterable
from dataclasses import dataclass

from hami_operator.model.allocations import Allocation, footprint
from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge


@dataclass(frozen=True)
class CardShare:
    index: int | None
    """None if the node no longer lists the card."""
    uuid: str
    memory_mib: int
    cores: int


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
    memory_mib: int
    cores: int
    leaving: bool
    cards: int = 0
    """How many it asks for. Only this is known of a pod without an allocation."""
    idle: bool = False
    """For so long that any waiting pod may evict it."""


def spot(books: Snapshot, node: str, allocation: Allocation) -> Spot:
    indices = {card.uuid: card.index for card in books.book(node).node.cards}
    shares = [CardShare(indices.get(c), c, u.memory, u.cores) for c, u in footprint(allocation)]
    return Spot(node, sorted(shares, key=lambda share: share.index or 0))


def holders(charges: Iterable[Charge], books: Snapshot | None = None) -> list[Holder]:
    """The largest first. The books tell which are idle."""
    return [
        Holder(
            pod.namespace,
            pod.name,
            each.node,
            pod.priority,
            each.amount.memory,
            each.amount.cores,
            pod.terminating,
            pod.request.devices,
            bool(books and books.is_idler(pod)),
        )
        for each in sorted(charges, key=lambda each: (-each.amount.memory, each.pod.key))
        for pod in [each.pod]
    ]
