"""The books: who is charged for what. Every change returns a new snapshot and shares the rest.

A charge's life::

    filter -> HELD --bind--> SENT --the watch shows the pod bound--> BOUND --finished or gone-->
               |              |
               expired,       the pod is known to be unbound at a newer version, or gone
               or replaced
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import Enum
from typing import NamedTuple

from immutables import Map

from hami_operator.model.allocations import Allocation, Footprint, footprint
from hami_operator.model.cards import IDLE, Usage
from hami_operator.model.nodes import Node
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Amount, Quota, Traits
from hami_operator.model.refusals import Reason, Refusal


class Stage(Enum):
    HELD = "held"
    SENT = "sent"
    """A Binding is on its way, and may commit however late."""
    BOUND = "bound"


class Charge(NamedTuple):
    pod: Pod
    node: str
    allocation: Allocation
    footprint: Footprint
    stage: Stage

    @classmethod
    def of(cls, pod: Pod, node: str, allocation: Allocation, stage: Stage) -> "Charge":
        exclusive = pod.request.policy.exclusive
        return cls(pod, node, allocation, footprint(allocation, exclusive), stage)

    @property
    def amount(self) -> Amount:
        return Amount(
            sum(usage.memory for _, usage in self.footprint),
            sum(usage.cores for _, usage in self.footprint),
        )


class NodeBook(NamedTuple):
    """One node with running totals. It stays the same object until something on it changes."""

    node: Node
    used: tuple[Usage, ...]
    """In step with `node.cards`."""
    charges: Map[str, Charge] = Map()
    cpu: int = 0
    ram: int = 0
    devices: int = 0
    unaccounted: frozenset[str] = frozenset()
    """UIDs of the pods that use cards here without our knowing which."""
    stalled: str = ""
    """The pod whose hand-over keeps the node locked for too long."""

    @classmethod
    def of(cls, node: Node, charges: Iterable[Charge] = ()) -> "NodeBook":
        book = cls(node, (IDLE,) * len(node.cards))
        for charge in charges:
            book = book.plus(charge)
        return book

    def plus(self, charge: Charge) -> "NodeBook":
        uid = charge.pod.uid
        unaccounted = self.unaccounted | {uid} if charge.pod.problem else self.unaccounted
        return self._totalled(charge, 1, self.charges.set(uid, charge), unaccounted)

    def minus(self, uid: str) -> "NodeBook":
        unaccounted = self.unaccounted - {uid} if self.unaccounted else self.unaccounted
        return self._totalled(self.charges[uid], -1, self.charges.delete(uid), unaccounted)

    def _totalled(
        self, charge: Charge, sign: int, charges: Map[str, Charge], unaccounted: frozenset[str]
    ) -> "NodeBook":
        used, request = self.used, charge.pod.request
        if taken := dict(charge.footprint):
            used = tuple(
                usage.plus(taken[card.uuid], sign) if card.uuid in taken else usage
                for card, usage in zip(self.node.cards, used, strict=True)
            )
        return NodeBook(
            self.node,
            used,
            charges,
            self.cpu + sign * request.cpu,
            self.ram + sign * request.ram,
            self.devices + sign * request.devices,
            unaccounted,
            self.stalled,
        )

    def stranded(self) -> Iterator[tuple[Charge, str]]:
        """Bound pods whose card the node no longer lists, each with that card's UUID."""
        listed = {card.uuid for card in self.node.cards}
        for charge in self.charges.values():
            if charge.stage is Stage.BOUND:
                yield from ((charge, card) for card, _ in charge.footprint if card not in listed)


def absent(name: str) -> Node:
    """Stands in for a node that we have not seen, or that was deleted under its pods."""
    return Node(name, problem=Refusal(Reason.UNREGISTERED))


class Snapshot(NamedTuple):
    nodes: Map[str, NodeBook] = Map()
    pods: Map[str, Pod] = Map()
    """Every live pod by UID, as last seen."""
    charges: Map[str, Charge] = Map()
    """Bound pods and holds by UID. A hold can be older than our first sight of its pod."""
    quotas: Map[str, Map[str, Quota]] = Map()
    """By namespace and name."""
    spent: Map[str, Map[Traits, Amount]] = Map()
    """Each namespace's charges, kept apart as far as quota scopes can tell pods apart."""

    @classmethod
    def of(
        cls, nodes: Iterable[Node] = (), pods: Iterable[Pod] = (), quotas: Iterable[Quota] = ()
    ) -> "Snapshot":
        books = cls()
        for node in nodes:
            books = books.with_node(node)
        for pod in pods:
            books = books.with_pod(pod)
        for quota in quotas:
            books = books.with_quota(quota)
        return books

    def book(self, name: str) -> NodeBook:
        return self.nodes.get(name) or NodeBook.of(absent(name))

    def with_book(self, book: NodeBook) -> "Snapshot":
        name = book.node.name
        if book.charges or book.node.problem is None or book.node != absent(name):
            return self._replace(nodes=self.nodes.set(name, book))
        return self._replace(nodes=self.nodes.delete(name)) if name in self.nodes else self

    def with_node(self, node: Node) -> "Snapshot":
        book = self.book(node.name)
        if book.node == node:
            return self
        if book.node.cards == node.cards:
            return self.with_book(book._replace(node=node))
        return self.with_book(NodeBook.of(node, book.charges.values()))

    def without_node(self, name: str) -> "Snapshot":
        return self.with_node(absent(name))

    def with_pod(self, pod: Pod) -> "Snapshot":
        """Record a pod. Bound, it replaces its hold; unbound, it leaves the hold alone."""
        books = self._replace(pods=self.pods.set(pod.uid, pod))
        charge = self.charges.get(pod.uid)
        if not pod.node or (charge and charge.pod == pod):
            return books
        return books.with_charge(Charge.of(pod, pod.node, pod.allocation, Stage.BOUND))

    def without_pod(self, uid: str) -> "Snapshot":
        books = self.without_charge(uid)
        return books._replace(pods=books.pods.delete(uid)) if uid in books.pods else books

    def with_hold(self, pod: Pod, node: str, allocation: Allocation) -> "Snapshot":
        return self.with_charge(Charge.of(replace(pod, node=""), node, allocation, Stage.HELD))

    def with_charge(self, charge: Charge) -> "Snapshot":
        books = self.without_charge(charge.pod.uid)
        return books.with_book(books.book(charge.node).plus(charge))._replace(
            charges=books.charges.set(charge.pod.uid, charge), spent=books._spending(charge, 1)
        )

    def without_charge(self, uid: str) -> "Snapshot":
        charge = self.charges.get(uid)
        if charge is None:
            return self
        return self.with_book(self.nodes[charge.node].minus(uid))._replace(
            charges=self.charges.delete(uid), spent=self._spending(charge, -1)
        )

    def _spending(self, charge: Charge, sign: int) -> Map[str, Map[Traits, Amount]]:
        amount = charge.amount
        if not any(amount):
            return self.spent
        namespace, traits = charge.pod.namespace, charge.pod.traits
        spent = self.spent.get(namespace, Map())
        total = spent.get(traits, Amount()).plus(amount, sign)
        spent = spent.set(traits, total) if any(total) else spent.delete(traits)
        return self.spent.set(namespace, spent) if spent else self.spent.delete(namespace)

    def with_quota(self, quota: Quota) -> "Snapshot":
        if quota.memory is None and quota.cores is None:
            return self.without_quota(quota.namespace, quota.name)
        quotas = self.quotas.get(quota.namespace, Map()).set(quota.name, quota)
        return self._replace(quotas=self.quotas.set(quota.namespace, quotas))

    def without_quota(self, namespace: str, name: str) -> "Snapshot":
        if name not in self.quotas.get(namespace, ()):
            return self
        rest = self.quotas[namespace].delete(name)
        quotas = self.quotas.set(namespace, rest) if rest else self.quotas.delete(namespace)
        return self._replace(quotas=quotas)
