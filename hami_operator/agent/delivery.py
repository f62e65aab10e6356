"""How cards get into a container: what this node's runtime reads, and what we then tell it."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

import orjson
from immutables import Map

from hami_operator.agent import cdi
from hami_operator.agent.drivers import CONTROL_NODES, Gpu
from hami_operator.agent.host import NVML, Host, replace
from hami_operator.agent.settings import AgentSettings, Sharing
from hami_operator.formats import Json
from hami_operator.vendors.nvidia import VISIBLE_DEVICES_ENV

_REQUESTS = "/var/run/nvidia-container-devices"
_DRIVER = "/usr/local/nvidia"
"""Where GKE puts the driver in a container, and so where CUDA images look for it."""
_BY_MOUNTS = "accept-nvidia-visible-devices-as-volume-mounts"
_BY_VARIABLE = "accept-nvidia-visible-devices-envvar-when-unprivileged"
_CDI_BY_DEFAULT = re.compile(r"cri-o://|containerd://(?![01]\.)")


class DeliveryError(OSError):
    """No container could use a card. The message names the remedy."""


class Mount(NamedTuple):
    container_path: str
    host_path: str
    read_only: bool


class Delivery(NamedTuple):
    way: str = "variable"
    kind: str = ""
    """Of the CDI devices."""
    nodes: Mapping[str, str] = Map()
    """Each card's device node by its UUID."""
    control_nodes: tuple[str, ...] = ()
    node_root: str = ""
    """What precedes those paths on the host."""
    driver: str = ""
    """The host's folder to mount, where no runtime brings the driver in."""
    spec: Json | None = None
    """The CDI spec of the cards."""

    @property
    def libraries(self) -> tuple[str, ...]:
        """What libvgpu links and the loader would not find, so that no program would start."""
        needed = ("libcuda.so.1", NVML) if self.driver else ()
        return tuple(f"{_DRIVER}/lib64/{name}" for name in needed)

    def variable(self, cards: Sequence[str]) -> dict[str, str]:
        """Under CDI a spec voids it. It is for NVIDIA's runtime, where nothing applied the spec."""
        if self.way == "mounts":
            value = _REQUESTS
        else:
            # The GPU Operator's runtime would look for a bare UUID in its management spec.
            ours = self.kind in (cdi.OURS, cdi.INSTANCES)
            value = ",".join(self.cdi_devices(cards) if ours else cards)
        return {VISIBLE_DEVICES_ENV: "void" if self.driver else value}

    def cdi_devices(self, cards: Sequence[str]) -> list[str]:
        return [f"{self.kind}={card}" for card in cards if self.kind]

    def mounts(self, cards: Sequence[str]) -> list[Mount]:
        if self.way == "mounts":
            return [Mount(f"{_REQUESTS}/{card}", "/dev/null", True) for card in cards]
        return [Mount(_DRIVER, self.driver, True)] if self.driver else []

    def devices(self, cards: Sequence[str]) -> list[Json]:
        """Also beside NVIDIA's hook: systemd's next reload revokes nodes that only a hook added."""
        own = [self.nodes[card] for card in cards if card in self.nodes]
        nodes = () if self.way == "cdi" else (*self.control_nodes, *own)
        return [device(node, self.node_root) for node in nodes]


def device(node: str, root: str = "") -> Json:
    return {"container_path": node, "host_path": root + node, "permissions": "rw"}


class Runtime(NamedTuple):
    """What the agent knows of the one that starts containers."""

    version: str
    """As the Node gives it: `containerd://2.1.4`."""
    is_nvidias: bool


def arrange(settings: AgentSettings, gpus: Collection[Gpu], runtime: Runtime) -> Delivery:
    """Choose a way, unless the settings do, and write our CDI spec if that way needs it."""
    host = Host(settings.host_root)
    specs = {spec["kind"]: spec for spec in cdi.specs(host.path("/etc/cdi"), settings.cdi_dir)}
    installed = host.driver(settings.driver_root)
    root = installed.root if installed else PurePath("/")
    # A folder with nothing but the driver in it can be mounted whole.
    apart = bool(installed) and not host.path(root / "usr").exists()
    way: str = settings.delivery
    if way == "auto":
        way = _choose(specs.keys(), host.toolkit_settings(), runtime, apart)
    delivery = _with_nodes(Delivery(way), gpus, host, root)
    if way == "cdi":
        spec = _cdi_spec(specs, gpus, host, settings)
        return delivery._replace(kind=spec["kind"], spec=spec)
    if way != "devices":
        return delivery
    if not apart:
        raise DeliveryError(
            "delivery by devices needs a folder that holds only the driver; set driver_root"
        )
    if card := _lacking(gpus, delivery.nodes, settings):
        raise DeliveryError(
            f"the host's /dev lacks card {card}; run nvidia-smi on the node to create it"
        )
    return delivery._replace(driver=str(root))


def _choose(kinds: Collection[str], toolkit: Json, runtime: Runtime, apart: bool) -> str:
    if cdi.MANAGEMENT in kinds:
        return "cdi"
    if runtime.is_nvidias and toolkit.get(_BY_MOUNTS):
        return "mounts"
    if runtime.is_nvidias and toolkit.get(_BY_VARIABLE, True):
        return "variable"
    if cdi.TOOLKIT in kinds and _CDI_BY_DEFAULT.match(runtime.version):
        return "cdi"
    if apart:
        return "devices"
    if runtime.is_nvidias:
        raise DeliveryError(
            f"NVIDIA's runtime takes no request for cards from pods; set {_BY_MOUNTS} = true "
            "in its config.toml"
        )
    raise DeliveryError(
        "NVIDIA's container runtime does not run this node's pods; set runtimeClass in the Helm "
        "chart to its RuntimeClass, usually nvidia (without Helm: runtimeClassName on the "
        "DaemonSet, and the operator's runtime_class)"
    )


def _cdi_spec(
    specs: Mapping[str, Json], gpus: Collection[Gpu], host: Host, settings: AgentSettings
) -> Json:
    if spec := specs.get(cdi.MANAGEMENT):
        source, remedy = cdi.MANAGEMENT, "restart the GPU Operator's toolkit pod on this node"
        spec = cdi.split(spec, gpus)
    else:
        source, remedy = cdi.TOOLKIT, "run nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml"
        if not (spec := specs.get(cdi.TOOLKIT)):
            raise DeliveryError(f"this node has no CDI spec of NVIDIA's; {remedy}")
    if missing := cdi.missing_file(spec, host):
        raise DeliveryError(f"the CDI spec {source} names {missing}, which is gone; {remedy}")
    if card := _lacking(gpus, cdi.device_names(spec), settings):
        raise DeliveryError(f"the CDI spec {source} lacks card {card}; {remedy}")
    if spec["kind"] == cdi.OURS:
        settings.cdi_dir.mkdir(parents=True, exist_ok=True)
        replace(settings.cdi_dir / cdi.FILE, orjson.dumps(spec, option=orjson.OPT_INDENT_2))
    return spec


def _with_nodes(delivery: Delivery, gpus: Collection[Gpu], host: Host, root: PurePath) -> Delivery:
    """A driver container has the device nodes in its own /dev."""
    prefix = str(root).rstrip("/") if host.path(root / "dev").is_dir() else ""

    def exists(node: str) -> bool:
        return bool(node) and host.path(prefix + node).exists()

    return delivery._replace(
        nodes=Map({gpu.uuid: gpu.node for gpu in gpus if exists(gpu.node)}),
        control_nodes=tuple(filter(exists, CONTROL_NODES)),
        node_root=prefix,
    )


def _lacking(gpus: Collection[Gpu], present: Collection[str], sharing: Sharing) -> str:
    """A card that is out of service may be absent, and must not take the others with it."""
    for gpu in gpus:
        idle = not gpu.answers or gpu.needs_reset or gpu.partitioned or sharing.excludes(gpu)
        # The toolkit's spec leaves out a card in MIG mode, which a reboot may have turned off.
        will_be = sharing.wants_mig(gpu) and gpu.next_partitioned is not None
        if gpu.uuid not in present and not (idle or will_be):
            return gpu.uuid
    return ""
