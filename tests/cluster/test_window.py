"""A queue that is longer than the window."""

import json
import signal

import pytest

from hami_operator.cluster.api import path
from hami_operator.formats import gates, names
from hami_operator.sandbox.cluster import Options, Sandbox
from tests.cluster.priorities import ranked, staying
from tests.console.conftest import Plugin
from tests.lab import complaint, eventually
from tests.manifests.helm import render

FULL = "CardInsufficientMemory"
THEIRS = {"name": "example.com/theirs"}


@pytest.fixture(scope="module")
async def sandbox(tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("window"))
    settings = {"window_pods": 2, "patience_seconds": 3}
    await sandbox.up(Options(nodes=0, settings=settings, lease_seconds=5))
    yield sandbox
    await sandbox.down()
    log = sandbox.processes.log("operator-0").read_text()
    assert "Traceback" not in log, log


async def fill_window(lab):
    """With pods that never run."""
    for name in ("stuck-0", "stuck-1"):
        await lab.create(name, mem=99000)
        await lab.waits(name, "nodes are available")


async def outside(lab, name, *containers, **options):
    assert gates.is_set((await lab.create(name, *containers, **options))["spec"])


async def told(lab, name, reason):
    return await lab.until(name, lambda pod: reason in pod["status"].get("message", ""), reason)


async def test_why_names_the_missing_claim_of_a_pod_outside(lab):
    await lab.node(lock_free=True)
    await lab.run("running", gpu=1)
    await fill_window(lab)
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}
    await outside(lab, "lacking", gpu=1, spec={"volumes": [volume]})
    await told(lab, "lacking", "kubectl hami why")
    text = await Plugin(lab).text("why", "lacking")
    assert "PersistentVolumeClaim absent does not exist" in text
    assert "Would fit" not in text


async def test_pods_beyond_the_window_say_why_they_wait_and_enter_in_their_turn(lab):
    await lab.node(lock_free=True)
    await lab.run(current := "running", gpu=1)
    queue = [f"pod-{number}" for number in (5, 4, 3, 2, 1)]
    for name in queue:
        await lab.create(name, gpu=1)
        await lab.waits(name, FULL)
    assert [gates.is_set((await lab.get(name))["spec"]) for name in queue] == [0, 0, 1, 1, 1]
    assert FULL in await lab.sandbox.plane.kubectl("describe", "pod", "-n", lab.namespace, "pod-1")
    body = lab.body("tried", gpu=1)
    tried = await lab.api.call("POST", path("pods", lab.namespace), body, params={"dryRun": "All"})
    assert not gates.is_set(tried["spec"])
    for due in queue:
        await lab.delete(current)
        assert await eventually(lambda: staying(lab), "the next pod") == {due}
        pod = await lab.running(current := due)
        assert FULL not in pod["status"].get("message", "") + complaint(pod)


async def test_a_preemptor_and_a_group_get_in_past_a_full_window(lab):
    await lab.node(cards=3, lock_free=True)
    await lab.run("low", gpu=1)
    await lab.run("wide", gpu=2, spec=await ranked(lab, 100))
    await fill_window(lab)
    await outside(lab, "urgent", gpu=1, spec=await ranked(lab, 100))
    await lab.running("urgent")
    group = {"labels": {names.GROUP_LABEL: "pair"}, "annotations": {names.GROUP_MINIMUM: "2"}}
    await outside(lab, "first", gpu=1, **group)
    await told(lab, "first", "GroupIncomplete")
    await outside(lab, "second", gpu=1, **group)
    await told(lab, "first", "GroupDoesNotFit")
    await lab.delete("wide")
    for name in ("first", "second"):
        await lab.running(name)


async def test_a_pod_behind_another_gate_gets_nothing_until_that_is_lifted(lab):
    await lab.node(lock_free=True)
    await lab.run("running", gpu=1)
    await fill_window(lab)
    await outside(lab, "held", gpu=1, spec={"schedulingGates": [THEIRS]})
    await outside(lab, "later", gpu=1)
    await lab.delete("running")
    await lab.running("later")
    assert THEIRS in (await lab.get("held"))["spec"]["schedulingGates"]
    lift = {"spec": {"schedulingGates": [THEIRS | {"$patch": "delete"}]}}
    await lab.api.patch(lab.path("held"), lift, "strategic-merge")
    await told(lab, "held", FULL)
    await lab.delete("later")
    await lab.running("held")


async def test_a_drain_for_a_pod_outside_outlasts_a_restart_that_does_not_write_to_it(lab):
    await lab.node(cards=2, lock_free=True)
    job = {"restartPolicy": "Never"}
    for name in ("job-0", "job-1"):
        await lab.run(name, gpu=1, spec=job)
    await fill_window(lab)
    await outside(lab, "large", gpu=2)
    await told(lab, "large", "WaitingForPodsToEnd")
    before = await lab.until("large", lambda p: names.CLAIM in p["metadata"]["annotations"], "kept")
    await lab.sandbox.processes.stop("operator-0", number=signal.SIGTERM)
    lab.sandbox.processes.start("operator-0")
    await lab.sandbox.until_ready()
    await lab.delete("job-0")
    await lab.create("small", gpu=1, spec=job)
    await lab.refused("small")
    assert await lab.get("large") == before
    await lab.delete("job-1")
    await lab.running("large")
    assert await staying(lab) == {"large"}


async def test_a_pod_outside_is_not_told_the_name_of_another_team_s_pod(lab):
    node, other = await lab.node(served=False), await lab.team("other")
    await other.adopt("secret", node, "unreadable", gpu=1)
    await lab.shows("hami_operator_unaccounted_pod", 1, node=node)
    await fill_window(lab)
    await outside(lab, "ours", gpu=1)
    assert "secret" not in str(await told(lab, "ours", "NodeHasUnaccountedPod"))


async def test_a_nomination_stays_on_a_pod_whose_gate_is_lifted(lab):
    """The reconciler counts on this, and nominates only on clusters too large for this test."""
    await lab.unattended("pod", spec={"schedulingGates": [THEIRS]})
    await lab.api.patch(f"{lab.path('pod')}/status", {"status": {"nominatedNodeName": "n1"}})
    lifted = await lab.api.patch(lab.path("pod"), {"spec": {"schedulingGates": None}})
    assert lifted["status"]["nominatedNodeName"] == "n1"


async def test_no_pod_is_left_behind_our_gate_once_the_operator_is_gone(lab):
    """This is the last test, as it takes the operator away. It has the rights of Helm's hook."""
    await lab.node(lock_free=True)
    await lab.run("running", gpu=1)
    await fill_window(lab)
    await outside(lab, "ours", gpu=1)
    await outside(lab, "both", gpu=1, spec={"schedulingGates": [THEIRS]})
    await told(lab, "ours", FULL)
    kubectl, hami = lab.sandbox.plane.kubectl, Plugin(lab)
    await lab.sandbox.processes.stop("operator-0")
    await kubectl("delete", "deployment/hami-operator", "-nhami-system")
    findings = (await hami.json("doctor", status=1))["findings"]
    assert [f["fix"] for f in findings if f["check"] == "gates"] == ["kubectl hami ungate"]
    for each in await render():
        if each["metadata"]["name"] == "hami-operator-ungate" and each["kind"] != "Job":
            await kubectl("apply", "-f-", stdin=json.dumps(each))
    account = "--as=system:serviceaccount:hami-system:hami-operator-ungate"
    assert await hami.json("ungate", account) == {"lifted": 2, "failures": {}}
    ours, both = await lab.get("ours"), await lab.get("both")
    assert ("schedulingGates" in ours["spec"], "message" in ours["status"]) == (False, False)
    assert both["spec"]["schedulingGates"] == [THEIRS]
