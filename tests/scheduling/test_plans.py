"""Plans that kube-scheduler accepts, and that evict nobody in vain."""

from collections import deque
from dataclasses import replace

import pytest
from immutables import Map

from hami_operator.model.charges import Stage
from hami_operator.model.hosts import Hosts, Port
from hami_operator.model.quotas import Quota
from hami_operator.model.refusals import Reason
from hami_operator.model.requests import Role
from hami_operator.model.selectors import Taint, Toleration
from hami_operator.scheduling import effects
from hami_operator.scheduling.plans import Plan
from tests import values
from tests.scheduling.world import apart, entry, near, only, spread
from tests.values import card

FABRIC = "example.com/fabric"
VOLUME = Hosts(unmodelled=("claim data",))


def fill(world, nodes, cards, **fields):
    """With a Deployment of low priority, which makes each evicted pod again."""
    for number in range(1, nodes + 1):
        world.node(f"n{number}", cards)
    world.run("low", nodes * cards, **fields)
    world.replaces = lambda pod: True


@pytest.mark.parametrize("minimum", [4, 0])
def test_pods_that_must_be_apart_evict_one_pod_on_each_node(world, minimum):
    fill(world, 4, 4)
    world.create("high", 4, priority=9, hosts=apart("high"), minimum=minimum)
    world.settle(120)
    assert len(world.running("high")) == 4
    assert sorted(pod.node for pod in world.evicted) == ["n1", "n2", "n3", "n4"]


def test_a_group_that_cannot_be_apart_evicts_nobody(world):
    fill(world, 2, 4)
    world.create("high", 3, priority=9, hosts=apart("high"), minimum=3)
    world.settle(120)
    assert (world.evicted, world.reasons("high")) == ([], {Reason.GROUP_NO_ROOM})


@pytest.mark.parametrize(
    "demand", [{"cpu": 20000}, {"others": ((FABRIC, 1),)}, {"hosts": Hosts(ports=(Port(80),))}]
)
def test_preemptors_of_which_one_fits_the_host_evict_one_pod(world, demand):
    world.node("n1", 8, cpu=32000, others=Map({FABRIC: 1}))
    world.run("low", 8)
    world.create("high", 8, priority=9, **demand)
    world.settle(120)
    assert (len(world.evicted), len(world.running("high"))) == (1, 1)


def test_a_group_evicts_only_where_its_extended_resource_is(world):
    for number in range(8):
        world.node(f"n{number}", 2, others=Map({FABRIC: int(number in (3, 6))}))
        world.run("low", memory=1000, on=f"n{number}")
    world.create("high", 2, cards=2, others=((FABRIC, 1),), priority=9, minimum=2)
    world.settle(120)
    assert {pod.node for pod in world.evicted} == {"n3", "n6"}
    assert len(world.running("high")) == 2


@pytest.mark.parametrize("full", [False, True])
def test_a_group_that_keeps_together_takes_the_zone_that_is_large_enough(world, full):
    for name, zone in (("n1", "x"), ("n2", "y"), ("n3", "y")):
        world.node(name, 2, zone)
    world.run("low", 6 * full)
    world.create("high", 3, priority=9, hosts=near("high"), minimum=3)
    world.settle(5)
    assert {pod.node for pod in world.running("high")} == {"n2", "n3"}
    assert len(world.evicted) == 3 * full


def test_a_large_group_finds_the_one_zone_that_takes_it(world):
    for number in range(41):
        world.node(f"n{number:02}", 4, f"zone{min(number // 4, 9)}")
    world.create("train", 20, hosts=near("train"), minimum=20)
    world.settle(0)
    assert {pod.node for pod in world.running("train")} == {f"n{n}" for n in range(36, 41)}


@pytest.mark.parametrize("minimum", [4, 0])
def test_spread_preemptors_evict_evenly(world, minimum):
    for name, zone in (("n1", "x"), ("n2", "y")):
        world.node(name, 4, zone)
    world.run("low", 8)
    world.replaces = lambda pod: True
    world.create("high", 4, priority=9, hosts=spread("high"), minimum=minimum)
    world.settle(120)
    assert sorted(pod.node for pod in world.evicted) == ["n1", "n1", "n2", "n2"]
    assert len(world.running("high")) == 4


def test_workers_that_seek_their_launcher_follow_it_to_the_zone_with_room(world):
    world.node("n1", 1, "x"), world.node("n2", 2, "y")
    workers = world.create("worker", 2, hosts=near("launcher"), minimum=3)
    world.create("launcher", cards=0, group=workers[0].group)
    world.settle(5)
    assert [pod.node for pod in world.bound] == ["n2"] * 3


def test_replicas_that_cannot_use_a_card_leave_it_to_a_lower_pod(world):
    world.node("n1", 2), world.node("n2", 1)
    (other,) = world.run("other", on="n1", priority=9)
    world.create("high", 12, priority=9, hosts=apart("high"))
    world.create("low")
    world.settle()
    world.remove(other.uid)
    world.settle(0)
    assert [pod.node for pod in world.running("low")] == ["n1"]


@pytest.mark.parametrize("minimum", [2, 0])
def test_a_soft_taint_is_avoided_while_another_node_has_room(world, minimum):
    world.node("n1", 2, soft_taints=(Taint("spot", "", "PreferNoSchedule"),))
    world.node("n2", 2)
    assert {pod.node for pod in world.run("a", 2, minimum=minimum)} == {"n2"}
    assert world.run("b")[0].node == "n1"


def test_a_tolerated_soft_taint_costs_nothing(world):
    world.node("n1", soft_taints=(Taint("spot", "", "PreferNoSchedule"),)), world.node("n2")
    assert world.run("a", hosts=Hosts(tolerations=(Toleration("spot"),)))[0].node == "n1"


@pytest.mark.parametrize("minimum", [2, 0])
@pytest.mark.parametrize("cpu", [0, 32000])
def test_a_pod_with_a_volume_evicts_only_where_the_volume_is(world, minimum, cpu):
    fill(world, 4, 2, cpu=cpu)
    world.unusable = lambda pod, node: pod.hosts.unmodelled and node != "n3"
    world.create("high", 2, cpu=cpu, priority=9, hosts=VOLUME, minimum=minimum)
    world.settle(120)
    assert [pod.node for pod in world.evicted] == ["n3", "n3"]
    assert len(world.running("high")) == 2


def test_nobody_is_evicted_where_kube_scheduler_said_no_without_a_known_cause(world):
    fill(world, 3, 1)
    world.unusable = lambda pod, node: pod.priority and node != "n2"
    world.create("high", priority=9)
    world.settle(120)
    assert [pod.node for pod in world.evicted] == ["n2"]


def test_a_plan_that_failed_after_its_evictions_is_not_made_again(world):
    fill(world, 4, 1)
    world.create("high", 2, priority=9, minimum=2)
    world.settle(0)
    assert len(world.evicted) == 2
    world.unusable = lambda pod, node: pod.priority
    world.settle(240)
    assert (len(world.evicted), len(world.running("low"))) == (2, 4)


def test_a_victim_whose_quota_is_enough_spares_its_neighbour(world):
    world.node("n1", cpu=4000), world.node("n2", cpu=4000)
    world.run("hog", cards=0, cpu=3000, on="n1")
    world.run("own", memory=8000, namespace="team", on="n1")
    world.quota(Quota("team", "q", 8000))
    world.create("high", memory=8000, cpu=3000, namespace="team", priority=9)
    world.settle()
    assert [pod.labels["app"] for pod in world.evicted] == ["own"]
    assert world.running("high")[0].node == "n2"


def test_the_cpu_of_a_preemptor_is_kept_while_its_victims_leave(world):
    world.node("n1", 3, cpu=8000)
    first, second = world.run("low", 2, cpu=4000)
    world.stuck.add(second.uid)
    world.create("high", cpu=8000, priority=9, hosts=only("n1"))
    world.settle(5)
    assert first.uid not in world.pods
    world.nominated.clear()  # Or kube-scheduler itself would keep the CPU.
    world.create("sneak", cpu=4000, priority=9, may_preempt=False)
    world.create("modest")
    world.settle(5)
    assert world.reasons("sneak") == {Reason.KEPT}
    assert world.running("modest")
    world.remove(second.uid)
    world.settle(0)
    assert world.running("high")


@pytest.mark.parametrize("minimum", [0, 2])
def test_pods_that_outrank_a_preemptor_leave_its_room_if_there_is_other(world, minimum):
    world.node("n1"), world.node("n2")
    world.run("low", memory=4000, on="n1")
    world.create("high", priority=5, hosts=only("n1"))
    world.settle(0)
    world.create("higher", 2, memory=4000, priority=9, minimum=minimum)
    world.settle()
    assert [pod.node for pod in (*world.running("higher"), *world.running("high"))] == [
        "n2",
        "n2",
        "n1",
    ]


def test_never_means_never(world):
    fill(world, 1, 1)
    world.create("polite", priority=9, may_preempt=False)
    first, _ = world.create("team", 2, memory=1000, priority=9, minimum=2)
    world.put(replace(first, may_preempt=False))
    world.settle()
    assert not world.evicted


def test_limits_that_differ_are_listed_in_the_order_of_their_cards(world):
    world.node("n1", [card(0, memory=16000), card(1, memory=8000), card(2, memory=24000)])
    (placed,) = world.run("a", cards=3)
    assert [share.memory for share in placed.allocation[0].shares] == [16000, 8000, 24000]


def test_a_preemptor_does_not_start_on_the_word_that_its_victim_will_go(world):
    """That would spare the victim, whose CPU a group that waits for another node then lacks."""
    for name in ("n1", "n2"):
        world.node(name, 4, cpu=16000)
        low = world.run("low", 4, on=name, memory=1000, cpu=4000)
    world.stuck |= {pod.uid for pod in low}
    world.create("team", 2, memory=1000, cpu=6000, priority=1, minimum=2, hosts=apart("team"))
    world.settle(5)
    world.create("late", memory=1000, cpu=6000, priority=1, hosts=only("n1"))
    for _ in range(50):
        if not any(isinstance(each, effects.Evict) for each in world.due):
            world.attempt(), world.carry_out(), world.step()
    world.ledger.changes.parties.update(world.books.reservations)
    while world.scheduler.is_busy:
        world.step()
    world.stuck.clear()
    world.settle(10)
    assert (len(world.running("team")), len(world.running("late"))) == (2, 1)


@pytest.mark.parametrize("refused", [True, False])
@pytest.mark.parametrize("short_of", ["cpu", "quota", "queue"])
def test_no_pod_counts_on_uncertain_victims_at_the_cost_of_a_plan_that_has_evicted(
    world, short_of, refused
):
    """The second plan would free more than it takes, and the first needs that if it fails."""
    world.node("n1", 32, cpu=16 if short_of == "cpu" else 99)
    if short_of == "quota":
        world.quota(Quota("default", "team", cards=16))
    elif short_of == "queue":
        world.gpu_queue("default", entry(limit=16))

    def size(units):
        return {"cpu": units, "cards": units}

    (first,), (second,) = world.run("a", **size(8)), world.run("b", priority=1, **size(6))
    world.stuck.add(first.uid)
    world.create("paid", priority=5, **size(10))
    world.settle(0)
    world.create("unpaid", priority=5, **size(2))
    world.attempt()
    while world.scheduler.is_busy:
        world.step()
    world.collect()
    dry_runs, world.due = world.due, deque()
    world.create("newcomer", priority=5, may_preempt=False, **size(2))
    world.drain()
    assert not world.running("newcomer")

    world.unevictable |= {second.uid} if refused else set()
    world.stuck.add(second.uid)
    world.due += dry_runs
    world.drain()
    if short_of != "cpu":  # For CPU, kube-scheduler counts the nomination on top of the victims.
        assert bool(world.running("newcomer") or world.running("unpaid")) != refused
    world.stuck.clear()
    world.settle(20)
    assert world.running("paid")


def test_a_draft_from_an_outdated_search_does_not_take_the_seat_that_was_evicted_for(world):
    world.node("n1", 2, cpu=10)
    world.gpu_queue("default", entry(2))
    (victim,) = world.run("victim", cpu=8)
    world.stuck.add(victim.uid)
    (paid,) = world.create("paid", cpu=8, priority=5)
    world.settle(0)
    (other,) = world.create("other", cpu=8, priority=5)
    world.settle(0)
    world.remove(victim.uid)
    while world.scheduler.is_busy:
        world.step()
    seat = world.books.seats[paid.uid].charge
    outdated = Plan((seat._replace(pod=other, stage=Stage.PROMISED),))
    world.scheduler._keeper.draft(other.uid, outdated)
    assert world.scheduler.filter(world.pods[paid.uid], ["n1"], world.now).nodes == ["n1"]


def test_a_pod_whose_init_container_wants_its_card_alone_preempts_too(world):
    world.node("n1")
    world.run("low")
    asks = values.ask(cores=100, role=Role.INIT), values.ask(1000), values.ask(1000)
    world.add(values.pod(*asks, priority=1, labels=Map(app="high")))
    world.settle()
    assert len(world.running("high")) == 1


def test_a_static_pod_is_no_victim_since_evicting_its_mirror_ends_nothing(world):
    world.node("n1", 2, cpu=8000)
    (low,) = world.run("low", cpu=3000)
    world.run("static", cards=0, cpu=3000, static=True)
    world.create("high", cpu=4000, priority=9)
    world.settle()
    assert world.evicted == [low]
