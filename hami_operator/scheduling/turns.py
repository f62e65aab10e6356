"""Which line is served next.

Within a queue the pods go by priority and age. Between queues, a pod that stays within a guarantee
goes first, and then the queue that has borrowed least for its weight, from the root down. Pods in
no queue come after the guarantees, and compete with the borrowers by priority and age.
"""

import heapq
from collections.abc import Callable, Collection, Iterable

from hami_operator.placement.accepting import accepts_model
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.lines import Line, Place
from hami_operator.scheduling.slices import Search, mapped, passing
from hami_operator.scheduling.standing import fullness, guaranteed_models

Head = tuple[Place, int, Line]
"""A line's next pod, and the line's number, which breaks ties."""
_Key = tuple[bool, tuple[float, ...], Place]
"""Whether the pod would borrow, the fullness of each of its queues, and its place."""


class Turns:
    def __init__(self, ledger: Ledger, nodes: Iterable[str] = ()) -> None:
        """Queues are compared by the models on these nodes, which have the room in question."""
        self._ledger, self._tree = ledger, ledger.books.tree
        books = map(ledger.books.book, nodes if self._tree.queues else ())
        self._models = {card.model for book in books for card in book.node.cards}
        self._heads: dict[str, list[Head]] = {"": []}
        self._order: list[tuple[_Key, str]] = []
        self._unsorted: set[str] = set()

    def push(self, head: Head) -> None:
        queue = self._tree.owners.get(head[2].pod.namespace, "")
        if queue not in self._heads:
            self._unsorted.add(queue)
        heapq.heappush(self._heads.setdefault(queue, []), head)

    def pop(self) -> Head | None:
        unqueued, first = self._heads[""], self._first()
        if first and not (unqueued and first[0][0] and unqueued[0][0] < first[0][2]):
            return heapq.heappop(self._heads[first[1]])
        return heapq.heappop(unqueued) if unqueued else None

    def keep(self, stays: Callable[[Line], bool]) -> Search[None]:
        heads = [head for some in self._heads.values() for head in some]
        heads = yield from passing(lambda head: stays(head[2]), heads)
        self._heads, self._order, self._unsorted = {"": []}, [], set()
        yield from mapped(self.push, heads)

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
        books, (place, _, line) = self._ledger.books, self._heads[queue][0]
        pod = line.pod
        models = self._usable(line, self._models) or self._usable(line, books.tree.capacity)
        times = pod.group.minimum if line.group and pod.group else 1
        within = guaranteed_models(books, pod, times=times, seated=True).intersection(models)
        path = books.tree.path(pod.namespace)
        return not within, tuple(fullness(books, each, models) for each in path), place

    @staticmethod
    def _usable(line: Line, models: Collection[str]) -> list[str]:
        return [model for model in models if accepts_model(line.pod.request.selector, model)]
