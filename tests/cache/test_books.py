"""The books' running totals."""

from dataclasses import replace

import pytest

from hami_operator.model.books import Snapshot
from hami_operator.model.quotas import Traits
from tests.values import ask, node, place, pod, request


@pytest.mark.parametrize("held", [True, False])
@pytest.mark.parametrize(
    "change",
    [
        {"ready": False},
        {"node": "n2"},
        {"allocation": ()},
        {"request": request(ask(1000), cpu=500)},
        {"problem": "unreadable"},
        {"priority": 7},
        {"preemptible": False},
        {"traits": Traits(has_deadline=True)},
    ],
)
def test_a_changed_pod_counts_as_if_it_had_always_been_so(change, held):
    empty = Snapshot.of([node("n1"), node("n2")])
    books = place(empty, pod(ask(1000)), on="n1")
    (before,) = books.pods.values()
    if held:
        books = empty.with_hold(replace(before, node="", allocation=()), "n1", before.allocation)
    after = replace(before, **change)
    assert books.with_pod(after) == empty.with_pod(after)
