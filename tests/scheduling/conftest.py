from itertools import count

import pytest

from tests import values
from tests.scheduling.world import World


@pytest.fixture
def world():
    return World()


@pytest.fixture
def paid(world):
    """A pod that waits for its victim on n1."""
    world.node("n1")
    (victim,) = world.run("victim")
    world.stuck.add(victim.uid)
    (pod,) = world.create("paid", priority=5)
    world.settle(0)
    assert world.books.reservations[pod.uid].paid
    return world.books.seats[pod.uid].charge


@pytest.fixture(autouse=True)
def _same_uids(monkeypatch):
    """UIDs break ties, so a seeded run would depend on the tests before it."""
    monkeypatch.setattr(values, "_serial", count(1_000_000))
