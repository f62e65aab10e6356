"""The series of other vendors' cards, and of MIG instances."""

from collections import Counter
from dataclasses import replace

import pytest

from hami_operator.formats.nodes import read_node
from hami_operator.metrics.exposition import Exposition
from hami_operator.model.allocations import Grant, Instance
from hami_operator.model.books import Snapshot
from hami_operator.model.quotas import Quota, Traits
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.requests import Container, Role
from hami_operator.model.waiting import Waiter
from hami_operator.vendors import DEFAULT, SHIPPED, Vendors
from tests.metrics.mixed import VASTAI, half_of_threads, one_instance, with_case
from tests.metrics.test_exposition import CARD, CONTAINER, samples
from tests.values import ask, card, node, place, pod
from tests.vendors.cases import CASES, node_body

MIB, EMPTY = 2**20, Snapshot()


def by(label, found):
    return {each.labels.get(label): each.value for each in found}


@pytest.mark.parametrize("case", CASES)
def test_pods_add_up_to_cards_and_only_real_memory_is_bytes(case):
    books = with_case(EMPTY, case, "n1")
    found, cards = samples(books), books.book("n1").node.cards
    for family in found.values():
        assert len({frozenset(each.labels.items()) for each in family}) == len(family)
    assert [set(each.labels) for each in found["hami_gpu_shared_count"]] == [CARD] * len(cards)
    assert all(set(each.labels) == CONTAINER for each in found["hami_vgpu_core_allocated_ratio"])
    for amount in ("memory_allocated_bytes", "core_allocated_ratio"):
        held = Counter()
        for each in found[f"hami_vgpu_{amount}"]:
            held[each.labels["device_uuid"]] += each.value
        assert +held == pytest.approx(+Counter(by("device_uuid", found[f"hami_gpu_{amount}"])))
    has_bytes = any(each for name, each in found.items() if "bytes" in name or "overview" in name)
    assert has_bytes == any(SHIPPED[each.vendor].memory for each in cards)


def test_cores_are_in_the_vendor_s_units_and_a_counted_card_is_held_whole():
    found = samples(with_case(half_of_threads(EMPTY, "m1"), VASTAI, "v1"))
    assert by("node", found["hami_gpu_core_limit_ratio"]) == {"m1": 16, "v1": 100}
    assert by("node", found["hami_gpu_core_allocated_ratio"]) == {"m1": 8, "v1": 100}
    assert by("vendor", found["hami_operator_card_whole_cores"]) == {"Mthreads": 16}
    assert by("node", found["hami_operator_node_stranded_cores"]) == {"m1": 0, "v1": 0}


def test_sums_over_a_node_or_the_cluster_keep_the_vendors_apart():
    cards = [card(0, healthy=False), card(1, healthy=False, vendor="Mthreads", cores=16, memory=9)]
    books = Snapshot.of([node(cards=cards, vendors=("", "Mthreads"))])
    for vendor in ("", "DCU", "DCU"):
        waiter = Waiter(pod(ask(), traits=Traits(vendor=vendor)), Refusal(Reason.MEMORY), 0, 0)
        books = books.with_waiter(waiter)
    found = samples(books)
    stranded = by("vendor", found["hami_operator_node_stranded_memory_bytes"])
    assert stranded == {None: 16000 * MIB, "Mthreads": 9 * MIB}
    assert by("vendor", found["hami_operator_node_stranded_cores"]) == {None: 100, "Mthreads": 100}
    waiting = [
        s for s in found["hami_operator_waiting_pods"] if s.labels["reason"] == Reason.MEMORY
    ]
    assert by("vendor", waiting) == {None: 1, "DCU": 2, "Mthreads": 0}


def test_quotas_have_the_vendor_s_own_names_and_units():
    books = place(half_of_threads(Snapshot.of([node()]), "m1"), pod(ask(4000), namespace="others"))
    for vendor, memory in (("", 5000), ("Mthreads", 64 * 512)):
        books = books.with_quota(Quota("others", "both", memory=memory, vendor=vendor))
    renamed = replace(DEFAULT, memory="example.com/mem")
    found = samples(books, Exposition(Vendors([renamed, SHIPPED["Mthreads"]])))
    assert by("quota_name", found["hami_resource_quota_used"]) == {
        "example.com/mem": 4000,
        "nvidia.com/gpucores": 0,
        "mthreads.com/sgpu-memory": 32,
        "mthreads.com/sgpu-core": 8,
    }
    limits = by("quota_name", found["hami_resource_quota_limit"])
    assert limits == {"example.com/mem": 5000, "mthreads.com/sgpu-memory": 64}
    used = by("vendor", found["hami_operator_quota_used"])
    assert used == {None: 4000 * MIB, "Mthreads": 32 * 512 * MIB}


def test_a_node_whose_pods_a_stock_plugin_serves_shows_no_trouble():
    stock = read_node(node_body(CASES["Kunlun: whole cards by wing"]))
    theirs = pod(ask(), node="n1", problem="no allocation", traits=Traits(vendor="kunlun"))
    down = replace(stock, problem=Refusal(Reason.PLUGIN_DOWN))
    for books in (Snapshot.of([stock], [theirs]), Snapshot.of([down])):
        found = samples(books)
        assert not found["hami_operator_unaccounted_pod"] + found["hami_operator_node_problem"]
    shared = with_case(EMPTY, "Kunlun: whole cards by wing", "n1").with_pod(theirs)
    assert samples(shared)["hami_operator_unaccounted_pod"]


def test_an_instance_is_shown_once_with_its_pod_before_and_after_it_is_made():
    books = one_instance(EMPTY, "n1")
    (bound,) = books.pods.values()
    found = samples(books)
    (reserved,) = found["hami_operator_mig_instance_bytes"]
    facts = [reserved.labels[key] for key in ("pod", "profile", "placement_size", "mig_uuid")]
    assert (facts, reserved.value) == (["p0", "1g.5gb", "1", ""], 4864 * MIB)
    assert not found["hami_node_gpu_mig_instance_info"]

    made = Instance("GPU-a", "MIG-1", "1g.5gb", "7", "0", reserved.labels["placement_start"], "1")
    twice = Grant(Container("init", 1, Role.INIT), bound.allocation[0].shares), *bound.allocation
    found = samples(books.with_pod(replace(bound, allocation=twice, instances=(made, made))))
    assert by("mig_uuid", found["hami_operator_mig_instance_bytes"]) == {"MIG-1": 4864 * MIB}
    assert by("mig_uuid", found["hami_node_gpu_mig_instance_info"]) == {"MIG-1": 1}


def test_an_unaccounted_pod_strands_only_its_own_vendor_s_cards():
    cards = [card(0), card(1, vendor="Mthreads", cores=16, memory=9)]
    theirs = pod(ask(), node="n1", problem="no allocation", traits=Traits(vendor="Mthreads"))
    found = samples(Snapshot.of([node(cards=cards, vendors=("", "Mthreads"))], [theirs]))
    assert by("vendor", found["hami_operator_node_stranded_cores"]) == {None: 0, "Mthreads": 100}
