"""The books as one pod sees them, with the seats taken that it must leave alone.

A view changes the nodes, the spending, the queues' use and the budgets. Its other indices are
those of the books.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import reduce

from immutables import Map

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Amount, Traits
from hami_operator.model.use import Use
from hami_operator.placement.rations import rations
from hami_operator.scheduling.budgets import charged_budgets, spend
from hami_operator.scheduling.entitlement import Entitlement
from hami_operator.scheduling.precedence import if_unpaid_fail
from hami_operator.scheduling.slices import Search, mapped

_Future = tuple[list[Charge], list[str]]
"""A node's seats, and the pods that leave it."""


class Views:
    def __init__(self, entitlement: Entitlement) -> None:
        self._entitlement = entitlement
        self._pages: dict[tuple[str, bool], tuple[NodeBook, list[_Future], NodeBook]] = {}
        """Later memos go by identity, so an unchanged node has to stay the same object."""

    def now(
        self,
        books: Snapshot,
        pod: Pod,
        nodes: Collection[str] | None = None,
        polite: bool = False,
        fellows: Iterable[Pod] = (),
    ) -> Search[Snapshot]:
        """A pod that fits here can start at once, and will still fit when preemptors move in.

        Only the given nodes are brought up to date. A polite pod leaves all seats alone.
        The view also serves its `fellows`, whom a queue may bound even if it has no cards itself.
        """
        if not books.seats:
            return books
        futures = yield from _futures(books)
        seen = yield from self._paged(futures, pod, _among(books.kept, nodes), False, polite)
        if any(rations(books, each) for each in (pod, *fellows)):
            use = yield from self._use(books, pod, False, polite)
            for future in futures:
                then = yield from self._use(future, pod, True, polite)
                use = Use.peak(use, then, books.tree.path(pod.namespace))
            seen = seen._replace(use=use)
        if pod.namespace not in books.quotas:
            return seen
        present = yield from self._spent(books, pod, pod.namespace, False, polite)
        for future in futures:
            then_spent = yield from self._spent(future, pod, pod.namespace, True, polite)
            for traits, amount in then_spent.items():
                present[traits] = Amount(*map(max, present.get(traits, Amount()), amount))
        return seen._replace(spent=books.spent.set(pod.namespace, Map(present)))

    def later(
        self, books: Snapshot, pod: Pod, nodes: Collection[str] | None = None, whole: bool = False
    ) -> Search[Snapshot]:
        """Once the departing pods have gone and the seats are taken.

        With `whole` that is so in all queues and quotas, and not only in the pod's own.
        """
        changing = {*_among(books.kept, nodes), *_among(books.departing, nodes)}
        seen = yield from self._paged([books], pod, changing, True, False)
        if books.tree.queues:
            seen = seen._replace(use=(yield from self._use(books, pod, True, False, whole)))
        others = (each.charge.pod.namespace for each in books.seats.values()) if whole else ()
        for name in {pod.namespace, *others}:
            if name in books.quotas:
                spent = yield from self._spent(books, pod, name, True, False)
                seen = seen._replace(spent=seen.spent.set(name, Map(spent)))
        if books.budgets:
            # Evictions that are planned, or just made, do not show in the budgets yet.
            pods = (books.pods[uid] for here in books.departing.values() for uid in here)
            charged = yield from mapped(lambda each: charged_budgets(books, each), pods)
            seen = spend(seen, Counter(budget for each in charged for budget in each))
        return seen

    def beside(self, books: Snapshot, seat: Charge) -> Search[NodeBook]:
        """A seat's node as its owner will find it. That takes no look at quotas or queues."""
        later = seat.stage is not Stage.KEPT
        futures = [books] if later else (yield from _futures(books))
        return (yield from self._paged(futures, seat.pod, [seat.node], later, False)).book(
            seat.node
        )

    def seats(self, books: Snapshot, pod: Pod, node: str, polite: bool = False) -> list[Charge]:
        """Those on a node that keep the pod out. One whose owner has a hold is charged already."""
        return [
            seat
            for uid, seat in (books.kept.get(node) or {}).items()
            if uid != pod.uid
            and uid not in books.charges
            and (polite or not self._entitlement.overrides(books, pod, seat))
        ]

    def _paged(
        self, futures: list[Snapshot], pod: Pod, names: Iterable[str], later: bool, polite: bool
    ) -> Search[Snapshot]:
        """The first of the books, with each node as full as it gets in any of them."""
        books = futures[0]

        def page(name: str) -> tuple[str, NodeBook]:
            book = books.book(name)
            ways = [
                (self.seats(each, pod, name, polite), list(each.departing.get(name, ())))
                for each in futures
            ]
            known = self._pages.get((name, later))
            if not (known and known[0] is book and known[1] == ways):
                made = reduce(NodeBook.peak, (_page(book, *each, later) for each in ways))
                known = self._pages[name, later] = book, ways, made
            return name, known[2]

        if len(self._pages) > 4 * (len(books.kept) + len(books.departing)) + 64:
            self._pages.clear()
        pages = yield from mapped(page, names)
        return books._replace(nodes=books.nodes.update(pages)) if pages else books

    def _spent(
        self, books: Snapshot, pod: Pod, namespace: str, later: bool, polite: bool
    ) -> Search[dict[Traits, Amount]]:
        spent = dict(books.spent.get(namespace, Map()))

        def count(charge: Charge, sign: int) -> None:
            if charge.pod.namespace == namespace and charge.billed:
                traits = charge.pod.traits
                spent[traits] = spent.get(traits, Amount()).plus(charge.amount, sign)

        seats = (seat for name in books.kept for seat in self.seats(books, pod, name, polite))
        yield from mapped(lambda s: count(s, 1) if later or s.stage is Stage.KEPT else None, seats)
        if later:
            leaving = (books.charges[uid] for here in books.departing.values() for uid in here)
            yield from mapped(lambda charge: count(charge, -1), leaving)
        return spent

    def _use(
        self, books: Snapshot, pod: Pod, later: bool, polite: bool, whole: bool = False
    ) -> Search[Use]:
        """Seats count only in the pod's own queues: they make no loan of another queue's pods."""
        use, tree = books.use, books.tree
        own = set(tree.queues if whole else tree.path(pod.namespace))

        def come(seat: Charge) -> None:
            nonlocal use
            if later or seat.stage is Stage.KEPT:
                shared = own.intersection(tree.path(seat.pod.namespace))
                use = use.plus_in(shared, seat.pod, books.seats[seat.pod.uid].parts)

        def leave(uid: str) -> None:
            nonlocal use
            use = use.plus(tree, books.charges[uid].pod, books.parts(books.charges[uid]), -1)

        nodes = books.kept if own else ()
        yield from mapped(come, (s for name in nodes for s in self.seats(books, pod, name, polite)))
        if later:
            yield from mapped(leave, (uid for here in books.departing.values() for uid in here))
        return use


def _futures(books: Snapshot) -> Search[list[Snapshot]]:
    return list(filter(None, (books, (yield from if_unpaid_fail(books)))))


def _among(names: Collection[str], wanted: Collection[str] | None) -> list[str]:
    return list(names) if wanted is None else [name for name in wanted if name in names]


def _page(book: NodeBook, seats: list[Charge], departing: list[str], later: bool) -> NodeBook:
    for seat in seats:
        if seat.stage is Stage.KEPT:
            book = book.plus(seat)
    promised = [seat for seat in seats if seat.stage is Stage.PROMISED]
    if not (later or promised):
        return book
    future = book
    for uid in departing:
        future = future.minus(uid)
    for seat in promised:
        future = future.plus(seat)
    return future if later else book.peak(future)
