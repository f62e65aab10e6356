"""A node for each vendor, as its device plugin would register it, and one in MIG mode."""

import re
from collections import Counter
from collections.abc import Iterable

import orjson

from hami_operator.formats import Json
from hami_operator.sandbox import SandboxError
from hami_operator.sandbox.nodes import node_body
from hami_operator.vendors import Vendor, Vendors
from hami_operator.vendors.enflame import Sliced
from hami_operator.vendors.metax import Shared

MIG = "mig"
CARDS = 8
"""Some vendors' cards are wired in sets of eight."""
_MEMORY, _SLOTS = 65536, 10
_UNITS = 96
"""Of memory on a card that is known only from the node's capacity."""
_A100 = (
    ("1g.5gb", 4864, 15, 1, range(7)),
    ("2g.10gb", 9856, 29, 2, (0, 2, 4)),
    ("3g.20gb", 19968, 43, 4, (0, 4)),
    ("7g.40gb", 40192, 100, 8, (0,)),
)
"""Name, MiB, cores, and the size and starts of its places."""
_DRS = {"1g.6gb": "0", "3g.20gb": "1", "6g.40gb": "2"}
_SLICES = 6


def nodes(kinds: Iterable[str], vendors: Vendors) -> list[Json]:
    """A kind is `mig`, a maker, or the word for one of its sorts of card."""
    others = [row for row in vendors if not row.is_default]
    known = {_slug(row.maker): row for row in reversed(others)}
    known |= {_slug(row.word): row for row in others}
    made, counts = [], Counter[str]()
    for kind in map(_slug, kinds):
        if kind != MIG and kind not in known:
            choices = ", ".join(sorted((MIG, *known)))
            raise SandboxError(f"there is no kind of node {kind!r}; --add one of {choices}")
        counts[kind] += 1
        name = f"{kind}-node-{counts[kind]}"
        made.append(mig_node(name, vendors.default) if kind == MIG else node(name, known[kind]))
    return made


def node(name: str, *vendors: Vendor, cards: int = CARDS) -> Json:
    body = _bare(name)
    for vendor in vendors:
        if vendor.card_name:
            _offer(body, _capacity(vendor, cards))
        else:
            registration, devices = _registration(name, vendor, cards)
            body["metadata"]["annotations"][vendor.register] = orjson.dumps(registration).decode()
            _offer(body, {vendor.count: devices})
    return body


def mig_node(name: str, vendor: Vendor, cards: int = 2) -> Json:
    """A100s of 40 GiB under HAMi's plugin."""
    profiles = [
        {"name": profile, "memoryMB": memory, "core": cores, "sliceCount": int(profile[0])}
        | {"placements": [{"start": start, "size": size} for start in starts]}
        for profile, memory, cores, size, starts in _A100
    ]
    card = {"count": 7, "devmem": 40960, "devcore": 100, "type": "NVIDIA A100-SXM4-40GB"}
    card |= {"health": True, "mode": vendor.partitioned_mode, "migProfiles": profiles}
    listed = [{"id": f"GPU-{name}-{index}", "index": index} | card for index in range(cards)]
    body = _bare(name)
    body["metadata"]["annotations"][vendor.register] = orjson.dumps(listed).decode()
    _offer(body, {vendor.count: _SLOTS * cards})
    return body


def _bare(name: str) -> Json:
    body = node_body(name, ())
    room = {key: value for key, value in body["status"]["capacity"].items() if "/" not in key}
    body["metadata"]["annotations"] = {}
    body["status"] |= {"capacity": room, "allocatable": dict(room)}
    return body


def _offer(body: Json, amounts: dict[str, int]) -> None:
    for side in ("capacity", "allocatable"):
        body["status"][side] |= {name: str(amount) for name, amount in amounts.items() if name}


def _capacity(vendor: Vendor, cards: int) -> dict[str, int]:
    each = {vendor.count: vendor.slots, vendor.cores: vendor.whole_cores, vendor.memory: _UNITS}
    return {name: cards * amount for name, amount in each.items()}


def _registration(name: str, vendor: Vendor, cards: int) -> tuple[object, int]:
    """And how many devices the plugin offers."""
    if isinstance(vendor, Sliced):
        listed = [{"index": str(n), "minor": str(n), "capacity": _SLICES} for n in range(cards)]
        return {"devices": listed, "profiles": _DRS}, cards * _SLICES
    slots = _SLOTS if vendor.memory else 1
    memory = vendor.ladder[-1].memory if vendor.ladder else _MEMORY
    ids = [f"{vendor.word}-{name}-{index}" for index in range(cards)]
    if isinstance(vendor, Shared):
        theirs = {"model": "MXC500", "totalDevCount": slots, "totalVRam": memory, "healthy": True}
        return [{"uuid": each} | theirs for each in ids], cards * slots
    usual = {"count": slots, "devmem": memory, "devcore": 100, "type": vendor.word, "health": True}
    return [{"id": each, "index": index} | usual for index, each in enumerate(ids)], cards * slots


def _slug(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")
