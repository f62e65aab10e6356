"""`fit` beside the real controllers and quotas, which decide which pods come to exist."""

import shlex

import pytest

from hami_operator.cluster.api import path
from tests.console import test_fit
from tests.console.test_fit import apply, apply_quota, container_of, thing, workload

fit = test_fit.fit
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


@pytest.fixture(autouse=True)
async def _without_sets(lab):
    """They would make their pods again, and those would wait during the tests that follow."""
    yield
    for plural in ("statefulsets", "daemonsets"):
        await lab.api.call("DELETE", path(plural, lab.namespace, group="apps/v1"))


def stateful(lab, replicas, fields=None, **options):
    return workload(lab, replicas, "StatefulSet", "s", fields, **options)


def quota(hard):
    return thing("ResourceQuota", "team", {"hard": hard})


async def follow(lab, report):
    (command,) = report["obstacles"]["remedies"][0]["commands"]
    await lab.sandbox.plane.kubectl(*shlex.split(command)[1:], "--wait=false")


async def test_a_stateful_set_adds_its_new_pods_before_it_replaces_the_old(lab, fit):
    await lab.node(cards=2)
    await apply(lab, stateful(lab, 2, gpu=1))
    await lab.count("s", running=2)
    on_delete = {"updateStrategy": {"type": "OnDelete"}}
    canary = {"updateStrategy": {"rollingUpdate": {"partition": 1}}}
    assert (await fit(stateful(lab, 2, mem=8000)))["warnings"] == []
    assert "until you delete" in (await fit(stateful(lab, 2, on_delete, mem=8000)))["warnings"][0]
    assert (await fit(stateful(lab, 4, canary, mem=8000), status=1))["placed"] == 3
    for fields in (on_delete, {}):
        body = stateful(lab, 4, fields, mem=8000)
        report = await fit(body, status=1)
        assert report["reason"] == "RolloutStuck"
        assert "s-0, s-1" in report["message"]
    await apply(lab, body)
    await lab.count("s", running=2, waiting=1)
    await follow(lab, await fit(body, status=1))
    await lab.count("s", running=4)


@pytest.mark.parametrize("policy", ["OrderedReady", "Parallel"])
async def test_a_stateful_set_s_waiting_pod_may_outlast_its_template(lab, fit, policy):
    await lab.node()
    fields = {"podManagementPolicy": policy}
    await apply(lab, stateful(lab, 1, fields, mem=90000))
    await lab.count("s", running=0, waiting=1)
    body = stateful(lab, 1, fields, mem=1000)
    report = await fit(body, status=int(policy == "OrderedReady"))
    await apply(lab, body)
    if policy == "OrderedReady":
        assert "delete pod s-0" in report["message"]
        assert report["obstacles"]["remedies"][0]["commands"][-1].endswith("s-0 --wait=false")
        assert (await fit(body, status=1))["reason"] == "RolloutStuck"
        await follow(lab, report)
    await lab.count("s", running=1)


async def test_a_daemon_set_that_surges_needs_room_beside_its_old_pod(lab, fit):
    await lab.node()
    await apply(lab, workload(lab, kind="DaemonSet", gpu=1))
    await lab.count("web", running=1)
    await fit(workload(lab, kind="DaemonSet", mem=1000))
    surge = {"updateStrategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}
    report = await fit(workload(lab, kind="DaemonSet", fields=surge, mem=1000), status=1)
    assert "maxSurge: 0" in report["message"]


async def test_under_a_full_quota_an_update_stops_no_more_old_pods_than_it_must(lab, fit):
    await lab.node(cards=2)
    await apply_quota(lab, {"requests.nvidia.com/gpu": "2", "requests.cpu": "5"})
    await apply(lab, workload(lab, 2, mem=1000, cpu=1))
    await lab.count("web", running=2)
    body = workload(lab, 2, mem=900, cpu=1)
    assert (await fit(body, status=1))["message"].endswith("maxUnavailable: 1")
    body["spec"]["strategy"] = {"rollingUpdate": {"maxUnavailable": 1}}
    await fit(body)
    # The first larger pod has room beside both old ones, and the second not even beside one.
    report = await fit(quota({"requests.cpu": "4"}), workload(lab, 2, mem=900, cpu=2), status=1)
    assert report["message"].endswith("maxUnavailable: 1")

    container_of(body)["image"] = True
    message = (await fit(body, status=1))["message"]
    assert message.startswith("json: cannot unmarshal bool")
    assert "image" in message
    assert len(message) < 300


async def test_quotas_count_finished_pods_and_other_objects(lab, fit):
    await lab.node()
    await lab.run("done", mem=1000)
    await lab.set_phase("done", "Succeeded")
    one, two = workload(lab, 2, mem=1000), workload(lab, name="other", mem=1000)
    assert (await fit(quota({"pods": "2"}), one))["skipped"] == []
    assert (await fit(quota({"count/pods": "2"}), one, status=1))["placed"] == 1
    for key in ("count/deployments.apps", "count/replicasets.apps"):
        report = await fit(quota({key: "1"}), one, two, status=1)
        assert [each["fits"] for each in report["workloads"]] == [True, False]
        assert key in report["message"]
    await apply(lab, one)
    await fit(quota({"count/deployments.apps": "1"}), one)
    await fit(quota({"count/deployments.apps": "1"}), two, status=1)

    claims = {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": CLAIM}]}
    for hard in ({"persistentvolumeclaims": "2"}, {"requests.storage": "2Gi"}):
        await fit(quota(hard), stateful(lab, 2, claims, mem=1000))
        await fit(quota(hard), stateful(lab, 3, claims, mem=1000), status=1)


async def test_a_pause_is_named(lab, fit):
    await lab.node()
    for kind, key in (("Deployment", "paused"), ("Job", "suspend")):
        report = await fit(workload(lab, kind=kind, fields={key: True}, mem=1000))
        assert report["not_considered"] == [f"when {kind} web, which has {key}: true, is resumed"]


async def test_a_pod_whose_claim_does_not_exist_does_not_fit(lab, fit):
    await lab.node()
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
    body = workload(lab, mem=1000, spec={"volumes": volumes})
    claim = thing("PersistentVolumeClaim", "data", CLAIM, "v1")
    assert "no PersistentVolumeClaim data" in (await fit(body, status=1))["message"]
    await fit(claim, body)
    await apply(lab, claim)
    await fit(body)


async def test_only_pods_that_run_are_in_the_way(lab, fit):
    await lab.node()
    hard = quota({"limits.nvidia.com/gpumem": "2000"})
    for bodies in ([hard, workload(lab, 3, mem=1000)], [workload(lab, 2, gpu=1)]):
        assert (await fit(*bodies, status=1))["obstacles"]["in_the_way"] == []


async def test_pods_that_wait_get_a_raised_quota_first(lab, fit):
    await lab.node()
    await lab.quota("team", memory=1000)
    await lab.workload("Deployment", "first", 2, mem=1000)
    await lab.count("first", running=1, waiting=1)
    raised = quota({"limits.nvidia.com/gpumem": "2000"})
    report = await fit(raised, workload(lab, mem=1000), status=1)
    assert "pods that already wait" in report["message"]
