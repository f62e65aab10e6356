"""HAMi's allocation string: `<UUID>,<vendor>,3000,30:;` and so on, one slot for each container."""

import re
from collections.abc import Mapping, Sequence

from hami_operator.formats import FormatError, names, shown
from hami_operator.model.allocations import Allocation, Grant, Share
from hami_operator.model.requests import Container, Role
from hami_operator.vendors import DEFAULT, Vendor

_DEVICE = re.compile(r"([^,\[]*)(?:\[[^,]*)?,[^,]*,(\d{1,10}),(\d{1,10})(?:,.*)?", re.ASCII)


def encode_slots(slots: Sequence[Sequence[Share]], vendor: Vendor = DEFAULT) -> str:
    return "".join(
        "".join(f"{card},{vendor.word},{memory},{cores}:" for card, memory, cores in slot) + ";"
        for slot in slots
    )


def encode(allocation: Allocation, containers: int, vendor: Vendor = DEFAULT) -> str:
    shares = {grant.container.position: grant.shares for grant in allocation}
    return encode_slots([shares.get(position, ()) for position in range(containers)], vendor)


def decode_slots(text: str, vendor: Vendor = DEFAULT) -> list[tuple[Share, ...]]:
    """Every slot, empty ones too. An old partition's name, `GPU-a[1-2]`, counts as its card."""
    slots = []
    for slot in text.split(";"):
        shares = []
        for device in filter(None, map(str.strip, slot.split(":"))):
            found = _DEVICE.fullmatch(device)
            if not found or (not found[1] and int(found[2])):
                raise FormatError(
                    f"{vendor.allocated}: {shown(device)} is not <UUID>,{vendor.word},<MiB>,<cores>"
                )
            if found[1]:
                shares.append(Share(found[1], int(found[2]), int(found[3])))
        slots.append(tuple(shares))
    return slots


def decode(text: str, askers: Sequence[Container], vendor: Vendor = DEFAULT) -> Allocation:
    """Pair the filled slots, in order, with the containers that ask for GPUs.

    Positions cannot be trusted: some HAMi releases drop empty slots, and older ones have none
    for init containers.
    """
    filled = [slot for slot in decode_slots(text, vendor) if slot]
    apps = [container for container in askers if container.role is Role.APP]
    for owners in (askers, apps):
        if len(owners) == len(filled):
            return tuple(map(Grant, owners, filled))
    # Whose they are is unknown, so count them as all running at once.
    return tuple(Grant(Container("", position), slot) for position, slot in enumerate(filled))


def binding_annotations(
    allocation: Allocation, containers: int, node: str, now: float, vendor: Vendor = DEFAULT
) -> dict[str, str]:
    encoded, seconds = encode(allocation, containers, vendor), str(int(now))
    return {
        names.ASSIGNED_NODE: node,
        names.ASSIGNED_TIME: seconds,
        vendor.allocated: encoded,
        vendor.to_allocate: encoded,
        names.BIND_TIME: seconds,
        names.BIND_PHASE: "allocating",
    }


def awaits_plugin(annotations: Mapping[str, str]) -> bool:
    """Whether a device plugin, of any vendor, has yet to serve one of the pod's containers."""
    return annotations.get(names.BIND_PHASE) != "failed" and any(
        key.endswith("-devices-to-allocate") and value.replace(",,0,0:", "").strip(";: ")
        for key, value in annotations.items()
    )
