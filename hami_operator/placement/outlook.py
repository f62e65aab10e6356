"""What the workload means for the kinds of card on offer, kept up to date a little at a time."""

import math
from collections.abc import Sequence

import numpy as np

from hami_operator.model.cards import Card
from hami_operator.placement.forecast import Forecast, forecast
from hami_operator.placement.offers import Array
from hami_operator.placement.workload import Mix

BUILDS_PER_CALL = 2
"""Other sizes keep their older forecast, or borrow the nearest, until a later call."""
MOST_SIZES = 32
MOST_OUTLOOKS = 16
MOST_GANGS = 12


class Outlook:
    """Arrays whose first or last axis is in step with the kinds."""

    def __init__(self, mix: Mix, kinds: Sequence[Card], forecasts: Sequence[Forecast]) -> None:
        tables = list({id(each): each for each in forecasts}.values())
        places = {id(each): place for place, each in enumerate(tables)}
        self.table = [places[id(each)] for each in forecasts]
        """Each kind's place in `fill` and `stranded`."""
        self.fill = np.stack([each.fill for each in tables])
        self.stranded = np.stack([each.stranded for each in tables])
        self.host_step = np.stack([each.host_step for each in forecasts], 1)
        self.memory_worth = [each.memory_worth for each in forecasts]
        self.slot_worth = [each.slot_worth for each in forecasts]

        accepts = np.stack([mix.accepts(card) for card in kinds], 1)
        shares = np.stack([mix.share(card) for card in kinds], 1) * accepts
        share = shares.sum(1) / np.maximum(1, accepts.sum(1))
        demand = mix.weight * mix.cards * share
        self.seen = float(demand.sum())
        """The cards' worth of demand that all this rests on."""
        demand = demand / (self.seen or 1)

        anywhere = accepts.all(1)
        taken = (shares * (mix.weight * mix.cards * anywhere)[:, None]).sum(0)
        self.capacity: Array = taken.mean() / taken if taken.all() else np.ones(len(kinds))
        """How many pods a card of each kind holds, next to the others."""

        choosy: dict[tuple[bool, ...], float] = {}
        for accepted, part in zip(accepts[~anywhere].tolist(), demand[~anywhere], strict=True):
            choosy[tuple(accepted)] = choosy.get(tuple(accepted), 0) + part
        self.choices = np.array(list(choosy), float).reshape(-1, len(kinds))
        """Each set of kinds to which some shapes are confined."""
        self.choice_demand = np.array(list(choosy.values()))

        # A gang is a shape that needs several idle cards on one node.
        gangs = np.flatnonzero((mix.cards > 1) & (share > 0.5))
        gangs = gangs[np.argsort(-demand[gangs], kind="stable")[:MOST_GANGS]]
        self.gang_cards, self.gang_demand = mix.cards[gangs], demand[gangs]
        self.gang_host = np.maximum(mix.host[:, gangs], 1e-3)
        self.gang_accepts = accepts[gangs]


class Outlooks:
    def __init__(self) -> None:
        self._forecasts: dict[tuple[int, int], tuple[Mix, Forecast]] = {}
        self._outlooks: dict[tuple[Card, ...], Outlook] = {}
        self._mix: Mix | None = None

    def of(self, mix: Mix, kinds: tuple[Card, ...]) -> Outlook:
        if mix is not self._mix or len(self._outlooks) > MOST_OUTLOOKS:
            self._mix, self._outlooks = mix, {}
        if kinds in self._outlooks:
            return self._outlooks[kinds]
        sizes = {(card.memory, card.cores): card for card in kinds}
        due = sorted((size for size in sizes if self._is_due(size, mix)), key=self._urgency)
        for size in due[:BUILDS_PER_CALL]:
            self._forecasts[size] = mix, forecast(mix, sizes[size])
        outlook = Outlook(mix, kinds, [self._nearest(card) for card in kinds])
        if len(due) <= BUILDS_PER_CALL:
            self._outlooks[kinds] = outlook
        return outlook

    def _is_due(self, size: tuple[int, int], mix: Mix) -> bool:
        if size in self._forecasts:
            return self._forecasts[size][0] is not mix
        if len(self._forecasts) >= MOST_SIZES:
            self._forecasts = {key: old for key, old in self._forecasts.items() if old[0] is mix}
        return len(self._forecasts) < MOST_SIZES

    def _urgency(self, size: tuple[int, int]) -> tuple[bool, tuple[int, int]]:
        return size in self._forecasts, size

    def _nearest(self, card: Card) -> Forecast:
        size = min(self._forecasts, key=lambda size: math.dist(size, (card.memory, card.cores)))
        return self._forecasts[size][1]
