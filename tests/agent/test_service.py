"""The whole agent, under its own account on a real API server, with a scripted kubelet."""

import asyncio
import time

import grpc
import pytest

from hami_operator.agent.allocator import Allocator, Offer
from hami_operator.agent.kubelet import Kubelet
from hami_operator.agent.matching import AmbiguousError
from hami_operator.agent.settings import AgentSettings
from hami_operator.cluster.api import Rejected, connect, path
from hami_operator.formats import names
from hami_operator.vendors.nvidia import NVIDIA
from tests.agent.process import AgentProcess, agent_kubeconfig, simulated_card
from tests.agent.values import MIB, A, B, put_region, region_bytes, series, signals_in
from tests.agent.waiting import node_is, pause_is, until
from tests.bodies import container
from tests.lab import eventually

CARDS = [simulated_card(A), simulated_card(B, 1)]


@pytest.fixture
async def agent(lab, kubelet, tmp_path):
    node = await lab.node(cards=0, served=False)
    await lab.advertise(node, 20)
    kubeconfig = await agent_kubeconfig(lab.sandbox, node)
    quick = {"kubelet_dir": kubelet.plugins.parent, "recovery_seconds": 0.5, "cleanup_seconds": 0.5}
    with AgentProcess(tmp_path, kubeconfig, node, CARDS, **quick) as agent:
        await node_is(lab, lambda node: node.lock_free and not node.problem)
        await until(lambda: kubelet.devices, "the devices")
        yield agent
    assert "Traceback" not in agent.log.read_text()


async def placed(lab, name, **options):
    await lab.create(name, **options)
    return await lab.bound(name)


async def test_the_offer_follows_settings_labels_and_health(lab, kubelet, agent):
    assert kubelet.devices == {f"{card}-{n}": "Healthy" for card in (A, B) for n in range(10)}
    agent.configure(split_count=2, nodes=[{"selector": "pool=small", "excluded_cards": [1]}])
    await node_is(lab, lambda node: [card.slots for card in node.cards] == [2, 2])
    agent.configure(split_count="many")
    await until(lambda: "Keeping the settings" in agent.log.read_text(), "the complaint")
    labels = {"metadata": {"labels": {"pool": "small"}}}
    await lab.api.patch(path("nodes", name=lab.node_name()), labels)
    await until(lambda: kubelet.devices.keys() == {f"{A}-0", f"{A}-1"}, "one card")

    agent.set_cards([simulated_card(A, xids=[79]), CARDS[1]])
    await until(lambda: set(kubelet.devices.values()) == {"Unhealthy"}, "bad health")
    await node_is(lab, lambda node: not node.cards[0].healthy)
    agent.set_cards(CARDS)
    await node_is(lab, lambda node: node.cards[0].healthy)

    await lab.annotate_node(lab.node_name(), {NVIDIA.register: None})
    await node_is(lab, lambda node: len(node.cards) == 1)
    await kubelet.stop()
    await node_is(lab, lambda node: node.problem)
    await kubelet.start()
    await node_is(lab, lambda node: not node.problem)
    assert agent.get("/readyz") == "ok\n"
    assert len(set(kubelet.endpoints)) == len(kubelet.endpoints) > 1
    assert [each.name for each in kubelet.plugins.glob("hami-*")] == kubelet.endpoints[-1:]


async def test_an_excluded_card_that_the_node_lacks_is_logged_and_published(lab, agent):
    async def published(expected):
        async def same():
            body = await lab.api.get(path("nodes", name=lab.node_name()))
            return body["metadata"]["annotations"].get(names.UNMATCHED_CARDS) == expected

        await eventually(same, f"the annotation to be {expected}")

    agent.configure(excluded_cards=[1, 2, A, "GPU-gone"])
    await published("2,GPU-gone")
    assert "excluded_cards names no card of this node: 2,GPU-gone" in agent.log.read_text()
    agent.configure(excluded_cards=[1])
    await published(None)


async def test_an_agent_that_is_displaced_says_so_and_returns_when_it_can(lab, kubelet, agent):
    kubelet.usurper = [A, B]
    await pause_is(lab, "another device plugin")
    assert not agent.is_ready()
    agent.configure(split_count=2)
    await node_is(lab, lambda node: node.cards[0].slots == 2 and node.problem)
    assert (len(kubelet.devices), len(kubelet.endpoints)) == (20, 1)
    kubelet.usurper = []
    await node_is(lab, lambda node: not node.problem)
    await until(lambda: len(kubelet.devices or ()) == 4, "our devices")


async def test_a_card_that_needs_a_reset_stays_out_across_a_restart(lab, kubelet, agent):
    def health():
        return series(agent.get(), "hami_host_gpu_healthy", "device_uuid")

    agent.set_cards([simulated_card(A, xids=[95]), simulated_card(B, 1, xids=[94, 79])])
    await until(lambda: health() == {A: 0, B: 0}, "the faults")
    agent.kill()
    agent.set_cards([CARDS[0], simulated_card(B, 1, xids=[94])])
    agent.start()
    await node_is(lab, lambda node: [card.healthy for card in node.cards] == [False, True])
    assert health() == {A: 0, B: 1}


async def test_a_card_that_is_full_with_the_reserve_stays_sound(lab, kubelet, agent):
    for name in ("a", "b"):
        await placed(lab, name, gpu=1, mem=8000, annotations={NVIDIA.use_uuids: A})
    agent.set_cards([card | {"reserved": 500 * MIB} for card in CARDS])
    await node_is(lab, lambda node: [card.memory for card in node.cards] == [16000, 15500])
    kubelet.pods = {(lab.namespace, "a"): ["main"], (lab.namespace, "b"): []}
    assert await kubelet.allocate() == "8000m"
    await lab.delete("a")
    await node_is(lab, lambda node: [card.memory for card in node.cards] == [15500, 15500])


async def test_pods_bound_together_each_get_their_own_limit(lab, kubelet, agent):
    first = await placed(lab, "a", gpu=1, mem=1000, init=[container("warm", gpu=1, mem=500)])
    await placed(lab, "b", gpu=1, mem=3000)
    assert await lab.lock(lab.node_name()) is None
    kubelet.pods, kubelet.throttled = {(lab.namespace, "a"): []}, 3
    assert await kubelet.allocate() == "500m"

    # This kubelet died before it stored the answer, and the next one asks again.
    await kubelet.stop()
    await kubelet.start()
    await until(lambda: kubelet.devices, "the agent to register again")
    assert await kubelet.allocate() == "500m"
    kubelet.checkpoint(first, "warm")
    agent.kill()
    await until(lambda: not kubelet.devices, "the agent to go")
    agent.start()
    await until(lambda: kubelet.devices, "the agent to come back")
    assert await kubelet.allocate() == "1000m"
    kubelet.pods[lab.namespace, "a"] = ["main"]
    with pytest.raises(grpc.aio.AioRpcError, match="no pod that the API server has"):
        await kubelet.allocate()

    # Told to stop, it pauses the node and stays for the pod that is already bound.
    agent.process.terminate()
    await node_is(lab, lambda node: node.problem)
    kubelet.pods[lab.namespace, "b"] = []
    assert await kubelet.allocate() == "3000m"
    kubelet.pods[lab.namespace, "b"] = ["main"]
    assert await asyncio.to_thread(agent.process.wait, 20) == 0


async def test_an_ambiguous_call_waits_for_a_status_and_never_guesses(lab, kubelet, tmp_path):
    node = await lab.node(served=False, lock_free=True)
    for name, memory in (("ended", 1000), ("new", 3000)):
        await placed(lab, name, gpu=1, mem=memory)
        kubelet.pods[lab.namespace, name] = []
    (tmp_path / "libvgpu.so").touch()
    settings = AgentSettings(node_name=node, hook_dir=tmp_path, lock_dir=tmp_path / "locks")
    offer, client = Offer(tuple(lab.cards()), settings), Kubelet(kubelet.plugins.parent)
    with pytest.raises(AmbiguousError):
        await Allocator(lab.api, client, node, patience=0.1).allocate(["any"], offer)
    call = asyncio.create_task(Allocator(lab.api, client, node).allocate(["any"], offer))
    assert not (await asyncio.wait([call], timeout=0.2))[0]
    await lab.set_phase("ended", "Failed")
    assert "3000m" in {each.value for each in (await call).envs}


async def test_pods_are_listed_only_when_the_watch_is_in_doubt(lab, kubelet, tmp_path, monkeypatch):
    node, lists, items = await lab.node(served=False, lock_free=True), [], lab.api.items
    earlier = await placed(lab, "a", gpu=1, mem=1000)
    await lab.delete("a")
    current = await placed(lab, "a", gpu=1, mem=3000)
    kubelet.pods[lab.namespace, "a"] = []
    (tmp_path / "libvgpu.so").touch()
    settings = AgentSettings(node_name=node, hook_dir=tmp_path, lock_dir=tmp_path / "locks")
    offer, client = Offer(tuple(lab.cards()), settings), Kubelet(kubelet.plugins.parent)
    monkeypatch.setattr(lab.api, "items", lambda *a, **k: lists.append(a) or items(*a, **k))
    for watched, so_far in (([current], 0), ([earlier], 1), ([], 2)):
        answer = await Allocator(lab.api, client, node, watched.copy).allocate(["any"], offer)
        assert "3000m" in {each.value for each in answer.envs}
        assert len(lists) == so_far


async def test_regions_are_steered_reported_and_removed(lab, agent):
    files = {}
    for name, priority in (("high", 0), ("low", 1), ("gone", 1)):
        annotations = {NVIDIA.use_uuids: A}
        pod = await placed(lab, name, gpu=1, mem=3000, priority=priority, annotations=annotations)
        files[name] = put_region(agent.regions, pod["metadata"]["uid"], region_bytes((A,)))
    await lab.delete("gone")
    await until(lambda: not files["gone"].parent.exists(), "the directory to go")
    used = series(agent.get(), "hami_vgpu_memory_used_bytes", "pod")
    assert used == {"high": 2012 * MIB, "low": 2012 * MIB}

    def blocked():
        uid = files["high"].parent.name.removesuffix("_main")
        put_region(agent.regions, uid, region_bytes((A,), last_kernel=time.time()), name="new")
        files["high"].with_name("new").replace(files["high"])
        return signals_in(files["low"]) == (1, -1)

    await until(blocked, "the block")
    agent.process.terminate()
    await node_is(lab, lambda node: node.problem)
    assert signals_in(files["low"]) == (1, 0)


async def test_an_agent_may_only_annotate_its_own_node(lab):
    own, other = [await lab.node(short, cards=0) for short in ("own", "other")]
    note = {"metadata": {"annotations": {"note": "x"}}}
    async with connect(await agent_kubeconfig(lab.sandbox, own)) as api:
        await api.patch(path("nodes", name=own), note)
        with pytest.raises(Rejected, match="only the node that it runs on"):
            await api.patch(path("nodes", name=other), note)
        with pytest.raises(Rejected, match="labels or spec"):
            await api.patch(path("nodes", name=own), {"metadata": {"labels": {"pool": "x"}}})
