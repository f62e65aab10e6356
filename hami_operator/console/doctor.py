"""Checks of the installation, each finding with its fix. They change nothing."""

import base64
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal

from cryptography import x509

from hami_operator import __version__
from hami_operator.console import client as api
from hami_operator.console import surveying
from hami_operator.console.client import Client, Forbidden, Refused, Resource
from hami_operator.console.status import has_gpus
from hami_operator.console.text import age, counted, natural, some
from hami_operator.formats import FormatError, Json, names, publication, registrations
from hami_operator.formats.nodes import read_node
from hami_operator.formats.refusals import words
from hami_operator.model.books import NodeBook
from hami_operator.model.refusals import Reason

NAME, AGENT = "hami-operator", "hami-agent"
_ADMISSION = "admissionregistration.k8s.io"
_WEBHOOKS = Resource("mutatingwebhookconfigurations", _ADMISSION)
_GUARDS = Resource("validatingadmissionpolicybindings", _ADMISSION)
_LEASES = Resource("leases", "coordination.k8s.io")
_DEPLOYMENTS, _DAEMON_SETS = Resource("deployments", "apps"), Resource("daemonsets", "apps")
_APPLY = "kubectl apply -k manifests"
_PROBE = {
    "metadata": {"generateName": "hami-doctor-", "annotations": {names.ASK_MEMORY: "1"}},
    "spec": {
        # So that it passes every Pod Security level.
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [
            {
                "name": "probe",
                "image": "probe",
                "securityContext": {
                    "allowPrivilegeEscalation": False,
                    "capabilities": {"drop": ["ALL"]},
                },
            }
        ],
    },
}

Result = Literal["ok", "warning", "failed", "unknown"]
_Found = Iterator[tuple[Result, str, str]]


@dataclass(frozen=True)
class Finding:
    check: str
    result: Result
    message: str
    fix: str


class Doctor:
    def __init__(self, client: Client, home: str) -> None:
        """`home` is the operator's namespace."""
        self._client, self._home = client, home
        self._logs = f"kubectl -n {home} logs deploy/{NAME}"

    def examine(self) -> Iterator[Finding]:
        checks: tuple[Callable[[], _Found], ...] = (
            *(self.operator, self.leader, self.webhook, self.certificate),
            *(self.agents, self.registrations, self.pods, self.versions),
        )
        for check in checks:
            name = check.__name__
            try:
                for finding in check():
                    yield Finding(name, *finding)
            except Forbidden as error:
                yield Finding(name, "unknown", str(error), "run this as an administrator")
            except (Refused, FormatError) as error:
                yield Finding(name, "unknown", str(error), "")

    @cached_property
    def _published(self) -> publication.Publication:
        return surveying.published(self._client, self._home)

    @cached_property
    def _deployment(self) -> Json | None:
        return self._client.find(_DEPLOYMENTS, NAME, self._home)

    @cached_property
    def _nodes(self) -> dict[str, Json]:
        bodies = {body["metadata"]["name"]: body for body in self._client.items(api.NODES)}
        return {name: bodies[name] for name in sorted(bodies, key=natural)}

    def operator(self) -> _Found:
        if not self._deployment:
            yield "failed", f"there is no Deployment {NAME} in {self._home}", _APPLY
            return
        wanted = self._deployment["spec"]["replicas"]
        ready = self._deployment["status"].get("readyReplicas", 0)
        if not wanted:
            # The other checks tell whether it runs elsewhere.
            fix = f"kubectl -n {self._home} scale deploy/{NAME} --replicas=2"
            yield "warning", "its Deployment is scaled to 0, as in a sandbox", fix
        elif ready < wanted:
            fix = f"kubectl -n {self._home} describe pods -l app.kubernetes.io/component=operator"
            yield "warning" if ready else "failed", f"{ready} of {wanted} replicas are ready", fix
        else:
            yield "ok", f"{counted(ready, 'replica')} ready", ""

    def leader(self) -> _Found:
        spec = (self._client.find(_LEASES, NAME, self._home) or {}).get("spec") or {}
        holder, fix = spec.get("holderIdentity"), f"{self._logs} -c kube-scheduler"
        if not holder or not spec.get("renewTime"):
            yield "failed", "nobody holds the Lease, so no GPU pod is placed", fix
            return
        holder = holder.rpartition("_")[0] or holder
        silence = (self._client.now - datetime.fromisoformat(spec["renewTime"])).total_seconds()
        if silence > spec.get("leaseDurationSeconds", 0):
            yield "failed", f"{holder} last renewed the Lease {age(silence)} ago", fix
        elif not self._published.version:
            yield "failed", f"{holder} holds the Lease, and has published no settings", self._logs
        else:
            yield "ok", f"{holder} holds the Lease", ""

    def webhook(self) -> _Found:
        try:
            pod = self._client.try_out(api.PODS, self._client.namespace, _PROBE)
        except Refused as error:
            if "pods.hami.io" not in str(error):
                message = f"something else refused the trial pod: {error}"
                yield "unknown", message, "choose another namespace with -n"
            elif "denied the request" in str(error):
                yield "ok", "it answers", ""
            else:
                fix = f"let the API server reach port 9443 of the operator; see {self._logs}"
                yield "failed", f"no GPU pod can be created: {error}", fix
        else:
            if pod["spec"]["schedulerName"] in self._published.defaults.profiles:
                yield "ok", "a trial pod was sent to our scheduler", ""
            else:
                fix = f"{_APPLY}, and see that the namespace is not labelled hami.io/webhook=ignore"
                yield "failed", f"it missed a trial pod in namespace {self._client.namespace}", fix
        if not self._client.find(_GUARDS, NAME):
            yield "failed", "anyone can forge allocations: the admission policy is gone", _APPLY
        for body in self._client.items(_WEBHOOKS):
            if any(each["name"] == "vgpu.hami.io" for each in body.get("webhooks") or ()):
                fix = f"kubectl delete mutatingwebhookconfiguration {body['metadata']['name']}"
                yield "warning", "HAMi's own webhook is still installed", fix

    def certificate(self) -> _Found:
        if not (configuration := self._client.find(_WEBHOOKS, NAME)):
            yield "failed", f"there is no MutatingWebhookConfiguration {NAME}", _APPLY
            return
        fix = f"a running operator renews it by itself; see {self._logs}"
        bundle = configuration["webhooks"][0]["clientConfig"].get("caBundle", "")
        try:
            newest = x509.load_pem_x509_certificates(base64.b64decode(bundle))[0]
        except ValueError:
            yield "failed", "the webhook's caBundle holds no certificate", fix
            return
        start, end = newest.not_valid_before_utc, newest.not_valid_after_utc
        left = end - self._client.now
        if left <= timedelta():
            yield "failed", f"it expired on {end:%Y-%m-%d}", fix
        elif left < (end - start) / 4:  # It is renewed when a third is left.
            yield "warning", f"it expires in {age(left.total_seconds())}", fix
        else:
            yield "ok", f"valid until {end:%Y-%m-%d}", ""

    def agents(self) -> _Found:
        daemons = self._client.find(_DAEMON_SETS, AGENT, self._home)
        wanted = daemons["status"]["desiredNumberScheduled"] if daemons else 0
        if not daemons or not wanted:
            fix = "kubectl label node NODE gpu=on" if daemons else _APPLY
            if any(read_node(body).cards for body in self._nodes.values()):
                yield "ok", "none; the cards are registered by another device plugin", ""
            else:
                yield "failed", "no node runs the agent", fix
        elif (ready := daemons["status"]["numberReady"]) < wanted:
            fix = f"kubectl -n {self._home} get pods -o wide -l app.kubernetes.io/component=agent"
            yield "failed", f"{ready} of {wanted} are ready", fix
        else:
            yield "ok", f"{ready} of {wanted} ready", ""

    def registrations(self) -> _Found:
        troubles: dict[tuple[str, str], list[str]] = {}
        cards = nodes = 0
        for name, body in self._nodes.items():
            node = read_node(body)
            cards, nodes = cards + len(node.cards), nodes + bool(node.cards)
            if node.problem and (has_gpus(NodeBook.of(node)) or node.labels.get("gpu") == "on"):
                what, _, fix = words(node.problem).rpartition("; ")
                if node.problem.reason is Reason.PLUGIN_DOWN:
                    what = "the device plugin is not serving the kubelet"
                troubles.setdefault((what, fix), []).append(name)
            for card in node.cards:
                if not card.healthy:
                    key = ("unhealthy", "see the log of the agent on that node")
                    troubles.setdefault(key, []).append(f"{name} card {card.index}")
        for (what, fix), places in troubles.items():
            yield "failed", f"{some(places)}: {what}", fix
        if cards:
            yield "ok", f"{counted(cards, 'card')} on {counted(nodes, 'node')}", ""
        elif not troubles:
            yield "failed", "no node has registered a card", "run the agent on the GPU nodes"

    def pods(self) -> _Found:
        books = surveying.survey(self._client, self._published.defaults).books
        nodes = books.nodes.values()
        troubles = {
            "uses cards without an allocation, which closes its node": [
                book.charges[uid].pod for book in nodes for uid in book.unaccounted
            ],
            "has a card that its node no longer lists": [
                charge.pod for book in nodes for charge, _ in book.stranded()
            ],
            "asks for GPUs and names another scheduler": list(books.strays.values()),
        }
        for what, pods in troubles.items():
            if pods:
                listed = some(sorted({pod.key for pod in pods}))
                yield "warning", f"{listed}: {what}", "delete it, and create it again"
        if not any(troubles.values()):
            yield "ok", "every GPU pod is accounted for", ""

    def versions(self) -> _Found:
        skews = list(self._skews())
        yield from skews
        if not skews and self._published.version:
            yield "ok", f"all of hami-operator is at {__version__}", ""

    def _skews(self) -> _Found:
        operator = self._published.version
        if not operator:
            yield "unknown", "the operator has not published its version", self._logs
        elif operator != __version__:
            message = f"this plugin is {__version__} and the operator {operator}"
            yield "warning", message, f"install the plugin from the source of {operator}"
        agents: dict[str, list[str]] = {}
        for name, body in self._nodes.items():
            if read_node(body).cards:
                text = body["metadata"]["annotations"][names.REGISTER]
                agents.setdefault(registrations.decode(text).agent, []).append(name)
        for version, nodes in agents.items():
            if operator and version not in ("", operator):
                fix = f"kubectl -n {self._home} rollout status daemonset/{AGENT}"
                yield "warning", f"{some(nodes)}: agent {version}, operator {operator}", fix
        server = self._client.call("/version", "get /version")["gitVersion"]
        template = self._deployment["spec"]["template"]["spec"] if self._deployment else {}
        for container in template.get("containers", ()):
            ours, theirs = _minor(container["image"].rpartition("/")[2]), _minor(server)
            if container["name"] == "kube-scheduler" and ours and not 0 <= theirs - ours <= 1:
                fix = f"set kube-scheduler's newTag to v1.{theirs}.0 in kustomization.yaml"
                yield "warning", f"our kube-scheduler is 1.{ours}, the API server 1.{theirs}", fix


def _minor(version: str) -> int:
    found = re.search(r"\bv?1\.(\d+)\.", version)
    return int(found[1]) if found else 0
