"""Which line is served next.

Within a queue the pods go by priority and age. Between queues, a pod that stays within a guarantee
goes first, and then the queue that has borrowed least for its weight, from the root down. Pods in
no queue come after the guarantees, and compete with the borrowers by priority and age.

Each vendor's pods take turns among themselves, so a queue's use of one costs it no turn at another.
"""

import heapq
from collections.abc import Callable, Iterable

from hami_operator.model.cards import Card, Model
from hami_operator.model.tree import Tree
from hami_operator.placement.accepting import suits
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.lines import Line, Place
from hami_operator.scheduling.slices import Search, mapped, passing
from hami_operator.scheduling.standing import fullness, guaranteed_models

Head = tuple[Place, int, Line]
"""A line's next pod, and the line's number, which breaks ties."""
_Key = tuple[int, tuple[float, ...], Place]
"""One of the three standings, the fullness of each of the pod's queues, and its place."""
_WITHIN, _AHEAD_OF_ONE_WITHIN, _BORROWING = range(3)
"""Room that a pod in no queue takes is never reclaimed, so it must not pass the second either."""
LINES_LOOKED_AT = 8
"""Of one queue, for a pod within the guarantee that waits behind one that would borrow."""


class Turns:
    def __init__(self, ledger: Ledger, nodes: Iterable[str] = ()) -> None:
        """Queues are compared by the models on these nodes, which have the room in question."""
        self._ledger, self._tree = ledger, ledger.books.tree
        books = map(ledger.books.book, nodes if self._tree.queues else ())
        self._cards = {card.kind for book in books for card in book.node.cards}
        self._vendors: dict[str, _OfOneVendor] = {}

    def push(self, head: Head) -> None:
        if (vendor := head[2].pod.vendor) not in self._vendors:
            self._vendors[vendor] = _OfOneVendor(self._ledger, self._tree, self._cards)
        self._vendors[vendor].push(head)

    def pop(self) -> Head | None:
        """The vendors' next pods go by priority and age, as they may need the same CPU and RAM."""
        heaps = [heap for each in self._vendors.values() if (heap := each.next_heap())]
        return heapq.heappop(min(heaps, key=lambda heap: heap[0])) if heaps else None

    def keep(self, stays: Callable[[Line], bool]) -> Search[None]:
        heads = [head for each in self._vendors.values() for head in each.heads()]
        heads = yield from passing(lambda head: stays(head[2]), heads)
        self._vendors = {}
        yield from mapped(self.push, heads)


class _OfOneVendor:
    def __init__(self, ledger: Ledger, tree: Tree, cards: set[Card]) -> None:
        self._ledger, self._tree, self._cards = ledger, tree, cards
        self._heads: dict[str, list[Head]] = {"": []}
        self._order: list[tuple[_Key, str]] = []
        self._unsorted: set[str] = set()

    def push(self, head: Head) -> None:
        queue = self._tree.owners.get(head[2].pod.namespace, "")
        if queue not in self._heads:
            self._unsorted.add(queue)
        heapq.heappush(self._heads.setdefault(queue, []), head)

    def next_heap(self) -> list[Head]:
        """The one whose first is next."""
        unqueued, first = self._heads[""], self._first()
        if first:
            (standing, _, place), queue = first
            if not (unqueued and standing == _BORROWING and unqueued[0][0] < place):
                return self._heads[queue]
        return unqueued

    def heads(self) -> list[Head]:
        return [head for some in self._heads.values() for head in some]

    def _first(self) -> tuple[_Key, str] | None:
        """Serving a queue only makes it and its relatives fuller, so old keys are lower bounds."""
        while self._unsorted:
            queue = self._unsorted.pop()
            heapq.heappush(self._order, (self._key(queue), queue))
        while self._order:
            known, queue = self._order[0]
            if not self._heads[queue]:
                del self._heads[heapq.heappop(self._order)[1]]
            elif (key := self._key(queue)) > known:
                heapq.heapreplace(self._order, (key, queue))
            else:
                return key, queue
        return None

    def _key(self, queue: str) -> _Key:
        books, heads = self._ledger.books, self._heads[queue]
        place, _, line = heads[0]
        models, standing = self._usable(line), _BORROWING
        behind = heads[1:LINES_LOOKED_AT] if self._heads[""] else ()
        if self._is_within(line):
            standing = _WITHIN
        elif any(self._is_within(other) for *_, other in behind):
            standing = _AHEAD_OF_ONE_WITHIN
        path = books.tree.path(line.pod.namespace)
        return standing, tuple(fullness(books, each, models) for each in path), place

    def _is_within(self, line: Line) -> bool:
        pod = line.pod
        times = pod.group.minimum if line.group and pod.group else 1
        models = guaranteed_models(self._ledger.books, pod, times=times, seated=True)
        return bool(models) and not models.isdisjoint(self._usable(line))

    def _usable(self, line: Line) -> list[Model]:
        """The models with room that its pods accept, or else all that they accept."""
        request, known = line.pod.request, self._ledger.books.tree.cards
        here = {card.vendor_model for card in self._cards if suits(request, card)}
        return list(here or {card.vendor_model for card in known if suits(request, card)})
