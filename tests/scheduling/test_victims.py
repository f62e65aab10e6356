"""The victim plan against exhaustive search."""

import random
from itertools import chain, combinations

import pytest
from immutables import Map

from hami_operator.model.books import Snapshot
from hami_operator.model.disruptions import Budget
from hami_operator.model.pods import Group
from hami_operator.model.quotas import Quota
from hami_operator.model.requests import Role
from hami_operator.model.selectors import Requirement
from hami_operator.placement.placer import Placer
from hami_operator.placement.quota import allowance
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.slices import finish
from tests.values import ask, card, node, place, pod

GUARDED = Map(app="guarded")
TEAM = Group("default", "team", 2)


def plan_for(books, preemptor, planner=None):
    return finish((planner or Planner()).victims(books, preemptor, books.nodes)).plan


def crowded(rng):
    names = ["n1", "n2"][: rng.randint(1, 2)]
    sizes = [
        [card(i, name, memory=rng.choice([8000, 16000]), slots=3) for i in range(rng.randint(1, 3))]
        for name in names
    ]
    books = Snapshot.of(map(node, names, sizes))
    for _ in range(25):
        tenant = pod(
            ask(
                rng.choice([2000, 5000, 8000]),
                rng.choice([0, 0, 20, 50, 100]),
                rng.choice([1, 1, 1, 2]),
            ),
            priority=rng.choice([0, 0, 1, 2, 5]),
            labels=GUARDED if rng.random() < 0.3 else Map(),
            group=TEAM if rng.random() < 0.25 else None,
        )
        if len(books.charges) < 8 and Placer().choose(
            books, tenant, names, allowance(books, tenant)
        ):
            books = place(books, tenant)
    if rng.random() < 0.4:
        selector = (Requirement("app", "In", ("guarded",)),)
        books = books.with_budget(Budget("default", "b", selector, rng.randint(0, 1)))
    if rng.random() < 0.3:
        used = sum(charge.amount.memory for charge in books.charges.values())
        books = books.with_quota(Quota("default", "q", used + rng.choice([0, 4000])))
    return books


def urgent(rng):
    def one(role):
        amounts = (
            rng.choice([0, 4000, 7000, 12000]),
            rng.choice([0, 0, 60, 100]),
            rng.choice([1, 1, 2]),
        )
        return ask(*amounts, percent=50, role=role)

    roles = rng.choice([[], [], [Role.APP], [Role.INIT], [Role.SIDECAR, Role.INIT]])
    return pod(*map(one, [*roles, Role.APP]), priority=rng.choice([1, 2, 5]))


def cost(victims):
    amounts = [charge.amount for charge in victims]
    top = max(charge.pod.priority for charge in victims)
    return top, len(victims), sum(a.memory for a in amounts), sum(a.cores for a in amounts)


def works(books, preemptor, name, victims):
    team = [charge for charge in books.charges.values() if charge.pod.group]
    left = [charge for charge in team if charge not in victims]
    if len(left) < len(team) and 0 < len(left) < TEAM.minimum:
        return False
    allowed = books.budgets["default"]["b"].allowed if books.budgets else len(victims)
    if sum(charge.pod.labels == GUARDED for charge in victims) > allowed:
        return False
    for charge in victims:
        books = books.without_charge(charge.pod.uid)
    return Placer().choose(books, preemptor, [name], allowance(books, preemptor)) is not None


@pytest.mark.parametrize("seed", range(8))
def test_the_plan_is_the_cheapest_that_exists(seed):
    rng, planner, planned = random.Random(seed), Planner(), 0
    for _ in range(40):
        books, preemptor = crowded(rng), urgent(rng)
        if Placer().choose(books, preemptor, books.nodes, allowance(books, preemptor)):
            continue
        lower = [c for c in books.charges.values() if c.pod.priority < preemptor.priority]
        subsets = chain.from_iterable(combinations(lower, n) for n in range(1, len(lower) + 1))
        working = (
            s
            for s in sorted(subsets, key=cost)
            if any(works(books, preemptor, n, s) for n in books.nodes)
        )
        best, plan = next(working, None), plan_for(books, preemptor, planner)
        assert bool(plan) == bool(best)
        if plan:
            planned += 1
            assert cost(plan.victims) == cost(best)
            victims = [books.charges[each.pod.uid] for each in plan.victims]
            assert works(books, preemptor, plan.seats[0].node, victims)
    assert planned >= 3


def test_pods_that_are_leaving_anyway_spare_the_others():
    leaving = pod(ask(16000), terminating=True, priority=5)
    books = place(Snapshot.of([node("n1"), node("n2")]), pod(ask(16000)), leaving)
    plan = plan_for(books, pod(ask(16000), priority=9))
    assert (plan.victims, plan.awaited) == ((), (books.charges[leaving.uid],))


def test_a_whole_node_of_small_pods_is_cleared_within_the_step_limit():
    books = place(Snapshot.of([node(cards=8)]), *(pod(ask(1600)) for _ in range(80)))
    assert len(plan_for(books, pod(ask(cards=8), priority=1)).victims) == 80
    assert len(plan_for(books, pod(ask(8000, cards=8), priority=1)).victims) == 40
