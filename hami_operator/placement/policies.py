"""HAMi's policies for choosing among the cards of one node."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

from hami_operator.model.cards import Card, Usage
from hami_operator.model.nodes import Node
from hami_operator.model.requests import Ask, CardPolicy, Policy

MOST_SUBSETS = 1000
"""Beyond this many, well-linked sets of cards are grown greedily instead of all being tried."""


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

    def rank(index: int) -> list[float]:
        score, numa = load(index), -cards[index].numa
        values = {CardPolicy.BINPACK: -score, CardPolicy.SPREAD: score, CardPolicy.NUMA: numa}
        return [*(values[key] for key in keys), numa]

    if keys:
        return sorted(passing, key=rank)
    return sorted(passing, key=waste.__getitem__ if waste else lambda index: -load(index))


def numa_groups(cards: Sequence[Card], order: Sequence[int], size: int) -> list[list[int]]:
    """The NUMA nodes that have `size` of these cards, the one with the best card first."""
    groups: dict[int, list[int]] = {}
    for index in order:
        groups.setdefault(cards[index].numa, []).append(index)
    return [group for group in groups.values() if len(group) >= size]


def best_linked(node: Node, groups: Sequence[Sequence[int]], size: int) -> tuple[int, ...]:
    """The best connected cards of any one group. Ties go to the earliest.

    A single card needs no links, so it is the one that the others will miss least.
    """
    uuids = [card.uuid for card in node.cards]
    links = [
        [node.links.get((one, other), node.links.get((other, one), 0)) for other in uuids]
        for one in uuids
    ]
    if size == 1:
        passing = [index for group in groups for index in group]
        return (min(passing, key=lambda one: sum(links[one][i] for i in passing if i != one)),)
    subsets = (subset for group in groups for subset in _promising(group, size, links))
    return max(subsets, key=lambda cards: sum(links[a][b] for a, b in combinations(cards, 2)))


def _promising(
    group: Sequence[int], size: int, links: Sequence[Sequence[int]]
) -> Iterator[tuple[int, ...]]:
    if math.comb(len(group), size) <= MOST_SUBSETS:
        yield from combinations(group, size)
        return
    for seed in group:
        chosen, pull = [seed], {index: 0 for index in group if index != seed}
        while len(chosen) < size:
            pull = {index: score + links[chosen[-1]][index] for index, score in pull.items()}
            chosen.append(max(pull, key=pull.__getitem__))
            del pull[chosen[-1]]
        yield tuple(chosen)


def _part(used: int, total: int) -> float:
    return used / total if total else 0.0
