"""Container Device Interface specs: NVIDIA's, which we read, and ours, which has each card."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from hami_operator.agent.drivers import CONTROL_NODES, Gpu
from hami_operator.agent.host import Host
from hami_operator.documents import read_mapping
from hami_operator.formats import FormatError, Json
from hami_operator.vendors.nvidia import VISIBLE_DEVICES_ENV

OURS = "hami.io/gpu"
FILE = "hami.io-gpu.json"
INSTANCES, INSTANCES_FILE = "hami.io/mig", "hami.io-mig.json"
MANAGEMENT = "management.nvidia.com/gpu"
"""All that the GPU Operator's toolkit writes. Its one device is every card at once."""
TOOLKIT = "nvidia.com/gpu"
"""What `nvidia-ctk cdi generate` writes."""


def specs(*folders: Path) -> Iterator[Json]:
    """Like a runtime, this passes over files that are not specs."""
    for folder in folders:
        for file in sorted((*folder.glob("*.yaml"), *folder.glob("*.json"))):
            with suppress(OSError, FormatError):
                spec = _parsed(file.read_bytes())
                if spec.keys() >= {"cdiVersion", "kind", "devices"}:
                    yield spec


@lru_cache(maxsize=16)
def _parsed(content: bytes) -> Json:
    return read_mapping(content, "a CDI spec")


def missing_file(spec: Json, host: Host) -> str:
    """A spec names the driver's files by version, so an upgrade outdates it."""
    mounts = (spec.get("containerEdits") or {}).get("mounts") or ()
    paths = (mount["hostPath"] for mount in mounts)
    return next((path for path in paths if not host.path(path).exists()), "")


def device_names(spec: Json) -> set[str]:
    return {device["name"] for device in spec["devices"]}


def split(management: Json, gpus: Iterable[Gpu]) -> Json:
    """The same libraries and hooks, with one device for each card whose node the spec has."""
    shared = management.get("containerEdits") or {}
    nodes = {
        node["path"]: node
        for edits in (shared, *(device["containerEdits"] for device in management["devices"]))
        for node in edits.get("deviceNodes") or ()
    }
    return {
        "cdiVersion": management["cdiVersion"],
        "kind": OURS,
        "containerEdits": _voided(shared)
        | {"deviceNodes": [nodes[path] for path in CONTROL_NODES if path in nodes]},
        "devices": [
            {"name": gpu.uuid, "containerEdits": {"deviceNodes": [nodes[gpu.node]]}}
            for gpu in sorted(gpus, key=lambda gpu: gpu.index)
            if gpu.node in nodes
        ],
    }


def of_instances(cards: Json, devices: Mapping[str, list[Json]]) -> Json:
    """The libraries and hooks of the cards' spec. `devices` have their nodes by name."""

    def edits(nodes: list[Json]) -> Json:
        paths = [{"path": each["container_path"], "hostPath": each["host_path"]} for each in nodes]
        return {"deviceNodes": paths}

    return {
        # It is the first that has `hostPath`, and names that begin with a digit.
        "cdiVersion": max(cards["cdiVersion"], "0.5.0"),
        "kind": INSTANCES,
        "containerEdits": _voided(cards.get("containerEdits") or {}),
        "devices": [
            {"name": name, "containerEdits": edits(nodes)}
            for name, nodes in sorted(devices.items())
        ],
    }


def _voided(edits: Json) -> Json:
    """The cards are in by now, so NVIDIA's runtime, should it run too, must add none."""
    prefix = f"{VISIBLE_DEVICES_ENV}="
    others = [each for each in edits.get("env") or () if not each.startswith(prefix)]
    return edits | {"env": [*others, f"{prefix}void"]}
