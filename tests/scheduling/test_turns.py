"""Whose turn it is, who is a victim, and how long room is kept."""

from dataclasses import replace

import pytest

from hami_operator.model.quotas import Quota
from hami_operator.model.refusals import Reason
from hami_operator.scheduling import effects, rounds
from tests.scheduling.world import apart


def until_due(world, kind):
    """Stop just before such an effect is carried out."""
    for _ in range(1000):
        if any(isinstance(effect, kind) for effect in world.due):
            return
        world.attempt()
        world.step()
    pytest.fail(f"no {kind.__name__} came due")


@pytest.mark.parametrize("hasty", [False, True])
def test_equal_pods_get_a_card_oldest_first(world, hasty):
    """A hasty newcomer reaches the filter before the release has been looked at."""
    world.node("n1")
    queue = world.run("a")
    for _ in range(6):
        queue += world.create("a")
        world.settle(0)
    for _ in range(8):
        world.remove(queue.pop(0).uid)
        queue += world.create("a")
        if hasty:
            world.attempt()
        world.settle(1)
        assert [pod.uid for pod in world.bound] == [queue[0].uid]


def test_only_those_that_fit_are_woken(world):
    world.node("n1")
    (holder,) = world.run("holder")
    world.create("huge", memory=20000)
    first, _ = world.create("next", 2, memory=9000)
    world.settle()
    world.remove(holder.uid)
    world.settle()
    assert world.wakes == {first.uid: 1}


def test_a_victim_that_never_leaves_is_given_up_for_another(world):
    world.node("n1"), world.node("n2")
    world.run("low", 2)
    world.create("high", priority=9)
    world.settle(0)
    world.stuck.add(world.evicted[0].uid)
    world.settle(30)
    assert (len(world.evicted), world.reasons("high")) == (1, {Reason.PREEMPTING})
    world.settle(10)
    assert (len(world.evicted), len(world.running("high"))) == (2, 1)


@pytest.mark.parametrize("minimum", [0, 2])
@pytest.mark.parametrize("quota", [None, 32000])
def test_replacements_take_the_room_of_their_predecessors(world, minimum, quota):
    world.node("n1", 2), world.node("n2", 2)
    old = world.run("old", 2, priority=9, namespace="team", on="n2")
    world.run("low", 2)
    world.quota(Quota("team", "q", quota))
    for pod in old:
        world.terminate(pod.uid, grace=20)
    world.create("new", 2, priority=9, namespace="team", minimum=minimum)
    world.settle(25)
    assert (world.evicted, len(world.running("new"))) == ([], 2)


@pytest.mark.parametrize(
    ("state", "frees_unready", "evictions"),
    [({"ready": False}, True, 1), ({"ready": False}, False, 0), ({}, True, 0)],
)
def test_a_budget_protects_whom_the_eviction_api_protects(world, state, frees_unready, evictions):
    world.node("n1")
    world.run("web", **state)
    world.budget("web", 0, frees_unready=frees_unready)
    world.create("high", priority=9)
    world.settle()
    assert (len(world.evicted), len(world.books.shielded)) == (evictions, 0)


def test_a_budget_that_is_used_up_still_frees_unready_pods(world):
    world.node("n1")
    world.run("web")
    world.budget("web", 1, frees_unready=True)
    world.create("high", priority=9)
    world.settle()
    world.node("n2")
    world.run("web", ready=False)
    world.create("higher", priority=9)
    world.settle()
    assert len(world.evicted) == 2


def test_several_preemptors_share_one_budget_and_use_what_it_gains(world):
    world.node("n1", 3)
    world.run("web", 3)
    world.budget("web", 1)
    world.create("high", 3, priority=9)
    world.settle()
    assert (len(world.evicted), len(world.books.shielded)) == (1, 0)
    world.budget("web", 2)
    world.settle()
    assert len(world.running("high")) == 3


def test_a_pod_on_a_lost_node_keeps_its_cards_and_gives_back_its_quota(world):
    world.node("n1"), world.node("n2")
    world.quota(Quota("team", "q", 16000))
    (lost,) = world.run("a", namespace="team")
    world.stuck.add(lost.uid)
    world.terminate(lost.uid, grace=10)
    world.create("a", namespace="team")
    world.settle(19)
    assert world.reasons("a") == {Reason.QUOTA}
    world.settle(2)
    world.put(replace(world.pods[lost.uid], ready=False))
    world.create("other")
    world.settle()
    assert [pod.node for pod in world.running("a")] == ["n2"]
    assert world.reasons("other") == {Reason.MEMORY}
    assert [amount.memory for amount in world.books.spent["team"].values()] == [16000]


@pytest.mark.parametrize("minimum", [0, 2])
def test_room_that_appears_between_a_plan_and_its_evictions_spares_everyone(world, minimum):
    world.node("n1", 2)
    world.run("low", 2)
    world.create("high", 2, priority=9, minimum=minimum)
    until_due(world, effects.Prepare)
    world.node("n2", 2)
    world.settle()
    assert (world.evicted, len(world.running("high"))) == ([], 2)


@pytest.mark.parametrize("when", [effects.Prepare, effects.Evict])
def test_a_refused_eviction_clears_the_claim_and_is_tried_again_later(world, when):
    world.node("n1")
    (low,) = world.run("low")
    world.create("high", priority=9)
    until_due(world, effects.Prepare)
    if when is effects.Evict:
        world.carry_out()
        until_due(world, effects.Evict)
        assert world.claims
    world.unevictable.add(low.uid)
    world.settle(5)
    assert not (world.claims or world.books.seats or world.books.departing)
    world.unevictable.clear()
    world.settle(40)
    assert world.running("high")


def test_a_deleted_preemptor_evicts_nobody(world):
    world.node("n1")
    world.run("low")
    (high,) = world.create("high", priority=9)
    until_due(world, effects.Prepare)
    world.remove(high.uid)
    world.settle()
    assert not (world.evicted or world.books.departing or world.books.reservations)


def test_a_pod_that_cannot_be_woken_keeps_its_place_and_holds_up_nobody(world):
    world.node("n1")
    (holder,) = world.run("holder")
    deaf, other = world.create("a", 2)
    world.settle()
    world.unwakeable.add(deaf.uid)
    world.remove(holder.uid)
    world.settle(7)
    assert [pod.uid for pod in world.bound] == [other.uid]
    world.unwakeable.clear()
    world.remove(other.uid)
    world.settle()
    assert [pod.uid for pod in world.bound] == [deaf.uid]


@pytest.mark.parametrize("minimum", [0, 2])
def test_a_new_leader_keeps_a_preemptors_room_and_evicts_no_more(world, minimum):
    world.node("n1", 4)
    world.run("low", 4)
    world.create("high", 2, priority=9, minimum=minimum)
    world.settle(0)
    world.remove(world.evicted[0].uid)
    world.create("rival", priority=9, may_preempt=False)
    world.queue.clear()
    world.fail_over()
    world.queue.reverse()
    world.settle()
    assert (len(world.evicted), len(world.running("high"))) == (2, 2)


def test_a_preemptor_that_cannot_be_bound_evicts_less_and_less_often(world):
    world.node("n1")
    world.run("low")
    world.replaces = lambda pod: True
    (high,) = world.create("high", priority=9)
    world.unbindable.add(high.uid)
    world.settle(900)
    assert len(world.evicted) == 2


def test_a_preemptor_whose_cpu_another_scheduler_takes_does_not_evict_again_at_once(world):
    world.node("n1", cpu=4000)
    world.run("low", 2, cards=0, cpu=2000)
    world.create("high", cpu=4000, priority=9)
    world.settle(0)
    world.remove((first := world.evicted[0]).uid)
    world.put(replace(first, uid="replacement", ours=False))
    world.settle(50)
    assert len(world.evicted) == 2


def test_an_eviction_that_never_shows_is_given_up(world):
    world.node("n1"), world.node("n2")
    world.run("low", 2)
    world.create("high", priority=9)
    until_due(world, effects.Prepare)
    world.carry_out()
    until_due(world, effects.Evict)
    world.due.clear()
    world.settle(100)
    assert (len(world.running("high")), len(world.books.departing)) == (1, 0)


def test_a_quota_that_is_raised_during_a_long_search_is_not_missed(world, monkeypatch):
    monkeypatch.setattr(rounds, "HEAD_START", 1)
    for number in range(6):
        world.node(f"n{number}")
    world.run("low", 6)
    world.quota(Quota("team", "q", 0))
    world.create("high", priority=9, namespace="team")
    world.attempt()
    for _ in range(6):
        world.step()
    world.quota(Quota("team", "q", 16000))
    world.settle()
    assert world.running("high")


def test_a_new_rule_parts_the_pods_of_one_line(world):
    world.node("n1")
    (holder,) = world.run("holder")
    world.create("a"), world.create("b")
    world.settle()
    world.run("picky", cards=0, hosts=apart("a"))
    world.remove(holder.uid)
    world.settle(0)
    assert world.running("b")


def test_a_quota_on_cards_holds_pods_back_until_one_ends(world):
    world.node("n1", 8)
    world.quota(Quota("team", "q", cards=2))
    world.create("job", 8, namespace="team")
    world.settle(25)
    first, _ = world.running("job")
    world.terminate(first.uid, grace=0)
    world.settle(25)
    assert len(world.running("job")) == 2
    assert first.uid not in {pod.uid for pod in world.running("job")}
