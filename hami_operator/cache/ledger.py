"""The rules for changing the books. Events may come twice, late or out of order."""

from collections import OrderedDict
from collections.abc import Hashable

from hami_operator.model.allocations import Allocation
from hami_operator.model.books import Snapshot, Stage
from hami_operator.model.disruptions import Budget
from hami_operator.model.nodes import Node
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Quota
from hami_operator.model.waiting import Claim

TOMBSTONES = 4096
"""Enough deletions to outlast any late call. Past them a late hold merely expires."""


class Ledger:
    """The latest books, and a note of where they have changed."""

    def __init__(self) -> None:
        self.books = Snapshot()
        self.opened_nodes: set[str] = set()
        self.eased_namespaces: set[str] = set()
        self.changed_groups: set[str] = set()
        self.rechecks: set[str] = set()
        """Waiting pods to try on every node."""
        self.changed_nodes: set[str] = set()
        self._gone: OrderedDict[str, None] = OrderedDict()
        self._versions: dict[Hashable, int] = {}

    def is_gone(self, uid: str) -> bool:
        return uid in self._gone

    def see_pod(self, pod: Pod, listed: bool = False) -> None:
        """A list is believed whatever its versions say, as they go back when etcd is restored."""
        old = self.books.pods.get(pod.uid)
        if not listed and (pod.uid in self._gone or (old and old.version >= pod.version)):
            return
        self._gone.pop(pod.uid, None)
        charge = self.books.charges.get(pod.uid)
        if charge and charge.stage is Stage.BOUND and not pod.node:
            self.release(pod.uid)
        self.books = self.books.with_pod(pod)
        if pod.node:
            self.changed_nodes.add(pod.node)
            if charge and (charge.node, charge.allocation) != (pod.node, pod.allocation):
                self._open(charge.node, pod.namespace)
            elif charge and (charge.pod.request, charge.pod.problem) != (pod.request, pod.problem):
                self._open(pod.node, pod.namespace)
        elif pod.terminating:
            self.forget_waiter(pod.uid)
        if pod.group and pod != old:
            self.changed_groups.add(pod.group.key)

    def lose_pod(self, uid: str) -> None:
        self._gone[uid] = None
        if len(self._gone) > TOMBSTONES:
            self._gone.popitem(last=False)
        if (pod := self.books.pods.get(uid)) and pod.group:
            self.changed_groups.add(pod.group.key)
        self.release(uid)
        self.drop_claim(uid)
        self.books = self.books.without_pod(uid)

    def see_node(self, node: Node, version: int, listed: bool = False) -> None:
        if self._is_news(node.name, version, listed):
            before, self.books = self.books, self.books.with_node(node)
            if self.books is not before:
                self.opened_nodes.add(node.name)
                self.changed_nodes.add(node.name)

    def lose_node(self, name: str) -> None:
        self._versions.pop(name, None)
        self.books = self.books.without_node(name)
        self.changed_nodes.add(name)

    def _is_news(self, key: Hashable, version: int, listed: bool) -> bool:
        if listed or version > self._versions.get(key, -1):
            self._versions[key] = version
            return True
        return False

    def see_quota(self, quota: Quota) -> None:
        self._change_quotas(self.books.with_quota(quota), quota.namespace)

    def lose_quota(self, namespace: str, name: str) -> None:
        self._change_quotas(self.books.without_quota(namespace, name), namespace)

    def _change_quotas(self, books: Snapshot, namespace: str) -> None:
        if books.quotas.get(namespace) != self.books.quotas.get(namespace):
            self.books = books
            self.eased_namespaces.add(namespace)

    def see_budget(self, budget: Budget) -> None:
        self.books = self.books.with_budget(budget)

    def lose_budget(self, namespace: str, name: str) -> None:
        self.books = self.books.without_budget(namespace, name)

    def hold(self, pod: Pod, node: str, allocation: Allocation, until: float) -> None:
        self.release(pod.uid)
        claim = self.books.claims.get(pod.uid)
        if claim and (claim.node, claim.allocation) != (node, allocation):
            self.drop_claim(pod.uid)
        self.books = self.books.with_hold(pod, node, allocation, until)

    def mark_sent(self, uid: str, until: float) -> None:
        charge = self.books.charges.get(uid)
        if charge and charge.stage is not Stage.BOUND:
            self.books = self.books.with_stage(charge, Stage.SENT, until)

    def release_hold(self, uid: str) -> None:
        if uid in self.books.holds:
            self.release(uid)

    def release(self, uid: str) -> None:
        if charge := self.books.charges.get(uid):
            self.books = self.books.without_charge(uid)
            self._open(charge.node, charge.pod.namespace)

    def keep(self, claim: Claim) -> None:
        old = self.books.claims.get(claim.pod.uid)
        if old and (old.node, old.allocation) != (claim.node, claim.allocation):
            self.drop_claim(claim.pod.uid)
        self.books = self.books.with_claim(claim)

    def drop_claim(self, uid: str) -> None:
        if claim := self.books.claims.get(uid):
            self.books = self.books.without_claim(uid)
            self._open(claim.node, claim.pod.namespace)

    def forget_waiter(self, uid: str) -> None:
        self.drop_claim(uid)
        self.books = self.books.without_waiter(uid)

    def stall(self, node: str, holder: str) -> None:
        """An empty holder ends the stall."""
        if (book := self.books.nodes.get(node)) and book.stalled != holder:
            self.books = self.books.with_book(book._replace(stalled=holder))
            self.opened_nodes.add(node)
            self.changed_nodes.add(node)

    def abdicate(self) -> None:
        """Drop all that only a leader knows."""
        for uid in self.books.holds:
            self.release(uid)
        for name in self.books.nodes:
            self.stall(name, "")
        empty = Snapshot()
        self.books = self.books._replace(
            waiting=empty.waiting,
            waiting_priorities=empty.waiting_priorities,
            claims=empty.claims,
            shielded=empty.shielded,
            finished=empty.finished,
        )

    def _open(self, node: str, namespace: str) -> None:
        self.opened_nodes.add(node)
        self.changed_nodes.add(node)
        if namespace in self.books.quotas:
            self.eased_namespaces.add(namespace)
