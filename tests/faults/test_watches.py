"""Events that come late, twice or never."""

import time

import aiohttp
import pytest

from hami_operator.cluster.api import path
from hami_operator.formats import names
from hami_operator.sandbox import installation
from hami_operator.sandbox.probes import answers
from tests.chaos.proxy import refuse
from tests.faults.waiting import until
from tests.lab import eventually

FULL = "CardInsufficientMemory"
DRIFT = "hami_operator_drift_repairs_total"
FRESH = "hami_operator_cache_fresh"


async def test_a_deletion_lost_in_a_gap_is_made_good(lab, rig, proxy):
    node = await lab.node(cards=8)
    quota = {"metadata": {"name": "gpus"}, "spec": {"hard": {"limits.nvidia.com/gpumem": "128000"}}}
    await lab.api.post(path("resourcequotas", lab.namespace), quota)
    await lab.run("a", gpu=8, mem=16000)
    await lab.shows("hami_operator_holds", 0)
    repairs, expired = await lab.metric(DRIFT, kind="pods"), proxy.seen["410"]
    with proxy.events(held=True):
        await lab.delete("a")
        await rig.history.reaches(await lab.unattended("later"))
        await rig.history.compact()
        proxy.cut_watches(cleanly=True)
    await lab.charged(node, 0)
    assert await lab.metric("hami_resource_quota_used", namespace=lab.namespace) == 0
    await lab.shows(DRIFT, repairs + 2, kind="pods")
    assert proxy.seen["410"] >= expired + 2
    await lab.run("b", gpu=8, mem=16000)


async def test_a_filter_call_after_the_deletion_holds_nothing(lab):
    node = await lab.node(cards=8)
    pod = await lab.unattended("a", gpu=8, mem=16000)
    await lab.shows("hami_operator_misrouted_pods", 1)
    await lab.delete("a")
    await lab.shows("hami_operator_misrouted_pods", 0)
    assert "no longer waiting" in (await lab.filter(pod, node))["Error"]
    assert await lab.metric("hami_operator_holds") == 0
    await lab.run("b", gpu=8, mem=16000)


async def test_a_pod_that_comes_and_goes_within_a_gap_leaves_the_waiting_list(lab, proxy):
    await lab.node()
    with proxy.events(held=True):
        await lab.create("a", mem=99999)
        await lab.shows("hami_operator_waiting_pods", 1)
        await lab.delete("a")
        with proxy.applying(refuse(410), "WATCH /api/v1/pods$"):
            proxy.cut_watches()
            await lab.shows("hami_operator_waiting_pods", 0)


@pytest.mark.parametrize("throttled", [0, 4])
async def test_a_watch_that_is_cut_or_throttled_goes_on_without_a_list(lab, proxy, throttled):
    node, lists, calls = await lab.node(), [], []

    async def counted(send):
        lists.append(1)
        return await send()

    async def busy_at_first(send):
        calls.append(1)
        return await (refuse(429)(send) if len(calls) <= throttled else send())

    async def cut():
        """A watch that was just being opened escapes one cut."""
        return bool(calls) or proxy.cut_watches()

    with (
        proxy.applying(counted, "GET /api/v1/nodes$"),
        proxy.applying(busy_at_first, "WATCH /api/v1/nodes$"),
    ):
        with proxy.events(held=True):
            await lab.register(node, lab.cards("new"))
            proxy.cut_watches()
            await eventually(cut, "a new watch")
        await lab.shows("hami_gpu_core_limit_ratio", 100, device_uuid="new-0")
    assert len(calls) > throttled
    assert not lists


async def test_a_pod_is_woken_though_kube_scheduler_saw_the_room_first(lab, proxy):
    decisions = "hami_operator_decision_seconds_count"
    await lab.node()
    await lab.run("a", mem=16000)
    await lab.create("b", mem=16000)
    await lab.waits("b", FULL)
    with proxy.events(held=True):
        before = await lab.metric(decisions, result="refused")
        await lab.set_phase("a", "Succeeded")

        async def retried_in_vain():
            return await lab.metric(decisions, result="refused") > before

        await eventually(retried_in_vain, "kube-scheduler's own retry")
    assert names.WAKE in (await lab.running("b"))["metadata"]["annotations"]


async def test_late_and_repeated_events_neither_undo_nor_double_a_charge(lab, proxy):
    node = await lab.node(cards=lab.cards(memory=24000), lock_free=True)
    with proxy.events(held=True, twice=True):
        await lab.workload("Deployment", "web", 3, mem=12000)
        await lab.count("web", running=2, waiting=1)
        await lab.charged(node, 24000)
    readings = set()

    async def all_seen():
        readings.add(await lab.metric("hami_gpu_memory_allocated_bytes", node=node))
        return await lab.metric("hami_operator_holds") == 0

    await eventually(all_seen, "the events to arrive")
    # Its event is behind all the repeats.
    await lab.unattended("last", gpu=1, mem=1)
    await lab.shows("hami_operator_misrouted_pods", 1)
    assert await all_seen()
    assert readings == {24000 * 2**20}
    await lab.count("web", running=2, waiting=1)


async def test_a_watch_that_hangs_in_silence_is_replaced(lab, proxy):
    await lab.node()
    await lab.run("a", mem=16000)
    await lab.shows("hami_operator_holds", 0)
    repairs = await lab.metric(DRIFT, kind="pods")
    proxy.hang_watches()
    await lab.delete("a")
    await lab.run("b", mem=16000)
    assert await lab.metric(DRIFT, kind="pods") > repairs
    await until(lambda: not proxy.hanging, "every silent watch to be dropped")


async def test_nothing_is_allocated_while_a_watch_is_down(lab, proxy):
    node, lists = await lab.node(), "GET /api/v1/nodes$"
    with proxy.applying(refuse(503), lists), proxy.applying(refuse(503), "WATCH /api/v1/nodes$"):
        proxy.cut_watches()
        await lab.shows(FRESH, 0, kind="nodes")
        await lab.register(node, lab.cards("new"))
        await lab.create("a", mem=1000)
        enough = proxy.seen[lists] + 4
        await until(lambda: proxy.seen[lists] >= enough, "more failed lists")
        assert not (await lab.get("a"))["spec"].get("nodeName")
    assert (await lab.running("a"))["status"]["message"] == "main has 1000 MiB of new-0"


async def test_refused_watches_do_not_set_off_a_flood_of_lists(lab, proxy):
    lists, times = "GET /api/v1/nodes$", []

    async def timed(send):
        times.append(time.monotonic())
        return await send()

    with proxy.applying(refuse(403), "WATCH /api/v1/nodes$"), proxy.applying(timed, lists):
        proxy.cut_watches()
        await until(lambda: len(times) >= 10, "five lists by each replica")
    # Pauses that double from 0.1 s. A busy machine only makes them longer.
    assert times[9] - times[0] > 2
    await lab.shows(FRESH, 2, kind="nodes")


async def test_the_operators_outlive_the_api_server(lab, rig):
    await lab.node()
    await lab.run("a", mem=16000)
    await lab.create("b", mem=16000)
    await lab.waits("b", FULL)
    operators = [rig.processes.find(replica.operator) for replica in rig.replicas]
    async with rig.api_server_away(), aiohttp.ClientSession() as session:
        await lab.shows(FRESH, 0)
        await lab.shows("hami_operator_leader", 0)
        for replica in rig.replicas:
            assert await answers(session, replica.url("healthz"))
    await lab.delete("a")
    await lab.running("b")
    assert operators == [rig.processes.find(replica.operator) for replica in rig.replicas]


async def test_a_rotated_token_is_picked_up(lab, rig, proxy):
    await lab.node()
    plane, file = rig.sandbox.plane, rig.sandbox.directory / "operator.kubeconfig"
    text, restarts = file.read_text(), [rig.restarts[each.operator] for each in rig.replicas]
    old = text.partition("token: ")[2].split()[0]
    proxy.revoked.add(old)
    proxy.cut_watches()
    await lab.shows(FRESH, 0)
    file.write_text(text.replace(old, await installation.token(plane, "hami-operator")))
    await lab.run("a", mem=1000)
    await lab.shows(FRESH, 2, kind="pods")
    assert restarts == [rig.restarts[each.operator] for each in rig.replicas]
