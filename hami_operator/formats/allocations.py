"""HAMi's allocation string: `GPU-a,NVIDIA,3000,30:;` and so on, one slot for each container."""

import re
from collections.abc import Mapping, Sequence

import orjson

from hami_operator.formats import FormatError, names, shown
from hami_operator.model.allocations import Allocation, Grant, Instance, Share
from hami_operator.model.requests import Container, Role

_DEVICE = re.compile(r"([^,\[]*)(?:\[[^,]*)?,[^,]*,(\d{1,10}),(\d{1,10})(?:,.*)?", re.ASCII)


def encode_slots(slots: Sequence[Sequence[Share]]) -> str:
    return "".join(
        "".join(f"{card},{names.VENDOR},{memory},{cores}:" for card, memory, cores in slot) + ";"
        for slot in slots
    )


def encode(allocation: Allocation, containers: int) -> str:
    shares = {grant.container.position: grant.shares for grant in allocation}
    return encode_slots([shares.get(position, ()) for position in range(containers)])


def decode_slots(text: str) -> list[tuple[Share, ...]]:
    """Every slot, empty ones too. An old MIG name, `GPU-a[1-2]`, counts as its parent card."""
    slots = []
    for slot in text.split(";"):
        shares = []
        for device in filter(None, map(str.strip, slot.split(":"))):
            found = _DEVICE.fullmatch(device)
            if not found or (not found[1] and int(found[2])):
                raise FormatError(
                    f"{names.ALLOCATED}: {shown(device)} is not <UUID>,{names.VENDOR},<MiB>,<cores>"
                )
            if found[1]:
                shares.append(Share(found[1], int(found[2]), int(found[3])))
        slots.append(tuple(shares))
    return slots


def decode(text: str, askers: Sequence[Container]) -> Allocation:
    """Pair the filled slots, in order, with the containers that ask for GPUs.

    Positions cannot be trusted: some HAMi releases drop empty slots, and older ones have none
    for init containers.
    """
    filled = [slot for slot in decode_slots(text) if slot]
    apps = [container for container in askers if container.role is Role.APP]
    for owners in (askers, apps):
        if len(owners) == len(filled):
            return tuple(map(Grant, owners, filled))
    # Whose they are is unknown, so count them as all running at once.
    return tuple(Grant(Container("", position), slot) for position, slot in enumerate(filled))


def decode_instances(annotations: Mapping[str, str]) -> tuple[Instance, ...]:
    """The MIG instances that the plugin has made. Their charge is in the allocation string."""
    if names.MIG_ALLOCATIONS not in annotations:
        return ()
    keys = ("gpuUUID", "migUUID", "profile", "gpuInstanceID", "computeInstanceID")
    try:
        return tuple(
            Instance(
                *(str(entry[key]) for key in keys),
                *(str(entry["placement"].get(key, 0)) for key in ("start", "size")),
            )
            for entry in orjson.loads(annotations[names.MIG_ALLOCATIONS])
            if "migUUID" in entry
        )
    except (orjson.JSONDecodeError, KeyError, TypeError, AttributeError):
        return ()


def binding_annotations(
    allocation: Allocation, containers: int, node: str, now: float
) -> dict[str, str]:
    encoded, seconds = encode(allocation, containers), str(int(now))
    return {
        names.ASSIGNED_NODE: node,
        names.ASSIGNED_TIME: seconds,
        names.ALLOCATED: encoded,
        names.TO_ALLOCATE: encoded,
        names.BIND_TIME: seconds,
        names.BIND_PHASE: "allocating",
    }


def awaits_plugin(annotations: Mapping[str, str]) -> bool:
    """Whether a device plugin, of any vendor, has yet to serve one of the pod's containers."""
    return annotations.get(names.BIND_PHASE) != "failed" and any(
        key.endswith("-devices-to-allocate") and value.replace(",,0,0:", "").strip(";: ")
        for key, value in annotations.items()
    )
