"""From a plan to a reservation.

A search works on one snapshot, while the books move on. So what it finds is first drafted, which
keeps others out, and then checked against the books as they are.
"""

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge
from hami_operator.model.reservations import (
    Draft,
    Gathering,
    Offer,
    Reservation,
)
from hami_operator.scheduling.keeping import Keeper
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.plans import Plan
from hami_operator.scheduling.slices import Search

ATTEMPTS = 3
"""How often in a row a search is made again because the books changed under it."""


class Committer:
    def __init__(self, ledger: Ledger, planner: Planner, keeper: Keeper) -> None:
        self._ledger, self._planner, self._keeper = ledger, planner, keeper

    def commit(
        self, party: str, plan: Plan, searched: Snapshot, together: bool = False
    ) -> Search[bool]:
        if not (done := (yield from self.attempt(party, plan, searched, together))):
            self.give_up(party)
        return done

    def attempt(
        self, party: str, plan: Plan, searched: Snapshot, together: bool = False
    ) -> Search[bool]:
        """On failure a draft may be left, for `give_up`."""
        ledger, keeper = self._ledger, self._keeper
        books, before = ledger.books, ledger.books.reservations.get(party)
        if isinstance(before, Offer | Gathering):
            return False
        if not all(self.is_free(seat, party) for seat in plan.seats):
            return False
        draft, checked = keeper.draft(party, plan), plan
        if has_changed(books, searched):
            yield
            books = ledger.books.without_reservation(party)
            books = with_the_settled(books, before) if before and before.stored else books
            found = yield from self._planner.checked(books, plan)
            if not found:
                return False
            checked = found
        elif len(plan.seats) > 1:
            yield
        if not keeper.is_current(draft) or len(ledger.books.seats_of(draft)) < len(plan.seats):
            return False
        keeper.confirm(draft, checked, together)
        return True

    def is_free(self, seat: Charge, party: str) -> bool:
        books, uid = self._ledger.books, seat.pod.uid
        pod, taken = books.pods.get(uid, seat.pod), books.seats.get(uid)
        known = uid in books.waiting or (party != uid and uid in books.pods)
        return (
            known
            and not pod.terminating
            and uid not in books.charges
            and (taken is None or taken.party == party)
        )

    def give_up(self, party: str) -> None:
        if isinstance(draft := self._ledger.books.reservations.get(party), Draft):
            self._keeper.drop(draft)


def with_the_settled(books: Snapshot, own: Reservation) -> Snapshot:
    """A draft may be out of date, and must not undo a plan for which pods have been evicted."""
    for party, other in books.reservations.items() if own.paid else ():
        if isinstance(other, Draft) and not other.paid:
            books = books.without_reservation(party)
    return books.without_drains()


def has_changed(books: Snapshot, before: Snapshot) -> bool:
    """In anything that a plan rests on."""
    facts = ("nodes", "kept", "departing", "quotas", "budgets", "shielded", "tree")
    return any(getattr(books, name) is not getattr(before, name) for name in facts)
