"""What has been asked for lately, which is the best guess at what will be asked for next."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from hami_operator.model.cards import WHOLE, Card
from hami_operator.model.requests import Ask, Container, Request, Role, Selector
from hami_operator.placement.table import Array

HALF_LIFE = 1500
"""Counted in arrivals and not in time, because a quiet weekend does not change the workload."""
FORGOTTEN = 0.05
MOST_SHAPES = 512
MOST_ENTRIES = 128
"""In all the lists of models that the mix tells apart. Each is held against every model."""
GROWTH, MOST_FRESH = 0.25, 500
"""The mix is renewed when arrivals have grown by this part, or by this many."""
REPLICA = 1 / 16
"""A pod of a known shape is probably a replica, and counts for this much evidence."""

_ORDINARY = Card("", 0, "", 24576)


class Shape(NamedTuple):
    """One container's request, with its part of the pod's CPU and RAM."""

    cards: int
    memory: int
    percent: int
    cores: int
    alone: bool
    cpu: int
    ram: int
    selector: Selector


def dominant_asks(request: Request) -> list[Ask]:
    """The containers that decide the pod's charge: all lasting ones, or one larger init."""
    if len(request.asks) < 2:
        return list(request.asks)
    lasting = [ask for ask in request.asks if ask.container.role is not Role.INIT]
    biggest = max(request.asks, key=_size)
    return [biggest] if _size(biggest) > sum(map(_size, lasting)) else lasting


def largest(asks: list[Ask], number: int) -> list[Ask]:
    """At most this many of the containers, in the order given."""
    if len(asks) <= number:
        return asks
    kept = heapq.nlargest(number, asks, key=_size)
    return [ask for ask in asks if ask in kept]


def _size(ask: Ask) -> float:
    return ask.cards * max(ask.memory_on(_ORDINARY) / _ORDINARY.memory, ask.cores / WHOLE)


class Mix:
    """Shapes and their weights, as arrays with one entry for each shape."""

    def __init__(self, weights: Mapping[Shape, float], evidence: float) -> None:
        self.evidence = evidence
        """How many independent arrivals it stands for."""
        fields = np.array([shape[:-1] for shape in weights], float).reshape(-1, 7).T
        self.cards, self._memory, self._percent, self._cores, alone = fields[:5]
        self.alone = alone > 0
        self.host = fields[5:]
        """CPU and RAM."""
        self.weight = np.array(list(weights.values()), float)
        self._selectors = _commonest_selectors(weights)
        places = {selector: at for at, selector in enumerate(self._selectors)}
        self._selector_of = np.array([places.get(shape.selector, 0) for shape in weights], np.intp)
        self._selected: dict[tuple[str, str], Array] = {}

    def parts(self, card: Card) -> tuple[Array, Array]:
        """The part of the card's memory and of its cores that each shape takes."""
        memory = np.where(self._memory, self._memory / max(1, card.memory), self._percent / WHOLE)
        return memory, self._cores / max(1, card.cores)

    def asks(self, card: Card) -> Iterator[tuple[Ask, float]]:
        """Each shape whose lists accept the card, and how many cards it has asked for."""
        sides = np.array([self._memory, self._percent, self._cores], int).T.tolist()
        for amounts, weight in zip(
            sides, self.weight * self.cards * self.accepts(card), strict=True
        ):
            yield Ask(Container("", 0), 1, *amounts), weight

    def share(self, card: Card) -> Array:
        """The part of the card that each shape denies to others. Above 1, it does not fit."""
        share: Array = np.maximum(np.maximum(*self.parts(card)), self.alone)
        return share

    def accepts(self, card: Card) -> Array:
        if (key := (card.model, card.mode)) not in self._selected:
            accepted = np.array([selector.accepts_kind(card) for selector in self._selectors])
            self._selected[key] = accepted[self._selector_of]
        selected: Array = self._selected[key] & (self.share(card) <= 1)
        return selected


def _commonest_selectors(weights: Mapping[Shape, float]) -> list[Selector]:
    """The first accepts every card, and stands in for those that are left out."""
    totals: dict[Selector, float] = {}
    for shape, weight in weights.items():
        totals[shape.selector] = totals.get(shape.selector, 0) + weight
    kept, entries = [Selector()], 0
    for selector in sorted(filter(any, totals), key=totals.__getitem__, reverse=True):
        if (entries := entries + sum(map(len, selector))) > MOST_ENTRIES:
            break
        kept.append(selector)
    return kept


class Workload:
    def __init__(self) -> None:
        self._weights: dict[Shape, float] = {}
        self._fresh: Counter[Shape] = Counter()
        self._seen = self._unmixed = 0
        self._evidence = self._mixed_evidence = 0.0
        self._mix: Mix | None = None

    def learn(self, request: Request) -> None:
        asks = dominant_asks(request)
        if not asks:
            return
        cards = sum(ask.cards for ask in asks)
        selector = request.selector
        if selector.names_cards:
            selector = selector._replace(uuids=(), banned_uuids=())
        if sum(map(len, selector)) > MOST_ENTRIES // 2:
            selector = Selector()
        for ask in asks:
            alone = request.wants_alone(ask)
            host = request.cpu * ask.cards // cards, int(request.ram) * ask.cards // cards
            shape = Shape(ask.cards, ask.memory, ask.percent, ask.cores, alone, *host, selector)
            self._fresh[shape] += 1
        self._evidence += REPLICA if shape in self._weights or self._fresh[shape] > 1 else 1
        self._seen += 1
        self._unmixed += 1
        due = self._unmixed >= min(GROWTH * self._seen, MOST_FRESH)
        if due or len(self._fresh) > 4 * MOST_SHAPES:
            self._fade()

    @property
    def mix(self) -> Mix:
        """The same object until enough has arrived to be worth new tables."""
        if self._mix is None:
            self._mix = Mix(self._weights, self._mixed_evidence)
        return self._mix

    def _fade(self) -> None:
        left = 0.5 ** (self._unmixed / HALF_LIFE)
        weights = {shape: weight * left for shape, weight in self._weights.items()}
        for shape, count in self._fresh.items():
            weights[shape] = weights.get(shape, 0) + count
        kept = (item for item in weights.items() if item[1] > FORGOTTEN)
        self._weights = dict(heapq.nlargest(MOST_SHAPES, kept, key=lambda item: item[1]))
        self._fresh.clear()
        self._unmixed, self._mix, self._mixed_evidence = 0, None, self._evidence
