"""Guarantees, loans and limits, case by case."""

import random
from collections import Counter
from dataclasses import replace

import pytest
from immutables import Map

from hami_operator.model.quotas import Quota
from hami_operator.model.refusals import Reason
from hami_operator.model.requests import Selector
from hami_operator.model.selectors import Requirement
from tests import values
from tests.scheduling.world import World, entry, only


def cards(node, count, model):
    return [values.card(index, node, model=model) for index in range(count)]


def submit(world, team, count=1, app=None, **fields):
    pods = world.create(app or team, count, namespace=team, **fields)
    world.settle(10)
    return pods


def running(world):
    return Counter(pod.namespace for pod in world.bound if not pod.terminating)


def uids(pods):
    return {pod.uid for pod in pods}


@pytest.fixture
def teams(world):
    """Two nodes of two cards, half of them guaranteed to each team. Evicted pods come back."""
    world.node("n1", 2, cpu=8000)
    world.node("n2", 2, cpu=8000)
    world.gpu_queue("a", entry(2))
    world.gpu_queue("b", entry(2))
    world.replaces = lambda pod: True
    return world


def test_a_guarantee_is_taken_back_from_the_youngest_whatever_their_priority(teams):
    loans = [submit(teams, "b", priority=1000)[0] for _ in range(4)]
    submit(teams, "a", 3)
    teams.settle(200)
    assert running(teams) == {"a": 2, "b": 2}
    assert [pod.uid for pod in teams.evicted] == [loans[3].uid, loans[2].uid]


def test_a_borrower_loses_its_own_lowest_priority_first(teams):
    (low,) = submit(teams, "b")
    submit(teams, "b", 3, priority=5)
    submit(teams, "a")
    assert uids(teams.evicted) == {low.uid}


def test_one_small_pod_is_taken_rather_than_a_younger_large_one(teams):
    small = submit(teams, "b", 2)
    submit(teams, "b", cards=2)
    submit(teams, "a")
    assert len(teams.evicted) == 1
    assert uids(teams.evicted) < uids(small)


@pytest.mark.parametrize("team", ["a", "default"])
def test_priority_takes_no_guarantee(teams, team):
    submit(teams, "b", 2)
    submit(teams, "a", 2, priority=9)
    submit(teams, team, priority=9)
    assert not teams.evicted


def test_a_pod_in_no_queue_preempts_loans_and_is_never_reclaimed(teams):
    submit(teams, "b", 4)
    submit(teams, "default", 3, priority=1)
    assert running(teams) == {"default": 2, "b": 2}
    submit(teams, "a", 2)
    assert running(teams) == {"default": 2, "b": 2}


def test_borrowers_do_not_evict_each_other(teams):
    teams.gpu_queue("c")
    submit(teams, "b", 4)
    submit(teams, "c", priority=9)
    assert not teams.evicted


def test_a_pod_that_is_beyond_its_guarantee_reclaims_nothing(teams):
    teams.gpu_queue("a", entry(1))
    submit(teams, "b", 4)
    submit(teams, "a", cards=2)
    assert not teams.evicted


def test_a_pod_that_never_preempts_does_not_reclaim(teams):
    submit(teams, "b", 4)
    submit(teams, "a", may_preempt=False)
    assert not teams.evicted


def test_loans_are_reclaimed_for_a_pod_that_kube_scheduler_never_asks_about(teams):
    submit(teams, "b", 4, cpu=4000)
    submit(teams, "a", cpu=4000)
    assert running(teams) == {"a": 1, "b": 3}


def test_a_new_queue_takes_its_guarantee_and_a_deleted_one_frees_its_pods(teams):
    teams.ledger.lose_queue("a")
    submit(teams, "b", 4)
    submit(teams, "a", 2)
    assert not teams.evicted
    teams.gpu_queue("a", entry(1, 1))
    teams.settle()
    assert running(teams) == {"a": 1, "b": 3}
    assert len(teams.evicted) == 1


def test_a_namespace_joins_a_queue_by_its_labels(teams):
    teams.gpu_queue("a", entry(2), namespaces=(), selector=(Requirement("team", "In", ("a",)),))
    submit(teams, "b", 4)
    submit(teams, "lab")
    assert not teams.evicted
    teams.ledger.see_namespace("lab", Map(team="a"))
    teams.settle()
    assert running(teams) == {"lab": 1, "b": 3}


def test_a_loan_made_elsewhere_exposes_the_pods_on_every_node(teams):
    teams.node("n3", 1)
    first = teams.run("b", 2, on="n1", namespace="b")
    teams.run("other", 2, on="n2")
    submit(teams, "a", hosts=first[0].hosts)
    assert not teams.evicted
    submit(teams, "b")
    assert running(teams)["a"] == 1


def test_shares_count_as_the_larger_part_of_a_card(teams):
    teams.gpu_queue("a", entry(limit=1))
    submit(teams, "a", 3, memory=4000, cores=30)
    submit(teams, "a", app="more", memory=1600, cores=5)
    submit(teams, "a", app="last", memory=1)
    assert running(teams) == {"a": 4}
    assert teams.reasons("last") == {Reason.LIMIT}


def test_a_limit_frees_a_waiting_pod_when_one_on_another_node_ends(teams):
    teams.gpu_queue("a", entry(limit=1))
    (first,) = teams.run("a", on="n1", namespace="a")
    second = teams.create("a", namespace="a", hosts=teams.run("x", on="n2")[0].hosts)
    teams.settle()
    teams.remove(first.uid)
    teams.settle(0)
    assert uids(teams.running("a")) == uids(second)


def test_a_pod_that_is_not_preemptible_never_borrows_and_is_never_reclaimed(teams):
    firm = submit(teams, "b", 3, app="firm", preemptible=False)
    assert teams.reasons("firm") == {Reason.GUARANTEE}
    loans = submit(teams, "b", 2)
    teams.remove(firm[0].uid)
    teams.settle()
    submit(teams, "a", 2)
    assert uids(teams.evicted) == uids(loans)


def test_budgets_hold_against_a_guarantee(teams):
    teams.gpu_queue("b", entry(2), namespaces=("default",))
    teams.run("web", 4)
    teams.budget("web", 1)
    submit(teams, "a", 2)
    assert running(teams) == {"a": 1, "default": 3}


def test_a_group_is_reclaimed_whole_and_reclaims_for_all_or_none(teams):
    submit(teams, "b", 4, minimum=4)
    submit(teams, "a", 3, app="large", minimum=3)
    assert not teams.evicted
    submit(teams, "a", 2, minimum=2)
    teams.settle(200)
    assert running(teams) == {"a": 2}
    assert len(teams.evicted) == 4


def test_an_elastic_group_keeps_what_its_guarantee_covers(teams):
    submit(teams, "b", 4, minimum=2)
    submit(teams, "a", 3)
    assert running(teams) == {"a": 2, "b": 2}


def test_a_launcher_without_cards_goes_with_its_reclaimed_group(teams):
    teams.create("b", namespace="b", cards=0, minimum=5)
    submit(teams, "b", 4, minimum=5)
    submit(teams, "a")
    assert len(teams.evicted) == 5
    assert running(teams) == {"a": 1}


@pytest.mark.parametrize("cards", [0, 1])
def test_a_group_with_a_member_that_is_not_preemptible_never_borrows(teams, cards):
    teams.create("b", namespace="b", cards=cards, minimum=4, preemptible=False)
    submit(teams, "b", 3, minimum=4)
    assert not running(teams)
    assert teams.reasons("b") == {Reason.GUARANTEE}
    teams.gpu_queue("a")
    teams.gpu_queue("b", entry(4))
    teams.settle()
    assert running(teams) == {"b": 4}


def test_a_loan_that_would_take_long_to_leave_is_reclaimed_last(teams):
    quick = submit(teams, "b", 3, notice=30)
    submit(teams, "b", notice=86400)
    submit(teams, "a")
    assert len(teams.evicted) == 1
    assert uids(teams.evicted) < uids(quick)


def test_a_guarantee_of_any_card_leaves_room_for_one_of_a_model(world):
    for name, model in (("a1", "A100"), ("a2", "A100"), ("t1", "T4"), ("t2", "T4")):
        world.node(name, cards(name, 2, model))
    world.gpu_queue("any", entry(5))
    world.gpu_queue("choosy", entry(3, model="A100"))
    submit(world, "any", 5)
    assert sum(pod.node.startswith("a") for pod in world.bound) == 1


@pytest.mark.parametrize("bound", ["queue", "quota"])
def test_a_pod_displaces_its_own_lower_priority_on_another_node(teams, bound):
    if bound == "queue":
        teams.gpu_queue("a", entry(limit=1))
    else:
        teams.quota(Quota("a", "q", cards=1))
    (low,) = teams.run("low", on="n1", namespace="a")
    submit(teams, "a", priority=1, hosts=teams.run("x", on="n2")[0].hosts)
    assert uids(teams.evicted) == {low.uid}
    assert [pod.node for pod in teams.running("a")] == ["n2"]


def test_guarantees_and_limits_go_by_model(world):
    world.node("big", cards("big", 2, "NVIDIA H100"))
    world.node("small", cards("small", 2, "NVIDIA A10"))
    world.gpu_queue("a", entry(1, 1, "H100"))
    world.gpu_queue("b", entry(0, model="H100"), entry(2))
    submit(world, "b", 2)
    assert {pod.node for pod in world.bound} == {"small"}
    submit(world, "b", 2)
    submit(world, "a", 2)
    assert [pod.node for pod in world.evicted] == ["big"]
    world.remove(next(pod for pod in world.running("b") if pod.node == "big").uid)
    world.remove(next(pod for pod in world.unbound).uid)
    only_big = values.request(values.ask(cores=100), selector=Selector(("H100",)))
    world.add(values.pod(wants=only_big, namespace="a", labels=Map(app="big")))
    world.settle()
    assert [pod.node for pod in world.running("a")].count("big") == 1
    assert world.reasons("big") == {Reason.LIMIT}


@pytest.fixture
def family(world):
    world.node("n1", 8)
    world.gpu_queue("science", entry(4), namespaces=())
    world.gpu_queue("vision", entry(2), parent="science")
    world.gpu_queue("speech", entry(2), parent="science")
    world.gpu_queue("ads", entry(4))
    world.replaces = lambda pod: True
    return world


def test_a_child_reclaims_up_to_its_parents_guarantee_and_gives_way_to_its_sibling(family):
    submit(family, "ads", 8)
    submit(family, "vision", 6)
    assert running(family) == {"ads": 4, "vision": 4}
    submit(family, "speech", 3)
    family.settle(200)
    assert running(family) == {"ads": 4, "vision": 2, "speech": 2}
    assert len(family.evicted) == 6


def test_a_stranger_is_reclaimed_before_a_sibling_that_the_parent_covers(family):
    submit(family, "ads", 5)
    submit(family, "vision", 3)
    submit(family, "speech")
    assert [pod.namespace for pod in family.evicted] == ["ads"]


def test_a_parents_limit_is_taken_back_from_a_sibling(family):
    family.gpu_queue("science", entry(4, 4), namespaces=())
    submit(family, "vision", 5)
    submit(family, "speech")
    assert running(family) == {"vision": 3, "speech": 1}


def test_a_mistaken_queue_harms_nobody(teams):
    teams.gpu_queue("greedy", entry(1000), namespaces=("greedy", "a"))
    teams.gpu_queue("x", parent="y")
    teams.gpu_queue("y", parent="x")
    submit(teams, "greedy", 3)
    submit(teams, "x")
    submit(teams, "a", 2)
    submit(teams, "b", 2)
    assert running(teams) == {"a": 2, "b": 2}


def water_filled(capacity, guarantees, weights, demands):
    """Each queue's fair share, in steps of a hundredth of a card."""
    shares = [min(pair) for pair in zip(guarantees, demands, strict=True)]
    for _ in range(round(100 * (min(capacity, sum(demands)) - sum(shares)))):
        hungry = (at for at, share in enumerate(shares) if share < demands[at] - 0.005)
        shares[min(hungry, key=lambda at: (shares[at] - guarantees[at]) / weights[at])] += 0.01
    return shares


@pytest.mark.parametrize("seed", range(12))
def test_what_comes_free_is_shared_by_guarantee_and_weight_in_any_order(seed):
    rng, results = random.Random(seed), []
    guarantees, weights = rng.choices(range(5), k=4), rng.choices([0.5, 1, 2, 5], k=4)
    demands = rng.choices([0, 2, 6, 20], k=4)
    for at_once in (True, False):
        world = World()
        world.node("n1", 8)
        world.node("n2", 8)
        fillers = world.run("filler", 16, priority=9)
        for at in rng.sample(range(4), 4):
            world.gpu_queue(f"q{at}", entry(guarantees[at]), weight=weights[at])
        for at in rng.sample(range(4), 4):
            submit(world, f"q{at}", demands[at], priority=rng.randrange(9))
        for pod in fillers:
            world.remove(pod.uid)
            if not at_once:
                world.settle(0)
        world.settle()
        results.append([running(world)[f"q{at}"] for at in range(4)])
        assert not world.evicted
    fair = water_filled(16, guarantees, weights, demands)
    for got in results:
        assert sum(got) == min(16, sum(demands))
        for at in range(4):
            assert min(guarantees[at], demands[at]) <= got[at] <= demands[at]
            assert got[at] < fair[at] + 1.01


def test_a_queue_of_weight_0_borrows_only_what_no_other_wants(teams):
    teams.gpu_queue("a", weight=0)
    teams.gpu_queue("b")
    fillers = teams.run("filler", 4)
    submit(teams, "a", 4)
    submit(teams, "b", 3)
    for pod in fillers:
        teams.remove(pod.uid)
    teams.settle()
    assert running(teams) == {"a": 1, "b": 3}


def test_use_follows_the_cards_that_a_node_lists(teams):
    teams.gpu_queue("a", entry(limit=1))
    (first,) = submit(teams, "a", memory=16000)
    submit(teams, "a", app="next", memory=8000)
    larger = [each._replace(memory=32000) for each in teams.nodes[teams.pods[first.uid].node].cards]
    teams.put_node(replace(teams.nodes[teams.pods[first.uid].node], cards=tuple(larger)))
    teams.settle()
    assert running(teams) == {"a": 2}


def test_a_guarantee_comes_first_also_behind_a_larger_pod_of_its_queue(teams):
    fillers = teams.run("filler", 4)
    submit(teams, "default")
    submit(teams, "a", app="large", cards=3)
    submit(teams, "a")
    teams.remove(fillers[0].uid)
    teams.settle()
    assert teams.running("a")


def test_a_group_that_a_launcher_heads_reclaims_once_it_may(teams):
    teams.gpu_queue("b", entry(2), namespaces=("default",))
    teams.run("web", 4)
    teams.budget("web", 0)
    teams.create("a", namespace="a", cards=0, minimum=3)
    submit(teams, "a", 2, minimum=3)
    teams.budget("web", 2)
    teams.settle()
    assert len(teams.running("a")) == 3


def test_nobody_is_evicted_for_a_guarantee_that_has_gone_since_the_plan(teams):
    submit(teams, "b", 4)
    teams.create("a", namespace="a")
    teams.attempt()
    while teams.scheduler.is_busy:
        teams.step()
    assert teams.books.departing
    teams.ledger.lose_queue("a")
    teams.settle()
    assert not teams.evicted


def test_a_namespace_takes_its_use_along_and_no_other_is_counted_again(teams):
    teams.gpu_queue("c", namespaces=(), selector=(Requirement("team", "In", ("c",)),))
    submit(teams, "b", 2)
    submit(teams, "lab")
    before = teams.books.use
    teams.ledger.see_namespace("lab", Map(team="c"))
    assert teams.books.use.queues["c"] == before.namespaces["lab"]
    assert teams.books.use.queues["b"] is before.queues["b"]
    teams.ledger.see_namespace("lab", Map())
    assert teams.books.use == before


@pytest.mark.parametrize("shared_limit", [None, 1000])
def test_a_pod_at_its_limit_does_not_look_through_its_siblings_pods(world, shared_limit):
    world.gpu_queue("top", entry(limit=shared_limit), namespaces=())
    world.gpu_queue("a", entry(limit=1), parent="top")
    world.gpu_queue("b", parent="top")
    world.node("n1", 8)
    submit(world, "a", 2, priority=1)
    costs = []
    for count in (1, 64):
        submit(world, "b", count, memory=100)
        before = world.steps
        world.remove(world.running("b")[0].uid)
        world.settle(0)
        costs.append(world.steps - before)
    assert len(world.running("b")) == 63
    assert costs[1] <= costs[0]


@pytest.mark.parametrize(("guaranteed", "evictions"), [(0, 0), (1, 1)])
def test_only_a_pod_within_its_guarantee_evicts_another_queues_pod_without_cards(
    world, guaranteed, evictions
):
    """That pod could take a reclaimer's CPU in turn, and the three would go round for ever."""
    world.node("n1", 2, cpu=8000)
    world.gpu_queue("a", entry(1))
    world.gpu_queue("b", entry(guaranteed))
    submit(world, "a", cards=0, cpu=5000, priority=1)
    submit(world, "b", cpu=5000, priority=2)
    assert len(world.evicted) == evictions


def test_two_queues_do_not_take_one_card_from_each_other_for_ever(world):
    """Each gets within its guarantee by displacing a low pod, which then borrows its card back."""
    for name in ("wanted", "a", "b"):
        world.node(name)
    for name in "ab":
        world.gpu_queue(name, entry(1))
        world.run("low", on=name, namespace=name)
    world.replaces = lambda pod: True
    for name in "ab":
        world.create("high", namespace=name, priority=5, hosts=only("wanted"))
    world.settle(120)
    assert (len(world.running("high")), world.evicted) == (1, [])


@pytest.mark.parametrize("guaranteed", [0, 1])
def test_a_loan_is_safe_from_that_only_while_it_could_do_the_same(world, guaranteed):
    for name in ("wanted", "a", "b", "b2"):
        world.node(name)
    world.gpu_queue("a", entry(1))
    world.gpu_queue("b", entry(guaranteed))
    world.run("low", on="a", namespace="a")
    world.run("peer", on="b2", namespace="b", priority=5)
    (lower,) = world.run("low", on="b", namespace="b")
    world.run("loan", on="wanted", namespace="b", priority=5)
    world.create("high", namespace="a", priority=5, hosts=only("wanted"))
    world.settle(20)
    assert len(world.running("high")) == (not guaranteed)
    world.remove(lower.uid)
    world.settle(20)
    assert len(world.running("high")) == 1
