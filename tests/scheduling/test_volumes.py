"""Reclaims and drains for pods with volumes, on nodes of which kube-scheduler says nothing."""

import pytest

from hami_operator.model.hosts import Hosts
from hami_operator.model.selectors import Requirement
from hami_operator.scheduling import effects
from hami_operator.scheduling.volumes import READ_PER_SECOND
from tests.scheduling.world import ZONE, World, entry

VOLUME = Hosts(unmodelled=("claim data",))


@pytest.fixture
def world():
    """A borrower has every card and all the CPU, in zones a, b and c."""
    world = World(patience=60)
    world.gpu_queue("owner", entry(2))
    world.gpu_queue("borrower")
    for zone in "abc":
        world.node(zone, zone=zone, cpu=4000)
    world.run("loan", 3, namespace="borrower", cpu=4000)
    return world


def keep_volumes_in(world, zones):
    """None stands for a missing claim."""
    world.unusable = lambda pod, node: bool(pod.hosts.unmodelled) and node not in (zones or "")
    world.reach = lambda pod: zones and (((Requirement(ZONE, "In", tuple(zones)),),),)


def train(world, namespace="owner", **fields):
    return world.create("train", namespace=namespace, cpu=1000, **{"hosts": VOLUME} | fields)


def evicted_from(world):
    return "".join(sorted(pod.node for pod in world.evicted))


@pytest.mark.parametrize("outside", [False, True])
@pytest.mark.parametrize("zone", ["a", "b", "c", "z", None])
def test_it_reclaims_only_where_its_volume_is(world, zone, outside):
    keep_volumes_in(world, zone)
    train(world, outside=outside)
    world.settle(50)
    expected = zone if zone in world.nodes else ""
    assert evicted_from(world) == "".join(pod.node for pod in world.running("train")) == expected
    assert not world.books.seats


def test_a_group_reclaims_where_its_volume_is(world):
    keep_volumes_in(world, "ac")
    train(world, count=2, minimum=2)
    world.settle(50)
    assert evicted_from(world) == "ac"
    assert len(world.running("train")) == 2


def test_a_claim_that_comes_later_is_noticed_by_a_later_leader_too(world):
    keep_volumes_in(world, None)
    train(world)
    world.settle(600)
    world.fail_over()
    world.settle(600)
    keep_volumes_in(world, "b")
    world.settle(200)
    assert evicted_from(world) == "b"


@pytest.mark.parametrize(("then", "evicted"), [(None, ""), ("c", "c")])
def test_the_claim_is_read_again_before_anyone_is_evicted(world, then, evicted):
    keep_volumes_in(world, "a")
    train(world)
    world.settle(1)
    assert world.reads
    assert not world.evicted
    keep_volumes_in(world, then)
    world.settle(50)
    assert evicted_from(world) == evicted


def test_a_place_is_drained_where_its_volume_is_and_follows_it(world):
    keep_volumes_in(world, "b")
    train(world, "default")
    world.settle(50)
    assert not world.reads
    for zone in "bc":
        keep_volumes_in(world, zone)
        world.settle(40)
        assert list(world.books.kept) == [zone]
    world.create("loan", namespace="borrower", cpu=4000)
    world.remove(next(pod.uid for pod in world.bound if pod.node == "c"))
    world.settle()
    assert world.running("train")
    assert not world.evicted


def test_pods_that_share_a_claim_are_read_as_one(world):
    keep_volumes_in(world, "z")
    train(world, count=50)
    world.settle(8)
    assert len(world.reads) == 1


def test_ten_thousand_claims_are_read_a_few_at_a_time_and_a_reclaimers_first(world):
    for number in range(10_000):
        train(world, "default", hosts=Hosts(unmodelled=(f"claim {number}",)), refused=True)
    world.queue.clear()
    world.now += 60
    for _ in range(50):
        world.tick(0.5)
        world.drain()
    assert 0 < len(world.reads) <= 25 * READ_PER_SECOND
    keep_volumes_in(world, "b")
    train(world)
    world.settle(15)
    assert world.running("train")


def test_nothing_more_is_asked_while_a_call_is_under_way(world):
    train(world, refused=True)
    asked = []
    for _ in range(100):
        world.tick(1)
        while world.scheduler.is_busy:
            world.scheduler.step(world.now)
        asked += (e for e in world.scheduler.effects() if isinstance(e, effects.ReadVolumes))
    assert len(asked) == 1
