"""The least that must be evicted from a node, which is far cheaper to tell than who."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from hami_operator.model.cards import IDLE, Card, Usage
from hami_operator.model.charges import Charge
from hami_operator.model.disruptions import Budget
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.requests import Ask, Request
from hami_operator.placement.accepting import card_refusal
from hami_operator.scheduling.protection import Protection
from hami_operator.scheduling.rights import Cost

Tenants = Mapping[str, Sequence[tuple[Charge, Usage]]]
"""By card, the pods that could each be evicted."""


class _Ladder(NamedTuple):
    """The most that a card can have free after 0, 1, 2 and more evictions."""

    card: Card
    memory: list[int]
    cores: list[int]


class Level(NamedTuple):
    """What evicting pods up to one worth can free on a node."""

    worth: int
    ladders: list[_Ladder]
    widest: int
    """The most cards that one of those pods is on."""
    youngest: int


def levels_of(book: NodeBook, protection: Protection) -> list[Level]:
    worths = ((protection.worth(each), each) for each in book.charges.values())
    lower = [(worth, each) for worth, each in worths if worth is not None]
    youngest = min((protection.right.age(each) for _, each in lower), default=0)
    levels = []
    for top in sorted({worth for worth, each in lower if each.footprint}) or [Cost().top]:
        some = [each.footprint for worth, each in lower if worth <= top and each.footprint]
        memories: dict[str, list[int]] = {}
        cores: dict[str, list[int]] = {}
        for card, usage in (entry for footprint in some for entry in footprint):
            memories.setdefault(card, []).append(usage.memory)
            cores.setdefault(card, []).append(usage.cores)
        ladders = [
            _Ladder(
                card,
                _rungs(card.memory - used.memory, memories.get(card.uuid, ())),
                _rungs(card.cores - used.cores, cores.get(card.uuid, ())),
            )
            for card, used in zip(book.node.cards, book.used, strict=True)
            if card.usable
        ]
        levels.append(Level(top, ladders, max(map(len, some), default=1), youngest))
    return levels


def least_cost(levels: list[Level], request: Request, reclaims: bool) -> Cost | None:
    """What the pod's largest container alone would cost. None if even that cannot be had."""
    if not request.asks:
        return Cost()
    ask = max(request.asks, key=lambda ask: (ask.cards, ask.cores, ask.memory))
    choosy = any(request.selector)
    for top, ladders, widest, youngest in levels:
        needs = []
        for card, memories, cores in ladders:
            memory = ask.memory_on(card)
            if card.vendor != ask.vendor or memories[-1] < memory or cores[-1] < ask.cores:
                continue
            if not (choosy and card_refusal(card, IDLE, ask, request)):
                pods = max(bisect_left(memories, memory), bisect_left(cores, ask.cores))
                needs.append((pods, max(0, memory - memories[0]), max(0, ask.cores - cores[0])))
                needs += [(0, 0, 0)] * (ask.cards - 1) * card.is_cut
        if len(needs) >= ask.cards:
            counts, lacks, busy = (sorted(side)[: ask.cards] for side in zip(*needs, strict=True))
            fewest = max(counts[-1], -(-sum(counts) // widest))
            cost = Cost(top, fewest, sum(counts) * reclaims, youngest, sum(lacks), sum(busy))
            return cost if fewest else Cost()
    return None


def is_over_budget(
    book: NodeBook, request: Request, tenants: Tenants, protection: Protection
) -> bool:
    """Whether the cards alone take more victims than one budget, or all together, allow."""
    guarded: dict[Budget, set[str]] = {}
    for charge, _ in (each for here in tenants.values() for each in here):
        for budget in protection.budgets(charge):
            guarded.setdefault(budget, set()).add(charge.pod.uid)
    limits = [(uids, protection.left(budget)) for budget, uids in guarded.items()]
    if len(limits := [(uids, left) for uids, left in limits if left < len(uids)]) > 1:
        everyone = {uid for uids, _ in limits for uid in uids}
        limits.append((everyone, sum(left for _, left in limits)))
    ask = max(request.asks, key=lambda ask: (ask.cards, ask.memory), default=None)
    return ask is not None and any(_fewest(book, ask, tenants, u) > left for u, left in limits)


def _fewest(book: NodeBook, ask: Ask, tenants: Tenants, among: Collection[str]) -> float:
    """At least so many of these pods must go for the container, even if all the others do."""
    counts, widest = [], 1
    for card, used in zip(book.node.cards, book.used, strict=True):
        memories, cores = [], []
        free_memory, free_cores = card.memory - used.memory, card.cores - used.cores
        for charge, usage in tenants.get(card.uuid, ()):
            if charge.pod.uid in among:
                memories.append(usage.memory)
                cores.append(usage.cores)
                widest = max(widest, len(charge.footprint))
            else:
                free_memory, free_cores = free_memory + usage.memory, free_cores + usage.cores
        for_memory = bisect_left(_rungs(free_memory, memories), ask.memory_on(card))
        counts.append(max(for_memory, bisect_left(_rungs(free_cores, cores), ask.cores)))
        counts += [0] * (ask.cards - 1) * card.is_cut
    return sum(sorted(counts)[: ask.cards]) / widest


def _rungs(free: int, taken: Iterable[int]) -> list[int]:
    return list(accumulate([free, *sorted(taken, reverse=True)]))
