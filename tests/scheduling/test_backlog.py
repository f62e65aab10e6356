"""Pods that preempt by the hundred are planned for a few at a time, and still in their turn."""

from hami_operator.scheduling.backlog import MOST_UNSURE, SLOW_SECONDS
from hami_operator.scheduling.precedence import unsure_plans
from tests.scheduling.world import only

MANY = MOST_UNSURE + 8


def full(world, cards):
    for number in range(cards // 8):
        world.node(f"n{number}", 8)
    world.run("low", cards)


def plan(world):
    while world.queue:
        world.attempt()
    while world.scheduler.is_busy:
        world.step()


def plan_without_dry_runs(world):
    plan(world)
    world.due.clear()


def test_unlike_pods_count_too(world):
    full(world, MANY)
    for number in range(MANY):
        world.create("high", memory=9000 + number, priority=9)
    plan_without_dry_runs(world)
    assert len(unsure_plans(world.books)) == MOST_UNSURE


def test_younger_pods_of_another_namespace_do_not_pass_those_that_are_held_up(world):
    full(world, MANY)
    world.create("old", MANY, priority=9, namespace="a")
    world.now += 1
    world.create("young", MANY - 2, priority=9, namespace="b")
    world.create("young", 2, minimum=2, priority=9, namespace="b")
    while world.queue:
        world.attempt()
    world.settle()
    assert (len(world.running("old")), len(world.evicted)) == (MANY, MANY)


def test_slow_dry_runs_in_one_namespace_hold_up_another_only_briefly(world):
    full(world, MANY)
    world.create("slow", MANY, priority=9, namespace="a")
    world.now += 1
    world.create("other", priority=9, namespace="b")
    plan_without_dry_runs(world)
    world.settle(SLOW_SECONDS + 4)
    assert (len(world.running("other")), len(world.evicted)) == (1, 1)


def test_refused_dry_runs_in_one_namespace_hold_up_another_only_briefly(world):
    """Each refusal comes within the limit, and makes way for a new plan."""
    full(world, 4 * MANY)
    world.node("own")
    world.unevictable |= set(world.pods)
    world.run("victim")
    world.create("refused", MANY, priority=9, namespace="a", hosts=only(*list(world.nodes)[:-1]))
    world.now += 1
    (other,) = world.create("other", priority=9, namespace="b", hosts=only("own"))
    for _ in range(SLOW_SECONDS + 1):
        while world.due:
            world.carry_out()
        world.tick(1)
        plan(world)
    assert other.uid in world.books.reservations


def test_a_group_that_is_held_up_still_has_its_turn_at_free_room(world):
    full(world, MANY)
    crowded = only(*world.nodes)
    world.node("free", 2)
    ending = world.run("ending", 2, priority=50)
    world.create("group", 2, minimum=2, priority=5, namespace="b", hosts=only("free"))
    world.create("small", 2, namespace="c", hosts=only("free"))
    world.settle(10)
    world.create("burst", MANY, priority=9, namespace="a", hosts=crowded)
    for pod in ending:
        world.remove(pod.uid)
    plan(world)
    assert {seat.pod.labels["app"] for seat in world.books.kept["free"].values()} == {"group"}
