"""`fit`'s tests for each container alone, on every offered node at once.

What the screen refuses, `fit` refuses. What it passes still needs `fit`'s search, unless
`is_decisive` says otherwise.
"""

from functools import lru_cache

import numpy as np

from hami_operator.model.cards import IDLE, Card
from hami_operator.model.quotas import Amount
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.requests import Ask, Request, Selector, peak
from hami_operator.placement.fit import PROGRESS, card_refusal, search_order, shortfall
from hami_operator.placement.offers import NO_BARRIER, Array, OfCard, Offer, OfNode
from hami_operator.placement.quota import UNLIMITED, Allowance

_NEVER = 2**62
_ANY_CARD = Request()


def is_decisive(offer: Offer, request: Request, allowance: Allowance) -> bool:
    asks = request.asks
    if len(asks) > 1 or request.selector.names_cards:
        return False
    if request.policy.numa_bind and asks[0].cards > 1:
        return False
    largest = max(offer.kinds, key=lambda card: card.memory)
    return allowance is UNLIMITED or not allowance.refuses(_charge(request, largest))


def passing_cards(offer: Offer, room: Array, cores: Array, ask: Ask, request: Request) -> Array:
    # Only an idle card has all of its memory as room.
    alone = request.wants_alone(ask)
    needs = [
        _NEVER if rank < NO_BARRIER else card.memory if alone else ask.memory_on(card)
        for card, rank in zip(offer.kinds, _ranks(offer, ask, request), strict=True)
    ]
    passing: Array = room >= offer.by_card(needs)
    if ask.cores and not alone:
        passing &= cores >= ask.cores
    return passing


def survivors(
    offer: Offer, request: Request, allowance: Allowance
) -> tuple[Array, dict[Ask, Array]]:
    """The positions of the nodes that pass, and for each container the cards of all that do."""
    if not request.asks:
        return np.arange(len(offer.rows)), {}
    if _over_quota(offer, request, allowance):
        return np.arange(0), {}
    passing: Array = offer.nodes[OfNode.DEVICES] >= request.devices
    room, cores, cards = offer.cards(OfCard.ROOM), offer.cards(OfCard.CORES), {}
    for ask in request.asks:
        flags = cards[ask] = passing_cards(offer, room, cores, ask, request)
        # Eight flags make one word, whose bits are counted far faster than short rows are summed.
        counts = np.bitwise_count(flags.view(np.uint64))
        passing &= (counts.ravel() if counts.shape[1] == 1 else counts.sum(1)) >= ask.cards
    return passing.nonzero()[0], cards


def refusals(offer: Offer, request: Request, allowance: Allowance) -> list[Refusal | None]:
    """None for a node that passes, and for a closed one, whose refusal is its own.

    The tests go from the last to the first, and each overrules those before it.
    """
    texts = [None, _over_quota(offer, request, allowance), Refusal(Reason.DEVICES)]
    verdict = 1 + (offer.nodes[OfNode.DEVICES] < request.devices)
    for ask in reversed(search_order(request)):
        ranks = _blame(offer, ask, request)
        verdict = np.where(ranks < NO_BARRIER, len(texts) + ranks, verdict)
        texts += _shortfalls(ask)
    wanted = max(ask.cards for ask in request.asks)
    verdict[offer.nodes[OfNode.CARDS] < wanted] = len(texts)
    texts.append(Refusal(Reason.TOO_FEW_CARDS, str(wanted)))
    verdict[offer.nodes[OfNode.DEVICES] < 0] = 0
    return [texts[each] for each in verdict.tolist()]


def _blame(offer: Offer, ask: Ask, request: Request) -> Array:
    """How far the last of the cards that the container needs gets through its tests."""
    memory, ranks = offer.cards(OfCard.MEMORY), offer.cards(OfCard.BARRIER).astype(np.uint8)
    needs = offer.by_card([min(ask.memory_on(card), _NEVER) for card in offer.kinds])
    tests = {Reason.MEMORY: memory < needs, Reason.CORES: offer.cards(OfCard.CORES) < ask.cores}
    if request.wants_alone(ask):
        tests[Reason.EXCLUSIVE] = memory < offer.by_card([card.memory for card in offer.kinds])
    for reason, failed in tests.items():
        np.minimum(ranks, NO_BARRIER - failed * np.uint8(NO_BARRIER - PROGRESS[reason]), out=ranks)
    by_position = np.minimum(ranks, offer.by_card(_ranks(offer, ask, request))).T.copy()
    if ask.cards == 1:
        best: Array = by_position.max(0)
    else:
        best = np.sort(by_position, 0)[-min(ask.cards, len(by_position))]
    return best.astype(np.intp)


@lru_cache(maxsize=256)
def _shortfalls(ask: Ask) -> tuple[Refusal, ...]:
    return tuple(shortfall(ask, reason) for reason in PROGRESS)


def _ranks(offer: Offer, ask: Ask, request: Request) -> list[int]:
    """For each kind, the place in `PROGRESS` of what rules it out even when idle."""
    reasons = _selected(offer.kinds, request.selector) if any(request.selector) else {}
    return [
        PROGRESS[reason]
        if (reason := reasons.get(at) or card_refusal(card, IDLE, ask, _ANY_CARD))
        else NO_BARRIER
        for at, card in enumerate(offer.kinds)
    ]


@lru_cache(maxsize=256)
def _selected(kinds: tuple[Card, ...], selector: Selector) -> dict[int, Reason]:
    return {
        at: Reason.MODE if selector.accepts_model(card.model) else Reason.MODEL
        for at, card in enumerate(kinds)
        if not selector.accepts_kind(card)
    }


def _over_quota(offer: Offer, request: Request, allowance: Allowance) -> Refusal | None:
    if allowance is UNLIMITED:
        return None
    return allowance.refuses(_charge(request, min(offer.kinds, key=lambda card: card.memory)))


def _charge(request: Request, card: Card) -> Amount:
    return Amount(
        peak((ask.container.role, ask.cards * ask.memory_on(card)) for ask in request.asks),
        peak((ask.container.role, ask.cards * ask.cores) for ask in request.asks),
    )
