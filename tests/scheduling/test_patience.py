"""Room for pods that smaller ones keep passing."""

from dataclasses import replace

import pytest

from hami_operator.model.quotas import Quota
from hami_operator.model.refusals import Reason
from hami_operator.model.reservations import Drain
from hami_operator.model.selectors import Taint
from tests.scheduling.world import World, entry, near, only


@pytest.fixture
def world():
    world = World(patience=60)
    world.node("n1", 4, cpu=8000)
    world.node("n2", 4, cpu=8000)
    return world


def churn(world, rounds, seconds=10, **fields):
    """Every so often the oldest small pod ends, and another is submitted."""
    for _ in range(rounds):
        world.create("small", **fields)
        world.settle(seconds)
        for pod in sorted(world.running("small"), key=lambda pod: pod.bound_at)[:1]:
            world.remove(pod.uid)
        world.settle(0)


def drained(world):
    books = world.books
    drains = (each for each in books.reservations.values() if isinstance(each, Drain))
    return sorted(seat.node for drain in drains for seat in books.seats_of(drain))


@pytest.mark.parametrize(
    "large",
    [
        {"cards": 4},
        {"cards": 4, "may_preempt": False, "priority": 5},
        {"cards": 4, "cpu": 8000},
        {"cards": 4, "outside": True},
        {"count": 3, "cards": 2, "minimum": 3},
    ],
)
def test_a_large_party_starts_though_small_pods_keep_coming(world, large):
    world.run("small", 8, cpu=1000)
    pods = world.create("large", **large)
    churn(world, 4, cpu=1000)
    assert not drained(world)
    churn(world, 3, cpu=1000)
    assert world.reasons("large") == {Reason.DRAINING}
    churn(world, 8, cpu=1000)
    assert len(world.running("large")) == len(pods)
    assert not world.evicted


def test_without_patience_it_starves():
    world = World(patience=0)
    world.node("n1", 4)
    world.run("small", 4)
    world.create("large", cards=4)
    churn(world, 60)
    assert not world.running("large")


def test_a_quota_is_gathered_too(world):
    world.quota(Quota("default", "q", cards=4))
    world.run("small", 4)
    world.create("large", cards=4)
    churn(world, 14)
    assert world.running("large")


def test_the_pod_that_has_waited_longest_goes_first_and_one_place_is_kept_at_a_time(world):
    world.run("small", 8)
    world.create("first", cards=4)
    world.settle(5)
    world.create("second", cards=3)
    world.settle(100)
    assert len(drained(world)) == 1
    assert world.reasons("first") == {Reason.DRAINING}


def test_a_place_with_jobs_is_preferred_to_an_emptier_one_with_a_service(world):
    world.run("web", on="n1", lasting=True)
    world.run("job", 4, on="n2")
    world.create("large", cards=4)
    world.settle(70)
    assert drained(world) == ["n2"]


def test_a_place_that_services_never_leave_is_given_up_for_ever_longer(world):
    world.run("web", on="n1", lasting=True)
    world.run("web", on="n2", lasting=True)
    world.create("large", cards=4)
    kept = []
    for _ in range(720):
        world.settle(10)
        kept.append(bool(drained(world)))
    assert any(kept[:10])
    assert sum(kept[360:]) < 36
    world.create("small", 6)
    world.settle(130)
    assert len(world.running("small")) == 6


def test_jobs_of_any_length_are_outlasted(world):
    world.run("web", 4, on="n2", lasting=True, priority=9)
    (long,) = world.run("job", on="n1")
    world.create("large", cards=4, hosts=only("n1"))
    kept = []
    for _ in range(600):
        world.settle(30)
        kept.append(bool(drained(world)))
    assert not all(kept[3:60])
    assert sum(kept[300:]) > 240
    world.remove(long.uid)
    world.settle()
    assert world.running("large")


def test_the_place_survives_a_failover(world):
    world.run("small", 8)
    world.create("large", cards=4)
    churn(world, 10)
    (node,) = drained(world)
    before = sum(pod.node == node for pod in world.bound)
    world.fail_over()
    world.create("small", 4)
    world.settle(10)
    assert drained(world) == [node]
    assert sum(pod.node == node for pod in world.bound) == before < 4


def test_a_deleted_pod_gives_its_place_back(world):
    world.run("job", on="n1")
    world.run("job", on="n2")
    (large,) = world.create("large", cards=4)
    world.settle(70)
    world.create("small", 6)
    world.settle(5)
    assert len(world.running("small")) == 3
    world.remove(large.uid)
    world.settle(0)
    assert len(world.running("small")) == 6


@pytest.mark.parametrize("better", [{"priority": 1}, {"namespace": "a"}])
def test_a_higher_priority_or_a_guarantee_takes_the_place_but_only_as_a_last_resort(world, better):
    world.gpu_queue("a", entry(4))
    world.run("job", on="n1", priority=1)
    world.run("job", on="n2", priority=1)
    world.create("large", cards=4)
    world.settle(70)
    (node,) = drained(world)
    assert node not in {pod.node for pod in world.run("better", 3, **better)}
    assert world.run("better", **better)[0].node == node


def test_a_pod_that_fits_no_node_keeps_nothing_and_hides_no_other(world):
    world.run("small", 8)
    world.create("huge", cards=5)
    world.create("heavy", cpu=9000)
    world.settle(5)
    world.create("large", cards=4)
    world.settle(70)
    assert world.reasons("large") == {Reason.DRAINING}
    assert len(drained(world)) == 1


def test_a_pod_that_only_succeeds_another_does_not_stop_the_next_from_draining(world):
    world.run("running", cards=4, on="n1")
    world.run("small", 4)
    world.create("large", 2, cards=4)
    world.settle(140)
    assert drained(world) == ["n1", "n2"]


def test_gathered_room_passes_to_the_next_in_line_when_its_pod_starts_elsewhere(world):
    services = world.run("web", 4, on="n1", lasting=True)
    jobs = world.run("job", 4, on="n2")
    world.create("large", 2, cards=4)
    world.settle(70)
    for pod in jobs[:3]:
        world.remove(pod.uid)
    world.create("small", 3)
    world.settle(5)
    for pod in services:
        world.remove(pod.uid)
    world.settle(5)
    assert len(world.running("large")) == 1
    assert not world.running("small")


def test_a_pod_that_only_a_drain_keeps_out_is_told_so(world):
    world.run("small", 4, on="n2", lasting=True)
    world.run("small", 3)
    world.create("large", cards=4)
    world.settle(70)
    world.create("late")
    world.settle(5)
    assert world.reasons("late") == {Reason.KEPT}


def test_gathered_room_is_not_lost_because_a_higher_priority_has_taken_some(world):
    world.run("web", 4, on="n2", lasting=True, priority=1)
    jobs = world.run("job", 2)
    world.create("large", cards=4)
    world.settle(70)
    (urgent,) = world.run("urgent", priority=1)
    world.create("small", 3)
    world.settle(5)
    for pod in (*jobs, urgent):
        world.remove(pod.uid)
        world.settle(5)
    assert world.running("large")


@pytest.mark.parametrize("bound", ["queue", "quota"])
def test_no_room_is_kept_for_a_pod_that_a_new_limit_rules_out(world, bound):
    world.run("web", 4, on="n2", lasting=True)
    world.run("job")
    world.create("large", cards=4, namespace="a")
    world.settle(70)
    world.create("small")
    world.settle(5)
    assert not world.running("small")
    if bound == "queue":
        world.gpu_queue("a", entry(limit=2))
    else:
        world.quota(Quota("a", "q", cards=2))
    world.settle(10)
    assert world.running("small")


def test_a_drain_gives_way_to_a_guarantee_once_its_own_is_used_up(world):
    world.gpu_queue("a", entry(4))
    world.gpu_queue("b", entry(1))
    other, *_ = world.run("web", 4, on="n2", lasting=True)
    world.run("job")
    world.create("large", cards=4, namespace="a")
    world.settle(70)
    world.remove(other.uid)
    world.run("later", namespace="a")
    world.create("sure", namespace="b", may_preempt=False)
    world.settle(10)
    assert world.running("sure")


def test_a_leader_without_patience_ends_the_drains_that_it_finds(world):
    world.run("small", 8)
    world.create("large", cards=4)
    world.settle(70)
    world.tuning = world.tuning._replace(patience=0)
    world.fail_over()
    world.settle(0)
    assert not drained(world)
    assert not world.claims


@pytest.mark.parametrize("outside", [False, True])
def test_it_starves_no_less_where_only_useless_nodes_have_its_cpu(outside):
    world = World(patience=60, window=1)
    world.node("n1", 4, cpu=8000)
    world.node("plain", 0, gpuless=True)
    world.run("small", 4, cpu=1000)
    world.create("hopeless", cards=9)
    world.create("large", cards=4, cpu=8000, outside=outside)
    churn(world, 12, cpu=1000)
    assert world.running("large")


@pytest.mark.parametrize(
    "mishap",
    [
        lambda node: replace(node, taints=(Taint("cordoned", "", "NoSchedule"),)),
        lambda node: replace(node, cards=node.cards[1:]),
    ],
    ids=["cordoned", "a card is lost"],
)
def test_a_drain_leaves_a_node_that_could_no_longer_take_its_pod(world, mishap):
    world.run("small", 8)
    (big,) = world.create("big", cards=4)
    world.settle(70)
    first = world.books.seats[big.uid].charge.node
    world.put_node(mishap(world.nodes[first]))
    world.settle(0)
    assert world.books.seats[big.uid].charge.node != first


def test_a_drain_does_not_wait_for_a_daemon_to_end(world):
    world.run("daemon", on="n1", daemon=True)
    world.run("small", 4, on="n2")
    (big,) = world.create("big", cards=4)
    world.settle(70)
    assert world.books.seats[big.uid].charge.node == "n2"


def test_no_pod_plans_to_be_near_a_seat_that_is_being_drained(world):
    """Its plan would fail each check, and be made again without end."""
    world.run("small", 3, on="n1")
    world.run("small", 3, on="n2")
    world.create("large", cards=4, priority=1, may_preempt=False)
    world.settle(70)
    assert drained(world)
    (follower,) = world.create("follower", cards=0, priority=1, hosts=near("large"), refused=True)
    world.settle(10)
    assert follower.uid not in world.books.seats
    assert not world.wakes[follower.uid]
