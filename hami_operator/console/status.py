"""What is free, who holds the rest, and who waits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial

from hami_operator.console import holdings, offers, units
from hami_operator.console.holdings import (
    NamespaceTotals,
    PodShares,
    QuotaStatus,
    ResourceLimit,
    Scope,
)
from hami_operator.console.optional import OPTIONAL
from hami_operator.console.profiles import Place, makeable
from hami_operator.console.spots import card_shares
from hami_operator.console.states import (
    STATE_TAINTS,
    astray,
    card_state,
    has_gpus,
    is_queued,
    queue_order,
    waiting_reason,
)
from hami_operator.console.surveys import Survey
from hami_operator.console.text import natural
from hami_operator.formats.refusals import explain
from hami_operator.model.cards import Card, Usage
from hami_operator.model.charges import Charge
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.reservations import Drain
from hami_operator.placement.accepting import hindrance
from hami_operator.scheduling.entitlement import Entitlement
from hami_operator.scheduling.slices import finish
from hami_operator.scheduling.views import Views
from hami_operator.vendors import Vendor, Vendors

_PRODUCT = "nvidia.com/gpu.product"
"""The label by which NVIDIA's feature discovery gives the model, where that runs."""


@dataclass(frozen=True)
class Tenant:
    namespace: str
    name: str
    memory_mib: int | None
    cores: int | None


@dataclass(frozen=True)
class Instance:
    namespace: str
    name: str
    profile: str
    """Empty if the card lists none like it."""
    place: Place | None
    memory_mib: int


@dataclass(frozen=True)
class CardStatus:
    index: int
    uuid: str
    model: str
    state: str
    memory_mib: int | None
    memory_allocated_mib: int | None
    cores: int | None
    cores_allocated: int | None
    slots: int
    slots_allocated: int
    whole_free: bool
    """A pod that wants a card to itself could have it now."""
    offer_memory_mib: int | None
    """The most that one new pod could have of it now."""
    offer_cores: int | None
    pods: list[Tenant]
    vendor: str = field(default="", metadata=OPTIONAL)
    profiles: dict[str, int] = field(default_factory=dict, metadata=OPTIONAL)
    """On a card with fixed sizes, how many more of each could be made if no other is."""
    instances: list[Instance] = field(default_factory=list, metadata=OPTIONAL)


@dataclass(frozen=True)
class NodeStatus:
    name: str
    problem: str
    """Why it takes no new GPU pods, or none on some vendors' cards."""
    cards: list[CardStatus]
    devices_free: int | None
    """How many more of its cards the kubelet would hand to containers. None for several vendors."""

    @property
    def whole_free(self) -> int:
        return sum(card.whole_free for card in self.cards)

    def of(self, vendor: str) -> "NodeStatus":
        """With only that vendor's cards."""
        return replace(self, cards=[card for card in self.cards if card.vendor == vendor])


@dataclass(frozen=True)
class ForeignNode:
    """Its plugin tells us only how many devices it has, which may be time slices of its cards."""

    name: str
    model: str
    problem: str
    devices: int
    devices_allocated: int
    devices_free: int
    pods: list[PodShares]
    vendor: str = field(default="", metadata=OPTIONAL)


@dataclass(frozen=True)
class Totals:
    nodes: int
    cards: int
    whole_cards_free: int
    memory_mib: int | None
    memory_allocated_mib: int | None
    cores: int | None
    cores_allocated: int | None


@dataclass(frozen=True)
class Largest:
    """The largest requests that fit one model of card now."""

    model: str
    cards: int
    whole_cards_free: int
    whole_cards_on_one_node: int
    memory_mib: int | None
    cores: int | None
    """On the card that has that memory."""
    vendor: str = field(default="", metadata=OPTIONAL)


@dataclass(frozen=True)
class Waiting:
    namespace: str
    name: str
    priority: int
    seconds: int
    reason: str
    message: str
    outside: bool = False
    """It waits behind our gate, where kube-scheduler does not try it."""


@dataclass(frozen=True)
class Drained:
    """Room that is kept, as running pods end, for a pod that has waited long."""

    namespace: str
    name: str
    node: str
    cards: int
    awaited: int | None
    """How many pods have yet to end for it, or its group. None if the user may not see all."""


@dataclass(frozen=True)
class VendorStatus:
    """What a report says of the default vendor at its top level, for one of the others."""

    vendor: str
    resource: str
    totals: Totals | None
    """None if none of its cards is ours, or the user may not see the nodes."""
    namespaces: list[NamespaceTotals]
    quotas: list[ResourceLimit]


@dataclass(frozen=True)
class Status:
    totals: Totals
    largest: list[Largest]
    nodes: list[NodeStatus]
    foreign_nodes: list[ForeignNode]
    namespaces: list[NamespaceTotals]
    quotas: list[QuotaStatus]
    queue: list[Waiting]
    drains: list[Drained]
    vendors: list[VendorStatus] = field(default_factory=list, metadata=OPTIONAL)


@dataclass(frozen=True)
class MemberStatus:
    """All that can be said from one namespace's objects. It has no figure for what is free."""

    pods: list[PodShares]
    namespaces: list[NamespaceTotals]
    quotas: list[QuotaStatus]
    queue: list[Waiting]
    drains: list[Drained]
    missing_permissions: list[str]
    vendors: list[VendorStatus] = field(default_factory=list, metadata=OPTIONAL)


def status(survey: Survey, scope: Scope) -> Status:
    books, vendors = survey.books, survey.vendors
    # Room that is kept for a preemptor is not on offer.
    open_books = finish(Views(Entitlement()).now(books, Pod("", "", ""), polite=True))
    shown = [
        books.nodes[name]
        for name in sorted(books.nodes, key=natural)
        if has_gpus(books.nodes[name]) and scope.includes(name)
    ]
    nodes = [_node(book, open_books.nodes[book.node.name], scope, vendors) for book in shown]
    served: dict[str, list[tuple[NodeBook, NodeStatus]]] = {"": []}
    for book, node in zip(shown, nodes, strict=True):
        for key in book.node.vendors:
            served.setdefault(key, []).append((book, node))
    totals = {key: _totals(pairs, vendors[key]) for key, pairs in served.items()}
    foreign = [
        _foreign_node(books.nodes[name], open_books.nodes[name], scope, vendors)
        for name in sorted(filter(scope.includes, books.foreign_nodes), key=natural)
    ]
    largest = [each for row in vendors for each in _largest(served.get(row.key, ()), row)]
    others = _others(survey, scope, totals)
    return Status(totals[""], largest, nodes, foreign, *_tenancy(survey, scope), others)


def member_status(survey: Survey, scope: Scope, missing: Sequence[str]) -> MemberStatus:
    pods = holdings.pods(survey.books.charges.values(), scope, survey.vendors)
    return MemberStatus(pods, *_tenancy(survey, scope), [*missing], _others(survey, scope, {}))


def _tenancy(
    survey: Survey, scope: Scope
) -> tuple[list[NamespaceTotals], list[QuotaStatus], list[Waiting], list[Drained]]:
    books, queued = survey.books, _queued(survey, scope).get("", Counter())
    namespaces = holdings.namespaces(books, scope, queued, survey.vendors.default)
    return namespaces, holdings.quotas(books, scope), _queue(survey, scope), _drains(survey, scope)


def _others(survey: Survey, scope: Scope, totals: dict[str, Totals]) -> list[VendorStatus]:
    books, queued = survey.books, _queued(survey, scope)
    present = {*totals, *queued, *holdings.vendors_held(books, scope)} - {""}
    return [
        VendorStatus(
            vendor.key,
            vendor.count,
            totals.get(vendor.key),
            holdings.namespaces(books, scope, queued.get(vendor.key, Counter()), vendor),
            holdings.resource_limits(books, scope, vendor),
        )
        for vendor in survey.vendors
        if vendor.key in present
    ]


def _queued(survey: Survey, scope: Scope) -> dict[str, Counter[str]]:
    """By vendor, and then by namespace."""
    found: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for pod in filter(is_queued, survey.books.pods.values()):
        if scope.shows(pod.namespace):
            found[pod.vendor][pod.namespace] += 1
    return found


def _totals(served: Sequence[tuple[NodeBook, NodeStatus]], vendor: Vendor) -> Totals:
    cards = [card for _, node in served for card in node.cards if card.vendor == vendor.key]

    def total(name: str, applies: str) -> int | None:
        return sum(getattr(card, name) for card in cards) if applies else None

    return Totals(
        len(served),
        len(cards),
        sum(card.whole_free for card in cards),
        total("memory_mib", vendor.memory),
        total("memory_allocated_mib", vendor.memory),
        total("cores", vendor.cores),
        total("cores_allocated", vendor.cores),
    )


def _drains(survey: Survey, scope: Scope) -> list[Drained]:
    books = survey.books
    found = (
        Drained(pod.namespace, pod.name, seat.node, len(seat.footprint), awaited)
        for drain in books.reservations.values()
        if isinstance(drain, Drain)
        for awaited in [None if survey.namespace else len(drain.awaited)]
        for seat in books.seats_of(drain)
        if scope.shows((pod := seat.pod).namespace) and scope.includes(seat.node)
    )
    return sorted(found, key=lambda each: (natural(each.node), each.namespace, each.name))


def closure(book: NodeBook, vendor: Vendor) -> str:
    """What keeps all new GPU pods off the node. Other taints are there to be tolerated."""
    first, *others = (hindrance(book, each) for each in book.node.vendors)
    if refusal := book.node.problem or (first if all(others) else None):
        return explain(refusal, vendor)
    return _state_taint(book)


def _closed_vendors(book: NodeBook, vendors: Vendors) -> dict[str, str]:
    """What keeps new pods off one vendor's cards."""
    return {
        key: f"for {vendors[key].maker}'s cards, {explain(refusal, vendors[key])}"
        for key in book.node.vendors
        if (refusal := hindrance(book, key))
    }


def _state_taint(book: NodeBook) -> str:
    keys = (taint.key for taint in book.node.taints if taint.key.startswith(STATE_TAINTS))
    return next((f"the node is tainted {key}" for key in keys), "")


def _node(book: NodeBook, open_book: NodeBook, scope: Scope, vendors: Vendors) -> NodeStatus:
    node, vendor = book.node, vendors[book.node.vendors[0]]
    charges: dict[str, list[tuple[Charge, Usage]]] = {}
    for charge in sorted(book.charges.values(), key=lambda each: each.pod.key):
        if scope.shows(charge.pod.namespace):
            for uuid, usage in charge.footprint:
                charges.setdefault(uuid, []).append((charge, usage))
    problem = closure(book, vendor)
    devices = max(0, node.devices - open_book.devices)
    is_single = len(node.vendors) == 1
    if not problem and not devices and node.devices and vendor.is_default and is_single:
        problem = explain(Refusal(Reason.DEVICES), vendor)
    closed = _closed_vendors(book, vendors)
    taking = set(node.vendors) - closed.keys() if devices and not problem else set()
    problem = problem or ". ".join(closed.values())
    cards = [
        _card(
            card, used, kept if card.vendor in taking else None, charges.get(card.uuid, []), vendors
        )
        for card, used, kept in zip(node.cards, book.used, open_book.used, strict=True)
    ]
    return NodeStatus(node.name, problem, cards, devices if is_single else None)


def _foreign_node(
    book: NodeBook, open_book: NodeBook, scope: Scope, vendors: Vendors
) -> ForeignNode:
    node, vendor = book.node, vendors[book.node.vendors[0]]
    problem = (
        _state_taint(book) if node.devices else f"{vendor.maker}'s plugin offers no healthy GPU"
    )
    free = 0 if problem else max(0, node.devices - open_book.devices)
    own = (charge for charge in book.charges.values() if charge.pod.vendor == vendor.key)
    pods = holdings.pods(own, scope, vendors)
    model = node.labels.get(_PRODUCT, "") if vendor.is_default else vendor.word
    return ForeignNode(
        node.name, model, problem, node.devices, book.devices, free, pods, vendor.key
    )


def _card(
    card: Card,
    used: Usage,
    kept: Usage | None,
    charges: Sequence[tuple[Charge, Usage]],
    vendors: Vendors,
) -> CardStatus:
    """`kept` is its use with the room that is kept for others. None if it takes no pod."""
    vendor = vendors[card.vendor]
    memory, cores = (0, 0) if kept is None else offers.offer(card, kept, vendor)
    mib, percent = partial(units.mebibytes, vendor), partial(units.percent, vendor, card=card)
    tenants = [
        Tenant(each.pod.namespace, each.pod.name, mib(usage.memory), percent(usage.cores))
        for each, usage in charges
    ]
    found = CardStatus(
        card.index,
        card.uuid,
        card.model,
        card_state(card),
        mib(card.memory),
        mib(used.memory),
        percent(card.cores),
        percent(used.cores),
        card.slots,
        used.slots,
        bool(memory) and kept is not None and not kept.slots,
        mib(memory),
        percent(cores),
        tenants,
        card.vendor,
    )
    if not (card.sizes and vendor.memory):
        return found
    free = makeable(card, kept) if kept is not None and memory else {}
    instances = [
        Instance(each.pod.namespace, each.pod.name, one.profile, one.place, one.memory_mib or 0)
        for each, _ in charges
        for one in card_shares({card.uuid: card}, each.allocation, vendor)
        if one.uuid == card.uuid
    ]
    instances.sort(key=lambda each: each.place.start if each.place else 0)
    profiles = dict.fromkeys((size.name for size in card.sizes), 0)
    for size, count in free.items():
        profiles[size.name] += count
    return replace(found, profiles=profiles, instances=instances)


def _largest(served: Iterable[tuple[NodeBook, NodeStatus]], vendor: Vendor) -> list[Largest]:
    by_model: dict[str, list[CardStatus]] = {}
    together = Counter[str]()
    for book, node in served:
        empty: dict[str, list[Card]] = {}
        for card, shown in zip(book.node.cards, node.cards, strict=True):
            if card.vendor == vendor.key:
                by_model.setdefault(card.model, []).append(shown)
                empty.setdefault(card.model, []).extend([card] * shown.whole_free)
        for model, cards in empty.items():
            most = offers.most_together(cards, vendor)
            most = most if node.devices_free is None else min(most, node.devices_free)
            together[model] = max(together[model], most)
    return [
        Largest(
            model,
            len(cards),
            sum(card.whole_free for card in cards),
            together[model],
            best.offer_memory_mib,
            best.offer_cores,
            vendor.key,
        )
        for model, cards in sorted(by_model.items())
        for best in [max(cards, key=lambda c: (c.offer_memory_mib or 0, c.offer_cores or 0))]
    ]


def _queue(survey: Survey, scope: Scope) -> list[Waiting]:
    wrong = astray(survey)
    return [
        Waiting(
            pod.namespace,
            pod.name,
            pod.priority,
            max(0, int((survey.now - datetime.fromisoformat(pod.created)).total_seconds())),
            Reason.DRAINING
            if isinstance(survey.books.reservation_of(pod.uid), Drain)
            else waiting_reason(pod, survey.complaints[pod.uid], pod.uid in wrong),
            survey.complaints[pod.uid],
            pod.outside,
        )
        for pod in sorted(filter(is_queued, survey.books.pods.values()), key=queue_order)
        if scope.shows(pod.namespace)
    ]
