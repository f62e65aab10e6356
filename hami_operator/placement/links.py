"""The best connected cards of a node, for the policy `topology-aware`."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, combinations, compress

import numpy as np
from numpy.typing import NDArray

from hami_operator.model.nodes import Node

MOST_SUBSETS = 1000
"""Beyond this many, well-linked sets of cards are grown greedily instead of all being tried."""

Links = NDArray[np.float64]
"""How well each of a node's cards is connected to each other one, by position."""


def links_of(node: Node) -> Links:
    uuids, links = [card.uuid for card in node.cards], node.links
    return np.array(
        [[links.get((a, b), links.get((b, a), 0)) * (a != b) for b in uuids] for a in uuids], float
    )


def best_linked(links: Links, groups: Sequence[Sequence[int]], size: int) -> tuple[int, ...]:
    """The best connected cards of any one group. Ties go to the earliest.

    A single card needs no links, so it is the one that the others will miss least.
    """
    if size == 1:
        passing = [index for group in groups for index in group]
        return (passing[links.take(passing, 0).take(passing, 1).sum(1).argmin()],)
    best = []
    for group in groups:
        within = links.take(group, 0).take(group, 1)
        few = math.comb(len(group), size) <= MOST_SUBSETS
        subsets = _every_subset(len(group), size) if few else _grown_subsets(within, size)
        scores = np.einsum("ij,ij->i", subsets @ within, subsets)
        best.append((scores.max(), tuple(compress(group, subsets[scores.argmax()].tolist()))))
    return max(best, key=lambda each: each[0])[1]


@lru_cache(maxsize=256)
def _every_subset(cards: int, size: int) -> NDArray[np.float64]:
    """A row for each subset, with 1 for its cards."""
    members = np.fromiter(chain.from_iterable(combinations(range(cards), size)), np.intp)
    subsets = np.zeros((len(members) // size, cards))
    np.put_along_axis(subsets, members.reshape(-1, size), 1, 1)
    return subsets


def _grown_subsets(links: Links, size: int) -> NDArray[np.float64]:
    """One subset from each card, grown by always adding the best linked of the others."""
    subsets, seeds = np.eye(len(links)), np.arange(len(links))
    for _ in range(size - 1):
        subsets[seeds, np.where(subsets, -np.inf, subsets @ links).argmax(1)] = 1
    return subsets
