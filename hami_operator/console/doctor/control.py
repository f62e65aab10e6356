"""The operator: its replicas, its Lease and its admission rules."""

import base64
from datetime import datetime, timedelta

from cryptography import x509

from hami_operator.console import client as api
from hami_operator.console import trial_pod
from hami_operator.console.client import Refused, Resource
from hami_operator.console.findings import Result, Verdict, Verdicts
from hami_operator.console.installation import OPERATOR, Installation, pod_spec
from hami_operator.console.text import age, counted
from hami_operator.formats import names

_POLICY_PARTS = [
    Resource(plural, api.WEBHOOKS.group)
    for plural in ("validatingadmissionpolicies", "validatingadmissionpolicybindings")
]
_WITHOUT_POLICY: dict[str, tuple[Result, str]] = {
    OPERATOR: ("failed", "anyone can forge allocations"),
    f"{OPERATOR}-vendors": ("failed", "anyone can forge other vendors' allocations"),
    f"{OPERATOR}-edits": ("failed", "edits to a pod's request are accepted and have no effect"),
    f"{OPERATOR}-templates": ("warning", "nobody is told of a request outside a pod template"),
    f"{OPERATOR}-namespaces": ("warning", "nobody is told of a pod's annotation on a namespace"),
}
_LEASES = Resource("leases", "coordination.k8s.io")


def operator(site: Installation) -> Verdicts:
    if not site.operator:
        fix = "install it with Helm or with kubectl apply -k manifests, as in docs/install.md"
        yield Verdict("failed", f"there is no Deployment {OPERATOR} in {site.home}", fix)
        return
    wanted = site.operator["spec"]["replicas"]
    ready = site.operator["status"].get("readyReplicas", 0)
    if not wanted:
        # The other checks tell whether it runs elsewhere.
        scale = f"kubectl -n {site.home} scale deploy/{OPERATOR} --replicas=2"
        fix = site.reapply("operator.replicas=2") if site.release else scale
        yield Verdict("warning", "its Deployment is scaled to 0, as in a sandbox", fix)
    elif ready < wanted:
        fix = f"kubectl -n {site.home} describe pods -l app.kubernetes.io/component=operator"
        message = f"{ready} of {wanted} replicas are ready"
        yield Verdict("warning" if ready else "failed", message, fix)
    else:
        yield Verdict("ok", f"{counted(ready, 'replica')} ready")


def leader(site: Installation) -> Verdicts:
    spec = (site.client.find(_LEASES, OPERATOR, site.home) or {}).get("spec") or {}
    holder, fix = spec.get("holderIdentity"), f"{site.logs} -c kube-scheduler"
    if not holder or not spec.get("renewTime"):
        yield Verdict("failed", "nobody holds the Lease, so no GPU pod is placed", fix)
        return
    holder = holder.rpartition("_")[0] or holder
    silence = (site.client.now - datetime.fromisoformat(spec["renewTime"])).total_seconds()
    if silence > spec.get("leaseDurationSeconds", 0):
        yield Verdict("failed", f"{holder} last renewed the Lease {age(silence)} ago", fix)
    elif not site.published.version:
        message = f"{holder} holds the Lease, and has published no settings"
        yield Verdict("failed", message, site.logs)
    else:
        yield Verdict("ok", f"{holder} holds the Lease")


def webhook(site: Installation) -> Verdicts:
    namespace = site.client.namespace
    try:
        pod, _ = site.client.dry_run(api.PODS, namespace, trial_pod.body(1, {"image": "trial"}))
    except Refused as error:
        if "pods.hami.io" not in str(error):
            message = f"something else refused the trial pod: {error}"
            yield Verdict("unknown", message, "choose another namespace with -n")
        elif "denied the request" in str(error):
            yield Verdict("ok", "it answers")
        else:
            fix = f"let the API server reach {_webhook_port(site)} of the operator; see {site.logs}"
            yield Verdict("failed", f"no GPU pod can be created: {error}", fix)
    else:
        yield trial_pod.missed(pod, site) or Verdict("ok", "a trial pod was sent to our scheduler")
    for name, (result, harm) in _WITHOUT_POLICY.items():
        if not all(site.client.find(part, name) for part in _POLICY_PARTS):
            yield Verdict(result, f"{harm}: the admission policy {name} is gone", site.reapply())


def _webhook_port(site: Installation) -> str:
    ports = (p for c in pod_spec(site.operator).get("containers", ()) for p in c.get("ports", ()))
    numbers = (port["containerPort"] for port in ports if port.get("name") == "webhook")
    return next((f"port {number}" for number in numbers), "the webhook's port")


def certificate(site: Installation) -> Verdicts:
    """Each configuration has a copy of its own."""
    verdicts = list(dict.fromkeys(_certificate(site, name) for name in names.WEBHOOKS))
    yield from [each for each in verdicts if each.result != "ok"] or verdicts[:1]


def _certificate(site: Installation, name: str) -> Verdict:
    if not (configuration := site.client.find(api.WEBHOOKS, name)):
        return Verdict("failed", f"there is no MutatingWebhookConfiguration {name}", site.reapply())
    fix = f"a running operator renews it by itself; see {site.logs}"
    bundle = configuration["webhooks"][0]["clientConfig"].get("caBundle", "")
    try:
        newest = x509.load_pem_x509_certificates(base64.b64decode(bundle))[0]
    except ValueError:
        return Verdict("failed", f"the caBundle of {name} holds no certificate", fix)
    start, end = newest.not_valid_before_utc, newest.not_valid_after_utc
    left = end - site.client.now
    if left <= timedelta():
        return Verdict("failed", f"it expired on {end:%Y-%m-%d}", fix)
    if left < (end - start) / 4:  # It is renewed when a third is left.
        return Verdict("warning", f"it expires in {age(left.total_seconds())}", fix)
    return Verdict("ok", f"valid until {end:%Y-%m-%d}")
