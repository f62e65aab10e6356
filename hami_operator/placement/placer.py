"""Choosing among nodes. CPU, RAM, taints and affinity are the caller's to check beforehand.

Arrays screen and rank all the offered nodes at once. `fit` has the last word on the winner.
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
from hami_operator.placement.offers import Array, NodeTable, Offer
from hami_operator.placement.outlook import Outlooks
from hami_operator.placement.quota import Allowance, allowance
from hami_operator.placement.verdicts import Judge, Memo
from hami_operator.placement.waste import expected_waste
from hami_operator.placement.workload import Workload

TIE = 1e-9
"""Costs this close are equal, however their sums were rounded."""


class Placement(NamedTuple):
    cost: float
    node: str
    allocation: Allocation


class _Ranking(NamedTuple):
    """The nodes that passed the screen."""

    positions: Array
    """Among the offered."""
    costs: Array
    card_waste: dict[Container, Array]


class Placer:
    """The books passed in must not hold a charge for the pod that is being placed."""

    def __init__(self) -> None:
        self._workload = Workload()
        self._outlooks = Outlooks()
        self._table = NodeTable()
        self._verdicts: Memo = {}

    def learn(self, pod: Pod) -> None:
        """Take note of an arrival. Called once for each pod."""
        self._workload.learn(pod.request)

    def choose(self, books: Snapshot, pod: Pod, nodes: Iterable[str]) -> Placement | None:
        """The best of the nodes, or None if the pod fits none. Ties go to the first name."""
        if not (names := list(nodes)):
            return None
        request, left = pod.request, allowance(books, pod)
        offer = self._table.offer(books, names)
        ranking = self._rank(offer, request, left)
        judge = Judge(self._verdicts, request, left) if len(request.asks) > 1 else None
        for name, at in _best_first(names, ranking):
            book = books.book(name)
            if judge and judge.refusal(book):
                continue
            waste = {each: cards[at].tolist() for each, cards in ranking.card_waste.items()}
            result = fit(book, request, left, waste)
            if isinstance(result, Refusal) and judge:
                # The search ran out of steps in this order, which it did not in the plain one.
                result = fit(book, request, left)
            if not isinstance(result, Refusal):
                return Placement(ranking.costs.item(at), name, result)
            judge = judge or Judge(self._verdicts, request, left)
        return None

    def costs(self, books: Snapshot, pod: Pod, nodes: Iterable[str]) -> dict[str, float]:
        """The nodes that fit. Lower is better."""
        if not (names := list(nodes)):
            return {}
        request, left = pod.request, allowance(books, pod)
        offer = self._table.offer(books, names)
        positions, costs, _ = self._rank(offer, request, left)
        certain = screen.certain(offer, request, left).tolist()
        judge = Judge(self._verdicts, request, left)
        # Best first, in case the judge's patience runs out.
        ranked = sorted(zip(costs.tolist(), positions.tolist(), strict=True))
        return {
            names[at]: cost
            for cost, at in ranked
            if certain[at] or not judge.refusal(books.book(names[at]))
        }

    def refusals(self, books: Snapshot, pod: Pod, nodes: Iterable[str]) -> dict[str, Refusal]:
        """The nodes that do not fit."""
        request, left = pod.request, allowance(books, pod)
        if not request.asks or not (names := list(nodes)):
            return {}
        judge = Judge(self._verdicts, request, left)
        if request.selector.names_cards:
            found = [judge.refusal(books.book(name)) for name in names]
        else:
            offer = self._table.offer(books, names)
            found = screen.refusals(offer, request, left)
            if not all(found):
                for at in (~screen.certain(offer, request, left)).nonzero()[0].tolist():
                    found[at] = found[at] or judge.refusal(books.book(names[at]))
        return dict(compress(zip(names, found, strict=True), found))  # type: ignore[arg-type]

    def _rank(self, offer: Offer, request: Request, left: Allowance) -> _Ranking:
        positions, passing = screen.survivors(offer, request, left)
        if not len(positions):
            return _Ranking(positions, np.zeros(0), {})
        policy = request.policy.node
        if policy is NodePolicy.LEAST_WASTE:
            outlook = self._outlooks.of(self._workload.mix, offer.kinds)
            costs, cards = expected_waste(offer, positions, passing, request, outlook)
        else:
            loads = offer.only(positions).loads()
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
