"""How much more a namespace may take."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hami_operator.model.allocations import Footprint
from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Amount, Quota
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.requests import Request, peak


class Allowance(NamedTuple):
    """What the tightest quotas leave for one pod, and their names."""

    memory: float = math.inf
    cores: float = math.inf
    memory_quota: str = ""
    cores_quota: str = ""

    def refuses(self, amount: Amount) -> Refusal | None:
        if amount.memory > self.memory:
            return Refusal(Reason.QUOTA, f"GPU memory in ResourceQuota {self.memory_quota}")
        if amount.cores > self.cores:
            return Refusal(Reason.QUOTA, f"GPU cores in ResourceQuota {self.cores_quota}")
        return None

    def refuses_footprint(self, footprint: Footprint) -> Refusal | None:
        memory = sum(usage.memory for _, usage in footprint)
        return self.refuses(Amount(memory, sum(usage.cores for _, usage in footprint)))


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
        used = spent(books, quota)
        # Floored at 0: a quota lowered below its use still admits a pod that takes none of it.
        if quota.memory is not None and (memory := quota.memory - used.memory) < left.memory:
            left = left._replace(memory=max(0, memory), memory_quota=quota.name)
        if quota.cores is not None and (cores := quota.cores - used.cores) < left.cores:
            left = left._replace(cores=max(0, cores), cores_quota=quota.name)
    return left


def least_amount(request: Request, cards: Iterable[Card]) -> Amount:
    """The least that the request could be charged on any of these cards."""
    smallest = None
    if not all(ask.memory for ask in request.asks):
        sizes = {(card.model, card.memory): card for card in cards if card.memory}
        accepted = (card for card in sizes.values() if request.selector.accepts_model(card.model))
        smallest = min(accepted, key=lambda card: card.memory, default=None)
    memory = peak(
        (ask.container.role, ask.cards * (ask.memory_on(smallest) if smallest else ask.memory or 1))
        for ask in request.asks
    )
    return Amount(memory, peak((ask.container.role, ask.cards * ask.cores) for ask in request.asks))


def all_cards(books: Snapshot) -> Iterator[Card]:
    return (card for book in books.nodes.values() for card in book.node.cards)
