"""`why` on updates that are stuck, and for a member whose pod could preempt."""

import pytest

from hami_operator.cluster.api import path
from hami_operator.console.why.workloads import Family, standing
from hami_operator.model.quotas import Quota
from tests import values
from tests.cluster.priorities import ranked
from tests.console.test_why import follow, says, tenant
from tests.console.test_why_rules import NOW, child, explained, full, updating, workload
from tests.lab import eventually


@pytest.mark.parametrize(("size", "finishes"), [(1500, False), (1000, True)])
def test_old_pods_are_stopped_only_if_all_the_new_ones_then_run(size, finishes):
    books, old = full(1000, 1000)
    books, new = books.with_quota(Quota("default", "team", 2000)), values.pod(values.ask(size))
    found = explained(books, new, updating(old, new))
    assert ("maxUnavailable" in repr(found)) == finishes
    assert ("would leave 1 of its 2 pods running" in found.message) != finishes


def test_two_cards_are_not_given_up_for_one_pod_that_takes_both():
    (books, old), new = full(16000, 16000, cards=2), values.pod(values.ask(cards=2))
    found = explained(books, new, updating(old, new))
    assert not found.obstacles.remedies
    assert "would leave 1 of its 2 pods running" in found.message


def test_a_later_pod_that_would_take_the_second_room_keeps_the_update_from_finishing():
    (books, old), new = full(16000, 16000, cards=2), values.pod(values.ask(16000), created="1")
    books = books.with_pod(values.pod(values.ask(9000), created="2"))
    assert "1 of its 2 pods running" in explained(books, new, updating(old, new)).message


def test_a_pause_that_holds_an_update_back_is_named():
    body = workload("Deployment", replicas=1, paused=True)
    family = Family(body, [workload("ReplicaSet", replicas=1)], [child()])
    (remedy,) = standing(family, [], NOW).obstacles.remedies
    assert remedy.commands == ["kubectl -n n rollout resume deployment w"]
    body["status"] = {"updatedReplicas": 1}
    assert standing(family, [], NOW).reason == "AllPlaced"


async def apply(lab, kind, replicas, more=None, **limits):
    template = {"metadata": {"labels": {"app": "s"}}, "spec": lab.body("", **limits)["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "s"}}, "template": template}
    await lab.apply(kind, f"{kind.lower()}s", "s", spec | (more or {}), "apps/v1")


@pytest.fixture
async def stateful(lab):
    yield
    await lab.api.delete(path("statefulsets", lab.namespace, "s", "apps/v1"))


@pytest.mark.parametrize(
    ("strategy", "size", "old"), [("RollingUpdate", 8000, "s-0 s-1"), ("OnDelete", 4000, "s-1")]
)
@pytest.mark.usefixtures("stateful")
async def test_a_stateful_set_s_old_pods_are_deleted_for_its_new_ones(
    lab, hami, strategy, size, old
):
    await lab.node(cards=2)
    more = {"updateStrategy": {"type": strategy}}
    await apply(lab, "StatefulSet", 2, more, gpu=1)
    await lab.count("s", running=2)
    await apply(lab, "StatefulSet", 4, more, mem=size)
    await lab.count("s", running=2, waiting=1)
    text = await hami.text("why", "sts/s")
    assert f"delete pod {old}" in text
    assert ("partition" in text) == (strategy == "RollingUpdate")
    assert "wait for a pod" not in text
    assert "delete pod s-0 s-1" in await hami.text("why", "sts/s", await tenant(lab))
    await follow(lab, hami, "sts/s")
    await lab.count("s", running=4)


@pytest.mark.usefixtures("stateful")
async def test_a_pod_whose_template_is_already_mended_is_deleted(lab, hami):
    await lab.node()
    await apply(lab, "StatefulSet", 1, mem=90000)
    await lab.count("s", running=0, waiting=1)
    await apply(lab, "StatefulSet", 1, mem=80000)
    assert "kubectl" not in await says(hami, "would leave 0 of its 1 pod running", "sts/s")
    await apply(lab, "StatefulSet", 1, mem=1000)
    for who in ([], [await tenant(lab)]):
        assert "change the pod template" not in await says(hami, "delete pod s-0", "sts/s", *who)
    await follow(lab, hami, "sts/s")
    await lab.count("s", running=1)


async def test_a_quota_that_refuses_a_changed_pod_gets_max_unavailable_if_that_finishes(lab, hami):
    await lab.node(cards=2)
    hard = {"requests.nvidia.com/gpu": 2}
    await lab.apply("ResourceQuota", "resourcequotas", "q", {"hard": hard})
    await apply(lab, "Deployment", 2, mem=1000)
    old = await lab.count("s", running=2)
    await apply(lab, "Deployment", 2, gpu=2, mem=1000)
    assert "maxUnavailable" not in await says(hami, "would leave 1 of its 2 pods", "deploy/s")
    await apply(lab, "Deployment", 2, mem=900)
    for who in ([], [await tenant(lab)]):
        await says(hami, "set maxUnavailable: 1", "deploy/s", *who)
    await follow(lab, hami, "deploy/s")

    async def one_has_gone():
        return not {p["metadata"]["uid"] for p in old} <= {
            p["metadata"]["uid"] for p in await lab.pods("s")
        }

    await eventually(one_has_gone, "the first old pod's end")


async def test_a_paused_deployment_is_listed_unasked(lab, hami):
    await apply(lab, "Deployment", 1, {"paused": True}, gpu=1)
    assert "rollout resume deployment s" in await hami.text("why")


async def test_a_member_is_told_that_a_budget_may_keep_their_pod_from_preempting(lab, hami):
    await lab.node()
    await lab.run("peer", mem=12000, spec=await ranked(lab, 100))
    await lab.create("urgent", mem=8000, spec=await ranked(lab, 100))
    await lab.create("polite", mem=8000, spec=await ranked(lab, 100, "Never"))
    await lab.create("plain", mem=8000)
    who = await tenant(lab)
    for name in ("urgent", "polite", "plain"):
        await lab.waits(name, "CardInsufficientMemory")
        assert ("PodDisruptionBudget" in await hami.text("why", name, who)) == (name == "urgent")
