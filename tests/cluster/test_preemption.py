"""Priority preemption on the real kube-scheduler."""

from hami_operator.formats import names
from hami_operator.sandbox import kubelet
from hami_operator.vendors.nvidia import NVIDIA
from tests.cluster.priorities import evicted, protect, ranked, staying

SLOW = {kubelet.STOP: "600"}


def on(card):
    return {NVIDIA.use_uuids: card}


async def test_the_cheapest_victim_is_evicted_and_both_are_told(lab):
    await lab.node(cards=3)
    await lab.run("dear", mem=16000, annotations=on("n1-0"), spec=await ranked(lab, 50))
    for name in ("half-a", "half-b"):
        await lab.run(name, mem=8000, annotations=on("n1-1"))
    await lab.run("cheap", mem=15000, annotations=on("n1-2") | SLOW)
    await lab.create("urgent", mem=12000, spec=await ranked(lab, 100))
    victim = await evicted(lab, "cheap")
    assert victim["metadata"]["deletionGracePeriodSeconds"] == 30
    assert "EvictionByEvictionAPI" in [
        each.get("reason") for each in victim["status"]["conditions"]
    ]
    await lab.waits("urgent", "WaitingForVictims")
    assert f"{lab.namespace}/urgent" in await lab.event("cheap", "Preempted")
    assert f"{lab.namespace}/cheap" in await lab.event("urgent", "Preempting")
    await lab.delete("cheap")
    await lab.running("urgent")
    assert await staying(lab) == {"dear", "half-a", "half-b", "urgent"}


async def test_nothing_is_evicted_in_vain(lab):
    await lab.node()
    await lab.node("tainted", spec={"taints": [{"key": "k", "effect": "NoSchedule"}]})
    tolerant = {"tolerations": [{"operator": "Exists"}]}
    await lab.run("elsewhere", gpu=1, annotations=on("tainted-0"), spec=tolerant)
    await lab.run("peer", mem=8000, spec=await ranked(lab, 100))
    await lab.run("low", mem=8000)
    await lab.create("too-big", mem=9000, spec=await ranked(lab, 100))
    await lab.create("polite", mem=1000, spec=await ranked(lab, 100, "Never"))
    for name in ("too-big", "polite"):
        await lab.waits(name, "CardInsufficientMemory")
    assert await lab.metric("hami_operator_claims") == 0
    assert await staying(lab) == {"elsewhere", "peer", "low"}


async def test_the_plan_counts_quota(lab):
    await lab.node(), await lab.node("n2")
    await lab.quota("team", 10000)
    await lab.run("peer", mem=5000, spec=await ranked(lab, 100))
    await lab.run("low", mem=4000)
    await lab.create("hopeless", mem=6000, spec=await ranked(lab, 100))
    await lab.waits("hopeless", "ResourceQuota team")
    assert await staying(lab) == {"peer", "low"}
    await lab.run("urgent", mem=5000, spec=await ranked(lab, 100))
    assert await staying(lab) == {"peer", "urgent"}


async def test_budgets_hold_and_a_loosened_one_is_noticed(lab):
    await lab.node()
    await lab.workload("Deployment", "web", 2, mem=8000)
    before = {pod["metadata"]["name"] for pod in await lab.count("web", running=2)}
    await protect(lab, "web", 1)
    await lab.create("urgent", mem=16000, spec=await ranked(lab, 100))
    await lab.waits("urgent", "CardInsufficientMemory")
    assert await staying(lab) == before
    await protect(lab, "web", 0)
    await lab.running("urgent")
    await lab.count("web", running=0, waiting=2)


async def test_the_room_is_kept_through_a_restart_and_retries_evict_no_more(lab):
    await lab.node(cards=2)
    await lab.run("first", mem=6000, annotations=on("n1-0") | SLOW)
    await lab.run("second", mem=6000, annotations=on("n1-0") | SLOW)
    await lab.run("bystander", mem=16000, spec=await ranked(lab, 50))
    await lab.create("urgent", mem=16000, spec=await ranked(lab, 100))
    await evicted(lab, "first"), await evicted(lab, "second")
    await lab.delete("first")
    await lab.sandbox.restart_operator()
    await lab.create("rival", mem=5000, spec=await ranked(lab, 100, "Never"))
    await lab.waits("rival", "CardInsufficientMemory")
    await lab.delete("second")
    await lab.running("urgent")
    assert await staying(lab) == {"bystander", "urgent"}


async def test_the_room_is_released_when_the_preemptor_goes_or_is_placed_elsewhere(lab):
    await lab.node()
    await lab.run("victim", mem=10000, annotations=SLOW)
    await lab.create("urgent", mem=16000, spec=await ranked(lab, 100))
    await evicted(lab, "victim")
    await lab.create("small", mem=3000)
    await lab.waits("small", "CardInsufficientMemory")
    await lab.delete("urgent")
    await lab.running("small")
    await lab.create("again", mem=12000, spec=await ranked(lab, 100))
    await lab.waits("again", "WaitingForVictims")
    await lab.create("tiny", mem=2000, annotations=on("n1-0"))
    await lab.waits("tiny", "CardInsufficientMemory")
    other = await lab.node("n2")
    assert (await lab.running("again"))["spec"]["nodeName"] == other
    await lab.running("tiny")
    assert "small" in await staying(lab)


async def test_with_cpu_and_cards_both_full_the_victims_free_both(lab):
    await lab.node("n1", cpu="4"), await lab.node("n2", cpu="4")
    for short, priority in (("n1", 100), ("n2", 0)):
        here = {"nodeSelector": {"kubernetes.io/hostname": lab.node_name(short)}}
        await lab.run(f"cpu-{short}", cpu=4, spec=here)
        await lab.run(f"gpu-{short}", mem=16000, spec=await ranked(lab, priority, **here))
    pod = await lab.run("urgent", mem=8000, cpu=2, spec=await ranked(lab, 100))
    assert pod["spec"]["nodeName"] == lab.node_name("n2")
    assert await staying(lab) == {"cpu-n1", "gpu-n1", "urgent"}
    assert "-n2 to make room" in await lab.event("urgent", "Preempting")


async def test_nobody_dies_for_cpu_where_a_budget_protects_the_card(lab):
    await lab.node(cpu="4")
    await lab.run("cpu", cpu=4)
    await lab.run("gpu", mem=16000, labels={"app": "gpu"})
    await protect(lab, "gpu", 1)
    await lab.create("urgent", mem=8000, cpu=2, spec=await ranked(lab, 100))
    await lab.waits("urgent", "Insufficient cpu")
    assert await staying(lab) == {"cpu", "gpu"}


async def test_a_jobs_pods_each_preempt_only_what_they_need(lab):
    await lab.node(cards=3)
    await lab.workload("Deployment", "low", 3, mem=16000, annotations={kubelet.STOP: "0.5"})
    await lab.count("low", running=3)
    before = await staying(lab, "low")
    await lab.workload("Job", "high", 4, mem=8000, spec=await ranked(lab, 100))
    await lab.count("high", running=4)
    assert len(before & await staying(lab, "low")) == 1


async def test_room_goes_to_the_highest_priority_that_fits(lab):
    await lab.node()
    await lab.run("stays", mem=6000, spec=await ranked(lab, 500))
    await lab.run("leaves", mem=10000, spec=await ranked(lab, 500))
    for name, priority, size in (("low", 1, 8000), ("high", 50, 8000), ("huge", 100, 12000)):
        await lab.create(name, mem=size, spec=await ranked(lab, priority, "Never"))
        await lab.waits(name, "CardInsufficientMemory")
    await lab.delete("leaves")
    await lab.running("high")
    assert await staying(lab) == {"stays", "high"}


async def test_a_plan_that_ends_leaves_no_nomination_to_keep_others_out(lab):
    await lab.node(cards=2, cpu="4")
    await lab.run("low", gpu=1, cpu=4, annotations=SLOW)
    group = {"labels": {names.GROUP_LABEL: "g"}, "annotations": {names.GROUP_MINIMUM: "2"}}
    for name in "ab":
        await lab.create(name, gpu=1, cpu=2, spec=await ranked(lab, 100), **group)
    await evicted(lab, "low")
    await lab.until("a", lambda pod: pod["status"].get("nominatedNodeName"), "nominated")
    await lab.delete("b")
    pod = await lab.until(
        "a", lambda pod: names.CLAIM not in pod["metadata"]["annotations"], "free"
    )
    assert "nominatedNodeName" not in pod["status"]


async def test_a_preemptor_is_told_when_its_room_is_lost(lab):
    await lab.node(cards=1)
    await lab.run("low", gpu=1, annotations=SLOW)
    await lab.create("urgent", gpu=1, spec=await ranked(lab, 100))
    await evicted(lab, "low")
    await lab.create("more-urgent", gpu=1, spec=await ranked(lab, 200))
    assert "needs a new plan" in await lab.event("urgent", "RoomLost")
