"""`fit` beside a real API server, which has the last word on each manifest."""

import asyncio
import copy
import json
from contextlib import asynccontextmanager

import pytest

from hami_operator.cluster.api import path
from hami_operator.formats import names
from tests.console.test_commands import grant, member
from tests.lab import eventually

GROUPS = {"Job": "batch/v1", "ResourceQuota": "v1", "LimitRange": "v1"}


def thing(kind, name, spec, version=None, **metadata):
    version = version or GROUPS.get(kind, "apps/v1")
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": name} | metadata,
        "spec": spec,
    }


def template(lab, app="web", **options):
    pod = lab.body(app, **options)
    labels = pod["metadata"]["labels"] | {"app": app}
    metadata = {"labels": labels, "annotations": pod["metadata"]["annotations"]}
    return {"metadata": metadata, "spec": pod["spec"]}


def workload(lab, replicas=1, kind="Deployment", name="web", fields=None, **options):
    spec = {"template": template(lab, name, **options)} | (fields or {})
    if kind == "Job":
        spec["template"]["spec"]["restartPolicy"] = "Never"
        return thing(kind, name, spec | {"parallelism": replicas})
    count = {} if kind == "DaemonSet" else {"replicas": replicas}
    return thing(kind, name, spec | count | {"selector": {"matchLabels": {"app": name}}})


def container_of(body):
    return body["spec"]["template"]["spec"]["containers"][0]


@pytest.fixture
def fit(hami):
    async def report(*bodies, status=0, user=None):
        stdin, who = json.dumps(bodies), [f"--as={user}"] if user else []
        found = await hami.json("fit", "-f-", *who, stdin=stdin, status=status)
        assert found["fits"] == (status in (0, 3))
        return found | found["workloads"][-1]

    return report


async def apply(lab, *bodies):
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": bodies})
    await lab.sandbox.plane.kubectl("apply", "-n", lab.namespace, "-f-", stdin=listed)


async def apply_quota(lab, hard):
    await apply(lab, thing("ResourceQuota", "team", {"hard": hard}))

    async def counted():
        return (await lab.api.get(path("resourcequotas", lab.namespace, "team")))["status"]

    await eventually(counted)


async def test_what_the_api_server_refuses_does_not_fit(lab, fit):
    await lab.node()
    misspelt, unlimited, old, typed = (workload(lab, mem=1000) for _ in range(4))
    container_of(typed)["args"] = [8080]
    misspelt["spec"]["replica"] = 30
    container_of(unlimited)["resources"] = {"requests": {"nvidia.com/gpumem": 1000}}
    old["apiVersion"] = "apps/v1beta1"
    viewer = f"{lab.namespace}-viewer"
    await grant(lab, viewer, "hami-viewer")
    cases = {"spec.replica": misspelt, "limit": unlimited, "apiVersion": old, "args": typed}
    for words, body in cases.items():
        for user in (None, viewer):
            assert words in (await fit(body, status=1, user=user))["message"]
    sound = workload(lab, mem=1000, cpu="500000u")
    assert (await fit(sound))["not_considered"] == []
    unchecked = " ".join((await fit(sound, user=viewer))["not_considered"])
    assert "Pod Security and other webhooks (you may not create pods)" in unchecked
    assert not await lab.api.items(path("deployments", lab.namespace, group="apps/v1"))


async def test_the_pod_that_admission_returns_is_the_one_placed(lab, fit):
    await lab.node(cpu="4")
    limits = [{"type": "Container", "default": {"cpu": "2"}}]
    await apply(lab, thing("LimitRange", "defaults", {"limits": limits}))
    assert (await fit(workload(lab, 3, mem=1000), status=1))["placed"] == 2

    labels = {"pod-security.kubernetes.io/enforce": "baseline"}
    await lab.api.patch(path("namespaces", name=lab.namespace), {"metadata": {"labels": labels}})
    report = await fit(workload(lab, mem=1000, spec={"hostNetwork": True}), status=1)
    assert "violates PodSecurity" in report["message"]


async def test_kubernetes_own_quota_is_counted_for_every_pod(lab, fit):
    await lab.node()
    await apply_quota(lab, {"requests.cpu": "3"})
    assert (await fit(workload(lab, 2, mem=1000, cpu=1)))["spare"] == 1
    body = workload(lab, 4, mem=1000, cpu=1)
    report = await fit(body, status=1)
    assert (report["reason"], report["placed"]) == ("ResourceQuotaNotFit", 3)
    assert "requests.cpu in ResourceQuota team" in report["message"]
    await apply(lab, body)
    await lab.count("web", running=3)
    assert (await fit(workload(lab, 3, mem=1000, cpu=1)))["running"] == 3
    await fit(thing("ResourceQuota", "team", {"hard": {"requests.cpu": "4"}}), body)


async def test_a_workload_that_runs_is_not_counted_twice(lab, fit):
    await lab.node(cards=2)
    body = workload(lab, 2, annotations={names.ASK_MEMORY: "9000"})
    await apply(lab, body)
    await lab.count("web", running=2)
    report = await fit(body)
    assert (report["running"], len(report["spots"]), report["spare"]) == (2, 2, 0)
    assert (await fit(body | {"spec": body["spec"] | {"replicas": 3}}, status=1))["placed"] == 2

    # The annotation is gone from the manifest, so it is gone from the pods.
    changed = workload(lab, 2, mem=10000)
    report = await fit(changed, status=1)
    assert (report["reason"], report["replaces"]) == ("RolloutStuck", 2)
    assert report["message"].endswith("set strategy.rollingUpdate.maxUnavailable: 1")
    await apply(lab, changed)
    await lab.count("web", running=2, waiting=1)
    assert (await fit(changed, status=1))["reason"] == "RolloutStuck"
    for strategy in ({"type": "Recreate"}, {"rollingUpdate": {"maxUnavailable": 1}}):
        changed["spec"]["strategy"] = strategy
        await fit(changed)
    await apply(lab, changed)
    await lab.charged(lab.node_name(), 20000)


async def test_a_smaller_request_is_advised_only_if_all_the_pods_then_fit(lab, fit):
    await lab.node()
    (rewrite,) = (await fit(workload(lab, 5, mem=7000), status=1))["obstacles"]["rewrites"]
    assert rewrite["limits"] == {"main": {"nvidia.com/gpumem": "3200"}}
    await fit(workload(lab, 5, mem=3200))


async def test_a_job_or_pod_that_exists_cannot_be_changed(lab, fit):
    await lab.node(cards=2)
    job, pod = workload(lab, kind="Job", gpu=1), lab.body("pod", mem=9000)
    await lab.sandbox.plane.kubectl("create", "-n", lab.namespace, "-f-", stdin=json.dumps(job))
    await apply(lab, pod)
    await lab.count(None, running=2)
    assert [each["running"] for each in (await fit(job, pod))["workloads"]] == [1, 1]
    for body in (workload(lab, kind="Job", mem=8000), lab.body("pod", mem=12000)):
        report = await fit(body, status=1)
        assert "kubectl replace --force" in report["message"]
        assert (report["placed"], report["replaces"]) == (1, 1)


async def test_what_the_manifest_brings_along_is_taken_as_there(lab, fit, hami):
    await lab.node()
    await lab.run("low", gpu=1)
    name = f"{lab.namespace}-new"
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 9}
    urgent["metadata"] = {"name": name}
    body = workload(lab, gpu=1, spec={"priorityClassName": name})
    assert "PriorityClass" in (await fit(body, status=1))["message"]
    assert (await fit(urgent, body, status=3))["evicts"][0]["name"] == "low"

    hami.flags = hami.flags[0], f"--namespace={name}"
    space = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
    assert "there is no namespace" in (await fit(urgent, body, status=1))["message"]
    assert "new namespace" in " ".join((await fit(space, urgent, body, status=3))["not_considered"])
    for each in (body, lab.body("pod", gpu=1)):
        each["spec"]["replica"] = 30
        assert "replica" in (await fit(space, urgent, each, status=1))["message"]


async def test_a_custom_resource_is_counted_with_the_rest(lab, fit):
    await lab.node(cards=4)
    group = f"{lab.namespace}.example.com"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "PyTorchJob", "plural": "pytorchjobs"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    crd = thing("CustomResourceDefinition", f"pytorchjobs.{group}", spec, "apiextensions.k8s.io/v1")

    def job(workers):
        roles = {"Worker": {"replicas": workers, "template": template(lab, gpu=1)}}
        return thing("PyTorchJob", "train", {"pytorchReplicaSpecs": roles}, f"{group}/v1")

    web = workload(lab, gpu=1)
    assert "install its CRD" in (await fit(web, job(3), status=1))["message"]
    assert (await fit(crd, web, job(3)))["part"] == "Worker"
    await apply(lab, crd)
    await lab.sandbox.plane.kubectl("wait", "--for=condition=established", "crd", "--all")
    report = await fit(web, job(800), status=1)
    assert (report["wanted"], report["placed"], report["skipped"]) == (800, 3, [])
    opaque = job(1) | {"spec": {"executor": {"gpus": 8}}}
    assert "spec.executor.gpus" in (await fit(web, opaque, status=2))["message"]


async def test_a_group_whose_pods_never_exist_together_does_not_fit(lab, fit):
    await lab.node(cards=3)
    claims = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    fields = {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claims}]}
    ordered = workload(lab, 3, "StatefulSet", fields=fields, gpu=1, **member(3))
    container_of(ordered)["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
    assert "set podManagementPolicy: Parallel" in (await fit(ordered, status=1))["message"]
    ordered["spec"]["podManagementPolicy"] = "Parallel"
    assert (await fit(ordered))["not_considered"] == ["its volumes"]
    assert (await fit(workload(lab, 3, "StatefulSet", gpu=1)))["placed"] == 3

    job = workload(lab, 2, "Job", fields={"completions": 3}, gpu=1, **member(3))
    assert "runs 2 at once; raise parallelism" in (await fit(job, status=1))["message"]


async def test_requests_that_would_get_no_card_of_ours_are_named(lab, fit):
    await lab.node()
    await lab.node("n2", 0)
    mig = workload(lab)
    container_of(mig)["resources"] = {"limits": {"nvidia.com/mig-1g.10gb": 1}}
    report = await fit(mig, status=1)
    assert report["request"] == [
        "1 of nvidia.com/mig-1g.10gb, which hami-operator does not hand out"
    ]
    assert report["message"].startswith("no node offers nvidia.com/mig-1g.10gb")

    asks = {names.ASK_MEMORY: "1Gi"}
    outside = workload(lab)
    outside["metadata"]["annotations"] = asks
    assert "outside the pod template" in (await fit(outside, status=1))["message"]
    unseen = workload(lab, annotations=asks, labels={"hami.io/webhook": "ignore"})
    assert (await fit(unseen, status=1))["reason"] == "WebhookSkipped"
    report = await fit(workload(lab, kind="DaemonSet", annotations=asks), status=1)
    assert report["wanted"] == 2


async def test_a_gated_pod_is_placed_and_its_gate_is_named(lab, fit):
    await lab.node()
    gates = {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}
    body = workload(lab, gpu=1, spec=gates, labels={"kueue.x-k8s.io/queue-name": "team"})
    report = await fit(body)
    assert report["placed"] == 1
    assert "when Kueue admits it from the queue team" in report["not_considered"]


@asynccontextmanager
async def admission(lab, kind, **fields):
    """One of the cluster's admission objects, named for the lab."""
    group = "admissionregistration.k8s.io/v1"
    plural = f"{kind.lower()}s".replace("policys", "policies")
    await lab.api.post(path(plural, group=group), {"metadata": {"name": lab.namespace}, **fields})
    try:
        yield
    finally:
        await lab.api.delete(path(plural, name=lab.namespace, group=group))


def new_pods_of(lab):
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "resources": ["pods"],
        "operations": ["CREATE"],
    }
    return [rule], {"matchLabels": {"kubernetes.io/metadata.name": lab.namespace}}


async def until_refused(hami, body):
    async def refused():
        try:
            return await hami.json("fit", "-f-", stdin=json.dumps(body), status=1)
        except AssertionError:
            return None

    return (await eventually(refused))["workloads"][0]


async def test_a_webhook_that_is_down_is_named_beside_the_room(lab, hami):
    await lab.node()
    async with await asyncio.start_server(lambda _, out: out.close(), "127.0.0.1") as deaf:
        rules, selector = new_pods_of(lab)
        hook = {
            "name": "pods.hami.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": f"https://127.0.0.1:{deaf.sockets[0].getsockname()[1]}"},
            "rules": rules,
            "namespaceSelector": selector,
        }
        async with admission(lab, "MutatingWebhookConfiguration", webhooks=[hook]):
            report = await until_refused(hami, workload(lab, 2, mem=1000))
    assert (report["reason"], report["placed"]) == ("WebhookDown", 2)


async def test_a_policy_against_bare_pods_does_not_refuse_a_deployment(lab, fit, hami):
    await lab.node()
    rules, selector = new_pods_of(lab)
    policy = {
        "matchConstraints": {"resourceRules": rules, "namespaceSelector": selector},
        "validations": [{"expression": "has(object.metadata.ownerReferences)"}],
    }
    binding = {"policyName": lab.namespace, "validationActions": ["Deny"]}
    async with (
        admission(lab, "ValidatingAdmissionPolicy", spec=policy),
        admission(lab, "ValidatingAdmissionPolicyBinding", spec=binding),
    ):
        assert "ownerReferences" in (await until_refused(hami, lab.body("a", gpu=1)))["message"]
        await fit(workload(lab, gpu=1))


async def test_a_member_who_may_only_look_is_never_told_that_it_fits(lab, fit):
    await lab.node()
    user = f"{lab.namespace}-reader"
    await grant(lab, user, "view", lab.namespace)
    await lab.quota("team", memory=8000)
    running = workload(lab, mem=3000)
    await apply(lab, running)
    await lab.count("web", running=1)

    report = await fit(workload(lab, name="more", mem=3000), status=2, user=user)
    assert (report["reason"], report["placed"]) == ("Unknown", None)
    report = await fit(workload(lab, 2, name="more", mem=3000), status=1, user=user)
    assert report["reason"] == "ResourceQuotaNotFit"
    typo = workload(lab, name="more", annotations={"hami.io/gpu-memroy": "1Gi"})
    assert "did you mean" in (await fit(typo, status=1, user=user))["message"]
    assert (await fit(running, user=user))["running"] == 1


async def test_a_member_who_may_create_pods_learns_how_many_fit(lab, fit, hami):
    node = await lab.node(cards=2)
    await lab.run("private", gpu=1)
    space, user = f"{lab.namespace}-team", f"{lab.namespace}-member"
    await lab.api.post(path("namespaces"), {"metadata": {"name": space}})
    await grant(lab, user, "edit", space)
    hami.flags = hami.flags[0], f"--namespace={space}"

    body = workload(lab, 2, mem=5000)
    report = await fit(body, user=user)
    assert (report["placed"], report["spare"], report["spots"]) == (2, 1, [])
    other = copy.deepcopy(body) | {"metadata": {"name": "other"}}
    report = await fit(body, other, status=1, user=user)
    assert (report["placed"], report["reason"]) == (1, "CardInsufficientMemory")
    assert "private" not in str(report)
    assert node not in str(report)
    assert not await lab.api.items(path("pods", space))


async def test_each_pod_of_a_daemon_set_counts_against_kubernetes_own_quota(lab, fit):
    await lab.node()
    await lab.node("n2")
    body = workload(lab, kind="DaemonSet", mem=1000)
    report = await fit(thing("ResourceQuota", "team", {"hard": {"pods": "1"}}), body, status=1)
    assert (report["reason"], report["placed"], report["wanted"]) == ("ResourceQuotaNotFit", 1, 2)
    await fit(thing("ResourceQuota", "team", {"hard": {"pods": "2"}}), body)


async def test_a_quota_on_cpu_refuses_containers_that_name_none(lab, fit):
    await lab.node()
    hard, body = {"limits.cpu": "4"}, workload(lab, mem=1000)
    quota = thing("ResourceQuota", "team", {"hard": hard})
    assert "limits.cpu" in (await fit(quota, body, status=1))["message"]
    limits = [{"type": "Container", "default": {"cpu": "1"}}]
    defaults = thing("LimitRange", "defaults", {"limits": limits})
    await fit(quota, defaults, body)

    await apply_quota(lab, hard)
    for bodies in ([body], [quota, body]):
        assert "limits.cpu" in (await fit(*bodies, status=1))["message"]
    await fit(defaults, body)


async def test_a_share_under_another_scheduler_is_not_taken_for_no_request(lab, fit):
    await lab.node()
    for asks in ({"mem": 1000}, {"annotations": {names.ASK_MEMORY: "1Gi"}}):
        report = await fit(workload(lab, spec={"schedulerName": "volcano"}, **asks), status=1)
        assert "schedulerName" in report["message"]
    unseen = workload(lab, mem=1000, labels={"hami.io/webhook": "ignore"})
    assert (await fit(unseen, status=1))["reason"] == "WebhookSkipped"
    await fit(workload(lab, gpu=0, mem=1000))
