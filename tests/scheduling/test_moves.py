"""Pods that are moved, so that a waiting one fits."""

import random
from dataclasses import replace
from itertools import combinations

import pytest

from hami_operator.model.books import Snapshot
from hami_operator.model.hosts import Hosts, Port
from hami_operator.model.idleness import Consent, Way
from hami_operator.model.quotas import Quota
from hami_operator.model.reservations import ANYONE
from hami_operator.model.selectors import Requirement
from hami_operator.scheduling.moves import MoveSearch
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.slices import finish
from tests import values
from tests.scheduling import oracle
from tests.scheduling.world import HOST, ZONE, World, apart, entry, only

AGREES = Consent(movable=True)


def scatter(world, nodes=2, cards=2, **fields):
    """A small pod on each node, so that none is whole."""
    for number in range(1, nodes + 1):
        world.node(f"n{number}", cards, zone=f"z{number}")
    fields = {"memory": 4000, "consent": AGREES} | fields
    return [world.deploy(f"on-{name}", on=name, **fields)[0] for name in list(world.nodes)]


def all_run(world):
    return not (world.unbound or world.books.reservations or world.books.terminating)


@pytest.mark.parametrize("stateful", [False, True])
@pytest.mark.parametrize("priority", [0, 9])
def test_a_movable_pod_makes_way_and_starts_again(world, stateful, priority):
    world.is_stateful = lambda pod: stateful
    scatter(world, priority=priority)
    world.create("large", cards=2)
    world.settle()
    assert len(world.evicted) == 1
    assert all_run(world)
    assert len(world.bound) == 3


@pytest.mark.parametrize(
    "fields",
    [
        {"consent": Consent()},
        {"consent": Consent(movable=False)},
        {"remade": False},
        {"ours": False},
        {"minimum": 1},
    ],
)
def test_other_pods_stay(world, fields):
    scatter(world, **fields)
    world.create("large", cards=2)
    world.settle()
    assert not world.evicted


def test_a_namespace_can_agree_for_its_pods(world):
    scatter(world, consent=Consent())
    world.create("large", cards=2)
    world.settle()
    world.ledger.see_consent("default", AGREES)
    world.settle()
    assert all_run(world)


def test_a_budget_holds(world):
    first, second = scatter(world)
    world.budget("on-n1", 0)
    world.create("large", cards=2)
    world.settle()
    assert [pod.uid for pod in world.evicted] == [second.uid]
    assert first.uid in world.pods


def test_nobody_moves_whose_replacement_would_have_no_place(world):
    for pod in scatter(world):
        world.put(replace(pod, demands=only(pod.node)))
    world.create("large", cards=2)
    world.settle()
    assert not world.evicted


def test_nobody_moves_whose_replacement_would_be_over_its_quota(world):
    scatter(world, namespace="team")
    world.quota(Quota("team", "q", 4000))
    world.create("large", cards=2)
    world.settle()
    assert not world.evicted


@pytest.mark.parametrize("reach", ["anywhere", "own zone", "unknown"])
def test_a_pod_moves_only_where_its_volumes_are_known_to_reach(world, reach):
    scatter(world, hosts=Hosts(unmodelled=("claim data",)))
    zone = {"anywhere": (), "unknown": None}
    world.reach = lambda pod: zone.get(
        reach, (((Requirement(ZONE, "In", (f"z{pod.node[1]}",)),),),)
    )
    world.create("large", cards=2)
    world.settle(60)
    assert len(world.evicted) == (reach == "anywhere")


def test_a_pod_of_several_cards_moves_and_so_does_one_within_its_node(world):
    world.node("n1", 4)
    world.node("n2", 3)
    world.deploy("pair", on="n1", cards=2, consent=AGREES)
    filler = world.run("filler", on="n2", memory=15000, cards=2)
    world.deploy("small", on="n2", memory=2000, consent=AGREES)
    world.remove(filler[0].uid)
    world.create("large", cards=4)
    world.settle()
    assert all_run(world)
    assert [pod.labels["app"] for pod in world.evicted] == ["pair"]


def test_room_is_made_for_a_group(world):
    scatter(world, nodes=3)
    world.create("group", 2, cards=2, minimum=2)
    world.settle()
    assert len(world.evicted) == 2
    assert all_run(world)


@pytest.mark.parametrize("stateful", [False, True])
@pytest.mark.parametrize("failover", [None, "while it leaves", "once it has gone"])
def test_room_is_kept_for_both(world, stateful, failover):
    world.is_stateful = lambda pod: stateful
    pods = scatter(world, cards=1, memory=8000)
    world.stuck |= {pod.uid for pod in pods}
    world.create("large")
    world.settle(8)
    (victim,) = world.evicted
    if failover == "while it leaves":
        world.fail_over()
    world.create("rival", 2, memory=8000)
    world.settle(8)
    world.remove(victim.uid)
    if failover == "once it has gone":
        world.fail_over()
    world.settle()
    assert {pod.labels["app"] for pod in world.unbound} == {"rival"}
    assert len(world.unbound) == 2


def test_a_berth_is_given_up_if_no_replacement_comes(world):
    world.replaces = lambda pod: False
    scatter(world, cards=1, memory=8000)
    world.create("large")
    world.settle()
    world.create("rival", memory=8000)
    world.settle(60)
    assert not world.running("rival")
    world.settle(90)
    assert all_run(world)


def test_a_refused_eviction_gives_up_the_berth(world):
    pods = scatter(world)
    world.create("large", cards=2)
    world.settle(0)
    world.tick(6)
    while not any(each.paid for each in world.books.reservations.values()):
        world.step() if world.scheduler.is_busy else world.carry_out()
    world.unevictable |= {pod.uid for pod in pods}
    world.drain()
    assert not (world.evicted or world.books.seats or world.books.vacancies)


def test_a_replacement_that_asks_for_more_does_not_get_the_berth(world):
    world.replaces = lambda pod: False
    scatter(world, cards=1, memory=8000)
    world.create("large")
    world.settle()
    world.create("changed", owner=world.evicted[0].owner, memory=9000)
    world.settle()
    assert not (world.running("changed") or world.books.reservations)


@pytest.mark.parametrize(("rate", "moves"), [(0, 0), (2, 4), (600, 10)])
def test_moves_are_made_at_a_bounded_rate(rate, moves):
    """In the first minute: those saved up, and those of the time that passes."""
    world = World(moves=rate)
    scatter(world, nodes=20, cards=1, memory=8000)
    world.create("large", 10)
    world.settle(65)
    assert moves <= len(world.evicted) <= moves + (rate == 2)


def test_pods_that_were_asked_go_at_once_and_where_they_were_asked_to():
    world = World(moves=0)
    pods = scatter(world, nodes=4, consent=Consent())
    (large,) = world.create("large", cards=2)
    world.settle(0)
    world.put(replace(pods[2], consent=Consent(way=Way(large.uid, "n4"))))
    world.put(replace(pods[0], consent=Consent(way=Way("another", "n2"))))
    world.tick(1)
    world.drain()
    assert [pod.uid for pod in world.evicted] == [pods[2].uid]
    world.settle()
    assert [pod.node for pod in world.running("on-n3")] == ["n4"]
    assert all_run(world)


def test_a_pod_that_cannot_be_helped_is_not_searched_for_again_while_nothing_changes(
    world, monkeypatch
):
    for pod in scatter(world):
        world.put(replace(pod, demands=only(pod.node)))
    searches, plan = [], MoveSearch.plan
    monkeypatch.setattr(MoveSearch, "plan", lambda *given: searches.append(1) or plan(*given))
    world.create("large", cards=2)
    world.settle(240)
    assert len(searches) == 1


def test_a_request_that_cannot_be_met_does_not_stop_other_moves(world):
    pods = scatter(world, nodes=3)
    world.budget("on-n1", 0)
    (large,) = world.create("large", cards=2)
    world.put(replace(pods[0], consent=Consent(way=Way(large.uid, "n2"))))
    world.settle()
    assert all_run(world)


def test_a_group_is_helped_soon_after_its_last_member_has_come(world):
    scatter(world, nodes=3)
    for _ in range(2):
        world.create("group", cards=2, minimum=2)
        world.settle()
    assert all_run(world)


@pytest.mark.parametrize("hitch", ["failover", "gate"])
def test_a_berth_waits_for_a_replacement_that_is_late(world, hitch):
    world.replaces = lambda pod: False
    scatter(world, cards=1, memory=8000, priority=9)
    world.create("large")
    world.settle()
    world.create("rival", memory=8000, priority=1, may_preempt=False)
    fields = {"owner": world.evicted[0].owner, "memory": 8000, "priority": 9}
    if hitch == "failover":
        world.fail_over()
        world.settle()
        world.create("heir", **fields)
    else:
        (heir,) = world.create("heir", gated=True, **fields)
        world.settle()
        world.ungate(heir.uid)
    assert not world.running("rival")
    world.settle()
    assert world.running("heir")


def test_a_group_gets_its_moves_though_most_movable_pods_have_nowhere_to_go(world):
    for name in (f"n{number}" for number in range(20)):
        world.node(name, 8)
        world.deploy(f"large-{name}", 7, on=name, memory=9000, consent=AGREES)
        world.deploy(f"small-{name}", on=name, memory=8000, consent=AGREES)
    world.create("group", 4, minimum=4)
    world.settle()
    assert len(world.evicted) == 4
    assert all_run(world)


def two_models(world, t4):
    for name, model in (("a1", "A100"), ("a2", "A100"), ("t1", "T4"), ("t2", "T4")):
        world.node(name, [values.card(0, name, model=model)])
    world.gpu_queue("team", t4, entry(2, model="A100"))
    for name in ("a1", "a2"):
        world.deploy(f"on-{name}", on=name, namespace="team", consent=AGREES)
    world.is_stateful = lambda pod: True
    world.stuck |= set(world.pods)
    world.create("large", 2, hosts=only("a1", "a2"))
    world.settle()


def test_berths_count_in_the_queue_of_the_pods_that_are_moved(world):
    two_models(world, entry(1, 1, "T4"))
    assert len(world.evicted) == 1


def test_a_pod_within_its_guarantee_is_not_moved_to_borrowed_cards(world):
    two_models(world, entry(0, model="T4"))
    assert not world.evicted


def test_a_higher_pod_that_takes_the_room_does_not_call_off_the_move(world):
    scatter(world, priority=9)
    world.run("low", cards=0)
    world.create("large", cards=2)
    world.settle(0)
    world.tick(6)
    while not any(each.paid for each in world.books.reservations.values()):
        world.step() if world.scheduler.is_busy else world.carry_out()
    world.create("high", cards=2, priority=5)
    world.attempt()
    while world.scheduler.is_busy:
        world.step()
    world.drain()
    assert len(world.evicted) == 1


def small_cluster(rng):
    """Its pods lie anywhere, as after a long time."""
    world = World()
    for name in ("n1", "n2", "n3")[: rng.randint(2, 3)]:
        sizes = [rng.choice([16000, 16000, 10000]) for _ in range(rng.randint(1, 3))]
        cards = [values.card(i, name, memory=size, slots=3) for i, size in enumerate(sizes)]
        world.node(name, cards, cpu=8000)

    def make(app, memories, cards):
        memory = rng.choice(memories)
        ask = values.ask(memory, rng.choice([0, 30]) if memory else 100, rng.choice(cards))
        rules = [only(*rng.sample(list(world.nodes), 2)), Hosts(ports=(Port(80),)), apart(app)]
        hosts = rng.choice(rules) if rng.random() < 0.25 else Hosts()
        wants = values.request(ask, cpu=rng.choice([0, 0, 1000, 3000]))
        labels = world.nodes["n1"].labels.set("app", app).delete(HOST)
        return values.pod(wants=wants, hosts=hosts, labels=labels, owner=app)

    bound = []
    for _ in range(rng.randint(4, 7)):
        pod = make(rng.choice("ab"), [0, 3000, 5000, 7000, 9000, 12000], [1, 1, 1, 1, 2])
        if places := list(oracle.placements(world.nodes, bound, [], pod)):
            bound.append(replace(rng.choice(places), demands=pod.hosts, remade=rng.random() < 0.9))
    party = [make("waiting", [0, 0, 9000, 14000], [1, 1, 2]) for _ in range(rng.choice([1, 1, 2]))]
    return world.nodes, bound, party


def fewest_moves(nodes, bound, party):
    def suffices(moved):
        pods = [*party, *(replace(pod, node="", allocation=()) for pod in moved)]
        return oracle.can_run(
            nodes, [pod for pod in bound if pod not in moved], [], pods, len(pods)
        )

    movable = [pod for pod in bound if pod.remade]
    sizes = range(len(movable) + 1) if suffices(movable) else ()
    return next((size for size in sizes if any(map(suffices, combinations(movable, size)))), None)


def test_a_plan_has_the_fewest_moves():
    seen = []
    for seed in range(300):
        nodes, bound, party = small_cluster(random.Random(seed))
        search = MoveSearch(Planner(), Snapshot.of(nodes.values(), bound), ANYONE, {})
        plan = finish(search.plan(party, len(party)))
        seen.append(fewest_moves(nodes, bound, party))
        assert (plan and len(plan.victims)) == seen[-1], seed
        if plan:
            gone = {victim.pod.uid for victim in plan.victims}
            after = [pod for pod in bound if pod.uid not in gone]
            assert len(plan.seats) + len(plan.berths) == len(party) + len(gone)
            for seat in (*plan.seats, *plan.berths):
                pod = replace(seat.pod, node=seat.node, allocation=seat.allocation)
                assert oracle.is_host(nodes, after, pod, seat.node), seed
                after.append(pod)
            assert not list(oracle.overdrawn_cards(nodes, after)), seed
    assert min(map(seen.count, (None, 0, 1, 2, 3))) >= 3
