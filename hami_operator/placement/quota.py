"""How much more a pod may take, under its namespace's quotas and its queues."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card, Model
from hami_operator.model.parts import Parts, part
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Amount, Quota
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.requests import Request, peak
from hami_operator.placement.accepting import suits
from hami_operator.placement.rations import Ration, hopeless, least_parts, overdrawn, rations


class Allowance(NamedTuple):
    """What the tightest quotas leave for one pod, and their names."""

    memory: float = math.inf
    cores: float = math.inf
    cards: float = math.inf
    memory_quota: str = ""
    cores_quota: str = ""
    cards_quota: str = ""
    rations: tuple[Ration, ...] = ()

    def refuses(self, amount: Amount, parts: Parts = ()) -> Refusal | None:
        if amount.cards > self.cards:
            return Refusal(Reason.QUOTA, f"GPU count in ResourceQuota {self.cards_quota}")
        if amount.memory > self.memory:
            return Refusal(Reason.QUOTA, f"GPU memory in ResourceQuota {self.memory_quota}")
        if amount.cores > self.cores:
            return Refusal(Reason.QUOTA, f"GPU cores in ResourceQuota {self.cores_quota}")
        return overdrawn(self.rations, parts) if self.rations else None

    def rules_out(self, request: Request, cards: Iterable[Card]) -> Refusal | None:
        """A refusal that holds whichever of these cards the pod gets."""
        cards = list(cards)
        return self.refuses(least_amount(request, cards)) or (
            hopeless(self.rations, least_parts(request, cards)) if self.rations else None
        )


UNLIMITED = Allowance()


def spent(books: Snapshot, quota: Quota) -> Amount:
    total = Amount()
    for traits, amount in (books.spent.get(quota.namespace) or {}).items():
        if quota.covers(traits):
            total = total.plus(amount)
    return total


def allowance(books: Snapshot, pod: Pod) -> Allowance:
    left = UNLIMITED
    for _, quota in sorted((books.quotas.get(pod.namespace) or {}).items()):
        if not quota.covers(pod.traits):
            continue
        for what, limit, used in zip(
            Amount._fields, quota.limits, spent(books, quota), strict=True
        ):
            # Floored at 0: a quota lowered below its use still admits a pod that takes none of it.
            if limit is not None and limit - used < getattr(left, what):
                tighter: dict[str, Any] = {what: max(0, limit - used), f"{what}_quota": quota.name}
                left = left._replace(**tighter)
    return left._replace(rations=given) if (given := rations(books, pod)) else left


def least_amount(request: Request, cards: Iterable[Card]) -> Amount:
    """The least that the request could be charged on any of these cards."""
    kinds: list[Card] = []
    if not all(ask.memory for ask in request.asks):
        known = {(c.vendor, c.model, c.memory, c.sizes): c for c in cards if c.memory}
        kinds = [card for card in known.values() if suits(request, card)]
    memory = peak(
        (ask.container.role, ask.cards * (ask.memory or min(map(ask.memory_on, kinds), default=1)))
        for ask in request.asks
    )
    cores = peak((ask.container.role, ask.cards * ask.cores) for ask in request.asks)
    return Amount(memory, cores, request.devices)


def is_ample(allowance: Allowance, request: Request, cards: Sequence[Card]) -> bool:
    """Whether the allowance covers the pod whichever of these cards it gets."""
    if allowance is UNLIMITED:
        return True
    asks, kinds = request.asks, {card.kind for card in cards if card.vendor == request.vendor}
    memory = sum(ask.cards * max(map(ask.memory_on, kinds), default=0) for ask in asks)
    cores = sum(ask.cards * max(map(ask.cores_on, kinds), default=0) for ask in asks)
    parts = Counter[Model]()
    for ask in asks if allowance.rations else ():
        alone, most = request.wants_alone(ask), Counter[Model]()
        for card in (card for card in kinds if suits(request, card)):
            size = ask.cards * part(card, ask.memory_on(card), ask.cores_on(card), alone)
            most[card.vendor_model] = max(most[card.vendor_model], size)
        parts += most
    return not allowance.refuses(Amount(memory, cores, request.devices), tuple(parts.items()))


def all_cards(books: Snapshot) -> Iterator[Card]:
    return (card for book in books.nodes.values() for card in book.node.cards)
