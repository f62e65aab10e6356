"""A group that has a placement gets it, and starts whole."""

from dataclasses import replace

import pytest

from hami_operator.model.hosts import Hosts
from hami_operator.model.pods import Group
from hami_operator.model.quotas import Quota
from hami_operator.model.refusals import Reason
from hami_operator.scheduling import effects
from tests.scheduling.world import HOST, near, only, spread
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


def gathering(world, inside):
    """A group of three, of which some are inside bind and the others are on their way."""
    world.node("n1", 3)
    members = world.create("g", 3, minimum=3)
    while len(world.arriving) < 3:
        world.step(), world.attempt(), world.carry_out()
    for _ in range(inside):
        world.arrive()
    return members


def test_a_member_deleted_inside_bind_does_not_count_towards_the_minimum(world):
    gathering(world, 2)
    world.remove(min(world.in_bind))
    world.arrive()
    world.settle(0)
    assert not (world.bound or world.in_bind)


def test_the_binds_of_a_deleted_group_end(world):
    for member in gathering(world, 2):
        world.remove(member.uid)
    world.settle(0)
    assert not (world.in_bind or world.books.reservations)


def test_a_member_that_leaves_its_group_while_it_gathers_does_no_harm(world):
    members = gathering(world, 0)
    world.arriving.clear(), world.assumed.clear()
    for member in members:
        world.scheduler.filter(world.put(replace(member, group=None)), ["n1"], world.now)
    world.settle(30)
    assert len(world.bound) == 3


def test_a_high_run_preempts_although_a_low_one_has_its_label(world):
    world.node("n1", 2)
    world.run("web", 2)
    world.budget("web", 0)
    job(world, "low", 2, 2), world.settle()
    job(world, "high", 2, 2, priority=9), world.settle()
    world.budget("web", 2)
    world.settle()
    assert len(world.running("high")) == 2


def test_the_second_run_of_a_group_with_two_jobs_waits_whole(world):
    world.node("n1", 6)
    for run in "12":
        job(world, f"launcher{run}", 1, 4), job(world, f"workers{run}", 3, 4)
        world.settle(10)
    assert len(world.bound) == 4


def test_an_evicted_group_does_not_start_again_in_part(world):
    world.node("n1", 4)
    members = world.run("g", 3, minimum=3)
    world.create("high", cards=2, priority=9)
    while not any(world.books.departing.get("n1", {}).get(each.uid) == "" for each in members):
        world.attempt(), world.carry_out(), world.step()
    world.due.clear()
    for member in members[:2]:
        world.remove(member.uid)
    world.create("g", 2, group=members[0].group)
    world.settle(0)
    assert [pod.uid for pod in world.running("g")] == [members[2].uid]


def test_workers_preempt_where_their_launcher_can_use_the_volume_that_they_share(world):
    world.node("n1", 2, "x"), world.node("n2", 2, "y")
    world.run("low", 4)
    world.unusable = lambda pod, node: pod.hosts.unmodelled and node != "n2"
    volume = ("claim data",)
    seeking = near("launcher")._replace(unmodelled=volume)
    workers = world.create("worker", 2, hosts=seeking, minimum=3, priority=9)
    world.create(
        "launcher", cards=0, hosts=Hosts(unmodelled=volume), group=workers[0].group, priority=9
    )
    world.settle()
    assert [pod.node for pod in world.running("worker")] == ["n2", "n2"]


def test_a_member_that_takes_the_seat_of_its_twin_is_not_kept_out_by_that_seat(world):
    """With queues, and another party's seat on the node, all seats there are looked at."""
    world.node("n1", 2)
    world.node("n2", 2)
    world.gpu_queue("other", namespaces=("other",))
    world.create("spread", 2, minimum=2, hosts=spread("spread", HOST))
    world.create("pair", 2, minimum=2, namespace="other")
    for uid in world.queue:
        world.scheduler.filter(world.pods[uid], ["n1", "n2"], world.now)
    while world.scheduler.is_busy:
        world.step()
    second = world.books.reservations["default/spread/"].members[1]
    assert world.scheduler.filter(world.pods[second], ["n1", "n2"], world.now).nodes


def test_a_job_that_finds_no_room_has_its_succeeded_members_counted(world):
    world.node("n1")
    group = Group("default", "job", 2, "owner", True)
    world.create("job", 2, group=group)
    world.attempt()
    while world.scheduler.is_busy:
        world.step()
    assert effects.CountFinished(group) in world.due
    world.ledger.count_finished(group.key, {group: 2})
    world.settle()
    assert len(world.running("job")) == 1


def test_a_high_pod_that_must_be_near_a_group_lets_it_start(world):
    """A plan on the seat of one member would count on the other, and so undo both."""
    world.node("n1", 3, cpu=8000)
    world.run("low", cards=2, cpu=1000, priority=1)
    world.create("guest", cpu=3000, priority=3, hosts=near("group"), refused=True)
    for cards in (0, 1):
        fields = {"minimum": 2, "priority": 1, "hosts": near("group", HOST)}
        world.create("group", cards=cards, cpu=3000, **fields)
    world.settle(0)
    assert (len(world.running("group")), world.evicted) == (2, [])
    assert max(world.wakes.values()) <= 2  # For its seat and for its turn, in one gathering.


def test_a_high_group_does_not_wait_for_a_low_one_that_its_rule_merely_counts(world):
    world.node("n1", 2)
    for name, priority in (("low", 1), ("high", 5)):
        group = Group("default", name, 2)
        world.create("team", 2, group=group, priority=priority, hosts=spread("team"))
        world.attempt(), world.attempt()
        while world.scheduler.is_busy:
            world.step()
    world.settle(60)
    assert ([pod.priority for pod in world.running("team")], world.evicted) == ([5, 5], [])


def test_no_member_goes_ahead_of_one_that_seeks_a_pod_outside_the_group(world):
    world.node("n1", 3)
    (peer,) = world.run("peer")
    for cards in (2, 0):
        world.create("group", cards=cards, minimum=2, hosts=near("peer"))
    while not world.assumed:
        world.attempt()
        while world.scheduler.is_busy:
            world.step()
        while world.due:
            world.carry_out()
    world.remove(peer.uid)
    world.settle(60)
    assert not world.running("group")
