"""Installing on a real node, with our image, a pod network and no process of ours outside.

The agent reads simulated cards. The node reaches no registry, so the other two images are
stand-ins under the names that the manifests give.
"""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from hami_operator.cluster.api import connect, path
from hami_operator.formats import names
from hami_operator.sandbox.installation import MANIFESTS, NAMESPACE
from hami_operator.vendors.nvidia import NVIDIA
from tests.agent.process import simulated_card
from tests.agent.values import A, B
from tests.bodies import container, pod_body
from tests.lab import allocated, complaint, eventually, scrape, total
from tests.manifests.helm import helm, images, render
from tests.node.building import ARCHIVE, LAST_ARCHIVE, LAST_RELEASE, export_last_release
from tests.node.images import BUSYBOX, busybox_archive
from tests.node.networked import networked_sandbox

SIMULATED_CARDS = """
kind: DaemonSet
apiVersion: apps/v1
metadata: {name: hami-agent, namespace: hami-system}
spec:
  template:
    spec:
      containers:
        - name: agent
          env: [{name: HAMI_SIMULATED_CARDS, value: /usr/local/vgpu/cards.yaml}]
"""
# The locks' folder is the host's, so a file there can tell a container to end.
SCRIPT = """
echo $CUDA_DEVICE_MEMORY_LIMIT_0 $CUDA_DEVICE_SM_LIMIT $(cat /etc/ld.so.preload)
until rm /tmp/vgpulock/end-$HOSTNAME 2>/dev/null; do sleep 1; done
"""
PRELOAD = "/usr/local/vgpu/libvgpu.so"
TOTALS = (
    "hami_gpu_memory_limit_bytes",
    "hami_gpu_memory_allocated_bytes",
    "hami_gpu_core_allocated_ratio",
    "hami_gpu_shared_count",
    "hami_vgpu_memory_allocated_bytes",
    "hami_vgpu_core_allocated_ratio",
    "hami_operator_quota_used",
    "hami_operator_quota_limit",
)


@pytest.fixture(scope="module")
async def sandbox(directory):
    async with networked_sandbox(directory) as sandbox:
        yield sandbox


@pytest.fixture
async def site(sandbox, machine):
    async with connect(sandbox.kubeconfig) as api:
        site = Site(sandbox, machine, api)
        machine.import_image(ARCHIVE.read_bytes())
        await site.kubectl("label", "node", machine.name, "gpu=on", "--overwrite")
        yield site
        await site.kubectl("delete", "pods", "--all")


class Site:
    """The cluster, as its administrator sees it."""

    def __init__(self, sandbox, machine, api):
        self.sandbox, self.machine, self.api = sandbox, machine, api
        self.kubectl = sandbox.plane.kubectl

    def provide(self, objects, hook):
        """The cards, and the images of others that these objects name."""
        Path(hook).mkdir(parents=True, exist_ok=True)
        cards = [simulated_card(uuid, index) for index, uuid in enumerate((A, B))]
        Path(hook, "cards.yaml").write_text(json.dumps({"cards": cards}))
        # conda-forge's build links to no library, but starts through the system's loader.
        files = {str(file)[1:]: file.read_bytes() for file in Path("/").glob("lib*/ld-linux*")}
        files["bin/kube-scheduler"] = (self.sandbox.state.binaries / "kube-scheduler").read_bytes()
        library = {"k8s-vgpu/lib/nvidia/libvgpu.so.v9": b""}
        self.machine.import_image(busybox_archive(images(objects)["kube-scheduler"], files))
        self.machine.import_image(busybox_archive(images(objects)["library"], library))

    async def apply(self, manifests, name, **changes):
        """`kubectl apply -k`, through an overlay that is returned."""
        (overlay := self.sandbox.directory / name).mkdir()
        changes["resources"] = [os.path.relpath(manifests, overlay)]
        changes["patches"] = [{"patch": SIMULATED_CARDS}]
        (overlay / "kustomization.yaml").write_text(yaml.safe_dump(changes))
        objects = list(yaml.safe_load_all(await self.kubectl("kustomize", overlay)))
        # This loop carries the calls that our running pods make to the API server.
        await asyncio.to_thread(self.provide, objects, "/usr/local/vgpu")
        await self.kubectl("apply", "-k", overlay)
        await self.until_ready(NAMESPACE, images(objects)["operator"])
        return overlay

    async def until_ready(self, namespace, image):
        async def ready():
            """Fails at the first restart, with the container's last words."""
            await asyncio.sleep(0.5)
            found = []
            for pod in await self.api.items(path("pods", namespace)):
                states = pod["status"].get("containerStatuses", ())
                for each in states:
                    words = "\n".join(self.machine.output(pod, each["name"]))
                    assert not each["restartCount"], words
                going = "deletionTimestamp" in pod["metadata"]
                serves = bool(states) and all(each["ready"] for each in states) and not going
                found.append((pod["spec"]["containers"][0]["image"], serves))
            return found == [(image, True)] * 3

        await eventually(ready, "two replicas and an agent to be ready", 300)

    async def until_healthy(self, warnings=()):
        async def healthy():
            command = [sys.executable, "-m", "hami_operator", "doctor", "-ojson"]
            command += [f"--kubeconfig={self.sandbox.kubeconfig}"]
            done = await asyncio.to_thread(subprocess.run, command, capture_output=True)
            findings = json.loads(done.stdout)["findings"]
            print(findings)
            found = {each["check"]: each["result"] for each in findings if each["result"] != "ok"}
            return findings and found == dict.fromkeys(warnings, "warning")

        await eventually(healthy, "the doctor to find nothing else", 90)

    async def create(self, name, limits=(), **options):
        main = container(**dict(limits)) | {"image": BUSYBOX, "command": ["sh", "-c", SCRIPT]}
        body = pod_body(name, main, spec={"terminationGracePeriodSeconds": 1}, **options)
        await self.api.post(path("pods", "default"), body)

    async def pod(self, name):
        return await self.api.get(path("pods", "default", name))

    async def limits(self, name, run=1):
        """The memory and core limits that a container found when it started."""

        async def printed():
            pod = await self.pod(name)
            lines = self.machine.output(pod, "main")
            return pod["status"]["phase"] == "Running" and lines[run - 1 :]

        *limits, preload = (await eventually(printed, f"{name} to start", 90))[-1].split()
        assert preload == PRELOAD
        return limits

    async def complaint(self, name):
        async def tried():
            return complaint(await self.pod(name))

        return await eventually(tried, f"{name} to be tried")

    async def running(self):
        """What would change if a pod were disturbed."""
        return {
            pod["metadata"]["name"]: (allocated(pod), pod["status"]["containerStatuses"])
            for pod in await self.api.items(path("pods", "default"))
            if pod["status"]["phase"] == "Running"
        }

    async def totals(self):
        """The leader's figures, by card, container and quota."""
        selector = "app.kubernetes.io/component=operator"
        keys = ("device_uuid", "pod", "quota", "resource")
        for pod in await self.api.items(path("pods", NAMESPACE), labelSelector=selector):
            samples = await scrape(f"http://{pod['status']['podIP']}:9395/metrics")
            if total(samples, "hami_operator_leader"):
                return {
                    (name, *map(each.labels.get, keys)): each.value
                    for name in TOTALS
                    for each in samples.get(name, ())
                }
        return {}

    async def assert_uninstalled(self, running):
        kinds = (
            *("clusterroles", "clusterrolebindings", "flowschemas"),
            *("mutatingwebhookconfigurations", "deployments", "daemonsets"),
            *("validatingadmissionpolicies", "validatingadmissionpolicybindings"),
        )
        assert "hami" not in await self.kubectl("get", ",".join(kinds), "-A", "-oname")
        assert (await self.pod(running))["status"]["phase"] == "Running"
        await self.create("afterwards", {"gpu": 100})
        assert "Insufficient nvidia.com/gpu" in await self.complaint("afterwards")


async def test_helm_installs_into_another_namespace_upgrades_and_uninstalls(site):
    hook, preset = "/var/lib/hami/vgpu", f"--values={MANIFESTS}/presets/read-only-host.yaml"
    values = {
        "operator": {"settings": {"webhook_port": 10250}},
        "agent": {"settings": {"simulated_cards": f"{hook}/cards.yaml"}},
    }
    version = (await site.api.get("/version"))["gitVersion"]
    objects = await render(values, preset, version=version)
    site.provide(objects, hook)
    where = ("--namespace=gpus", f"--kubeconfig={site.sandbox.kubeconfig}")
    install = ("upgrade", "--install", "ours", MANIFESTS, *where, "--create-namespace", preset)

    await helm(*install, values=values)
    await site.until_ready("gpus", images(objects)["operator"])
    await site.until_healthy()
    await site.create("shared", annotations={names.ASK_MEMORY: "8Gi"})
    assert await site.limits("shared") == ["8192m", "0"]

    certificate = ("get", "secret/hami-operator-webhook", "-ngpus", "-ojsonpath={.data}")
    before = await site.kubectl(*certificate), await site.running()
    values["operator"]["settings"]["default_cores"] = 25
    await helm(*install, values=values)
    await site.kubectl("rollout", "status", "deploy/hami-operator", "-ngpus", "--timeout=300s")
    await site.until_ready("gpus", images(objects)["operator"])
    assert (await site.kubectl(*certificate), await site.running()) == before
    await site.create("later", {"gpu": 1, "mem": 1000})
    assert await site.limits("later") == ["1000m", "25"]

    await helm("uninstall", "ours", *where)
    await site.kubectl("wait", "--for=delete", "pods", "--all", "-ngpus", "--timeout=180s")
    await site.assert_uninstalled(running="shared")


async def test_applying_over_the_last_release_keeps_every_pod_limit_and_total(site, directory):
    site.machine.import_image(LAST_ARCHIVE.read_bytes())
    last = export_last_release(directory / "last") / "manifests"
    await site.apply(last, "old", images=[{"name": "hami-operator", "newTag": LAST_RELEASE}])
    await site.kubectl("create", "quota", "team", f"--hard=limits.{NVIDIA.memory}=40000")
    await site.create("whole", {"gpu": 1})
    await site.create("annotated", annotations={names.ASK_MEMORY: "8Gi"})
    await site.create("limited", {"gpu": 1, "mem": 4000, "cores": 30})
    limits = {"whole": ["16000m", "100"], "annotated": ["8192m", "0"], "limited": ["4000m", "30"]}
    assert {name: await site.limits(name) for name in limits} == limits
    group = {"labels": {names.GROUP_LABEL: "pair"}, "annotations": {names.GROUP_MINIMUM: "2"}}
    await site.create("no-room", {"gpu": 1, "mem": 10000})
    await site.create("first-member", {"gpu": 1, "mem": 500}, **group)
    for name in ("no-room", "first-member"):
        await site.complaint(name)

    async def counted():
        totals = await site.totals()
        used = [value for key, value in totals.items() if key[0] == "hami_operator_quota_used"]
        return used == [28192 * 2**20] and len(await site.running()) == 3 and totals

    totals, running = (
        await eventually(counted, "the three pods to be counted"),
        await site.running(),
    )
    assert {key[0] for key in totals} == set(TOTALS)

    overlay = await site.apply(MANIFESTS, "new")

    # The quota limits memory alone.
    await site.until_healthy(warnings=["quotas"])
    assert await eventually(counted, "a new leader to count them") == totals
    assert await site.running() == running
    node = await site.api.get(path("nodes", name=site.machine.name))
    assert not {names.PAUSED, names.LOCK} & node["metadata"]["annotations"].keys()
    # The kubelet starts a container again with the old agent's answer, and so with its files.
    Path("/tmp/vgpulock/end-limited").touch()
    assert await site.limits("limited", run=2) == limits["limited"]
    await site.create("second-member", {"gpu": 1, "mem": 600}, **group)
    assert await site.limits("first-member") == ["500m", "0"]
    assert await site.limits("second-member") == ["600m", "0"]
    assert "nodeName" not in (await site.pod("no-room"))["spec"]
    await site.kubectl("delete", "pod", "whole")
    assert await site.limits("no-room") == ["10000m", "0"]

    await site.kubectl("delete", "-k", overlay, "--timeout=180s")
    assert "hami" not in await site.kubectl("get", "namespaces", "-oname")
    await site.assert_uninstalled(running="annotated")
