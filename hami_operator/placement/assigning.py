"""The search for an assignment of one pod's containers to one node's cards."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

from hami_operator.model.allocations import Allocation, Grant, Share, shares_on
from hami_operator.model.cards import WHOLE, Usage
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.parts import part
from hami_operator.model.quotas import Amount
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.requests import Ask, Bond, CardPolicy, Container, Request, Role, Selector
from hami_operator.placement.accepting import (
    AMOUNTS,
    card_refusal,
    free_shares,
    mismatch,
)
from hami_operator.placement.cutting import apart, how_many, reusable, unmixed_sets
from hami_operator.placement.policies import card_order, numa_groups
from hami_operator.placement.quota import UNLIMITED, Allowance, is_ample
from hami_operator.placement.wiring import by_group, get_along, wired_sets

PROGRESS = {reason: rank for rank, reason in enumerate(Reason)}

_OF_ITS_OWN_MAKING = (Refusal(Reason.PLACE), Refusal(Reason.BOND))
"""On an empty node, no waiting cures these."""

CardWaste = Mapping[Container, Sequence[float]]
"""What each of a node's cards is expected to waste by taking each container."""


class Outcome(NamedTuple):
    result: Allocation | Refusal
    work: int = 0
    cut_short: bool = False
    """Whether more work might have turned the refusal into an allocation."""


def search_order(request: Request) -> list[Ask]:
    """Init containers go last, so that they can reuse the cards of the others."""
    return sorted(request.asks, key=lambda ask: ask.container.role is Role.INIT)


def shortfall(ask: Ask, reason: Reason) -> Refusal:
    if reason in (Reason.TOO_SMALL, Reason.MEMORY):
        memory = f"{ask.memory} MiB" if ask.memory else f"{ask.percent}% of their memory"
        return Refusal(reason, memory)
    return Refusal(reason, f"{ask.cores or 1}%" if reason is Reason.CORES else "")


class _Partial(NamedTuple):
    """The first containers in the search's order, placed. Lists have an entry for each card."""

    chosen: tuple[tuple[int, ...], ...]
    """Each container's cards, by position."""
    shares: tuple[tuple[Share, ...], ...]
    """In step with those."""
    used: Sequence[Usage]
    """With the containers that go on running."""
    peak: Sequence[Usage]
    """With init containers too. It is kept up only under a quota."""
    holders: Sequence[int]
    """One bit for each container that has the card."""


class Assigner:
    def __init__(
        self,
        book: NodeBook,
        request: Request,
        allowance: Allowance,
        most_work: int,
        waste: CardWaste | None = None,
        by_name: bool = False,
    ) -> None:
        self.book, self.waste, self.by_name = book, waste or {}, by_name
        self.cards = book.node.cards
        self.allowance = UNLIMITED if is_ample(allowance, request, self.cards) else allowance
        # The selector's lists can be long, so each card is held against them only once.
        self.mismatches = [
            mismatch(card, request.selector)
            if any(request.selector) and card.vendor == request.vendor
            else None
            for card in self.cards
        ]
        self.request = request._replace(selector=Selector())
        self.asks = search_order(request)
        self.bond = request.policy.bond if len(self.asks) > 1 else Bond.NONE
        vendor = request.vendor
        self.cut = [at for at, c in enumerate(self.cards) if c.is_cut and c.vendor == vendor]
        self.wired = [at for at, c in enumerate(self.cards) if c.wiring and c.vendor == vendor]
        self.inits = [ask for ask in self.asks if ask.container.role is Role.INIT]
        self.alone: dict[int, list[int]] = {}
        """The cards that would take each container, by its position, if it were the only one."""
        self.dead_ends: set[Hashable] = set()
        self.work = 20 + len(self.cards) * (1 + sum(map(len, request.selector)) // 64)
        self.most_work, self.limit = most_work, 0
        self.found, self.cut_short = 0, False
        self.refusal: Refusal | None = None

    def first(self) -> Outcome:
        result = next(self.allocations(), None) or self.refusal
        assert result is not None
        if result in _OF_ITS_OWN_MAKING and not (self.cut_short or any(map(any, self.book.used))):
            result = Refusal(Reason.CONTAINERS)
        return Outcome(result, self.work, self.cut_short and isinstance(result, Refusal))

    def allocations(self) -> Iterator[Allocation]:
        if self._is_hopeless():
            return
        start = _Partial((), (), self.book.used, self.book.used, [0] * len(self.cards))
        self.limit = self.work + self.most_work // 4
        yield from self._extend(start)
        if self.cut_short and not self.found and self.work < self.most_work:
            # Small containers that go first can spoil every card for the large ones after them.
            self.asks.sort(key=self._largest_first)
            self.limit, self.cut_short = self.most_work, False
            self.dead_ends.clear()
            yield from self._extend(start)

    def _is_hopeless(self) -> bool:
        for ask in self.asks:
            self.work += 10 + len(self.cards)
            if self.wired and not next(wired_sets(self.cards, self.wired, ask.cards), None):
                self.refusal = Refusal(Reason.COUNT, str(ask.cards))
                return True
            self.alone[ask.container.position] = self._passing(ask, self.book.used)
            if self.refusal:
                return True
        if self.book.devices + self.request.devices > self.book.node.devices:
            self.refusal = Refusal(Reason.DEVICES)
        else:
            self.refusal = self._too_much()
        return self.refusal is not None

    def _largest_first(self, ask: Ask) -> tuple[bool, float]:
        card = self.cards[self.alone[ask.container.position][0]]
        size = max(ask.memory_on(card) / card.memory, ask.cores / WHOLE)
        return ask.container.role is Role.INIT, -size

    def _too_much(self) -> Refusal | None:
        """Counting rules out most hopeless pods, which a search takes longest to give up on."""
        lasting = self.asks[: len(self.asks) - len(self.inits)]
        if len(lasting) < 2:
            return None
        self.work += 20 + len(lasting) * (10 + len(self.cards))
        needs: list[Usage] = []
        suited: set[int] = set()
        for ask in lasting:
            suited.update(cards := self.alone[ask.container.position])
            least = min([ask.memory_on(self.cards[index]) for index in cards])
            needs += [Usage(least, ask.cores, 1)] * ask.cards
        for name, reason in AMOUNTS.items():
            rooms = [
                getattr(self.cards[i], name) - getattr(self.book.used[i], name) for i in suited
            ]
            if _overflows([getattr(each, name) for each in needs], rooms):
                worst = max(lasting, key=lambda ask: ask.cores if name == "cores" else ask.memory)
                return shortfall(worst, reason)
        return None

    def _extend(self, partial: _Partial) -> Iterator[Allocation]:
        if len(partial.chosen) == len(self.asks):
            yield self._allocation(partial)
            self.found += 1
            self.limit = self.work + self.most_work
            return
        self.work += 4 + len(self.cards) // 2
        if self.dead_ends and self._state(partial) in self.dead_ends:
            return
        ask, found = self.asks[len(partial.chosen)], self.found
        used = self._beside(ask, partial)
        for chosen in self._choices(ask, partial, used):
            for shares in self._shares(ask, chosen, partial, used):
                if extended := self._place(ask, chosen, shares, partial, used):
                    yield from self._extend(extended)
                if self.work > self.limit:
                    break
            if self.work > self.limit:
                self.cut_short = True
                return
        if self.found == found:
            self.dead_ends.add(self._state(partial))

    def _state(self, partial: _Partial) -> Hashable:
        """Equal for partial placements that leave the remaining containers the same choices."""
        # Only init containers and bonds care which container has which card.
        holders = (
            partial.holders if self.inits or self.bond is not Bond.NONE else [0] * len(self.cards)
        )
        cards = sorted(zip(self.kinds, partial.used, holders, strict=True))
        return len(partial.chosen), *cards, partial.shares if self.cut and self.inits else ()

    @cached_property
    def kinds(self) -> list[int]:
        """For each card, the position of the first that differs from it only in name."""
        if self.wired:
            return list(range(len(self.cards)))
        nameless = [card[2:] for card in self.cards]
        return [nameless.index(each) for each in nameless]

    @cached_property
    def best_linked(self) -> Callable[[list[list[int]], int], tuple[int, ...]]:
        # Nothing else in `fit` needs NumPy, which a command would wait for.
        from hami_operator.placement import links

        self.work += len(self.cards) ** 2 // 2
        scores = links.links_of(self.book.node)
        return lambda groups, size: links.best_linked(scores, groups, size)

    def _allocation(self, partial: _Partial) -> Allocation:
        grants = [
            Grant(ask.container, shares)
            for ask, shares in zip(self.asks, partial.shares, strict=True)
        ]
        return tuple(sorted(grants, key=lambda grant: grant.container.position))

    def _shares(
        self, ask: Ask, chosen: Sequence[int], partial: _Partial, used: Sequence[Usage]
    ) -> Iterable[tuple[Share, ...]]:
        """Each way to give the container these cards. Only cards with places have several."""
        if self.bond is not Bond.NONE:
            self.work += len(partial.chosen)
            placed = zip(self.asks, partial.chosen, strict=False)
            if not all(get_along(self.bond, ask, chosen, *other) for other in placed):
                self.refusal = self.refusal or Refusal(Reason.BOND)
                return ()
        if not self.cards[chosen[0]].is_cut:
            return [tuple([shares_on(self.cards[index], ask)[0] for index in chosen])]
        ways = []
        for index, times in Counter(chosen).items():
            card, reused = self.cards[index], self._reusable(ask, index, partial)
            new = (
                []
                if card_refusal(card, used[index], ask, self.request)
                else free_shares(card, used[index], ask)
            )
            room = card.slots - used[index].slots
            sets = list(apart([*reused, *new], times))
            ways.append([each for each in sets if sum(s not in reused for s in each) <= room])
            self.work += 10 + 4 * len(sets)
        return (sum(each, ()) for each in product(*ways))

    def _reusable(self, ask: Ask, index: int, partial: _Partial) -> list[Share]:
        held = (
            (other, s)
            for other, shares in zip(self.asks, partial.shares, strict=False)
            for s in shares
        )
        return reusable(self.cards[index], ask, held) if partial.holders[index] else []

    def _with(self, shares: Sequence[tuple[int, Share]], before: Sequence[Usage]) -> list[Usage]:
        self.work += 1 + 2 * len(shares)
        used, exclusive = list(before), self.request.policy.exclusive
        for index, share in shares:
            used[index] = used[index].plus(share.usage(exclusive))
        return used

    def _place(
        self,
        ask: Ask,
        chosen: tuple[int, ...],
        shares: tuple[Share, ...],
        partial: _Partial,
        beside: Sequence[Usage],
    ) -> _Partial | None:
        """None if the container takes the pod over its allowance."""
        self.work += 4 + len(chosen)
        held = {share for each in partial.shares for share in each if share.place}
        new = [(at, share) for at, share in zip(chosen, shares, strict=True) if share not in held]
        used, peak, holders = (
            self._with(new, beside),
            partial.peak,
            list(partial.holders),
        )
        if self.allowance is not UNLIMITED:
            self.work += 4 + len(chosen) + len(self.cards) // 2
            peak = list(peak)
            for index in chosen:
                peak[index] = peak[index].peak(used[index])
            pairs = list(zip(peak, self.book.used, strict=True))
            memory = sum([after.memory - before.memory for after, before in pairs])
            cores = sum([after.cores - before.cores for after, before in pairs])
            parts = tuple(
                (card.vendor_model, part(card, *own[:2], own.exclusive))
                for card, (after, before) in zip(self.cards, pairs, strict=True)
                if self.allowance.rations and (own := after.plus(before, -1)).slots
            )
            amount = Amount(memory, cores, self.request.devices)
            if refusal := self.allowance.refuses(amount, parts):
                self.refusal = self.refusal or refusal
                return None
        for index in chosen:
            holders[index] |= 1 << len(partial.chosen)
        lasting = self._but_cut(partial.used, used) if ask.container.role is Role.INIT else used
        return _Partial(
            (*partial.chosen, chosen), (*partial.shares, shares), lasting, peak, holders
        )

    def _beside(self, ask: Ask, partial: _Partial) -> Sequence[Usage]:
        """Each card's use while this container runs."""
        if ask.container.role is not Role.INIT:
            return partial.used
        self.work += len(partial.chosen) // 4
        used: Sequence[Usage] = self.book.used
        for other, chosen, shares in zip(self.asks, partial.chosen, partial.shares, strict=False):
            earlier = other.container.position < ask.container.position
            if earlier and other.container.role is Role.SIDECAR:
                used = self._with(list(zip(chosen, shares, strict=True)), used)
        return self._but_cut(used, partial.used)

    def _but_cut(self, used: Sequence[Usage], cut: Sequence[Usage]) -> Sequence[Usage]:
        """An init container's instance is there all the time, and so are the others' for it."""
        if not self.cut:
            return used
        return [
            each if card.is_cut else other
            for card, other, each in zip(self.cards, used, cut, strict=True)
        ]

    def _passing(
        self, ask: Ask, used: Sequence[Usage], partial: _Partial | None = None
    ) -> list[int]:
        """The cards that take the container, once for each instance. None if they are too few."""
        reasons = [
            reason or card_refusal(card, usage, ask, self.request)
            for card, usage, reason in zip(self.cards, used, self.mismatches, strict=True)
        ]
        passing = [index for index, reason in enumerate(reasons) if reason is None]
        for index in self.cut:
            self.work += 6
            if ask.cards > 1 and not (reasons[index] or self.request.wants_alone(ask)):
                passing += [index] * (
                    min(ask.cards, how_many(self.cards[index], used[index], ask)) - 1
                )
            if partial:
                passing += [index] * len(self._reusable(ask, index, partial))
        if len(passing) >= ask.cards:
            return passing
        if not self.refusal:
            # A container of n cards is refused for what its n-th best card lacks.
            failed = sorted((reason for reason in reasons if reason), key=PROGRESS.__getitem__)
            if not self.cut or self.wired:
                reason = failed[len(passing) - ask.cards]
            else:
                reason = Reason.PLACE if passing else failed[-1]
            self.refusal = shortfall(ask, reason)
        return []

    def _choices(
        self, ask: Ask, partial: _Partial, used: Sequence[Usage]
    ) -> Iterator[tuple[int, ...]]:
        policy = self.request.policy
        self.work += 4 + len(self.cards)
        passing = (
            self._passing(ask, used, partial)
            if partial.chosen
            else self.alone[ask.container.position]
        )
        if not passing:
            return
        self.work += 8 + len(passing) * (3 if policy.card_order else 1) + len(self.inits) // 2
        order = card_order(self.cards, used, passing, ask, policy, self.waste.get(ask.container))
        if self.wired:
            self.work += 2 * len(order)
            yield from wired_sets(self.cards, order, ask.cards)
            self.refusal = self.refusal or Refusal(Reason.UNWIRED)
            return
        if ask.cards > 1 and self.cards[order[0]].group:
            order = by_group(self.cards, order, ask.cards)
        if parting := self._apart(ask, order, partial):
            order.sort(key=parting.__contains__)
        groups = numa_groups(self.cards, order, ask.cards) if policy.numa_bind else [order]
        if not groups:
            self.refusal = self.refusal or Refusal(Reason.NUMA)
            return
        if self.cut and ask.cards > 1:
            yield from unmixed_sets(self.cards, groups, ask.cards)
            self.refusal = self.refusal or Refusal(Reason.PLACE)
            return
        first = tuple(groups[0][: ask.cards])
        if CardPolicy.TOPOLOGY in policy.cards:
            near = ([index for index in group if index not in parting] for group in groups)
            enough = [group for group in near if len(group) >= ask.cards] or groups
            self.work += 30 * len(enough) + 10 * len(passing) * (ask.cards > 1)
            first = self.best_linked(enough, ask.cards)
        yield first
        # Cards of one kind and state lead to the same outcome, so one of them is enough.
        states = list(zip(self.kinds, partial.used, partial.holders, strict=True))
        alike = range(len(states)) if self.by_name else [states.index(each) for each in states]
        tried = sorted(alike[index] for index in first)
        for group in groups:
            for subset in _distinct_subsets(group, ask.cards, alike):
                if sorted([alike[index] for index in subset]) != tried:
                    yield subset

    def _apart(self, ask: Ask, cards: list[int], partial: _Partial) -> set[int]:
        """The cards that would part an init container from the others, and so charge more."""
        if ask.container.role is Role.INIT:
            return {index for index in cards if not partial.holders[index]}
        suited = [self.alone[init.container.position] for init in self.inits]
        return set(cards).difference(set(cards).intersection(*suited))


def _overflows(needs: list[int], rooms: list[int]) -> bool:
    """Whether the needs from some size up are too many, or too much, for the rooms that large."""
    total = number = 0
    for need, times in sorted(Counter(filter(None, needs)).items(), reverse=True):
        total, number = total + need * times, number + times
        large = [room for room in rooms if room >= need]
        if total > sum(large) or number > sum([room // need for room in large]):
            return True
    return False


def _distinct_subsets(
    indices: Sequence[int], size: int, alike: Sequence[int]
) -> Iterator[tuple[int, ...]]:
    """Subsets in order of preference, leaving out those that only swap cards that are alike."""
    if size == 0:
        yield ()
        return
    while len(indices) >= size:
        first, *indices = indices
        for rest in _distinct_subsets(indices, size - 1, alike):
            yield (first, *rest)
        indices = [index for index in indices if alike[index] != alike[first]]
