"""The seam, tried with an invented vendor that shares no name with the real one."""

import re
from dataclasses import fields
from pathlib import Path

import pytest

import hami_operator
from hami_operator.formats import names, registrations
from hami_operator.formats.allocations import binding_annotations
from hami_operator.formats.limits import Defaults
from hami_operator.formats.nodes import read_node
from hami_operator.formats.pods import read_pod
from hami_operator.formats.quotas import read_quota
from hami_operator.formats.refusals import explain
from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.placement.fit import fit
from hami_operator.vendors import Vendor, Vendors
from tests.bodies import pod_body

NAMES = {each.name: f"acme.example/{each.name}" for each in fields(Vendor) if each.type is str}
ACME = Vendor(
    **NAMES | {"word": "Acme", "shared_mode": "soft", "partitioned_mode": "cut", "card_name": ""},
    modes=("soft", "cut"),
    is_default=True,
)
DEFAULTS = Defaults(vendors=Vendors([ACME]))
A_VENDORS_NAME = re.compile(
    r"nvidia|nvlink|nvml|cuda|gpumem|gpucores|gputype|gpuuuid|vgpu-devices|hami-core"
    r"|(?<![a-z])(mig|amd|ascend|cambricon|hygon|iluvatar)(?![a-z])",
    re.IGNORECASE,
)


def node_body(registration):
    metadata = {"name": "n1", "annotations": {ACME.register: registration}}
    return {"metadata": metadata, "status": {"allocatable": {ACME.count: "20"}}}


def test_another_vendors_pod_is_read_placed_and_written_in_its_own_names():
    cards = [Card("a", 0, "Anvil", 8000), Card("b", 1, "Rocket", 8000)]
    node = read_node(node_body(registrations.encode(cards, vendor=ACME)), DEFAULTS.vendors)
    assert (node.problem, node.devices, dict(node.others)) == (None, 20, {})
    assert {card.mode for card in node.cards} == {"soft"}

    limits = {ACME.count: "1", ACME.memory: "3000", ACME.cores: "30"}
    main = {"name": "main", "resources": {"limits": limits}}
    body = pod_body("p", main, annotations={ACME.ban_models: "Anvil", ACME.use_modes: "soft"})
    request = read_pod(body, DEFAULTS).request
    assert request.others == ()
    allocation = fit(Snapshot().with_node(node).nodes["n1"], request)

    written = binding_annotations(
        Charge.of(read_pod(body, DEFAULTS), "n1", allocation, Stage.SENT), cards, 0, ACME
    )
    assert written[ACME.allocated] == written[ACME.to_allocate] == "b,Acme,3000,30:;"
    assert written.keys() <= set(names.guarded([ACME]))
    body["metadata"]["annotations"] |= written
    body["spec"]["nodeName"] = "n1"
    bound = read_pod(body, DEFAULTS)
    assert (bound.allocation, bound.problem) == (allocation, "")


def test_one_vendors_resources_are_ordinary_ones_to_another():
    request = read_pod(pod_body(gpu=1), DEFAULTS).request
    assert (request.asks, request.others) == ((), (("nvidia.com/gpu", 1),))


def test_a_quota_counts_the_vendors_own_resources():
    hard = {"limits.acme.example/memory": "500", "limits.nvidia.com/gpucores": "10"}
    body = {"metadata": {"namespace": "team", "name": "q"}, "spec": {"hard": hard}}
    quota = read_quota(body, DEFAULTS, ACME)
    assert (quota.memory, quota.cores) == (500, None)


def test_messages_use_the_vendors_own_names():
    assert ACME.register in explain(read_node(node_body("[1]"), DEFAULTS.vendors).problem, ACME)
    for reason in Reason:
        assert not A_VENDORS_NAME.search(explain(Refusal(reason), ACME))


@pytest.mark.parametrize("package", ["model", "formats", "placement", "scheduling"])
def test_the_core_names_no_vendor(package):
    paths = list((Path(hami_operator.__file__).parent / package).rglob("*.py"))
    assert paths
    found = {path.name: A_VENDORS_NAME.search(path.read_text()) for path in paths}
    assert {name: match[0] for name, match in found.items() if match} == {}
