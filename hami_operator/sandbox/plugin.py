"""Allocate as HAMi's device plugin does it, faults included: it believes the node lock."""

from contextlib import suppress

from hami_operator.cluster.api import Api, Conflict, path
from hami_operator.formats import Json, allocations, locks, names
from hami_operator.model.allocations import Share
from hami_operator.vendors.nvidia import NVIDIA


class AllocateError(Exception):
    """The kubelet rejects the pod for good."""


async def allocate(api: Api, node: str, devices: int) -> tuple[Share, ...]:
    """Serve one container. As in the real call, nothing says which pod it belongs to."""
    pod = await _find_pod(api, node)
    metadata = pod["metadata"]
    where = path("pods", metadata["namespace"], metadata["name"])
    slots = allocations.decode_slots(metadata.get("annotations", {}).get(NVIDIA.to_allocate, ""))
    position = next((position for position, slot in enumerate(slots) if slot), None)
    if position is None or len(slots[position]) != devices:
        await _finish(api, node, pod, "failed")
        raise AllocateError(f"pod {metadata['name']} has no slot of {devices} devices")
    shares, slots[position] = slots[position], ()
    rest = {NVIDIA.to_allocate: allocations.encode_slots(slots)}
    await api.patch(where, {"metadata": {"annotations": rest}})
    if not any(slots):
        await _finish(api, node, pod, "success")
    return shares


async def _find_pod(api: Api, node: str) -> Json:
    lock = locks.decode(_lock(await api.get(path("nodes", name=node))))
    if lock.name:
        if pod := await api.find(path("pods", lock.namespace, lock.name)):
            return pod
        raise AllocateError(f"the lock names pod {lock.name}, which does not exist")
    pending = f"spec.nodeName={node},status.phase=Pending"
    for pod in await api.items(path("pods"), fieldSelector=pending):
        if pod["metadata"].get("annotations", {}).get(names.BIND_PHASE) in (
            "allocating",
            "success",
        ):
            return pod
    raise AllocateError("no pod on this node is waiting for devices")


async def _finish(api: Api, node: str, pod: Json, phase: str) -> None:
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    patch = {"metadata": {"annotations": {names.BIND_PHASE: phase}}}
    await api.patch(path("pods", namespace, name), patch)
    for _ in range(5):
        body = await api.get(path("nodes", name=node))
        if not _lock(body).endswith(f",{namespace},{name}"):
            return
        version = body["metadata"]["resourceVersion"]
        with suppress(Conflict):
            metadata = {"resourceVersion": version, "annotations": {names.LOCK: None}}
            await api.patch(path("nodes", name=node), {"metadata": metadata})
            return


def _lock(node: Json) -> str:
    return str(node["metadata"].get("annotations", {}).get(names.LOCK, ""))
