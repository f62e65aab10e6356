"""`fit`'s tests for each container alone, on every offered state at once.

What the screen refuses, `fit` refuses. What it passes still needs `fit`'s search, unless
`is_decisive` says otherwise.
"""

import math
from functools import lru_cache

import numpy as np

from hami_operator.model.cards import IDLE, WHOLE, Card
from hami_operator.model.quotas import Amount
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.requests import Ask, Request, Selector, peak
from hami_operator.placement.fit import PROGRESS, card_refusal, search_order, shortfall
from hami_operator.placement.offers import FAULTLESS, Array, Grid, Offer
from hami_operator.placement.quota import UNLIMITED, Allowance

_REASONS = list(PROGRESS)


def names_cards(request: Request) -> bool:
    """States know no UUIDs, so the nodes in one state may give such a pod different answers."""
    return bool(request.selector.uuids or request.selector.banned_uuids)


def wants_it_alone(ask: Ask, request: Request) -> bool:
    return ask.cores >= WHOLE or request.policy.exclusive


def is_decisive(grid: Grid, request: Request, allowance: Allowance) -> bool:
    asks = request.asks
    if len(asks) > 1 or names_cards(request) or (request.policy.numa_bind and asks[0].cards > 1):
        return False
    largest = max(grid.kinds, key=lambda card: card.memory)
    return allowance is UNLIMITED or not allowance.refuses(_charge(request, largest))


def passing_cards(grid: Grid, ask: Ask, request: Request) -> Array:
    needs = _on_kinds(grid.kinds, ask, request.selector)[0]
    passing: Array = grid.room >= grid.by_card(needs)
    if ask.cores:
        passing &= grid.cores >= ask.cores
    if wants_it_alone(ask, request):
        passing &= grid.sharers == 0
    return passing


def passing_states(grid: Grid, request: Request, allowance: Allowance) -> Array:
    passing: Array = grid.devices >= request.devices
    for ask in request.asks:
        cards = passing_cards(grid, ask, request)
        passing &= cards.any(0) if ask.cards == 1 else cards.sum(0) >= ask.cards
    return passing & False if _over_quota(grid, request, allowance) else passing


def refusals(offer: Offer, request: Request, allowance: Allowance) -> list[Refusal | None]:
    """One for each column. Tests go from the last to the first, and each overrules the rest."""
    grid = offer.grid
    texts = [_over_quota(grid, request, allowance), Refusal(Reason.DEVICES)]
    verdict = (grid.devices < request.devices).astype(np.intp)
    for ask in reversed(search_order(request)):
        ranks = _blame(grid, ask, request)
        verdict = np.where(ranks < FAULTLESS, len(texts) + ranks, verdict)
        texts += _shortfalls(ask)
    wanted = max(ask.cards for ask in request.asks)
    verdict[grid.cards < wanted] = len(texts)
    texts.append(Refusal(Reason.TOO_FEW_CARDS, str(wanted)))
    found = [texts[each] for each in verdict.tolist()]
    for column in (grid.open == 0).nonzero()[0].tolist():
        state, enough = offer.state(column), grid.cards[column] >= wanted
        found[column] = state.problem or (state.hindrance if enough else texts[-1])
    return found


def _blame(grid: Grid, ask: Ask, request: Request) -> Array:
    """How far the last of the cards that the container needs gets through its tests."""
    memory = grid.by_card(float(ask.memory_on(card)) for card in grid.kinds)
    taken = grid.sharers if wants_it_alone(ask, request) else grid.exclusive
    ranks = np.where(taken > 0, PROGRESS[Reason.EXCLUSIVE], FAULTLESS)
    ranks = np.where(grid.cores < (ask.cores or 0.5), PROGRESS[Reason.CORES], ranks)
    ranks = np.where(grid.memory < memory, PROGRESS[Reason.MEMORY], ranks)
    ranks = np.where(grid.slots <= 0, PROGRESS[Reason.SLOTS], ranks)
    lasting = grid.by_card(_on_kinds(grid.kinds, ask, request.selector)[1])
    ranks = np.minimum(np.minimum(ranks, lasting), grid.fault)
    last: Array = ranks.max(0) if ask.cards == 1 else np.sort(ranks, 0)[-min(ask.cards, len(ranks))]
    return last.astype(np.intp)


@lru_cache(maxsize=256)
def _shortfalls(ask: Ask) -> tuple[Refusal, ...]:
    return tuple(shortfall(ask, reason) for reason in _REASONS)


@lru_cache(maxsize=1024)
def _on_kinds(
    kinds: tuple[Card, ...], ask: Ask, selector: Selector
) -> tuple[tuple[float, ...], tuple[int, ...]]:
    """For each kind: the memory needed, and the rank of what rules it out even when idle."""
    request = Request(selector=selector._replace(uuids=(), banned_uuids=()))
    reasons = [card_refusal(card, IDLE, ask, request) for card in kinds]
    needs = (
        math.inf if reason else float(ask.memory_on(card))
        for card, reason in zip(kinds, reasons, strict=True)
    )
    return tuple(needs), tuple(PROGRESS[reason] if reason else FAULTLESS for reason in reasons)


def _over_quota(grid: Grid, request: Request, allowance: Allowance) -> Refusal | None:
    if allowance is UNLIMITED:
        return None
    return allowance.refuses(_charge(request, min(grid.kinds, key=lambda card: card.memory)))


def _charge(request: Request, card: Card) -> Amount:
    return Amount(
        peak((ask.container.role, ask.cards * ask.memory_on(card)) for ask in request.asks),
        peak((ask.container.role, ask.cards * ask.cores) for ask in request.asks),
    )
