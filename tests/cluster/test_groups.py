"""All-or-nothing groups on the real kube-scheduler."""

import asyncio

from hami_operator.formats import names
from tests.cluster.priorities import ranked, staying
from tests.lab import eventually


def member(group, minimum, **annotations):
    return {
        "labels": {names.GROUP_LABEL: group, "app": group},
        "annotations": {names.GROUP_MINIMUM: str(minimum), **annotations},
    }


async def test_no_member_is_bound_until_the_last_one_exists(lab):
    node = await lab.node(cards=3)
    for name in ("a", "b"):
        await lab.create(name, gpu=1, **member("team", 3))
        await lab.waits(name, "fewer than 3 pods of its group exist")
    await lab.charged(node, 0)
    await lab.create("launcher", cpu=1, **member("team", 3))
    await lab.count("team", running=3)


async def test_a_group_that_does_not_fit_holds_nothing_and_starts_when_it_does(lab):
    node = await lab.node(cards=3)
    await lab.workload("Job", "train", 4, gpu=1, **member("train", 4))
    await lab.count("train", running=0, waiting=4)
    for pod in await lab.pods("train"):
        await lab.waits(pod["metadata"]["name"], "no room for 4 pods of its group")
    await lab.charged(node, 0)
    await lab.run("loner", gpu=1)
    await lab.node("n2", cards=2)
    await lab.count("train", running=4)


async def test_scarce_cpu_keeps_the_whole_group_waiting(lab):
    await lab.node(cards=4, cpu="4")
    await lab.run("hog", cpu=2)
    await lab.workload("Deployment", "train", 3, gpu=1, cpu=1, **member("train", 3))
    await lab.count("train", running=0, waiting=3)
    assert await staying(lab) == {"hog"}
    await lab.delete("hog")
    await lab.count("train", running=3)


async def test_a_group_that_kube_scheduler_cannot_complete_lets_go(lab):
    node = await lab.node(cards=2)
    absent = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}]}
    await lab.create("stuck", gpu=1, spec=absent, **member("t", 2))
    await lab.create("able", gpu=1, **member("t", 2))
    await lab.charged(node, 16000)
    await lab.run("loner", gpu=2)
    assert await staying(lab) == {"loner"}
    await lab.delete("loner"), await lab.delete("stuck")
    await lab.create("mended", gpu=1, **member("t", 2))
    await lab.count("t", running=2)


async def test_two_groups_that_each_fit_alone_run_one_after_the_other(lab):
    await lab.node(cards=2), await lab.node("n2", cards=2)
    pods = [(f"{group}{number}", group) for number in range(3) for group in "ab"]
    await asyncio.gather(*(lab.create(name, gpu=1, **member(group, 3)) for name, group in pods))

    async def three_bound():
        return len(await staying(lab)) >= 3

    await eventually(three_bound, "a group to be bound")
    await lab.answered(6)
    winners = await staying(lab)
    assert winners in ({"a0", "a1", "a2"}, {"b0", "b1", "b2"})
    loser = "b" if "a0" in winners else "a"
    await lab.shows("hami_operator_waiting_pods", 3, reason="GroupDoesNotFit")
    assert await staying(lab) == winners
    for name in winners:
        await lab.running(name)
        await lab.set_phase(name, "Succeeded")
    await lab.count(loser, running=3)


async def test_members_beyond_the_minimum_take_what_room_there_is(lab):
    await lab.node(cards=3)
    await lab.workload("Deployment", "elastic", 5, gpu=1, **member("elastic", 2))
    await lab.count("elastic", running=3, waiting=2)


async def test_a_replacement_is_placed_at_once(lab):
    await lab.node(cards=3)
    for name in "abc":
        await lab.create(name, gpu=1, **member("team", 3))
    await lab.count("team", running=3)
    await lab.delete("a"), await lab.delete("b")
    await lab.run("d", gpu=1, **member("team", 3))


async def test_a_jobs_last_pod_is_replaced_after_the_rest_have_succeeded(lab):
    await lab.node(cards=2)
    await lab.workload("Job", "train", 2, gpu=1, **member("train", 2))
    first, second = (pod["metadata"]["name"] for pod in await lab.count("train", running=2))
    await lab.set_phase(first, "Succeeded")
    await lab.set_phase(second, "Failed")
    await lab.count("train", running=1)


async def test_members_that_disagree_wait_and_say_so(lab):
    await lab.node(cards=2)
    await lab.create("a", gpu=1, **member("team", 3))
    await lab.create("b", gpu=1, **member("team", 2))
    for name in "ab":
        await lab.waits(name, "differ in hami.io/pod-group-min")
    await lab.api.patch(lab.path("a"), {"metadata": {"annotations": {names.GROUP_MINIMUM: "2"}}})
    await lab.count("team", running=2)


async def test_the_label_alone_is_left_to_others(lab):
    await lab.node()
    await lab.run("a", gpu=1, labels={names.GROUP_LABEL: "theirs"})


async def test_a_group_preempts_only_when_its_minimum_can_then_run(lab):
    await lab.node(cards=3)
    await lab.run("peer", gpu=1, spec=await ranked(lab, 100))
    await lab.run("low-a", gpu=1), await lab.run("low-b", gpu=1)
    await lab.workload("Job", "three", 3, gpu=1, spec=await ranked(lab, 100), **member("three", 3))
    await lab.shows("hami_operator_waiting_pods", 3, reason="GroupDoesNotFit")
    assert await staying(lab) == {"peer", "low-a", "low-b"}
    await lab.workload("Job", "two", 2, gpu=1, spec=await ranked(lab, 100), **member("two", 2))
    await lab.count("two", running=2)
    assert await staying(lab) - await staying(lab, "two") == {"peer"}


async def test_a_group_preempts_for_cpu_too(lab):
    await lab.node(cards=2, cpu="4")
    await lab.run("hog", cpu=4)
    await lab.workload(
        "Job", "two", 2, gpu=1, cpu=2, spec=await ranked(lab, 100), **member("two", 2)
    )
    await lab.count("two", running=2)


async def test_a_group_is_a_victim_down_to_its_minimum_and_then_as_a_whole(lab):
    for short in ("n1", "n2", "n3"):
        await lab.node(short)
    for name in "abc":
        await lab.create(name, gpu=1, **member("team", 2))
    await lab.count("team", running=3)
    await lab.run("first", gpu=1, spec=await ranked(lab, 100))
    assert len(await staying(lab, "team")) == 2
    await lab.run("second", gpu=1, spec=await ranked(lab, 100))
    await lab.count("team", running=0)


async def test_a_victims_succeeded_members_keep_the_rest_of_its_group_running(lab):
    await lab.node(cards=3)
    await lab.workload("Job", "train", 3, gpu=1, **member("train", 2))
    done, *_ = (pod["metadata"]["name"] for pod in await lab.count("train", running=3))
    await lab.set_phase(done, "Succeeded")
    await lab.run("filler", gpu=1, spec=await ranked(lab, 200))
    await lab.run("urgent", gpu=1, spec=await ranked(lab, 100))
    staying = [pod for pod in await lab.pods("train") if "deletionTimestamp" not in pod["metadata"]]
    assert [pod["status"]["phase"] for pod in staying].count("Running") == 1
