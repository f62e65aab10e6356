"""For whom, and when, pods are moved unasked."""

from tests.scheduling.test_moves import scatter


def test_nobody_is_moved_for_an_idle_pods_replacement(world):
    scatter(world)
    world.create("again", cards=2, meek=True)
    world.settle()
    assert not world.evicted
