"""Cards that are cut into instances at fixed places.

An instance lasts as long as its pod. So an init container either has the very instance of a
container that does not run beside it, or one that overlaps none of the pod's others.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations

from hami_operator.model.allocations import Share, shares_on
from hami_operator.model.cards import Card, Size, Usage
from hami_operator.model.marks import ALL_UNITS, every, numbers
from hami_operator.model.requests import Ask, Role

Held = tuple[Ask, Share]


@lru_cache(maxsize=8192)
def bits(marks: int) -> int:
    """One for each unit that is taken."""
    return sum(1 << unit for unit in numbers(marks & every(ALL_UNITS)))


@lru_cache(maxsize=16384)
def stranded(sizes: tuple[Size, ...], taken: int) -> tuple[int, ...]:
    """For each size, the free units that none of its free places covers. `taken` is in `bits`."""
    free = grid(sizes) & ~taken
    return tuple(
        (free & ~_joined(at for at in map(bits, size.places) if not at & taken)).bit_count()
        for size in sizes
    )


def grid(sizes: tuple[Size, ...]) -> int:
    return _joined(bits(at) for size in sizes for at in size.places)


def _joined(places: Iterable[int]) -> int:
    union = 0
    for at in places:
        union |= at
    return union


@lru_cache(maxsize=16384)
def free_places(sizes: tuple[Size, ...], size: Size, taken: int) -> tuple[int, ...]:
    """Those that strand least come first, as if all sizes were equally wanted."""
    free = (at for at in size.places if not bits(at) & taken)
    return tuple(sorted(free, key=lambda at: sum(stranded(sizes, taken | bits(at)))))


def free_instances(card: Card, used: Usage, ask: Ask) -> list[Share]:
    if not (size := ask.size_on(card)):
        return []
    places = free_places(card.sizes, size, bits(used.marks))
    return [Share(card.uuid, size.memory, size.cores, at) for at in places]


def how_many(card: Card, used: Usage, ask: Ask) -> int:
    """The most instances for the container that the card has room for at once."""
    taken = count = 0
    for at in sorted(bits(each.marks) for each in free_instances(card, used, ask)):
        taken, count = (taken, count) if at & taken else (taken | at, count + 1)
    return min(count, card.slots - used.slots)


def reusable(card: Card, ask: Ask, held: Iterable[Held]) -> list[Share]:
    """Those of the pod's instances that will do for an init container too."""
    if ask.container.role is not Role.INIT:
        return []
    own, busy = dict[Share, None](), set[Share]()
    for other, share in held:
        own[share] = None
        beside = (
            other.container.role is Role.SIDECAR
            and other.container.position < ask.container.position
        )
        if beside or other == ask:
            busy.add(share)
    suited = shares_on(card, ask)
    return [share for share in own if share in suited and share not in busy]


def apart(options: Sequence[Share], times: int) -> Iterator[tuple[Share, ...]]:
    """So many of them that do not overlap, the earlier ones first."""
    for chosen in combinations(options, times):
        places = [bits(each.marks) for each in chosen]
        if sum(places) == _joined(places):
            yield chosen


def unmixed_sets(
    cards: Sequence[Card], groups: Iterable[Sequence[int]], size: int
) -> Iterator[tuple[int, ...]]:
    """The sets within each group of positions, in which a card may stand once for each instance.

    A container has only whole or shared cards, or only instances.
    """
    for group in groups:
        for is_cut in dict.fromkeys(cards[at].is_cut for at in group):
            yield from _multisets(
                [*Counter(at for at in group if cards[at].is_cut == is_cut).items()], size
            )


def _multisets(stock: list[tuple[int, int]], size: int) -> Iterator[tuple[int, ...]]:
    if not size:
        yield ()
    elif sum(count for _, count in stock) >= size:
        (at, count), *rest = stock
        for times in range(min(count, size), -1, -1):
            yield from ((at,) * times + each for each in _multisets(rest, size - times))


@lru_cache(maxsize=1024)
def arrangement(card: Card, used: Usage, asks: tuple[Ask, ...]) -> tuple[Share, ...] | None:
    """An instance for each of these containers of one pod, if the card has room for them all."""
    units = [bits(shares_on(card, ask)[0].marks).bit_count() for ask in asks]
    inits = [ask.container.role is Role.INIT for ask in asks]
    free = grid(card.sizes) & ~bits(used.marks)
    if (
        sum(each for each, is_init in zip(units, inits, strict=True) if not is_init)
        > free.bit_count()
    ):
        return None
    # The largest have the fewest places, so a hopeless search ends soon.
    order = sorted(range(len(asks)), key=lambda at: (inits[at], -units[at]))
    dead_ends: set[object] = set()

    def extend(held: tuple[Held, ...], now: Usage) -> tuple[Held, ...] | None:
        if len(held) == len(asks):
            return held
        if (state := (len(held), frozenset(share for _, share in held))) in dead_ends:
            return None
        ask = asks[order[len(held)]]
        new = free_instances(card, now, ask) if now.slots < card.slots else []
        for share in reusable(card, ask, held)[:1] or new:
            if found := extend((*held, (ask, share)), now.plus(share.usage(), share in new)):
                return found
        dead_ends.add(state)
        return None

    found = extend((), used)
    return tuple(found[order.index(at)][1] for at in range(len(asks))) if found else None
