"""Who goes first, who may evict whom, and how much a pod may take."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, Protocol

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Amount, Quota
from hami_operator.placement import quota
from hami_operator.placement.hosts import Shortfall
from hami_operator.placement.quota import Allowance


class Entitlement(Protocol):
    def turn(self, pod: Pod) -> tuple[Any, ...]:
        """Room goes to the waiting pod with the least of these that can use it."""

    def rank(self, pod: Pod) -> Hashable:
        """Pods for which this is equal outrank the same others."""

    def outranks(self, pod: Pod, other: Pod) -> bool:
        """Whether it may take the other's seat, or evict it."""

    def may_preempt(self, books: Snapshot, pod: Pod) -> bool:
        """A quick test, which is false only if the pod can evict nobody."""

    def allowance(self, books: Snapshot, pod: Pod) -> Allowance: ...

    def shortfalls(self, books: Snapshot, pod: Pod, amount: Amount) -> Iterator[Shortfall]:
        """What has to be given back before the pod may take that amount."""


class Priorities:
    """Kubernetes' own rules: priority, then age, within ResourceQuotas."""

    def turn(self, pod: Pod) -> tuple[Any, ...]:
        return -pod.priority, pod.created

    def rank(self, pod: Pod) -> Hashable:
        return pod.priority

    def outranks(self, pod: Pod, other: Pod) -> bool:
        return pod.priority > other.priority

    def may_preempt(self, books: Snapshot, pod: Pod) -> bool:
        return pod.may_preempt and min(books.priorities, default=pod.priority) < pod.priority

    def allowance(self, books: Snapshot, pod: Pod) -> Allowance:
        return quota.allowance(books, pod)

    def shortfalls(self, books: Snapshot, pod: Pod, amount: Amount) -> Iterator[Shortfall]:
        for each in (books.quotas.get(pod.namespace) or {}).values():
            if not each.covers(pod.traits):
                continue
            used = quota.spent(books, each)
            for side, limit in enumerate(each.limits):
                if limit is not None and amount[side] and used[side] + amount[side] > limit:
                    excess = used[side] + amount[side] - limit
                    yield Shortfall("quota", excess, _billed(each, side), local=False)


def _billed(limit: Quota, side: int) -> Callable[[Charge], int]:
    def amount(charge: Charge) -> int:
        pod = charge.pod
        counts = charge.billed and pod.namespace == limit.namespace and limit.covers(pod.traits)
        return charge.amount[side] if counts else 0

    return amount
