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
from hami_operator.placement.quota import UNLIMITED, allowance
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


def test_a_pod_too_hard_to_search_everywhere_at_once_is_still_placed_on_a_retry():
    # These fit three cards by every count. Only a search finds that no three of them share one.
    wants = request(*(ask(memory) for memory in [7000] * 3 + [6000] * 3 + [4100]))
    tight = [
        node(f"n{n:03}", [card(i, f"n{n:03}", memory=15800 + n) for i in range(3)])
        for n in range(150)
    ]
    books, placer = Snapshot.of(tight), Placer()
    arrival = pod(wants=wants._replace(policy=Policy(NodePolicy.BINPACK)))
    books = books.with_node(node("z", 8))
    answers = [placer.choose(books, arrival, books.nodes) for _ in range(12)]
    assert answers[0] is None
    assert answers[-1].node == "z"


def test_retired_kinds_of_card_are_forgotten():
    table = NodeTable()
    for serial in range(200):
        replaced = node("n1", [card(0, model=f"model {serial}")])
        candidates = table.candidates(Snapshot.of([replaced, node("n2", 2)]), ["n1", "n2"])
        models = [candidates.kinds[kind].model for kind in candidates.cards(OfCard.KIND)[:, 0]]
        assert models == [f"model {serial}", "NVIDIA A10"]
        assert len(candidates.kinds) < 30
