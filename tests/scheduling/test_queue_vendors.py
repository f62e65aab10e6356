"""A queue's amounts apply to each vendor's cards apart."""

import random
from collections import Counter

import click
import pytest

from hami_operator.console.queues import Standings, as_written
from hami_operator.console.queues_text import render_queues
from hami_operator.console.rationing import queue_figures, raises, unlimited
from hami_operator.formats.queues import read_queue, status_of
from hami_operator.metrics.queues import queue_families
from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Model, Size
from hami_operator.model.marks import mark
from hami_operator.model.parts import CARD
from hami_operator.model.pods import Group
from hami_operator.model.queues import Queue
from hami_operator.model.quotas import Traits
from hami_operator.model.refusals import Reason
from hami_operator.model.requests import Selector
from hami_operator.model.reservations import Ground
from hami_operator.scheduling.accounts import accounts
from hami_operator.scheduling.entitlement import Entitlement
from hami_operator.scheduling.lineup import Lineup
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.plans import Plan
from hami_operator.scheduling.rights import Right
from hami_operator.scheduling.slices import finish
from tests import values
from tests.scheduling.world import entry

OTHER = "DCU"
_ALL = mark(*range(4))


def other_node(name, count, vendor=OTHER, model="NVIDIA A10"):
    """Its cards have the same name as the default vendor's."""
    cards = [values.card(at, name, vendor=vendor, model=model) for at in range(count)]
    return values.node(name, cards, vendors=(vendor,))


def submit(world, team, vendor, count=1, **fields):
    wants = values.request(values.ask(cores=100)._replace(vendor=vendor))
    fields = {"namespace": team, "traits": Traits(vendor=vendor), "wants": wants} | fields
    pods = [world.add(values.pod(**fields)) for _ in range(count)]
    world.settle(10)
    return pods


def running(world):
    return Counter((pod.namespace, pod.vendor) for pod in world.bound if not pod.terminating)


def account(world, name):
    return finish(accounts(world.books))[name]


@pytest.fixture
def mixed(world):
    world.node("n1", 4)
    world.put_node(other_node("d1", 4))
    return world


def test_each_vendor_has_the_whole_limit(mixed):
    mixed.gpu_queue("a", entry(1, 2))
    *_, last = submit(mixed, "a", OTHER, 3)
    submit(mixed, "a", "", 3)
    assert running(mixed) == {("a", OTHER): 2, ("a", ""): 2}
    assert {each.refusal for each in mixed.books.waiting.values()} == {
        (Reason.LIMIT, "DCU cards in GpuQueue a", None),
        (Reason.LIMIT, "cards in GpuQueue a", None),
    }
    assert list(queue_figures(mixed.books, last)) == [
        "a uses 2 DCU cards, with 1 guaranteed and a limit of 2"
    ]


def test_the_remedy_for_a_limit_names_its_entry_whichever_vendor_it_stops(mixed):
    mixed.gpu_queue("a", entry(limit=1))
    _, pod = submit(mixed, "a", OTHER, 2)
    seat = Planner().place(unlimited(mixed.books, pod), pod, ["d1"])
    (made,) = raises(mixed.books, pod, [Plan((seat,))], promising=False)
    assert made.advice == "give GpuQueue a limit: 2, of each vendor"
    assert '"/spec/cards/0/limit"' in made.commands[0]


@pytest.mark.parametrize(("first", "second"), [("", OTHER), (OTHER, "")])
def test_a_guarantee_is_taken_back_whatever_is_used_of_another_vendor(mixed, first, second):
    mixed.gpu_queue("a", entry(2))
    mixed.gpu_queue("b", entry(2))
    submit(mixed, "a", first, 4)
    submit(mixed, "b", second, 4)
    submit(mixed, "a", second, 3)
    mixed.settle(100)
    assert running(mixed) == {("a", first): 4, ("a", second): 2, ("b", second): 2}


def test_a_loan_of_one_vendor_exposes_no_pod_of_another(mixed):
    mixed.gpu_queue("a", entry(2))
    mixed.gpu_queue("b", entry(2))
    submit(mixed, "b", OTHER, 4)
    submit(mixed, "b", "", 2, group=Group("b", "training", 2))
    submit(mixed, "unqueued", "", 2)
    waiting = submit(mixed, "a", "", 2)
    mixed.settle(100)
    right = Right(mixed.books, waiting, Ground("a"))
    exposed = {each.pod.vendor for each in mixed.books.charges.values() if right.worth(each)}
    assert (mixed.evicted, exposed) == ([], {OTHER})


def test_a_waiting_pod_of_one_vendor_costs_its_queue_no_turn_at_another(mixed):
    mixed.gpu_queue("a")
    mixed.gpu_queue("b")
    submit(mixed, "a", OTHER, 4)
    submit(mixed, "b", "", 2)
    ending, _ = submit(mixed, "unqueued", "", 2)
    submit(mixed, "b", "")
    submit(mixed, "a", OTHER)
    submit(mixed, "a", "")
    lineup = Lineup(mixed.books, mixed.unbound, Entitlement())
    order = iter(lambda: lineup.pop(mixed.books, bool, None), None)
    assert [pod.namespace for pod in order if not pod.vendor] == ["a", "b"]
    mixed.remove(ending.uid)
    mixed.settle(10)
    assert running(mixed)["a", ""] == 1


@pytest.mark.parametrize("seed", range(4))
def test_another_vendor_s_nodes_change_no_pool_and_add_no_problem(seed):
    rng, models = random.Random(seed), ("A10", "T4")
    for _ in range(50):
        nodes = [
            values.node(m, [values.card(at, m, model=m) for at in range(rng.randint(1, 6))])
            for m in models
        ]
        queues = [
            Queue(
                f"q{at}",
                parent=rng.choice(["", "q0"]) * bool(at),
                entries=tuple(
                    entry(rng.randint(0, 4), model=m)
                    for m in rng.sample((*models, ""), rng.randint(0, 2))
                ),
            )
            for at in range(3)
        ]
        books = Snapshot.of(nodes, queues=queues)
        more = books.with_node(other_node("d1", rng.randint(1, 9), model=rng.choice(models)))
        after = finish(accounts(more))
        for name, before in finish(accounts(books)).items():
            own = [b for b in after[name].balances if b.pool.models and not b.pool.vendor]
            assert own == [each for each in before.balances if each.pool.models]
            if all(each.pool.models for each in before.balances):
                assert after[name].problems == before.problems


def test_a_guarantee_that_no_vendor_can_honour_is_a_problem(world):
    world.put_node(other_node("d1", 2))
    world.put_node(other_node("m1", 1, "MLU"))
    world.gpu_queue("a", entry(2))
    assert not account(world, "a").problems
    world.gpu_queue("a", entry(3))
    (problem,) = account(world, "a").problems
    assert "has only 2 of the DCU cards left" in problem.message


MODELS = {
    "tesla": Model("", "Tesla V100"),
    "a10": Model("", "NVIDIA A10"),
    "k100": Model("DCU", "DCU-K100"),
    "z100": Model("DCU", "DCU-Z100"),
    "mlu": Model("MLU", "MLU"),
    "mr": Model("MR-V100", "MR-V100"),
    "910": Model("Ascend910B3", "Ascend910B3"),
    "310": Model("Ascend310P", "Ascend310P"),
}


@pytest.mark.parametrize(
    ("written", "matched"),
    [
        ("nvidia", "tesla a10"),
        ("nvidia.com/gpu", "tesla a10"),
        ("NVIDIA A10", "a10"),
        ("V100", "tesla mr"),
        (" Hygon ", "k100 z100"),
        ("hygon.com/dcunum", "k100 z100"),
        ("Hygon K100", "k100"),
        ("=Hygon K10", ""),
        ("Cambricon", "mlu"),
        ("Iluvatar", "mr"),
        ("Ascend", "910 310"),
        ("Huawei", "910 310"),
        ("Ascend 910B", "910"),
        ("Huawei Ascend 910B", "910"),
        ("huawei.com/Ascend310P", "310"),
        ("Hygonal", ""),
    ],
)
def test_an_entry_names_a_vendor_as_people_do(written, matched):
    (found,) = read_queue(
        {"metadata": {"name": "q"}, "spec": {"cards": [{"model": written}]}}
    ).entries
    assert [name for name, model in MODELS.items() if found.matches(model)] == matched.split()


def table(status):
    body = {"metadata": {"name": "a", "generation": 1}, "status": status}
    lines = render_queues(Standings(as_written([body])), False)
    return [" ".join(click.unstyle(line).split()) for line in lines]


def test_the_status_the_table_and_the_series_show_each_vendor_apart(mixed):
    mixed.gpu_queue("a", entry(2))
    submit(mixed, "a", "", 3)
    submit(mixed, "a", OTHER)
    submit(mixed, "unqueued", OTHER, 3)
    submit(mixed, "a", OTHER, 2)
    status = status_of(found := account(mixed, "a"), 1)
    assert [status[key] for key in ("vendor", "honoured", "used", "unmet")] == ["NVIDIA", 2, 3, 0]
    assert "owed 1 of the guaranteed DCU cards" in status["conditions"][1]["message"]
    assert table(status)[:3] == [
        "QUEUE WEIGHT VENDOR MODEL GUARANTEED LIMIT USED BORROWED WAITING",
        "a 1 NVIDIA any 2 none 3 1 0",
        "DCU any 2 none 1 0 2",
    ]
    series = {
        family.name.removeprefix("hami_operator_queue_"): {
            each.labels.get("vendor"): each.value for each in family.samples
        }
        for family in queue_families({"a": found})
    }
    assert series["used_cards"] == {None: 3, OTHER: 1}
    assert series["waiting_pods"] == {None: 0, OTHER: 2}
    assert found.totals(OTHER)["unmet"] == CARD


def test_a_status_from_before_the_vendors_is_the_default_one_s():
    status = {"cards": [{"models": ["Tesla T4"], "guaranteed": 2, "honoured": 2, "used": 1}]}
    assert table(status)[1] == "a 1 any 2 none 1 0 0"


def test_an_instance_counts_at_its_own_size_whether_it_runs_or_waits(world):
    sizes = Size("1g", 2000, 25, 1, tuple(map(mark, range(4)))), Size("4g", 15000, 100, 4, (_ALL,))
    world.put_node(values.node("m1", [values.card(0, "m1", mode="mig", sizes=sizes)]))
    world.node("n1")
    world.gpu_queue("a", entry(0.6, 0.6))
    wants = values.request(values.ask(160), selector=Selector(modes=("mig",)))
    submit(world, "a", "", 3, wants=wants)
    (balance,) = account(world, "a").balances
    assert (balance.used, balance.waiting, balance.unmet) == (CARD // 2, CARD // 4, 0)
