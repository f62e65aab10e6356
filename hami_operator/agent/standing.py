"""Whether the kubelet still takes us for its GPU plugin. It tells no plugin that it does not.

The plugin that registered last gets the calls. And when either of two hangs up, a kubelet may
drop the devices of the other.
"""

from collections.abc import Collection, Set
from typing import NamedTuple, Self

from hami_operator.agent.slots import card_of
from hami_operator.model.cards import Card

_SETTLING_SECONDS = 1.5
"""The kubelet takes a moment over a list, and a plugin that restarts a moment to send one."""


class Standing(NamedTuple):
    confirmed: float
    """When the kubelet last had devices, or got a list from us."""
    cards: frozenset[str] = frozenset()
    """All that we have listed."""
    healthy: bool = False
    """Whether our last list had a healthy device."""
    displaced: bool = False
    dropped: bool = False

    def after_sending(self, cards: Collection[Card], now: float) -> Self:
        return self._replace(
            confirmed=now,
            cards=self.cards | {card.uuid for card in cards},
            healthy=any(card.healthy for card in cards),
        )

    def after_seeing(self, allocatable: Set[str], now: float) -> Self:
        if allocatable:
            foreign = self.cards.isdisjoint(map(card_of, allocatable))
            return self._replace(confirmed=now, displaced=foreign)
        missed = self.healthy or self.displaced
        return self._replace(dropped=missed and now - self.confirmed > _SETTLING_SECONDS)
