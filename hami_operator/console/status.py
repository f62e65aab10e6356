"""What is free, who holds the rest, and who waits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from hami_operator.console.surveys import Survey, recorded_reason
from hami_operator.console.text import natural
from hami_operator.formats.refusals import explain
from hami_operator.model.books import Snapshot
from hami_operator.model.cards import WHOLE, Card, Usage
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.placement.accepting import has_room, hindrance
from hami_operator.placement.quota import spent
from hami_operator.scheduling.entitlement import Priorities
from hami_operator.scheduling.slices import finish
from hami_operator.scheduling.views import Views

_OWN_TAINTS = "node.kubernetes.io/"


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
class QuotaStatus:
    namespace: str
    name: str
    memory_mib: int | None
    memory_allocated_mib: int
    cores: int | None
    cores_allocated: int


@dataclass(frozen=True)
class Waiting:
    namespace: str
    name: str
    priority: int
    seconds: int
    reason: str
    message: str


@dataclass(frozen=True)
class Status:
    totals: Totals
    largest: list[Largest]
    nodes: list[NodeStatus]
    quotas: list[QuotaStatus]
    queue: list[Waiting]


class Scope(NamedTuple):
    """The namespace narrows what is listed. What a card has left counts every namespace."""

    namespace: str = ""
    includes: Callable[[str], bool] = lambda _: True

    def shows(self, namespace: str) -> bool:
        return self.namespace in ("", namespace)


def status(survey: Survey, scope: Scope) -> Status:
    books = survey.books
    # Room that is kept for a preemptor is not on offer.
    open_books = finish(Views(Priorities()).now(books, Pod("", "", ""), polite=True))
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
    return Status(totals, _largest(nodes), nodes, _quotas(books, scope), _queue(survey, scope))


def has_gpus(book: NodeBook) -> bool:
    problem = book.node.problem
    return (
        bool(book.node.devices and not book.node.foreign)
        or not problem
        or problem.reason is not Reason.UNREGISTERED
    )


def closure(book: NodeBook) -> str:
    """What keeps all new GPU pods off the node. Other taints are there to be tolerated."""
    if refusal := book.node.problem or hindrance(book):
        return explain(refusal)
    keys = (taint.key for taint in book.node.taints if taint.key.startswith(_OWN_TAINTS))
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


def card_state(card: Card) -> str:
    if card.partitioned:
        return "mig"
    return "unhealthy" if not card.healthy else "cordoned" if card.cordoned else "ready"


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


def _quotas(books: Snapshot, scope: Scope) -> list[QuotaStatus]:
    return [
        QuotaStatus(namespace, name, quota.memory, used.memory, quota.cores, used.cores)
        for namespace in sorted(filter(scope.shows, books.quotas))
        for name, quota in sorted(books.quotas[namespace].items())
        for used in [spent(books, quota)]
    ]


def is_queued(pod: Pod) -> bool:
    return not pod.node and not pod.terminating and (pod.ours or bool(pod.request.asks))


def queue_order(pod: Pod) -> tuple[int, str, str]:
    return -pod.priority, pod.created, pod.key


def _queue(survey: Survey, scope: Scope) -> list[Waiting]:
    return [
        Waiting(
            pod.namespace,
            pod.name,
            pod.priority,
            max(0, int((survey.now - datetime.fromisoformat(pod.created)).total_seconds())),
            waiting_reason(pod, survey.complaints[pod.uid]),
            survey.complaints[pod.uid],
        )
        for pod in sorted(filter(is_queued, survey.books.pods.values()), key=queue_order)
        if scope.shows(pod.namespace)
    ]


def waiting_reason(pod: Pod, complaint: str) -> str:
    if pod.request.asks and not pod.ours:
        return "WrongScheduler"
    if pod.gated:
        return "SchedulingGated"
    return str(recorded_reason(complaint) or ("Unschedulable" if complaint else "NotYetTried"))
