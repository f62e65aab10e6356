"""What has been asked for lately, which is the best guess at what will be asked for next."""

import heapq
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hami_operator.model.cards import WHOLE, Card
from hami_operator.model.requests import Ask, Request, Role, Selector
from hami_operator.placement.table import Array

HALF_LIFE = 1500
"""Counted in arrivals and not in time, because a quiet weekend does not change the workload."""
FORGOTTEN = 0.05
MOST_SHAPES = 512
GROWTH, MOST_FRESH = 0.25, 500
"""The mix is renewed when arrivals have grown by this part, or by this many."""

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

    def size(ask: Ask) -> float:
        return ask.cards * max(ask.memory_on(_ORDINARY) / _ORDINARY.memory, ask.cores / WHOLE)

    lasting = [ask for ask in request.asks if ask.container.role is not Role.INIT]
    largest = max(request.asks, key=size)
    return [largest] if size(largest) > sum(map(size, lasting)) else lasting


class Mix:
    """Shapes and their weights, as arrays with one entry for each shape."""

    def __init__(self, weights: Mapping[Shape, float]) -> None:
        fields = np.array([shape[:-1] for shape in weights], float).reshape(-1, 7).T
        self.cards, self._memory, self._percent, self._cores, alone = fields[:5]
        self.alone = alone > 0
        self.host = fields[5:]
        """CPU and RAM."""
        self.weight = np.array(list(weights.values()), float)
        self._selectors = [shape.selector for shape in weights]

    def parts(self, card: Card) -> tuple[Array, Array]:
        """The part of the card's memory and of its cores that each shape takes."""
        memory = np.where(self._memory, self._memory / max(1, card.memory), self._percent / WHOLE)
        return memory, self._cores / max(1, card.cores)

    def share(self, card: Card) -> Array:
        """The part of the card that each shape denies to others. Above 1, it does not fit."""
        share: Array = np.maximum(np.maximum(*self.parts(card)), self.alone)
        return share

    def accepts(self, card: Card) -> Array:
        accepted = {selector: selector.accepts_kind(card) for selector in set(self._selectors)}
        selected = np.array([accepted[selector] for selector in self._selectors], bool)
        selected &= self.share(card) <= 1
        return selected


class Workload:
    def __init__(self) -> None:
        self._weights: dict[Shape, float] = {}
        self._fresh: Counter[Shape] = Counter()
        self._seen = self._unmixed = 0
        self._mix: Mix | None = None

    def learn(self, request: Request) -> None:
        asks = dominant_asks(request)
        if not asks:
            return
        cards = sum(ask.cards for ask in asks)
        selector = request.selector
        if selector.names_cards:
            selector = selector._replace(uuids=(), banned_uuids=())
        for ask in asks:
            alone = request.wants_alone(ask)
            host = request.cpu * ask.cards // cards, request.ram * ask.cards // cards
            shape = Shape(ask.cards, ask.memory, ask.percent, ask.cores, alone, *host, selector)
            self._fresh[shape] += 1
        self._seen += 1
        self._unmixed += 1
        if self._unmixed >= min(GROWTH * self._seen, MOST_FRESH):
            self._fade()

    @property
    def mix(self) -> Mix:
        """The same object until enough has arrived to be worth new tables."""
        if self._mix is None:
            self._mix = Mix(self._weights)
        return self._mix

    def _fade(self) -> None:
        left = 0.5 ** (self._unmixed / HALF_LIFE)
        weights = {shape: weight * left for shape, weight in self._weights.items()}
        for shape, count in self._fresh.items():
            weights[shape] = weights.get(shape, 0) + count
        kept = (item for item in weights.items() if item[1] > FORGOTTEN)
        self._weights = dict(heapq.nlargest(MOST_SHAPES, kept, key=lambda item: item[1]))
        self._fresh.clear()
        self._unmixed, self._mix = 0, None
