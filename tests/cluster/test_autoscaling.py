"""Placeholders on a real API server. The tests add the nodes that an autoscaler would."""

import asyncio
import copy
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from hami_operator.cluster.api import path
from hami_operator.formats import names, placeholders
from hami_operator.model.books import Snapshot
from hami_operator.model.placeholders import INSTANCE_TYPE, OCCUPANT
from hami_operator.reconciler import autoscaling
from hami_operator.reconciler.placeholding import REMOVED_PER_PASS
from hami_operator.reconciler.term import Term
from hami_operator.sandbox.cluster import Options, Sandbox
from hami_operator.sandbox.installation import NAMESPACE
from hami_operator.settings import OperatorSettings
from hami_operator.vendors.nvidia import NVIDIA
from tests.bodies import pod_body
from tests.console.conftest import Plugin
from tests.lab import complaint, eventually

PODS = path("pods", NAMESPACE)
POOL = {INSTANCE_TYPE: "two-cards", "gpu": "on"}
MISSING = {"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}
TAINTED = {"taints": [{"key": "gpu", "value": "only", "effect": "NoSchedule"}]}
TOLERANT = {"tolerations": [{"key": "gpu", "operator": "Exists"}]}


@pytest.fixture(scope="module")
async def sandbox(tmp_path_factory):
    """One in which the cluster autoscaler seems to run."""

    async def pretend(plane):
        await plane.kubectl("create", "configmap", "cluster-autoscaler-status", "-n", "default")
        return plane.server

    sandbox = Sandbox(tmp_path_factory.mktemp("autoscaled"))
    await sandbox.up(Options(nodes=0, detour=pretend))
    yield sandbox
    await sandbox.down()
    log = sandbox.processes.log("operator-0").read_text()
    assert "Traceback" not in log, log


async def asked(lab, *cards):
    """The placeholders, once an autoscaler would see just these numbers of cards asked for."""

    async def probe():
        pods = await lab.api.items(PODS, labelSelector=placeholders.LABEL)
        limits = (pod["spec"]["containers"][0]["resources"]["limits"] for pod in pods)
        counts = sorted(int(each[NVIDIA.count]) for each in limits)
        return counts == sorted(cards) and all(map(complaint, pods)) and [pods]

    return (await eventually(probe, f"placeholders for {cards} cards"))[0]


async def add(lab, short):
    return await lab.node(short, 2, labels=POOL, spec=TAINTED, lock_free=True)


async def offer_to_kube_scheduler(lab, placeholder, name):
    """A copy that the default scheduler takes, whose filters the autoscalers run or imitate."""
    spec = copy.deepcopy(placeholder["spec"]) | {"schedulerName": "default-scheduler"}
    metadata = {"name": name, "labels": placeholder["metadata"]["labels"]}
    await lab.api.post(path("pods", lab.namespace), {"metadata": metadata, "spec": spec})


async def test_quarter_cards_get_their_nodes_from_zero(lab):
    await lab.workload("Deployment", "quarter", 20, mem=4000, cpu=1, spec=TOLERANT)
    (first,) = await asked(lab, 1)
    assert first["status"]["conditions"][0]["reason"] == "Unschedulable"
    await add(lab, "n1")
    rest = await asked(lab, 2, 1)
    await lab.count("quarter", 8, waiting=12)  # Until the node is full, `why` finds room on it.
    waiting = [pod for pod in await lab.pods() if not pod["spec"].get("nodeName")]
    gated = next(pod for pod in waiting if pod["spec"].get("schedulingGates"))
    assert "the cluster autoscaler" in await lab.event(gated["metadata"]["name"], "NodeRequested")
    told = await Plugin(lab).json("why", gated["metadata"]["name"])
    assert "Asked the cluster autoscaler for a GPU node" in told["autoscaler"]
    await lab.shows("hami_operator_placeholders", 2)
    assert await lab.metric("hami_operator_misrouted_pods") == 0

    await lab.sandbox.restart_operator()
    await lab.shows("hami_operator_placeholders", 2)
    assert await asked(lab, 2, 1) == rest

    starting = await lab.node("n2", 0, labels=POOL, spec=TAINTED)
    await asked(lab, 1)
    await lab.api.delete(path("nodes", name=starting))
    await add(lab, "n3")
    await add(lab, "n4")
    await lab.count("quarter", 20)
    await asked(lab)


async def test_a_placeholder_suits_no_present_node_and_suits_a_fresh_one(lab):
    await add(lab, "full")
    await lab.run("whole", gpu=2, spec=TOLERANT)
    await lab.quota("room-for-one", memory=40000)
    for name in ("a", "b"):
        await lab.create(name, mem=8000, cpu=2, spec=TOLERANT)
    await lab.create("mounting", gpu=1, mem=1, spec={"volumes": [MISSING]})
    (placeholder,) = await asked(lab, 1)
    assert placeholder["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "2"
    assert "volumes" in await lab.event("mounting", "NoNodeRequested")

    await lab.until("whole", lambda pod: OCCUPANT in pod["metadata"].get("labels", ()), "labelled")
    await offer_to_kube_scheduler(lab, placeholder, "copy-1")
    await lab.waits("copy-1", "anti-affinity")
    await lab.delete("a")
    await lab.delete("b")
    fresh = await add(lab, "fresh")
    assert (await lab.bound("copy-1"))["spec"]["nodeName"] == fresh
    await offer_to_kube_scheduler(lab, placeholder, "copy-2")
    await lab.waits("copy-2", "anti-affinity")
    await asked(lab)


@pytest.mark.parametrize("fault", ["a bug", "no ConfigMap"])
async def test_placeholders_go_when_they_can_no_longer_be_kept_right(lab, monkeypatch, fault):
    """A second requester runs in this process, with the test's namespace for its own."""
    monkeypatch.setattr(autoscaling, "LOOK_SECONDS", 1)
    if fault == "a bug":
        monkeypatch.setattr(autoscaling.shapes, "survey", Mock(side_effect=KeyError))
        stored = {"metadata": {"name": placeholders.CONFIG_MAP}}
        await lab.api.post(path("configmaps", lab.namespace), stored)
    spec = pod_body()["spec"] | {"schedulerName": names.PLACEHOLDER}
    for number in range(REMOVED_PER_PASS + 1):
        metadata = {"name": f"left-{number}", "labels": {placeholders.LABEL: "true"}}
        await lab.api.post(path("pods", lab.namespace), {"metadata": metadata, "spec": spec})
    parts = SimpleNamespace(
        api=lab.api,
        settings=OperatorSettings(namespace=lab.namespace, autoscaling="on"),
        cache=SimpleNamespace(snapshot=Snapshot),
        leadership=SimpleNamespace(term="term"),
        instruments=Mock(),
        fresh=True,
    )

    async def gone():
        return not await lab.pods()

    running = asyncio.create_task(autoscaling.Requester(Term(parts, "term")).run())
    try:
        await eventually(gone, "the placeholders to go")
        assert not running.done()
    finally:
        running.cancel()


async def test_placeholders_go_with_the_installation_and_with_the_setting(lab):
    await lab.create("a", mem=4000)
    (placeholder,) = await asked(lab, 1)
    assert placeholder["spec"]["schedulerName"] == names.PLACEHOLDER
    await lab.sandbox.processes.stop("operator-0")
    await lab.api.delete(path("configmaps", NAMESPACE, placeholders.CONFIG_MAP))
    await asked(lab)

    del placeholder["metadata"]["ownerReferences"], placeholder["metadata"]["resourceVersion"]
    await lab.api.post(PODS, placeholder)
    (lab.sandbox.directory / "settings.yaml").write_text("autoscaling: off\n")
    await lab.sandbox.restart_operator()
    await asked(lab)
