"""Nodes with simulated cards."""

import uuid
from collections.abc import Sequence

from hami_operator import __version__
from hami_operator.formats import Json, registrations
from hami_operator.model.cards import Card
from hami_operator.vendors.nvidia import NVIDIA

SERVED = "sandbox.hami.io/kubelet"
"""The label on the nodes that the simulated kubelet serves."""

_MODELS = (("NVIDIA A100-SXM4-40GB", 40960), ("NVIDIA A10", 24576), ("NVIDIA-Tesla T4", 15360))


def cards(node: str, count: int, model: str, memory: int, slots: int = 10) -> list[Card]:
    return [
        Card(
            f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{node}/{index}')}",
            index,
            model,
            memory,
            slots=slots,
        )
        for index in range(count)
    ]


def node_body(
    name: str,
    inventory: Sequence[Card],
    *,
    cpu: str = "64",
    ram: str = "256Gi",
    served: bool = True,
    lock_free: bool = False,
) -> Json:
    devices = sum(card.slots for card in inventory if card.healthy)
    room = {"cpu": cpu, "memory": ram, "pods": "250", NVIDIA.count: str(devices)}
    registration = registrations.encode(inventory, __version__ if lock_free else "")
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name[:63]} | ({SERVED: "true"} if served else {}),
            "annotations": {NVIDIA.register: registration},
        },
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def standard(number: int) -> Json:
    """Two cards, of a model that goes round with the number."""
    name = f"gpu-node-{number}"
    return node_body(name, cards(name, 2, *_MODELS[(number - 1) % len(_MODELS)]))
