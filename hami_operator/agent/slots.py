"""The kubelet's devices: one for each slot of each card."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from hami_operator.agent.messages import wire
from hami_operator.model.cards import Card


def devices(cards: Iterable[Card], numa_hints: bool) -> Any:
    return wire.Devices(
        devices=[
            wire.Device(
                id=f"{card.uuid}-{slot}",
                health="Healthy" if card.healthy else "Unhealthy",
                topology={"nodes": [{"id": card.numa}]} if numa_hints else None,
            )
            for card in cards
            for slot in range(card.slots)
        ]
    )


def card_of(device: str) -> str:
    return device.rpartition("-")[0]


def preferred(cards: Sequence[str], available: Iterable[str], required: Sequence[str]) -> list[str]:
    """A device for each mention of a card, as far as the kubelet leaves the choice.

    It requires those that the pod's init containers had, whatever their card. Low slots come
    first, since they survive a lower `split_count`.
    """
    wanted = Counter(cards) - Counter(map(card_of, required))
    free: dict[str, list[str]] = {}
    for device in sorted(set(available) - set(required), key=lambda device: (len(device), device)):
        free.setdefault(card_of(device), []).append(device)
    chosen = [device for card, times in wanted.items() for device in free.get(card, [])[:times]]
    return [*required, *chosen][: len(cards)]
