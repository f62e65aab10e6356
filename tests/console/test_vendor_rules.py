"""The plugin's answers for other vendors' cards, in process."""

import json
import random
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest

from hami_operator.console.doctor import mig, nodes, vendors
from hami_operator.console.doctor.quotas import judge
from hami_operator.console.fit.native import Quotas
from hami_operator.console.installation import Installation
from hami_operator.console.top.reading import Scene, read_tenant
from hami_operator.console.top.report import top
from hami_operator.console.top.text import render
from hami_operator.formats import FormatError
from hami_operator.formats.limits import Defaults
from hami_operator.formats.nodes import read_node
from hami_operator.formats.publication import NOTHING, PublicSettings
from hami_operator.model.books import Snapshot
from hami_operator.vendors import DEFAULT, SHIPPED, Vendors
from tests.console.mixed import NODES, Mixed, asking, flat, node_of

MLU = ("cambricon.com/vmlu", "cambricon.com/mlu.smlu.vmemory", "cambricon.com/mlu.smlu.vcore")
MOORE = ("mthreads.com/vgpu", "mthreads.com/sgpu-memory", "mthreads.com/sgpu-core")
NEURON = "aws.amazon.com/neuron"
ONE_OF_EACH = {json.dumps(node, sort_keys=True): title for title, node in NODES.items()}.values()


def limits(names, *amounts):
    return dict(zip(names, map(str, amounts), strict=False))


def nvidia_node(name="n1", count="nvidia.com/gpu"):
    card = {"id": f"GPU-{name}", "count": 10, "devmem": 16384, "devcore": 100, "type": "T4"}
    body = node_of(name=name)
    body["metadata"]["annotations"][DEFAULT.register] = json.dumps([card | {"health": True}])
    for side in body["status"].values():
        side[count] = "10"
    return body


def with_both():
    body, other = nvidia_node(), node_of("Cambricon")
    for side in body["status"]:
        body["status"][side] |= other["status"][side]
    return body


def random_limits(dice, vendor, card):
    found = {vendor.count: dice.choice([1, 1, 1, 2, 3, 4])}
    if vendor.counts_cores and dice.random() < 0.5:
        found = {vendor.cores: dice.choice([1, 1, 2, 4])}
    if vendor.memory and dice.random() < 0.7:
        parts = [card.memory * part // 10 // vendor.memory_unit for part in (1, 2, 4, 7)]
        found[vendor.memory] = dice.choice(vendor.allowed_memory or parts)
    if vendor.cores and not vendor.counts_cores and dice.random() < 0.6:
        found[vendor.cores] = vendor.whole_cores * dice.choice([1, 3, 6]) // 10
    return {name: str(amount) for name, amount in found.items()}


@pytest.mark.parametrize("title", ONE_OF_EACH)
def test_each_remedy_is_in_the_vendor_s_own_names_and_gets_the_pod_placed(title):
    card = read_node(node_of(title)).cards[0]
    vendor, dice, waited = SHIPPED[card.vendor], random.Random(title), 0
    soft = {key: card.mode for key in vendor.options if card.mode == "hami-core"}
    for _ in range(4):
        cluster = Mixed(node_of(title))
        for name in map(str, range(7)):
            manifest = asking(name, random_limits(dice, vendor, card), dice.choice([soft, {}]))
            with suppress(FormatError):
                if cluster.create(manifest):
                    continue
            if name not in cluster.pods:
                continue
            said, waited = cluster.why(name), waited + 1
            foreign = ("nvidia", "hami.io/gpu", "agent", "split count", "GPU memory")
            assert vendor.is_default or not any(word in said for word in foreign), said
            assert vendor.memory or "Mi" not in said.replace("CardMig", ""), said
            for rewrite in cluster.explanation(name).obstacles.rewrites:
                assert cluster.create(cluster.rewritten(name, rewrite)), said
                cluster.manifests[name] = manifest
            del cluster.pods[name]
    assert waited


@pytest.mark.parametrize(
    ("title", "running", "wanted", "fitting"),
    [
        ("Cambricon", limits(MLU, 1, 20, 30), limits(MLU, 1, 90, 10), {MLU[1]: "76"}),
        ("Cambricon", limits(MLU, 1, 20, 30), limits(MLU, 1), {MLU[1]: "76", MLU[2]: "70"}),
        ("Moore", limits(MOORE, 1, 64, 4), limits(MOORE, 1, 64, 4), {MOORE[1]: "32"}),
        ("Moore", limits(MOORE, 1, 8, 10), limits(MOORE, 1, 8, 10), {MOORE[2]: "6"}),
        (
            "Ascend: memory",
            {"huawei.com/Ascend310P": "1", "huawei.com/Ascend310P-memory": "12288"},
            {"huawei.com/Ascend310P": "1"},
            {"huawei.com/Ascend310P-memory": "6144"},
        ),
        (
            "AWS Neuron: single",
            {f"{NEURON}core": "1"},
            {NEURON: "1"},
            {f"{NEURON}core": "1", NEURON: None},
        ),
    ],
)
def test_the_remedy_is_the_most_that_the_plugin_would_serve(title, running, wanted, fitting):
    cluster = Mixed(node_of(title))
    cluster.run("first", running)
    assert not cluster.create(asking("late", wanted))
    assert [each.limits for each in cluster.explanation("late").obstacles.rewrites] == [
        {"main": fitting}
    ]


def test_a_kunlun_pod_is_offered_the_larger_size_of_its_company():
    cluster, own = Mixed(node_of("Kunlun: shares")), {"hami.io/use-xpu-uuid": "xpu-0"}
    names = "kunlunxin.com/vxpu", "kunlunxin.com/vxpu-memory"
    cluster.run("half", limits(names, 1, 49152), own)
    assert not cluster.create(asking("quarter", limits(names, 1, 1000), own))
    assert 'Would fit: kunlunxin.com/vxpu-memory: "49152"' in cluster.why("quarter")


def test_a_metax_pod_is_offered_the_policy_of_its_company():
    cluster, key = Mixed(node_of("MetaX: memory")), "metax-tech.com/sgpu-qos-policy"
    share = {f"metax-tech.com/{name}": "1" for name in ("sgpu", "vmemory", "vcore")}
    cluster.run("first", share, {key: "burst-share"})
    assert not cluster.create(asking("late", share))
    (rewrite,) = cluster.explanation("late").obstacles.rewrites
    assert rewrite.annotations == {key: "burst-share"}
    assert cluster.create(cluster.rewritten("late", rewrite))


@pytest.mark.parametrize("namespace", ["", "default"])
def test_a_quota_is_told_and_raised_in_the_vendor_s_units(namespace):
    cluster = Mixed(with_both())
    cluster.quota({f"limits.{MLU[1]}": "30", "limits.nvidia.com/gpumem": "1000"})
    cluster.run("first", limits(MLU, 1, 20, 10))
    assert not cluster.create(asking("late", limits(MLU, 1, 20, 10)))
    said = cluster.why("late", namespace)
    assert f"Quota: team has 10 of 30 {MLU[1]} left" in said
    assert f"raise ResourceQuota team to 40 {MLU[1]}" in said
    assert f'Would fit: {MLU[1]}: "10"' in said
    report = cluster.status(namespace)
    assert [(each.name, each.memory_allocated_mib) for each in report.quotas] == [("team", 0)]
    assert f"default/team {MLU[1]} 20/30" in flat([cluster.screen(namespace)])


def test_two_vendors_on_one_node_are_never_added_together():
    cluster = Mixed(with_both())
    cluster.run("mlu", limits(MLU, 1, 20, 30))
    cluster.run("gpu", {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "1024"})
    report = cluster.status()
    (other,), (node,) = report.vendors, report.nodes
    figures = [
        (t.cards, t.memory_mib, t.memory_allocated_mib) for t in (report.totals, other.totals)
    ]
    assert figures == [(1, 16384, 1024), (1, 24576, 5120)]
    held = [each.memory_allocated_mib for each in (*report.namespaces, *other.namespaces)]
    assert (held, node.devices_free) == ([1024, 5120], None)
    first, second = cluster.screen().split("== Cambricon (cambricon.com/vmlu)")
    assert ("default/gpu" in first, "default/mlu" in first, "default/gpu" in second) == (1, 0, 0)
    assert not cluster.create(asking("late", {"nvidia.com/gpu": "1"}))
    assert "cambricon" not in cluster.why("late").lower()


def test_counts_are_no_memory_and_a_card_has_100_cores():
    cluster = Mixed(node_of("Biren"), node_of("Moore", name="n2"))
    cluster.run("counted", {"birentech.com/gpu": "1"})
    cluster.run("quarter", limits(MOORE, 1, 8, 4))
    biren, moore = (node.cards[0] for node in cluster.status().nodes)
    assert (biren.memory_mib, biren.pods[0].memory_mib, biren.slots_allocated) == (None, None, 1)
    assert (moore.cores, moore.cores_allocated, moore.offer_memory_mib) == (100, 25, 32768)
    for namespace in ("", "default"):
        counted = cluster.screen(namespace).split("== Moore")[0]
        assert "counted" in counted
        assert not any(word in counted for word in ("Mi", "Gi", "NVIDIA", "No node"))
    tenants = [read_tenant(cluster.defaults, body) for body in cluster.pods.values()]
    report = top(Scene(tenants, Snapshot()), cluster.defaults)
    said = flat(render(report, SHIPPED, "", False))
    assert "default/counted 1 - - unknown" in said
    assert "default/quarter 1 ?/?/4Gi ?/?/25% unknown" in said
    assert (report.namespaces, len(report.vendors), "No figures" in said) == ([], 2, False)


def test_renamed_resources_are_read_and_advised():
    names = "example.com/gpu", "example.com/mem", "example.com/cores"
    row = replace(DEFAULT, **dict(zip(("count", "memory", "cores"), names, strict=True)))
    settings = PublicSettings(Defaults(vendors=Vendors([row])))
    cluster = Mixed(nvidia_node(count=names[0]), settings=settings)
    cluster.run("first", limits(names, 1, 10000))
    assert not cluster.create(asking("late", limits(names, 1, 10000)))
    assert 'Would fit: example.com/mem: "6384"' in cluster.why("late")
    assert not cluster.status().nodes[0].problem


@pytest.mark.parametrize("resource", [NEURON, "amd.com/gpu"])
def test_what_a_stock_plugin_serves_raises_no_alarm(resource):
    node = node_of("AWS Neuron: devices" if resource == NEURON else "AMD")
    node["metadata"]["annotations"] = {}
    cluster = Mixed(node, nvidia_node("n2"))
    cluster.pods["stock"] = asking("stock", {resource: "1"})
    cluster.pods["stock"]["metadata"]["uid"] = "stock"
    cluster.bind("stock", "n1")
    assert "'s own plugin, which picks" in cluster.why("stock")
    assert "TAKING NO NEW PODS" not in cluster.screen()
    (theirs,) = cluster.status().foreign_nodes
    assert (theirs.name, theirs.devices_allocated) == ("n1", 1)
    assert {verdict.result for verdict in examined(node)} == {"ok"}


def examined(*bodies, agents=()):
    site = Installation(SimpleNamespace(), "hami-system")
    vars(site).update(published=NOTHING, operator=None, nodes=list(bodies))
    vars(site).update(agents=agents, agent=next(iter(agents), None))
    checks = nodes.agents, nodes.registrations, vendors.vendors, mig.mig
    return [verdict for check in checks for verdict in check(site)]


def test_doctor_wants_no_agent_for_other_vendors_and_names_their_own_plugin():
    assert {verdict.result for verdict in examined(node_of("Hygon"))} == {"ok"}
    down = node_of("Hygon")
    down["status"]["allocatable"]["hygon.com/dcunum"] = "0"
    (fault,) = (each for each in examined(down, nvidia_node("n2")) if each.result != "ok")
    assert fault.message == "n1: the device plugin is stopped or offers no hygon.com/dcunum"


def test_doctor_reads_each_vendor_s_part_of_a_quota():
    def messages(hard):
        body = {"metadata": {"namespace": "a", "name": "q"}, "spec": {"hard": hard}}
        return [(each.result, each.fix) for each in judge([body], (), Defaults())]

    assert messages({"limits.amd.com/gpumem": "9", "limits.amd.com/gpu": "1"}) == [("ok", "")]
    assert messages({f"limits.{MOORE[1]}": "9", "limits.nvidia.com/gpu": "1"}) == [
        ("warning", f"add limits.{MOORE[2]} or limits.{MOORE[0]} to its spec.hard")
    ]


def test_kubernetes_own_quotas_count_other_vendors_pods():
    quota = {"metadata": {"namespace": "default", "name": "q"}, "spec": {"hard": {"pods": "2"}}}
    pod = asking("p", limits(MLU, 1))
    assert Quotas([quota], [pod], Defaults()).most(pod, 5) == (1, "pods in ResourceQuota q")


def test_an_unaccounted_pod_closes_only_its_own_vendor_s_cards():
    cluster = Mixed(with_both())
    cluster.run("theirs", limits(MLU, 1, 20, 30))
    cluster.pods["theirs"]["metadata"]["annotations"] = {}
    [node] = cluster.status().nodes
    assert {card.vendor for card in node.cards if card.whole_free} == {""}
    assert not any(card.offer_memory_mib for card in node.cards if card.vendor)
    assert node.problem.startswith("for Cambricon's cards, ")
    assert "theirs" in node.problem
