"""Moves and idle victims, with the real kube-scheduler and the real controllers."""

import json

import pytest

from hami_operator.cluster.api import path
from hami_operator.formats import names
from hami_operator.sandbox import kubelet
from hami_operator.sandbox.reporter import IDLE
from tests.cluster.priorities import evicted, ranked, staying
from tests.console.conftest import Plugin
from tests.console.test_why import tenant
from tests.lab import eventually


async def annotate(lab, name, annotations):
    await lab.api.patch(lab.path(name), {"metadata": {"annotations": annotations}})


async def scattered(lab, **options):
    """A small pod keeps `large` off n1, and n2 has room for the small one. Returns its name."""
    await lab.node(cards=2)
    await lab.workload("Deployment", "small", 1, mem=4000, **options)
    (pod,) = await lab.count("small", running=1)
    await lab.node("n2")
    await lab.create("large", gpu=2)
    await lab.waits("large", "Card")
    return pod["metadata"]["name"]


@pytest.fixture
def stateful(lab):
    """Makes a StatefulSet of one pod, `db-0`."""

    async def create(**options):
        body = lab.body("", mem=4000, labels={"app": "db"}, **options)
        metadata = {key: body["metadata"][key] for key in ("labels", "annotations")}
        template = {"metadata": metadata, "spec": body["spec"]}
        spec = {"selector": {"matchLabels": {"app": "db"}}, "template": template}
        await lab.apply("StatefulSet", "statefulsets", "db", spec, "apps/v1")
        return await lab.running("db-0")

    return create


async def test_a_movable_pod_is_moved_unasked_and_both_run(lab):
    old, hami = await scattered(lab, annotations={names.MOVABLE: "true"}), Plugin(lab)
    assert (await lab.running("large"))["spec"]["nodeName"] == lab.node_name()
    (heir,) = await lab.count("small", running=1)
    assert heir["spec"]["nodeName"] == lab.node_name("n2")
    assert f"{lab.namespace}/large" in await lab.event(old, "Moved")
    assert old in await lab.event("large", "Moving")
    text = await hami.text("why", old)
    assert "was evicted: Moved" in text
    assert 'hami.io/movable: "false"' in text


async def test_both_rooms_are_kept_through_a_failover_for_a_stateful_pod(lab, stateful):
    await lab.node(cards=2)
    old, hami = await stateful(annotations={kubelet.STOP: "600"}), Plugin(lab)
    await lab.node("n2")
    large = await lab.create("large", gpu=2)
    await annotate(
        lab, "db-0", {names.MAKE_WAY: f"{large['metadata']['uid']}/{lab.node_name('n2')}"}
    )
    await evicted(lab, "db-0")
    await lab.sandbox.restart_operator()
    # Either the free card of n1, or that of n2, would hold it.
    await lab.create("rival", mem=14000)
    await lab.waits("rival", "Card")
    assert "the operator is moving pods for it" in await hami.text("why", "large")
    assert (await hami.json("defrag", "large"))["reason"] == "Moving"
    assert (await hami.json("why", "rival"))["spot"] is None
    await lab.delete("db-0")
    await lab.running("large")
    heir = await lab.running("db-0")
    assert heir["metadata"]["uid"] != old["metadata"]["uid"]
    assert heir["spec"]["nodeName"] == lab.node_name("n2")
    assert await staying(lab) == {"large", "db-0"}


async def test_an_idle_pod_goes_only_when_needed_and_its_replacement_evicts_nobody(lab):
    await lab.node(lock_free=True)
    hami, where = Plugin(lab), path("namespaces", name=lab.namespace)
    await lab.api.patch(where, {"metadata": {"annotations": {names.IDLE_AFTER: "30m"}}})
    options = {"annotations": {IDLE: "600"}, "spec": await ranked(lab, 100)}
    await lab.workload("Deployment", "nap", 1, gpu=1, **options)
    old = (await lab.count("nap", running=1))[0]["metadata"]["name"]

    async def reported(seconds):
        (pod,) = (await hami.json("top"))["pods"]
        return (pod["idle_seconds"] or 0) >= seconds

    await eventually(lambda: reported(600), "the first report")
    await lab.create("early", gpu=1)
    await lab.waits("early", "Card")
    await lab.delete("early")
    await annotate(lab, old, {IDLE: "3600"})
    await eventually(lambda: reported(3600), "the second report")
    manifest = json.dumps(lab.body("late", gpu=1) | {"apiVersion": "v1", "kind": "Pod"})
    assert "priority 100, idle)" in await hami.text("fit", "-f-", stdin=manifest, status=3)
    assert await staying(lab) == {old}

    await lab.run("late", gpu=1)
    assert names.IDLE_WORDS in await lab.event(old, "Preempted")
    assert "hami.io/idle-after: never" in await hami.text("why", old)
    await lab.count("nap", running=0, waiting=1)
    (heir,) = (p["metadata"]["name"] for p in await lab.pods("nap") if "nodeName" not in p["spec"])
    await lab.until(heir, lambda pod: names.REPLACES_IDLE in str(pod["metadata"]), "marked")
    text = await hami.text("why", heir)
    assert "evicts nobody" in text
    assert f"delete pod {heir}" in text.replace("\\ ", "")
    assert "evicts nobody" in await hami.text("why", heir, await tenant(lab))
    assert await lab.metric("hami_operator_claims") == 0
    assert await staying(lab) == {"late"}
    await lab.delete(heir)
    await lab.count("nap", running=1)
