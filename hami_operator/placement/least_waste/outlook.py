"""What the workload means for the cluster's kinds of card, kept up to date a little at a time."""

import math
from collections.abc import Sequence

import numpy as np

from hami_operator.model.cards import Card
from hami_operator.placement.least_waste.forecast import EPSILON, GPU_STEPS, Forecast, forecast
from hami_operator.placement.least_waste.workload import Mix
from hami_operator.placement.table import Array

BUILDS_PER_CALL = 2
"""Other sizes keep their older forecast, or borrow the nearest, until a later call."""
MOST_SIZES = 32

BLOCK_SIZES = (2, 4, 8)
UNSEEN_BLOCKS = 2.0
"""Cards' worth of imagined demand for each of these sizes, until real demand drowns it out."""
DROWNED_OUT = 200
MOST_BLOCKS = 6


class Outlook:
    """Its lists, and the last axis of most arrays, have one entry for each kind of card."""

    def __init__(self, mix: Mix, kinds: Sequence[Card], forecasts: Sequence[Forecast]) -> None:
        self._join(forecasts)
        accepts = np.stack([mix.accepts(card) for card in kinds], 1)
        shares = np.stack([mix.share(card) for card in kinds], 1) * accepts
        share = shares.sum(1) / np.maximum(1, accepts.sum(1))
        demand = mix.weight * mix.cards * share
        self._find_blocks(mix, accepts, demand * (share > 0.5), demand.sum())

        weight = (mix.weight * mix.cards * (accepts.sum(1) > 1))[:, None] * accepts
        usual, own = (weight * share[:, None]).sum(0), (weight * shares).sum(0)
        self.capacity: list[float] = ((usual + EPSILON) / (own + EPSILON)).tolist()
        """How many pods a card of each kind holds, relative to the other kinds."""

        anywhere = accepts.all(1)
        choosy: dict[tuple[bool, ...], float] = {}
        for accepted, part in zip(accepts[~anywhere].tolist(), demand[~anywhere], strict=True):
            choosy[tuple(accepted)] = choosy.get(tuple(accepted), 0) + part
        self.choices = np.array(list(choosy), float).reshape(-1, len(kinds))
        """Each set of kinds to which some shapes are confined."""
        self.choice_demand = np.array(list(choosy.values())) / (demand.sum() or 1)

    def _join(self, forecasts: Sequence[Forecast]) -> None:
        """All the kinds' tables go end to end, so that one look-up serves a mixed cluster."""
        tables = list({id(each): each for each in forecasts}.values())
        places = [list(map(id, tables)).index(id(each)) for each in forecasts]
        self.memory_worth = [each.memory_worth for each in forecasts]
        self.fill = np.concatenate([each.fill for each in tables])
        self.fill_starts = [place * len(tables[0].fill) for place in places]
        self.stranding = np.concatenate([each.stranding for each in tables])
        if len(tables) == 1:
            places, forecasts = places[:1], tables
        halves = 2.0 * np.array(places) + np.array([[[0]], [[1]]])
        self.stranding_starts = halves * (len(tables[0].stranding) // 2)
        steps = [(*(1 / each.host_step), GPU_STEPS) for each in forecasts]
        self.stranding_steps = np.array(steps).T[:, None]
        """How many steps of the table one unit of CPU, of RAM and of usable GPU makes."""

    def _find_blocks(self, mix: Mix, accepts: Array, demand: Array, total: float) -> None:
        """Shapes that need the same number of idle cards on one node share a size of block."""
        demands = dict.fromkeys(BLOCK_SIZES if total < DROWNED_OUT else (), UNSEEN_BLOCKS)
        total += sum(demands.values())
        for size in np.unique(mix.cards[(mix.cards > 1) & (demand > 0)]).tolist():
            demands[size] = demands.get(size, 0) + demand[mix.cards == size].sum()
        sizes = sorted(demands, key=demands.__getitem__)[-MOST_BLOCKS:]
        self.blocks = [(size, float(demands[size] / total)) for size in sizes]
        """Each size of block, with its part of all demand."""
        members = (mix.cards == np.array(sizes)[:, None]) * demand
        members /= np.array([demands[size] for size in sizes])[:, None]
        needs = np.maximum(1, [*(mix.host @ members.T), sizes])
        self.blocks_per_unit = tuple((1 + EPSILON) / needs[:, :, None, None])
        """How many blocks one unit of CPU, one of RAM and one idle card are enough for."""
        refused = members @ ~accepts
        self.block_accepts = (1 - refused)[:, None] if refused.any() else None


class Outlooks:
    def __init__(self) -> None:
        self._forecasts: dict[tuple[int, int], tuple[Mix, Forecast]] = {}
        self._current: tuple[Mix, tuple[Card, ...], Outlook] | None = None

    def of(self, mix: Mix, kinds: tuple[Card, ...]) -> Outlook:
        if self._current and self._current[:2] == (mix, kinds):
            return self._current[2]
        sizes = {(card.memory, card.cores): card for card in kinds}
        due = sorted((size for size in sizes if self._is_due(size, mix)), key=self._urgency)
        for size in due[:BUILDS_PER_CALL]:
            self._forecasts[size] = mix, forecast(mix, sizes[size])
        outlook = Outlook(mix, kinds, [self._nearest(card) for card in kinds])
        if len(due) <= BUILDS_PER_CALL:
            self._current = mix, kinds, outlook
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
