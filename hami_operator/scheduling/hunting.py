"""The node on which preemption costs least.

Searching a node is dear, so nodes are taken in order of a cheap lower bound on their cost.
"""

import heapq
from collections.abc import Iterable
from typing import NamedTuple

from hami_operator.model.nodebooks import NodeBook
from hami_operator.placement.foreign import takes_whole
from hami_operator.placement.hosts import admits
from hami_operator.placement.neighbours import AFFINITY, SPREADING, HostTest
from hami_operator.scheduling.entitlement import Entitlement
from hami_operator.scheduling.floors import Level, least_cost, levels_of
from hami_operator.scheduling.kinds import Kind
from hami_operator.scheduling.protection import Protection
from hami_operator.scheduling.rights import Cost
from hami_operator.scheduling.slices import Search, mapped
from hami_operator.scheduling.trials import Trial
from hami_operator.scheduling.victims import Eviction, Victims

MOST_RIVALS = 16
"""How many more nodes are searched once there is a plan. They are the most promising ones."""


class _Known(NamedTuple):
    book: NodeBook
    rank: object
    worths: tuple[object, ...]
    levels: list[Level]


Levels = dict[str, _Known]
"""A memo by node, which holds while the node and the worth of its pods are the same."""


class Hunt:
    """Victims for pods of one kind, one pod after the other."""

    def __init__(
        self, kind: Kind, protection: Protection, entitlement: Entitlement, levels: Levels
    ) -> None:
        self._kind, self._protection, self._entitlement = kind, protection, entitlement
        self._levels, self._rank = levels, protection.right.rank
        self._queue: list[tuple[Cost, str]] = []
        self.near: set[str] = set()
        """The nodes on which a change elsewhere might help."""

    def consider(self, trial: Trial, nodes: Iterable[str]) -> Search[None]:
        if len(self._levels) > 2 * len(trial.books.nodes):
            self._levels.clear()
        protection = self._protection
        reclaims = bool(protection.right.ground.queue)

        def enter(name: str) -> None:
            book, known = trial.books.book(name), self._levels.get(name)
            if not (known and known.book is book and known.rank == self._rank):
                worths = reclaims, *map(protection.worth, book.charges.values())
                same = known and known.book is book and known.worths == worths
                levels = known.levels if known and same else levels_of(book, protection)
                known = self._levels[name] = _Known(book, self._rank, worths, levels)
            request = self._kind.pod.request
            whole = takes_whole(book, request)
            bound = Cost() if whole else least_cost(known.levels, request, reclaims)
            if bound is not None:
                heapq.heappush(self._queue, (bound, name))

        yield from mapped(enter, nodes)

    def ranking(self) -> Search[list[tuple[int, str]]]:
        """Takes out all the nodes considered, each with the fewest victims that it could need."""
        popped = (heapq.heappop(self._queue) for _ in range(len(self._queue)))
        return (yield from mapped(lambda each: (each[0].pods, each[1]), popped))

    def cheapest(self, trial: Trial, member: int = 0) -> Search[Eviction | None]:
        """Afterwards, have it `consider` the nodes on which the trial changes."""
        kind, queue = self._kind, self._queue
        pod, test = kind.pods[member], trial.test(kind.pod, kind.rules)
        best: Eviction | None = None
        again: dict[str, Cost] = {}
        rivals = skipped = 0
        while queue and not (best and (queue[0][0] >= best.cost or rivals >= MOST_RIVALS)):
            bound, name = heapq.heappop(queue)
            if not (skipped := skipped + 1) % 32:
                yield
            book = trial.books.book(name)
            if name in again or not (admits(book.node, pod) and kind.allows_victims(name)):
                continue
            if pod.hosts.order_matters and _is_out_of_turn(test, book):
                self.near.add(name)
                again[name] = bound
                continue
            search = Victims(trial, pod, kind.rules, name, self._protection, self._entitlement)
            found = yield from search.cheapest(kind.evidence.given.get(name, ()), bound)
            if search.needs_others:
                self.near.add(name)
            if found:
                again[name] = found.cost
                rivals += best is not None
                best = best if best and best.cost <= found.cost else found
            yield
        for name, cost in again.items():
            if not (best and name == best.seat.node):
                heapq.heappush(queue, (cost, name))
        return best


def _is_out_of_turn(test: HostTest, book: NodeBook) -> bool:
    """No eviction there would let the pod in, though placing another member first might."""
    return any(
        lack.what in (AFFINITY, SPREADING)
        and sum(map(lack.relief, book.charges.values())) < lack.amount
        for lack in test.shortfalls(book)
    )
