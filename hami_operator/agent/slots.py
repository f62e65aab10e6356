"""The kubelet's devices: one for each slot of each card."""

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
    """A device of each card, as far as the kubelet leaves the choice.

    It requires those that the pod's init containers had, whatever their card. Low slots come
    first, since they survive a lower `split_count`.
    """
    lowest: dict[str, str] = {}
    for device in sorted(available, key=lambda device: (len(device), device)):
        lowest.setdefault(card_of(device), device)
    covered = set(map(card_of, required))
    chosen = [lowest[card] for card in cards if card in lowest and card not in covered]
    return [*required, *chosen][: len(cards)]
