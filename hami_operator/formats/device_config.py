"""HAMi's `device-config.yaml`, read as our settings."""

import logging
from collections.abc import Collection

from hami_operator.formats import FormatError, Json, names, shown

log = logging.getLogger(__name__)

_SECTION = names.VENDOR.lower()
_OTHER_SECTIONS = {
    "amd",
    "awsneuron",
    "biren",
    "cambricon",
    "enflame",
    "hygon",
    "iluvatars",
    "kunlun",
    "metax",
    "mthreads",
    "vastai",
    "vnpus",
}
_SETTINGS = {
    # The operator's.
    "defaultGPUNum": "default_gpus",
    "defaultMemory": "default_memory",
    "defaultCores": "default_cores",
    "memoryFactor": "memory_factor",
    "gpuCorePolicy": "core_policy",
    "runtimeClassName": "runtime_class",
    "overwriteEnv": "hide_unrequested_gpus",
    # The agent's.
    "deviceSplitCount": "split_count",
    "deviceMemoryScaling": "memory_scaling",
    "deviceCoreScaling": "core_scaling",
    "preConfiguredDeviceMemory": "unified_memory",
    "libCudaLogLevel": "library_log_level",
    "enableNumaTopology": "numa_hints",
    "disableCoreLimit": "disable_core_limit",
}
_FIXED = {
    "resourceCountName": names.COUNT,
    "resourceMemoryName": names.MEMORY,
    "resourceMemoryPercentageName": names.PERCENT,
    "resourceCoreName": names.CORES,
    "resourcePriorityName": names.PRIORITY,
}


def translate(document: Json, known: Collection[str]) -> Json:
    """Turn HAMi's keys into those of the `known` settings. Ours may stand beside them, and win."""
    ours = {key: value for key, value in document.items() if key not in _OTHER_SECTIONS}
    section = ours.pop(_SECTION, None) or {}
    if not isinstance(section, dict):
        raise FormatError(f"setting {_SECTION} is {shown(section)}; it must be a mapping")
    unused = sorted(_OTHER_SECTIONS & document.keys())
    theirs = {}
    for key, value in section.items():
        if key in _FIXED:
            if value != _FIXED[key]:
                raise FormatError(
                    f"setting {_SECTION}.{key} is {shown(value)}, and resources cannot be renamed; "
                    f"use {_FIXED[key]} here and in your pods"
                )
        elif key not in _SETTINGS:
            unused.append(f"{_SECTION}.{key}")
        elif _SETTINGS[key] in known and value not in (None, ""):
            theirs[_SETTINGS[key]] = value
    if theirs.get("memory_factor") == 0:
        theirs["memory_factor"] = 1
    if theirs.get("hide_unrequested_gpus"):
        unused.append(f"{_SECTION}.overwriteEnv for pods without GPUs, which we never see")
    if unused:
        log.warning("These HAMi settings are not honoured: %s", ", ".join(unused))
    return theirs | ours
