"""The plugin's answers for cards in MIG mode, in process."""

import json

import pytest

from hami_operator.console.probe.verdicts import judge
from hami_operator.console.top.reading import Scene, read_tenant
from hami_operator.console.top.report import top
from hami_operator.console.top.text import render
from hami_operator.formats.nodes import read_node
from hami_operator.model.activity import Activity, Draw
from hami_operator.model.books import Snapshot
from hami_operator.vendors import DEFAULT, SHIPPED
from tests.console.mixed import Mixed, asking, flat, node_of
from tests.console.test_probe_verdicts import ADVICE
from tests.console.test_vendor_rules import examined, limits, nvidia_node

GPU = DEFAULT.count, DEFAULT.memory, DEFAULT.cores
MIG = "NVIDIA MIG: profile and"


def test_status_lists_instances_and_what_can_still_be_made():
    cluster = Mixed(node_of(MIG))
    cluster.run("large", limits(GPU, 1, 15000))
    cluster.run("small", limits(GPU, 2, 1000))
    (card,) = cluster.status().nodes[0].cards
    assert [(each.name, each.profile, str(each.place)) for each in card.instances] == [
        ("small", "1g.5gb", "0:1"),
        ("small", "1g.5gb", "1:1"),
        ("large", "3g.20gb", "4:4"),
    ]
    said = flat([cluster.screen()])
    assert "3g.20gb at 4:4 default/large Room for 2 of 1g.5gb, or 1 of 2g.10gb" in said
    assert "9856Mi with 29% of the cores" in said
    assert [len(pod.shares) for pod in cluster.status("default").pods] == [1, 2]


@pytest.mark.parametrize(
    ("wanted", "cards"),
    [
        (limits(GPU, 1), "no room for a 7g.40gb instance; there is for 1g.5gb, 2g.10gb, 3g.20gb"),
        (limits(GPU, 1, 40900), "no profile covers it; they are 1g.5gb, 2g.10gb, 3g.20gb, 7g.40gb"),
    ],
)
def test_why_names_the_profile_that_has_no_place_and_one_that_has(wanted, cards):
    cluster = Mixed(node_of(MIG))
    cluster.run("first", limits(GPU, 1, 1000))
    assert not cluster.create(asking("late", wanted))
    assert f"Cards: n1 card 0: {cards}" in cluster.why("late")
    (rewrite,) = cluster.explanation("late").obstacles.rewrites
    assert rewrite.profiles == ["3g.20gb"]
    assert cluster.create(cluster.rewritten("late", rewrite))
    assert "Placed on: n1 card 0 (3g.20gb at " in cluster.why("late")


def test_a_pod_that_asks_for_mig_where_there_is_none_is_told_so():
    cluster = Mixed(nvidia_node())
    assert not cluster.create(asking("late", limits(GPU, 1, 1000), {DEFAULT.use_modes: "mig"}))
    assert "the cluster has no card in MIG mode; remove the annotation" in cluster.why("late")


@pytest.mark.parametrize(
    ("peak", "sees_nodes", "profiles", "spare"),
    [
        (3000, True, ["1g.5gb"], 15104),
        (6000, True, ["2g.10gb"], 10112),
        (9500, True, None, 0),
        (3000, False, None, 0),
    ],
)
def test_top_advises_only_a_smaller_profile_that_exists(peak, sees_nodes, profiles, spare):
    cluster = Mixed(node := node_of(MIG))
    cluster.run("roomy", limits(GPU, 1, 15000))
    activity = Activity((Draw(peak, None, peak, None),), 3600, None, True)
    tenant = read_tenant(cluster.defaults, cluster.pods["roomy"])._replace(activity=activity)
    cut = {card.uuid: card for card in read_node(node).cards if sees_nodes}
    report = top(Scene([tenant], Snapshot(), cut), cluster.defaults)
    (row,) = report.pods
    assert (row.memory_mib.allocated, row.memory_spare_mib) == (19968, spare)
    assert (row.enough and row.enough.profiles) == profiles
    assert ("3g.20gb" in flat(render(report, SHIPPED, "", False))) == sees_nodes
    if profiles:
        cluster.run("roomy", limits(GPU, 1) | row.enough.limits["main"])
        assert [each.profile for each in cluster.status().nodes[0].cards[0].instances] == profiles


def test_doctor_reports_the_mig_manager_and_a_card_without_profiles():
    def faults(node):
        return [each.message for each in examined(node) if each.result != "ok"]

    node, plain = node_of(MIG), nvidia_node()
    for each in (node, plain):
        assert not faults(each)
        each["metadata"]["labels"]["nvidia.com/mig.config"] = "all-disabled"
    assert "NVIDIA's MIG Manager" in faults(node)[0]
    assert not faults(plain)
    (card,) = json.loads(node["metadata"]["annotations"][DEFAULT.register])
    node["metadata"]["annotations"][DEFAULT.register] = json.dumps([card | {"migProfiles": []}])
    assert "n1 card 0: in MIG mode, and it lists no profile" in faults(node)[1]
    node["metadata"]["annotations"]["hami.io/mig-notes"] = '{"GPU-a": "its mode is pending"}'
    assert [each for each in faults(node) if "card 0" in each] == ["n1 card 0: its mode is pending"]


def test_doctor_reports_an_entry_of_mig_cards_that_names_no_card():
    node = nvidia_node()
    node["metadata"]["annotations"]["hami.io/mig-notes"] = '{"5": "it is not on this node"}'
    found = [each.message for each in examined(node) if each.result != "ok"]
    assert found == ["n1 card 5: it is not on this node"]


def test_doctor_counts_the_agents_of_both_daemon_sets():
    def daemons(pool, wanted, ready):
        template = {"spec": {"nodeSelector": {"pool": pool}}}
        status = {"desiredNumberScheduled": wanted, "numberReady": ready}
        return {"spec": {"template": template}, "status": status}

    node = node_of(MIG) | {"spec": {}}
    node["metadata"]["labels"]["pool"] = "mig"
    found = examined(node, agents=[daemons("plain", 0, 0), daemons("mig", 1, 0)])
    assert found[0][:2] == ("failed", "0 of 1 are ready")


@pytest.mark.parametrize(
    ("seen", "total", "result"),
    [("GPU-a", 4864, "ok"), ("GPU-a", 40960, "failed"), ("GPU-b", 4864, "failed")],
)
def test_the_probe_wants_an_instance_and_no_libvgpu(seen, total, result):
    cluster = Mixed(node_of(MIG))
    cluster.run("probe", limits(GPU, 1, 1024))
    facts = {"step": "done", "limit": "", "library": False, "beyond": 0}
    message = json.dumps(facts | {"cards": [seen], "total": total})
    state = {"name": "probe", "state": {"terminated": {"exitCode": 0, "message": message}}}
    pod = cluster.pods["probe"] | {"status": {"containerStatuses": [state]}}
    assert judge(pod, ADVICE).result == result
