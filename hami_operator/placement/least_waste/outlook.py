"""What the workload means for the cluster's kinds of card, kept up to date a little at a time."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from hami_operator.model.cards import Card
from hami_operator.placement.least_waste.forecast import EPSILON, GPU_STEPS, Forecast, forecast
from hami_operator.placement.least_waste.places import PlaceWaste
from hami_operator.placement.least_waste.workload import Mix
from hami_operator.placement.table import Array

MOST_SIZES = 32
"""Further sizes of card borrow the forecast of the nearest."""

BLOCK_SIZES = (2, 4, 8)
UNSEEN_BLOCKS = 2.0
"""Cards' worth of imagined demand for each of these sizes, until real demand drowns it out."""
DROWNED_OUT = 200
MOST_BLOCKS = 6

_Size = tuple[int, int]
"""A card's memory and cores."""


class _Shelf:
    """All sizes' tables end to end, so that one look-up serves a mixed cluster."""

    def __init__(self) -> None:
        self.forecasts: dict[int, Forecast] = {}
        self.fill: Array = np.zeros(0)
        self.stranding: Array = np.zeros(0)

    def put(self, place: int, new: Forecast) -> None:
        if not self.forecasts:
            # The system gives these no memory until they are written to.
            self.fill = np.zeros((MOST_SIZES, *new.fill.shape))
            self.stranding = np.zeros((MOST_SIZES, *new.stranding.shape), new.stranding.dtype)
        self.fill[place], self.stranding[place] = new.fill, new.stranding
        self.forecasts[place] = new._replace(fill=self.fill[place], stranding=self.stranding[place])


class Outlook:
    """Its lists, and the last axis of most arrays, have one entry for each kind of card."""

    def __init__(self, mix: Mix, kinds: Sequence[Card], shelf: _Shelf, places: list[int]) -> None:
        self._locate(shelf, places)
        self.places = PlaceWaste(mix, tuple(kinds))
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

    def _locate(self, shelf: _Shelf, places: list[int]) -> None:
        forecasts = [shelf.forecasts[place] for place in places]
        self.memory_worth = [each.memory_worth for each in forecasts]
        self.fill, self.stranding = shelf.fill.ravel(), shelf.stranding.reshape(-1, 4)
        self.fill_starts = [place * shelf.fill.shape[1] for place in places]
        if len(set(places)) == 1:
            places, forecasts = places[:1], forecasts[:1]
        halves = 2.0 * np.array(places) + np.array([[[0]], [[1]]])
        self.stranding_starts = halves * (shelf.stranding.shape[1] // 2)
        steps = [(*(1 / each.host_step), GPU_STEPS) for each in forecasts]
        self.stranding_steps = np.array(steps).T[:, None]
        """How many steps of the table one unit of CPU, of RAM and of usable GPU makes."""

    def _find_blocks(self, mix: Mix, accepts: Array, demand: Array, total: float) -> None:
        """Shapes that need the same number of idle cards on one node share a size of block."""
        demands = dict.fromkeys(BLOCK_SIZES if total < DROWNED_OUT else (), UNSEEN_BLOCKS)
        total += sum(demands.values())
        for size in sorted(set(mix.cards[(mix.cards > 1) & (demand > 0)].tolist())):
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
        self._shelf = _Shelf()
        self._built: dict[_Size, tuple[Mix, int]] = {}
        """The mix that each size's forecast was made from, and its place on the shelf."""
        self._current: tuple[Mix, tuple[Card, ...], Outlook] | None = None
        self._complete = False

    def renew(self, mix: Mix, kinds: tuple[Card, ...]) -> bool:
        """Build one forecast if any is due, and say whether one was.

        Other sizes keep their older forecast, or borrow the nearest, until a later call.
        """
        if self._complete and self._current and self._current[:2] == (mix, kinds):
            return False
        sizes = {(card.memory, card.cores): card for card in kinds}
        stale = [size for size, (source, _) in self._built.items() if source is not mix]
        retired = [size for size in stale if size not in sizes]
        has_room = len(self._built) < MOST_SIZES
        missing = sorted(sizes.keys() - self._built.keys()) if has_room or retired else []
        due = missing + sorted(size for size in stale if size in sizes)
        self._complete = len(due) <= 1
        if not due:
            return False
        if (size := due[0]) in self._built:
            place = self._built[size][1]
        else:
            place = len(self._built) if has_room else self._built.pop(retired[0])[1]
        self._shelf.put(place, forecast(mix, sizes[size]))
        self._built[size], self._current = (mix, place), None
        return True

    def of(self, mix: Mix, kinds: tuple[Card, ...]) -> Outlook:
        """`renew` must have been called before."""
        if not self._current or self._current[:2] != (mix, kinds):
            places = [self._nearest(card) for card in kinds]
            self._current = mix, kinds, Outlook(mix, kinds, self._shelf, places)
        return self._current[2]

    def _nearest(self, card: Card) -> int:
        size = card.memory, card.cores
        if size not in self._built:
            size = min(self._built, key=partial(math.dist, size))
        return self._built[size][1]
