"""A party that loses its plan through no fault of its own keeps what its evictions have freed."""

from dataclasses import replace

import pytest
from immutables import Map

from hami_operator.model.refusals import Reason
from hami_operator.model.reservations import Gathering, Offer
from hami_operator.model.selectors import Taint
from hami_operator.scheduling import effects
from hami_operator.scheduling.ageing import LONGEST_OFFER
from tests import values
from tests.scheduling.world import apart, only


def fill(world, nodes, cards=1):
    """With low pods that are made again at once."""
    for number in range(nodes):
        world.node(f"n{number}", cards)
    world.run("low", nodes * cards)
    world.replaces = lambda pod: True


def about_to_evict(world):
    for _ in range(world.patience):
        world.collect()
        if found := [each for each in world.due if isinstance(each, effects.Evict)]:
            return found[0].plan.victims
        if world.scheduler.is_busy:
            world.step()
        else:
            world.carry_out() if world.due else world.attempt()
    raise AssertionError("it evicts nobody")


@pytest.mark.parametrize(("pods", "cards"), [(8, 1), (1, 8)])
def test_one_more_victim_makes_up_for_one_that_is_overdue(world, pods, cards):
    fill(world, 9) if pods > 1 else fill(world, 1, 9)
    world.create("high", pods, cards=cards, priority=9, minimum=pods * (pods > 1))
    world.settle(0)
    world.stuck.add(world.evicted[0].uid)
    world.settle(120)
    assert (len(world.running("high")), len(world.evicted)) == (pods, 9)


def test_one_more_victim_makes_up_for_one_whose_eviction_is_refused(world):
    fill(world, 9)
    world.create("high", 8, priority=9, minimum=8)
    world.unevictable.add(about_to_evict(world)[-1].pod.uid)
    terminate = world.terminate
    world.terminate = lambda uid: terminate(uid, grace=0)
    world.settle(60)
    assert (len(world.running("high")), len(world.evicted)) == (8, 8)


def test_one_more_victim_makes_up_for_a_seat_that_a_higher_pod_takes(world):
    fill(world, 9)
    world.create("high", 8, priority=5, minimum=8)
    world.settle(0)
    last, first = world.evicted[:2]
    world.stuck.add(last.uid)
    world.settle(5)
    world.create("highest", priority=9, hosts=only(first.node))
    world.settle(5)
    world.stuck.clear()
    world.settle(60)
    assert (len(world.running("highest")), len(world.running("high"))) == (1, 8)
    assert len(world.evicted) == 9


def test_a_new_leader_evicts_only_the_rest(world):
    fill(world, 8)
    world.create("high", 8, priority=9, minimum=8)
    for victim in about_to_evict(world)[:6]:
        world.evicted.append(pod := world.pods[victim.pod.uid])
        world.remove(pod.uid)
        world.remake(pod)
    world.fail_over()
    world.settle(60)
    assert (len(world.running("high")), len(world.evicted)) == (8, 8)


@pytest.mark.parametrize("leaving", [False, True])
def test_a_party_that_loses_plan_after_plan_still_pauses(world, leaving):
    fill(world, 1)
    if leaving:
        world.terminate(world.bound[0].uid)
    (pod,) = world.create("high", priority=9)
    keeper, lost = world.scheduler._keeper, 0
    world.attempt()
    while world.scheduler.is_busy and lost < 10:
        world.step()
        if (plan := world.books.reservations.get(pod.uid)) and plan.stored:
            keeper.lose(plan, excused=True)
            lost += 1
    assert lost == 2


def test_a_new_leader_knows_of_a_nomination(world):
    fill(world, 1)
    (pod,) = world.create("high", priority=9)
    world.settle(0)
    pod = world.put(replace(world.pods[pod.uid], nominated=world.nominated[pod.uid]))
    claim = world.claims[pod.uid]
    world.claims[pod.uid] = claim._replace(seat=claim.seat._replace(pod=pod))
    world.fail_over()
    assert world.scheduler.propose(pod, {"n0": []}, world.now)


def test_a_card_that_fails_after_the_eviction_is_no_cause_for_a_pause(world):
    fill(world, 1, 2)
    world.create("high", priority=9)
    world.settle(0)
    node, ((_, (share,)),) = world.nodes["n0"], world.evicted[0].allocation
    cards = tuple(card._replace(healthy=card.uuid != share.card) for card in node.cards)
    world.put_node(replace(node, cards=cards))
    world.settle(10)
    assert (len(world.running("high")), len(world.evicted)) == (1, 2)


def test_the_pause_after_an_eviction_in_vain_outlasts_a_new_rule_elsewhere(world):
    fill(world, 1, 2)
    (pod,) = world.create("high", priority=9)
    world.settle(0)
    world.scheduler._keeper.lose(world.books.reservations[pod.uid])
    world.create("other", priority=10)
    world.settle(5)
    world.run("unrelated", cards=0, hosts=apart("unrelated"))
    world.remove(world.run("passing", cards=0)[0].uid)
    world.settle(30)
    assert len(world.evicted) == 1
    world.settle(60)
    assert len(world.running("high")) == 1


def test_another_schedulers_pods_that_come_straight_back_are_not_evicted_again(world):
    world.node("n1", cpu=4000), world.node("n2", cpu=4000)
    world.run("safe", on="n2", priority=5)

    def foreign(owner):
        fields = {"node": "n1", "ours": False, "owner": owner, "labels": Map(app=owner)}
        return world.add(values.pod(wants=values.request(cpu=2000), **fields))

    first, _ = foreign("a"), foreign("b")
    world.settle(10)
    world.create("high", cpu=4000, priority=9)
    world.settle(0)
    assert {each.owner for each in world.evicted} == {"a", "b"}
    world.remove(first.uid)
    foreign("a")
    world.settle(5)
    foreign("b")
    world.settle(100)
    assert [each.node for each in world.evicted] == ["n1", "n1", "n2"]
    assert len(world.running("high")) == 1


def test_replicas_that_lose_their_plans_together_each_keep_their_room(world):
    fill(world, 2, 9)
    world.create("high", 2, cards=8, priority=9)
    world.settle(0)
    world.stuck |= {*{pod.node: pod.uid for pod in world.evicted}.values()}
    world.settle(120)
    assert (len(world.running("high")), len(world.evicted)) == (2, 18)


def test_no_pod_of_another_scheduler_is_shielded_unless_one_has_come_back(world):
    world.node("n1", cpu=4000)
    fields = {"node": "n1", "ours": False, "owner": "a", "labels": Map(app="a")}
    for _ in range(2):
        world.put(values.pod(wants=values.request(cpu=2000), **fields))
    (pod,) = world.create("high", cpu=2000, priority=9)
    world.settle(0)
    world.scheduler._keeper.lose(world.books.reservations[pod.uid])
    assert not world.books.shielded


@pytest.mark.parametrize("verb", ["filter", "propose"])
@pytest.mark.parametrize("minimum", [0, 2])
@pytest.mark.parametrize(("priority", "kept"), [(9, True), (0, False)])
def test_paid_room_is_kept_while_kube_scheduler_is_busy_with_pods_ahead(
    world, priority, kept, minimum, verb
):
    fill(world, 1, 2)
    pods = world.create("high", 2, priority=9, minimum=minimum)
    world.settle(0)
    (other,) = world.create("hopeless", memory=99000, priority=priority)

    def go_on(seconds):
        """The woken pods never get their turn."""
        for _ in range(seconds):
            world.tick(1)
            getattr(world.scheduler, verb)(other, {"n0": []}, world.now)
            while world.scheduler.is_busy:
                world.step()

    go_on(30)
    kind = Gathering if minimum else Offer
    assert all(isinstance(world.books.reservation_of(pod.uid), kind) for pod in pods) or not kept
    assert any(isinstance(each, effects.InVain) for each in world.due) != kept
    go_on(LONGEST_OFFER)
    assert any(isinstance(each, effects.InVain) for each in world.due)


def test_replicas_that_lose_their_room_together_are_blamed_once(world):
    fill(world, 3)
    world.create("high", 3, priority=9)
    world.settle(0)
    for plan in world.books.reservations.values():
        world.scheduler._keeper.lose(plan)
    (line,) = [each for each in world.scheduler._lines.all() if each.in_vain]
    assert line.calm_until == world.now + 64


def test_a_pod_whose_plan_has_ended_no_longer_waits_for_victims(world, paid):
    """kube-scheduler has no node to offer, so it does not ask us again."""
    pod = paid.pod
    assert world.books.waiting[pod.uid].refusal.reason is Reason.PREEMPTING
    world.put_node(replace(world.nodes["n1"], taints=(Taint("k", "", "NoSchedule"),)))
    world.settle(10)
    assert world.books.waiting[pod.uid].refusal.reason is Reason.NO_HOST


def test_a_higher_pod_that_has_long_failed_to_start_excuses_no_eviction_in_vain(world):
    world.node("n1", 2, cpu=4000)
    world.run("pulling", priority=20, started=False)
    fields = {"node": "n1", "ours": False, "owner": "web", "labels": Map(app="web")}
    world.add(values.pod(wants=values.request(cpu=4000), **fields))
    world.settle(10)
    world.create("high", cpu=4000, priority=9)
    world.settle(0)
    world.remove(world.evicted[0].uid)
    world.add(values.pod(wants=values.request(cpu=4000), **fields))
    world.settle(100)
    assert len(world.evicted) == 1


def test_an_eviction_that_only_its_dry_run_allows_does_not_cost_a_victim_each_time(world):
    fill(world, 1, 2)
    world.create("high", cards=2, priority=9)
    refusing, evict = about_to_evict(world)[-1].pod.uid, world._evict

    def refuse(plan):
        world.unevictable.add(refusing)
        evict(
            replace(plan, victims=tuple(sorted(plan.victims, key=lambda v: v.pod.uid == refusing)))
        )
        world.unevictable.clear()

    world._evict = refuse
    world.settle(600)
    assert len(world.evicted) == 3


def test_a_node_that_stalls_after_the_eviction_is_no_cause_for_a_pause(world):
    fill(world, 2)
    world.create("high", priority=9)
    world.settle(0)
    world.ledger.stall(world.evicted[0].node, "pod stuck")
    world.settle(20)
    assert len(world.running("high")) == 1
