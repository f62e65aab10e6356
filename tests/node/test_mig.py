"""MIG under a real kubelet, on the stand-in for NVML. Every container prints its instances."""

import asyncio
import json
from pathlib import Path

import pytest

from hami_operator.cluster.api import path
from hami_operator.formats.limits import containers
from hami_operator.formats.nodes import read_node
from hami_operator.vendors.nvidia import NVIDIA
from tests.agent.mig_cards import A30, A100, RTX_PRO, MigCards
from tests.agent.process import AgentProcess, agent_kubeconfig
from tests.agent.waiting import until
from tests.bodies import container
from tests.lab import eventually, open_lab
from tests.node.images import BUSYBOX

SPEC = {"hostNetwork": True, "terminationGracePeriodSeconds": 1}
# The card, what each container asks for, and the profile that it must get.
PODS = [
    (0, {"gpu": 1, "mem": 15000}, "3g.20gb"),
    (0, {"gpu": 1, "cores": 25, "mem": 1000}, "2g.10gb"),
    (0, {"gpu": 1, "mem": 4000}, "1g.5gb"),
    (1, {"gpu": 2, "mem": 5000}, "1g.6gb"),
    (1, {"gpu": 1, "pct": 40}, "2g.12gb"),
    (2, {"gpu": 1}, "4g.96gb"),
]


@pytest.fixture(scope="module")
def cards(directory):
    return MigCards(directory / "host").install(A100, A30, RTX_PRO, on=False)


@pytest.fixture(scope="module")
async def agent(sandbox, machine, directory, cards):
    settings = {
        "simulated_cards": None,
        "host_root": directory / "host",
        "kubelet_dir": Path("/var/lib/kubelet"),
        "delivery": "variable",
        "mode": "mig",
        "manage_mig": True,
        "split_count": 1,
        "period_seconds": 1,
    }
    kubeconfig = await agent_kubeconfig(sandbox, machine.name)
    with AgentProcess(directory, kubeconfig, machine.name, [], **settings) as agent:
        yield agent
    assert "Traceback" not in agent.log.read_text()


@pytest.fixture
async def lab(sandbox, machine, agent, cards):
    async def in_service():
        node = read_node(await lab.api.get(path("nodes", name=machine.name)))
        return not node.problem and node.devices == 15 and all(card.sizes for card in node.cards)

    async with open_lab(sandbox) as lab:
        lab.selector = {}
        await eventually(in_service, "the node to offer its profiles")
        yield lab
        await lab.api.delete(path("pods", lab.namespace))
        await until(lambda: not any(cards[n].standing() for n in range(3)), "the instances to go")


def printing(name, seconds, **limits):
    script = f'echo "$NVIDIA_VISIBLE_DEVICES$CUDA_DEVICE_MEMORY_LIMIT_0"; exec sleep {seconds}'
    return container(name, **limits) | {"image": BUSYBOX, "command": ["sh", "-c", script]}


def create(lab, name, card, limits, seconds=9999, **spec):
    return lab.create(
        name,
        printing("main", seconds, **limits),
        init=[printing("warm", 0, **limits)],
        annotations={NVIDIA.use_uuids: f"GPU-{card}"},
        spec=SPEC | spec,
    )


async def printed(lab, machine, name):
    """The last line of each container."""

    async def probe():
        pod = await lab.get(name)
        assert pod["status"]["phase"] != "Failed", pod["status"]
        lines = [machine.output(pod, each.name) for each, _ in containers(pod["spec"])]
        return all(lines) and [each[-1] for each in lines]

    return await eventually(probe, f"{name} to print its instances", 180)


async def check(lab, machine, cards):
    seen = []
    for number, (card, _, profile) in enumerate(PODS):
        warm, main = await printed(lab, machine, f"pod-{number}")
        annotations = (await lab.get(f"pod-{number}"))["metadata"]["annotations"]
        reserved = json.loads(annotations[NVIDIA.instances])
        starts = [each["placement"]["start"] for each in reserved if each["containerIndex"] == 1]
        assert {cards[card].standing()[start] for start in starts} == {profile}
        assert main.split(",") == [f"MIG-{card}-{cards[card].at[start].id}" for start in starts]
        assert set(warm.split(",")) == set(main.split(","))
        seen += main.split(",")
    assert len(seen) == len(set(seen)) == sum(len(cards[n].standing()) for n in range(3))


async def test_pods_of_mixed_profiles_start_at_once_and_each_sees_its_own(
    lab, machine, agent, cards
):
    await asyncio.gather(*(create(lab, f"pod-{n}", *each[:2]) for n, each in enumerate(PODS)))
    await check(lab, machine, cards)

    # After a reset, the kubelet starts their containers again without a call to the agent.
    served = agent.log.read_text().count("Giving container")
    agent.kill()
    cards.reset()
    await asyncio.to_thread(agent.start)
    await until(agent.is_ready, "the agent to register")
    await asyncio.to_thread(machine.reboot, keep_devices=True)
    await check(lab, machine, cards)
    assert agent.log.read_text().count("Giving container") == served


async def test_pods_that_queue_for_one_place_all_get_it_in_turn(lab, machine, cards):
    names, before = [f"turn-{number}" for number in range(4)], cards.state.serial
    await asyncio.gather(*(create(lab, n, 1, {"gpu": 1}, 0, restartPolicy="Never") for n in names))
    for name in names:
        assert await printed(lab, machine, name) == ["MIG-1-1"] * 2
    assert cards.state.serial - before == len(names)
