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
"""A namespace whose plans take longer than this to evict holds up no other."""


class Backlog:
    def __init__(self, entitlement: Entitlement) -> None:
        self._entitlement = entitlement
        self._reservations: object = None
        self._plans: dict[str, list[tuple[float, Pod]]] = {}
        """By namespace, when each was made and for whom."""
        self.is_holding = False
        """A pod has been held up in this round, and those after it must not take its victims."""

    def holds_up(self, books: Snapshot, pod: Pod, now: float) -> bool:
        """Whether the search for this pod's victims has to wait. It never does for lower pods."""
        if self.is_holding:
            return True
        if self._reservations is not books.reservations:
            self._reservations, self._plans = books.reservations, {}
            for plan in unsure_plans(books):
                if seat := books.seats.get(plan.members[0]):
                    owner = seat.charge.pod
                    self._plans.setdefault(owner.namespace, []).append((plan.since, owner))
        outranks, plans = self._entitlement.outranks, self._plans.get(pod.namespace, ())
        ahead = [since for since, owner in plans if not outranks(books, pod, owner)]
        if len(ahead) < MOST_UNSURE:
            return False
        self.is_holding = now < min(ahead) + SLOW_SECONDS
        return True
