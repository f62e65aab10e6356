"""One test's corner of a sandbox: a namespace, and nodes that only its pods select."""

import asyncio
import json
import secrets
import time
from contextlib import asynccontextmanager, suppress

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from hami_operator import __version__
from hami_operator.cluster.api import NotFound, Rejected, connect, path
from hami_operator.formats import gates, names, registrations
from hami_operator.formats.nodes import read_node
from hami_operator.model.cards import Card
from hami_operator.sandbox import binaries
from hami_operator.sandbox.nodes import node_body
from hami_operator.vendors.nvidia import NVIDIA
from tests.bodies import amounts, pod_body

MINOR = int(binaries.kubernetes()[0].split(".")[1])
"""Of the Kubernetes under test."""
OPERATOR = "system:serviceaccount:hami-system:hami-operator"
QUEUES = path("gpuqueues", group="hami.io/v1alpha1")
NO_NODE = "nodes are available"
"""kube-scheduler's words, which a pod behind our gate never gets."""


async def eventually(probe, what="the condition", seconds=40):
    """The probe's first true result."""
    deadline = time.monotonic() + seconds
    while not (result := await probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        await asyncio.sleep(0.05)
    return result


def complaint(pod):
    """What `kubectl describe pod` gives as the reason for waiting."""
    conditions = pod["status"].get("conditions", ())
    return next((each.get("message", "") for each in conditions if each["status"] == "False"), "")


def allocated(pod):
    return pod["metadata"]["annotations"][NVIDIA.allocated]


async def scrape(url, prefix=""):
    """Samples by name. Parsing is slow, so on a large cluster give the start of the names."""
    async with aiohttp.ClientSession() as session, session.get(url) as response:
        lines = (await response.text()).splitlines(keepends=True)
    text = "".join(line for line in lines if line.startswith(prefix))
    samples = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            samples.setdefault(sample.name, []).append(sample)
    return samples


def total(samples, name, **labels):
    return sum(
        each.value for each in samples.get(name, ()) if labels.items() <= each.labels.items()
    )


@asynccontextmanager
async def open_lab(sandbox):
    async with connect(sandbox.kubeconfig) as api:
        lab = Lab(sandbox, api)
        await api.post(path("namespaces"), {"metadata": {"name": lab.namespace}})
        try:
            yield lab
        finally:
            await lab.clear()


class Lab:
    def __init__(self, sandbox, api):
        self.sandbox, self.api = sandbox, api
        self.namespace = f"lab-{secrets.token_hex(3)}"
        self.selector = {"lab": self.namespace}
        self._teams = []

    async def clear(self):
        for team in self._teams:
            await team.clear()
        # Left to the garbage collector, a ReplicaSet would make pods during the next test.
        apps = [(plural, "apps/v1") for plural in ("deployments", "replicasets", "statefulsets")]
        for plural, group in (*apps, ("jobs", "batch/v1"), ("pods", "")):
            everything = path(plural, self.namespace, group=group)
            options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
            await self.api.call("DELETE", everything, options, seconds=60)
        for everything in (path("nodes"), QUEUES):
            own = {"labelSelector": f"lab={self.namespace}"}
            await self.api.call("DELETE", everything, params=own)

    async def team(self, short, **labels):
        """Another namespace on the same nodes, as a lab that is cleared with this one."""
        team = Lab(self.sandbox, self.api)
        team.namespace, team.selector = f"{self.namespace}-{short}", self.selector
        metadata = {"name": team.namespace, "labels": labels}
        await self.api.post(path("namespaces"), {"metadata": metadata})
        self._teams.append(team)
        return team

    async def apply(self, kind, plural, name, spec, group=""):
        body = {"apiVersion": group or "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        where, form = path(plural, self.namespace, name, group), "application/apply-patch+yaml"
        await self.api.call(
            "PATCH", where, body, params={"fieldManager": "test"}, content_type=form
        )

    async def quota(self, name, memory=None, cores=None, **spec):
        """Returns once the operator knows it."""
        limits = {"limits.nvidia.com/gpumem": memory, "limits.nvidia.com/gpucores": cores}
        hard = {key: str(value) for key, value in limits.items() if value is not None}
        await self.apply("ResourceQuota", "resourcequotas", name, {"hard": hard, **spec})

        async def known():
            samples = await scrape((await self.sandbox.leader()).url("metrics"))
            return [
                each.value
                for each in samples.get("hami_operator_quota_limit", ())
                if (each.labels["namespace"], each.labels["quota"]) == (self.namespace, name)
            ] == [value for value in (memory and memory * 2**20, cores) if value is not None]

        await eventually(known, f"quota {name}")

    async def queue(self, *cards, name=None, **spec):
        """Makes or replaces a GpuQueue, and returns its name once the operator knows it.

        Unless told otherwise it has this lab's namespace, and that name.
        """
        name = name or self.namespace
        spec = {"namespaces": [self.namespace], "cards": list(cards)} | spec
        metadata = {"name": name, "labels": self.selector}
        body = {"apiVersion": "hami.io/v1alpha1", "kind": "GpuQueue", "metadata": metadata}
        made = await self.api.call(
            "PATCH",
            f"{QUEUES}/{name}",
            body | {"spec": spec},
            params={"fieldManager": "test"},
            content_type="application/apply-patch+yaml",
        )

        def answered(status):
            return status["conditions"][0]["observedGeneration"] == made["metadata"]["generation"]

        await self.standing(answered, name)
        return name

    async def standing(self, condition=bool, name=None):
        """The queue's status, once it meets the condition."""
        where, seen = f"{QUEUES}/{name or self.namespace}", [None]

        async def probe():
            seen[0] = (await self.api.get(where)).get("status")
            return seen[0] and condition(seen[0])

        try:
            await eventually(probe, f"the status of {where}")
        except AssertionError as error:
            raise AssertionError(f"{error}: {seen[0]}") from None
        return seen[0]

    # Nodes.

    def node_name(self, short="n1"):
        return f"{self.namespace}-{short}"

    def cards(self, short="n1", count=1, **fields):
        """Cards are named `<node>-<index>`."""
        fields = {"model": "NVIDIA A10", "memory": 16000} | fields
        return [Card(f"{short}-{index}", index, **fields) for index in range(count)]

    async def node(
        self,
        short="n1",
        cards=1,
        *,
        labels=None,
        annotations=None,
        spec=None,
        offers=None,
        **options,
    ):
        """Returns once the operator knows it. The options are those of `node_body`."""
        inventory = self.cards(short, cards) if isinstance(cards, int) else cards
        body = node_body(self.node_name(short), inventory, **options) | {"spec": spec or {}}
        body["metadata"]["labels"] |= self.selector | (labels or {})
        body["metadata"]["annotations"] |= annotations or {}
        for side in ("capacity", "allocatable"):
            body["status"][side] |= amounts(**offers or {})
        await self.api.post(path("nodes"), body)
        if inventory and NVIDIA.register not in (annotations or {}):
            await self.shows(
                "hami_gpu_core_limit_ratio",
                sum(c.cores for c in inventory),
                node=self.node_name(short),
            )
        return self.node_name(short)

    async def annotate_node(self, node, annotations):
        await self.api.patch(path("nodes", name=node), {"metadata": {"annotations": annotations}})

    async def register(self, node, cards):
        """Change the inventory, and keep the kind of device plugin."""
        body = await self.api.get(path("nodes", name=node))
        agent = __version__ if read_node(body).lock_free else ""
        await self.annotate_node(node, {NVIDIA.register: registrations.encode(cards, agent)})

    async def advertise(self, node, devices):
        room = {NVIDIA.count: str(devices)}
        status = {"status": {"capacity": room, "allocatable": room}}
        await self.api.patch(f"{path('nodes', name=node)}/status", status)

    async def lock(self, node):
        body = await self.api.get(path("nodes", name=node))
        return body["metadata"]["annotations"].get(names.LOCK)

    # Pods.

    def path(self, name):
        return path("pods", self.namespace, name)

    def body(self, name, *containers, **options):
        body = pod_body(name, *containers, **options)
        body["spec"]["nodeSelector"] = self.selector | body["spec"].get("nodeSelector", {})
        return body

    async def create(self, name, *containers, **options):
        """Takes the arguments of `pod_body`."""
        body = self.body(name, *containers, **options)

        async def created():
            try:
                return await self.api.post(path("pods", self.namespace), body)
            except Rejected as error:
                # The API server learns of a new class through a watch of its own.
                if "no PriorityClass with name" not in str(error):
                    raise

        return await eventually(created, "the PriorityClass", seconds=5)

    def adopted(self, name, node, allocation, *containers, **options):
        """A pod as another scheduler left it: bound, and with this allocation string."""
        body = self.body(name, *containers, **options)
        body["metadata"]["labels"]["hami.io/webhook"] = "ignore"
        body["metadata"]["annotations"] |= {NVIDIA.allocated: allocation, names.ASSIGNED_NODE: node}
        body["spec"]["nodeName"] = node
        return body

    async def adopt(self, *arguments, **options):
        return await self.as_operator("create", self.adopted(*arguments, **options))

    async def as_operator(self, verb, body):
        identity = (f"--as={OPERATOR}", "--as-group=system:masters")
        kubectl = self.sandbox.plane.kubectl
        return await kubectl(verb, *identity, "-n", self.namespace, "-f-", stdin=json.dumps(body))

    async def workload(self, kind, name, count, *containers, **options):
        """A Deployment or a Job of `count` pods."""
        template = self.body(name, *containers, **options)
        labels = template["metadata"]["labels"] | {"app": name}
        metadata = {"labels": labels, "annotations": template["metadata"]["annotations"]}
        spec = {"template": {"metadata": metadata, "spec": template["spec"]}}
        if kind == "Job":
            spec |= {"parallelism": count, "completions": count}
            template["spec"]["restartPolicy"] = "Never"
            where = path("jobs", self.namespace, group="batch/v1")
        else:
            spec |= {"replicas": count, "selector": {"matchLabels": {"app": name}}}
            where = path("deployments", self.namespace, group="apps/v1")
        await self.api.post(where, {"metadata": {"name": name}, "spec": spec})

    async def get(self, name):
        return await self.api.find(self.path(name))

    async def pods(self, app=None):
        selector = {"labelSelector": f"app={app}"} if app else {}
        return await self.api.items(path("pods", self.namespace), **selector)

    async def until(self, name, condition, what):
        async def probe():
            pod = await self.get(name)
            return pod if pod and condition(pod) else None

        try:
            return await eventually(probe, f"pod {name} to be {what}")
        except AssertionError as error:
            raise AssertionError(f"{error}: {(await self.get(name) or {}).get('status')}") from None

    async def grant(self, user, resources):
        kubectl, here = self.sandbox.plane.kubectl, f"--namespace={self.namespace}"
        await kubectl(
            "create", "role", user, here, "--verb=get,patch,create", "--resource", resources
        )
        await kubectl("create", "rolebinding", user, here, f"--role={user}", f"--user={user}")

        async def granted():
            asked = {"namespace": self.namespace, "verb": "patch", "resource": "pods"}
            where = path("subjectaccessreviews", group="authorization.k8s.io/v1")
            review = await self.api.post(
                where, {"spec": {"user": user, "resourceAttributes": asked}}
            )
            return review["status"]["allowed"]

        await eventually(granted, "the role to take effect")

    async def bound(self, name):
        return await self.until(name, lambda pod: pod["spec"].get("nodeName"), "bound")

    async def running(self, name):
        return await self.until(name, lambda pod: pod["status"]["phase"] == "Running", "running")

    async def waits(self, name, reason):
        pod = await self.until(name, lambda pod: reason in complaint(pod), f"refused: {reason}")
        assert not pod["spec"].get("nodeName")
        return complaint(pod)

    async def refused(self, name):
        """For any reason: by kube-scheduler or, if it is behind our gate, by the operator."""

        def told(pod):
            outside = gates.is_set(pod["spec"])
            return pod["status"].get("message") if outside else NO_NODE in complaint(pod)

        assert not (await self.until(name, told, "refused"))["spec"].get("nodeName")

    async def run(self, name, *containers, **options):
        await self.create(name, *containers, **options)
        return await self.running(name)

    async def count(self, app, running, waiting=0):
        """Wait until the app has just so many pods running, and so many refused."""

        async def probe():
            pods = [
                pod for pod in await self.pods(app) if not pod["metadata"].get("deletionTimestamp")
            ]
            started = [pod for pod in pods if pod["status"]["phase"] == "Running"]
            refused = [pod for pod in pods if not pod["spec"].get("nodeName") and complaint(pod)]
            return [started] if (len(started), len(refused)) == (running, waiting) else None

        return (await eventually(probe, f"{running} running and {waiting} waiting in {app}"))[0]

    async def answered(self, count, app=None):
        """Wait until so many pods exist, and each is bound or has been refused."""

        async def probe():
            answers = [
                pod["spec"].get("nodeName") or complaint(pod) for pod in await self.pods(app)
            ]
            return len(answers) == count and all(answers)

        await eventually(probe, f"an answer for each of {count} pods")

    async def delete(self, name, grace=0):
        with suppress(NotFound):
            await self.api.delete(self.path(name), gracePeriodSeconds=grace)

    async def gone(self, name):
        async def probe():
            return await self.get(name) is None

        await eventually(probe, f"pod {name} to go")

    async def set_phase(self, name, phase):
        await self.api.patch(f"{self.path(name)}/status", {"status": {"phase": phase}})

    async def event(self, name, reason):
        async def probe():
            selector = f"involvedObject.name={name},reason={reason}"
            return await self.api.items(path("events", self.namespace), fieldSelector=selector)

        return (await eventually(probe, f"event {reason} on {name}"))[0]["message"]

    # The operator.

    async def metric(self, name, **labels):
        """Summed over the replicas that answer."""
        value = 0
        for replica in self.sandbox.state.replicas:
            with suppress(aiohttp.ClientError):
                value += total(await scrape(replica.url("metrics"), name), name, **labels)
        return value

    async def shows(self, name, value, **labels):
        async def probe():
            return await self.metric(name, **labels) == value

        await eventually(probe, f"{name}{labels} to be {value}")

    async def charged(self, node, mebibytes):
        await self.shows("hami_gpu_memory_allocated_bytes", mebibytes * 2**20, node=node)

    async def extender(self, verb, body, replica=None):
        port = (replica or await self.sandbox.leader()).extender_port
        url = f"http://127.0.0.1:{port}/{verb}"
        async with aiohttp.ClientSession() as session, session.post(url, json=body) as response:
            return await response.json()

    async def unattended(self, name, *containers, **options):
        """A pod that no kube-scheduler takes, so that the test can make the extender's calls."""
        spec = options.pop("spec", {}) | {"schedulerName": "nobody"}
        return await self.create(name, *containers, spec=spec, **options)

    async def filter(self, pod, *nodes):
        return await self.extender("filter", {"Pod": pod, "Nodes": None, "NodeNames": nodes})

    async def bind(self, pod, node):
        metadata = pod["metadata"]
        call = {"PodName": metadata["name"], "PodNamespace": self.namespace, "Node": node}
        return (await self.extender("bind", call | {"PodUID": metadata["uid"]}))["Error"]
