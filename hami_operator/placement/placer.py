"""Choosing among nodes. CPU, RAM, taints and affinity are the caller's to check beforehand.

Arrays screen and rank all the offered nodes at once. `fit` has the last word on the winner.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from hami_operator.model.allocations import Allocation
from hami_operator.model.books import NodeBook, Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Refusal
from hami_operator.model.requests import Container, NodePolicy, Request
from hami_operator.placement import screen
from hami_operator.placement.fit import fit
from hami_operator.placement.offers import Array, Offer, State, StateTable
from hami_operator.placement.outlook import Outlooks
from hami_operator.placement.quota import Allowance, allowance
from hami_operator.placement.waste import expected_waste
from hami_operator.placement.workload import Workload

MOST_VERDICTS = 8
"""For each state."""


class Placement(NamedTuple):
    cost: float
    node: str
    allocation: Allocation


class _Ranking(NamedTuple):
    """The states that passed the screen, with their costs."""

    columns: Array
    costs: Array
    card_waste: dict[Container, Array]


class Placer:
    """The books passed in must not hold a charge for the pod that is being placed."""

    def __init__(self) -> None:
        self._workload = Workload()
        self._outlooks = Outlooks()
        self._table = StateTable()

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
        for name, column in _best_first(offer, ranking):
            state, question = offer.state(column), _question(request, left)
            if state.verdicts and state.verdicts.get(question):
                continue
            at = ranking.columns.searchsorted(column)
            waste = {each: cards[:, at].tolist() for each, cards in ranking.card_waste.items()}
            result = fit(books.book(name), request, left, waste)
            if not isinstance(result, Refusal):
                return Placement(float(ranking.costs[at]), name, result)
            _remember(state, request, left, result)
        return None

    def costs(self, books: Snapshot, pod: Pod, nodes: Iterable[str]) -> dict[str, float]:
        """The nodes that fit. Lower is better."""
        if not (names := list(nodes)):
            return {}
        request, left = pod.request, allowance(books, pod)
        offer = self._table.offer(books, names)
        columns, costs, _ = self._rank(offer, request, left)
        cost = dict(zip(columns.tolist(), costs.tolist(), strict=True))
        sure = not request.asks or screen.is_decisive(offer.grid, request, left)
        return {
            name: cost[column]
            for name, column in offer.members(columns)
            if sure or not _verdict(offer.state(column), books.book(name), request, left)
        }

    def refusals(self, books: Snapshot, pod: Pod, nodes: Iterable[str]) -> dict[str, Refusal]:
        """The nodes that do not fit."""
        request, left = pod.request, allowance(books, pod)
        if not request.asks or not (names := list(nodes)):
            return {}
        offer = self._table.offer(books, names)
        screened: list[Refusal | None] = [None] * len(offer.counts)
        if not screen.names_cards(request):
            screened = screen.refusals(offer, request, left)
        sure = screen.is_decisive(offer.grid, request, left)
        found = {}
        for name, column in zip(names, offer.columns(), strict=True):
            refusal = screened[column]
            if refusal is None and not sure:
                refusal = _verdict(offer.state(column), books.book(name), request, left)
            if refusal is not None:
                found[name] = refusal
        return found

    def _rank(self, offer: Offer, request: Request, left: Allowance) -> _Ranking:
        grid, policy = offer.grid, request.policy.node
        if request.asks:
            columns = screen.passing_states(grid, request, left).nonzero()[0]
        else:
            columns = np.arange(len(offer.counts))
        if policy is NodePolicy.LEAST_WASTE and len(columns):
            outlook = self._outlooks.of(self._workload.mix, grid.kinds)
            costs, cards = expected_waste(offer, columns, request, outlook)
        else:
            costs, cards = grid.load[columns] * (1 if policy is NodePolicy.SPREAD else -1), {}
        # Equal costs must tie, however their sums were rounded.
        return _Ranking(columns, costs.round(9), cards)


def _best_first(offer: Offer, ranking: _Ranking) -> Iterator[tuple[str, int]]:
    columns, costs, _ = ranking
    if len(columns):
        # The first nearly always fits, so the others are sorted only when they are needed.
        first = min(offer.members(columns[costs == costs.min()]))
        yield first
        cost = dict(zip(columns.tolist(), costs.tolist(), strict=True))
        yield from sorted(offer.members(columns), key=lambda each: (cost[each[1]], each[0]))[1:]


def _question(request: Request, left: Allowance) -> tuple[object, ...]:
    return request.asks, request.selector, request.policy, left


def _verdict(state: State, book: NodeBook, request: Request, left: Allowance) -> Refusal | None:
    try:
        return state.verdicts[_question(request, left)]
    except KeyError:
        result = fit(book, request, left)
    refusal = result if isinstance(result, Refusal) else None
    _remember(state, request, left, refusal)
    return refusal


def _remember(state: State, request: Request, left: Allowance, verdict: Refusal | None) -> None:
    if not screen.names_cards(request):
        if len(state.verdicts) >= MOST_VERDICTS:
            del state.verdicts[next(iter(state.verdicts))]
        state.verdicts[_question(request, left)] = verdict
