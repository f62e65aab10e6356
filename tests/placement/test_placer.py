import gc
import random
import weakref
from dataclasses import replace

import pytest

from hami_operator.model.allocations import footprint
from hami_operator.model.books import Snapshot
from hami_operator.model.refusals import Refusal
from hami_operator.model.requests import NodePolicy, Policy, Selector
from hami_operator.placement.fit import fit
from hami_operator.placement.placer import Placer
from hami_operator.placement.quota import UNLIMITED, Allowance, allowance
from hami_operator.placement.table import NodeTable, OfCard
from tests.placement.test_fit import is_legal
from tests.placement.worlds import random_books, random_request
from tests.values import ask, card, node, pod, request

pytestmark = pytest.mark.filterwarnings("error")


def test_every_answer_agrees_with_fit_whatever_snapshot_came_before():
    chance, placer, placed = random.Random(3), Placer(), 0
    worlds = [random_books(chance, nodes=6, most_cards=most) for most in (2, 4, 10)]
    for _ in range(2000):
        at = chance.randrange(len(worlds))
        if chance.random() < 0.1:
            worlds[at] = random_books(chance, nodes=6)
        books, arrival = worlds[at], pod(wants=random_request(chance))
        names = chance.sample([f"n{number}" for number in range(7)], chance.randint(0, 7))
        left = allowance(books, arrival)
        results = {name: fit(books.book(name), arrival.request, left) for name in names}
        refused = {name: each for name, each in results.items() if isinstance(each, Refusal)}
        if chance.random() < 0.2:
            placer.learn(arrival)

        refusals = placer.refusals(books, arrival, names, left)
        assert refusals == refused if left is UNLIMITED else refusals.keys() == refused.keys()
        found = placer.choose(books, arrival, iter(names), left)
        costs = placer.costs(books, arrival, names, left)
        assert costs.keys() == results.keys() - refused.keys()
        assert bool(found) == bool(costs)
        assert placer.fitting(books, arrival, names, left) == [n for n in names if n in costs]
        if found:
            placed += 1
            assert is_legal(books.book(found.node), arrival.request, left, found.allocation)
            if chance.random() < 0.5:
                worlds[at] = books.with_hold(arrival, found.node, found.allocation)
    assert 300 < placed < 1700


def test_what_if_questions_leave_no_trace_in_the_answers():
    chance, plain, pestered = random.Random(4), Placer(), Placer()
    sizes = [16000, 40000]
    nodes = [
        node(f"n{n}", [card(i, f"n{n}", memory=sizes[n % 2]) for i in range(4)]) for n in range(12)
    ]
    books, names = Snapshot.of(nodes), [each.name for each in nodes]
    for _ in range(150):
        arrival = pod(wants=random_request(chance, (1, 1, 2)))
        plain.learn(arrival)
        pestered.learn(arrival)
        what_if = books.without_charge(chance.choice(sorted(books.charges) or [""]))
        pestered.choose(what_if.without_node("n3"), pod(ask(1000)), chance.sample(names, 5))
        found = plain.choose(books, arrival, names)
        assert pestered.choose(books, arrival, chance.sample(names, len(names))) == found
        if found:
            costs = plain.costs(books, arrival, names)
            assert found[:2] == min((cost, name) for name, cost in costs.items())
            books = books.with_hold(arrival, found.node, found.allocation)


@pytest.mark.parametrize("policy", NodePolicy)
@pytest.mark.parametrize("name", ["gpus", "plain", "unknown"])
def test_a_pod_without_gpus_goes_to_any_offered_node(policy, name):
    books = Snapshot.of([node("gpus", 2), node("plain", 0)])
    arrival, placer = pod(wants=request(cpu=1000, policy=Policy(policy))), Placer()
    placer.learn(pod(wants=request(ask(4000, 20), cpu=2000)))
    placer.learn(arrival)
    assert placer.choose(books, arrival, [name])[1:] == (name, ())
    assert placer.costs(books, arrival, [name]).keys() == {name}
    assert placer.refusals(books, arrival, [name]) == {}


def test_absurd_amounts_are_learned_without_harm():
    books, placer = Snapshot.of([node("n1", 2)]), Placer()
    for wants in (
        request(ask(2**60, cards=1024), cpu=2**70, ram=2**70),
        request(ask(1), cpu=2**70, ram=2**70),
        request(ask(2**60)),
    ):
        placer.learn(pod(wants=wants))
        found = placer.choose(books, pod(ask(1000)), ["n1"])
        assert [used.memory for _, used in footprint(found.allocation)] == [1000]
        assert bool(placer.refusals(books, pod(wants=wants), ["n1"])) == (wants.asks[0].memory > 1)


def test_memory_stays_bounded_while_nodes_shapes_and_cards_come_and_go():
    class Name(str):
        """Unlike a plain string, it can be watched for being let go."""

    placer, books, names, models = Placer(), Snapshot(), weakref.WeakSet(), weakref.WeakSet()
    for serial in range(3000):
        name, model = Name(f"n{serial}"), Name(f"model {serial}")
        names.add(name)
        models.add(model)
        books = books.without_node(f"n{serial - 5}").with_node(node(name, [card(0, name)]))
        arrival = pod(wants=request(ask(1 + serial), selector=Selector(banned_models=(model,))))
        placer.learn(arrival)
        if serial % 5 == 0:
            found = placer.choose(books, replace(arrival, request=request(ask(1))), books.nodes)
            assert found.node in books.nodes
    gc.collect()
    assert len(names) < 50
    assert len(models) < 1600


def tight_nodes():
    """A pod fits each by every count. Only a search finds that it fits none but `z`."""
    sizes = [7000] * 3 + [6000] * 3 + [4100]
    wants = request(*map(ask, sizes), policy=Policy(NodePolicy.BINPACK))
    tight = [
        node(f"n{n:03}", [card(i, f"n{n:03}", memory=15800 + n) for i in range(3)])
        for n in range(150)
    ]
    return Snapshot.of([*tight, node("z", 5)]), pod(wants=wants)


@pytest.mark.parametrize("question", ["choose", "costs", "fitting", "refusals"])
def test_a_call_that_gives_up_says_so_and_ends_with_the_full_answer_if_repeated(question):
    (books, arrival), placer, answers = tight_nodes(), Placer(), []
    names = sorted(books.nodes)
    while not answers or placer.gave_up:
        assert len(answers) < 50
        # Neither other questions, new objects for the same books nor an ample quota undo progress.
        placer.choose(Snapshot.of(node(name) for name in names), pod(ask(1000)), names)
        assert not placer.gave_up
        books, ample = tight_nodes()[0], Allowance(10**6 + len(answers))
        answers.append(getattr(placer, question)(books, arrival, names, ample))
    assert len(answers) > 1
    if question == "choose":
        assert [each and each.node for each in answers] == [None] * (len(answers) - 1) + ["z"]
    else:
        full = set(names[:-1]) if question == "refusals" else {"z"}
        assert all(set(each) <= full for each in answers)
        assert set(answers[-1]) == full


def test_a_pod_pinned_to_one_card_is_placed_at_once_among_many_different_nodes():
    nodes = [node(f"n{n}", [card(0, f"n{n}")], devices=1 + n) for n in range(2000)]
    books, placer = Snapshot.of(nodes), Placer()
    arrival = pod(wants=request(ask(1000), selector=Selector(uuids=("GPU-n999-0",))))
    assert placer.choose(books, arrival, books.nodes).node == "n999"
    assert len(placer.refusals(books, arrival, books.nodes)) == 1999
    assert not placer.gave_up


def test_containers_that_the_arrays_have_no_work_left_for_still_count(monkeypatch):
    monkeypatch.setattr("hami_operator.placement.screen.MOST_WORK", 0)
    monkeypatch.setattr("hami_operator.placement.least_waste.cost.MOST_WORK", 0)
    chance, placer = random.Random(6), Placer()
    for _ in range(100):
        books, arrival = random_books(chance, 6, 10), pod(wants=random_request(chance, (2, 3, 4)))
        wants, names = arrival.request, sorted(books.nodes)
        fits = [name for name in names if not isinstance(fit(books.book(name), wants), Refusal)]
        assert placer.refusals(books, arrival, names).keys() == set(names) - set(fits)
        assert placer.costs(books, arrival, names).keys() == set(fits)
        found = placer.choose(books, arrival, names)
        assert found.node in fits if fits else found is None


def test_warmed_nodes_are_not_encoded_again(monkeypatch):
    books, placer = Snapshot.of(node(name) for name in "abc"), Placer()
    for names in ("ab", "", "c"):
        placer.warm(books, names)
    monkeypatch.delattr(NodeTable, "_update")
    assert placer.choose(books, pod(ask(1000)), "abc").node == "a"


def test_retired_kinds_of_card_are_forgotten():
    table = NodeTable()
    for serial in range(200):
        replaced = node("n1", [card(0, model=f"model {serial}")])
        candidates = table.candidates(Snapshot.of([replaced, node("n2", 2)]), ["n1", "n2"])
        models = [candidates.kinds[kind].model for kind in candidates.cards(OfCard.KIND)[:, 0]]
        assert models == [f"model {serial}", "NVIDIA A10"]
        assert len(candidates.kinds) < 30
