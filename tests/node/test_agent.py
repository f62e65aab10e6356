"""The agent under a real kubelet. Every container prints the limit that it was given."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager
from pathlib import Path

import grpc
import pytest
import yaml

from hami_operator.agent.kubelet import Kubelet
from hami_operator.agent.messages import wire
from hami_operator.agent.slots import card_of
from hami_operator.agent.tenants import read_tenants
from hami_operator.cluster.api import path
from hami_operator.formats.limits import containers, resources
from hami_operator.formats.nodes import read_node
from hami_operator.sandbox.installation import MANIFESTS
from hami_operator.vendors.nvidia import NVIDIA
from tests.agent.process import AgentProcess, agent_kubeconfig, simulated_card
from tests.agent.values import A, B, series
from tests.agent.waiting import pause_is, until
from tests.bodies import container
from tests.lab import eventually, open_lab
from tests.node.images import BUSYBOX, busybox_archive

SPEC = {"hostNetwork": True, "terminationGracePeriodSeconds": 1, "restartPolicy": "OnFailure"}
# Init containers, then the others. A number is a count of cards, and a list makes a sidecar.
SHAPES = [
    ([], [1]),
    ([1], [0]),
    ([[1]], [1]),
    ([], [1, 0, 2]),
    ([1, 1], [0]),
    ([1, [1]], [1]),
]
_sizes = itertools.count(10)


@pytest.fixture(scope="module")
async def agent(sandbox, machine, directory):
    kubeconfig = await agent_kubeconfig(sandbox, machine.name)
    cards = [simulated_card(uuid, index, 81920) for index, uuid in enumerate((A, B))]
    settings = {"kubelet_dir": "/var/lib/kubelet", "split_count": 100, "period_seconds": 1}
    with AgentProcess(directory, kubeconfig, machine.name, cards, **settings) as agent:
        yield agent
    assert "Traceback" not in agent.log.read_text()


@pytest.fixture
async def lab(sandbox, machine, agent):
    async def node():
        return read_node(await lab.api.get(path("nodes", name=machine.name)))

    async def in_service():
        return not (await node()).problem

    async def empty():
        return not await lab.pods()

    async with open_lab(sandbox) as lab:
        lab.selector = {}
        await eventually(in_service, "the node to offer its cards")
        yield lab
        await lab.api.delete(path("pods", lab.namespace))
        await eventually(empty, "the pods to end", 180)


def printing(name, cards, stays, sidecar=False):
    limits = {"gpu": cards, "mem": next(_sizes)} if cards else {}
    script = 'echo "$CUDA_DEVICE_MEMORY_LIMIT_0$CUDA_DEVICE_MEMORY_LIMIT_1"'
    command = ["sh", "-c", f"{script}; exec sleep {9999 if stays or sidecar else 0}"]
    return container(name, sidecar, **limits) | {"image": BUSYBOX, "command": command}


async def create(lab, number, stays=None, **spec):
    """One round of shapes in two finishes at once, while others are still being admitted."""
    inits, apps = SHAPES[number % len(SHAPES)]
    stays = number // len(SHAPES) % 2 if stays is None else stays
    init = [
        printing(f"init-{n}", each[0], True, True)
        if isinstance(each, list)
        else printing(f"init-{n}", each, False)
        for n, each in enumerate(inits)
    ]
    members = [printing(f"app-{n}", cards, stays) for n, cards in enumerate(apps)]
    return await lab.create(f"pod-{number}", *members, init=init, spec=SPEC | spec)


def burst(lab, count=60):
    return asyncio.gather(*(create(lab, number) for number in range(count)))


@asynccontextmanager
async def whole_card_plugin():
    """It registers as NVIDIA's does, with one device for each card."""

    async def options(request, context):
        return b""

    async def devices(request, context):
        cards = [{"id": card, "health": "Healthy"} for card in (A, B)]
        yield wire.Devices(devices=cards).SerializeToString()
        await asyncio.Event().wait()

    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(options),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(devices),
    }
    kubelet = Kubelet(Path("/var/lib/kubelet"))
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)]
    )
    server.add_insecure_port(f"unix:{kubelet.plugins}/nvidia-gpu.sock")
    await server.start()
    try:
        await kubelet.register("nvidia-gpu.sock")
        yield
    finally:
        await server.stop(None)


def served(agent):
    return agent.log.read_text().count("Giving container")


async def mid_burst(agent, since):
    """Returns when some containers have been served, and others have not."""

    async def begun():
        return served(agent) >= since + 10

    await eventually(begun, "the first containers")
    assert served(agent) < since + 40


async def settled(lab, machine):
    """Checks what was printed, once every pod has started or been rejected. Returns the latter."""

    def has_settled(pod):
        printed = (machine.output(pod, each.name) for each, _ in containers(pod["spec"]))
        return pod["status"]["phase"] == "Failed" or all(printed)

    async def probe():
        await asyncio.sleep(0.5)
        pods = await lab.pods()
        return all(map(has_settled, pods)) and pods

    rejected = {}
    for pod in await eventually(probe, "every container to print its limit", 240):
        if pod["status"]["phase"] == "Failed":
            rejected[pod["metadata"]["name"]] = pod["status"].get("message", str(pod["status"]))
            continue
        for each, body in containers(pod["spec"]):
            limits = resources(body)
            own = f"{limits.get(NVIDIA.memory, '').replace('k', '000')}m"
            assert set(machine.output(pod, each.name)) == {own * int(limits.get(NVIDIA.count, 0))}
    return rejected


async def test_sixty_pods_start_through_restarts_of_the_kubelet_and_the_agent(lab, machine, agent):
    since, creating = served(agent), burst(lab)
    await mid_burst(agent, since)
    machine.restart_kubelet()
    await mid_burst(agent, served(agent))
    assert await asyncio.to_thread(agent.stop) == 0
    await asyncio.to_thread(agent.start)
    await creating
    assert await settled(lab, machine) == {}
    assert len(await lab.pods()) == 60


async def test_pods_wait_while_the_agent_is_stopped(lab, machine, agent):
    assert await asyncio.to_thread(agent.stop) == 0
    await burst(lab, 6)
    await lab.waits("pod-5", "NodeDevicePluginDown")
    await asyncio.to_thread(agent.start)
    assert await settled(lab, machine) == {}


async def test_a_killed_agent_costs_pods_but_gives_none_a_wrong_limit(lab, machine, agent):
    since, creating = served(agent), burst(lab, 24)
    await mid_burst(agent, since)
    agent.kill()
    await asyncio.to_thread(agent.start)
    await until(agent.is_ready, "the agent to register")
    await creating
    await asyncio.gather(*(create(lab, number) for number in range(24, 30)))
    rejected = await settled(lab, machine)
    print(f"The kill cost {len(rejected)} of 24 pods")
    # The kubelet has many wordings for a missing plugin. None may be a refusal of ours.
    assert [message for message in rejected.values() if "hami-operator:" in message] == []
    assert rejected.keys().isdisjoint(f"pod-{number}" for number in range(24, 30))


async def test_the_kubelets_device_ids_name_the_real_cards(lab, machine, agent):
    """dcgm-exporter goes by them."""
    await asyncio.gather(*(create(lab, number, True) for number in (0, 3, 6, 9, 12, 15)))
    assert await settled(lab, machine) == {}
    checkpoint = Path("/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint")
    recorded = {
        (entry["PodUID"], entry["ContainerName"]): {
            card_of(device) for devices in entry["DeviceIDs"].values() for device in devices
        }
        for entry in json.loads(checkpoint.read_text())["Data"]["PodDeviceEntries"]
    }
    given = {
        (pod["metadata"]["uid"], name): {share.card for share in tenant.shares}
        for pod in await lab.pods()
        for name, tenant in read_tenants(pod).items()
        if tenant.shares
    }
    assert len(given) == 9
    assert {key: recorded[key] for key in given} == given


async def test_pods_wait_while_another_plugin_has_displaced_the_agent(lab, machine, agent):
    async with whole_card_plugin():
        await pause_is(lab, "another device plugin", machine.name)
        await create(lab, 0, True)
        await lab.waits("pod-0", "Node")
    assert await settled(lab, machine) == {}


async def test_pods_that_are_admitted_again_get_their_own_limits(lab, machine, agent):
    await asyncio.gather(*(create(lab, n, True, restartPolicy="Always") for n in range(6)))
    assert await settled(lab, machine) == {}
    before = served(agent)
    await asyncio.to_thread(machine.reboot)
    assert await settled(lab, machine) == {}
    assert served(agent) - before == 11


async def test_pods_that_bypass_the_scheduler_are_refused_amid_others(lab, machine, agent):
    """The kubelet goes on listing finished and rejected pods, as it did before 1.34."""
    machine.restart_kubelet("--feature-gates=KubeletPodResourcesListUseActivePods=false")
    await create(lab, 100, True)
    assert await settled(lab, machine) == {}
    creating = burst(lab, 18)
    for number in range(3):
        spec, labels = SPEC | {"nodeName": machine.name}, {"hami.io/webhook": "ignore"}
        await lab.create(f"stray-{number}", printing("main", 1, True), spec=spec, labels=labels)
    await creating
    rejected = await settled(lab, machine)
    assert rejected.keys() == {"stray-0", "stray-1", "stray-2"}
    for name, message in rejected.items():
        assert f"{name} has no allocation on this node, so it bypassed our scheduler" in message
    assert series(agent.get(), "hami_agent_allocations_total", "outcome")["refused"] == 3


async def test_the_daemon_sets_init_container_installs_the_library(lab, machine):
    bodies = yaml.safe_load_all((MANIFESTS / "agent.yaml").read_text())
    [daemon_set, _] = [body for body in bodies if body["kind"] == "DaemonSet"]
    spec = daemon_set["spec"]["template"]["spec"]
    [installer], volumes = spec["initContainers"], spec["volumes"]
    library = {"k8s-vgpu/lib/nvidia/libvgpu.so.v9": b"the library"}
    machine.import_image(busybox_archive(installer["image"], library))
    hook = [volume for volume in volumes if volume["name"] == "hook"]
    for name in ("first", "again"):
        await lab.create(name, installer, spec=SPEC | {"volumes": hook})
        await lab.until(name, lambda pod: pod["status"]["phase"] == "Succeeded", "done")
    installed = Path("/usr/local/vgpu/libvgpu.so").resolve()
    assert (installed.name, installed.read_bytes()) == ("libvgpu.so.v9", b"the library")
