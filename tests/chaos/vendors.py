"""How the three vendors of a run, and MIG, spell their cards, requests and allocations."""

import json
from typing import NamedTuple

ASCEND, CAMBRICON = "Ascend310P", "MLU"


class Names(NamedTuple):
    count: str
    memory: str
    cores: str
    allocated: str
    register: str = ""
    unit: int = 1
    """Of memory, in MiB."""


NAMES = {
    "": Names(
        *(f"nvidia.com/{name}" for name in ("gpu", "gpumem", "gpucores")),
        "hami.io/vgpu-devices-allocated",
        "hami.io/node-nvidia-register",
    ),
    ASCEND: Names(
        *(f"huawei.com/{ASCEND}{name}" for name in ("", "-memory", "-core")),
        f"hami.io/{ASCEND}-devices-allocated",
        f"hami.io/node-register-{ASCEND}",
    ),
    CAMBRICON: Names(
        *(f"cambricon.com/{name}" for name in ("vmlu", "mlu.smlu.vmemory", "mlu.smlu.vcore")),
        "hami.io/cambricon-mlu-devices-allocated",
        unit=256,
    ),
}
UNSERVED = ("CAMBRICON_DSMLU_ASSIGHED", "false")


class Profile(NamedTuple):
    memory: int
    cores: int
    places: tuple
    """Each has a bit for every memory unit that it covers."""


def vendor_of(resources):
    return next((key for key, names in NAMES.items() if names.count in resources), "")


def read_cards(name, notes, room):
    """The (memory, cores, slots) of each healthy card, and the MIG profiles that they all have."""
    names = NAMES[vendor_of(room)]
    if not names.register:
        count = room[names.cores] // 100
        each = room[names.memory] * names.unit // count, 100, 100
        return {f"{name}-cambricon-mlu-{index}": each for index in range(count)}, ()
    listed = [card for card in json.loads(notes[names.register]) if card.get("health")]
    profiles = sorted(
        Profile(each["memoryMB"], each["core"], tuple(map(_place, each["placements"])))
        for card in listed[:1]
        for each in card.get("migProfiles", ())
    )
    # Each profile's cores are rounded up, so seven sevenths come to more than 100.
    most = max((each.cores * len(each.places) for each in profiles), default=0)
    cards = {c["id"]: (c["devmem"], max(c["devcore"], most), c["count"]) for c in listed}
    return cards, tuple(profiles)


def reserved_places(notes):
    """By the positions of the container and of the device."""
    entries = json.loads(notes.get("hami.io/vgpu-mig-allocations", "[]"))
    return {(e["containerIndex"], e["deviceIndex"]): _place(e["placement"]) for e in entries}


def _place(placement):
    return (2 ** placement["size"] - 1) << placement["start"]
