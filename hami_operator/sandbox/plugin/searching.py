"""The plugins that have no lock to name their pod, and search the node's pending ones."""

import uuid

import orjson

from hami_operator.formats import allocations, names
from hami_operator.formats.limits import resources
from hami_operator.model.allocations import Share
from hami_operator.sandbox.plugin.calls import AllocateError, Call, notes

_ASSIGNED, _PROFILE = "CAMBRICON_DSMLU_ASSIGHED", "CAMBRICON_DSMLU_PROFILE"
_CONTAINERS, _GCU = "assigned-containers", "enflame.com/gcu-assigned"


async def cambricon(call: Call) -> list[str]:
    """It knows only its own spelling of the flag, and ignores the allocation strings."""
    try:
        pods = [pod for pod in await call.pods() if notes(pod).get(_ASSIGNED) == "false"]
        if len(pods) != 1:
            raise AllocateError(f"{len(pods)} pending pods have {_ASSIGNED}: false, and one must")
        profile = notes(pods[0])[_PROFILE]
        index, cores, memory = profile.split("_")
        share = Share(call.card(index), int(memory) * call.vendor.memory_unit, int(cores))
        await call.annotate(pods[0], {_ASSIGNED: "true", f"{_PROFILE}_INSTANCE": f"0_0_{index}_1"})
    finally:
        await call.unlock()
    return [call.words(share, f"{cores}% of cores")]


async def enflame(call: Call) -> list[str]:
    """The oldest pod that has an unserved container of the size asked for."""
    pods = [pod for pod in await call.pods() if f"{_GCU}-time" in notes(pod)]
    for pod in sorted(pods, key=lambda pod: int(notes(pod)[f"{_GCU}-time"])):
        records = orjson.loads(notes(pod)[_CONTAINERS])
        for body in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]):
            record = records.get(body["name"])
            if resources(body).get(call.vendor.count) != str(call.devices) or record["allocated"]:
                continue
            card = next(
                c for c in call.node.cards if c.uuid == call.card(notes(pod)[f"{_GCU}-index"])
            )
            size = {size.code: size for size in card.sizes}[record["profileID"]]
            record |= {"allocated": True, "instanceID": "0", "instanceUUID": str(uuid.uuid4())}
            done = str(all(each["allocated"] for each in records.values())).lower()
            await call.annotate(pod, {_CONTAINERS: orjson.dumps(records).decode(), _GCU: done})
            return [call.words(Share(card.uuid, size.memory, 0), size.name)]
    raise AllocateError(f"no pending pod waits for {call.devices} {call.vendor.count}")


async def oldest(call: Call) -> list[str]:
    """These plugins' sources were not read. It takes the pod that was bound first."""
    vendor = call.vendor
    pods = [pod for pod in await call.pods() if vendor.allocated in notes(pod)]
    for pod in sorted(pods, key=lambda pod: int(notes(pod).get(names.BIND_TIME, 0))):
        uid = pod["metadata"]["uid"]
        slots = list(filter(None, allocations.decode_slots(notes(pod)[vendor.allocated], vendor)))
        if left := slots[call.served[uid] :]:
            call.served[uid] += 1
            if vendor.flags and len(left) == 1:
                await call.annotate(pod, dict.fromkeys(vendor.flags, "true"))
            return list(map(call.words, left[0]))
    raise AllocateError("no pod on this node is waiting for devices")
