"""Waiting pods in their turn, for those who try out what would happen and run no rounds."""

from collections import deque
from collections.abc import Callable, Iterable

from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.scheduling.entitlement import Entitlement
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.lines import Line
from hami_operator.scheduling.turns import Turns


class Lineup:
    def __init__(self, books: Snapshot, pods: Iterable[Pod], entitlement: Entitlement) -> None:
        """Those of one queue must come in their turn."""
        self._turn, self._owners = entitlement.turn, books.tree.owners
        self._queues: dict[tuple[str | None, str], deque[Pod]] = {}
        for pod in pods:
            self._queues.setdefault(self._key(pod), deque()).append(pod)

    def _key(self, pod: Pod) -> tuple[str | None, str]:
        return self._owners.get(pod.namespace), pod.vendor

    def pop(self, books: Snapshot, wants: Callable[[Pod], bool], last: Pod | None) -> Pod | None:
        """The next that still wants a turn, unless `last` comes first. That one loses a tie.

        Which queue is next depends on what the others have got, so it takes the latest books.
        """
        heads = []
        for queue in self._queues.values():
            while queue and not wants(queue[0]):
                queue.popleft()
            heads += [queue[0]] if queue else []
        if not heads:
            return None
        turns = Turns(Ledger(books))
        for number, pod in enumerate([*heads, last] if last else heads):
            line = Line(number, pod, pod.group.key if pod.group else "")
            turns.push(((self._turn(pod), number, pod.uid), number, line))
        first = turns.pop()
        if not first or first[1] == len(heads):
            return None
        return self._queues[self._key(first[2].pod)].popleft()
