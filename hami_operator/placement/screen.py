"""`fit`'s tests for each container alone, on all candidates at once.

What the screen refuses, `fit` refuses. What it passes still needs `fit`'s search, unless
it is `certain`.
"""

from functools import lru_cache, reduce

import numpy as np

from hami_operator.model.cards import IDLE, Card
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.requests import Ask, Request, Selector
from hami_operator.placement.accepting import card_refusal, mismatch, node_refusal
from hami_operator.placement.assigning import PROGRESS, search_order, shortfall
from hami_operator.placement.cutting import bits
from hami_operator.placement.fit import needs_search_from
from hami_operator.placement.least_waste.workload import largest
from hami_operator.placement.quota import UNLIMITED, Allowance, is_ample
from hami_operator.placement.table import NO_BARRIER, Array, Candidates, OfCard, OfNode

MOST_WORK = 600_000
"""In tests of one card. If a pod needs more, its smaller containers are left to the search."""

_NEVER, _UNCHOOSY = 2**62, Request()


class Screen:
    def __init__(self, candidates: Candidates, request: Request, allowance: Allowance) -> None:
        self.candidates, self.request = candidates, request
        # Searches are remembered by allowance, and an ample one may change without mattering.
        self.allowance = UNLIMITED if is_ample(allowance, request, candidates.kinds) else allowance
        self.unwanted = _unwanted(candidates, request.selector)
        """The cards that the pod's lists of UUIDs rule out, if it has any."""
        self.room, self.cores = candidates.cards(OfCard.ROOM), candidates.cards(OfCard.CORES)
        if self.unwanted is not None:
            self.room[self.unwanted] = -1
        self._over_quota = _over_quota(candidates, request, self.allowance)
        self.cards: dict[Ask, Array] = {}
        """For each screened container, the cards that would take it."""
        self._counts: dict[Ask, Array] = {}
        passing = candidates.nodes[OfNode.DEVICES] >= (request.devices if request.asks else -1)
        for ask in largest(search_order(request), candidates.affords(MOST_WORK)):
            flags = self.cards[ask] = passing_cards(candidates, self.room, self.cores, ask, request)
            self._counts[ask] = _count(flags)
            if ask.cards > 1 and candidates.cut:
                # One card may hold all its instances.
                self._counts[ask] *= np.where(self._has_instances, ask.cards, 1)
            passing &= self._counts[ask] >= ask.cards
        self.survivors: Array = (passing & (not self._over_quota)).nonzero()[0]
        """The positions of the nodes that pass."""

    @property
    def _has_instances(self) -> Array:
        more: Array = self.candidates.nodes[OfNode.WIDTH] > self.candidates.nodes[OfNode.CARDS]
        return more

    def certain(self) -> Array:
        """For each survivor, whether it fits because no container can take another's last card."""
        request = self.request
        sure = len(self.cards) == len(request.asks)
        certain = np.full(len(self.survivors), sure and self.allowance is UNLIMITED)
        certain &= self.candidates.nodes[OfNode.FUSS, self.survivors] < needs_search_from(request)
        for counts in self._counts.values():
            certain &= counts[self.survivors] >= request.devices
        return certain

    def refusals(self) -> list[Refusal | None]:
        """For each candidate, and None for the survivors. The tests are in `fit`'s order."""
        candidates, request = self.candidates, self.request
        wanted, devices = max(ask.cards for ask in request.asks), candidates.nodes[OfNode.DEVICES]
        texts = [None, Refusal(Reason.TOO_FEW_CARDS, str(wanted)), Refusal(Reason.DEVICES)]
        which = (candidates.nodes[OfNode.WIDTH] < wanted).astype(np.intp)
        for ask, counts in self._counts.items():
            failing = ((counts < ask.cards) & (which == 0) & (devices >= 0)).nonzero()[0]
            if len(failing):
                which[failing] = len(texts) + self._blame(failing, ask)
                texts += _shortfalls(ask)
        which[(which == 0) & (devices >= 0) & (devices < request.devices)] = 2
        found = [texts[each] for each in which.tolist()]
        for at in (devices < 0).nonzero()[0].tolist():
            found[at] = node_refusal(candidates.book(at), request)
        return [each or self._over_quota for each in found] if self._over_quota else found

    def _blame(self, positions: Array, ask: Ask) -> Array:
        """For a container of n cards, the first test that each node's n-th best card fails."""
        some, request = self.candidates.only(positions), self.request
        memory, ranks = some.cards(OfCard.MEMORY), some.cards(OfCard.BARRIER).astype(np.uint8)
        needs = some.by_card([min(ask.memory_on(card), _NEVER) for card in some.kinds])
        tests = {Reason.MEMORY: memory < needs, Reason.CORES: some.cards(OfCard.CORES) < ask.cores}
        if any(card.has_instances for card in some.kinds):
            tests[Reason.PLACE] = _without_a_place(some, ask)
        if request.wants_alone(ask):
            tests[Reason.EXCLUSIVE] = memory < some.by_card([card.memory for card in some.kinds])
        if self.unwanted is not None:
            tests[Reason.UUID] = self.unwanted[positions]
        for reason, failed in tests.items():
            rank = NO_BARRIER - failed * np.uint8(NO_BARRIER - PROGRESS[reason])
            np.minimum(ranks, rank, out=ranks)
        lasting, _ = _on_kinds(some.kinds, ask, request.selector, request.wants_alone(ask))
        by_position = np.minimum(ranks, some.by_card(lasting)).T.copy()
        best: Array = by_position.max(0)
        if ask.cards > 1:
            nth = np.sort(by_position, 0)[-min(ask.cards, len(by_position))]
            best = np.where(self._has_instances[positions], best, nth)
        return best.astype(np.intp)


def passing_cards(
    candidates: Candidates, room: Array, cores: Array, ask: Ask, request: Request
) -> Array:
    alone = request.wants_alone(ask)
    _, needs = _on_kinds(candidates.kinds, ask, request.selector, alone)
    passing: Array = room >= candidates.by_card(needs)
    if ask.cores and not alone:
        passing &= cores >= ask.cores
    if candidates.cut:
        passing &= ~_without_a_place(candidates, ask)
    return passing


def _without_a_place(candidates: Candidates, ask: Ask) -> Array:
    kinds, taken = candidates.cards(OfCard.KIND), candidates.cards(OfCard.TAKEN)
    lacking = np.zeros(kinds.shape, bool)
    for kind in candidates.cut:
        if size := ask.size_on(candidates.kinds[kind]):
            lacking |= reduce(
                np.logical_and, (taken & bits(at) for at in size.places), kinds == kind
            )
    return lacking


def _count(flags: Array) -> Array:
    """Eight flags make one word, whose bits are counted far faster than short rows are summed."""
    words = np.bitwise_count(flags.view(np.uint64)).astype(np.intp)
    counts: Array = reduce(np.add, words.T)
    return counts


def _unwanted(candidates: Candidates, selector: Selector) -> Array | None:
    if not selector.names_cards:
        return None
    banned = candidates.named(selector.banned_uuids)
    return banned | ~candidates.named(selector.uuids) if selector.uuids else banned


@lru_cache(maxsize=256)
def _shortfalls(ask: Ask) -> tuple[Refusal, ...]:
    return tuple(shortfall(ask, reason) for reason in PROGRESS)


@lru_cache(maxsize=2048)
def _on_kinds(
    kinds: tuple[Card, ...], ask: Ask, selector: Selector, alone: bool
) -> tuple[list[int], list[int]]:
    """For each kind: the rank of what rules it out even when idle, and the room needed."""
    reasons = [
        reason or card_refusal(card, IDLE, ask, _UNCHOOSY)
        for card, reason in zip(kinds, _mismatches(kinds, selector), strict=True)
    ]
    # Only an idle card has all of its memory as room.
    return [PROGRESS[reason] if reason else NO_BARRIER for reason in reasons], [
        _NEVER if reason else card.memory if alone else ask.memory_on(card)
        for card, reason in zip(kinds, reasons, strict=True)
    ]


@lru_cache(maxsize=64)
def _mismatches(kinds: tuple[Card, ...], selector: Selector) -> list[Reason | None]:
    nameless = selector._replace(uuids=(), banned_uuids=())
    return [mismatch(card, nameless) for card in kinds]


def _over_quota(candidates: Candidates, request: Request, allowance: Allowance) -> Refusal | None:
    if allowance is UNLIMITED:
        return None
    return allowance.rules_out(request, candidates.kinds)
