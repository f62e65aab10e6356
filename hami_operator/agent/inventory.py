"""From the driver's readings to the cards that this node offers."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import NamedTuple

from immutables import Map

from hami_operator import __version__
from hami_operator.agent.drivers import Gpu, Links
from hami_operator.agent.settings import Sharing
from hami_operator.formats import names, registrations
from hami_operator.formats.quantities import MIB
from hami_operator.model.cards import WHOLE, Card


class Condition(NamedTuple):
    gpu: Gpu
    """The last reading that the card gave."""
    answers: bool = True
    fault: str = ""
    """Empty while it is healthy."""
    faulted: float = 0


Inventory = Map[str, Condition]
"""Every card seen since the agent started, by UUID."""


def observe(before: Inventory, gpus: Iterable[Gpu], sharing: Sharing, now: float) -> Inventory:
    """A card that falls silent stays listed as unhealthy, so its pods stay accounted for."""
    after = {
        uuid: Condition(old.gpu, False, "it does not answer", now) for uuid, old in before.items()
    }
    for gpu in gpus:
        old = before.get(gpu.uuid)
        if xids := sorted(set(gpu.xids).difference(sharing.ignored_xids)):
            after[gpu.uuid] = Condition(gpu, True, f"Xid {', '.join(map(str, xids))}", now)
        elif gpu.needs_reset:
            after[gpu.uuid] = Condition(gpu, True, "it needs a reset", now)
        elif old and old.fault and now - old.faulted < sharing.recovery_seconds:
            after[gpu.uuid] = old._replace(gpu=gpu, answers=True)
        else:
            after[gpu.uuid] = Condition(gpu)
    return Map(after)


def offered(inventory: Inventory, sharing: Sharing) -> tuple[Card, ...]:
    excluded = {word.lower() for word in sharing.excluded_cards}
    cards = (
        _card(condition, sharing)
        for uuid, condition in inventory.items()
        if excluded.isdisjoint((uuid.lower(), str(condition.gpu.index)))
    )
    return tuple(sorted((card for card in cards if card.memory), key=lambda card: card.index))


def _card(condition: Condition, sharing: Sharing) -> Card:
    gpu = condition.gpu
    memory = (gpu.total or 0) // MIB or sharing.unified_memory
    return Card(
        uuid=gpu.uuid,
        index=gpu.index,
        model=gpu.name if gpu.name.startswith(names.VENDOR) else f"{names.VENDOR}-{gpu.name}",
        memory=_scaled(memory, sharing.memory_scaling),
        cores=_scaled(WHOLE, sharing.core_scaling),
        slots=sharing.split_count,
        numa=gpu.numa or 0,
        mode=names.PARTITIONED_MODE if gpu.partitioned else names.SHARED_MODE,
        healthy=not condition.fault,
        partitioned=gpu.partitioned,
    )


def _scaled(amount: int, factor: float) -> int:
    # In binary, 100 times 1.15 falls just short of 115.
    return int(amount * Decimal(str(factor)))


def annotation_changes(
    current: Mapping[str, str], cards: tuple[Card, ...], links: Links, paused: bool
) -> dict[str, str | None]:
    """What to patch on the Node. Comparing with the Node itself also repairs others' edits."""
    uuids = {card.uuid for card in cards}
    links = {pair: score for pair, score in links.items() if uuids.issuperset(pair)}
    wanted = {
        names.REGISTER: registrations.encode(cards, agent=__version__),
        names.LINKS: registrations.encode_links(links) if links else None,
        names.PAUSED: "true" if paused else None,
    }
    if registrations.AGENT not in current.get(names.REGISTER, ""):
        # The plugin that we take over from would have cleared it, and we never write to pods.
        wanted[names.LOCK] = None
    return {key: value for key, value in wanted.items() if current.get(key) != value}
