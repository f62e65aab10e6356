"""`fit`'s tests for each container alone, on all candidates at once.

What the screen refuses, `fit` refuses. What it passes still needs `fit`'s search, unless
it is `certain`.
"""

from functools import lru_cache

import numpy as np

from hami_operator.model.cards import IDLE, Card
from hami_operator.model.quotas import Amount
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.requests import Ask, Request, Selector, peak
from hami_operator.placement.fit import PROGRESS, card_refusal, search_order, shortfall
from hami_operator.placement.quota import UNLIMITED, Allowance
from hami_operator.placement.table import NO_BARRIER, Array, Candidates, OfCard, OfNode

_NEVER = 2**62


def certain(candidates: Candidates, request: Request, allowance: Allowance) -> Array:
    """The nodes that fit without a search: no container can take the last card of another."""
    fitting = np.zeros(len(candidates.rows), bool)
    several = any(ask.cards > 1 for ask in request.asks)
    if request.selector.names_cards or (request.policy.numa_bind and several):
        return fitting
    largest = max(candidates.kinds, key=lambda card: card.memory)
    memory = sum(ask.cards * ask.memory_on(largest) for ask in request.asks)
    if not allowance.refuses(Amount(memory, sum(ask.cards * ask.cores for ask in request.asks))):
        fitting[survivors(candidates, request, UNLIMITED, at_least=request.devices)[0]] = True
    return fitting


def passing_cards(
    candidates: Candidates, room: Array, cores: Array, ask: Ask, request: Request
) -> Array:
    alone = request.wants_alone(ask)
    _, needs = _on_kinds(candidates.kinds, ask, request.selector, alone)
    passing: Array = room >= candidates.by_card(needs)
    if ask.cores and not alone:
        passing &= cores >= ask.cores
    return passing


def survivors(
    candidates: Candidates, request: Request, allowance: Allowance, at_least: int = 1
) -> tuple[Array, dict[Ask, Array]]:
    """The positions of the nodes that pass, and for each container the cards of all that do."""
    if not request.asks:
        return np.arange(len(candidates.rows)), {}
    if _over_quota(candidates, request, allowance):
        return np.arange(0), {}
    passing: Array = candidates.nodes[OfNode.DEVICES] >= request.devices
    room, cores, cards = candidates.cards(OfCard.ROOM), candidates.cards(OfCard.CORES), {}
    for ask in request.asks:
        flags = cards[ask] = passing_cards(candidates, room, cores, ask, request)
        # Eight flags make one word, whose bits are counted far faster than short rows are summed.
        counts = np.bitwise_count(flags.view(np.uint64))
        counts = counts.ravel() if counts.shape[1] == 1 else counts.sum(1)
        passing &= counts >= max(ask.cards, at_least)
    return passing.nonzero()[0], cards


def refusals(
    candidates: Candidates, request: Request, allowance: Allowance
) -> list[Refusal | None]:
    """None for a node that passes, and for a closed one, whose refusal is its own.

    The tests go from the last to the first, and each overrules those before it.
    """
    texts = [None, _over_quota(candidates, request, allowance), Refusal(Reason.DEVICES)]
    chosen = 1 + (candidates.nodes[OfNode.DEVICES] < request.devices)
    for ask in reversed(search_order(request)):
        ranks = _blame(candidates, ask, request)
        chosen = np.where(ranks < NO_BARRIER, len(texts) + ranks, chosen)
        texts += _shortfalls(ask)
    wanted = max(ask.cards for ask in request.asks)
    chosen[candidates.nodes[OfNode.CARDS] < wanted] = len(texts)
    texts.append(Refusal(Reason.TOO_FEW_CARDS, str(wanted)))
    chosen[candidates.nodes[OfNode.DEVICES] < 0] = 0
    return [texts[each] for each in chosen.tolist()]


def _blame(candidates: Candidates, ask: Ask, request: Request) -> Array:
    """For a container of n cards, the first test that each node's n-th best card fails."""
    memory, ranks = (
        candidates.cards(OfCard.MEMORY),
        candidates.cards(OfCard.BARRIER).astype(np.uint8),
    )
    needs = candidates.by_card([min(ask.memory_on(card), _NEVER) for card in candidates.kinds])
    tests = {
        Reason.MEMORY: memory < needs,
        Reason.CORES: candidates.cards(OfCard.CORES) < ask.cores,
    }
    if request.wants_alone(ask):
        tests[Reason.EXCLUSIVE] = memory < candidates.by_card(
            [card.memory for card in candidates.kinds]
        )
    for reason, failed in tests.items():
        np.minimum(ranks, NO_BARRIER - failed * np.uint8(NO_BARRIER - PROGRESS[reason]), out=ranks)
    lasting, _ = _on_kinds(candidates.kinds, ask, request.selector, False)
    by_position = np.minimum(ranks, candidates.by_card(lasting)).T.copy()
    if ask.cards == 1:
        best: Array = by_position.max(0)
    else:
        best = np.sort(by_position, 0)[-min(ask.cards, len(by_position))]
    return best.astype(np.intp)


@lru_cache(maxsize=256)
def _shortfalls(ask: Ask) -> tuple[Refusal, ...]:
    return tuple(shortfall(ask, reason) for reason in PROGRESS)


@lru_cache(maxsize=2048)
def _on_kinds(
    kinds: tuple[Card, ...], ask: Ask, selector: Selector, alone: bool
) -> tuple[list[int], list[int]]:
    """For each kind: the rank of what rules it out even when idle, and the room needed."""
    request = Request(selector=selector._replace(uuids=(), banned_uuids=()))
    reasons = [card_refusal(card, IDLE, ask, request) for card in kinds]
    # Only an idle card has all of its memory as room.
    return [PROGRESS[reason] if reason else NO_BARRIER for reason in reasons], [
        _NEVER if reason else card.memory if alone else ask.memory_on(card)
        for card, reason in zip(kinds, reasons, strict=True)
    ]


def _over_quota(candidates: Candidates, request: Request, allowance: Allowance) -> Refusal | None:
    if allowance is UNLIMITED:
        return None
    card = min(candidates.kinds, key=lambda card: card.memory)
    memory = peak((ask.container.role, ask.cards * ask.memory_on(card)) for ask in request.asks)
    cores = peak((ask.container.role, ask.cards * ask.cores) for ask in request.asks)
    return allowance.refuses(Amount(memory, cores))
