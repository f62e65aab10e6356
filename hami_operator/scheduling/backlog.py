"""Pods that preempt by the hundred are planned for a few at a time.

Each plan is checked without the later ones that have yet to evict. With no bound on those the work
would grow with their square, and the plans would run out before their turn came.
"""

from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.scheduling.entitlement import Entitlement
from hami_operator.scheduling.precedence import unsure_plans

MOST_UNSURE = 16
"""In each namespace."""
SLOW_SECONDS = 2
"""A namespace holds up no other if a plan takes longer than this, or none evicts in this time."""
MEMORY_SECONDS = 60


class Backlog:
    def __init__(self, entitlement: Entitlement) -> None:
        self._entitlement = entitlement
        self._reservations: object = None
        self._plans: dict[str, list[tuple[float, Pod]]] = {}
        """By namespace, when each was made and for whom."""
        self._fruitless: dict[str, float] = {}
        """Since when each namespace has had too many plans, and none of them has evicted."""
        self.is_holding = False
        """A pod has been held up in this round, and those after it must not take its victims."""

    def holds_up(self, books: Snapshot, pod: Pod, now: float) -> bool:
        """Whether the search for this pod's victims has to wait for pods ahead of it."""
        if self.is_holding:
            return True
        if self._reservations is not books.reservations:
            self._reservations, self._plans = books.reservations, {}
            recent = (each for each in self._fruitless.items() if now < each[1] + MEMORY_SECONDS)
            self._fruitless = dict(recent)
            for plan in unsure_plans(books):
                if seat := books.seats.get(plan.members[0]):
                    owner = seat.charge.pod
                    self._plans.setdefault(owner.namespace, []).append((plan.since, owner))
        outranks, plans = self._entitlement.outranks, self._plans.get(pod.namespace, ())
        ahead = [since for since, owner in plans if not outranks(books, pod, owner)]
        if len(ahead) < MOST_UNSURE:
            return False
        since = min(self._fruitless.setdefault(pod.namespace, now), *ahead)
        self.is_holding = now < since + SLOW_SECONDS
        return True

    def evicts_for(self, pod: Pod) -> None:
        self._fruitless.pop(pod.namespace, None)
