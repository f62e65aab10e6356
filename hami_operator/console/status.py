"""What is free, who holds the rest, and who waits."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from hami_operator.console import holdings
from hami_operator.console.holdings import NamespaceTotals, PodShares, QuotaStatus, Scope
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
from hami_operator.model.cards import WHOLE, Card, Usage
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.reservations import Drain
from hami_operator.placement.accepting import has_room, hindrance
from hami_operator.scheduling.entitlement import Entitlement
from hami_operator.scheduling.slices import finish
from hami_operator.scheduling.views import Views

_PRODUCT = "nvidia.com/gpu.product"
"""The label by which NVIDIA's feature discovery gives the model, where that runs."""


@dataclass(frozen=True)
class Tenant:
    namespace: str
    name: str
    memory_mib: int
    cores: int


@dataclass(frozen=True)
class CardStatus:
    index: int
    uuid: str
    model: str
    state: str
    memory_mib: int
    memory_allocated_mib: int
    cores: int
    cores_allocated: int
    slots: int
    slots_allocated: int
    whole_free: bool
    """A pod that wants a card to itself could have it now."""
    offer_memory_mib: int
    """The most that one new pod could have of it now."""
    offer_cores: int
    pods: list[Tenant]


@dataclass(frozen=True)
class NodeStatus:
    name: str
    problem: str
    """Why it takes no new GPU pods."""
    cards: list[CardStatus]
    devices_free: int
    """How many more of its cards the kubelet would hand to containers."""

    @property
    def whole_free(self) -> int:
        return sum(card.whole_free for card in self.cards)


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


@dataclass(frozen=True)
class Totals:
    nodes: int
    cards: int
    whole_cards_free: int
    memory_mib: int
    memory_allocated_mib: int
    cores: int
    cores_allocated: int


@dataclass(frozen=True)
class Largest:
    """The largest requests that fit one model of card now."""

    model: str
    cards: int
    whole_cards_free: int
    whole_cards_on_one_node: int
    memory_mib: int
    cores: int
    """On the card that has that memory."""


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
class Status:
    totals: Totals
    largest: list[Largest]
    nodes: list[NodeStatus]
    foreign_nodes: list[ForeignNode]
    namespaces: list[NamespaceTotals]
    quotas: list[QuotaStatus]
    queue: list[Waiting]
    drains: list[Drained]


@dataclass(frozen=True)
class MemberStatus:
    """All that can be said from one namespace's objects. It has no figure for what is free."""

    pods: list[PodShares]
    namespaces: list[NamespaceTotals]
    quotas: list[QuotaStatus]
    queue: list[Waiting]
    drains: list[Drained]
    missing_permissions: list[str]


def status(survey: Survey, scope: Scope) -> Status:
    books = survey.books
    # Room that is kept for a preemptor is not on offer.
    open_books = finish(Views(Entitlement()).now(books, Pod("", "", ""), polite=True))
    nodes = [
        _node(books.nodes[name], open_books.nodes[name], scope)
        for name in sorted(books.nodes, key=natural)
        if has_gpus(books.nodes[name]) and scope.includes(name)
    ]
    cards = [card for node in nodes for card in node.cards]
    totals = Totals(
        len(nodes),
        len(cards),
        sum(card.whole_free for card in cards),
        sum(card.memory_mib for card in cards),
        sum(card.memory_allocated_mib for card in cards),
        sum(card.cores for card in cards),
        sum(card.cores_allocated for card in cards),
    )
    foreign = [
        _foreign_node(books.nodes[name], open_books.nodes[name], scope)
        for name in sorted(filter(scope.includes, books.foreign_nodes), key=natural)
    ]
    return Status(totals, _largest(nodes), nodes, foreign, *_tenancy(survey, scope))


def member_status(survey: Survey, scope: Scope, missing: Sequence[str]) -> MemberStatus:
    pods = holdings.pods(survey.books.charges.values(), scope)
    return MemberStatus(pods, *_tenancy(survey, scope), [*missing])


def _tenancy(
    survey: Survey, scope: Scope
) -> tuple[list[NamespaceTotals], list[QuotaStatus], list[Waiting], list[Drained]]:
    books, queue = survey.books, _queue(survey, scope)
    queued = Counter(each.namespace for each in queue)
    namespaces = holdings.namespaces(books, scope, queued)
    return namespaces, holdings.quotas(books, scope), queue, _drains(survey, scope)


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


def closure(book: NodeBook) -> str:
    """What keeps all new GPU pods off the node. Other taints are there to be tolerated."""
    if refusal := book.node.problem or hindrance(book):
        return explain(refusal)
    return _state_taint(book)


def _state_taint(book: NodeBook) -> str:
    keys = (taint.key for taint in book.node.taints if taint.key.startswith(STATE_TAINTS))
    return next((f"the node is tainted {key}" for key in keys), "")


def _node(book: NodeBook, open_book: NodeBook, scope: Scope) -> NodeStatus:
    tenants: dict[str, list[Tenant]] = {}
    for charge in sorted(book.charges.values(), key=lambda each: each.pod.key):
        if scope.shows(charge.pod.namespace):
            for uuid, usage in charge.footprint:
                tenant = Tenant(charge.pod.namespace, charge.pod.name, usage.memory, usage.cores)
                tenants.setdefault(uuid, []).append(tenant)
    problem = closure(book)
    devices = max(0, book.node.devices - open_book.devices)
    if not problem and not devices and book.node.devices:
        problem = explain(Refusal(Reason.DEVICES))
    cards = [
        _card(card, used, kept if devices and not problem else None, tenants.get(card.uuid, []))
        for card, used, kept in zip(book.node.cards, book.used, open_book.used, strict=True)
    ]
    return NodeStatus(book.node.name, problem, cards, devices)


def _foreign_node(book: NodeBook, open_book: NodeBook, scope: Scope) -> ForeignNode:
    node = book.node
    problem = _state_taint(book) if node.devices else "NVIDIA's plugin offers no healthy GPU"
    free = 0 if problem else max(0, node.devices - open_book.devices)
    pods = holdings.pods(book.charges.values(), scope)
    model = node.labels.get(_PRODUCT, "")
    return ForeignNode(node.name, model, problem, node.devices, book.devices, free, pods)


def _card(card: Card, used: Usage, kept: Usage | None, pods: list[Tenant]) -> CardStatus:
    memory = cores = 0
    if kept is not None and has_room(card, kept):
        # All of a card's cores can be had only with the card to oneself.
        memory, cores = card.memory - kept.memory, WHOLE - 1 if kept.slots else WHOLE
        cores = min(cores, card.cores - kept.cores)
    whole = bool(memory) and kept is not None and not kept.slots
    amounts = (card.memory, used.memory, card.cores, used.cores, card.slots, used.slots)
    return CardStatus(
        card.index, card.uuid, card.model, card_state(card), *amounts, whole, memory, cores, pods
    )


def _largest(nodes: Sequence[NodeStatus]) -> list[Largest]:
    by_model: dict[str, dict[str, list[CardStatus]]] = {}
    for node in nodes:
        for card in node.cards:
            by_model.setdefault(card.model, {}).setdefault(node.name, []).append(card)
    largest, devices = [], {node.name: node.devices_free for node in nodes}
    for model, by_node in sorted(by_model.items()):
        whole = [sum(card.whole_free for card in cards) for cards in by_node.values()]
        offers = [(c.offer_memory_mib, c.offer_cores) for cards in by_node.values() for c in cards]
        together = max(map(min, whole, map(devices.__getitem__, by_node)))
        largest.append(Largest(model, len(offers), sum(whole), together, *max(offers)))
    return largest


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
