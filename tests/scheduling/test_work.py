"""Nobody stalls the others. Work is counted in steps, and `benchmarks/stalls.py` times them."""

from dataclasses import replace

import pytest

from benchmarks.stalls import MAIN, NOW, Cluster
from hami_operator.model.quotas import Quota
from hami_operator.model.refusals import Reason
from hami_operator.model.requests import Ask
from hami_operator.model.reservations import Gathering, Offer
from hami_operator.scheduling.rounds import HEAD_START
from hami_operator.scheduling.serving import Server
from tests.values import ask, pod


def steps(cluster):
    count = 0
    while cluster.scheduler.is_busy:
        cluster.scheduler.step(NOW)
        count += 1
    return count


def test_a_high_pod_over_its_quota_is_told_so_and_then_costs_nothing():
    cluster = Cluster(12, 4, quota=0)
    (greedy,) = cluster.submit(1, Ask(MAIN, 4, 8000), priority=9)
    cluster.scheduler.step(NOW)
    cluster.scheduler.tick(NOW)
    assert steps(cluster) < 3 * 12
    for later in range(100):
        cluster.scheduler.tick(NOW + later)
        answer = cluster.scheduler.filter(greedy, cluster.names, NOW + later)
        assert answer.refusal.reason is Reason.QUOTA
        assert not cluster.scheduler.is_busy


@pytest.mark.parametrize(("tenants", "priority"), [(0, 0), (4, 9)])
def test_a_group_one_member_too_large_is_refused_without_a_search(tenants, priority):
    cluster = Cluster(16, tenants)
    cluster.submit(33, Ask(MAIN, 4, cores=100), group=True, priority=priority)
    assert steps(cluster) < 100
    assert {each.refusal.reason for each in cluster.ledger.books.waiting.values()} == {
        Reason.GROUP_NO_ROOM
    }


def test_a_groups_steps_grow_in_line_with_its_members():
    def cost(members):
        cluster = Cluster(members // 2)
        pods = cluster.submit(members, Ask(MAIN, 4, cores=100), group=True)
        count = steps(cluster)
        assert isinstance(cluster.ledger.books.reservation_of(pods[0].uid), Gathering)
        return count

    assert cost(1024) < 1.25 * 4 * cost(256)


def test_a_long_search_holds_up_nobody_behind_it():
    cluster = Cluster(100, 4)
    cluster.submit(128, Ask(MAIN, 4, cores=100), group=True, priority=9)
    cluster.ledger.see_pod(small := pod(ask(3000)))
    assert cluster.scheduler.filter(small, cluster.names[:99], NOW).refusal
    cluster.ledger.lose_pod("low-n99-0-0")
    for _ in range(HEAD_START + 20):
        cluster.scheduler.step(NOW)
    assert isinstance(cluster.ledger.books.reservation_of(small.uid), Offer)
    assert cluster.scheduler.is_busy


def test_an_eased_quota_sends_no_pod_over_nodes_that_have_no_room(monkeypatch):
    cluster = Cluster(300, 4, quota=4000)
    cluster.submit(50, Ask(MAIN, 1, 5000), sizes=50)
    steps(cluster)
    looked = []
    fitting = cluster.scheduler.planner.placer.fitting

    def counting(books, waiting, nodes, allowance):
        looked.extend(nodes)
        return fitting(books, waiting, nodes, allowance)

    monkeypatch.setattr(cluster.scheduler.planner.placer, "fitting", counting)
    cluster.ledger.see_quotas("team", "q", [Quota("team", "q", 9000)])
    cluster.ledger.lose_pod("low-n7-0-0")
    steps(cluster)
    assert looked == ["n7"] * 50


def test_a_search_that_raises_costs_only_its_own_pods_a_turn(monkeypatch):
    cluster, serve = Cluster(1, 4), Server.serve_pod
    (cursed,) = cluster.submit(1, Ask(MAIN, 1, 3000))
    cluster.ledger.see_pod(other := replace(pod(ask(3001)), created="later"))
    cluster.scheduler.filter(other, cluster.names, NOW)

    def faulty(self, line, waiting):
        yield
        assert waiting.uid != cursed.uid
        return (yield from serve(self, line, waiting))

    monkeypatch.setattr(Server, "serve_pod", faulty)
    cluster.ledger.lose_pod("low-n0-0-0")
    with pytest.raises(AssertionError):
        steps(cluster)
    steps(cluster)
    assert isinstance(cluster.ledger.books.reservation_of(other.uid), Offer)


def test_once_freed_room_is_taken_the_other_lines_do_not_look_at_it(monkeypatch):
    cluster = Cluster(2, 1, whole=True)
    cluster.submit(50, Ask(MAIN, 1, 9000), sizes=50)
    cluster.ledger.see_pod(small := replace(pod(ask(7000)), created="later"))
    cluster.scheduler.filter(small, cluster.names, NOW)
    steps(cluster)
    served, serve = [], Server.serve_pod

    def counting(self, line, waiting):
        served.append(waiting.uid)
        return serve(self, line, waiting)

    monkeypatch.setattr(Server, "serve_pod", counting)
    cluster.ledger.lose_pod("low-n0-0-0")
    steps(cluster)
    assert served == ["p0", small.uid]
    assert set(cluster.ledger.books.seats) == set(served)


def test_many_empty_lines_are_forgotten_over_several_ticks():
    cluster = Cluster(1, 4)
    for each in cluster.submit(1100, Ask(MAIN, 1, 5000), sizes=1100):
        cluster.ledger.lose_pod(each.uid)
    lines = cluster.scheduler._lines
    cluster.scheduler.tick(NOW)
    assert 0 < len(lines) < 1100
    cluster.scheduler.tick(NOW)
    assert not len(lines)
    assert not lines._ranks


def test_the_steps_of_many_single_preemptors_grow_in_line_with_their_number():
    def cost(replicas):
        cluster = Cluster(32, 1, whole=True)
        cluster.submit(replicas, Ask(MAIN, 1, 16000), priority=9)
        cluster.work(victims_stay=True)
        assert len(cluster.evicted) == replicas
        return cluster.clock.calls

    assert cost(256) < 1.5 * 4 * cost(64)


@pytest.mark.parametrize("budgets", [1, 4])
def test_a_node_whose_budgets_allow_too_few_evictions_is_not_searched(world, budgets):
    world.node("n1", 8)
    for number in range(budgets):
        world.run(f"low{number}", 16 // budgets, memory=8000 - number, started=True)
        world.budget(f"low{number}", 4 // budgets)
    before = world.steps
    world.create("high", cards=4, memory=9000, priority=9)
    world.settle(0)
    assert not world.evicted
    assert world.steps - before < 20
    for number in range(budgets):
        world.budget(f"low{number}", 8)
    world.settle()
    assert (len(world.running("high")), len(world.evicted)) == (1, 8)
