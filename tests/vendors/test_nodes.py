"""Whose a node's cards are, and what its running pods take of them."""

import json
from dataclasses import replace

import pytest

from hami_operator.formats.allocations import binding_annotations
from hami_operator.formats.limits import Defaults
from hami_operator.formats.nodes import read_node
from hami_operator.formats.pods import read_pod
from hami_operator.formats.quotas import read_quotas
from hami_operator.formats.refusals import explain
from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.refusals import NEAREST_FIRST, Reason, Refusal
from hami_operator.model.selectors import Taint
from hami_operator.placement import foreign
from hami_operator.placement.fit import fit
from hami_operator.placement.placer import Placer
from hami_operator.placement.quota import allowance
from hami_operator.vendors import NVIDIA, SHIPPED
from tests.bodies import pod_body
from tests.values import place
from tests.vendors import fleet

AMD, BIREN, KUNLUN, ASCEND = (SHIPPED[key] for key in ("AMD", "Biren", "kunlun", "Ascend910B3"))
GCU = "enflame.com/gcu"


def pod(*limits, on="", name="p", annotations=None, scheduler="hami-scheduler"):
    sections = ({"name": f"c{n}", "resources": {"limits": each}} for n, each in enumerate(limits))
    body = pod_body(name, *sections, annotations=annotations or {})
    body["metadata"]["uid"] = name
    body["spec"] |= {"nodeName": on, "schedulerName": scheduler}
    return read_pod(body, Defaults())


def node(counts, name="n1", allocatable=None, capacity=None):
    body = fleet.node_body(name, counts)
    body["status"]["capacity"] |= capacity or {}
    body["status"]["allocatable"] |= (capacity or {}) | (allocatable or {})
    return read_node(body)


def outcome(books, wanted, name="n1"):
    found = fit(books.book(name), wanted.request)
    return found.reason if isinstance(found, Refusal) else [s.card for g in found for s in g.shares]


def test_a_stock_plugins_pod_on_one_of_our_nodes_is_none_of_our_business():
    host = node({"": 1}, capacity={AMD.count: "1"})
    books = Snapshot.of([host], [pod({AMD.count: 1}, on="n1", scheduler="default-scheduler")])
    assert (books.book("n1").devices, outcome(books, pod({NVIDIA.count: 1}))) == (0, ["n1--0"])
    assert foreign.is_meant_for_them(books, pod({AMD.count: 1}, name="next"))


def test_one_vendors_stopped_plugin_leaves_the_others_cards_in_service():
    books = Snapshot.of([node({"": 1, "Biren": 1}, allocatable={NVIDIA.count: "0"})])
    assert outcome(books, pod({BIREN.count: 1})) == ["n1-Biren-0"]
    assert outcome(books, pod({NVIDIA.count: 1})) is Reason.UNHEALTHY


def test_no_more_cards_are_given_than_the_kubelet_has_in_good_health():
    books = Snapshot.of([node({"GCU": 4}, allocatable={GCU: "3"})])
    assert outcome(books, pod({GCU: 4})) is Reason.DEVICES
    assert len(outcome(books, pod({GCU: 3}))) == 3


def test_kunluns_driver_has_handles_for_24_shares():
    assert node({"XPU": 8}).devices == 24


def test_a_plain_pod_is_ours_only_where_a_node_of_ours_could_take_it():
    stock, ours = node({}, "stock", capacity={AMD.count: "8"}), node({"AMD": 1})
    plain, share = pod({AMD.count: 1}), pod({AMD.count: 1, AMD.memory: 1000})
    assert foreign.is_meant_for_them(Snapshot(), plain)
    assert foreign.is_meant_for_them(Snapshot.of([stock]), plain)
    assert not foreign.is_meant_for_them(Snapshot.of([stock]), share)
    both = Snapshot.of([stock, ours])
    assert not foreign.is_meant_for_them(both, plain)
    assert foreign.fitting(both, plain.request, both.nodes) == ["stock"]
    assert foreign.fitting(both, pod({NVIDIA.count: 1}).request, both.nodes) == []


def test_nodes_known_only_by_capacity_stay_with_the_scheduler_that_has_been_serving_them():
    hosts, new = (
        [node({"kunlun": 8}), node({"kunlun": 8}, "n2")],
        pod({KUNLUN.count: 1}, name="new"),
    )
    theirs = pod({KUNLUN.count: 1}, on="n1", scheduler="default-scheduler")
    written = {KUNLUN.allocated: "n2-kunlun-0,kunlun,98304,100:;"}
    ours = pod({KUNLUN.count: 1}, on="n2", name="ours", annotations=written)
    running = [], [theirs], [theirs, ours]
    meant = [foreign.is_meant_for_them(Snapshot.of(hosts, each), new) for each in running]
    assert meant == [False, True, False]


def test_birens_pod_is_charged_after_its_plugin_has_emptied_the_allocation():
    written = {
        BIREN.allocated: ";card_1,Biren,0,0:;",
        BIREN.to_allocate: "card_0,Biren,0,0:;card_1,Biren,0,0:;",
    }
    running = pod({BIREN.count: 1}, {BIREN.count: 1}, on="n1", annotations=written)
    assert [share.card for grant in running.allocation for share in grant.shares] == [
        "card_0",
        "card_1",
    ]


def test_hamis_pod_of_two_vendors_takes_both_cards_and_counts_under_one_quota_alone():
    written = {
        NVIDIA.allocated: "n1--0,NVIDIA,60000,0:;;",
        ASCEND.allocated: ";n1-Ascend910B3-0,x,65536,0:;",
    }
    limits = {NVIDIA.count: 1, NVIDIA.memory: 60000}, {ASCEND.count: 1}
    books = Snapshot.of(
        [node({"": 1, ASCEND.key: 1})], [pod(*limits, on="n1", annotations=written)]
    )
    assert [used.memory for used in books.book("n1").used] == [60000, 65536]
    assert books.charges["p"].amount == (60000, 0, 1)
    assert "separate pods" in pod(*limits).problem


def test_a_quota_limits_each_vendor_in_its_own_units():
    hard = {"limits.nvidia.com/gpumem": "100", "limits.cambricon.com/mlu.smlu.vmemory": "40"}
    body = {"metadata": {"namespace": "default", "name": "q"}, "spec": {"hard": hard}}
    books = Snapshot().with_quotas("default", "q", read_quotas(body, Defaults()))
    asks = {NVIDIA.count: 1}, {"cambricon.com/vmlu": 1}, {AMD.count: 1}
    assert [allowance(books, pod(each)).memory for each in asks] == [100, 10240, float("inf")]
    assert not books.with_quotas("default", "q").quotas


def test_a_share_of_one_compute_unit_cannot_overfill_a_small_card():
    body = fleet.node_body("n1", {"AMD": 1})
    (entry,) = json.loads(body["metadata"]["annotations"][AMD.register])
    body["metadata"]["annotations"][AMD.register] = json.dumps([entry | {"devcore": 32}])
    books, units = Snapshot.of([read_node(body)]), 0
    for number, percent in enumerate((97, 1, 1, 1)):
        limits = {AMD.count: 1, AMD.memory: 10, AMD.cores: percent}
        if not isinstance(found := fit(books.book("n1"), pod(limits).request), Refusal):
            seat = Charge.of(pod(limits), "n1", found, Stage.SENT)
            written = binding_annotations(seat, books.book("n1").node.cards, 0, AMD)
            units += int(written[AMD.allocated].split(",")[-1].strip(":;"))
            books = books.with_pod(pod(limits, on="n1", name=f"p{number}", annotations=written))
    assert 31 <= units <= 32


def test_several_cards_go_to_the_node_where_they_lie_in_one_network():
    def wired(name, *networks):
        host = node({ASCEND.key: len(networks)}, name)
        return replace(
            host,
            cards=tuple(c._replace(group=n) for c, n in zip(host.cards, networks, strict=True)),
        )

    books = Snapshot.of([wired("a", *"0011"), wired("b", *"00001111")])
    books = books.with_hold(
        taken := pod({ASCEND.count: 1}), "a", fit(books.book("a"), taken.request)
    )
    books = books.with_hold(
        other := pod(
            {ASCEND.count: 1}, name="o", annotations={ASCEND.use_uuids: "a-Ascend910B3-2"}
        ),
        "a",
        fit(books.book("a"), other.request),
    )
    assert Placer().choose(books, pod({ASCEND.count: 2}, name="new"), ["a", "b"]).node == "b"


@pytest.mark.parametrize(
    "vendor", [each for each in SHIPPED if each.key], ids=lambda each: each.word
)
def test_a_vendors_messages_name_nothing_of_nvidias_and_leave_no_name_out(vendor):
    unmet = {Reason.PARTITIONED, Reason.DRA, Reason.NUMA, Reason.MODEL, Reason.MODE, Reason.UUID}
    unmet |= {Reason.COMPANY, Reason.TOO_SMALL} if not vendor.memory else set()
    unmet |= {Reason.DISPLACED} if not vendor.register else set()
    for reason in set(NEAREST_FIRST) - unmet:
        text = explain(Refusal(reason, "GPU count in q"), vendor)
        assert not any(word in text for word in ("nvidia", "agent", "split count", "  ", " ;")), (
            text
        )


def test_a_pod_that_bypassed_us_blocks_only_its_own_vendors_cards():
    theirs = pod({GCU: 1}, on="n1", scheduler="default-scheduler")
    books = Snapshot.of([node({"": 1, "GCU": 2})], [theirs])
    assert outcome(books, pod({NVIDIA.count: 1})) == ["n1--0"]
    assert outcome(books, pod({GCU: 1})) is Reason.UNACCOUNTED_POD


def test_a_node_with_two_stock_plugins_stays_foreign():
    assert node({"GCU": 1}, capacity={NVIDIA.count: "2"}).foreign


@pytest.mark.parametrize("first", [{NVIDIA.memory: 100}, {NVIDIA.count: 1}])
def test_a_second_vendors_cards_without_an_allocation_count_as_taken(first):
    written = {NVIDIA.allocated: "n1--0,NVIDIA,100,0:;"}
    running = pod(first | {ASCEND.count: 1}, on="n1", annotations=written)
    books = Snapshot.of([node({"": 1, ASCEND.key: 1})], [running])
    assert outcome(books, pod({ASCEND.count: 1})) is Reason.UNACCOUNTED_POD


def test_a_failed_card_beside_another_vendors_leaves_its_siblings_in_service():
    books = Snapshot.of([node({"": 1, "GCU": 4}, allocatable={GCU: "3"})])
    assert len(outcome(books, pod({GCU: 3}))) == 3
    assert outcome(books, pod({GCU: 4})) is Reason.SLOTS


def test_a_stopped_plugins_registration_of_the_same_cards_is_ignored():
    body = fleet.node_body("n1", {ASCEND.key: 1})
    annotations = body["metadata"]["annotations"]
    annotations[SHIPPED["Ascend910B2"].register] = annotations[ASCEND.register]
    assert outcome(Snapshot.of([read_node(body)]), pod({ASCEND.count: 1})) == ["n1-Ascend910B3-0"]


@pytest.mark.parametrize(
    "text", ["a,1,1,1,x,0,true:", "{}", "[1]", '{"devices": [{}], "profiles": {}}']
)
def test_no_registration_raises(text):
    for vendor in (each for each in SHIPPED if each.register):
        host = read_node({"metadata": {"name": "n1", "annotations": {vendor.register: text}}})
        assert host.problem


def test_neurons_ids_are_those_of_all_containers():
    row, host = SHIPPED["AWSNeuron"], node({"AWSNeuron": 1})
    both = pod({row.cores: 1}, {row.cores: 1})
    seat = Charge.of(both, "n1", fit(Snapshot.of([host]).book("n1"), both.request), Stage.SENT)
    assert binding_annotations(seat, host.cards, 0, row)["AWS_NEURON_IDS"] == "0,1"


def test_a_second_board_of_kunlun_cards_is_used_too():
    books = place(Snapshot.of([node({"kunlun": 16})]), pod({KUNLUN.count: 8}))
    assert outcome(books, pod({KUNLUN.count: 8})) == [f"n1-kunlun-{n}" for n in range(8, 16)]


@pytest.mark.parametrize("taken", [1, 2])
def test_a_full_neuron_device_is_not_said_to_lack_a_mig_place(taken):
    row = SHIPPED["AWSNeuron"]
    books = place(Snapshot.of([node({row.key: 1})]), pod({row.cores: taken}))
    whole = pod({row.count: 1}, name="new")
    assert (
        outcome(books, whole)
        is Placer().refusals(books, whole, ["n1"])["n1"].reason
        is Reason.MEMORY
    )


def test_a_plain_pod_waits_with_us_for_our_only_node_while_that_is_cordoned():
    cordoned = replace(node({"AMD": 1}), taints=(Taint("unschedulable", "", "NoSchedule"),))
    stock, plain = node({}, "stock", capacity={AMD.count: "8"}), pod({AMD.count: 1})
    assert not foreign.is_meant_for_them(Snapshot.of([cordoned]), plain)
    assert foreign.is_meant_for_them(Snapshot.of([cordoned, stock]), plain)


@pytest.mark.parametrize("written", ["12", "12288", "12Gi"])
def test_an_enflame_quota_reads_a_small_number_as_gigabytes_too(written):
    hard = {"limits.enflame.com/gcu-memory": written}
    body = {"metadata": {"namespace": "default", "name": "q"}, "spec": {"hard": hard}}
    assert [each.memory for each in read_quotas(body, Defaults())] == [12288]
