"""The agent's settings, and the entries that override them on some nodes."""

import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator
from pydantic_settings import NoDecode

from hami_operator.agent.drivers import Gpu
from hami_operator.agent.selectors import read_selector
from hami_operator.device_config import NODE_KEYS
from hami_operator.formats import FormatError, Json, shown
from hami_operator.formats.choices import suggestion
from hami_operator.model.selectors import Requirement, selects
from hami_operator.settings import Settings
from hami_operator.vendors.nvidia import NVIDIA

log = logging.getLogger(__name__)

_HAMI_KEYS = {"name": "name", **NODE_KEYS}


def _words(given: object) -> tuple[str, ...]:
    parts = given if isinstance(given, list | tuple) else ["" if given is None else given]
    return tuple(word for part in parts for word in re.findall(r"[^\s,\[\]\"']+", str(part)))


class Sharing(BaseModel):
    """How a node's cards are shared. These apply without a restart."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    split_count: int = Field(10, ge=1, le=1000, description="Containers that may share a card.")
    memory_scaling: float = Field(1, gt=0, le=100, description="Memory offered, times the real.")
    core_scaling: float = Field(1, gt=0, le=100, description="Cores offered, times 100.")
    unified_memory: int = Field(
        0, ge=0, lt=10**7, description="MiB of a card whose driver reports no total."
    )
    offer_reserved_memory: bool = Field(
        False, description="Also offer the memory that the driver keeps, as HAMi does."
    )
    excluded_cards: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_words)] = Field(
        "", validate_default=True, description="UUIDs or indexes of cards to leave out."
    )
    ignored_xids: Annotated[tuple[int | Literal["all"], ...], NoDecode] = Field(
        "13,31,43,45,63,68,94,109",
        validate_default=True,
        description="Xid errors that say nothing of a card's health, or all.",
    )
    reset_xids: Annotated[tuple[int, ...], NoDecode, BeforeValidator(_words)] = Field(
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

    @field_validator("excluded_cards")
    @classmethod
    def _cards(cls, words: tuple[str, ...]) -> tuple[str, ...]:
        for word in words:
            if not word.isdecimal() and not word.lower().startswith("gpu-"):
                raise FormatError(f"excluded_cards: {shown(word)} is not an index or GPU-<UUID>")
        return words

    def excludes(self, gpu: Gpu) -> bool:
        return any(
            word.lower() in (gpu.uuid.lower(), str(gpu.index)) for word in self.excluded_cards
        )


class NodeEntry(Sharing):
    name: str = ""
    selector: Annotated[tuple[Requirement, ...], BeforeValidator(read_selector)] = ()

    def applies(self, node: str, labels: Mapping[str, str]) -> bool:
        return self.name in ("", node) and selects(self.selector, labels)


class AgentSettings(Settings, Sharing):  # type: ignore[misc]  # both define model_config
    node_name: str = Field("", description="This node's name. NODE_NAME if empty.")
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
            {str(key).replace("-", "_"): value for key, value in entry.items()}
            for entry in _entries("nodes", given)
        ]
        for entry in entries:
            for key in entry.keys() - NodeEntry.model_fields.keys():
                advice = suggestion(key, NodeEntry.model_fields)
                raise FormatError(f"nodes: {shown(key)} is unknown; {advice}")
            if not entry.get("name") and not entry.get("selector"):
                raise FormatError("nodes: each entry needs a name or a selector")
        return entries

    @field_validator("nodeconfig", mode="before")
    @classmethod
    def _hamis(cls, given: Any) -> list[Json]:
        return [_from_hami(entry) for entry in _entries("nodeconfig", given) if entry.get("name")]

    def on_node(self, labels: Mapping[str, str]) -> Self:
        """Later entries beat earlier ones, and an entry by name beats those by selector."""
        entries = sorted((*self.nodeconfig, *self.nodes), key=lambda entry: bool(entry.name))
        changes = {
            key: getattr(entry, key)
            for entry in entries
            if entry.applies(self.node_name, labels)
            for key in entry.model_fields_set & Sharing.model_fields.keys()
        }
        return self.model_copy(update=changes)


def _entries(setting: str, given: Any) -> list[Json]:
    entries = given or []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise FormatError(f"{setting} is {shown(given)}; it must be a list of mappings")
    return entries


def _from_hami(given: Json) -> Json:
    # Go matches JSON keys in any letter case, and HAMi takes a zero value for "not set".
    theirs = {str(key).lower(): value for key, value in given.items()}
    entry = {
        ours: theirs[key]
        for key, ours in _HAMI_KEYS.items()
        if theirs.get(key) or theirs.get(key) is False
    }
    if filtered := theirs.get("filterdevices"):
        if not isinstance(filtered, dict):
            raise FormatError(f"nodeconfig: filterdevices is {shown(filtered)}, not a mapping")
        entry["excluded_cards"] = _words(filtered.get("uuid")) + _words(filtered.get("index"))
    if (mode := theirs.get("operatingmode")) not in (None, "", NVIDIA.shared_mode):
        log.warning("nodeconfig: operatingmode %s of %s is not honoured", mode, entry["name"])
    return entry
