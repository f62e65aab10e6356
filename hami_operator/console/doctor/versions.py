"""Our parts against each other, and against Kubernetes."""

from hami_operator import __version__
from hami_operator.console.doctor.nodes import annotation, name_of, ours
from hami_operator.console.findings import Verdict, Verdicts
from hami_operator.console.installation import AGENT, Installation, pod_spec
from hami_operator.console.text import some
from hami_operator.formats import registrations
from hami_operator.formats.versions import minor_version

_FIRST_SOUND_KUBELET = 31
"""Before 1.31, the kubelet overlooks resources that its node lacks only in app containers."""


def versions(site: Installation) -> Verdicts:
    skews = [*_our_parts(site), *_kube_scheduler(site), *_kubelets(site)]
    yield from skews or [Verdict("ok", f"all of hami-operator is at {__version__}")]


def _our_parts(site: Installation) -> Verdicts:
    if not (operator := site.published.version):
        yield Verdict("unknown", "the operator has not published its version", site.logs)
        return
    if operator != __version__:
        message = f"this plugin is {__version__} and the operator {operator}"
        yield Verdict("warning", message, f"install the plugin from the source of {operator}")
    agents: dict[str, list[str]] = {}
    for body in ours(site):
        if site.default_part(body).cards:
            version = registrations.decode(annotation(body, site.vendors.default.register)).agent
            agents.setdefault(version, []).append(name_of(body))
    for version, nodes in agents.items():
        if version not in ("", operator):
            sets = " ".join(f"daemonset/{name}" for name in map(name_of, site.agents))
            fix = f"kubectl -n {site.home} rollout status {sets or f'daemonset/{AGENT}'}"
            yield Verdict("warning", f"{some(nodes)}: agent {version}, operator {operator}", fix)


def _kube_scheduler(site: Installation) -> Verdicts:
    server = minor_version(site.client.call("/version", "get /version")["gitVersion"])
    for container in pod_spec(site.operator).get("containers", ()):
        own = minor_version(container["image"].rpartition("/")[2])
        if container["name"] == "kube-scheduler" and own and not 0 <= server - own <= 1:
            fix = f"set kube-scheduler's newTag to v1.{server}.0 in kustomization.yaml"
            if site.release:  # Without a tag, the chart takes the cluster's version.
                fix = site.reapply("kubeScheduler.image.tag=")
            message = f"our kube-scheduler is 1.{own}, the API server 1.{server}"
            yield Verdict("warning", message, fix)


def _kubelets(site: Installation) -> Verdicts:
    old = [
        name_of(body)
        for body in ours(site)
        if 0 < minor_version(body["status"]["nodeInfo"]["kubeletVersion"]) < _FIRST_SOUND_KUBELET
    ]
    if old:
        vendor = site.vendors.default
        yield Verdict(
            "warning",
            f"{some(old)}: a kubelet before 1.{_FIRST_SOUND_KUBELET} rejects a pod whose init "
            f"container or sidecar has a share, with OutOf{vendor.memory} or OutOf{vendor.cores}",
            f"upgrade these nodes to 1.{_FIRST_SOUND_KUBELET} or later, or give shares only to "
            "app containers",
        )
