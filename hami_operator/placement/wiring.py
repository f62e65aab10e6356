"""Which of a node's cards one container can use together, and which it had better."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, groupby

from hami_operator.model.allocations import Allocation
from hami_operator.model.cards import Card, Wiring
from hami_operator.model.requests import Ask, Bond

_WING = 4
_BLOCKS = (4, 8, 16)
_WORST_FIRST = (1, 3, 2, 4)
"""By the usable cards of a wing. One card is taken where it breaks up no pair, if it can be."""


def wired_sets(
    cards: Sequence[Card], usable: Sequence[int], size: int
) -> Iterator[tuple[int, ...]]:
    """Every set of these positions that the cards' wiring allows, the best first."""
    if len(usable) < size:
        return
    wiring, at = cards[usable[0]].wiring, {cards[each].index: each for each in usable}
    if size == 1 and not (wiring is Wiring.WINGS and cards[usable[0]].slots == 1):
        yield from ((each,) for each in usable)
        return
    for indexes in _RULES[wiring](sorted(at), size):
        yield tuple(at[index] for index in indexes)


def _modules(free: list[int], size: int) -> Iterator[Sequence[int]]:
    whole = [(index, index + 1) for index in free if index % 2 == 0 and index + 1 in free]
    for chosen in () if size % 2 else combinations(whole, size // 2):
        yield sum(chosen, ())


def _runs(free: list[int], size: int) -> Iterator[Sequence[int]]:
    runs = (free[start : start + size] for start in range(len(free) - size + 1))
    return (run for run in runs if run[-1] - run[0] == size - 1)


def _blocks(free: list[int], size: int) -> Iterator[Sequence[int]]:
    return (run for run in _runs(free, size) if size in _BLOCKS and run[0] % size == 0)


def _wings(free: list[int], size: int) -> Iterator[Sequence[int]]:
    """Boards with two wings of four, in which each card is also linked to the one opposite."""
    if size not in (1, 2, 4, 8):
        return
    wings = [list(wing) for _, wing in groupby(free, lambda index: index // _WING)]
    roomy = [wing for wing in wings if len(wing) >= size]
    roomy.sort(key=lambda wing: _WORST_FIRST.index(len(wing)) if size == 1 else len(wing))
    for wing in roomy:
        yield from combinations(wing, size)
    for wing in wings if size > 1 else ():
        opposite = [index for index in wing if index < index ^ _WING and index ^ _WING in free]
        for chosen in combinations(opposite, size // 2):
            yield *chosen, *(index + _WING for index in chosen)


_RULES = {
    Wiring.MODULES: _modules,
    Wiring.RUNS: _runs,
    Wiring.BLOCKS: _blocks,
    Wiring.WINGS: _wings,
}


def by_group(cards: Sequence[Card], order: Sequence[int], size: int) -> list[int]:
    """The smallest group that suffices comes first. Failing one, the largest do."""
    counts = Counter(cards[each].group for each in order)

    def rank(each: int) -> tuple[bool, bool, int, str]:
        group = cards[each].group
        short = counts[group] < size
        return not group, short, -counts[group] if short else counts[group], group

    return sorted(order, key=rank)


def is_scattered(cards: Sequence[Card], allocation: Allocation) -> bool:
    """Whether a container has cards of several groups, though one has as many as it needs."""
    groups = {card.uuid: card.group for card in cards if card.group}
    largest = max(Counter(groups.values()).values(), default=0)
    return any(
        len(shares) <= largest and len({groups.get(share.card) for share in shares}) > 1
        for _, shares in allocation
    )


def get_along(bond: Bond, one: Ask, its: Sequence[int], other: Ask, theirs: Sequence[int]) -> bool:
    """Whether two containers of a pod may have these cards."""
    if bond is Bond.TOGETHER:
        return set(its) == set(theirs)
    return bond is Bond.NONE or one[2:] == other[2:] or set(its).isdisjoint(theirs)
