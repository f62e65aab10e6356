"""What each namespace holds and may hold. Neither needs a look at the nodes."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hami_operator.console import units
from hami_operator.console.optional import OPTIONAL
from hami_operator.console.profiles import Place, instances, place_of
from hami_operator.model.allocations import footprint
from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge
from hami_operator.model.quotas import Amount, Quota
from hami_operator.placement.quota import spent
from hami_operator.vendors import Vendor, Vendors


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
    memory_allocated_mib: int | None
    cores_allocated: int | None
    pods_waiting: int


@dataclass(frozen=True)
class HeldShare:
    uuid: str
    memory_mib: int | None
    cores: int | None
    place: Place | None = field(default=None, metadata=OPTIONAL)


@dataclass(frozen=True)
class PodShares:
    namespace: str
    name: str
    node: str
    cards: int
    shares: list[HeldShare]
    """Empty if we did not pick its cards, as under the vendor's own plugin."""
    vendor: str = field(default="", metadata=OPTIONAL)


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


@dataclass(frozen=True)
class ResourceLimit:
    """What a quota says of one resource of another vendor, in that resource's units."""

    namespace: str
    name: str
    resource: str
    limit: int
    allocated: int


def pods(charges: Iterable[Charge], scope: Scope, vendors: Vendors) -> list[PodShares]:
    held = sorted(_held(charges, scope), key=lambda each: each.pod.key)
    return [_pod(each, vendors[each.pod.vendor]) for each in held]


def _pod(charge: Charge, vendor: Vendor) -> PodShares:
    pod, shares = charge.pod, list[HeldShare]()
    for uuid, usage in footprint(charge.allocation):
        if vendor.is_default and usage.marks:
            placed = instances(charge.allocation, uuid)
            shares += (HeldShare(uuid, each.memory, each.cores, place_of(each)) for each in placed)
        else:
            amounts = units.mebibytes(vendor, usage.memory), units.percent(vendor, usage.cores)
            shares.append(HeldShare(uuid, *amounts))
    return PodShares(pod.namespace, pod.name, charge.node, charge.amount.cards, shares, vendor.key)


def _held(charges: Iterable[Charge], scope: Scope) -> Iterator[Charge]:
    return (
        charge
        for charge in charges
        if (charge.footprint or charge.pod.request.asks)
        and scope.shows(charge.pod.namespace)
        and scope.includes(charge.node)
    )


def vendors_held(books: Snapshot, scope: Scope) -> set[str]:
    """Those of which a namespace holds cards, or has a quota."""
    held = {charge.pod.vendor for charge in _held(books.charges.values(), scope)}
    shown = filter(scope.shows, books.quotas)
    return held | {quota.vendor for each in shown for quota in books.quotas[each].values()}


def namespaces(
    books: Snapshot, scope: Scope, queued: Counter[str], vendor: Vendor
) -> list[NamespaceTotals]:
    held = {scope.namespace: Amount()} if scope.namespace and vendor.is_default else {}
    placed = Counter[str]()
    for charge in _held(books.charges.values(), scope):
        if charge.pod.vendor == vendor.key:
            name = charge.pod.namespace
            held[name] = held.get(name, Amount()).plus(charge.amount)
            placed[name] += 1
    return [
        NamespaceTotals(
            name,
            placed[name],
            total.cards,
            units.mebibytes(vendor, total.memory),
            units.percent(vendor, total.cores),
            queued[name],
        )
        for name in sorted({*held, *queued})
        for total in [held.get(name, Amount())]
    ]


def quotas(books: Snapshot, scope: Scope) -> list[QuotaStatus]:
    """Of the default vendor's cards."""
    return [
        QuotaStatus(
            q.namespace, q.name, q.memory, used.memory, q.cores, used.cores, q.cards, used.cards
        )
        for q, used in _quotas(books, scope, "")
    ]


def resource_limits(books: Snapshot, scope: Scope, vendor: Vendor) -> list[ResourceLimit]:
    return [
        ResourceLimit(quota.namespace, quota.name, resource, limit // unit, -(-used // unit))
        for quota, amounts in _quotas(books, scope, vendor.key)
        for resource, limit, used, unit in zip(
            vendor.quota_resources, quota.limits, amounts, (vendor.memory_unit, 1, 1), strict=True
        )
        if limit is not None
    ]


def _quotas(books: Snapshot, scope: Scope, vendor: str) -> Iterator[tuple[Quota, Amount]]:
    for namespace in sorted(filter(scope.shows, books.quotas)):
        for _, quota in sorted(books.quotas[namespace].items()):
            if quota.vendor == vendor:
                yield quota, spent(books, quota)
