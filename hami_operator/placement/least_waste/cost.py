"""The package's formula, evaluated on all candidates at once.

Scarcity is judged among the candidates, so no decision looks at the whole cluster.
"""

from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from hami_operator.model.requests import Ask, CardPolicy, Container
from hami_operator.placement.least_waste import cells
from hami_operator.placement.least_waste.forecast import GPU_STEPS, HOST_STEPS, REACH, TIDINESS
from hami_operator.placement.least_waste.outlook import Outlook
from hami_operator.placement.least_waste.workload import dominant_asks, largest
from hami_operator.placement.screen import Screen, passing_cards
from hami_operator.placement.table import Array, Candidates, OfCard, OfNode

BLOCK_PRICE = 0.05
"""The price of each card of a block, when blocks are scarce."""
LAST_BLOCK_PRICE, FEW_BLOCKS = 0.15, 12
"""Added when few blocks are left, because then chance alone may use them up."""
WHOLE_PRICE, SCATTERED = 0.1, 0.02
"""For each further card of an unused node. It sets in once this part of the cards is scattered."""
KIND_PRICE, KIND_PRICE_PER_DOUBT = 0.3, 3
"""The price of a card of a scarce kind. A pod that insists on a model is no guess."""
CAPACITY_PRICE = 0.3
"""The price of a card that holds as many pods as the average card does."""
SLACK_PER_MILLICORE, MOST_MILLICORES = 1 / 160_000, 1_000_000
"""Free CPU mostly parts nodes with equally many idle cards. A node may not say what it has."""
NO_ROOM = 1000.0
"""The cost if the pod's earlier containers left one no card. `fit` may still find a way."""
MOST_WORK = 150_000
"""In tries of one card. If a pod needs more, nodes are ranked by its largest containers alone."""

_TABLE_ENDS = np.array([HOST_STEPS, HOST_STEPS, REACH * GPU_STEPS])[:, None, None] - 1e-6


class Waste(NamedTuple):
    nodes: Array
    cards: dict[Container, Array]


def expected_waste(screen: Screen, outlook: Outlook, doubt: float) -> Waste:
    """The cost on each node that passed the screen."""
    request, fitting = screen.request, screen.survivors
    some = screen.candidates.only(fitting)
    trial = _Trial(screen, some, outlook, doubt)
    usable = trial.usable.dot(_ones(trial.usable.shape[1]))
    asks = largest(dominant_asks(request), some.affords(MOST_WORK))
    for ask in asks:
        trial.place(ask, last=ask is asks[-1])

    # CPU, RAM and a count of cards, each before and after.
    amounts = np.empty((3, 2, len(fitting)))
    amounts[:, 0] = amounts[:, 1] = some.nodes[: OfNode.IDLE_CARDS + 1]
    amounts[0, 1] -= request.cpu
    amounts[1, 1] -= request.ram
    amounts[2, 1] -= trial.opened
    np.maximum(amounts, 0, out=amounts)
    waste = trial.waste + _blocks_lost(some, outlook, amounts)
    amounts[2, 0], amounts[2, 1] = usable, np.maximum(usable - trial.used_up, 0)
    waste += _newly_stranded(some, outlook, amounts)
    if not asks:
        # A pod without GPUs can only do harm, so it prefers a node with no usable card.
        return Waste(np.maximum(waste, 0) + TIDINESS * usable, {})
    idle, cpu = some.nodes[OfNode.IDLE_CARDS], some.nodes[OfNode.CPU]
    slack = idle * _sizes(some) + SLACK_PER_MILLICORE * np.minimum(cpu, MOST_MILLICORES)
    waste += _breaking(some, screen.candidates)
    return Waste(waste + doubt * slack + TIDINESS * idle, trial.cards)


def _breaking(some: Candidates, offered: Candidates) -> Any:
    """The forecast gains from a choice of opened nodes, and would open them all for a trifle."""
    idle, cards = some.nodes[OfNode.IDLE_CARDS], some.nodes[OfNode.CARDS]
    whole = idle == cards
    scattered = (idle.sum() - idle.dot(whole)) / max(1, offered.nodes[OfNode.CARDS].sum())
    price = WHOLE_PRICE * min(1, max(0, scattered / SCATTERED - 1))
    return price * whole * (cards - 1) if price else 0.0


def _sizes(candidates: Candidates) -> Any:
    """Each node's card memory over the smallest, so that the tightest fit spares large cards."""
    sizes = {card.memory for card in candidates.kinds if card.memory}
    if len(sizes) < 2:
        return 1
    return candidates.by_node(np.array([card.memory for card in candidates.kinds]) / min(sizes))


class _Trial:
    """Puts the pod's containers on every node at once, each on the cards that it likes best."""

    def __init__(
        self, screen: Screen, candidates: Candidates, outlook: Outlook, doubt: float
    ) -> None:
        self.screen, self.candidates, self.outlook = screen, candidates, outlook
        self.request, self.doubt = screen.request, doubt
        self.prices = _kind_prices(screen.candidates, outlook, doubt)
        self.cells = candidates.cards(OfCard.CELL)
        if any(outlook.fill_starts):
            self.cells += candidates.by_card(outlook.fill_starts)
        self.usable: Array = outlook.fill.take(self.cells)
        self.waste: Any = 0.0
        self.used_up: Any = 0.0
        self.opened: Any = 0
        self.cards: dict[Container, Array] = {}

    @cached_property
    def room(self) -> Array:
        return self.screen.room.take(self.screen.survivors, 0)

    @cached_property
    def cores(self) -> Array:
        return self.candidates.cards(OfCard.CORES)

    def place(self, ask: Ask, last: bool) -> None:
        candidates, alone = self.candidates, self.request.wants_alone(ask)
        if not self.cards and ask in self.screen.cards:
            passing = self.screen.cards[ask].take(self.screen.survivors, 0)
        else:
            passing = passing_cards(candidates, self.room, self.cores, ask, self.request)
        used_up, moved = self.usable, 0
        if not alone:
            strides = [
                cells.stride(card, ask.memory_on(card), ask.cores_on(card))
                for card in candidates.kinds
            ]
            moved = self.cells - candidates.by_card(strides)
            used_up = used_up - self.outlook.fill.take(moved, mode="clip")
        # Only an idle card is expected to be put to full use.
        idle = self.usable > 1
        waste = used_up + candidates.by_card(self._offsets(ask, alone))
        if candidates.cut:
            self.outlook.places.correct(waste, candidates, ask, passing, self.prices)
        waste += self.doubt * idle
        np.putmask(waste, ~passing, NO_ROOM)
        self.cards[ask.container] = waste

        rank, starts = self._rank(ask, waste, passing), np.arange(0, waste.size, waste.shape[1])
        if ask.cards == 1:
            chosen = rank.argmin(1) + starts
        else:
            chosen = rank.argsort(1, "stable")[:, : ask.cards].T + starts
        self.waste += _total(waste.take(chosen))
        self.used_up += _total(used_up.take(chosen))
        self.opened += _total(idle.take(chosen))
        if not last:
            taken = np.zeros(waste.shape, bool)
            taken.put(chosen, True)
            taken &= passing
            needs = candidates.by_card(
                [min(ask.memory_on(card), card.memory) for card in candidates.kinds]
            )
            self.room = np.where(taken, -1 if alone else self.room - needs, self.room)
            self.cores = self.cores - taken * ask.cores
            self.cells = np.where(taken, moved, self.cells)
            self.usable = self.usable - taken * used_up

    def _offsets(self, ask: Ask, alone: bool) -> list[float]:
        """For each kind: the price of what the container takes, less what it puts to use."""
        offsets = []
        for card, weight, price in zip(
            self.candidates.kinds, self.outlook.memory_worth, self.prices, strict=True
        ):
            memory, cores = ask.memory_on(card) / (card.memory or 1), ask.cores / (card.cores or 1)
            worth = 1.0 if alone or memory >= 1 else weight * memory + (1 - weight) * cores
            offsets.append(worth * (price - 1))
        return offsets

    def _rank(self, ask: Ask, waste: Array, passing: Array) -> Array:
        """The order of cards under the pod's own card policy, as far as scores decide it."""
        candidates, policy = self.candidates, self.request.policy
        scores = policy.cards and [key for key in policy.card_order if key is not CardPolicy.NUMA]
        if not scores:
            return waste
        needs = candidates.by_card([float(ask.memory_on(card)) for card in candidates.kinds])
        slots, cores, memory = (
            candidates.by_card([weight / (getattr(card, field) or 1) for card in candidates.kinds])
            for field, weight in policy.weights._asdict().items()
        )
        free = slots * (candidates.cards(OfCard.SLOTS) - 1)
        free += cores * (self.cores - ask.cores) + memory * (self.room - needs)
        return np.where(passing, free if scores[0] is CardPolicy.BINPACK else -free, np.inf)


@cache
def _ones(size: int) -> Array:
    return np.ones(size)


def _total(by_choice: Array) -> Any:
    return by_choice if by_choice.ndim == 1 else by_choice.sum(0)


def _newly_stranded(candidates: Candidates, outlook: Outlook, amounts: Array) -> Any:
    """Interpolates the tables for CPU and for RAM at the node's usable GPU, before and after."""
    scale: Any = None
    if candidates.table.shape[2] > REACH:
        # A larger node is read as several small ones with the same proportions.
        scale = np.maximum(1, amounts[2] / REACH)
        amounts = amounts / scale
    steps = np.minimum(amounts * candidates.by_node(outlook.stranding_steps), _TABLE_ENDS)
    whole = np.floor(steps)
    steps -= whole
    cell = whole[2] * (HOST_STEPS + 1) + whole[:2] + candidates.by_node(outlook.stranding_starts)
    corners = outlook.stranding.take(cell.astype(np.intp), 0)
    here, across, down, both = corners.transpose(3, 0, 1, 2).astype(float, "C")
    by_resource = here + across * steps[:2] + (down + both * steps[:2]) * steps[2]
    stranded = by_resource[0] + by_resource[1]
    if scale is not None:
        stranded *= scale
    return stranded[1] - stranded[0]


def _blocks_lost(candidates: Candidates, outlook: Outlook, amounts: Array) -> Any:
    """Blocks are worth more as they grow scarcer than their part of the demand."""
    if not outlook.blocks or (idle := float(amounts[2, 0].sum())) < 2:
        return 0.0
    cpu, ram, cards = outlook.blocks_per_unit
    blocks = amounts[0] * cpu
    np.minimum(blocks, amounts[1] * ram, out=blocks)
    np.minimum(blocks, amounts[2] * cards, out=blocks)
    np.floor(blocks, out=blocks)
    if outlook.block_accepts is not None:
        blocks *= candidates.by_node(outlook.block_accepts)
    before = blocks[:, 0]
    prices = [
        size
        * min(1, demand * idle / (1 + size * count))
        * (BLOCK_PRICE + LAST_BLOCK_PRICE / (1 + count / FEW_BLOCKS))
        for (size, demand), count in zip(outlook.blocks, before.sum(1).tolist(), strict=True)
    ]
    return np.array(prices).dot(before - blocks[:, 1])


def _kind_prices(candidates: Candidates, outlook: Outlook, doubt: float) -> list[float]:
    if not len(outlook.choices):
        return [CAPACITY_PRICE * each for each in outlook.capacity]
    kinds = candidates.nodes[OfNode.KIND].astype(np.intp)
    idle = np.bincount(kinds, candidates.nodes[OfNode.IDLE_CARDS], len(candidates.kinds))
    # A set of kinds is scarce if many pods are confined to it and few idle cards are in it.
    within = outlook.choices @ idle
    pressure = outlook.choice_demand * (idle.sum() - within) / (1 + within)
    price = KIND_PRICE + KIND_PRICE_PER_DOUBT * doubt
    return [
        CAPACITY_PRICE * capacity + price * min(1, each)
        for capacity, each in zip(
            outlook.capacity, (pressure @ outlook.choices).tolist(), strict=True
        )
    ]
