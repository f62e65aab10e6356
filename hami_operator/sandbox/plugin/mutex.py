"""The plugins that believe HAMi's node lock, and take the pod's first slot that has cards."""

import orjson

from hami_operator.cluster.api import path
from hami_operator.formats import Json, allocations, locks, names
from hami_operator.formats.asking import wants_cards
from hami_operator.formats.limits import containers, resources
from hami_operator.model.allocations import Share
from hami_operator.sandbox.plugin import mig
from hami_operator.sandbox.plugin.calls import AllocateError, Call, notes
from hami_operator.vendors.ascend import Ascend


async def allocate(call: Call) -> list[str]:
    pod, vendor = await _find_pod(call), call.vendor
    key = vendor.allocated if vendor.empties_allocated else vendor.to_allocate
    text = notes(pod).get(key, "")
    slots = allocations.decode_slots(text, vendor)
    position = next((position for position, slot in enumerate(slots) if slot), None)
    try:
        if position is None or len(slots[position]) != call.devices:
            name = pod["metadata"]["name"]
            raise AllocateError(f"pod {name} has no slot of {call.devices} devices")
        given = await _serve(call, pod, position, slots[position])
    except AllocateError:
        await _finish(call, pod, "failed")
        raise
    texts = text.split(";")
    slots[position], texts[position] = (), ""
    # Biren's plugin does not wait for the last container.
    early = {names.BIND_PHASE: "success"} if vendor.empties_allocated else {}
    await call.annotate(pod, {key: ";".join(texts), **early})
    if not any(slots):
        await _finish(call, pod, "success")
    return given


async def _serve(call: Call, pod: Json, position: int, shares: tuple[Share, ...]) -> list[str]:
    if isinstance(call.vendor, Ascend):
        return _by_template(call, pod, position, shares)
    if call.vendor.is_default and mig.is_on(call.node, shares):
        return await mig.create(call, pod, position, shares)
    return list(map(call.words, shares))


def _by_template(call: Call, pod: Json, position: int, shares: tuple[Share, ...]) -> list[str]:
    """Ascend's plugin counts the empty slots, and keeps one template for each card."""
    bodies = [body for _, body in containers(pod["spec"])]
    if position >= len(bodies) or not wants_cards(resources(bodies[position]), call.vendor):
        raise AllocateError(f"slot {position} belongs to no container that asks for a card")
    listed = {each["UUID"]: each for each in orjson.loads(notes(pod)[call.vendor.coded[0]])}
    entries = (listed[share.card] for share in shares)
    return [call.words(Share(e["UUID"], e["memory"], 0), e.get("temp", "")) for e in entries]


async def _find_pod(call: Call) -> Json:
    lock = locks.decode((await call.lock())[0])
    if lock.name:
        if pod := await call.api.find(path("pods", lock.namespace, lock.name)):
            return pod
        raise AllocateError(f"the lock names pod {lock.name}, which does not exist")
    phases = ("allocating", "success") if call.vendor.is_default else ("allocating",)
    for pod in await call.pods():
        if notes(pod).get(names.BIND_PHASE) in phases:
            return pod
    raise AllocateError("no pod on this node is waiting for devices")


async def _finish(call: Call, pod: Json, phase: str) -> None:
    holder = f",{pod['metadata']['namespace']},{pod['metadata']['name']}"
    await call.annotate(pod, {names.BIND_PHASE: phase})
    await call.unlock(lambda text: text.endswith(holder))
