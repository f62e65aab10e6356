"""A group that has a placement gets it, and starts whole."""

import pytest

from hami_operator.model.pods import Group
from hami_operator.model.quotas import Quota
from hami_operator.model.refusals import Reason
from tests.scheduling.world import only
from tests.values import card


def job(world, uid, count, minimum, **fields):
    return world.create(uid, count, group=Group("default", "g", minimum, uid, True), **fields)


def test_a_choosy_member_gets_the_node_that_another_would_have_taken(world):
    world.node("n1"), world.node("n2")
    world.create("g", minimum=2)
    world.create("g", memory=4000, hosts=only("n1"), minimum=2)
    world.settle(0)
    assert len(world.running("g")) == 2


def test_members_are_packed_onto_the_cards_in_the_one_way_that_works(world):
    world.node("n1", [card(0, memory=10000), card(1, memory=7000)])
    for size in (4000, 4000, 3000, 3000, 3000):
        world.create("g", memory=size, minimum=5)
    world.settle(0)
    assert len(world.running("g")) == 5


def test_the_smaller_members_make_the_minimum_when_the_larger_cannot(world):
    world.node("n1")
    world.create("g", 2, memory=12000, minimum=3)
    world.create("g", 3, memory=5000, minimum=3)
    world.settle(0)
    assert [pod.request.asks[0].memory for pod in world.running("g")] == [5000] * 3


@pytest.mark.parametrize("batches", [(3, 3), (1, 1, 2, 2), (2, 1, 1, 2), (3, 1, 0, 2)])
def test_the_second_job_with_one_label_waits_whole(world, batches):
    world.node("n1", 4)
    for at, count in enumerate(batches):
        job(world, ("first", "second")[at % 2], count, 3)
        world.settle(0)
    world.settle()
    assert (len(world.running("first")), len(world.running("second"))) == (3, 0)
    for pod in world.running("first")[:2]:
        world.remove(pod.uid)
    world.settle(0)
    assert len(world.running("second")) == 3


@pytest.mark.parametrize(("sizes", "minimum"), [((2, 2), 4), ((1, 1, 1), 2), ((3, 1), 3)])
def test_a_group_may_span_jobs(world, sizes, minimum):
    world.node("n1", 4)
    for at, count in enumerate(sizes):
        job(world, f"job{at}", count, minimum)
    world.settle(5)
    assert not world.unbound


def test_a_group_over_its_quota_is_told_so(world):
    world.node("n1", 4)
    world.quota(Quota("team", "q", 32000))
    world.create("g", 3, namespace="team", minimum=3)
    world.settle(0)
    assert world.reasons("g") == {Reason.QUOTA}
    world.quota(Quota("team", "q", 48000))
    world.settle(0)
    assert len(world.running("g")) == 3


def test_a_group_that_loses_a_member_while_gathering_lets_go(world):
    world.node("n1", 3)
    _, _, last = world.create("g", 3, minimum=3)
    world.unusable = lambda pod, node: pod.uid == last.uid
    world.settle(0)
    assert len(world.in_bind) == 2
    world.remove(last.uid)
    world.settle(0)
    assert not (world.in_bind or world.books.holds or world.books.seats)
    assert world.reasons("g") == {Reason.GROUP_INCOMPLETE}


def test_an_older_group_gets_freed_room_before_younger_pods(world):
    world.node("n1", 2)
    (holder,) = world.run("holder", cards=2)
    world.create("g", 2, minimum=2)
    world.settle(2)
    world.create("young", 2)
    world.settle(2)
    world.remove(holder.uid)
    world.settle(0)
    assert len(world.running("g")) == 2


def test_the_rest_of_a_partly_bound_group_is_seated_before_a_new_leader_serves(world):
    world.node("n1", 3)
    first, *others = world.run("g", 3, minimum=3)
    for pod in others:
        world.remove(pod.uid)
    world.create("rival", 2)
    world.create("g", 2, group=first.group)
    world.fail_over()
    world.settle(0)
    assert len(world.running("g")) == 3
