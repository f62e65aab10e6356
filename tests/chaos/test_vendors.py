"""The checker against made-up histories with MIG and the other vendors."""

import pytest

from hami_operator.sandbox import samples
from hami_operator.vendors import DEFAULT, SHIPPED
from tests.chaos.objects import BY_EVICTION, Need, Pod, Queue, Quota, read_node, read_quota
from tests.chaos.test_checker import found, found_at_rest, pod
from tests.chaos.vendors import ASCEND, CAMBRICON

NODES = {
    "mig": read_node(samples.mig_node("mig", DEFAULT, 1)),
    "npu": read_node(samples.node("npu", SHIPPED[ASCEND], cards=1)),
    "mlu": read_node(samples.node("mlu", SHIPPED[CAMBRICON], cards=1)),
}
CARDS = {name: next(iter(node.cards)) for name, node in NODES.items()}
ON_MIG = {"selector": (("kubernetes.io/hostname", "mig"),)}
PROFILES = {1: (4864, 15), 2: (9856, 29), 4: (19968, 43)}
"""By their size in memory units."""


def instance(name, start, size, **fields):
    share = CARDS["mig"], *PROFILES[size], (2**size - 1) << start
    asking = pod(name, PROFILES[size][0] - 100, **ON_MIG, **fields)
    return asking._replace(node="mig", shares=((share,),))


def other(node, name, memory, bound=True, **fields):
    asking = pod(name, memory, vendor=NODES[node].vendor, **fields)
    placed = {"node": node, "shares": (((CARDS[node], memory, 0),),), "unserved": node == "mlu"}
    return asking._replace(**placed) if bound else asking


def served(each):
    return each, each._replace(unserved=False)


def at_rest(*steps):
    return found_at_rest(*NODES.values(), *steps)


def ever(*steps):
    return found(*NODES.values(), *steps)


def test_instances_that_overlap_although_the_card_has_room():
    assert ever(instance("a", 0, 2), instance("b", 2, 1)) == []
    assert ever(instance("a", 0, 2), instance("b", 1, 1)) == ["overlap"]
    assert ever(instance("a", 0, 2), instance("b", 0, 2)) == ["overlap"]


@pytest.mark.parametrize(("init", "findings"), [(True, []), (False, ["overlap"])])
def test_only_an_init_container_may_have_anothers_instance(init, findings):
    one = instance("a", 0, 1)
    needs = (one.needs[0]._replace(name="first", init=init), *one.needs)
    assert ever(one._replace(needs=needs, shares=one.shares * 2)) == findings


def test_an_instance_of_the_wrong_profile_or_at_no_place():
    assert ever(instance("a", 1, 2)) == ["wrong allocation"]
    assert ever(instance("a", 0, 2)._replace(needs=pod("a", 4864).needs)) == ["wrong allocation"]
    assert ever(instance("a", 0, 1)._replace(shares=(((CARDS["mig"], 4864, 15),),))) == [
        "wrong allocation"
    ]


def test_a_pod_waits_for_a_place_and_not_for_memory():
    waiting = pod("w", 15000, **ON_MIG)
    assert at_rest(instance("a", 0, 1), instance("b", 4, 1), waiting) == []
    assert at_rest(instance("a", 0, 1), instance("b", 1, 1), waiting) == ["idle room"]


def test_a_place_at_which_the_plugin_has_failed_may_be_left_empty():
    start, failed = (instance("a", 0, 1), pod("w", 15000, **ON_MIG)), instance("b", 4, 1)
    assert at_rest(*start, failed, "b") == ["idle room"]
    assert at_rest(*start, failed._replace(spoils=True), "b") == []


@pytest.mark.parametrize(("start", "findings"), [(1, ["eviction in vain"]), (5, [])])
def test_an_eviction_that_frees_memory_and_no_place(start, findings):
    victim, asker = instance("v", 2, 2), pod("w", 15000, priority=1, victims=("v",), **ON_MIG)
    plan = instance("a", 4, 1), instance("b", start, 1), victim, asker
    # The last pod to go would give it room in any case.
    after = victim._replace(evicted=BY_EVICTION), "v", "b", instance("w", 0, 4, priority=1)
    assert ever(*plan, *after) == findings


@pytest.mark.parametrize(("node", "whole"), [("npu", 21527), ("mlu", 24576)])
def test_another_vendors_card_is_overcommitted_or_left_idle(node, whole):
    first = served(other(node, "a", 12288))
    assert ever(*first, other(node, "b", whole - 12288)) == []
    assert ever(*first, other(node, "b", whole - 12287)) == ["overcommit"]
    # NVIDIA's empty cards are no room for it.
    assert at_rest(*first, other(node, "w", whole - 12287, bound=False)) == []
    assert at_rest(*first, other(node, "w", whole - 12288, bound=False)) == ["idle room"]


def test_an_eviction_of_another_vendors_pod_is_needless():
    victim = pod("v", 16000, "a")
    asker = other("npu", "w", 3072, bound=False, priority=1, victims=("v",))
    assert "needless eviction" in ever(victim, asker, victim._replace(evicted=BY_EVICTION))


def test_two_templates_on_one_ascend_card():
    needs = (Need("a", False, 1, 3072, 0), Need("b", False, 1, 6144, 0))
    waiting = Pod("p", needs, vendor=ASCEND)
    shares = tuple(((CARDS["npu"], need.memory, 0),) for need in needs)
    assert ever(waiting._replace(node="npu", shares=shares)) == ["wrong allocation"]
    assert at_rest(waiting) == []
    assert at_rest(waiting._replace(needs=needs[:1] * 2)) == ["idle room"]


def test_cambricons_plugin_must_find_just_the_new_pod():
    first, second = other("mlu", "a", 256), other("mlu", "b", 256)
    assert ever(*served(first), second) == []
    assert ever(first, second) == ["wrong hand-over"]
    assert ever(first._replace(unserved=False)) == ["wrong hand-over"]


def test_a_plugin_rejects_a_pod_for_what_was_written_or_for_a_race():
    bound = instance("a", 0, 1)
    for rejection, findings in (
        ("the MIG reservations do not match slot 0", ["wrong hand-over"]),
        ("the instance of terminating pod b is in use", []),
    ):
        assert ever(bound, bound._replace(phase="Failed", rejection=rejection)) == findings


def test_a_quota_counts_each_vendor_apart():
    hard = {"limits.nvidia.com/gpumem": "9k", "limits.cambricon.com/mlu.smlu.vmemory": "10"}
    quota = read_quota({"metadata": {"namespace": ""}, "spec": {"hard": hard}})
    start = quota, pod("gpu", 9000, "a"), other("npu", "npu", 12288)
    assert ever(*start, other("mlu", "a", 2560)) == []
    assert ever(*start, other("mlu", "a", 2816)) == ["over quota"]
    assert at_rest(*start, other("mlu", "w", 2560, bound=False)) == ["idle room"]
    assert at_rest(*start, other("mlu", "w", 2816, bound=False)) == []


def test_a_quota_charges_an_instance_at_its_own_size():
    assert ever(Quota("", 4864, 100), instance("a", 0, 1)) == []
    assert ever(Quota("", 4863, 100), instance("a", 0, 1)) == ["over quota"]


def test_a_queues_entry_counts_each_vendor_apart():
    start = Queue("q", ("",), 0, 0.6), pod("gpu", 9000, "a"), other("npu", "a", 12288)
    assert ever(*start, other("mlu", "b", 12288)) == []
    assert ever(*start, other("npu", "b", 3072)) == ["over limit"]
    assert at_rest(*start, other("mlu", "w", 12288, bound=False)) == ["idle room"]
    assert at_rest(*start, other("npu", "w", 3072, bound=False)) == []


def test_a_plan_is_excused_if_its_queue_filled_up_while_a_card_counted_for_nothing():
    queue, victim = Queue("q", ("",), 0, 1.5), pod("v", 16000, "a")
    asker = pod("w", 16000, priority=1, victims=("v",))
    evicted, late = victim._replace(evicted=BY_EVICTION), pod("late", 9000, "b")
    plan = queue, victim, other("npu", "x", 3072), asker, evicted, late, "v"
    assert "eviction in vain" in ever(*plan)
    assert "eviction in vain" not in ever(*plan[:-2], NODES["npu"]._replace(cards={}), *plan[-2:])
