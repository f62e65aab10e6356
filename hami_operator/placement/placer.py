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
from hami_operator.placement.fit import fits_by_count
from hami_operator.placement.least_waste.cost import expected_waste
from hami_operator.placement.least_waste.doubt import doubt
from hami_operator.placement.least_waste.outlook import Outlooks
from hami_operator.placement.least_waste.workload import Workload
from hami_operator.placement.quota import UNLIMITED, Allowance
from hami_operator.placement.screen import Screen
from hami_operator.placement.searches import Memo, Searches
from hami_operator.placement.table import Array, NodeTable
from hami_operator.placement.wiring import is_scattered

FEW_COUNTS = 16
"""Up to this many nodes times containers, counting cards is faster than setting up arrays."""
SMALL_CALL = 40_000
"""A call that tries fewer cards than this has time to build a second forecast."""
WORK_AFTER_A_FORECAST = 3000
"""What is left for searching in a call that has built a forecast."""
TIE = 1e-9
"""Costs this close are equal, however their sums were rounded."""


class Placement(NamedTuple):
    cost: float
    node: str
    allocation: Allocation


class _Ranking(NamedTuple):
    """With an entry for each of the screen's survivors."""

    costs: Array
    card_waste: dict[Container, Array]


class _Market:
    """One vendor's cards and the demand for them, which says nothing of another's."""

    def __init__(self, vendor: str) -> None:
        self.workload, self.outlooks = Workload(), Outlooks()
        self.table, self.memo = NodeTable(vendor), Memo()


class Placer:
    """The books passed in must not hold a charge for the pod that is being placed.

    Each call does a bounded amount of work. If that is not enough it sets `gave_up`, and its answer
    leaves out the nodes that it has not searched. Repeating the call ends with the full answer.
    """

    def __init__(self) -> None:
        self._markets = {"": _Market("")}
        self.gave_up = False

    def learn(self, pod: Pod) -> None:
        """Take note of an arrival. Called once for each pod."""
        self._market(pod.request).workload.learn(pod.request)

    def _market(self, request: Request) -> _Market:
        if (vendor := request.vendor) not in self._markets:
            self._markets[vendor] = _Market(vendor)
        return self._markets[vendor]

    def warm(self, books: Snapshot, names: Iterable[str]) -> None:
        """Bring these nodes' rows up to date, so that a later call does not have to."""
        if listed := list(names):
            for market in self._markets.values():
                market.table.candidates(books, listed)

    def choose(
        self, books: Snapshot, pod: Pod, nodes: Iterable[str], allowance: Allowance = UNLIMITED
    ) -> Placement | None:
        """The best of the nodes, or None if the pod fits none. Ties go to the first name.

        A node that would scatter a container over groups of cards comes last.
        """
        self.gave_up = False
        if not (names := list(nodes)):
            return None
        screen, searches = self._begin(books, pod, names, allowance)
        ranking = self._rank(books, screen, searches)
        scattered: list[Placement] = []
        for at in _best_first(names, screen.survivors, ranking.costs):
            position = screen.survivors.item(at)
            if searches.is_refused(position):
                continue
            waste = {each: cards[at].tolist() for each, cards in ranking.card_waste.items()}
            if (allocation := searches.allocate(position, waste)) is not None:
                found = Placement(ranking.costs.item(at), names[position], allocation)
                cards = screen.candidates.book(position).node.cards
                if pod.request.devices < 2 or not is_scattered(cards, allocation):
                    return found
                scattered.append(found)
            if searches.gave_up:
                break
        self.gave_up = searches.gave_up and not scattered
        return next(iter(scattered), None)

    def costs(
        self, books: Snapshot, pod: Pod, nodes: Iterable[str], allowance: Allowance = UNLIMITED
    ) -> dict[str, float]:
        """The nodes that fit. Lower is better."""
        self.gave_up = False
        if not (names := list(nodes)):
            return {}
        screen, searches = self._begin(books, pod, names, allowance)
        costs = self._rank(books, screen, searches).costs
        # The best are searched first, in case the work runs out.
        order = costs.argsort(kind="stable")
        order = order[self._confirm(screen, searches, order)]
        ranked = zip(screen.survivors[order].tolist(), costs[order].tolist(), strict=True)
        return {names[at]: cost for at, cost in ranked}

    def fitting(
        self, books: Snapshot, pod: Pod, nodes: Iterable[str], allowance: Allowance = UNLIMITED
    ) -> list[str]:
        """The nodes that fit, in the order given."""
        self.gave_up = False
        names = list(nodes)
        if len(names) * max(1, len(pod.request.asks)) <= FEW_COUNTS:
            counted = [fits_by_count(books.book(name), pod.request, allowance) for name in names]
            if None not in counted:
                return list(compress(names, counted))
        screen, searches = self._begin(books, pod, names, allowance)
        fits = self._confirm(screen, searches, np.arange(len(screen.survivors)))
        return [names[at] for at in screen.survivors[fits].tolist()]

    def refusals(
        self, books: Snapshot, pod: Pod, nodes: Iterable[str], allowance: Allowance = UNLIMITED
    ) -> dict[str, Refusal]:
        """The nodes that do not fit."""
        self.gave_up = False
        if not pod.request.asks or not (names := list(nodes)):
            return {}
        screen, searches = self._begin(books, pod, names, allowance)
        found = screen.refusals()
        for at, refusal in searches.settle(screen.survivors[~screen.certain()].tolist()).items():
            found[at] = refusal
        self.gave_up = searches.gave_up
        return {name: refusal for name, refusal in zip(names, found, strict=True) if refusal}

    def _begin(
        self, books: Snapshot, pod: Pod, names: list[str], allowance: Allowance
    ) -> tuple[Screen, Searches]:
        market = self._market(pod.request)
        screen = Screen(market.table.candidates(books, names), pod.request, allowance)
        return screen, Searches(market.memo, screen)

    def _confirm(self, screen: Screen, searches: Searches, order: Array) -> Array:
        """For the survivors in this order, whether each is known to fit."""
        fits: Array = screen.certain()[order]
        doubtful = screen.survivors[order][~fits].tolist()
        found = searches.settle(doubtful)
        fits[~fits] = [at in found and found[at] is None for at in doubtful]
        self.gave_up = searches.gave_up
        return fits

    def _rank(self, books: Snapshot, screen: Screen, searches: Searches) -> _Ranking:
        if not len(screen.survivors):
            return _Ranking(np.zeros(0), {})
        policy = screen.request.policy.node
        if policy is NodePolicy.LEAST_WASTE:
            market = self._market(screen.request)
            mix, kinds = market.workload.mix, screen.candidates.kinds
            if market.outlooks.renew(mix, kinds):
                searches.work_left = WORK_AFTER_A_FORECAST
                if screen.candidates.affords(SMALL_CALL) > len(screen.request.asks):
                    market.outlooks.renew(mix, kinds)
            vendor, models = screen.request.vendor, screen.candidates.models(screen.survivors)
            cluster = {card: n for card, n in books.tree.cards.items() if card.vendor == vendor}
            pool = sum(count for card, count in cluster.items() if card.model in models)
            unsure = doubt(mix.evidence, sum(cluster.values()), pool)
            costs, cards = expected_waste(screen, market.outlooks.of(mix, kinds), unsure)
        else:
            loads = screen.candidates.only(screen.survivors).loads()
            costs, cards = loads if policy is NodePolicy.SPREAD else -loads, {}
        return _Ranking(np.rint(costs / TIE) * TIE, cards)


def _best_first(names: list[str], positions: Array, costs: Array) -> Iterator[int]:
    """Places in the ranking."""
    if not len(positions):
        return
    # The first nearly always fits, so the others are sorted only when they are needed.
    tied = (costs == costs[costs.argmin()]).nonzero()[0]
    tied_names = [names[at] for at in positions[tied].tolist()]
    yield tied.item(tied_names.index(min(tied_names)))
    ranked_names = [names[at] for at in positions.tolist()]
    by_name = np.array(sorted(range(len(positions)), key=ranked_names.__getitem__))
    yield from by_name[costs[by_name].argsort(kind="stable")].tolist()[1:]
