"""How MIG instances get into a container. The hardware limits them, so libvgpu stays out."""

import os
import re
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import orjson

from hami_operator.agent import cdi
from hami_operator.agent.delivery import Delivery, DeliveryError, device
from hami_operator.agent.host import Host, replace
from hami_operator.agent.messages import wire
from hami_operator.agent.partitioner import Held
from hami_operator.agent.settings import AgentSettings
from hami_operator.formats import Json

_MINORS = "/proc/driver/nvidia-caps/mig-minors"
_CAPS = "nvidia-caps"


def response(given: Sequence[Held], settings: AgentSettings, delivery: Delivery) -> Any:
    """Under CDI, `publish` must follow."""
    # For the other ways NVIDIA's runtime brings the nodes in, whether or not we can name them.
    absent = [each.deed.card for each in given if each.deed.card not in delivery.nodes]
    if absent and delivery.way in ("cdi", "devices"):
        raise DeliveryError(f"the host's /dev lacks card {absent[0]}; run nvidia-smi there")
    nodes: list[Json] = []
    if delivery.way == "cdi":
        delivery, names = delivery._replace(kind=cdi.INSTANCES), list(map(_name, given))
    else:
        names = [each.partition.uuid for each in given]
        nodes = delivery.devices(list(dict.fromkeys(each.deed.card for each in given)))
    for each in given:
        nodes += _capabilities(each, settings, delivery)
    return wire.ContainerResponse(
        envs=[{"key": key, "value": value} for key, value in delivery.variable(names).items()],
        mounts=[mount._asdict() for mount in delivery.mounts(names)],
        devices=[] if delivery.way == "cdi" else nodes,
        cdi_devices=[{"name": name} for name in delivery.cdi_devices(names)],
    )


def publish(held: Iterable[Held], settings: AgentSettings, delivery: Delivery) -> None:
    """Puts in place what the kubelet's earlier answers refer to, which a reboot removes."""
    devices = {
        _name(each): [
            device(delivery.nodes[each.deed.card], delivery.node_root),
            *_capabilities(each, settings, delivery),
        ]
        for each in held
        if each.deed.card in delivery.nodes
    }
    # A container whose instance is gone must not start: with MIG off, it would have the whole card.
    needed = {node["host_path"] for nodes in devices.values() for node in nodes}
    for old in (settings.hook_dir.absolute() / _CAPS).glob("*"):
        if str(old) not in needed:
            old.unlink()
    file = settings.cdi_dir / cdi.INSTANCES_FILE
    if devices and delivery.spec:
        file.parent.mkdir(parents=True, exist_ok=True)
        spec = cdi.of_instances(delivery.spec, devices)
        replace(file, orjson.dumps(spec, option=orjson.OPT_INDENT_2))
    elif file.exists():
        file.unlink()  # A spec without devices is invalid.


def _name(held: Held) -> str:
    """Unlike a UUID, it stays when the instance is rebuilt, and is never another pod's."""
    return f"{held.deed.owner.uid}_{held.deed.card}_{held.deed.start}"


def _capabilities(held: Held, settings: AgentSettings, delivery: Delivery) -> list[Json]:
    """The two nodes that open an instance. The host has none for one that was made in a pod."""
    if not (node := delivery.nodes.get(held.deed.card)):
        return []
    host, partition = Host(settings.host_root), held.partition
    minors = dict(re.findall(r"^(\S+)/access (\d+)$", host.text(_MINORS), re.MULTILINE))
    major = re.search(r"^ *(\d+) nvidia-caps$", host.text("/proc/devices"), re.MULTILINE)
    outer = f"gpu{node.removeprefix('/dev/nvidia')}/gi{partition.id}"
    names = (outer, f"{outer}/ci{partition.computes[0]}")
    if not major or not minors.keys() >= set(names):
        raise DeliveryError(f"the host's {_MINORS} lacks {names[1]}")
    folder = settings.hook_dir.absolute() / _CAPS
    folder.mkdir(mode=0o700, exist_ok=True)
    found = []
    for minor in (minors[name] for name in names):
        file, number = folder / f"nvidia-cap{minor}", os.makedev(int(major[1]), int(minor))
        with suppress(FileNotFoundError):
            if file.stat().st_rdev != number:
                file.unlink()  # The major number can change at a boot.
        with suppress(FileExistsError):
            os.mknod(file, stat.S_IFCHR | 0o444, number)
        found.append(device(f"/dev/nvidia-caps/{file.name}") | {"host_path": str(file)})
    return found
