"""Where and how HAMi's pods run, and whom its webhook takes, as the rest of our values."""

import re
from pathlib import PurePosixPath

from hami_operator.console.from_hami import WEBHOOK, Hami
from hami_operator.console.from_hami.outcome import Outcome
from hami_operator.console.from_hami.programs import Program, is_true, pairs
from hami_operator.console.installation import pod_spec
from hami_operator.console.text import some
from hami_operator.formats import Json

_OPT_OUT = {"key": "hami.io/webhook", "operator": "NotIn", "values": ["ignore"]}
_DEVICE_PLUGINS, _HOOK = "/var/lib/kubelet/device-plugins", "/usr/local/vgpu"
_OWN_KEYS = re.compile(r"checksum/|(app\.|kubectl\.)kubernetes\.io/|helm\.sh/|hami\.io/webhook$")
_PLAIN_CONFIG = {"apiVersion", "kind", "leaderElection", "profiles", "extenders"}
_NEW_METRIC_NAMES = (2, 9)


def scheduler_pods(out: Outcome, hami: Hami) -> None:
    spec = pod_spec(hami.scheduler)
    if (replicas := hami.scheduler["spec"]["replicas"]) > 2:
        out.put("operator.replicas", replicas)
    for key in ("nodeSelector", "tolerations"):
        if spec.get(key):
            out.put(f"operator.{key}", spec[key])
    # Its affinities to other pods name its own labels, and our replicas spread by themselves.
    if affinity := spec.get("affinity", {}).get("nodeAffinity"):
        out.put("operator.affinity.nodeAffinity", affinity)
    if node := spec.get("nodeName"):
        out.lost(f"scheduler.nodeName: {node}", "use the value operator.nodeSelector")


def kube_scheduler(out: Outcome, program: Program | None) -> None:
    if not program:
        text = "we run our own; take HAMi's extender out of the cluster's kube-scheduler"
        out.do("kubeScheduler.enabled: false", text)
        return
    if (repository := _repository(program)) != "registry.k8s.io/kube-scheduler":
        out.put("kubeScheduler.image.repository", repository)
    if gates := pairs(program.take("--feature-gates")):
        out.put("kubeScheduler.featureGates", {key: is_true(on) for key, on in gates.items()})
    config = program.document(path) if (path := program.take("--config")) else {}
    profiles = config.get("profiles") or ()
    extras = {*config, *(key for profile in profiles for key in profile)}
    extras -= {*_PLAIN_CONFIG, "schedulerName"}
    extras |= {key for key in ("profiles", "extenders") if len(config.get(key) or ()) > 1}
    if extras:
        text = "ours is manifests/kube-scheduler.yaml, which has no values"
        out.lost(f"kube-scheduler's configuration of {', '.join(sorted(extras))}", text)


def plugin_pods(out: Outcome, workload: Json, plugin: Program, scheduled: dict[str, str]) -> None:
    """`scheduled` are the labels to which HAMi's scheduler keeps."""
    spec = pod_spec(workload)
    # An empty selector would mean gpu=on here, and HAMi's means every node.
    selector = spec.get("nodeSelector", {}) | scheduled or {"kubernetes.io/os": "linux"}
    out.put("agent.nodeSelector", selector)
    if spec.get("affinity"):
        text = "narrow the agent's nodes with agent.nodeSelector and agent.excludeNodes"
        out.lost("the plugin's affinity", text)
    hook = plugin.host_path(f"{plugin.take('HOOK_PATH') or '/usr/local'}/vgpu")
    if hook and hook != _HOOK:
        out.put("agent.hostPaths.hook", hook)
    if (sockets := plugin.host_path(_DEVICE_PLUGINS)) and sockets != _DEVICE_PLUGINS:
        out.put("agent.hostPaths.devicePlugins", sockets)
        out.put(
            "agent.hostPaths.podResources", str(PurePosixPath(sockets).parent / "pod-resources")
        )
    repository = _repository(plugin)
    if repository.removeprefix("docker.io/") != "projecthami/hami":
        out.put("agent.library.image.repository", repository)
        out.do(repository, "libvgpu is copied from it; see that it has the tag in our values.yaml")


def runtime_class(out: Outcome, hami: Hami) -> None:
    """HAMi has one for its plugin and one for GPU pods. Here they are one value."""
    of_pods = out.values.get("operator", {}).get("settings", {}).pop("runtime_class", "")
    of_plugin = pod_spec(hami.plugins[0]).get("runtimeClassName", "") if hami.plugins else ""
    if not (name := of_pods or of_plugin):
        return
    out.put("runtimeClass", name)
    if of_plugin not in ("", name):
        out.lost(f"the plugin's RuntimeClass {of_plugin}", f"the agent gets {name}, as pods do")


def pods_in_common(out: Outcome, hami: Hami) -> None:
    workloads = [hami.scheduler, *hami.plugins]
    specs = list(map(pod_spec, workloads))
    secrets = sorted({each["name"] for s in specs for each in s.get("imagePullSecrets") or ()})
    if secrets:
        out.put("imagePullSecrets", [{"name": name} for name in secrets])
        home = hami.scheduler["metadata"]["namespace"]
        out.do(
            f"Secret {some(secrets)}", f"copy it from {home} to the namespace that you install in"
        )
    if sized := [c["name"] for s in specs for c in s["containers"] if c.get("resources")]:
        text = "ours are other programs, and have their own in values.yaml"
        out.lost(f"the resources of {', '.join(sized)}", text)
    marks = {
        key
        for workload in workloads
        for kind in ("labels", "annotations")
        for key in workload["spec"]["template"]["metadata"].get(kind) or ()
        if not _OWN_KEYS.match(key)
    }
    if marks:
        out.lost(f"the pods' labels and annotations {', '.join(sorted(marks))}", "we add none")


def webhook(out: Outcome, hami: Hami) -> None:
    found = [each for body in hami.webhooks for each in body["webhooks"] if each["name"] == WEBHOOK]
    if not found:
        text = "it is off or deleted, so its selectors are unknown; ours takes every GPU pod"
        out.lost("HAMi's webhook", text)
        return
    for key in ("namespaceSelector", "objectSelector"):
        selector = found[0].get(key) or {}
        kept = [each for each in selector.get("matchExpressions") or () if each != _OPT_OUT]
        for part, value in (
            ("matchLabels", selector.get("matchLabels")),
            ("matchExpressions", kept),
        ):
            if value:
                out.put(f"webhook.{key}.{part}", value)
    if conditions := [each["name"] for each in found[0].get("matchConditions") or ()]:
        out.lost(f"the webhook's matchConditions {some(conditions)}", "use the two selectors")
    if found[0].get("failurePolicy") == "Ignore":
        text = "while no operator answers, GPU pods are refused, so that none runs without a limit"
        out.lost("the webhook's failurePolicy: Ignore", text)


def monitoring(out: Outcome, hami: Hami, legacy_flag: bool) -> None:
    ports = [
        str(port["nodePort"])
        for service in hami.services
        for port in service["spec"].get("ports", ())
        if "nodePort" in port
    ]
    if ports:
        text = "scrape the pods: port 9395 of the operator, and 9394 of each agent"
        out.lost(f"the node ports {', '.join(sorted(ports))}", text)
    old_names = legacy_flag or (0, 0) < _version(hami.scheduler) < _NEW_METRIC_NAMES
    if hami.monitors:
        out.put("monitoring.prometheus", True)
        labels = hami.monitors[0]["metadata"].get("labels") or {}
        if own := {key: value for key, value in labels.items() if not _OWN_KEYS.match(key)}:
            out.put("monitoring.labels", own)
        if old_names:
            out.put("monitoring.legacyNames", True)
    elif old_names:
        text = "recording rules give them; see monitoring.legacyNames in docs/monitoring.md"
        out.lost("the metrics' names from before HAMi 2.9", text)


def version(scheduler: Json) -> str:
    return str(scheduler["metadata"].get("labels", {}).get("app.kubernetes.io/version", ""))


def _version(scheduler: Json) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version(scheduler))[:2]))


def _repository(program: Program) -> str:
    return re.sub(r"(:[^:/@]+)?(@.*)?$", "", program.container["image"], count=1)
