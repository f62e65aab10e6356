"""HAMi's outcomes, in process: from a node and a pod to the annotations, and back."""

import time

import pytest

from hami_operator.formats import FormatError
from hami_operator.formats.allocations import binding_annotations
from hami_operator.formats.asking import settled, vendor_of
from hami_operator.formats.limits import Defaults
from hami_operator.formats.nodes import read_node
from hami_operator.formats.pods import read_pod, read_request
from hami_operator.model.books import Snapshot
from hami_operator.placement.soundness import is_sound
from hami_operator.scheduling.planner import Planner
from tests.vendors.cases import CASES, case_pod, differences, node_body

DEFAULTS = Defaults()


@pytest.mark.parametrize("name", CASES)
def test_a_pod_gets_what_hami_gives_and_a_restart_reads_the_same_charge(name):
    books, planner = Snapshot().with_node(read_node(node_body(CASES[name]))), Planner()
    cards = books.book("n1").node.cards
    for given in CASES[name]["pods"]:
        body, expected = case_pod(given), given["expected"]
        body["metadata"]["uid"] = given["name"]
        vendor = vendor_of(body["spec"], DEFAULTS.vendors)
        if expected["result"] == "refused":
            with pytest.raises(FormatError):
                read_request(body, DEFAULTS)
            continue
        if cards[0].code:
            main = body["spec"]["containers"][0]
            main["resources"]["limits"][vendor.count] = settled(
                main, {}, vendor, cards[0].sizes
            ).cards
        pod = read_pod(body, DEFAULTS)
        assert not pod.problem
        planner.placer.learn(pod)
        seat = planner.place(books, pod, ["n1"])
        assert bool(seat) == (expected["result"] == "bound"), given["name"]
        assert bool(planner.refusals(books, pod, ["n1"])) != bool(seat)
        if seat:
            assert is_sound(books.book("n1").plus(seat), seat)
            written = binding_annotations(seat, cards, time.time(), vendor)
            assert differences(written, expected) == {}
            body["metadata"].setdefault("annotations", {}).update(written)
            body["spec"]["nodeName"] = "n1"
            books = books.with_pod(read_pod(body, DEFAULTS))
            assert books.charges[pod.uid].allocation == seat.allocation
