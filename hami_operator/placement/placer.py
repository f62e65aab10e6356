"""Choosing among nodes. CPU, RAM, taints and affinity are the caller's to check beforehand.

Arrays screen and rank all the candidates at once. `fit` has the last word on the winner.
"""

from collections.abc import Iterable, Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from hami_operator.model.allocations import Allocation
from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Refusal
from hami_operator.model.requests import Container, NodePolicy, Request
from hami_operator.placement import screen
from hami_operator.placement.fit import fit
from hami_operator.placement.least_waste.cost import expected_waste
from hami_operator.placement.least_waste.outlook import Outlooks
from hami_operator.placement.least_waste.workload import Workload
from hami_operator.placement.quota import UNLIMITED, Allowance
from hami_operator.placement.searches import Memo, Searches
from hami_operator.placement.table import Array, Candidates, NodeTable

TIE = 1e-9
"""Costs this close are equal, however their sums were rounded."""


class Placement(NamedTuple):
    cost: float
    node: str
    allocation: Allocation


class _Ranking(NamedTuple):
    """The nodes that passed the screen."""

    positions: Array
    """Their places among the candidates."""
    costs: Array
    card_waste: dict[Container, Array]


class Placer:
    """The books passed in must not hold a charge for the pod that is being placed."""

    def __init__(self) -> None:
        self._workload = Workload()
        self._outlooks = Outlooks()
        self._table = NodeTable()
        self._memo: Memo = {}
        self.gave_up = False
        """Whether the last call left nodes unsearched. Repeating it goes on with those."""

    def learn(self, pod: Pod) -> None:
        """Take note of an arrival. Called once for each pod."""
        self._workload.learn(pod.request)

    def warm(self, books: Snapshot, names: Iterable[str]) -> None:
        """Bring these nodes' rows up to date, so that a later call does not have to."""
        if listed := list(names):
            self._table.candidates(books, listed)

    def choose(
        self, books: Snapshot, pod: Pod, nodes: Iterable[str], allowance: Allowance = UNLIMITED
    ) -> Placement | None:
        """The best of the nodes, or None if the pod fits none. Ties go to the first name."""
        if not (names := list(nodes)):
            return None
        request = pod.request
        candidates = self._table.candidates(books, names)
        ranking = self._rank(candidates, request, allowance)
        searches = Searches(self._memo, request, allowance) if len(request.asks) > 1 else None
        for name, at in _best_first(names, ranking):
            book = books.book(name)
            if searches and searches.refusal(book):
                continue
            waste = {each: cards[at].tolist() for each, cards in ranking.card_waste.items()}
            result = fit(book, request, allowance, waste)
            if isinstance(result, Refusal) and searches:
                # The search ran out of steps in this order, which it did not in the plain one.
                result = fit(book, request, allowance)
            if not isinstance(result, Refusal):
                return Placement(ranking.costs.item(at), name, result)
            searches = searches or Searches(self._memo, request, allowance)
        return None

    def costs(
        self, books: Snapshot, pod: Pod, nodes: Iterable[str], allowance: Allowance = UNLIMITED
    ) -> dict[str, float]:
        """The nodes that fit. Lower is better."""
        if not (names := list(nodes)):
            return {}
        request = pod.request
        candidates = self._table.candidates(books, names)
        positions, costs, _ = self._rank(candidates, request, allowance)
        certain = screen.certain(candidates, request, allowance).tolist()
        searches = Searches(self._memo, request, allowance)
        # Best first, in case the searches give up.
        ranked = sorted(zip(costs.tolist(), positions.tolist(), strict=True))
        return {
            names[at]: cost
            for cost, at in ranked
            if certain[at] or not searches.refusal(books.book(names[at]))
        }

    def fitting(
        self, books: Snapshot, pod: Pod, nodes: Iterable[str], allowance: Allowance = UNLIMITED
    ) -> list[str]:
        """The nodes that fit, in the order given."""
        names = list(nodes)
        refused = self.refusals(books, pod, names, allowance)
        return [name for name in names if name not in refused]

    def refusals(
        self, books: Snapshot, pod: Pod, nodes: Iterable[str], allowance: Allowance = UNLIMITED
    ) -> dict[str, Refusal]:
        """The nodes that do not fit."""
        request = pod.request
        if not request.asks or not (names := list(nodes)):
            return {}
        searches = Searches(self._memo, request, allowance)
        if request.selector.names_cards:
            found = [searches.refusal(books.book(name)) for name in names]
        else:
            candidates = self._table.candidates(books, names)
            found = screen.refusals(candidates, request, allowance)
            if not all(found):
                for at in (~screen.certain(candidates, request, allowance)).nonzero()[0].tolist():
                    found[at] = found[at] or searches.refusal(books.book(names[at]))
        return dict(compress(zip(names, found, strict=True), found))  # type: ignore[arg-type]

    def _rank(self, candidates: Candidates, request: Request, allowance: Allowance) -> _Ranking:
        positions, passing = screen.survivors(candidates, request, allowance)
        if not len(positions):
            return _Ranking(positions, np.zeros(0), {})
        policy = request.policy.node
        if policy is NodePolicy.LEAST_WASTE:
            outlook = self._outlooks.of(self._workload.mix, candidates.kinds)
            costs, cards = expected_waste(candidates, positions, passing, request, outlook)
        else:
            loads = candidates.only(positions).loads()
            costs, cards = loads if policy is NodePolicy.SPREAD else -loads, {}
        return _Ranking(positions, np.rint(costs / TIE) * TIE, cards)


def _best_first(names: list[str], ranking: _Ranking) -> Iterator[tuple[str, int]]:
    """Each name with its place in the ranking."""
    positions, costs, _ = ranking
    if not len(positions):
        return
    # The first nearly always fits, so the others are sorted only when they are needed.
    tied = (costs == costs[costs.argmin()]).nonzero()[0]
    tied_names = [names[at] for at in positions[tied].tolist()]
    first = min(tied_names)
    yield first, tied.item(tied_names.index(first))
    rest = sorted(
        (cost, names[position], at)
        for at, (cost, position) in enumerate(zip(costs.tolist(), positions.tolist(), strict=True))
    )
    yield from ((name, at) for _, name, at in rest[1:])
