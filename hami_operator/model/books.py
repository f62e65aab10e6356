"""The books: who is charged for what. Every change returns a new snapshot and shares the rest.

A charge's life::

    filter -> HELD --bind--> SENT --the watch shows the pod bound--> BOUND --finished or gone-->
               |              |
               expired,       the pod is known to be unbound at a newer version, or gone
               or replaced
"""

from collections.abc import Iterable, Iterator
from enum import Enum
from typing import NamedTuple, TypeVar

from immutables import Map

from hami_operator.model.allocations import Allocation, Footprint, footprint
from hami_operator.model.cards import IDLE, Usage
from hami_operator.model.disruptions import Budget
from hami_operator.model.nodes import Node
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Amount, Quota, Traits
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.waiting import Claim, Waiter

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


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
        if self.node.problem and self.node.problem.reason is Reason.BAD_REGISTRATION:
            return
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
    priorities: Map[int, int] = Map()
    """How many charges there are at each priority."""
    groups: Map[str, Map[str, Pod]] = Map()
    """Each group's live pods, by its key and their UIDs."""
    strays: Map[str, Pod] = Map()
    """Unbound GPU pods that name another scheduler."""
    budgets: Map[str, Map[str, Budget]] = Map()
    """By namespace and name."""
    # The rest is the leader's own, and is not read from the API server's objects.
    holds: Map[str, float] = Map()
    """When each charge that is not yet bound is due to be looked at."""
    waiting: Map[str, Waiter] = Map()
    waiting_priorities: Map[int, int] = Map()
    claims: Map[str, Claim] = Map()
    shielded: Map[str, float] = Map()
    """Pods whose eviction was refused, and until when we leave them alone."""
    finished: Map[str, int] = Map()
    """For a group that is short of pods, how many have already succeeded."""

    @classmethod
    def of(
        cls,
        nodes: Iterable[Node] = (),
        pods: Iterable[Pod] = (),
        quotas: Iterable[Quota] = (),
        budgets: Iterable[Budget] = (),
    ) -> "Snapshot":
        books = cls()
        for node in nodes:
            books = books.with_node(node)
        for pod in pods:
            books = books.with_pod(pod)
        for quota in quotas:
            books = books.with_quota(quota)
        for budget in budgets:
            books = books.with_budget(budget)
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
        books = self._indexed(pod.uid, pod)
        charge = self.charges.get(pod.uid)
        if not pod.node or (charge and charge.stage is Stage.BOUND and charge.pod == pod):
            return books
        return books.with_charge(Charge.of(pod, pod.node, pod.allocation, Stage.BOUND))

    def without_pod(self, uid: str) -> "Snapshot":
        return self.without_charge(uid).without_waiter(uid)._indexed(uid, None)

    def _indexed(self, uid: str, pod: Pod | None) -> "Snapshot":
        groups, old = self.groups, self.pods.get(uid)
        if old and old.group:
            groups = _filed(groups, old.group.key, uid, None)
        if pod and pod.group:
            groups = _filed(groups, pod.group.key, uid, pod)
        stray = pod if pod and pod.request.asks and not (pod.ours or pod.node) else None
        return self._replace(
            pods=_put(self.pods, uid, pod), groups=groups, strays=_put(self.strays, uid, stray)
        )

    def with_hold(
        self, pod: Pod, node: str, allocation: Allocation, until: float = 0
    ) -> "Snapshot":
        return self.with_charge(Charge.of(pod, node, allocation, Stage.HELD), until)

    def with_charge(self, charge: Charge, until: float = 0) -> "Snapshot":
        uid = charge.pod.uid
        books = self.without_charge(uid).without_waiter(uid)
        return books._replace(
            nodes=books.nodes.set(charge.node, books.book(charge.node).plus(charge)),
            charges=books.charges.set(uid, charge),
            spent=books._spending(charge, 1),
            priorities=_counted(books.priorities, charge.pod, 1),
            holds=books.holds if charge.stage is Stage.BOUND else books.holds.set(uid, until),
        )

    def with_stage(self, charge: Charge, stage: Stage, until: float) -> "Snapshot":
        """Move a hold on. No total changes."""
        uid, book, moved = charge.pod.uid, self.nodes[charge.node], charge._replace(stage=stage)
        return self._replace(
            nodes=self.nodes.set(charge.node, book._replace(charges=book.charges.set(uid, moved))),
            charges=self.charges.set(uid, moved),
            holds=self.holds.set(uid, until),
        )

    def without_charge(self, uid: str) -> "Snapshot":
        charge = self.charges.get(uid)
        if charge is None:
            return self
        return self.with_book(self.nodes[charge.node].minus(uid))._replace(
            charges=self.charges.delete(uid),
            spent=self._spending(charge, -1),
            priorities=_counted(self.priorities, charge.pod, -1),
            holds=_put(self.holds, uid, None),
        )

    def _spending(self, charge: Charge, sign: int) -> Map[str, Map[Traits, Amount]]:
        if not charge.footprint:
            return self.spent
        namespace, traits = charge.pod.namespace, charge.pod.traits
        before = self.spent.get(namespace, Map()).get(traits, Amount())
        total = before.plus(charge.amount, sign)
        return _filed(self.spent, namespace, traits, total if any(total) else None)

    def with_quota(self, quota: Quota) -> "Snapshot":
        if quota.memory is None and quota.cores is None:
            return self.without_quota(quota.namespace, quota.name)
        return self._replace(quotas=_filed(self.quotas, quota.namespace, quota.name, quota))

    def without_quota(self, namespace: str, name: str) -> "Snapshot":
        return self._replace(quotas=_filed(self.quotas, namespace, name, None))

    def with_budget(self, budget: Budget) -> "Snapshot":
        return self._replace(budgets=_filed(self.budgets, budget.namespace, budget.name, budget))

    def without_budget(self, namespace: str, name: str) -> "Snapshot":
        return self._replace(budgets=_filed(self.budgets, namespace, name, None))

    def with_waiter(self, waiter: Waiter) -> "Snapshot":
        new = waiter.pod.uid not in self.waiting
        return self._replace(
            waiting=self.waiting.set(waiter.pod.uid, waiter),
            waiting_priorities=_counted(self.waiting_priorities, waiter.pod, new),
        )

    def without_waiter(self, uid: str) -> "Snapshot":
        """Its claim goes with it."""
        books = self.without_claim(uid)
        if uid not in books.waiting:
            return books
        return books._replace(
            waiting=books.waiting.delete(uid),
            waiting_priorities=_counted(books.waiting_priorities, books.waiting[uid].pod, -1),
        )

    def with_claim(self, claim: Claim) -> "Snapshot":
        return self._replace(claims=self.claims.set(claim.pod.uid, claim))

    def without_claim(self, uid: str) -> "Snapshot":
        return self._replace(claims=self.claims.delete(uid)) if uid in self.claims else self


def _put(entries: Map[_Key, _Value], key: _Key, value: _Value | None) -> Map[_Key, _Value]:
    """Set the value, or remove the key for None."""
    if value is not None:
        return entries.set(key, value)
    return entries.delete(key) if key in entries else entries


def _counted(counts: Map[int, int], pod: Pod, change: int) -> Map[int, int]:
    return _put(counts, pod.priority, counts.get(pod.priority, 0) + change or None)


def _filed(
    folders: Map[str, Map[_Key, _Value]], folder: str, key: _Key, value: _Value | None
) -> Map[str, Map[_Key, _Value]]:
    """The same, one level down. An emptied folder goes too."""
    return _put(folders, folder, _put(folders.get(folder, Map()), key, value) or None)
