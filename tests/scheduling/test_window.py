"""Pods that wait outside kube-scheduler."""

from dataclasses import replace

import pytest

from hami_operator.model.hosts import Hosts
from hami_operator.model.quotas import Quota
from hami_operator.model.refusals import Reason
from tests.scheduling.world import World, only

VOLUME = Hosts(unmodelled=("claim data",))


@pytest.fixture
def world():
    """Its two cards are taken, and its window is full of pods that can never run."""
    world = World(window=2)
    world.node("n1")
    world.node("n2")
    world.run("old", 2)
    world.create("hopeless", 2, cards=3)
    return world


def outside(world):
    return [pod.labels["app"] for pod in world.unbound if pod.outside]


def test_they_enter_in_their_turn_and_only_for_room_that_exists(world):
    for app, priority in (("second", 0), ("third", 0), ("first", 1)):
        world.create(app, outside=True, priority=priority, may_preempt=False)
        world.settle(5)
    assert len(outside(world)) == 3
    for pod, app in zip(world.running("old"), ("first", "second"), strict=True):
        world.remove(pod.uid)
        world.settle(0)
        assert world.running(app)
    assert outside(world) == ["third"]


def test_a_newcomer_does_not_pass_them(world):
    world.create("waiting", outside=True)
    world.settle(5)
    world.remove(world.running("old")[0].uid)
    world.create("new")
    world.attempt(), world.attempt(), world.attempt()
    world.settle(0)
    assert world.running("waiting")


def test_the_window_is_filled_as_it_empties(world):
    for app in ("a", "b", "c"):
        world.create(app, outside=True)
        world.settle(5)
    world.remove(next(pod for pod in world.unbound if not pod.outside).uid)
    world.settle(5)
    assert outside(world) == ["b", "c"]


def test_with_no_window_all_are_let_in():
    world = World(window=0)
    world.create("a", 300, outside=True)
    world.settle(10)
    assert not outside(world)


def test_they_say_why_they_wait_and_follow_the_cluster(world):
    world.create("large", 2, outside=True, memory=20000)
    world.create("lost", outside=True, hosts=only("n9"))
    world.create("few", 2, outside=True, minimum=3)
    world.settle(5)
    assert world.reasons("large") == {Reason.TOO_SMALL}
    assert world.reasons("lost") == {Reason.NO_HOST}
    assert world.reasons("few") == {Reason.GROUP_INCOMPLETE}
    world.node("n9", 0, gpuless=False)
    world.settle(30)
    assert world.reasons("lost") == {Reason.TOO_FEW_CARDS}


def test_one_that_can_preempt_does_so_but_not_before_it_is_inside(world):
    world.create("high", 3, outside=True, priority=1)
    world.settle()
    assert len(world.running("high")) == len(world.evicted) == 2
    assert outside(world) == ["high"]


@pytest.mark.parametrize("usable", [("n1",), ("n2",), ()])
def test_it_evicts_only_where_its_volumes_turn_out_to_allow(world, usable):
    world.unusable = lambda pod, node: bool(pod.hosts.unmodelled) and node not in usable
    world.create("high", outside=True, priority=1, hosts=VOLUME)
    world.settle(60)
    assert tuple(pod.node for pod in world.evicted) == usable
    assert len(world.running("high")) == len(usable)


def test_a_group_enters_together(world):
    world.create("team", 3, outside=True, minimum=2)
    world.settle(5)
    first, second = world.running("old")
    world.remove(first.uid)
    world.settle(5)
    assert len(outside(world)) == 3
    world.remove(second.uid)
    world.settle(0)
    assert len(world.running("team")) == 2


def test_they_survive_a_failover(world):
    world.create("waiting", outside=True)
    world.settle(5)
    world.fail_over()
    world.remove(world.running("old")[0].uid)
    world.settle(0)
    assert world.running("waiting")


def test_another_controllers_gate_is_waited_for(world):
    (pod,) = world.create("held", outside=True, gated=True)
    world.remove(world.running("old")[0].uid)
    world.settle(10)
    assert outside(world) == ["held"]
    assert not world.books.seats
    world.put(replace(pod, gated=False))
    world.settle(0)
    assert world.running("held")


def test_a_release_costs_the_same_however_many_wait(world):
    costs = []
    for count in (20, 2000):
        world.create("waiting", count, outside=True)
        world.settle(5)
        before = world.steps
        world.remove(world.bound[0].uid)
        world.settle(0)
        costs.append(world.steps - before)
    assert costs[1] <= costs[0]


def test_a_pod_outside_gets_its_drain_though_nothing_else_happens():
    world = World(window=1, patience=60)
    world.node("n1", 2)
    world.run("old", 2)
    world.create("hopeless", cards=3)
    world.settle(5)
    (pod,) = world.create("large", cards=2, outside=True)
    world.settle(70)
    assert world.books.waiting[pod.uid].refusal.reason is Reason.DRAINING


def test_a_new_leader_serves_them_in_their_turn_however_many_wait(world):
    world.create("later", 300, outside=True, may_preempt=False)
    world.create("first", outside=True, priority=1, may_preempt=False)
    world.settle(5)
    world.remove(world.running("old")[0].uid)
    world.fail_over()
    world.settle(0)
    assert world.running("first")
    assert outside(world).count("later") == 300


def test_they_stop_blaming_a_quota_that_has_been_raised(world):
    world.quota(Quota("default", "q", cards=2))
    world.create("waiting", outside=True)
    world.settle(5)
    assert world.reasons("waiting") == {Reason.QUOTA}
    world.quota(Quota("default", "q", cards=3))
    world.settle(30)
    assert world.reasons("waiting") == {Reason.MEMORY}


def test_they_do_not_blame_their_request_when_the_right_cards_lack_cpu():
    world = World(window=1)
    world.node("n1")
    world.node("large", 3)
    world.create("hopeless", cards=9)
    world.run("hog", cards=0, cpu=world.nodes["large"].cpu, on="large")
    world.create("hungry", outside=True, cards=3, cpu=1000)
    world.create("absurd", outside=True, cards=4, cpu=1000)
    world.create("pinned", outside=True, cards=3, cpu=1000, hosts=only("n1"))
    world.settle(5)
    assert world.reasons("absurd") == world.reasons("pinned") == {Reason.TOO_FEW_CARDS}
    assert world.reasons("hungry") == {Reason.HOSTS_RULED_OUT}


def test_they_stop_saying_that_room_is_kept_once_it_is_taken():
    world = World(window=1, patience=60)
    world.node("n1", 2)
    first, second = world.run("old", 2)
    world.create("large", cards=2)
    world.settle(70)
    world.remove(first.uid)
    world.create("late", outside=True)
    world.settle(5)
    assert world.reasons("late") == {Reason.KEPT}
    world.create("hopeless", cards=3)
    world.remove(second.uid)
    world.settle(40)
    assert world.running("large")
    assert world.reasons("late") == {Reason.MEMORY}
