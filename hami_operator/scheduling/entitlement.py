"""Who goes first, who may evict whom, and how much a pod may take.

Priority counts within a queue, and among the pods that are in none. Between queues only guarantees
count. ResourceQuotas and the queues' limits bound both. An idle pod gives way to anyone.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge
from hami_operator.model.parts import Parts
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Amount, Quota
from hami_operator.model.reservations import Drain, Ground
from hami_operator.placement import quota
from hami_operator.placement.hosts import Shortfall
from hami_operator.placement.quota import Allowance
from hami_operator.placement.rations import Ration, rations
from hami_operator.scheduling.rights import Right
from hami_operator.scheduling.standing import borrowers, guaranteed_models, may_stay_within


class Entitlement:
    def __init__(self) -> None:
        self._borrowers: tuple[object, object, set[str]] = None, None, set()

    def turn(self, pod: Pod) -> tuple[Any, ...]:
        """Within a queue, room goes to the waiting pod with the least of these that can use it."""
        return -pod.priority, pod.created

    def rank(self, pod: Pod) -> Hashable:
        """Pods for which this is equal outrank the same others."""
        return pod.priority, pod.namespace

    def outranks(self, books: Snapshot, pod: Pod, other: Pod) -> bool:
        if pod.priority <= other.priority or pod.meek:
            return False
        # Room that costs evictions is not for a pod that may cause none.
        own = None if pod.may_preempt else books.reservation_of(other.uid)
        if own and (own.paid or own.victims):
            return False
        owners = books.tree.owners
        return owners.get(other.namespace) in (None, owners.get(pod.namespace))

    def overrides(self, books: Snapshot, pod: Pod, seat: Charge) -> bool:
        """Whether it may take the room that is kept for another pod."""
        owner = seat.pod
        if self.outranks(books, pod, owner):
            return True
        if not isinstance(drain := books.reservation_of(owner.uid), Drain):
            return False
        if books.tree.path(pod.namespace) != (theirs := books.tree.path(owner.namespace)):
            if theirs and not drain.borrows:
                return False
            models = guaranteed_models(books, pod)
            if any(card.vendor_model in models for card in books.book(seat.node).node.cards):
                return True
        # A drain only stops later pods from passing.
        return "" < pod.created < owner.created and not self.outranks(books, owner, pod)

    def grounds(self, books: Snapshot, pod: Pod) -> list[Ground]:
        """A quick test, which leaves out only those on which the pod can evict nobody."""
        if pod.meek or not pod.may_preempt:
            return [Ground()] if books.idlers and not pod.meek else []
        lower = self.has_lower(books, pod)
        found, path = [], books.tree.path(pod.namespace) if pod.request.asks else ()
        # Pods of its own queue that it displaces give their part of the guarantee back.
        emptied = bool(path) and lower and _has_lower(books, pod)
        for queue in reversed(path):
            room = may_stay_within(books, pod, queue, emptied)
            if room and (len(path) > 1 or not self._borrowing(books) <= {queue}):
                found.append(Ground(queue))
        # Rather than reclaim, it borrows room that is coming free anyway.
        return [Ground(), *found] if lower or books.idlers or (found and books.departing) else found

    def has_lower(self, books: Snapshot, pod: Pod) -> bool:
        """Whether its priority could give it a right against anybody."""
        return pod.may_preempt and min(books.priorities, default=pod.priority) < pod.priority

    def invites_return(
        self, books: Snapshot, seats: Sequence[Charge], victims: Sequence[Charge]
    ) -> bool:
        """Whether a reclaim's victims could take their room back in the same way, without end.

        Pods of its own queue on other nodes free only the guarantee. They borrow their cards again,
        which makes the party a loan, and a victim with lower pods of its own can do likewise.
        """
        owners, nodes = books.tree.owners, {seat.node for seat in seats}
        queue = owners.get(seats[0].pod.namespace)
        own = (each for each in victims if owners.get(each.pod.namespace) == queue)
        others = (v.pod for v in victims if owners.get(v.pod.namespace, queue) != queue)
        return any(each.node not in nodes for each in own) and any(
            pod.may_preempt and _has_lower(books, pod) and may_stay_within(books, pod, above, True)
            for pod in others
            for above in books.tree.path(pod.namespace)
        )

    def may_preempt(self, books: Snapshot, pod: Pod) -> bool:
        return bool(self.grounds(books, pod))

    def _borrowing(self, books: Snapshot) -> set[str]:
        if self._borrowers[0] is not books.use or self._borrowers[1] is not books.tree:
            self._borrowers = books.use, books.tree, borrowers(books)
        return self._borrowers[2]

    def right(self, view: Snapshot, pods: Sequence[Pod], ground: Ground) -> Right:
        return Right(view, pods, ground)

    def allowance(self, books: Snapshot, pod: Pod) -> Allowance:
        return quota.allowance(books, pod)

    def shortfalls(
        self, books: Snapshot, pod: Pod, amount: Amount, parts: Parts = ()
    ) -> Iterator[Shortfall]:
        """What has to be given back before the pod may take that amount."""
        for each in (books.quotas.get(pod.namespace) or {}).values():
            if not each.covers(pod.traits):
                continue
            used = quota.spent(books, each)
            for side, limit in enumerate(each.limits):
                if limit is not None and amount[side] and used[side] + amount[side] > limit:
                    excess = used[side] + amount[side] - limit
                    yield Shortfall("quota", excess, _billed(each, side), local=False)
        for ration in rations(books, pod):
            if (need := ration.need(parts)) > max(0, ration.left):
                yield Shortfall("queue", need - ration.left, _rationed(books, ration), local=False)


def _has_lower(books: Snapshot, pod: Pod) -> bool:
    """In its own queue."""
    spaces = books.tree.wanted[books.tree.owners[pod.namespace]]
    return any(min(books.tenants[name]) < pod.priority for name in spaces if name in books.tenants)


def _billed(limit: Quota, side: int) -> Callable[[Charge], int]:
    def amount(charge: Charge) -> int:
        pod = charge.pod
        counts = charge.billed and pod.namespace == limit.namespace and limit.covers(pod.traits)
        return charge.amount[side] if counts else 0

    return amount


def _rationed(books: Snapshot, ration: Ration) -> Callable[[Charge], int]:
    def amount(charge: Charge) -> int:
        pod = charge.pod
        counts = ration.pool.queue in books.tree.path(pod.namespace)
        counts &= not (ration.firm and pod.preemptible)
        return ration.need(books.parts(charge)) if counts else 0

    return amount
