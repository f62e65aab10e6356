"""How HAMi's plugin makes MIG instances. Those that exist are the ones that live pods record."""

import uuid

import orjson

from hami_operator.cluster.api import Conflict
from hami_operator.formats import Json
from hami_operator.formats.pods import is_finished
from hami_operator.model.allocations import Share
from hami_operator.model.nodes import Node
from hami_operator.sandbox.delays import STOP, seconds
from hami_operator.sandbox.plugin.calls import AllocateError, Call, notes
from hami_operator.vendors.mig import place


def is_on(node: Node, shares: tuple[Share, ...]) -> bool:
    return any(card.sizes for card in node.cards if card.uuid == shares[0].card)


async def create(call: Call, pod: Json, position: int, shares: tuple[Share, ...]) -> list[str]:
    entries = _entries(call, pod)
    own = [entry for entry in entries if entry.get("containerIndex", 0) == position]
    own.sort(key=lambda entry: entry.get("deviceIndex", 0))
    if [entry["gpuUUID"] for entry in own] != [share.card for share in shares]:
        raise AllocateError(f"the MIG reservations do not match slot {position}")
    existing, given = await _existing(call, pod), []
    for entry in own:
        card, start = entry["gpuUUID"], entry["placement"].get("start", 0)
        sizes = next(each.sizes for each in call.node.cards if each.uuid == card)
        size = next((size for size in sizes if size.name == entry["profile"]), None)
        if not size or place(entry["placement"]) not in size.places:
            raise AllocateError(f"{card} has no place at {start} for {entry['profile']}")
        # A later container may have the very instance of an init container.
        mates = (each for each in entries if "migUUID" in each)
        reusable = [each for each in mates if each not in own and _key(each) == _key(entry)]
        others = (*existing, *(e for e in entries if "migUUID" in e and e not in reusable))
        if any(_units(entry) & _units(other) for other in others):
            raise AllocateError(f"the place at {start} of {card} is taken")
        name = uuid.uuid5(uuid.NAMESPACE_DNS, repr(_key(entry)))
        entry |= {"migUUID": f"MIG-{name}", "gpuInstanceID": start + 1, "computeInstanceID": 0}
        given.append(call.words(Share(card, size.memory, 0), f"{size.name} at {start}"))
    try:
        written = {call.vendor.instances: orjson.dumps(entries).decode()}
        await call.annotate(pod, written, at_its_version=True)
    except Conflict:
        raise AllocateError("the pod was written to while its instances were made") from None
    return given


async def _existing(call: Call, pod: Json) -> list[Json]:
    """Other pods' instances. It first tries to destroy those of terminating pods.

    A pod that takes time to stop is still computing, and then that fails.
    """
    found = []
    for other in await call.pods("!=Failed"):
        metadata = other["metadata"]
        if metadata["uid"] != pod["metadata"]["uid"] and not is_finished(other):
            made = [entry for entry in _entries(call, other) if "migUUID" in entry]
            if made and metadata.get("deletionTimestamp") and seconds(other, STOP):
                raise AllocateError(f"the instance of terminating pod {metadata['name']} is in use")
            found += made
    return found


def _entries(call: Call, pod: Json) -> list[Json]:
    return list(orjson.loads(notes(pod).get(call.vendor.instances, "[]")))


def _key(entry: Json) -> tuple[str, str, int]:
    return entry["gpuUUID"], entry["profile"], place(entry["placement"])


def _units(entry: Json) -> set[tuple[str, int]]:
    start, size = entry["placement"].get("start", 0), entry["placement"]["size"]
    return {(entry["gpuUUID"], unit) for unit in range(start, start + size)}
