"""What each namespace holds and may hold. Neither needs a look at the nodes."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge
from hami_operator.model.quotas import Amount
from hami_operator.placement.quota import spent


class Scope(NamedTuple):
    """The namespace narrows what is listed. What a card has left counts every namespace."""

    namespace: str = ""
    includes: Callable[[str], bool] = lambda _: True
    """Takes a node's name."""

    def shows(self, namespace: str) -> bool:
        return self.namespace in ("", namespace)


@dataclass(frozen=True)
class NamespaceTotals:
    namespace: str
    pods: int
    cards_allocated: int
    """As a quota counts them: a share is one."""
    memory_allocated_mib: int
    cores_allocated: int
    pods_waiting: int


@dataclass(frozen=True)
class HeldShare:
    uuid: str
    memory_mib: int
    cores: int


@dataclass(frozen=True)
class PodShares:
    namespace: str
    name: str
    node: str
    cards: int
    shares: list[HeldShare]
    """Empty if we did not pick its cards, as under the vendor's own plugin."""


@dataclass(frozen=True)
class QuotaStatus:
    namespace: str
    name: str
    memory_mib: int | None
    memory_allocated_mib: int
    cores: int | None
    cores_allocated: int
    cards: int | None
    cards_allocated: int


def pods(charges: Iterable[Charge], scope: Scope) -> list[PodShares]:
    return [_pod(each) for each in sorted(_held(charges, scope), key=lambda each: each.pod.key)]


def _pod(charge: Charge) -> PodShares:
    shares = [HeldShare(uuid, usage.memory, usage.cores) for uuid, usage in charge.footprint]
    pod = charge.pod
    return PodShares(pod.namespace, pod.name, charge.node, charge.amount.cards, shares)


def _held(charges: Iterable[Charge], scope: Scope) -> Iterator[Charge]:
    return (
        charge
        for charge in charges
        if (charge.footprint or charge.pod.request.asks)
        and scope.shows(charge.pod.namespace)
        and scope.includes(charge.node)
    )


def namespaces(books: Snapshot, scope: Scope, queued: Counter[str]) -> list[NamespaceTotals]:
    held: dict[str, Amount] = {scope.namespace: Amount()} if scope.namespace else {}
    placed = Counter[str]()
    for charge in _held(books.charges.values(), scope):
        name = charge.pod.namespace
        held[name] = held.get(name, Amount()).plus(charge.amount)
        placed[name] += 1
    return [
        NamespaceTotals(name, placed[name], total.cards, total.memory, total.cores, queued[name])
        for name in sorted({*held, *queued})
        for total in [held.get(name, Amount())]
    ]


def quotas(books: Snapshot, scope: Scope) -> list[QuotaStatus]:
    return [
        QuotaStatus(
            namespace, name, q.memory, used.memory, q.cores, used.cores, q.cards, used.cards
        )
        for namespace in sorted(filter(scope.shows, books.quotas))
        for name, q in sorted(books.quotas[namespace].items())
        for used in [spent(books, q)]
    ]
