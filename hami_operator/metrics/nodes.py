"""The series that follow from one node's book. Names without `operator` in them are HAMi's."""

from collections.abc import Container, Iterator, Mapping
from functools import lru_cache
from itertools import chain, product

from prometheus_client.utils import floatToGoString

from hami_operator.formats.quantities import MIB
from hami_operator.model.cards import WHOLE, Card
from hami_operator.model.charges import Charge
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.refusals import Reason
from hami_operator.model.requests import Role
from hami_operator.placement.accepting import has_room, hindrance
from hami_operator.vendors import Vendors
from hami_operator.vendors.mig import placement

ZONE = {"zone": "vGPU"}

FAMILIES = {
    "hami_gpu_memory_limit_bytes": "A card's memory.",
    "hami_gpu_core_limit_ratio": "A card's cores, in its vendor's units.",
    "hami_gpu_memory_allocated_bytes": "Memory charged to a card.",
    "hami_gpu_core_allocated_ratio": "Cores charged to a card, in the units of its limit.",
    "hami_gpu_shared_count": "Containers charged to a card.",
    "hami_node_gpu_overview": "Memory charged to a card, in bytes.",
    "hami_node_gpu_memory_allocated_ratio": "The part of a card's memory charged, from 0 to 1.",
    "hami_node_gpu_mig_instance_info": "A MIG instance that has been made for a pod.",
    "hami_vgpu_memory_allocated_bytes": "Memory charged for a container on a card.",
    "hami_vgpu_core_allocated_ratio": "Cores charged for a container on a card.",
    "hami_operator_mig_instance_bytes": "The memory of a MIG instance that a pod has reserved.",
    "hami_operator_card_available": "1 if the card is healthy, uncordoned and can be given out.",
    "hami_operator_card_whole_cores": "The cores of a whole card, where those are not 100.",
    "hami_operator_node_stranded_memory_bytes": "Free memory on cards that can take no new pod.",
    "hami_operator_node_stranded_cores": "Free cores on those cards. 100 is one card.",
    "hami_operator_node_problem": "1 for a node that takes no new GPU pods, by reason.",
    "hami_operator_stranded_pod": "1 for a pod whose card its node no longer lists.",
    "hami_operator_unaccounted_pod": "1 for a pod that uses cards without a readable allocation.",
}


_Sample = tuple[str, str, float]
"""A family's name, the labels as text, and the value."""

_number = lru_cache(maxsize=4096)(floatToGoString)


def of_vendor(key: str) -> dict[str, str]:
    """The default vendor's series have no such label."""
    return {"vendor": key} if key else {}


def without_memory(vendors: Vendors) -> frozenset[str]:
    """Their cards' "memory" is a count of shares, and stands for their compute."""
    return frozenset(row.key for row in vendors if not row.memory)


def sections(book: NodeBook, counted: Container[str]) -> list[bytes]:
    """The lines of each of `FAMILIES`, in that order. `counted` are the vendors `without_memory`.

    prometheus-client would check and write a card's labels anew for each of its eight series.
    """
    values: dict[str, dict[str, float]] = {name: {} for name in FAMILIES}
    for name, labels, value in _samples(book, counted):
        # A pod and its successor of the same name are briefly both here, and must add up.
        family = values[name]
        family[labels] = family.get(labels, 0) + value
    return [
        "".join([f"{name}{{{key}}} {_number(value)}\n" for key, value in family.items()]).encode()
        for name, family in values.items()
    ]


def _samples(book: NodeBook, counted: Container[str]) -> Iterator[_Sample]:
    node = book.node
    ours = not node.unclaimed or any(charge.footprint for charge in book.charges.values())
    if node.foreign or (book.unaccounted and not ours):
        return iter(())  # The vendor's own plugin serves its pods.
    troubles = _troubles(book) if ours else ()
    return chain(_cards(book, counted), _stranded(book, counted), _pods(book, counted), troubles)


def _text(labels: Mapping[str, str]) -> str:
    return ",".join(map(_label, sorted(labels.items())))


@lru_cache(maxsize=1024)
def _label(pair: tuple[str, str]) -> str:
    value = pair[1].replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
    return f'{pair[0]}="{value}"'


def _cards(book: NodeBook, counted: Container[str]) -> Iterator[_Sample]:
    for card, used in zip(book.node.cards, book.used, strict=True):
        own = ZONE | {
            "node": book.node.name,
            "device_uuid": card.uuid,
            "device_index": str(card.index),
            "device_type": card.model,
        }
        labels = _text(own)
        ours = _text(own | of_vendor(card.vendor)) if card.vendor else labels
        yield "hami_gpu_core_limit_ratio", labels, card.cores
        yield "hami_gpu_shared_count", labels, used.slots
        yield "hami_operator_card_available", ours, card.usable
        if (whole := _whole_cores(card)) != WHOLE:
            yield "hami_operator_card_whole_cores", ours, whole
        if card.vendor in counted:
            yield "hami_gpu_core_allocated_ratio", labels, _as_cores(card, used.memory)
            continue
        with_cores = f'device_cores="{card.cores}",{labels}'
        overview = f'{with_cores},device_memory_limit="{card.memory}"'
        yield "hami_gpu_core_allocated_ratio", labels, used.cores
        yield "hami_gpu_memory_limit_bytes", labels, card.memory * MIB
        yield "hami_gpu_memory_allocated_bytes", with_cores, used.memory * MIB
        yield "hami_node_gpu_overview", overview, used.memory * MIB
        if card.memory:
            yield "hami_node_gpu_memory_allocated_ratio", labels, used.memory / card.memory


def _whole_cores(card: Card) -> int:
    """The default vendor's shared cards have more than 100 only by being oversold."""
    return max(1, card.cores) if card.vendor or card.sizes else WHOLE


def _as_cores(card: Card, shares: int) -> float:
    """On a card that is shared only by count."""
    return card.cores * shares / max(1, card.memory)


def _stranded(book: NodeBook, counted: Container[str]) -> Iterator[_Sample]:
    node, texts = {"node": book.node.name}, dict[str, str]()
    closed = book.node.problem or book.devices >= book.node.devices
    for card, used in zip(book.node.cards, book.used, strict=True):
        if (labels := texts.get(card.vendor)) is None:
            labels = texts[card.vendor] = _text(node | of_vendor(card.vendor))
        memory, cores = 0, 0.0
        if closed or hindrance(book, card.vendor) or not has_room(card, used):
            memory = max(0, card.memory - used.memory)
            free = _as_cores(card, memory) if card.vendor in counted else card.cores - used.cores
            cores = max(0, free) * WHOLE / _whole_cores(card)
        yield "hami_operator_node_stranded_cores", labels, cores
        if card.vendor not in counted:
            yield "hami_operator_node_stranded_memory_bytes", labels, memory * MIB


def _pods(book: NodeBook, counted: Container[str]) -> Iterator[_Sample]:
    cards = {card.uuid: card for card in book.node.cards}
    node = ZONE | {"node": book.node.name}
    has_instances = any(card.sizes or card.partitioned for card in book.node.cards)
    for charge in book.charges.values():
        pod = node | {"namespace": charge.pod.namespace, "pod": charge.pod.name}
        for position, uuid, memory, cores in _parts(charge):
            if card := cards.get(uuid):
                labels = _text(pod | {"container_index": str(position), "device_uuid": uuid})
                if card.vendor in counted:
                    yield "hami_vgpu_core_allocated_ratio", labels, _as_cores(card, memory)
                else:
                    yield "hami_vgpu_memory_allocated_bytes", labels, memory * MIB
                    yield "hami_vgpu_core_allocated_ratio", labels, cores
        if charge.pod.instances:
            yield from _made(charge, cards)
        if has_instances and not charge.pod.vendor:
            yield from _reserved(charge, cards)


def _made(charge: Charge, cards: Mapping[str, Card]) -> Iterator[_Sample]:
    # An init container and a later one may name the same instance.
    for instance in dict.fromkeys(charge.pod.instances):
        if card := cards.get(instance.card):
            facts = ZONE | {
                "node": charge.node,
                "device_uuid": card.uuid,
                "device_index": str(card.index),
                "mig_uuid": instance.uuid,
                "profile": instance.profile,
                "gpu_instance_id": instance.gpu_instance,
                "compute_instance_id": instance.compute_instance,
                "placement_start": instance.start,
                "placement_size": instance.size,
            }
            yield "hami_node_gpu_mig_instance_info", _text(facts), 1


def _reserved(charge: Charge, cards: Mapping[str, Card]) -> Iterator[_Sample]:
    known = {(each.card, each.start): each for each in charge.pod.instances}
    for share in dict.fromkeys(share for grant in charge.allocation for share in grant.shares):
        if share.place and (card := cards.get(share.card)):
            place, size = placement(share.place), share.size_on(card)
            made = known.get((card.uuid, str(place["start"])))
            facts = {
                "node": charge.node,
                "namespace": charge.pod.namespace,
                "pod": charge.pod.name,
                "device_uuid": card.uuid,
                "device_index": str(card.index),
                "profile": size.name if size else made.profile if made else "",
                "placement_start": str(place["start"]),
                "placement_size": str(place["size"]),
                "mig_uuid": made.uuid if made else "",
            }
            yield "hami_operator_mig_instance_bytes", _text(facts), share.memory * MIB


def _parts(charge: Charge) -> Iterator[tuple[int, str, int, int]]:
    """The pod's charge, split among its containers.

    An init container gets only what it adds to the others', so the parts add up to the charge.
    """
    left = {card: [usage.memory, usage.cores] for card, usage in charge.footprint}
    for container, shares in sorted(charge.allocation, key=lambda g: g.container.role is Role.INIT):
        for card, *wanted, _ in shares:
            memory, cores = map(min, zip(wanted, left[card], strict=True))
            left[card] = [left[card][0] - memory, left[card][1] - cores]
            yield container.position, card, memory, cores
    for card, usage in charge.pod.besides:
        yield 0, card, usage.memory, usage.cores


def _troubles(book: NodeBook) -> Iterator[_Sample]:
    node = {"node": book.node.name}
    problem, reasons = book.node.problem, [Reason.STALLED] * bool(book.stalled)
    if problem and (problem.reason is not Reason.UNREGISTERED or book.node.devices):
        reasons.append(problem.reason)
    for reason, vendor in product(reasons, book.node.vendors):
        yield "hami_operator_node_problem", _text(node | {"reason": reason} | of_vendor(vendor)), 1
    for charge, card in book.lost_cards():
        pod = {"namespace": charge.pod.namespace, "pod": charge.pod.name, "device_uuid": card}
        yield "hami_operator_stranded_pod", _text(node | pod), 1
    for uid in book.unaccounted:
        pod = {"namespace": book.charges[uid].pod.namespace, "pod": book.charges[uid].pod.name}
        yield "hami_operator_unaccounted_pod", _text(node | pod), 1
