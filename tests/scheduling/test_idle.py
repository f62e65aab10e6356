"""Pods that have agreed to give way once they are idle."""

from dataclasses import replace

import pytest
from immutables import Map

from hami_operator.model.idleness import Consent, Report
from hami_operator.model.quotas import Quota
from tests.scheduling.world import entry

AGREES = Consent(idle_after=1800)


def apps(pods):
    return [pod.labels["app"] for pod in pods]


@pytest.mark.parametrize(("seconds", "evicted"), [(1799, []), (1800, ["notebook"])])
def test_it_gives_way_to_any_pod_once_it_has_been_idle_so_long(world, seconds, evicted):
    world.node("n1")
    (notebook,) = world.run("notebook", priority=9, consent=AGREES)
    world.create("job", may_preempt=False)
    world.settle()
    world.idle(notebook, seconds=seconds)
    world.settle()
    assert apps(world.evicted) == evicted
    assert len(world.running("job")) == len(evicted)


def test_it_stays_while_nobody_needs_its_room_or_it_has_not_agreed(world):
    world.node("n1", 3)
    world.idle(*world.run("notebook", consent=AGREES), *world.run("silent"))
    world.run("fits")
    world.create("large", cards=2)
    world.settle()
    assert not world.evicted


def test_it_goes_before_a_pod_of_lower_priority_and_the_longest_idle_first(world):
    world.node("n1", 3)
    world.run("low")
    (recent,), (long,) = (world.run(app, priority=9, consent=AGREES) for app in ("recent", "long"))
    world.ledger.see_report("n1", Report(2e9, Map({recent.uid: 2000, long.uid: 9000})))
    world.create("job", priority=5)
    world.settle()
    assert apps(world.evicted) == ["long"]


def test_a_pod_that_may_not_preempt_takes_only_idle_pods(world):
    world.node("n1", 2)
    world.run("low")
    world.idle(*world.run("notebook", consent=AGREES))
    world.create("job", cards=2, priority=5, may_preempt=False)
    world.settle()
    assert not world.evicted


def test_it_is_spared_if_it_goes_back_to_work_during_the_dry_run(world):
    world.node("n1")
    world.idle(*world.run("notebook", consent=AGREES))
    world.create("job")
    world.attempt()
    while world.scheduler.is_busy:
        world.step()
    assert world.books.reservations
    world.idle()
    world.settle()
    assert not (world.evicted or world.books.reservations or world.claims)


@pytest.mark.parametrize("stateful", [False, True])
@pytest.mark.parametrize("failover", [None, "before", "after"])
def test_its_replacement_evicts_nobody(world, stateful, failover):
    world.node("n1", 3)
    world.is_stateful = lambda pod: stateful
    (notebook,) = world.deploy("notebook", priority=9, consent=AGREES)
    (other,) = world.deploy("other", consent=Consent(idle_after=7200))
    world.run("low")
    world.idle(notebook, other)
    world.stuck.add(notebook.uid)
    world.create("job")
    world.settle(0)
    if failover == "before":
        world.fail_over()
    world.stuck.clear()
    world.settle()
    if failover == "after":
        world.fail_over()
    world.idle(other, seconds=9000)
    world.settle()
    assert apps(world.evicted) == ["notebook"]
    assert world.running("job")
    world.remove(world.running("low")[0].uid)
    world.settle()
    assert world.running("notebook")


def test_a_replacement_is_known_after_a_failover_that_kept_it_from_being_marked(world):
    world.node("n1")
    (notebook,) = world.deploy("notebook", priority=9, consent=AGREES)
    world.idle(notebook)
    world.create("job")
    world.settle(0)
    (heir,) = [pod for pod in world.unbound if pod.owner]
    world.put(replace(heir, meek=False))
    world.ledger._meek.clear()
    world.put(replace(heir, meek=False))
    world.fail_over()
    world.settle()
    assert world.running("job")
    assert world.pods[heir.uid].meek


def test_replicas_do_not_take_turns_for_ever(world):
    world.node("n1")
    world.deploy("service", consent=AGREES)
    world.create("service", owner="service", remade=True, consent=AGREES)
    for _ in range(3):
        world.idle(*world.bound)
        world.settle()
    assert len(world.evicted) == 1


def test_it_gives_up_its_part_of_a_quota(world):
    world.node("n1")
    world.node("n2", cpu=8)
    world.put_node(replace(world.nodes["n1"], cpu=0))
    world.quota(Quota("default", "team", cards=1))
    world.idle(*world.run("notebook", on="n1", priority=9, consent=AGREES))
    world.create("job", cpu=4)
    world.settle()
    assert world.running("job")


def test_a_guarantee_does_not_protect_it(world):
    world.node("n1")
    world.gpu_queue("a", entry(1))
    world.gpu_queue("b")
    world.idle(*world.deploy("notebook", namespace="a", preemptible=False, consent=AGREES))
    world.create("job", namespace="b")
    world.settle()
    assert apps(world.evicted) == ["notebook"]
    assert world.running("job")


def test_its_leaving_makes_no_loan_of_a_pod_within_the_guarantee(world):
    world.node("n1", 2)
    world.node("n2")
    world.gpu_queue("a", entry(1))
    world.gpu_queue("b", entry(2))
    world.idle(*world.run("notebook", on="n1", namespace="a", consent=AGREES))
    world.run("busy", on="n1", namespace="a")
    world.create("job", cards=2, namespace="b")
    world.settle()
    assert not world.evicted


def test_a_disruption_budget_holds(world):
    world.node("n1")
    world.budget("notebook", 0)
    world.idle(*world.run("notebook", consent=AGREES))
    world.create("job")
    world.settle()
    assert not world.evicted


def test_a_replacement_behind_another_controllers_gate_evicts_nobody_either(world):
    world.node("n1")
    world.idle(*world.run("notebook", owner="notebook", priority=9, consent=AGREES))
    world.create("job")
    world.settle(0)
    (heir,) = world.create("notebook", owner="notebook", priority=9, gated=True)
    world.settle()
    world.ungate(heir.uid)
    world.settle()
    assert apps(world.evicted) == ["notebook"]


@pytest.mark.parametrize("steps", range(3))
@pytest.mark.parametrize("change", ["works", "withdraws"])
def test_it_is_spared_up_to_the_end_of_the_last_check(world, steps, change):
    world.node("n1")
    world.ledger.see_consent("default", AGREES)
    world.idle(*world.run("notebook"))
    world.create("job")
    world.attempt()
    while world.scheduler.is_busy:
        world.step()
    world.carry_out()
    for _ in range(steps):
        world.step()
    assert not any(each.paid for each in world.books.reservations.values())
    world.idle() if change == "works" else world.ledger.see_consent("default", Consent())
    world.settle()
    assert not world.evicted


def test_no_later_pod_is_taken_for_a_replacement_that_has_come_and_gone(world):
    world.node("n1")
    world.idle(*world.deploy("notebook", consent=AGREES))
    world.create("job")
    world.settle()
    world.remove(world.unbound[0].uid)
    (later,) = world.create("notebook", owner="notebook")
    world.fail_over()
    world.settle()
    assert not world.pods[later.uid].meek
