"""HAMi's `device-config.yaml`, of any version, read as our settings."""

import logging
from collections.abc import Collection

from hami_operator.device_sections import NVIDIA_KEYS, SECTIONS, Sections
from hami_operator.formats import FormatError, Json, shown
from hami_operator.setting_values import keyed
from hami_operator.vendors import Vendor
from hami_operator.vendors.nvidia import NVIDIA

log = logging.getLogger(__name__)

SECTION = NVIDIA.word.lower()
OPERATOR_KEYS = {
    "defaultGPUNum": "default_gpus",
    "defaultMemory": "default_memory",
    "defaultCores": "default_cores",
    "memoryFactor": "memory_factor",
    "gpuCorePolicy": "core_policy",
    "runtimeClassName": "runtime_class",
    "overwriteEnv": "hide_unrequested_gpus",
}
AGENT_KEYS = {
    "deviceSplitCount": "split_count",
    "deviceMemoryScaling": "memory_scaling",
    "deviceCoreScaling": "core_scaling",
    "preConfiguredDeviceMemory": "unified_memory",
    "libCudaLogLevel": "library_log_level",
    "enableNumaTopology": "numa_hints",
    "disableCoreLimit": "disable_core_limit",
}
NODE_KEYS = {key.lower(): name for key, name in AGENT_KEYS.items() if key != "disableCoreLimit"}
"""Those that an entry of the plugin's `nodeconfig` may have."""
ZERO_COUNTS = ("enablenumatopology", "libcudaloglevel")
"""Those of them in which HAMi does not take a zero for "not set"."""
MIG_TABLES = ("knownMigGeometries", "migProfileAllowlist")
_FILE = "device-config.yaml"
_SETTINGS = OPERATOR_KEYS | AGENT_KEYS
_AS_SHIPPED = {
    "deviceSplitCount": 10,
    "deviceMemoryScaling": 1,
    "deviceCoreScaling": 1,
    "libCudaLogLevel": 1,
    "defaultGPUNum": 1,
    "memoryFactor": 1,
    "gpuCorePolicy": "default",
}
"""What HAMi's chart writes, where that is not zero."""


def other_vendors(document: Json) -> list[str]:
    """A later HAMi may add a vendor, whose section then names its resources as the others do."""
    return sorted(
        key
        for key, value in document.items()
        if key.lower() in SECTIONS
        or (key.lower() != SECTION and isinstance(value, dict) and "resourceCountName" in value)
    )


def setting_value(key: str, value: object) -> object:
    """None where HAMi takes the value for "not set"."""
    return None if value == "" or (key == "memoryFactor" and value == 0) else value


def translate(document: Json, known: Collection[str]) -> tuple[Json, list[Vendor]]:
    """Turn HAMi's keys into those of the `known` settings, and its sections into the table's rows.

    Our own keys may stand beside them, and win.
    """
    if _FILE in document or document.get("kind") == "ConfigMap":
        raise FormatError(f"the settings are a ConfigMap; keep only the text under its {_FILE}")
    others = {key: document[key] for key in other_vendors(document)}
    ours = {key: value for key, value in document.items() if key not in others}
    ours = keyed(ours, (*known, SECTION), "setting ", others=True)
    section = ours.pop(SECTION, None) or {}
    if not isinstance(section, dict):
        raise FormatError(f"setting {SECTION} is {shown(section)}; it must be a mapping")
    theirs, renamed, elsewhere, unused = {}, {}, [], []
    hamis = (*_SETTINGS, *NVIDIA_KEYS, *MIG_TABLES)
    for key, value in keyed(section, hamis, f"setting {SECTION}: ").items():
        if key in NVIDIA_KEYS:
            renamed[key] = value
        elif key in MIG_TABLES:
            unused.append(f"{SECTION}.{key}")
        elif setting_value(key, value) is None:
            continue
        elif ours.get(name := _SETTINGS[key], value) != value:
            unused.append(f"{SECTION}.{key}, since {name} is set")
        elif name in known:
            theirs[name] = value
        elif value != _AS_SHIPPED.get(key, 0):
            elsewhere.append(f"{name}: {value}")
    if theirs.get("hide_unrequested_gpus"):
        unused.append(f"{SECTION}.overwriteEnv for pods without GPUs, which we never see")
    sections = Sections(others, renamed)
    if unused := [*dict.fromkeys(sections.unused), *unused]:
        log.warning("These HAMi settings are not honoured: %s", ", ".join(unused))
    if elsewhere:
        whose = "operator" if "split_count" in known else "agent"
        log.warning("These take effect only in the %s's settings: %s", whose, ", ".join(elsewhere))
    return theirs | ours, sections.rows
