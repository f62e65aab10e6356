"""The agent's settings, and the entries that override them on some nodes."""

import logging
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from hami_operator.agent.drivers import Gpu
from hami_operator.agent.selectors import read_selector, written
from hami_operator.device_config import NODE_KEYS, ZERO_COUNTS
from hami_operator.documents import read_documents
from hami_operator.formats import FormatError, Json, shown
from hami_operator.model.selectors import Requirement, selects
from hami_operator.setting_values import Values, is_subdomain, keyed, plain_digits
from hami_operator.settings import Settings
from hami_operator.vendors.nvidia import NVIDIA

log = logging.getLogger(__name__)

_HAMI_MODES = {
    "operatingmode": (NVIDIA.shared_mode, NVIDIA.partitioned_mode),
    "migstrategy": ("none",),
}
"""With the values of each that are served here."""
_HAMI_KEYS = ("name", *NODE_KEYS, "filterdevices", *_HAMI_MODES, "enablegetpreferredallocation")


def _words(given: object) -> tuple[str, ...]:
    parts = given if isinstance(given, list | tuple) else ["" if given is None else given]
    words = (word for part in parts for word in re.findall(r"[^\s,;\[\]\"']+", str(part)))
    return tuple(map(plain_digits, words))


class Sharing(Values):
    """How a node's cards are shared. These apply without a restart."""

    split_count: int = Field(10, ge=1, le=1000, description="Containers that may share a card.")
    memory_scaling: float = Field(1, gt=0, le=100, description="Memory offered, times the real.")
    core_scaling: float = Field(1, gt=0, le=100, description="Cores offered, times 100.")
    unified_memory: int = Field(
        0, ge=0, lt=10**7, description="MiB of a card whose driver reports no total."
    )
    offer_reserved_memory: bool = Field(
        False, description="Also offer the memory that the driver keeps, as HAMi does."
    )
    excluded_cards: Annotated[tuple[str, ...], BeforeValidator(_words)] = Field(
        "", validate_default=True, description="UUIDs or indexes of cards to leave out."
    )
    mode: Literal["", "hami-core", "mig"] = Field(
        "", description="Turns MIG on (mig) or off (hami-core). Empty changes no card's mode."
    )
    mig_cards: Annotated[tuple[str, ...], BeforeValidator(_words)] = Field(
        "", validate_default=True, description="UUIDs or indexes, if only these are to have MIG."
    )
    ignored_xids: tuple[int | Literal["all"], ...] = Field(
        "13,31,43,45,63,68,94,109",
        validate_default=True,
        description="Xid errors that say nothing of a card's health, or all.",
    )
    reset_xids: Annotated[tuple[int, ...], BeforeValidator(_words)] = Field(
        "46,62,64,95,110,119,120,136,140,143,155,156,158",
        validate_default=True,
        description="Xid errors after which a card is unhealthy until it has been reset.",
    )
    recovery_seconds: float = Field(
        300, gt=0, description="How long a card must be free of errors to be healthy again."
    )
    numa_hints: bool = Field(False, description="Tell the kubelet each card's NUMA node.")
    library_log_level: int | None = Field(None, ge=0, le=4, description="libvgpu's log level.")
    disable_core_limit: bool = Field(False, description="Never throttle or pause containers.")

    @field_validator("ignored_xids", mode="before")
    @classmethod
    def _xids(cls, given: object) -> tuple[str, ...]:
        words = tuple(word.lower() for word in _words(given))
        for word in words:
            if not word.isdecimal() and word != "all":
                raise FormatError(f"ignored_xids: {shown(word)} is not a number or all")
        return words

    @field_validator("mode", mode="before")
    @classmethod
    def _mode_as_typed(cls, given: object) -> str:
        return str("" if given is None else given).strip().lower().replace("_", "-")

    @model_validator(mode="before")
    @classmethod
    def _chosen_cards_mean_mig(cls, given: Json) -> Json:
        if not _words(given.get("mig_cards")):
            return given
        if cls._mode_as_typed(given.get("mode")) == NVIDIA.shared_mode:
            raise FormatError("mig_cards needs mode mig, which shares the other cards in software")
        return given | {"mode": given.get("mode") or NVIDIA.partitioned_mode}

    @field_validator("excluded_cards", "mig_cards")
    @classmethod
    def _cards(cls, words: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        for word in words:
            if not re.fullmatch(r"\d+|gpu-[\w-]+", word, re.I | re.A):
                raise FormatError(f"{info.field_name}: {shown(word)} is not an index or GPU-<UUID>")
        return words

    def excludes(self, gpu: Gpu) -> bool:
        return any(_names(word, gpu) for word in self.excluded_cards)

    def unmatched_cards(self, gpus: Collection[Gpu]) -> list[str]:
        """The excluded ones that are none of these cards."""
        return _unmatched(self.excluded_cards, gpus)

    def unmatched_mig_cards(self, gpus: Collection[Gpu]) -> list[str]:
        return _unmatched(self.mig_cards, gpus) if self.mode == NVIDIA.partitioned_mode else []

    def wants_mig(self, gpu: Gpu) -> bool | None:
        """None if the card's mode is not ours to change."""
        if not self.mode or self.excludes(gpu):
            return None
        chosen = not self.mig_cards or any(_names(word, gpu) for word in self.mig_cards)
        return self.mode == NVIDIA.partitioned_mode and chosen


def _unmatched(words: Collection[str], gpus: Collection[Gpu]) -> list[str]:
    return [word for word in words if not any(_names(word, gpu) for gpu in gpus)]


def _names(word: str, gpu: Gpu) -> bool:
    return word.lower() in (gpu.uuid.lower(), str(gpu.index))


class NodeEntry(Sharing):
    name: str = ""
    selector: Annotated[tuple[Requirement, ...], BeforeValidator(read_selector)] = ()

    @field_validator("name")
    @classmethod
    def _possible(cls, given: str) -> str:
        if is_subdomain(name := given.strip()) or not given:
            return name
        if is_subdomain(name.lower()):
            raise ValueError(f"a node's name is in lower case; write {name.lower()}")
        raise ValueError("no node can have that name; give each node an entry, or use a selector")

    @property
    def title(self) -> str:
        return ", ".join(filter(None, (self.name, written(self.selector))))

    @property
    def sets_excluded_cards(self) -> bool:
        return "excluded_cards" in self.model_fields_set

    def applies(self, node: str, labels: Mapping[str, str]) -> bool:
        return self.name in ("", node) and selects(self.selector, labels)


class AgentSettings(Settings, Sharing):
    node_name: str = Field(
        "", validate_default=True, description="This node's name. NODE_NAME if empty."
    )
    listen_address: str = Field("", description="For metrics and health probes. All if empty.")
    metrics_port: int = Field(9394, ge=1, le=65535, description="Metrics and health probes.")
    kubelet_dir: Path = Field(Path("/var/lib/kubelet"), description="The kubelet's directory.")
    hook_dir: Path = Field(
        Path("/usr/local/vgpu"), description="Holds libvgpu and the regions; the host's own path."
    )
    lock_dir: Path = Field(
        Path("/tmp/vgpulock"), description="Where containers lock; the host's own path."
    )
    host_root: Path = Field(Path("/"), description="Where the agent sees the host's files.")
    driver_root: Path | None = Field(
        None, description="The host's folder with NVIDIA's driver, if it is in no usual place."
    )
    cdi_dir: Path = Field(Path("/var/run/cdi"), description="Where the runtime reads CDI specs.")
    delivery: Literal["auto", "variable", "mounts", "cdi", "devices"] = Field(
        "auto", description="How the runtime is told of a container's cards."
    )
    driver_timeout_seconds: float = Field(
        20, gt=0, description="How long the driver may take to answer."
    )
    period_seconds: float = Field(5, gt=0, description="Time between feedback rounds.")
    cleanup_seconds: float = Field(
        300, gt=0, description="How long a pod must be gone before its regions are removed."
    )
    monitor_only: bool = Field(
        False, description="Leave the kubelet and the Node to another plugin."
    )
    manage_mig: bool = Field(
        False, description="It may change MIG modes and instances. The MIG DaemonSet sets this."
    )
    simulated_cards: Path | None = Field(
        None, description="For tests: a YAML file of cards that stands in for the driver."
    )
    nodes: tuple[NodeEntry, ...] = ()
    nodeconfig: tuple[NodeEntry, ...] = ()
    """The same in HAMi's words."""

    @field_validator("node_name")
    @classmethod
    def _named(cls, name: str) -> str:
        if not (name := name.strip() or os.environ.get("NODE_NAME", "")):
            raise FormatError("node_name is missing; set --node-name or NODE_NAME")
        return name

    @field_validator("delivery", "driver_root", mode="before")
    @classmethod
    def _as_typed(cls, given: Any, info: ValidationInfo) -> Any:
        """A chart leaves a value that is not set empty."""
        text = str(given or "").strip()
        return (text.lower() or "auto") if info.field_name == "delivery" else (text or None)

    @field_validator("nodes", mode="before")
    @classmethod
    def _ours(cls, given: Any) -> list[Json]:
        entries = [
            keyed(entry, NodeEntry.model_fields, "nodes: ") for entry in _entries("nodes", given)
        ]
        if not all(entry.get("name") or entry.get("selector") for entry in entries):
            raise FormatError("nodes: each entry needs a name or a selector")
        return entries

    @field_validator("nodeconfig", mode="before")
    @classmethod
    def _hamis(cls, given: Any) -> list[Json]:
        return [_from_hami(entry) for entry in _entries("nodeconfig", given)]

    @property
    def entries(self) -> list[NodeEntry]:
        """Later entries beat earlier ones, and an entry by name beats those by selector."""
        return sorted((*self.nodeconfig, *self.nodes), key=lambda entry: bool(entry.name))

    def on_node(self, labels: Mapping[str, str]) -> Self:
        changes = {
            key: getattr(entry, key)
            for entry in self.entries
            if entry.applies(self.node_name, labels)
            for key in entry.model_fields_set & Sharing.model_fields.keys()
        }
        return self.model_copy(update=changes)


def _entries(setting: str, given: Any) -> list[Json]:
    entries = given or []
    if isinstance(entries, str):  # From the environment.
        documents = read_documents(os.fsencode(entries), setting, strict=True)
        entries = documents[0] if len(documents) == 1 else given
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise FormatError(f"{setting} is {shown(given)}; it must be a list of mappings")
    return entries


def _from_hami(given: Json) -> Json:
    theirs = keyed(given, _HAMI_KEYS, "nodeconfig: ")
    if not (name := theirs.get("name")):
        raise FormatError("nodeconfig: each entry needs a name")
    entry = {"name": name}
    for key, ours in NODE_KEYS.items():
        value = theirs.get(key)
        if value or (value == 0 and key in ZERO_COUNTS):
            entry[ours] = value
    if not isinstance(filters := theirs.get("filterdevices") or {}, dict):
        raise FormatError(f"nodeconfig: filterdevices is {shown(filters)}, not a mapping")
    filters = keyed(filters, ("uuid", "index"), "nodeconfig: filterdevices: ")
    if cards := [card for each in filters.values() for card in _words(each)]:
        entry["excluded_cards"] = cards
    if (mode := theirs.get("operatingmode")) in _HAMI_MODES["operatingmode"]:
        # HAMi's plugin never turns MIG off.
        entry["mode"] = mode if mode == NVIDIA.partitioned_mode else ""
    for key, served in _HAMI_MODES.items():
        if theirs.get(key) not in (None, "", *served):
            log.warning("nodeconfig: %s %s of %s is not honoured", key, shown(theirs[key]), name)
    return entry
