"""From the cards' conditions to what this node offers."""

from collections.abc import Collection, Mapping
from decimal import Decimal

from immutables import Map

from hami_operator import __version__
from hami_operator.agent.drivers import Links
from hami_operator.agent.health import Condition, Inventory
from hami_operator.agent.profiles import Cut
from hami_operator.agent.settings import Sharing
from hami_operator.formats import names, registrations
from hami_operator.formats.quantities import MIB
from hami_operator.model.cards import WHOLE, Card
from hami_operator.vendors.nvidia import NVIDIA

_NO_CUTS: Mapping[str, Cut] = Map()


def whole(
    inventory: Inventory, sharing: Sharing, cuts: Mapping[str, Cut] = _NO_CUTS
) -> tuple[Card, ...]:
    """The cards in service, with all their memory, in the mode that they have."""
    cards = (
        _card(each, sharing, cuts.get(uuid, Cut()))
        for uuid, each in inventory.items()
        if not sharing.excludes(each.gpu)
    )
    return tuple(sorted((card for card in cards if card.memory), key=lambda card: card.index))


def offered(
    inventory: Inventory,
    sharing: Sharing,
    held: Mapping[str, int],
    cuts: Mapping[str, Cut] = _NO_CUTS,
    closed: Collection[str] = (),
) -> tuple[Card, ...]:
    """Without the driver's reserve, which no container can allocate.

    HAMi offers it, so pods may hold it: `held` is their MiB by card. The offer covers them, and
    falls as they end, so the card is full meanwhile and never overcommitted.

    A `closed` card is listed in MIG mode without profiles, which keeps its pods and gets no more.
    """

    def trimmed(card: Card) -> Card:
        gpu = inventory[card.uuid].gpu
        if card.uuid in closed:
            return card._replace(mode=NVIDIA.partitioned_mode, partitioned=True)
        if gpu.partitioned:
            sizes = cuts.get(card.uuid, Cut()).sizes
            return card._replace(sizes=sizes, partitioned=not sizes)
        if sharing.offer_reserved_memory or not gpu.total:
            return card
        usable = _scaled((gpu.total - gpu.reserved) // MIB, sharing.memory_scaling)
        return card._replace(memory=min(card.memory, max(usable, held.get(card.uuid, 0))))

    return tuple(map(trimmed, whole(inventory, sharing, cuts)))


def _card(condition: Condition, sharing: Sharing, cut: Cut) -> Card:
    gpu = condition.gpu
    memory = (gpu.total or 0) // MIB or sharing.unified_memory
    card = Card(
        uuid=gpu.uuid,
        index=gpu.index,
        model=gpu.name if gpu.name.startswith(NVIDIA.word) else f"{NVIDIA.word}-{gpu.name}",
        memory=_scaled(memory, sharing.memory_scaling),
        cores=_scaled(WHOLE, sharing.core_scaling),
        slots=sharing.split_count,
        numa=gpu.numa or 0,
        mode=NVIDIA.shared_mode,
        healthy=not condition.fault,
    )
    if not gpu.partitioned:
        return card
    return card._replace(
        memory=max(memory, cut.memory),
        cores=WHOLE + cut.surplus,
        slots=max(card.slots, cut.most),
        mode=NVIDIA.partitioned_mode,
        partitioned=True,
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
