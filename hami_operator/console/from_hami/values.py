"""All of a HAMi as our values. Whatever it is told is carried over, or else named. Pure."""

import re
from collections.abc import Iterator

from hami_operator import device_config
from hami_operator.console.from_hami import Hami, deployment, settings
from hami_operator.console.from_hami.outcome import Outcome, Programs
from hami_operator.console.from_hami.programs import Program, is_indirect, is_true, pairs
from hami_operator.console.installation import pod_spec
from hami_operator.console.text import natural, some
from hami_operator.device_sections import Sections
from hami_operator.formats import FormatError, Json
from hami_operator.formats.nodes import read_node
from hami_operator.formats.quantities import quantity
from hami_operator.model.cards import WHOLE
from hami_operator.vendors import SHIPPED
from hami_operator.vendors.describing import AS_SHIPPED, describe

_WIRING = re.compile(
    r"--(v|debug|http_bind|cert_file|key_file|leader-elect.*|kube-(qps|burst|timeout)|profiling"
    r"|node-name|node-lock-.*|metrics-bind-address=:939[45])"
    r"|(POD_NAME|POD_NAMESPACE|NODE_NAME|HOOK_PATH|HAMI_NODELOCK_EXPIRE|HAMI_RESYNC_INTERVAL)"
    r"|NVIDIA_(MIG_MONITOR_DEVICES|VISIBLE_DEVICES|DRIVER_CAPABILITIES)"
)
"""These concern only how HAMi's own programs work."""
_BUILT_IN = re.compile(
    r"--pass-device-specs|PASS_DEVICE_SPECS|ENABLE_TOPOLOGY_SCORE|NVIDIA_CDI_HOOK_PATH"
)
"""The agent does or finds these by itself."""
_VENDOR_FLAG = re.compile(r"--(enable-)?(ascend|iluvatar|cambricon|mlu|dcu|metax|mthreads)\b.*")


def carry_over(hami: Hami, programs: Programs) -> Outcome:
    out = Outcome(programs)

    def find(workload: Json, command: str) -> Program | None:
        return Program.find(workload, command, hami.config_maps)

    if not (scheduler := find(hami.scheduler, "scheduler")):
        name = hami.scheduler["metadata"]["name"]
        raise FormatError(f"no container of Deployment {name} runs HAMi's program `scheduler`")
    document = settings.from_scheduler(out, scheduler)
    deployment.scheduler_pods(out, hami)
    deployment.kube_scheduler(out, kube_scheduler := find(hami.scheduler, "kube-scheduler"))
    settings.scheduler_name(out, scheduler, bool(kube_scheduler))
    deployment.webhook(out, hami)

    # Two plugins must never share a node, so the agent starts switched off.
    out.put("agent.enabled", False)
    workload = hami.plugins[0] if hami.plugins else {}
    plugin, monitor = find(workload, "nvidia-device-plugin"), find(workload, "vGPUmonitor")
    if plugin:
        settings.from_plugin(out, plugin, [each["metadata"]["name"] for each in hami.nodes])
        deployment.plugin_pods(out, workload, plugin, _scheduled_nodes(out, scheduler))
        _compare_with_nodes(out, hami.nodes)
    else:
        out.lost("HAMi's device plugin", "it is not there, so the agent has its own defaults")
    for other in hami.plugins[1:]:
        text = "only one DaemonSet is read; write its settings under agent.settings.nodes"
        out.lost(f"DaemonSet {other['metadata']['name']}", text)

    deployment.runtime_class(out, hami)
    deployment.pods_in_common(out, hami)
    present = [each for each in (scheduler, kube_scheduler, plugin, monitor) if each]
    legacy = [is_true(each.take("--legacy-metrics")) for each in present]
    deployment.monitoring(out, hami, any(legacy))
    _other_vendors(out, document, scheduler, hami.nodes)
    for program in present:
        _name_the_rest(out, program)
    for each in (hami.scheduler, workload):
        _name_other_containers(out, each, present)
    return out


def _scheduled_nodes(out: Outcome, scheduler: Program) -> dict[str, str]:
    if labels := pairs(given := scheduler.take("--node-label-selector")):
        text = "it is in agent.nodeSelector; keep HAMi's plugin to those nodes too, or we use all"
        out.do(f"nodeLabelSelector: {given}", text)
    return labels


def _compare_with_nodes(out: Outcome, bodies: list[Json]) -> None:
    """HAMi reads its ConfigMaps only when it starts, so they may not be what is in force."""
    shared = out.values["agent"].get("settings", {})
    stale, partitioned = [], []
    for node in sorted(map(read_node, bodies), key=lambda node: natural(node.name)):
        if any(card.partitioned for card in node.cards):
            partitioned.append(node.name)
        elif (cards := [c for c in node.cards if not (c.vendor or c.sizes)]) and not node.lock_free:
            own = {
                name: out.programs.default("agent", name)
                for name in ("split_count", "core_scaling")
            }
            for entry in (shared, *(e for e in shared.get("nodes", ()) if e["name"] == node.name)):
                own |= entry
            cores = float(own["core_scaling"]) * WHOLE
            if cards[0].slots != int(own["split_count"]) or abs(cards[0].cores - cores) > 1:
                stale.append(node.name)
    if partitioned:
        text = (
            "this plugin lists no MIG profiles as HAMi 2.10 does, so its cards take no new pods "
            "until the agent runs there"
        )
        out.blocks(f"MIG on {some(partitioned)}", text)
    if stale:
        out.do(
            some(stale),
            "the slots or cores registered there are not what these values give, so HAMi's plugin "
            "runs on older settings; compare with kubectl hami status before the agent takes over",
        )


def _other_vendors(out: Outcome, document: Json, scheduler: Program, nodes: list[Json]) -> None:
    """HAMi's chart sets up every vendor, so only those whose devices a node offers get a note."""
    offered = {
        resource
        for node in nodes
        for resource, amount in (node["status"].get("allocatable") or {}).items()
        if quantity(amount)
    }
    domains = {resource.partition("/")[0] for resource in offered}
    flags = [flag for flag in scheduler.options if _VENDOR_FLAG.fullmatch(flag)]
    named, served = set(_strings([scheduler.take(flag) for flag in flags])), set(SHIPPED.resources)
    for name in device_config.other_vendors(document):
        named |= (words := set(_strings(document[name])))
        try:
            read = Sections({name: document[name]}, {})
        except FormatError as error:
            out.lost(f"device-config.yaml's {name}", str(error))
            continue
        served.update(resource for row in read.rows for resource in row.resources)
        if describe(read.rows) != AS_SHIPPED:
            out.put(f"operator.settings.{name}", document[name])
        is_used = not domains.isdisjoint(word.partition("/")[0] for word in words)
        if is_used and read.unused:
            out.lost(", ".join(dict.fromkeys(read.unused)), "that is not honoured here")
    if unserved := (offered & named) - served:
        text = "these are not served here; see docs/vendors.md for the names that are"
        out.blocks(f"the nodes' {some(sorted(unserved))}", text)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)


def _name_the_rest(out: Outcome, program: Program) -> None:
    for option, value in program.options.items():
        given = f"{option}={value}"
        if any(p.fullmatch(text) for p in (_WIRING, _BUILT_IN) for text in (option, given)):
            continue
        if option.startswith("NODE_SELECTOR_"):
            text = "HAMi never reads it either"
        elif is_indirect(value):
            text = "its value comes from elsewhere, and was not read"
        else:
            text = "there is no such setting here"
        out.lost(f"{program.container['name']}'s {given}", text)


def _name_other_containers(out: Outcome, workload: Json, known: list[Program]) -> None:
    spec = pod_spec(workload)
    # The chart's wait for NVIDIA's toolkit is something that the agent does by itself.
    names = {"toolkit-validation", *(program.container["name"] for program in known)}
    for container in (*spec.get("initContainers", ()), *spec.get("containers", ())):
        if container["name"] not in names:
            out.lost(f"container {container['name']}", "our pods have only their own")
