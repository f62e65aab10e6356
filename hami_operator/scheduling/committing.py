"""From a plan to a reservation.

A search works on one snapshot, while the books move on. So what it finds is first drafted, which
keeps others out, and then checked against the books as they are. A party for which pods have been
evicted keeps its seats until others are certain, and gets them back if the check fails.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import chain

from hami_operator.model.books import FOR_GOOD, Snapshot
from hami_operator.model.charges import Charge
from hami_operator.model.pods import Pod
from hami_operator.model.reservations import (
    Draft,
    Gathering,
    Offer,
    Preemption,
    Reservation,
    Step,
)
from hami_operator.scheduling.keeping import Keeper
from hami_operator.scheduling.kinds import likeness
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.nominations import is_crowded
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.plans import Plan
from hami_operator.scheduling.precedence import as_owed, must_stay, sought_gatherings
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
        if (yield from self._needs_a_gathering(party, plan)):
            return False
        before = self._ledger.books.reservations.get(party)
        if isinstance(before, Preemption):
            return (yield from self._switch(before, plan, searched, together))
        if isinstance(before, Offer | Gathering) or (isinstance(before, Draft) and before.paid):
            return False
        return (yield from self._reserve(party, plan, searched, together))

    def _switch(
        self, old: Preemption, plan: Plan, searched: Snapshot, together: bool
    ) -> Search[bool]:
        """From a preemption to the plan's seats, which may be the same ones."""
        ledger = self._ledger
        seats = ledger.books.seats_of(old)
        elsewhere = _places(seats) != _places(plan.seats)
        if not plan.waits and is_crowded(ledger.books, old.party, plan.seats):
            return False
        # Other parties' rules do not look at cards.
        leaves = elsewhere if old.fixed else _nodes(seats) != _nodes(plan.seats)
        if leaves and must_stay(ledger.books, old):
            return False
        if old.nominated:
            plan = plan._replace(seats=from_nominations(ledger.books, plan.seats, seats))
        if old.step is not Step.EVICTING:
            return (yield from self._reserve(old.party, plan, searched, together))
        if elsewhere:  # Others could take its seats during the draft's check, so check first.
            searched = ledger.books
            found = yield from self._checked(old, plan)
            if not found or has_changed(ledger.books, searched) or not self._keeper.is_current(old):
                return False
            plan = found
        return (yield from self._reserve(old.party, plan, searched, together, (old, seats)))

    def _reserve(
        self,
        party: str,
        plan: Plan,
        searched: Snapshot,
        together: bool,
        fallback: tuple[Preemption, Sequence[Charge]] | None = None,
    ) -> Search[bool]:
        """Draft, check and confirm. If the check fails, the party gets the `fallback` back."""
        ledger, keeper = self._ledger, self._keeper
        if self._is_early(plan) or not all(self.is_free(seat, party) for seat in plan.seats):
            return False
        changed, draft = has_changed(ledger.books, searched), keeper.draft(party, plan)
        if changed or len(plan.seats) > 1:
            yield
        checked = (yield from self._checked(draft, plan)) if changed else plan
        if not keeper.is_current(draft):
            return False
        seated = {seat.pod.uid for seat in ledger.books.seats_of(draft)}
        if checked and len(seated) == len(plan.seats):
            keeper.confirm(draft, checked, together)
            return True
        if fallback:
            old, seats = fallback
            keeper.restore(old, [seat for seat in seats if seat.pod.uid in seated])
        return False

    def _is_early(self, plan: Plan) -> bool:
        """It may take the seat of a plan whose evictions it counts on, and so call them off."""
        books = self._ledger.books
        going = (each for each in plan.awaited if each.pod.uid not in books.terminating)
        return any(books.departure(each) == FOR_GOOD for each in going) and (
            self._planner.outranks_a_seat(books, plan.seats[0].pod)
        )

    def _needs_a_gathering(self, party: str, plan: Plan) -> Search[bool]:
        """By taking the seat of one member it would send away the others, which it must be near."""
        books = self._ledger.books
        groups = sought_gatherings(books, plan.seats)
        if not (groups and self._planner.outranks_a_seat(books, plan.seats[0].pod)):
            return False
        for group in groups:
            held = (uid for uid in group.members if uid in books.holds)
            books = reduce(Snapshot.without_charge, held, books.without_reservation(group.party))
            yield
        return not (yield from self._planner.checked(books.without_reservation(party), plan))

    def _checked(self, own: Reservation, plan: Plan) -> Search[Plan | None]:
        books = self._ledger.books
        if own.stored:
            books = yield from as_owed(books, own, self._planner.entitlement)
        return (yield from self._planner.checked(books.without_reservation(own.party), plan))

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
        """A draft that is paid for belongs to an attempt that is still under way."""
        draft = self._ledger.books.reservations.get(party)
        if isinstance(draft, Draft) and not draft.paid:
            self._keeper.drop(draft)


def _places(seats: Iterable[Charge]) -> set[object]:
    return {(seat.pod.uid, seat.node, seat.allocation) for seat in seats}


def _nodes(seats: Iterable[Charge]) -> dict[str, str]:
    return {seat.pod.uid: seat.node for seat in seats}


def from_nominations(
    books: Snapshot, seats: Sequence[Charge], before: Iterable[Charge]
) -> tuple[Charge, ...]:
    """A party's new seats, dealt out and ordered so that its nominations are not in its own way.

    Until it is woken, a pod that changes nodes is still counted where it was nominated. So those
    pods go first, led by those whose nodes others enter, and like pods never trade nodes.
    """
    if any(seat.pod.hosts.order_matters for seat in seats):
        return tuple(seats)
    nodes = _nodes(before)
    kinds = [likeness(books, seat.pod) for seat in seats]
    pods: dict[object, dict[str, list[Pod]]] = {}
    for seat, kind in zip(seats, kinds, strict=True):
        pods.setdefault(kind, {}).setdefault(nodes.get(seat.pod.uid, ""), []).append(seat.pod)
    staying, vacant = [], []
    for seat, kind in zip(seats, kinds, strict=True):
        if here := pods[kind].get(seat.node):
            staying.append(seat._replace(pod=here.pop(0)))
        else:
            vacant.append((seat, kind))
    rest = {kind: chain.from_iterable(each.values()) for kind, each in pods.items()}
    moving = [seat._replace(pod=next(rest[kind])) for seat, kind in vacant]
    entered = {seat.node for seat in moving}
    return (*sorted(moving, key=lambda seat: nodes.get(seat.pod.uid) not in entered), *staying)


def has_changed(books: Snapshot, before: Snapshot) -> bool:
    """In anything that a plan rests on."""
    facts: tuple[str, ...] = ("nodes", "kept", "departing", "quotas", "budgets", "shielded", "tree")
    facts += ("idlers", "consents")
    return any(getattr(books, name) is not getattr(before, name) for name in facts)
