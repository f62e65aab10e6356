"""Choosing among nodes. CPU, RAM, taints and affinity are the caller's to check beforehand.

Arrays screen and rank all the offered nodes at once. `fit` has the last word on the winner.
"""

from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

import numpy as np

from hami_operator.model.allocations import Allocation
from hami_operator.model.books import NodeBook, Snapshot
from hami_operator.model.cards import Card
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Refusal
from hami_operator.model.requests import Container, NodePolicy, Request
from hami_operator.placement import screen
from hami_operator.placement.fit import fit, node_refusal
from hami_operator.placement.offers import Array, NodeTable, Offer, OfNode
from hami_operator.placement.outlook import Outlooks
from hami_operator.placement.quota import Allowance, allowance
from hami_operator.placement.waste import expected_waste
from hami_operator.placement.workload import Workload

MOST_VERDICTS = 10_000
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
        self._verdicts: dict[Hashable, Refusal | None] = {}
        """What the search said of requests that the screen cannot decide."""

    def learn(self, pod: Pod) -> None:
        """Take note of an arrival. Called once for each pod."""
        self._workload.learn(pod.request)

    def choose(self, books: Snapshot, pod: Pod, nodes: Iterable[str]) -> Placement | None:
        """The best of the nodes, or None if the pod fits none. Ties go to the first name."""
        if not (names := list(nodes)):
            return None
        request, left = pod.request, allowance(books, pod)
        offer = self._table.offer(books, names)
        ranking, doubtful = self._rank(offer, request, left), len(request.asks) > 1
        for name, at in _best_first(names, ranking):
            book = books.book(name)
            if doubtful and self._verdict(book, request, left):
                continue
            waste = {each: cards[at].tolist() for each, cards in ranking.card_waste.items()}
            result = fit(book, request, left, waste)
            if isinstance(result, Refusal) and waste:
                # A search that ran out of steps in this order may not in the plain one.
                result = fit(book, request, left)
            if not isinstance(result, Refusal):
                return Placement(ranking.costs.item(at), name, result)
            doubtful = True
        return None

    def costs(self, books: Snapshot, pod: Pod, nodes: Iterable[str]) -> dict[str, float]:
        """The nodes that fit. Lower is better."""
        if not (names := list(nodes)):
            return {}
        request, left = pod.request, allowance(books, pod)
        offer = self._table.offer(books, names)
        positions, costs, _ = self._rank(offer, request, left)
        found = zip([names[at] for at in positions.tolist()], costs.tolist(), strict=True)
        if not request.asks or screen.is_decisive(offer, request, left):
            return dict(found)
        return {
            name: cost for name, cost in found if not self._verdict(books.book(name), request, left)
        }

    def refusals(self, books: Snapshot, pod: Pod, nodes: Iterable[str]) -> dict[str, Refusal]:
        """The nodes that do not fit."""
        request, left = pod.request, allowance(books, pod)
        if not request.asks or not (names := list(nodes)):
            return {}
        if request.selector.names_cards:
            found = [self._verdict(books.book(name), request, left) for name in names]
        else:
            offer = self._table.offer(books, names)
            found = screen.refusals(offer, request, left)
            if screen.is_decisive(offer, request, left):
                undecided = (offer.nodes[OfNode.DEVICES] < 0).nonzero()[0].tolist()
            else:
                undecided = [at for at, refusal in enumerate(found) if refusal is None]
            for at in undecided:
                found[at] = self._verdict(books.book(names[at]), request, left)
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

    def _verdict(self, book: NodeBook, request: Request, left: Allowance) -> Refusal | None:
        """`fit`'s refusal. Nodes that differ only in their names share one search."""
        if refusal := node_refusal(book, request):
            return refusal
        selector, node = request.selector, book.node
        accepted = selector.names_cards and tuple(selector.accepts_uuid(c.uuid) for c in node.cards)
        cards = _nameless(node.cards)
        question = request.asks, selector, request.policy, left
        key = (question, cards, accepted, book.used, node.devices - book.devices)
        try:
            return self._verdicts[key]
        except KeyError:
            result = fit(book, request, left)
        if len(self._verdicts) >= MOST_VERDICTS:
            self._verdicts.clear()
        refusal = self._verdicts[key] = result if isinstance(result, Refusal) else None
        return refusal


def _nameless(cards: tuple[Card, ...]) -> tuple[Hashable, ...]:
    return tuple([_shared(card[2:]) for card in cards])


@lru_cache(maxsize=256)
def _shared(value: Hashable) -> Hashable:
    """One object for equal values, which keeps the verdicts small."""
    return value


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
