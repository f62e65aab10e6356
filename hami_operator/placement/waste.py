"""`least-waste`: how much more GPU a node is expected to waste in the end if it takes a pod.

The unit is one card. Four things are lost: holes that no shape fills, cards stranded without CPU
or RAM, room for pods of several cards, and kinds of card that other pods cannot do without.
Scarcity is judged among the offered nodes, so no decision looks at the whole cluster.
"""

from typing import Any, NamedTuple

import numpy as np

from hami_operator.model.requests import Ask, CardPolicy, Container, Request
from hami_operator.placement.forecast import (
    CORE_STEPS,
    EPSILON,
    GPU_STEPS,
    HOST_STEPS,
    MEMORY_STEPS,
    REACH,
)
from hami_operator.placement.offers import Array, Grid, Offer
from hami_operator.placement.outlook import Outlook
from hami_operator.placement.screen import passing_cards, wants_it_alone
from hami_operator.placement.workload import dominant_asks

GANG_PRICE = 0.04
"""For each card of a gang's place, when such places are scarce."""
KIND_PRICE = 0.3
"""For a card of a scarce kind."""
CAPACITY_PRICE = 0.3
"""For each card's worth of pods that a card holds."""
UNSEEN_GANGS = 8.0
"""Cards' worth of imagined pods that need an untouched node. Real demand drowns them out."""
TIDINESS = 1e-4
"""Where nothing else differs, fuller cards and nodes go first."""
NO_ROOM = 100.0
"""For a container that found no card beside the pod's earlier ones. The search may find one."""


class Waste(NamedTuple):
    nodes: Array
    cards: dict[Container, Array]


def expected_waste(offer: Offer, columns: Array, request: Request, outlook: Outlook) -> Waste:
    """For the states in these columns, all of which have passed the screen."""
    grid = offer.grid.only(columns)
    trial = _Trial(grid, request, outlook, _kind_prices(offer, outlook))
    usable = trial.usable.sum(0)
    asks = dominant_asks(request)
    for ask in asks:
        trial.place(ask, last=ask is asks[-1])
    host = np.maximum(0, grid.host - np.array([[request.cpu], [request.ram]], float))
    stranded = _stranded(
        grid, outlook, np.array([usable, usable - trial.used_up]), np.array([grid.host, host])
    )
    waste = trial.waste + stranded[1] - stranded[0]
    if trial.opened.any() or not asks:
        waste += _gangs_lost(offer, columns, outlook, grid.idle - trial.opened, host)
    elif len(outlook.gang_cards) and grid.idle.max() > 1:
        waste += _gangs_lost(offer, columns, outlook, grid.idle, host)
    if not asks:
        # It gains nothing by being among cards, so it is best on a node that has none to use.
        return Waste(np.maximum(waste, 0) + TIDINESS * usable, {})
    waste += _untouched_price(offer, outlook) * (grid.idle == grid.cards) * (grid.cards - 1)
    return Waste(waste + TIDINESS * grid.idle, trial.cards)


class _Trial:
    """Puts the pod's containers on every node at once, each on the cards that it likes best."""

    def __init__(self, grid: Grid, request: Request, outlook: Outlook, prices: list[float]) -> None:
        self.grid, self.request, self.outlook, self.prices = grid, request, outlook, prices
        self._memory_steps = grid.by_card(MEMORY_STEPS / (c.memory or 1) for c in grid.kinds)
        self._core_steps = grid.by_card(CORE_STEPS / (c.cores or 0.5) for c in grid.kinds)
        self._table = grid.by_card(place * outlook.fill[0].size for place in outlook.table)
        self._slot_worth = grid.by_card(outlook.slot_worth)
        self.usable = np.where(
            grid.sharers == 0, grid.room > 0, self._fill(grid.room, grid.cores, grid.slots)
        )
        self.waste, self.used_up, self.opened = np.zeros((3, len(grid.idle)))
        self.cards: dict[Container, Array] = {}

    def place(self, ask: Ask, last: bool) -> None:
        grid, alone = self.grid, wants_it_alone(ask, self.request)
        memory = grid.by_card(float(ask.memory_on(card)) for card in grid.kinds)
        room, cores = grid.room - memory, grid.cores - ask.cores
        after = 0.0 if alone else self._fill(room, cores, grid.slots - 1)
        used_up = self.usable - after
        waste = used_up + grid.by_card(self._offsets(ask, alone))
        waste += room * (self._memory_steps * (TIDINESS / MEMORY_STEPS))
        passing = passing_cards(grid, ask, self.request)
        waste = self.cards[ask.container] = np.where(passing, waste, NO_ROOM)

        rank = self._rank(waste, passing, room, cores)
        best = rank.argmin(0)[None] if ask.cards == 1 else rank.argsort(0, "stable")[: ask.cards]
        cells = best * len(grid.idle) + np.arange(len(grid.idle))
        self.waste += waste.take(cells).sum(0)
        self.used_up += used_up.take(cells).sum(0)
        self.opened += (passing & (grid.sharers == 0)).take(cells).sum(0)
        if not last:
            chosen = np.zeros(waste.shape, bool)
            chosen.put(cells, True)
            np.copyto(self.usable, after, where=chosen)
            np.copyto(grid.cores, cores, where=chosen)
            grid.slots -= chosen
            grid.sharers += chosen
            np.copyto(grid.room, np.where(alone | (grid.slots <= 0), -1, room), where=chosen)

    def _fill(self, room: Array, cores: Array, slots: Array) -> Array:
        rows = (room * self._memory_steps + EPSILON).astype(np.intp)
        columns = (cores * self._core_steps + EPSILON).astype(np.intp)
        fill = self.outlook.fill.take(rows * (CORE_STEPS + 1) + columns + self._table, mode="clip")
        result: Array = np.minimum(fill, slots * self._slot_worth) * ((room > 0) & (cores > 0))
        return result

    def _offsets(self, ask: Ask, alone: bool) -> list[float]:
        """For each kind: the price of what the container takes, less what it puts to use."""
        offsets = []
        for card, weight, price in zip(
            self.grid.kinds, self.outlook.memory_worth, self.prices, strict=True
        ):
            memory, cores = ask.memory_on(card) / (card.memory or 1), ask.cores / (card.cores or 1)
            worth = 1.0 if alone or memory >= 1 else weight * memory + (1 - weight) * cores
            offsets.append(worth * (price - 1))
        return offsets

    def _rank(self, waste: Array, passing: Array, room: Array, cores: Array) -> Array:
        """The order of cards under the pod's own card policy, as far as scores decide it."""
        policy, grid = self.request.policy, self.grid
        scores = [key for key in policy.card_order if key is not CardPolicy.NUMA]
        if not scores:
            return waste
        free = (
            policy.weights.slots * (grid.slots - 1) / np.maximum(1, grid.slots + grid.sharers)
            + policy.weights.cores * cores * self._core_steps / CORE_STEPS
            + policy.weights.memory * room * self._memory_steps / MEMORY_STEPS
        )
        return np.where(passing, free if scores[0] is CardPolicy.BINPACK else -free, np.inf)


def _stranded(grid: Grid, outlook: Outlook, usable: Array, host: Array) -> Array:
    """Interpolates the tables for each row of `usable`, and adds CPU's share to RAM's."""
    kind, width = grid.kind[0], HOST_STEPS + 1
    usable = np.maximum(usable, 0)[:, None]
    across = host / outlook.host_step.take(kind, 1)
    scale: Any = 1.0
    if len(grid.kind) > REACH:
        # A larger node is read as several small ones with the same proportions.
        scale = np.maximum(1, usable / REACH)
        usable, across = usable / scale, across / scale
    down = np.minimum(usable * GPU_STEPS, REACH * GPU_STEPS - 1e-6)
    across = np.minimum(across, HOST_STEPS - 1e-6)
    row, column = down.astype(np.intp), across.astype(np.intp)
    tables = 2 * np.take(outlook.table, kind) + np.array([[0], [1]])
    cell = tables * outlook.stranded[0, 0].size + row * width + column
    flat = outlook.stranded.ravel()
    across -= column
    upper, lower = flat.take(cell), flat[width:].take(cell)
    upper += (flat[1:].take(cell) - upper) * across
    lower += (flat[width + 1 :].take(cell) - lower) * across
    total: Array = ((upper + (lower - upper) * (down - row)) * scale).sum(1)
    return total


def _gangs_lost(offer: Offer, columns: Array, outlook: Outlook, idle: Array, host: Array) -> Any:
    grid, cards = offer.grid, outlook.gang_cards
    roomy = (grid.idle > 1).nonzero()[0]
    if not len(cards) or not len(roomy):
        return 0.0
    before = _gang_places(outlook, grid.idle[roomy], grid.host[:, roomy])
    before *= outlook.gang_accepts[:, grid.kind[0, roomy]]
    supply = 1 + cards * np.einsum("ij,j->i", before, offer.counts[roomy])
    scarcity = outlook.gang_demand * (grid.idle * offer.counts).sum() / supply
    price = GANG_PRICE * cards * np.minimum(1, scarcity)
    # Only the states that have such places can lose them.
    at = (grid.idle[columns] > 1).nonzero()[0]
    before = before[:, roomy.searchsorted(columns[at])]
    after = np.minimum(before, _gang_places(outlook, idle[at], host[:, at]))
    lost = np.zeros(len(columns))
    lost[at] = np.einsum("i,ij->j", price, before - after)
    return lost


def _gang_places(outlook: Outlook, idle: Array, host: Array) -> Array:
    by_host = host[:, None] / outlook.gang_host[:, :, None]
    places: Array = np.minimum(idle / outlook.gang_cards[:, None], np.minimum(*by_host))
    return np.floor(places, out=places)


def _untouched_price(offer: Offer, outlook: Outlook) -> float:
    idle = offer.grid.idle * offer.counts
    supply = 1 + idle[offer.grid.idle == offer.grid.cards].sum()
    demand = UNSEEN_GANGS / (UNSEEN_GANGS + outlook.seen)
    return GANG_PRICE * min(1.0, float(demand * idle.sum() / supply))


def _kind_prices(offer: Offer, outlook: Outlook) -> list[float]:
    grid, prices = offer.grid, CAPACITY_PRICE * outlook.capacity
    if len(outlook.choices):
        cards = ((grid.sharers == 0) & (grid.room > 0)) * offer.counts
        idle = np.bincount(grid.kind.ravel(), cards.ravel(), len(grid.kinds))
        pressure = outlook.choice_demand * idle.sum() / (1 + (outlook.choices * idle).sum(1))
        prices = prices + KIND_PRICE * np.minimum(1, (outlook.choices.T * pressure).sum(1))
    listed: list[float] = prices.tolist()
    return listed
