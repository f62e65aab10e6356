"""Writes that fail, are slow, or whose fate is unknown."""

import asyncio

import pytest

from hami_operator.cluster.api import path
from hami_operator.formats import locks, names
from tests.chaos.proxy import BINDINGS, Parking, delay, lose_reply, lose_request, refuse
from tests.faults.waiting import until

READS = "GET .*/pods/a$"


async def held(lab):
    """A node, and a pod that holds its whole card and its namespace's whole quota."""
    node = await lab.node()
    quota = {"metadata": {"name": "gpus"}, "spec": {"hard": {"limits.nvidia.com/gpumem": "16000"}}}
    await lab.api.post(path("resourcequotas", lab.namespace), quota)
    await lab.shows("hami_resource_quota_limit", 16000, namespace=lab.namespace)
    pod = await lab.unattended("a", gpu=1, mem=16000)
    assert (await lab.filter(pod, node))["NodeNames"] == [node]
    return node, pod


async def test_filter_makes_no_api_call(lab, proxy):
    node, fitting = await held(lab)
    too_large = await lab.unattended("b", gpu=1, mem=99000)
    leader, calls = await lab.sandbox.leader(), 100

    async def offered(pod):
        call = {"Pod": pod, "Nodes": None, "NodeNames": [node]}
        return (await lab.extender("filter", call, leader))["NodeNames"]

    # The replicas keep their own house meanwhile: the Lease, the certificate and Events.
    housekeeping = r"(?!WATCH)\w+ .*(/namespaces/hami-system/|webhookconfigurations|/events$)"
    others = "(?!WATCH)"
    before = proxy.seen.copy()
    with proxy.applying(delay(), housekeeping), proxy.applying(delay(), others):
        assert await asyncio.gather(*map(offered, [fitting] * calls)) == [[node]] * calls
        assert await asyncio.gather(*map(offered, [too_large] * calls)) == [[]] * calls
    made = proxy.seen - before
    assert made[others] == 0
    assert made[housekeeping] < calls


@pytest.mark.parametrize("write", ["PATCH .*/nodes/", "PATCH .*/pods/a/status$", BINDINGS])
@pytest.mark.parametrize("fault", [refuse(403), lose_request], ids=["refused", "lost"])
async def test_a_failed_bind_frees_the_card_and_the_quota(lab, proxy, write, fault):
    node, pod = await held(lab)
    with proxy.applying(fault, write):
        assert await lab.bind(pod, node)
    assert await lab.metric("hami_gpu_memory_allocated_bytes", node=node) == 0
    assert await lab.metric("hami_resource_quota_used", namespace=lab.namespace) == 0
    await lab.run("b", mem=16000)


async def test_a_hold_whose_bind_never_comes_expires(lab):
    before = await lab.metric("hami_operator_expired_holds_total")
    await held(lab)
    await lab.run("b", mem=16000)
    assert await lab.metric("hami_operator_expired_holds_total") == before + 1


async def test_a_lost_reply_keeps_the_card(lab, proxy):
    node, pod = await held(lab)
    with proxy.events(held=True), proxy.applying(lose_reply, BINDINGS):
        assert await lab.bind(pod, node) == ""
        await lab.create("b", mem=16000)
        await lab.waits("b", "ResourceQuotaNotFit")
    await lab.running("a")
    await lab.charged(node, 16000)


async def test_an_unknown_result_keeps_the_card_until_the_pod_is_read(lab, proxy):
    node, pod = await held(lab)
    with proxy.applying(Parking(hang_up=True), BINDINGS) as late:
        with proxy.applying(refuse(503), READS):
            binding = asyncio.create_task(lab.bind(pod, node))
            await until(lambda: late.parked, "the Binding")
            await lab.create("b", mem=16000)
            # At five reads a second, this outlasts the hold and the first look at it.
            enough = proxy.seen[READS] + 30
            await until(lambda: proxy.seen[READS] >= enough, "many failed reads")
            assert len(late.parked) == 1
            assert await late.deliver() == [201]
        assert await binding == ""
    await lab.running("a")
    await lab.waits("b", "ResourceQuotaNotFit")


async def test_a_binding_cannot_commit_after_its_card_was_given_to_another(lab, proxy):
    node, pod = await held(lab)
    with proxy.applying(Parking(hang_up=True), BINDINGS) as late:
        assert await lab.bind(pod, node)
    await lab.run("b", mem=16000)
    assert await late.deliver() == [409]


async def test_slow_writes_to_one_node_hold_up_no_other(lab, proxy):
    slow = await lab.node("slow", labels={"pace": "slow"})
    await lab.node("quick", labels={"pace": "quick"})
    with proxy.applying(Parking(), f"PATCH .*/nodes/{slow}$") as stuck:
        await lab.create("a", mem=1000, spec={"nodeSelector": {"pace": "slow"}})
        await until(lambda: stuck.parked, "the write of the lock")
        await lab.run("b", mem=1000, spec={"nodeSelector": {"pace": "quick"}})
        assert not (await lab.get("a"))["spec"].get("nodeName")
    await stuck.deliver()
    await lab.running("a")


async def test_a_lock_is_not_taken_over_unless_the_lease_is_confirmed(lab, proxy):
    node, pod = await held(lab)
    lock = locks.encode(lab.namespace, "gone", 0)
    await lab.annotate_node(node, {names.LOCK: lock})
    with proxy.applying(refuse(503), "GET .*/leases/"):
        assert await lab.bind(pod, node)
    assert await lab.lock(node) == lock


async def test_pods_follow_each_other_through_the_lock_without_a_read(lab, proxy):
    await lab.node(cards=2)
    reads = "GET .*/(nodes|pods)/"
    before = proxy.seen[reads]
    with proxy.applying(delay(), reads):
        await lab.workload("Job", "many", 10, mem=1000)
        await lab.count("many", running=10)
    # A plugin that takes over a second, as on a busy machine, still costs a few.
    assert proxy.seen[reads] - before < 10


async def test_a_lock_that_the_watch_has_not_shown_is_respected(lab, proxy):
    node, pod = await held(lab)
    with proxy.events(held=True):
        await lab.annotate_node(node, {names.LOCK: "junk"})
        assert "an unknown holder" in await lab.bind(pod, node)
    assert await lab.lock(node) == "junk"


async def test_a_cleared_lock_that_the_watch_has_not_shown_is_taken(lab, proxy):
    node = await lab.node()
    pods = [await lab.unattended(name, gpu=1, mem=1000) for name in "ab"]
    await lab.shows("hami_gpu_memory_allocated_bytes", 0, node=node)
    with proxy.events(held=True):
        for pod in pods:
            assert await lab.bind(pod, node) == ""
            await lab.running(pod["metadata"]["name"])
