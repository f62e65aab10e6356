"""How much of each guarantee is honoured, and which queue has a namespace."""

import random
from itertools import combinations

import pytest

from hami_operator.model.books import Snapshot
from hami_operator.model.parts import CARD
from hami_operator.model.queues import Queue
from tests import values
from tests.scheduling.world import entry

MODELS = ("H100", "A10", "T4")


def tree(counts, *queues):
    """The queues are given oldest first."""
    nodes = [
        values.node(model, [values.card(at, model, model=model) for at in range(count)])
        for model, count in zip(MODELS, counts, strict=False)
    ]
    aged = [queue._replace(created=f"{at:02}") for at, queue in enumerate(queues)]
    return Snapshot.of(nodes, queues=aged).tree


def honoured(found):
    return {name: sum(p.guaranteed for p in pools) / CARD for name, pools in found.pools.items()}


def queue(name, *entries, **fields):
    return Queue(name, entries=entries, **fields)


def test_the_youngest_guarantee_is_cut_and_an_absurd_one_comes_last():
    queues = queue("typo", entry(400)), queue("z", entry(4)), queue("a", entry(6))
    assert honoured(tree([8], *queues)) == {"typo": 0, "z": 4, "a": 4}


def test_children_draw_on_the_nearest_ancestor_with_a_guarantee():
    found = tree(
        [8],
        queue("top", entry(4)),
        queue("middle", parent="top"),
        queue("a", entry(3), parent="middle"),
        queue("b", entry(3), parent="top"),
        queue("other", entry(4)),
    )
    assert honoured(found) == {"top": 4, "middle": 0, "a": 3, "b": 1, "other": 4}


@pytest.mark.parametrize("seed", range(4))
def test_guarantees_are_cut_only_where_the_cards_cannot_serve_them_all(seed):
    rng = random.Random(seed)
    for _ in range(50):
        counts = [rng.randint(1, 4) for _ in MODELS]
        queues = [
            queue(
                f"q{at}", *(entry(rng.randint(0, 3), model=m) for m in [*rng.sample(MODELS, 1), ""])
            )
            for at in range(rng.randint(1, 3))
        ]
        found = tree(counts, *queues)
        pools = [pool for each in found.pools.values() for pool in each]

        def fit(amounts, found=found, pools=pools):
            return all(
                sum(a for a, pool in zip(amounts, pools, strict=True) if pool.models <= set(some))
                <= sum(found.capacity[model] for model in some)
                for size in (1, 2, 3)
                for some in combinations(found.capacity, size)
            )

        amounts = [pool.guaranteed for pool in pools]
        assert fit(amounts)
        for at, pool in enumerate(pools):
            more = [amount + (place == at) for place, amount in enumerate(amounts)]
            assert pool.guaranteed == pool.entry.guaranteed or not fit(more)


def test_the_older_queue_keeps_a_namespace():
    found = tree([1], queue("z", namespaces=("lab",)), queue("a", namespaces=("lab", "own")))
    assert dict(found.owners) == {"lab": "z", "own": "a"}


def test_a_cycle_and_a_missing_parent_make_roots():
    parents = {"a": "b", "b": "a", "c": "a", "d": "c", "lost": "nobody", "own": "own"}
    found = tree([1], *(queue(name, parent=parent) for name, parent in parents.items()))
    roots = {name: (name,) for name in ("a", "b", "lost", "own")}
    assert dict(found.paths) == roots | {"c": ("a", "c"), "d": ("a", "c", "d")}
