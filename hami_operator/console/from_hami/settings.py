"""HAMi's flags, `device-config.yaml` and `nodeconfig`, as our two programs' settings."""

from collections.abc import Collection, Mapping
from typing import Any

import orjson

from hami_operator import device_config
from hami_operator.console.from_hami.outcome import Outcome, Side
from hami_operator.console.from_hami.programs import Program, is_true
from hami_operator.device_config import AGENT_KEYS, NODE_KEYS, OPERATOR_KEYS
from hami_operator.device_sections import NVIDIA_KEYS
from hami_operator.formats import FormatError, Json, names, shown
from hami_operator.formats.choices import comma_list
from hami_operator.setting_values import is_subdomain
from hami_operator.vendors.nvidia import NVIDIA

# HAMi 2.4.0 has flags for what later versions keep in device-config.yaml. Those still accept some
# of the flags, and ignore them.
_SCHEDULER_FLAGS = {
    "resourceCountName": ("--resource-name",),
    "resourceMemoryName": ("--resource-mem",),
    "resourceMemoryPercentageName": ("--resource-mem-percentage",),
    "resourceCoreName": ("--resource-cores",),
    "resourcePriorityName": ("--resource-priority",),
    "defaultMemory": ("--default-mem",),
    "defaultCores": ("--default-cores",),
    "defaultGPUNum": ("--default-gpu",),
    "overwriteEnv": ("--overwrite-env",),
}
_PLUGIN_FLAGS = {
    "resourceCountName": ("--resource-name",),
    "deviceSplitCount": ("--device-split-count", "DEVICE_SPLIT_COUNT"),
    "deviceMemoryScaling": ("--device-memory-scaling", "DEVICE_MEMORY_SCALING"),
    "deviceCoreScaling": ("--device-cores-scaling", "DEVICE_CORES_SCALING"),
    "disableCoreLimit": ("--disable-core-limit", "DISABLE_CORE_LIMIT"),
}
_CLUSTERS_OWN = "default-scheduler"
_EXAMPLE_NODES = ("your-node-name", "m5-cloudinfra-online02")
_ENTRY_TYPES = {
    **dict.fromkeys(("devicesplitcount", "preconfigureddevicememory"), (int,)),
    **dict.fromkeys(("devicememoryscaling", "devicecorescaling"), (int, float)),
    **dict.fromkeys(("enablenumatopology", "enablegetpreferredallocation"), (bool,)),
    **dict.fromkeys(("name", "operatingmode", "migstrategy", "libcudaloglevel"), (str,)),
    "filterdevices": {"uuid": [(str,)], "index": [(int,)]},
}
_EXTRAS = {"gds": "NVIDIA_GDS", "mofed": "NVIDIA_MOFED", "gdrcopy": "NVIDIA_GDRCOPY"}


def from_scheduler(out: Outcome, scheduler: Program) -> Json:
    """Returns the scheduler's device-config.yaml."""
    document = _document(out, scheduler, _SCHEDULER_FLAGS, "--device-config-file")
    section = document.get(device_config.SECTION) or {}
    for key in section:
        if key not in (*NVIDIA_KEYS, *OPERATOR_KEYS, *AGENT_KEYS, *device_config.MIG_TABLES):
            out.lost(f"device-config.yaml's {key}", "there is no such setting here")
    _carry(out, "operator", section, OPERATOR_KEYS)
    for key, column in NVIDIA_KEYS.items():
        if (name := section.get(key)) and name != getattr(NVIDIA, column):
            out.put(f"operator.settings.{device_config.SECTION}.{key}", name)
    if out.values.get("operator", {}).get("settings", {}).get("hide_unrequested_gpus"):
        text = "it covers only pods that ask for a GPU; see docs/agent.md for hiding cards from all"
        out.lost("overwriteEnv for other pods", text)
    for side, default in (("node", "binpack"), ("gpu", "spread")):
        flag = f"--{side}-scheduler-policy"
        out.set("operator", f"{side}_policy", scheduler.take(flag) or default, flag)
    if not is_true(scheduler.take("--force-overwrite-default-scheduler") or "true"):
        text = (
            "GPU pods that name no scheduler come to ours, unless labelled hami.io/webhook=ignore"
        )
        out.lost("forceOverwriteDefaultScheduler: false", text)
    return document


def scheduler_name(out: Outcome, scheduler: Program, has_kube_scheduler: bool) -> None:
    """Two kube-schedulers of one name would both bind its pods."""
    name = scheduler.take("--scheduler-name") or names.SCHEDULER
    if name == _CLUSTERS_OWN or (name != names.SCHEDULER and not has_kube_scheduler):
        text = f"another scheduler has that name; GPU pods go to {names.SCHEDULER}"
        out.lost(f"schedulerName: {name}", text)
    else:
        out.set("operator", "scheduler_name", name, "its name")


def from_plugin(out: Outcome, plugin: Program, nodes: Collection[str]) -> None:
    document = _document(out, plugin, _PLUGIN_FLAGS, "--config-file", "CONFIG_FILE")
    _carry(out, "agent", document.get(device_config.SECTION) or {}, AGENT_KEYS)
    # HAMi offers all of a card's memory, and pods that ask for just that much must still fit.
    out.set("agent", "offer_reserved_memory", True, "the driver's own memory")
    _delivery(out, plugin)
    _health(out, comma_list((plugin.take("DP_DISABLE_HEALTHCHECKS") or "").lower()))
    if (strategy := plugin.take("--mig-strategy", "MIG_STRATEGY")) not in (None, "", "none"):
        text = "the agent offers no nvidia.com/mig-* resources; keep NVIDIA's plugin on such nodes"
        out.blocks(f"migStrategy: {strategy}", text)
    for name, variable in _EXTRAS.items():
        if is_true(plugin.take(f"--{name}-enabled", f"{name.upper()}_ENABLED")):
            out.lost(f"{name}Enabled", f"set {variable}=enabled in the containers that need it")
    entries = [
        _node_entry(out, entry)
        for entry in _nodeconfig(out, plugin.file("/config/config.json"))
        if entry.get("name") and (entry["name"] in nodes or entry["name"] not in _EXAMPLE_NODES)
    ]
    if entries := [entry for entry in entries if len(entry) > 1]:
        out.put("agent.settings.nodes", entries)


def _document(
    out: Outcome, program: Program, flags: Mapping[str, tuple[str, ...]], *file_options: str
) -> Json:
    given = {key: value for key, each in flags.items() if (value := program.take(*each))}
    if not (path := program.take(*file_options)):
        return {device_config.SECTION: given}
    for key, value in given.items():
        if value != "false":  # The chart passes --disable-core-limit=false.
            out.lost(f"{flags[key][0]}={value}", f"HAMi ignores it too, and reads {key} in {path}")
    return program.document(path)


def _carry(out: Outcome, side: Side, section: Json, keys: dict[str, str]) -> None:
    for key, name in keys.items():
        out.set(side, name, device_config.setting_value(key, section.get(key)), key)


def _delivery(out: Outcome, plugin: Program) -> None:
    ways = comma_list(plugin.take("--device-list-strategy", "DEVICE_LIST_STRATEGY") or "")
    if "volume-mounts" in ways:
        out.set("agent", "delivery", "mounts", "deviceListStrategy")
    elif ways and "envvar" not in ways:
        out.do(
            f"deviceListStrategy: {','.join(ways)}",
            "the agent builds on the toolkit's CDI spec, not on HAMi's; on a node with neither the "
            "GPU Operator nor NVIDIA's runtime, first run nvidia-ctk cdi generate "
            "--output=/etc/cdi/nvidia.yaml",
        )
    root = plugin.take("--nvidia-driver-root", "NVIDIA_DRIVER_ROOT")
    # The agent tries / anyway, and naming it would rule out the NVML that the runtime brings in.
    if root not in (None, "", "/"):
        out.set("agent", "driver_root", root, "nvidiaDriverRoot")


def _health(out: Outcome, skipped: tuple[str, ...]) -> None:
    if "all" in skipped or "xids" in skipped:
        out.set("agent", "ignored_xids", "all", "DP_DISABLE_HEALTHCHECKS")
    elif skipped:
        # HAMi's list adds to the built-in one, and ours replaces it.
        xids = dict.fromkeys((*map(str, out.programs.default("agent", "ignored_xids")), *skipped))
        out.set("agent", "ignored_xids", ",".join(xids), "DP_DISABLE_HEALTHCHECKS")


def _nodeconfig(out: Outcome, text: str | None) -> list[Json]:
    try:
        document = _typed("it", orjson.loads(text or "{}"), {"nodeconfig": [_ENTRY_TYPES]})
        return list(document.get("nodeconfig", ()))
    except ValueError as error:
        out.lost("the plugin's config.json", f"HAMi cannot read it either, and goes on: {error}")
        return []


def _typed(name: str, given: Any, shape: object) -> Any:
    """As Go reads JSON: keys in any letter case, and no file at all if one type is wrong.

    A shape is the shapes by key, a list of one shape, the types allowed, or None for any.
    """
    if isinstance(shape, dict) and isinstance(given, dict):
        found = {key.lower(): value for key, value in given.items() if value is not None}
        return {key: _typed(key, value, shape.get(key)) for key, value in found.items()}
    if isinstance(shape, list) and isinstance(given, list):
        return [_typed(f"an item of {name}", item, shape[0]) for item in given]
    if shape is None or (isinstance(shape, tuple) and type(given) in shape):
        return given
    raise FormatError(f"{name} is {shown(given)}, which is of the wrong type")


def _node_entry(out: Outcome, theirs: Json) -> Json:
    entry = {"name": theirs["name"]}
    if not is_subdomain(entry["name"]):
        out.lost(f"nodeconfig of {entry['name']}", "no node can have that name, in HAMi either")
        return entry
    for key, value in theirs.items():
        subject = f"nodeconfig of {entry['name']}: {key}"
        if key == "filterdevices":
            filters = dict(value)
            cards = [str(card) for by in ("uuid", "index") for card in filters.pop(by, ())]
            entry |= _accepted(out, "excluded_cards", cards, subject) if cards else {}
            for rest in filters:
                out.lost(f"{subject}.{rest}", "HAMi does not know that key either")
        elif key in NODE_KEYS:
            if value or key in device_config.ZERO_COUNTS:
                entry |= _accepted(out, NODE_KEYS[key], value, subject)
        elif key == "operatingmode":
            if value == NVIDIA.partitioned_mode:
                entry |= _accepted(out, "mode", value, subject)
                label = f"kubectl label node {entry['name']} hami.io/mig=true"
                out.do(f"{subject} {value}", f"let its agent manage MIG with {label}")
            elif value not in ("", NVIDIA.shared_mode):
                out.blocks(
                    f"{subject} {value}", f"the agent has {NVIDIA.shared_mode} and mig modes"
                )
        # HAMi never reads a node's migstrategy, and the agent always tells the kubelet its choice.
        elif key not in ("name", "migstrategy", "enablegetpreferredallocation") and value:
            out.lost(subject, "HAMi does not know that key either")
    return entry


def _accepted(out: Outcome, name: str, value: object, source: str) -> Json:
    """Kept even if it is our default, since it may undo what is set for all nodes."""
    return {name: value} if out.accepts("agent", name, value, source) else {}
