"""Pods that preempt by the hundred are planned for a few at a time.

Each plan is checked without the later ones that have yet to evict. With no bound on those the work
would grow with their square, and the plans would run out before their turn came.
"""

from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.scheduling.entitlement import Entitlement
from hami_operator.scheduling.precedence import unsure_plans

MOST_UNSURE = 16
"""In each namespace, so that slow dry runs in one hold up no other."""


class Backlog:
    def __init__(self, entitlement: Entitlement) -> None:
        self._entitlement = entitlement
        self._reservations: object = None
        self._owners: dict[str, list[Pod]] = {}

    def is_full(self, books: Snapshot, pod: Pod) -> bool:
        """Whether the search for this pod's victims has to wait. Lower pods never hold it up."""
        if self._reservations is not books.reservations:
            self._reservations, self._owners = books.reservations, {}
            for seat in filter(None, (books.seats.get(p.members[0]) for p in unsure_plans(books))):
                self._owners.setdefault(seat.charge.pod.namespace, []).append(seat.charge.pod)
        owners = self._owners.get(pod.namespace, ())
        ahead = (not self._entitlement.outranks(books, pod, owner) for owner in owners)
        return sum(ahead) >= MOST_UNSURE
