"""HAMi's `device-config.yaml`, of any version, read as our settings."""

import logging
from collections.abc import Collection

from hami_operator.formats import FormatError, Json, shown
from hami_operator.vendors.nvidia import NVIDIA

log = logging.getLogger(__name__)

SECTION = NVIDIA.word.lower()
_OTHER_SECTIONS = {
    "amd",
    "awsneuron",
    "biren",
    "cambricon",
    "enflame",
    "hygon",
    "iluvatar",
    "iluvatars",
    "kunlun",
    "metax",
    "mthreads",
    "vastai",
    "vnpus",
}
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
RESOURCE_KEYS = {
    "resourceCountName": NVIDIA.count,
    "resourceMemoryName": NVIDIA.memory,
    "resourceMemoryPercentageName": NVIDIA.percent,
    "resourceCoreName": NVIDIA.cores,
    "resourcePriorityName": NVIDIA.priority,
}
_SETTINGS = OPERATOR_KEYS | AGENT_KEYS
_AS_SHIPPED = {
    "deviceSplitCount": 10,
    "deviceMemoryScaling": 1,
    "deviceCoreScaling": 1,
    "libCudaLogLevel": 1,
}
"""What HAMi's chart writes for the agent's keys, where that is not zero."""


def other_vendors(document: Json) -> list[str]:
    """A later HAMi may add a vendor, whose section then names its resources as the others do."""
    return sorted(
        key
        for key, value in document.items()
        if key in _OTHER_SECTIONS
        or (key.lower() != SECTION and isinstance(value, dict) and "resourceCountName" in value)
    )


def setting_value(key: str, value: object) -> object:
    """None where HAMi takes the value for "not set"."""
    return None if value == "" or (key == "memoryFactor" and value == 0) else value


def translate(document: Json, known: Collection[str]) -> Json:
    """Turn HAMi's keys into those of the `known` settings. Ours may stand beside them, and win."""
    unused = other_vendors(document)
    ours = {key: value for key, value in document.items() if key not in unused}
    section = ours.pop(SECTION, None) or {}
    if not isinstance(section, dict):
        raise FormatError(f"setting {SECTION} is {shown(section)}; it must be a mapping")
    theirs, the_agents = {}, []
    for key, value in section.items():
        if key in RESOURCE_KEYS:
            if value != RESOURCE_KEYS[key]:
                raise FormatError(
                    f"setting {SECTION}.{key} is {shown(value)}, and resources cannot be renamed; "
                    f"use {RESOURCE_KEYS[key]} here and in your pods"
                )
        elif key not in _SETTINGS:
            unused.append(f"{SECTION}.{key}")
        elif setting_value(key, value) is None:
            continue
        elif _SETTINGS[key] in known:
            theirs[_SETTINGS[key]] = value
        elif key in AGENT_KEYS and value != _AS_SHIPPED.get(key, 0):
            the_agents.append(f"{AGENT_KEYS[key]}: {value}")
    if theirs.get("hide_unrequested_gpus"):
        unused.append(f"{SECTION}.overwriteEnv for pods without GPUs, which we never see")
    if unused:
        log.warning("These HAMi settings are not honoured: %s", ", ".join(unused))
    if the_agents:
        log.warning("These take effect only in the agent's settings: %s", ", ".join(the_agents))
    return theirs | ours
