"""Placement under each vendor's rules, against brute force."""

import random
from dataclasses import replace

import pytest

from hami_operator.formats.allocations import binding_annotations
from hami_operator.formats.limits import Defaults
from hami_operator.formats.pods import read_pod
from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.refusals import BUSY, Refusal
from hami_operator.placement.fit import fit
from hami_operator.placement.placer import Placer
from hami_operator.placement.soundness import is_sound
from hami_operator.vendors import SHIPPED
from tests.vendors import fleet, rules

pytestmark = pytest.mark.filterwarnings("error")

MOST_CARDS = {fleet.MIG: 2, "AWSNeuron": 6, "kunlun": 8, "XPU": 6, "Enflame": 2, "Mthreads": 2}
MOST_CARDS |= {"Metax-SGPU": 2, "Ascend910C": 6, "Ascend910B3": 3, "MLU": 2}


def could_start(book, pod):
    running = [charge.pod for charge in book.charges.values()]
    ways = (replace(pod, allocation=each) for each in rules.allocations(book.node, pod.request))
    return any(rules.may_start(book.node, running, each) for each in ways)


def in_full(placer, question, books, pod):
    """One call does a bounded amount of work."""
    for _ in range(3):
        answer = question(books, pod, "abc")
        if not placer.gave_up:
            break
    return answer


@pytest.mark.parametrize("key", MOST_CARDS)
def test_a_pod_is_placed_if_it_can_be_and_its_annotations_give_the_same_books(key):
    rng, placer, placed, refused = random.Random(key), Placer(), 0, 0
    for trial in range(25):
        # One node has another vendor's cards too, and one has only those.
        counts = {"GCU": 1, key: rng.randint(1, MOST_CARDS[key])}
        nodes = [fleet.node("a", {key: MOST_CARDS[key]}, instance=rng.choice(["inf2", "trn1"]))]
        books = Snapshot.of([*nodes, fleet.node("b", counts), fleet.node("c", {"GCU": 2})])
        for number in range(14):
            containers = 1 if key == "MLU" else rng.choice([1, 1, 1, 2, 2])
            pod, body = fleet.random_pod(rng, key, f"p{trial}-{number}", containers)
            placer.learn(pod)
            results = {name: fit(books.book(name), pod.request) for name in "abc"}
            misses = {name: each for name, each in results.items() if isinstance(each, Refusal)}
            assert misses.keys() == {n for n in "abc" if not could_start(books.book(n), pod)}, pod
            told = in_full(placer, placer.refusals, books, pod)
            assert (
                told.keys()
                == misses.keys()
                == set("abc") - set(in_full(placer, placer.fitting, books, pod))
            )
            for name, refusal in told.items():
                # Waiting cures what is called busy, unless the node could never take the pod.
                if could_start(Snapshot.of([books.book(name).node]).book(name), pod):
                    assert refusal.reason in BUSY
            found = in_full(placer, placer.choose, books, pod)
            assert bool(found) == (len(misses) < 3)
            if found:
                book, seat = books.book(found.node), Charge.of(pod, *found[1:], Stage.SENT)
                running = [charge.pod for charge in book.charges.values()]
                assert rules.may_start(book.node, running, replace(pod, allocation=seat.allocation))
                assert is_sound(book.plus(seat), seat)
                written = binding_annotations(seat, book.node.cards, 0, SHIPPED[pod.vendor])
                body["metadata"].setdefault("annotations", {}).update(written)
                body["spec"]["nodeName"] = found.node
                books = books.with_pod(read_pod(body, Defaults()))
                assert books.book(found.node).used == book.plus(seat).used
            placed, refused = placed + bool(found), refused + (not found)
            if books.charges and rng.random() < 0.25:
                books = books.without_pod(rng.choice(sorted(books.charges)))
    assert min(placed, refused) > 25
