"""HAMi's policies for choosing among the cards of one node."""

from collections.abc import Sequence

from hami_operator.model.cards import Card, Usage
from hami_operator.model.requests import Ask, CardPolicy, Policy

_FACTORS = {CardPolicy.BINPACK: (-1, 0), CardPolicy.SPREAD: (1, 0), CardPolicy.NUMA: (0, -1)}


def card_order(
    cards: Sequence[Card],
    used: Sequence[Usage],
    passing: Sequence[int],
    ask: Ask,
    policy: Policy,
    waste: Sequence[float] | None,
) -> list[int]:
    """The passing cards' positions, the one to try first at the front. Ties go to the lowest."""
    keys, weights = policy.card_order, policy.weights

    def load(index: int) -> float:
        card, usage = cards[index], used[index]
        total = (
            weights.slots * _part(usage.slots + 1, card.slots)
            + weights.cores * _part(usage.cores + ask.cores, card.cores)
            + weights.memory * _part(usage.memory + ask.memory_on(card), card.memory)
        )
        # Equal sums must tie, or the next key in a list would be decided by rounding errors.
        return round(total, 9)

    # Each key is a factor for the load and a factor for the NUMA node.
    factors = [_FACTORS[key] for key in (*keys, CardPolicy.NUMA)]

    def rank(index: int) -> list[float]:
        score, numa = load(index), cards[index].numa
        return [by_load * score + by_numa * numa for by_load, by_numa in factors]

    if keys:
        return sorted(passing, key=rank)
    return sorted(passing, key=waste.__getitem__ if waste else lambda index: -load(index))


def numa_groups(cards: Sequence[Card], order: Sequence[int], size: int) -> list[list[int]]:
    """The NUMA nodes that have `size` of these cards, the one with the best card first."""
    groups: dict[int, list[int]] = {}
    for index in order:
        groups.setdefault(cards[index].numa, []).append(index)
    return [group for group in groups.values() if len(group) >= size]


def _part(used: int, total: int) -> float:
    return used / total if total else 0.0
