"""The series that follow from one node's book. Names without `operator` in them are HAMi's."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import chain

from prometheus_client.utils import floatToGoString

from hami_operator.formats.quantities import MIB
from hami_operator.model.charges import Charge
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.refusals import Reason
from hami_operator.model.requests import Role
from hami_operator.placement.accepting import has_room, hindrance

ZONE = {"zone": "vGPU"}

FAMILIES = {
    "hami_gpu_memory_limit_bytes": "A card's memory.",
    "hami_gpu_core_limit_ratio": "A card's cores. 100 is one card.",
    "hami_gpu_memory_allocated_bytes": "Memory charged to a card.",
    "hami_gpu_core_allocated_ratio": "Cores charged to a card, from 0 to 100.",
    "hami_gpu_shared_count": "Containers charged to a card.",
    "hami_node_gpu_overview": "Memory charged to a card, in bytes.",
    "hami_node_gpu_memory_allocated_ratio": "The part of a card's memory charged, from 0 to 1.",
    "hami_node_gpu_mig_instance_info": "A MIG instance that a pod has reserved.",
    "hami_vgpu_memory_allocated_bytes": "Memory charged for a container on a card.",
    "hami_vgpu_core_allocated_ratio": "Cores charged for a container on a card, from 0 to 100.",
    "hami_operator_card_available": "1 if the card is healthy, uncordoned and not in MIG mode.",
    "hami_operator_node_stranded_memory_bytes": "Free memory on cards that can take no new pod.",
    "hami_operator_node_stranded_cores": "Free cores on those cards. 100 is one card.",
    "hami_operator_node_problem": "1 for a node that takes no new GPU pods, by reason.",
    "hami_operator_stranded_pod": "1 for a pod whose card its node no longer lists.",
    "hami_operator_unaccounted_pod": "1 for a pod that uses cards without a readable allocation.",
}


_Sample = tuple[str, str, float]
"""A family's name, the labels as text, and the value."""

_number = lru_cache(maxsize=4096)(floatToGoString)


def sections(book: NodeBook) -> list[bytes]:
    """The lines of each of `FAMILIES`, in that order.

    prometheus-client would check and write a card's labels anew for each of its eight series.
    """
    values: dict[str, dict[str, float]] = {name: {} for name in FAMILIES}
    for name, labels, value in chain(_cards(book), _stranded(book), _pods(book), _troubles(book)):
        # A pod and its successor of the same name are briefly both here, and must add up.
        family = values[name]
        family[labels] = family.get(labels, 0) + value
    return [
        "".join([f"{name}{{{key}}} {_number(value)}\n" for key, value in family.items()]).encode()
        for name, family in values.items()
    ]


def _text(labels: Mapping[str, str]) -> str:
    return ",".join(map(_label, sorted(labels.items())))


@lru_cache(maxsize=1024)
def _label(pair: tuple[str, str]) -> str:
    value = pair[1].replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
    return f'{pair[0]}="{value}"'


def _cards(book: NodeBook) -> Iterator[_Sample]:
    for card, used in zip(book.node.cards, book.used, strict=True):
        own = ZONE | {
            "node": book.node.name,
            "device_uuid": card.uuid,
            "device_index": str(card.index),
            "device_type": card.model,
        }
        cores = own | {"device_cores": str(card.cores)}
        labels, with_cores = _text(own), _text(cores)
        overview = _text(cores | {"device_memory_limit": str(card.memory)})
        yield "hami_gpu_memory_limit_bytes", labels, card.memory * MIB
        yield "hami_gpu_core_limit_ratio", labels, card.cores
        yield "hami_gpu_memory_allocated_bytes", with_cores, used.memory * MIB
        yield "hami_gpu_core_allocated_ratio", labels, used.cores
        yield "hami_gpu_shared_count", labels, used.slots
        yield "hami_node_gpu_overview", overview, used.memory * MIB
        yield "hami_operator_card_available", labels, card.usable
        if card.memory:
            yield "hami_node_gpu_memory_allocated_ratio", labels, used.memory / card.memory


def _stranded(book: NodeBook) -> Iterator[_Sample]:
    node = _text({"node": book.node.name})
    closed = book.node.problem or hindrance(book) or book.devices >= book.node.devices
    for card, used in zip(book.node.cards, book.used, strict=True):
        lost = bool(closed) or not has_room(card, used)
        memory, cores = max(0, card.memory - used.memory), max(0, card.cores - used.cores)
        yield "hami_operator_node_stranded_memory_bytes", node, lost * memory * MIB
        yield "hami_operator_node_stranded_cores", node, lost * cores


def _pods(book: NodeBook) -> Iterator[_Sample]:
    indices = {card.uuid: card.index for card in book.node.cards}
    node = ZONE | {"node": book.node.name}
    for charge in book.charges.values():
        pod = node | {"namespace": charge.pod.namespace, "pod": charge.pod.name}
        for position, card, memory, cores in _parts(charge):
            if card in indices:
                labels = _text(pod | {"container_index": str(position), "device_uuid": card})
                yield "hami_vgpu_memory_allocated_bytes", labels, memory * MIB
                yield "hami_vgpu_core_allocated_ratio", labels, cores
        for instance in charge.pod.instances:
            if instance.card in indices:
                facts = node | {
                    "device_uuid": instance.card,
                    "device_index": str(indices[instance.card]),
                    "mig_uuid": instance.uuid,
                    "profile": instance.profile,
                    "gpu_instance_id": instance.gpu_instance,
                    "compute_instance_id": instance.compute_instance,
                    "placement_start": instance.start,
                    "placement_size": instance.size,
                }
                yield "hami_node_gpu_mig_instance_info", _text(facts), 1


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


def _troubles(book: NodeBook) -> Iterator[_Sample]:
    if book.node.foreign:
        return
    node = {"node": book.node.name}
    problem = book.node.problem
    if problem and (problem.reason is not Reason.UNREGISTERED or book.node.devices):
        yield "hami_operator_node_problem", _text(node | {"reason": problem.reason}), 1
    if book.stalled:
        yield "hami_operator_node_problem", _text(node | {"reason": Reason.STALLED}), 1
    for charge, card in book.lost_cards():
        pod = {"namespace": charge.pod.namespace, "pod": charge.pod.name, "device_uuid": card}
        yield "hami_operator_stranded_pod", _text(node | pod), 1
    for uid in book.unaccounted:
        pod = {"namespace": book.charges[uid].pod.namespace, "pod": book.charges[uid].pod.name}
        yield "hami_operator_unaccounted_pod", _text(node | pod), 1
