"""Region files, pods and cards for the agent's tests and benchmark."""

import gzip
import json
import struct
from functools import cache
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from hami_operator.agent.lister import REGION_NAME
from hami_operator.agent.tenants import Tenant
from hami_operator.formats import allocations, names
from hami_operator.model.allocations import Share
from hami_operator.vendors.nvidia import NVIDIA

A = "GPU-aaaaaaaa-0000-4000-8000-000000000000"
B = "GPU-bbbbbbbb-1111-4111-8111-111111111111"
MIB = 2**20
# Offsets in the current layout, written out so that the tests do not lean on the reader's table.
DEVICE_COUNT, UUIDS, SLOTS, SLOT_SIZE = 56, 64, 1856, 1960
PROCESSES, SWITCH, RECENT, PRIORITY, LAST_KERNEL = 2008896, 2008900, 2008904, 2008908, 2008912


@cache
def recorded(name="v1.2-two-gpus"):
    return gzip.decompress((Path(__file__).parent / "regions" / f"{name}.cache.gz").read_bytes())


def region_bytes(cards=(A, B), switch=1, recent=2, last_kernel=0):
    """A real region that uses 2012 of 3000 MiB on its first card, 2256 of 5000 on its second."""
    data = bytearray(recorded())
    struct.pack_into("<Q", data, DEVICE_COUNT, len(cards))
    for index, uuid in enumerate(cards):
        struct.pack_into("96s", data, UUIDS + 96 * index, uuid.encode())
    struct.pack_into("<ii", data, SWITCH, switch, recent)
    struct.pack_into("<Q", data, LAST_KERNEL, int(last_kernel))
    return data


def put_region(root, uid, data=None, container="main", name=REGION_NAME):
    """`root` is `containers` under the hook directory. The file is sparse, as libvgpu's are."""
    data = region_bytes() if data is None else data
    file = root / f"{uid}_{container}" / name
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as stream:
        for start in range(0, len(data), 2**15):
            if (block := data[start : start + 2**15]).count(0) < len(block):
                stream.seek(start)
                stream.write(block)
        stream.truncate(len(data))
    return file


def signals_in(file):
    with file.open("rb") as stream:
        stream.seek(SWITCH)
        return struct.unpack("<ii", stream.read(8))


def poke(file, offset, value, kind="<i"):
    with file.open("r+b") as stream:
        stream.seek(offset)
        stream.write(struct.pack(kind, value))


def tenant(pod, cards=(A, B), priority=1, memory=5000):
    shares = tuple(Share(card, memory, 30) for card in cards)
    return {"main": Tenant("default", pod, "main", shares, priority)}


def container(name="main", memory=1000, cards=(A,), role="app", cores=0, **fields):
    return {"name": name, "role": role, "memory": memory, "cards": cards, "cores": cores} | fields


def bound_pod(name, *members, node="n1", namespace="default", **status):
    """A pod as the operator leaves it. A container without `memory` has no GPU."""
    spec, slots = {"nodeName": node, "initContainers": [], "containers": []}, []
    for member in members or [container()]:
        body = dict(member, image="busybox")
        role, memory, cards, cores = (body.pop(key) for key in ("role", "memory", "cards", "cores"))
        slots.append([Share(card, memory, cores) for card in cards] if memory else [])
        if memory:
            limits = {NVIDIA.count: str(len(cards)), NVIDIA.memory: str(memory)}
            body["resources"] = {"limits": limits | body.pop("limits", {})}
        if role == "sidecar":
            body["restartPolicy"] = "Always"
        spec["containers" if role == "app" else "initContainers"].append(body)
    annotations = {NVIDIA.allocated: allocations.encode_slots(slots), names.ASSIGNED_NODE: node}
    metadata = {"name": name, "namespace": namespace, "uid": name, "annotations": annotations}
    return {"metadata": metadata, "spec": spec, "status": {"phase": "Pending"} | status}


def with_places(body, *places):
    """The start and size of an instance on card A for each of its shares."""
    entries = [{"gpuUUID": A, "placement": {"start": at, "size": size}} for at, size in places]
    body["metadata"]["annotations"][NVIDIA.instances] = json.dumps(entries)
    return body


def series(text, name, *labels):
    """One metric's values by the given labels, which must tell its series apart."""
    samples = [
        (tuple(sample.labels[label] for label in labels), sample.value)
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == name
    ]
    assert len(dict(samples)) == len(samples)
    return {key if len(key) != 1 else key[0]: value for key, value in samples}
