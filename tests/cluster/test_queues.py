"""GpuQueues on a real API server."""

import re

import pytest

from hami_operator.cluster.api import Rejected, path
from hami_operator.sandbox import SandboxError
from hami_operator.sandbox.installation import MANIFESTS
from hami_operator.vendors.nvidia import NVIDIA
from tests.cluster.priorities import protect, staying
from tests.console.conftest import Plugin
from tests.lab import QUEUES, eventually

H100 = {NVIDIA.use_models: "H100"}


def shows(**figures):
    return lambda status: figures.items() <= status.items()


async def test_the_manual_takes_two_teams_to_a_reclaim(lab):
    manual = (MANIFESTS.parent / "docs" / "queues.md").read_text()
    kubectl = lab.sandbox.plane.kubectl

    async def preempted():
        events = await lab.api.items(path("events", "vision"), fieldSelector="reason=Preempted")
        return len(events) >= 2 and events

    for number in range(3):
        await lab.node(f"n{number}", 2, lock_free=True)
    try:
        for line in re.findall(r"^kubectl ((?:apply|-n \w+ rollout) .*)$", manual, re.MULTILINE):
            await kubectl(*line.replace("manifests/", f"{MANIFESTS}/").split())
        await lab.standing(shows(used=4, waitingPods=2), "vision")
        await lab.standing(shows(used=2, waitingPods=0), "speech")
        table = re.search(r"^NAME .*\n.*\n.*", manual, re.MULTILINE)[0]
        found = await kubectl("get", "gpuqueues")
        assert [row.split()[:-1] for row in found.splitlines()] == [
            row.split()[:-1] for row in table.splitlines()
        ]
        events = await eventually(preempted, "both Events")
        assert len(events) == 2
        assert events[0]["message"].rpartition(", on ")[0] in " ".join(manual.split())
    finally:
        await kubectl("delete", "--wait=false", "-f", MANIFESTS / "examples/queues")
        for name in ("vision", "speech"):
            await lab.api.delete(path("pods", name), gracePeriodSeconds=0)


async def test_a_model_is_reclaimed_as_far_as_a_budget_allows_and_a_restart_changes_nothing(lab):
    await lab.node("fast", lab.cards("fast", 2, model="NVIDIA H100"), lock_free=True)
    await lab.node("slow", lock_free=True)
    other = await lab.team("other")
    await other.queue()
    await lab.queue({"model": "H100", "guaranteed": 2})
    await other.run("elsewhere", gpu=1, annotations={NVIDIA.use_models: "A10"})
    await other.workload("Deployment", "loan", 2, gpu=1)
    await other.count("loan", 2)
    await protect(other, "loan", 1)
    before = await lab.metric("hami_operator_reclaims_total")

    await lab.run("first", gpu=1, annotations=H100)
    await lab.create("second", gpu=1, annotations=H100)
    await other.count("loan", 1, 1)
    status = await lab.standing(shows(used=1, unmet=1, waitingPods=1))
    figures = {"guaranteed": 2, "honoured": 2, "used": 1, "borrowed": 0, "waiting": 1, "unmet": 1}
    counted = {"model": "H100", "vendor": "NVIDIA", "models": ["NVIDIA H100"]}
    assert status["cards"][0] == counted | figures
    assert [each["status"] for each in status["conditions"]] == ["True", "False"]
    await other.standing(shows(used=2, borrowed=2, unmet=0, waitingPods=1))
    await lab.shows("hami_operator_queue_unmet_cards", 1, queue=lab.namespace, model="H100")
    await lab.shows("hami_operator_reclaims_total", before + 1)
    payer = {"namespace": lab.namespace, "queue": lab.namespace, "model": "NVIDIA H100"}
    await eventually(lambda: lab.metric("hami_operator_card_seconds_total", **payer))
    assert f"guarantee of GpuQueue {lab.namespace}" in await lab.event("first", "Preempting")

    stored, stayers = await lab.api.items(QUEUES), await staying(other)
    await lab.sandbox.restart_operator()
    await lab.shows("hami_operator_queue_unmet_cards", 1, queue=lab.namespace, model="H100")
    # Once a later queue has its status, the others have had their turn.
    await lab.queue(name=f"{lab.namespace}-z", namespaces=[])
    assert (await lab.api.items(QUEUES))[:2] == stored
    assert await staying(other) == stayers >= {"elsewhere"}


async def test_the_status_follows_the_spec_and_the_namespaces_and_is_repaired(lab):
    await lab.node()
    selector = {"matchLabels": {"team": lab.namespace}}
    await lab.queue({"guaranteed": 1.5}, namespaces=[], namespaceSelector=selector)
    valid = (await lab.standing(shows(guaranteed=1.5, honoured=1)))["conditions"][0]
    assert (valid["status"], valid["reason"]) == ("False", "GuaranteeBeyondCluster")
    await lab.shows("hami_operator_queue_problem", 1, queue=lab.namespace)
    await lab.queue({"guaranteed": 0.5, "limit": 1}, namespaces=[], namespaceSelector=selector)
    team = await lab.team("a", team=lab.namespace)
    status = await lab.standing(shows(namespaces=[team.namespace], honoured=0.5))
    assert status["conditions"][0]["reason"] == "Valid"
    await lab.api.patch(f"{QUEUES}/{lab.namespace}/status", {"status": {"used": 7}})
    assert await lab.standing(shows(used=0)) == status


async def test_any_user_may_read_queues_and_none_may_change_them(lab):
    name, kubectl = await lab.queue(), lab.sandbox.plane.kubectl
    assert name in await kubectl("get", "gpuqueues", "--as=somebody")
    with pytest.raises(SandboxError, match="forbidden"):
        await kubectl("delete", "gpuqueue", name, "--as=somebody")


def selecting(**expression):
    return {"namespaceSelector": {"matchExpressions": [{"key": "team"} | expression]}}


async def test_the_schema_refuses_mistakes_and_says_why(lab):
    def create(spec):
        body = {"apiVersion": "hami.io/v1alpha1", "kind": "GpuQueue", "metadata": {"name": "q"}}
        checks = {"dryRun": "All", "fieldValidation": "Strict"}
        return lab.api.call("POST", QUEUES, body | {"spec": spec}, params=checks)

    for spec, words in (
        ({"cards": [{"guaranteed": -1}]}, "greater than or equal to 0"),
        ({"cards": [{"guaranteed": 1e30}]}, "less than or equal to"),
        ({"cards": [{"guaranteed": "NaN"}]}, "must be of type number"),
        ({"cards": [{"guaranteed": 2, "limit": 1.5}]}, "limit cannot be below guaranteed"),
        ({"cards": [{"guarantee": 2}]}, "unknown field"),
        ({"cards": [{"model": "A10,T4"}]}, "an entry of its own"),
        ({"cards": [{}] * 33}, "at most 32"),
        ({"weight": -1}, "greater than or equal to 0"),
        ({"parent": "q"}, "its own parent"),
        ({"namespaces": ["team-*"]}, "use namespaceSelector"),
        ({"namespaceSelector": {"matchLabels": {"a b": "c"}}}, "the name of a label"),
        (selecting(operator="In"), "need values"),
        (selecting(operator="Exists", values=["a"]), "take none"),
        (selecting(operator="Gt", values=["1"]), "Unsupported value"),
    ):
        with pytest.raises(Rejected, match=words):
            await create(spec)
    for spec in (
        None,
        {"cards": [{"guaranteed": 0.5, "limit": 1}, {"limit": 0}], "weight": 0.5},
        {"namespaces": ["a"], **selecting(operator="NotIn", values=[""])},
    ):
        assert (await create(spec))["spec"]["weight"]


async def test_without_the_definition_there_are_no_queues_and_all_else_goes_on(lab):
    kubectl, hami = lab.sandbox.plane.kubectl, Plugin(lab)

    async def define():
        await kubectl("apply", "-f", MANIFESTS / "queues.yaml")
        await kubectl("wait", "--for=condition=Established", "crd/gpuqueues.hami.io")

    async def is_noticed():
        return "has no definition" in lab.sandbox.processes.log("operator-0").read_text()

    await lab.node(lock_free=True)
    await lab.queue({"limit": 0})
    await lab.create("limited", mem=1000)
    await lab.waits("limited", "QueueLimitReached")
    try:
        for name in ("running", "restarted"):
            await kubectl("delete", "crd/gpuqueues.hami.io")
            await lab.running("limited")
            # A watch that is under way outlives the definition by some seconds.
            await eventually(is_noticed)
            if name == "restarted":
                await lab.sandbox.restart_operator()
            await lab.run(name, mem=1000)
            await lab.create(f"{name}-large", mem=16000)
            await lab.waits(f"{name}-large", "CardInsufficientMemory")
            assert "There is no GpuQueue" in await hami.text("queues")
            assert "In the way" in await hami.text("why", f"{name}-large")
            await define()
            await lab.queue({"limit": 0})
            await lab.create("later", mem=1000)
            await lab.waits("later", "QueueLimitReached")
            await lab.delete("later")
    finally:
        await define()
