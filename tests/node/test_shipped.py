"""`kubectl apply -k` on a real node, with our image, a pod network and no process of ours outside.

The overlay's only change is that the agent reads simulated cards. The node reaches no registry,
so the other two images are stand-ins under the names that the manifests give.
"""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from hami_operator.cluster.api import connect, path
from hami_operator.formats import names
from hami_operator.sandbox import binaries
from hami_operator.sandbox.cluster import Sandbox
from hami_operator.sandbox.control_plane import SERVICE_ADDRESS, ControlPlane
from hami_operator.sandbox.installation import MANIFESTS, NAMESPACE
from hami_operator.sandbox.service import pipe
from hami_operator.sandbox.state import State
from tests.agent.process import simulated_card
from tests.agent.values import A
from tests.bodies import container, pod_body
from tests.lab import complaint, eventually
from tests.node.building import ARCHIVE
from tests.node.images import BUSYBOX, busybox_archive

NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "type": "bridge",
    "bridge": "pods",
    "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]},
}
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


class FullControlPlane(ControlPlane):
    """With what pods need, and the sandbox does without: their tokens, and Services."""

    def run(self, program, *flags):
        flags = [flag.replace("plugins=ServiceAccount,", "plugins=") for flag in flags]
        flags = [flag.replace("--controllers=", "--controllers=endpointslice,") for flag in flags]
        super().run(program, *flags)


@pytest.fixture(scope="module")
async def sandbox(directory):
    for command in (
        "ip link add pods type bridge",
        "ip address add 10.244.0.1/24 dev pods",
        "ip link set pods up",
        f"ip address add {SERVICE_ADDRESS}/32 dev lo",
    ):
        await (await asyncio.create_subprocess_exec(*command.split())).wait()
    Path("/run/cni/conf").mkdir(parents=True, exist_ok=True)
    Path("/run/cni/conf/pods.conf").write_text(json.dumps(NETWORK))
    sandbox = Sandbox(directory)
    State(await binaries.install(), 0, ()).write(directory)
    plane = FullControlPlane(directory, sandbox.state.binaries, sandbox.processes)
    # There is no kube-proxy. The API server calls the webhook's pods directly, and we forward
    # the pods' calls to it.
    await plane.start(["--enable-aggregator-routing"])
    plane.start_controllers()

    async def forward(reader, writer):
        back = await asyncio.open_connection("127.0.0.1", urlsplit(plane.server).port)
        await asyncio.gather(pipe(reader, back[1]), pipe(back[0], writer))

    server = await asyncio.start_server(forward, SERVICE_ADDRESS, 443)
    yield sandbox
    server.close()
    await sandbox.down()


def import_images(machine, programs):
    kustomization = yaml.safe_load((MANIFESTS / "kustomization.yaml").read_text())
    images = {each["name"]: "{newName}:{newTag}".format(**each) for each in kustomization["images"]}
    machine.import_image(ARCHIVE.read_bytes())
    # conda-forge's build links to no library, but starts through the system's loader.
    scheduler = {str(file)[1:]: file.read_bytes() for file in Path("/").glob("lib*/ld-linux*")}
    scheduler["bin/kube-scheduler"] = (programs / "kube-scheduler").read_bytes()
    machine.import_image(busybox_archive(images["kube-scheduler"], scheduler))
    *_, agent = yaml.safe_load_all((MANIFESTS / "agent.yaml").read_text())
    image = agent["spec"]["template"]["spec"]["initContainers"][0]["image"]
    machine.import_image(busybox_archive(image, {"k8s-vgpu/lib/nvidia/libvgpu.so.v9": b""}))


def gpu_pod(name, **options):
    script = "echo $CUDA_DEVICE_MEMORY_LIMIT_0; exec sleep 9999"
    main = container(**options.pop("limits", {})) | {
        "image": BUSYBOX,
        "command": ["sh", "-c", script],
    }
    return pod_body(name, main, **options)


async def test_install_run_a_gpu_pod_and_uninstall(sandbox, machine, directory):
    kubectl = sandbox.plane.kubectl
    import_images(machine, sandbox.state.binaries)
    Path("/usr/local/vgpu").mkdir(exist_ok=True)
    Path("/usr/local/vgpu/cards.yaml").write_text(json.dumps({"cards": [simulated_card(A)]}))
    (overlay := directory / "overlay").mkdir()
    changes = {
        "resources": [os.path.relpath(MANIFESTS, overlay)],
        "patches": [{"patch": SIMULATED_CARDS}],
    }
    (overlay / "kustomization.yaml").write_text(yaml.safe_dump(changes))

    await kubectl("label", "node", machine.name, "gpu=on")
    await kubectl("apply", "-k", overlay)

    async with connect(sandbox.kubeconfig) as api:

        async def ready():
            """Fails at the first restart, with the container's last words."""
            await asyncio.sleep(0.5)
            running = []
            for pod in await api.items(path("pods", NAMESPACE)):
                for each in pod["status"].get("containerStatuses", ()):
                    assert not each["restartCount"], "\n".join(machine.output(pod, each["name"]))
                    running += [each["name"]] * each["ready"]
            return sorted(running) == ["agent", *["kube-scheduler"] * 2, *["operator"] * 2]

        await eventually(ready, "our pods to be ready", 240)

        async def healthy():
            command = [sys.executable, "-m", "hami_operator", "doctor", "-ojson"]
            command.append(f"--kubeconfig={sandbox.kubeconfig}")
            done = await asyncio.to_thread(subprocess.run, command, capture_output=True)
            findings = json.loads(done.stdout)["findings"]
            print(findings)
            return {each["result"] for each in findings} == {"ok"}

        await eventually(healthy, "the doctor to find nothing", 90)
        asks = {names.ASK_MEMORY: "8Gi"}
        pod = await api.post(path("pods", "default"), gpu_pod("shared", annotations=asks))

        async def printed():
            return machine.output(pod, "main")

        assert await eventually(printed, "the GPU pod to start", 90) == ["8192m"]
        assert await ready()

        await kubectl("delete", "-k", overlay, "--timeout=180s")
        everywhere = "clusterroles,clusterrolebindings,namespaces,mutatingwebhookconfigurations"
        policies = "validatingadmissionpolicies,validatingadmissionpolicybindings"
        assert "hami" not in await kubectl("get", f"{everywhere},{policies}", "-oname")
        assert (await api.get(path("pods", "default", "shared")))["status"]["phase"] == "Running"
        await api.post(path("pods", "default"), gpu_pod("whole", limits={"gpu": 100}))

        async def tried():
            return complaint(await api.get(path("pods", "default", "whole")))

        assert "Insufficient nvidia.com/gpu" in await eventually(tried, "the default scheduler")
