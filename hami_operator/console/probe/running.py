"""Running the probe's pods, and removing them whatever happens."""

import inspect
import math
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hami_operator.console import AccessError, surveying, trial_pod
from hami_operator.console import client as api
from hami_operator.console.client import Refused, Resource
from hami_operator.console.doctor.nodes import name_of, other_inventories, set_runtime_class
from hami_operator.console.findings import Verdict, Verdicts
from hami_operator.console.holdings import Scope
from hami_operator.console.installation import Installation, pod_spec
from hami_operator.console.probe import script, targets, verdicts
from hami_operator.console.status import status
from hami_operator.console.text import natural, some
from hami_operator.formats import Json, shown
from hami_operator.formats.selectors import read_taints

LABEL = "hami.io/probe"
PRIORITY_CLASS = "hami-probe"
"""Its pods never evict, so a node that fills after we have looked loses nobody."""
SHARE = 1024
"""MiB. Enough for the driver's context on the largest cards, and a little more."""
REPORT = "/dev/termination-log"
"""The kubelet copies this into the pod's status, so no log has to be reachable."""
_JOBS, _EVENTS = Resource("jobs", "batch"), Resource("events")
_GRACE_SECONDS = 30
_AS_IN_CUDA_IMAGES = {
    "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
    "LD_LIBRARY_PATH": "/usr/local/nvidia/lib:/usr/local/nvidia/lib64",
}


class Probe:
    def __init__(self, site: Installation, image: str, seconds: float) -> None:
        self._site, self._image, self._seconds = site, image, seconds
        self._client, self._namespace = site.client, site.client.namespace
        self._run = secrets.token_hex(4)
        self._labelled = f"{LABEL}={self._run}"

    def run(self, node: str) -> Verdicts:
        """On that node, or with no name on one of each kind."""
        factor = self._site.published.defaults.memory_factor
        share = math.ceil(SHARE / factor) * factor
        bodies = {name_of(body): body for body in self._site.nodes}
        chosen, passed_over = self._choose(node, bodies, share)
        yield from passed_over
        if not chosen:
            return
        if not self._image and not self._site.operator:
            yield Verdict("unknown", "no operator is there to take the image from", "give --image")
            return
        pods = {name: self._pod(bodies[name], share) for name in chosen}
        if refusal := self._admission(pods[chosen[0]]):
            yield refusal
            return
        with self._cleaning_up():
            jobs = {self._start(number, pods[name]): name for number, name in enumerate(chosen)}
            found = self._follow(jobs)
        for name in sorted(found, key=natural):
            yield found[name]._replace(message=f"{name}: {found[name].message}")

    def _choose(
        self, node: str, bodies: dict[str, Json], share: int
    ) -> tuple[list[str], Sequence[Verdict]]:
        survey = surveying.survey(self._client, self._site.published.defaults)
        scope = Scope(includes=lambda name: name in bodies and node in ("", name))
        listed = [each for each in status(survey, scope).nodes if each.cards]
        nodes = [own for each in listed if (own := each.of("")).cards]
        others = [name for name, _ in other_inventories(self._site) if node in ("", name)]
        only = f"the probe is only for {self._site.vendors.default.maker}'s cards"
        if others and not nodes:
            fix = "try other vendors' cards with a pod of your own, as in docs/vendors.md"
            return [], [Verdict("unknown", f"nothing was probed, as {only}", fix)]
        if not nodes:
            what = f"there is no node {shown(node)} that has" if node else "no node has"
            fix = "see kubectl hami status for the GPU nodes"
            return [], [Verdict("unknown", f"{what} registered cards", fix)]
        kinds = {
            each.name: targets.kind_of(each, body, self._site.default_part(body).lock_free)
            for each in nodes
            for body in [bodies[each.name]]
        }
        chosen, passed_over = targets.choose(nodes, kinds, share)
        left_out = f"{some(list(dict.fromkeys(others)))}: other cards are left out, as {only}"
        return chosen, passed_over + [Verdict("ok", left_out)] * bool(others)

    def _pod(self, node: Json, share: int) -> Json:
        own = pod_spec(self._site.operator)
        arguments = [REPORT, str(share), str(self._seconds / 2)]
        container = {
            "image": self._image or own["containers"][0]["image"],
            # The agent has brought our image to the node already.
            "imagePullPolicy": "IfNotPresent",
            "command": ["python3", "-c", inspect.getsource(script), *arguments],
            "env": [{"name": name, "value": value} for name, value in _AS_IN_CUDA_IMAGES.items()],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        pod = trial_pod.body(share, container)
        pod["metadata"]["labels"] = {LABEL: self._run}
        here = {
            "matchFields": [{"key": "metadata.name", "operator": "In", "values": [name_of(node)]}]
        }
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [here]}}
        pod["spec"] |= {
            "priorityClassName": PRIORITY_CLASS,
            "affinity": {"nodeAffinity": required},
            "tolerations": [
                {"key": taint.key, "operator": "Exists"} for taint in read_taints(node["spec"])
            ],
            "imagePullSecrets": own.get("imagePullSecrets", []),
            "terminationGracePeriodSeconds": 1,
        }
        # The operator names a user unless the platform assigns one, as OpenShift does.
        if user := own.get("securityContext", {}).get("runAsUser"):
            pod["spec"]["securityContext"]["runAsUser"] = user
        return pod

    def _admission(self, pod: Json) -> Verdict | None:
        """A Job would only keep trying."""
        try:
            admitted, _ = self._client.dry_run(api.PODS, self._namespace, pod)
        except Refused as error:
            fix = "follow that, or choose another namespace with -n"
            if f"no PriorityClass with name {PRIORITY_CLASS}" in str(error):
                fix = self._site.reapply()
            return Verdict("unknown", f"its pod was refused: {error}", fix)
        return trial_pod.missed(admitted, self._site)

    def _start(self, number: int, pod: Json) -> str:
        """In a Job, so that the cluster removes it even if this process is killed outright."""
        name = f"hami-probe-{self._run}-{number}"
        spec = {
            "template": pod,
            "backoffLimit": 0,
            "activeDeadlineSeconds": math.ceil(self._seconds) + _GRACE_SECONDS,
            "ttlSecondsAfterFinished": _GRACE_SECONDS,
        }
        metadata = {"name": name, "labels": {LABEL: self._run}}
        self._client.create(_JOBS, self._namespace, {"metadata": metadata, "spec": spec})
        return name

    def _follow(self, jobs: dict[str, str]) -> dict[str, Verdict]:
        """From the nodes by Job, to the verdicts by node."""
        found: dict[str, Verdict] = {}
        deadline = time.monotonic() + self._seconds
        while len(found) < len(jobs):
            time.sleep(0.25)
            late = time.monotonic() > deadline
            listed = self._client.items(api.PODS, self._namespace, labelSelector=self._labelled)
            pods = {pod["metadata"]["labels"].get("job-name"): pod for pod in listed}
            for job, node in jobs.items():
                pod, advice = pods.get(job), self._advice(node)
                if node in found:
                    continue
                if verdict := pod and verdicts.judge(pod, advice):
                    found[node] = verdict
                elif late:
                    warning = self._last_warning(name_of(pod) if pod else job)
                    found[node] = verdicts.overdue(pod, warning, self._seconds, advice)
        return found

    def _advice(self, node: str) -> verdicts.Advice:
        here = f"--field-selector spec.nodeName={node} -l app.kubernetes.io/component=agent"
        kubectl = f"kubectl -n {self._site.home}"
        log = f"{kubectl} logs $({kubectl} get pods -o name {here})"
        return verdicts.Advice(log, set_runtime_class(self._site, "nvidia"))

    def _last_warning(self, name: str) -> str:
        about = f"involvedObject.name={name},type=Warning,reason!=FailedScheduling"
        events = self._client.items(_EVENTS, self._namespace, fieldSelector=about)
        last = max(events, key=lambda event: event.get("lastTimestamp") or "", default={})
        return str(last.get("message", ""))

    @contextmanager
    def _cleaning_up(self) -> Iterator[None]:
        # Nothing is created that we have no right to remove.
        self._remove()
        try:
            yield
        finally:
            try:
                self._remove()
            except AccessError as error:
                command = f"kubectl -n {self._namespace} delete jobs -l {self._labelled}"
                raise AccessError(f"{error}; the probe ends by itself, or run {command}") from None

    def _remove(self) -> None:
        """By label, so that a Job whose creation was never confirmed goes too."""
        for resource in (_JOBS, api.PODS):
            self._client.delete_all(resource, self._namespace, self._labelled)
