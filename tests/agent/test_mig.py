"""The whole agent on cards with MIG, with the operator and a scripted kubelet."""

import asyncio
import json

import pytest

from hami_operator.agent.stock import RELEASE_LABEL
from hami_operator.vendors.nvidia import MIG_NOTES, NVIDIA
from tests.agent.mig_cards import A30, A100, H100, MigCards
from tests.agent.process import AgentProcess, agent_kubeconfig
from tests.agent.values import series
from tests.agent.waiting import node_is, pause_is, until
from tests.bodies import container


@pytest.fixture
def cards(tmp_path):
    return MigCards(tmp_path / "host").install(H100, A30, on=False)


@pytest.fixture
async def agent(lab, kubelet, cards, tmp_path):
    """Not started."""
    node = await lab.node(cards=0, served=False)
    await lab.advertise(node, 20)
    settings = {
        "simulated_cards": None,
        "host_root": tmp_path / "host",
        "cdi_dir": tmp_path / "cdi",
        "kubelet_dir": kubelet.plugins.parent,
        "delivery": "variable",
        "manage_mig": True,
    }
    agent = AgentProcess(tmp_path, await agent_kubeconfig(lab.sandbox, node), node, [], **settings)
    yield agent
    agent.kill()
    assert "Traceback" not in agent.log.read_text()


async def offers(lab, *kinds):
    """For each card: how many sizes, `shared` or `closed`."""

    def kind(card):
        return "closed" if card.partitioned else len(card.sizes) or "shared"

    await node_is(lab, lambda node: not node.problem and tuple(map(kind, node.cards)) == kinds)


async def note_is(lab, card, words):
    def note(body):
        return json.loads(body["metadata"]["annotations"].get(MIG_NOTES, "{}")).get(card, "")

    await node_is(lab, lambda text: words in text if words else not text, read=note)


async def admit(lab, kubelet, name, card, *containers, **options):
    await lab.create(name, *containers, annotations={NVIDIA.use_uuids: card}, **options)
    await lab.bound(name)
    kubelet.pods = {key: ["main"] for key in kubelet.pods} | {(lab.namespace, name): []}


async def variables(kubelet, cards=1):
    return {each.key: each.value for each in (await kubelet.answer(cards)).envs}


async def test_one_node_has_both_kinds_through_a_crash_and_a_reboot(lab, kubelet, cards, agent):
    agent.configure(mig_cards=[0, 5])
    await asyncio.to_thread(agent.start)
    await offers(lab, 6, "shared")
    await note_is(lab, "5", "not on this node")
    await until(lambda: kubelet.devices, "the devices")
    await admit(lab, kubelet, "shared", "GPU-1", gpu=1, mem=1000)
    assert await kubelet.allocate() == "1000m"
    warm = container("warm", gpu=1, mem=9000)
    await admit(lab, kubelet, "two", "GPU-0", gpu=2, mem=9000, init=[warm])
    first, both = await variables(kubelet), await variables(kubelet, 2)
    assert first.keys() == both.keys() == {"NVIDIA_VISIBLE_DEVICES"}
    uuids = both["NVIDIA_VISIBLE_DEVICES"].split(",")
    assert first["NVIDIA_VISIBLE_DEVICES"] in uuids
    standing = cards[0].standing()
    assert list(standing.values()) == ["1g.10gb"] * 2

    def mapping():
        return series(agent.get(), "hami_mig_device_info", "container", "mig_uuid").keys()

    given = {("warm", first["NVIDIA_VISIBLE_DEVICES"]), *(("main", uuid) for uuid in uuids)}
    await until(lambda: mapping() == given, "the mapping")
    unaccounted = series(agent.get(), "hami_host_gpu_memory_unaccounted_bytes", "device_uuid")
    assert unaccounted.keys() == {"GPU-1"}

    agent.kill()
    await until(lambda: not kubelet.devices, "the agent to go")
    cards.reset()
    await asyncio.to_thread(agent.start)
    await until(lambda: kubelet.devices, "the agent to come back")
    assert (cards[0].standing(), mapping()) == (standing, given)
    await lab.set_phase("two", "Succeeded")
    await until(lambda: not cards[0].standing(), "the instances to go")


async def test_instances_that_hami_made_are_adopted_and_the_last_place_is_usable(
    lab, kubelet, cards, agent
):
    """HAMi rounds cores up, so its six leave fewer than one of ours has."""
    cards.install(A100)
    for start in range(6):
        cards.make(0, "1g.5gb", start).processes = 1
        place = {"gpuUUID": "GPU-0", "placement": {"start": start, "size": 1}}
        options = {"annotations": {NVIDIA.instances: json.dumps([place])}, "gpu": 1, "mem": 4000}
        await lab.adopt(f"old-{start}", lab.node_name(), "GPU-0,NVIDIA,4864,15:;", **options)
        status = {"phase": "Running", "startTime": "2027-01-01T00:00:00Z"}
        await lab.api.patch(f"{lab.path(f'old-{start}')}/status", {"status": status})
    agent.configure(mig_cards=[0])
    await asyncio.to_thread(agent.start)
    await until(lambda: kubelet.devices, "the devices")

    def mapping():
        return series(agent.get(), "hami_mig_device_info", "pod", "mig_uuid").keys()

    given = {(f"old-{start}", f"MIG-0-{cards[0].at[start].id}") for start in range(6)}
    assert mapping() == given
    await admit(lab, kubelet, "new", "GPU-0", gpu=1, mem=4000)
    await variables(kubelet)
    assert list(cards[0].standing()) == list(range(7))

    await lab.delete("new")
    agent.kill()
    await until(lambda: not kubelet.devices, "the agent to go")
    cards.reset()
    await asyncio.to_thread(agent.start)
    await until(lambda: kubelet.devices, "the agent to come back")
    assert mapping() == given


async def test_a_mode_changes_only_once_the_card_is_free(lab, kubelet, cards, agent):
    await asyncio.to_thread(agent.start)
    await offers(lab, "shared", "shared")
    await until(lambda: kubelet.devices, "the devices")
    await admit(lab, kubelet, "early", "GPU-1", gpu=1, mem=1000)
    cards[1].passed_through = 1
    agent.configure(mig_cards=[1])
    await offers(lab, "shared", "closed")
    await note_is(lab, "GPU-1", f"once its pods have ended, such as {lab.namespace}/early")
    assert (await kubelet.allocate(), cards[1].pending) == ("1000m", 0)
    await lab.delete("early")
    await note_is(lab, "GPU-1", "or reboot it")
    assert (cards[1].mode, cards[1].pending) == (0, 1)
    await offers(lab, "shared", "closed")
    cards.reset()
    await offers(lab, "shared", 3)
    await note_is(lab, "GPU-1", "")

    cards[1].passed_through, kubelet.pods = 0, {}
    await admit(lab, kubelet, "whole", "GPU-1", gpu=1)
    agent.configure(mode="hami-core", mig_cards=[])
    await note_is(lab, "GPU-1", "off once its pods have ended")
    await variables(kubelet)
    assert cards[1].standing() == {0: "4g.24gb"}
    await lab.delete("whole")
    await offers(lab, "shared", "shared")
    assert (cards[0].mode, cards[1].mode) == (0, 0)


async def test_without_the_right_the_node_says_which_label_gives_it(lab, cards, agent):
    agent.configure(mode="mig", manage_mig=False)
    await asyncio.to_thread(agent.start)
    await pause_is(lab, "give the node the label hami.io/mig=true")
    assert (agent.is_ready(), cards[0].pending, cards[1].pending) == (None, 0, 0)


async def test_a_second_agent_on_the_node_waits_for_the_first(lab, cards, agent):
    await asyncio.to_thread(agent.start)
    first = agent.process
    try:
        agent.launch()
        await until(lambda: "Waiting for this node's other" in agent.log.read_text(), "the wait")
    finally:
        first.kill()
        first.wait()
    await until(agent.is_ready, "the second agent")


async def test_a_monitor_runs_beside_the_agent_and_leaves_its_record_alone(
    lab, kubelet, cards, agent, tmp_path
):
    agent.configure(mig_cards=[0])
    await asyncio.to_thread(agent.start)
    await offers(lab, 6, "shared")
    await until(lambda: kubelet.devices, "the devices")
    await admit(lab, kubelet, "a", "GPU-0", gpu=1)
    await variables(kubelet)
    record = agent.regions.with_name("instances.json")
    before = record.read_text()

    # On the Node that the monitor watches, it is told to let go of the driver.
    node = await lab.node("other", labels={RELEASE_LABEL: "true"})
    (folder := tmp_path / "monitor").mkdir()
    settings = {"monitor_only": True, "hook_dir": record.parent}
    with AgentProcess(folder, await agent_kubeconfig(lab.sandbox, node), node, [], **settings):
        assert record.read_text() == before
