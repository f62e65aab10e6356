"""From the cards' conditions to what this node offers."""

from collections.abc import Mapping
from decimal import Decimal

from hami_operator import __version__
from hami_operator.agent.drivers import Links
from hami_operator.agent.health import Condition, Inventory
from hami_operator.agent.settings import Sharing
from hami_operator.formats import names, registrations
from hami_operator.formats.quantities import MIB
from hami_operator.model.cards import WHOLE, Card
from hami_operator.vendors.nvidia import NVIDIA


def whole(inventory: Inventory, sharing: Sharing) -> tuple[Card, ...]:
    """The cards in service, with all their memory."""
    cards = (_card(each, sharing) for each in inventory.values() if not sharing.excludes(each.gpu))
    return tuple(sorted((card for card in cards if card.memory), key=lambda card: card.index))


def offered(inventory: Inventory, sharing: Sharing, held: Mapping[str, int]) -> tuple[Card, ...]:
    """Without the driver's reserve, which no container can allocate.

    HAMi offers it, so pods may hold it: `held` is their MiB by card. The offer covers them, and
    falls as they end, so the card is full meanwhile and never overcommitted.
    """

    def trimmed(card: Card) -> Card:
        gpu = inventory[card.uuid].gpu
        if sharing.offer_reserved_memory or not gpu.total:
            return card
        usable = _scaled((gpu.total - gpu.reserved) // MIB, sharing.memory_scaling)
        return card._replace(memory=min(card.memory, max(usable, held.get(card.uuid, 0))))

    return tuple(map(trimmed, whole(inventory, sharing)))


def _card(condition: Condition, sharing: Sharing) -> Card:
    gpu = condition.gpu
    memory = (gpu.total or 0) // MIB or sharing.unified_memory
    return Card(
        uuid=gpu.uuid,
        index=gpu.index,
        model=gpu.name if gpu.name.startswith(NVIDIA.word) else f"{NVIDIA.word}-{gpu.name}",
        memory=_scaled(memory, sharing.memory_scaling),
        cores=_scaled(WHOLE, sharing.core_scaling),
        slots=sharing.split_count,
        numa=gpu.numa or 0,
        mode=NVIDIA.partitioned_mode if gpu.partitioned else NVIDIA.shared_mode,
        healthy=not condition.fault,
        partitioned=gpu.partitioned,
    )


def _scaled(amount: int, factor: float) -> int:
    # In binary, 100 times 1.15 falls just short of 115.
    return int(amount * Decimal(str(factor)))


def annotation_changes(
    current: Mapping[str, str], cards: tuple[Card, ...], links: Links, paused: str
) -> dict[str, str | None]:
    """What to patch on the Node. Comparing with the Node itself also repairs others' edits.

    `paused` is why the node can take no pods, or empty.
    """
    uuids = {card.uuid for card in cards}
    links = {pair: score for pair, score in links.items() if uuids.issuperset(pair)}
    wanted = {
        NVIDIA.register: registrations.encode(cards, agent=__version__),
        NVIDIA.links: registrations.encode_links(links) if links else None,
        names.PAUSED: paused or None,
    }
    if registrations.AGENT not in current.get(NVIDIA.register, ""):
        # The plugin that we take over from would have cleared it, and we never write to pods.
        wanted[names.LOCK] = None
    return {key: value for key, value in wanted.items() if current.get(key) != value}
