"""For whom, and when, pods are moved unasked."""

import pytest

from tests.scheduling.test_moves import AGREES, scatter
from tests.scheduling.world import World, only


def test_nobody_is_moved_for_an_idle_pods_replacement(world):
    scatter(world)
    world.create("again", cards=2, meek=True)
    world.settle()
    assert not world.evicted


def wait_and_find_room(world, times, cards):
    """On a node of its own, which then goes. That is noticed only while some pod waits."""
    for _ in range(times):
        world.node("spare", cards)
        (blocker,) = world.run("blocker", on="spare", cards=cards)
        (lucky,) = world.create("lucky", cards=cards, hosts=only("spare"))
        world.settle(8)
        world.remove(blocker.uid)
        world.create("bystander", cards=9)
        world.settle(8)
        assert world.running("lucky")
        world.remove(lucky.uid)
    world.ledger.lose_node(world.nodes.pop("spare").name)


@pytest.mark.parametrize(
    ("times", "lucky", "cards", "pause", "waits"),
    [
        pytest.param(2, 1, 1, 0, True, id="its like have found room"),
        pytest.param(1, 1, 1, 0, False, id="only one has"),
        pytest.param(2, 1, 1, 4 * 3600, False, id="long ago"),
        pytest.param(2, 2, 1, 0, False, id="other pods have"),
        pytest.param(2, 2, 2, 0, False, id="it takes a whole node"),
    ],
)
def test_a_small_pod_waits_longer_where_room_comes_by_itself(times, lucky, cards, pause, waits):
    world = World(patience=30)
    scatter(world)
    if cards == 1:
        for name in ("n1", "n2"):
            world.run("firm", on=name, memory=13000)
    wait_and_find_room(world, times, lucky)
    world.tick(pause)
    world.create("next", cards=cards)
    world.settle(20)
    assert bool(world.running("next")) != waits
    world.settle(90)
    assert world.running("next")


@pytest.mark.parametrize(("in_the_way", "seconds"), [(1, 10), (3, 10), (4, 310)])
def test_a_plan_may_have_more_moves_the_longer_its_pod_has_waited(in_the_way, seconds):
    world = World(patience=0)
    for name in ("n1", "n2"):
        world.node(name, 8)
        world.deploy(f"on-{name}", in_the_way, on=name, memory=1000, consent=AGREES)
    world.create("large", cards=8)
    world.settle(seconds - 10)
    assert not world.evicted
    world.settle(20)
    assert len(world.evicted) == in_the_way
    assert world.running("large")
