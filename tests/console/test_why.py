"""`why` against the real cluster. The commands that it prints are run."""

import re
import shlex

import pytest

from hami_operator.cluster.api import path
from hami_operator.formats import names
from hami_operator.vendors.nvidia import NVIDIA
from tests.console.test_commands import grant, member, urgent
from tests.lab import eventually


async def follow(lab, hami, *words):
    """Run the commands as a shell would read them from the screen."""
    screen = (await hami("why", *words)).stdout.replace("\\\n", "")
    commands = re.findall(r"^ +kubectl (.*)$", screen, re.MULTILINE)
    assert commands, screen
    for command in commands:
        await lab.sandbox.plane.kubectl(*shlex.split(command))


async def says(hami, wanted, *words):
    async def probe():
        text = await hami.text("why", *words)
        return wanted in text and text

    return await eventually(probe, wanted)


async def tenant(lab):
    await grant(lab, f"{lab.namespace}-member", "view", lab.namespace)
    return f"--as={lab.namespace}-member"


async def test_a_stuck_rolling_update_gets_max_unavailable(lab, hami):
    await lab.node()
    await lab.workload("Deployment", "web", 1, gpu=1)
    (old,) = await lab.count("web", running=1)
    assert "is not waiting: AllPlaced" in await hami.text("why", "deploy/web")
    await lab.sandbox.plane.kubectl("-n", lab.namespace, "rollout", "restart", "deploy/web")
    await lab.count("web", running=1, waiting=1)
    await grant(lab, viewer := f"{lab.namespace}-viewer", "hami-viewer")

    for who in (await tenant(lab), f"--as={viewer}"):
        text = await hami.text("why", "deployments.apps", "web", who)
        assert "Pods: 1 placed, 1 waiting" in text
        assert "set maxUnavailable: 1" in text
        assert "wait for a pod" not in text
    assert "permission" not in text
    assert "did you mean deployment/web?" in await hami.text("why", "web", status=2)

    await follow(lab, hami, "deploy/web")
    await lab.gone(old["metadata"]["name"])
    await lab.count("web", running=1)


async def test_a_budget_is_named_and_then_the_victim_is_explained(lab, hami):
    priority = await urgent(lab)  # Early, as admission takes a moment to see it.
    await lab.node()
    await lab.workload("Deployment", "guarded", 1, mem=12000)
    (victim,) = await lab.count("guarded", running=1)
    spec = {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "guarded"}}}
    await lab.apply("PodDisruptionBudget", "poddisruptionbudgets", "keep", spec, "policy/v1")
    await lab.create("urgent", mem=8000, spec=priority)
    await lab.waits("urgent", "CardInsufficientMemory")

    message = (await hami.json("why", "urgent"))["message"]
    assert f"PodDisruptionBudget {lab.namespace}/keep keeps it from evicting" in message
    assert "ask for less" not in message
    await follow(lab, hami, "urgent")
    await lab.running("urgent")

    await lab.gone(name := victim["metadata"]["name"])
    await lab.event(name, "Preempted")
    text = await hami.text("why", name, await tenant(lab))
    assert f"{lab.namespace}/{name} was evicted: Preempted" in text
    assert f"{lab.namespace}/urgent, which has a higher priority (1000 against 0)" in text
    assert (await hami.json("why", "-A", name))["evicted"]
    assert f"Evicted: {name}, " in await hami.text("why", "deploy/guarded")


@pytest.mark.parametrize("kind", ["Job", "Deployment"])
async def test_pods_that_admission_refuses_are_explained(lab, hami, kind):
    await lab.workload(kind, "typo", 2, annotations={"hami.io/gpu-memroy": "8Gi"})
    for words in ([f"{kind}/typo"], ["-A"], [await tenant(lab)]):
        text = await says(hami, f"{kind} {lab.namespace}/typo waits: FailedCreate", *words)
        assert "2 not created" in text
        assert "did you mean hami.io/gpu-memory?" in text
        assert "No pod waits" not in text


async def test_a_suspended_job_is_resumed(lab, hami):
    await lab.node()
    template = lab.body("", gpu=1, labels={"app": "paused"}, spec={"restartPolicy": "Never"})
    template = {"metadata": {"labels": {"app": "paused"}}, "spec": template["spec"]}
    await lab.apply("Job", "jobs", "paused", {"suspend": True, "template": template}, "batch/v1")
    assert f"Job {lab.namespace}/paused waits: Suspended" in await hami.text("why")
    await follow(lab, hami, "job", "paused")
    await lab.count("paused", running=1)
    assert "No pod waits" in await hami.text("why")


async def test_a_member_gets_the_quota_s_figures_and_remedies(lab, hami):
    await lab.node()
    await lab.quota("team", memory=8192)
    await lab.run("first", mem=5000)
    await lab.create("second", annotations={names.ASK_MEMORY: "30%"})
    await lab.create("third", mem=4000)
    await lab.waits("second", "ResourceQuotaNotFit")
    await lab.waits("third", "ResourceQuotaNotFit")
    text = await hami.text("why", "second", "third", await tenant(lab))
    assert text.count("Quota: team has 3192Mi of 8Gi of GPU memory left") == 2
    assert text.count(f"In the way: {lab.namespace}/first") == 2
    assert 'hami.io/gpu-memory: "3192Mi" in the annotations' in text
    assert 'nvidia.com/gpumem: "3192" in the limits' in text
    assert "raise ResourceQuota team to 9000Mi of GPU memory" in text


async def test_a_group_names_the_member_whose_claim_is_missing(lab, hami):
    await lab.node(cards=2)
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}
    await lab.create("lacking", gpu=1, spec={"volumes": [volume]}, **member(2))
    await lab.create("sound", gpu=1, **member(2))
    await lab.answered(2)
    for words in (["lacking"], ["sound"], ["sound", await tenant(lab)]):
        text = await hami.text("why", *words)
        assert 'persistentvolumeclaim "absent" not found' in text
        assert "room" not in text


async def test_room_that_a_volume_rules_out_is_no_remedy(lab, hami):
    near = await lab.node("near", labels={"rack": "a"})
    await lab.node("far")
    await lab.run("holder", mem=12000, spec={"nodeSelector": {"rack": "a"}})
    both = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    rack = {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["a"]}]}
    local = {
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [rack]}},
    }
    volume = both | local | {"capacity": {"storage": "1Gi"}}
    await lab.api.post(path("persistentvolumes"), {"metadata": {"name": near}, "spec": volume})
    await lab.api.post(
        path("persistentvolumeclaims", lab.namespace),
        {
            "metadata": {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": both | {"volumeName": near, "resources": {"requests": {"storage": "1Gi"}}},
        },
    )
    mount = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    await lab.create("late", mem=8000, spec={"volumes": [mount]})
    await lab.waits("late", "CardInsufficientMemory")
    text = await hami.text("why", "late")
    assert 'Would fit: nvidia.com/gpumem: "4000"' in text
    assert f"{lab.node_name('far')}: the pod and its volumes select nodes with rack=a" in text


async def test_a_stateful_set_is_explained_through_its_pod(lab, hami):
    await lab.node()
    template = lab.body("", mem=9000)
    template = {"metadata": {"labels": {"app": "db"}}, "spec": template["spec"]}
    spec = {"replicas": 3, "selector": {"matchLabels": {"app": "db"}}, "template": template}
    await lab.apply("StatefulSet", "statefulsets", "db", spec, "apps/v1")
    await lab.count("db", running=1, waiting=1)
    text = await hami.text("why", "sts/db")
    await lab.api.delete(path("statefulsets", lab.namespace, "db", "apps/v1"))
    assert "Pods: 1 placed, 1 waiting, 1 not created" in text
    assert f"{lab.namespace}/db-1 waits: CardInsufficientMemory" in text
    assert "change the pod template of StatefulSet db, then delete this pod" in text
    assert "wait for a pod" not in text


async def test_an_update_whose_extra_pod_the_quota_refuses_gets_max_unavailable(lab, hami):
    await lab.node(cards=2)
    await lab.apply(
        "ResourceQuota", "resourcequotas", "q", {"hard": {"requests.nvidia.com/gpu": 1}}
    )
    await lab.workload("Deployment", "web", 1, gpu=1)
    (old,) = await lab.count("web", running=1)
    await lab.sandbox.plane.kubectl("-n", lab.namespace, "rollout", "restart", "deploy/web")
    assert "set maxUnavailable: 1" in await says(hami, "exceeded quota")
    await follow(lab, hami, "deploy/web")
    await lab.gone(old["metadata"]["name"])
    await lab.count("web", running=1)


async def test_a_pod_for_nvidia_s_own_plugin_may_name_the_default_scheduler(lab, hami):
    theirs = await lab.node("theirs", [], annotations={NVIDIA.register: None}, served=False)
    await lab.advertise(theirs, 2)
    await lab.unattended("whole", gpu=4)
    await lab.unattended("share", gpu=1, mem=1000)
    for who in ([], [await tenant(lab)]):
        reports = (await hami.json("why", *who))["items"]
        assert [each["name"] for each in reports if each["reason"] == "WrongScheduler"] == ["share"]
