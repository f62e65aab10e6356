"""What the default installation refuses because Kueue would not charge it."""

import asyncio
import re

import pytest
import yaml

from hami_operator.cluster.api import Rejected, path
from hami_operator.formats import names
from tests.bodies import amounts, container, pod_body
from tests.cluster.kueue import (
    GATED,
    QUEUED,
    defined,
    job,
    limit_range,
    refusal,
    refused,
    submit,
    template,
)
from tests.lab import allocated

ANNOTATED = {names.ASK_MEMORY: "8Gi"}
CHARGED = {"kueue.x-k8s.io/podset": "main"}
PLAIN = {"template": template()}
PARENT = "kueue.x-k8s.io/pod-suspending-parent"


def specs(pod):
    """For each custom kind, a spec with the template in each place where it can stand."""
    held = {"template": pod}
    ray = {"headGroupSpec": PLAIN, "workerGroupSpecs": [PLAIN, held]}
    torch = {"pytorchReplicaSpecs": {"Master": PLAIN, "Worker": held}}
    wrapped = [{"kind": "Service"}, {"kind": "PyTorchJob", "spec": torch}]
    return {
        ("jobset.x-k8s.io/v1alpha2", "JobSet"): [
            {"replicatedJobs": [{"template": {"spec": each}} for each in (PLAIN, held)]}
        ],
        ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"): [
            {"leaderWorkerTemplate": {role: pod}} for role in ("leaderTemplate", "workerTemplate")
        ],
        ("kubeflow.org/v1", "PyTorchJob"): [torch],
        ("kubeflow.org/v2beta1", "MPIJob"): [{"mpiReplicaSpecs": {"Worker": held}}],
        ("ray.io/v1", "RayCluster"): [ray, {"headGroupSpec": held}],
        ("ray.io/v1", "RayJob"): [{"rayClusterSpec": ray}],
        ("ray.io/v1", "RayService"): [{"rayClusterConfig": ray}],
        ("sparkoperator.k8s.io/v1beta2", "SparkApplication"): [{"driver": {}, "executor": held}],
        ("workload.codeflare.dev/v1beta2", "AppWrapper"): [
            {"components": [{"template": each} for each in wrapped]},
            {"components": [{"template": pod | {"kind": "Pod"}}]},
        ],
        ("kueue.x-k8s.io/v1beta2", "Workload"): [{"podSets": [PLAIN, held]}],
    }


def custom(kind, spec, **metadata):
    metadata = {"name": "job", "labels": {} if kind[1] == "Workload" else QUEUED} | metadata
    return {"apiVersion": kind[0], "kind": kind[1], "metadata": metadata, "spec": spec}


@pytest.mark.parametrize(
    ("annotations", "limits"),
    [
        ({names.ASK_COUNT: "8"}, {"gpu": 8}),
        ({names.ASK_CONTAINER: "main"}, {"gpu": 1}),
        ({names.ASK_MEMORY: "8Gi", names.ASK_CORES: "30%"}, {"gpu": 1, "mem": 8192, "cores": 30}),
        ({names.ASK_COUNT: "2", names.ASK_MEMORY: "1.5 GiB"}, {"gpu": 2, "mem": 1536}),
        ({names.ASK_MEMORY: "8GB"}, {"gpu": 1, "mem": 7630}),
        ({names.ASK_MEMORY: "3000"}, {"gpu": 1, "mem": 3000}),
    ],
)
async def test_a_queued_job_that_asks_by_annotation_is_told_the_limits(lab, annotations, limits):
    message = await refusal(lab, job(template(annotations=annotations)))
    assert all(key in message for key in annotations)
    advised = yaml.safe_load(re.search(r"\{.*\}", message)[0])
    assert {key: str(value) for key, value in advised.items()} == amounts(**limits)
    assert not await refusal(lab, job(template(**limits)))


@pytest.mark.parametrize("limits", [{"mem": 4000}, {"pct": 50}, {"cores": 30}])
async def test_a_queued_job_needs_a_count(lab, limits):
    for pod in (template(**limits), template(init=[container("first", **limits)])):
        assert "add nvidia.com/gpu: 1" in await refusal(lab, job(pod))


async def test_what_kueue_charges_or_does_not_manage_passes(lab):
    other = {names.CARD_POLICY: "spread", names.GROUP_MINIMUM: "2"}
    for body in (
        job(template(annotations=ANNOTATED, mem=4000), labels={}),
        job(template()),
        job(template(gpu=1, annotations=other)),
        job(template(gpu=0, mem=1000)),
        job(template(annotations=ANNOTATED | {names.ASK_COUNT: "0"})),
        pod_body(annotations=ANNOTATED, labels=QUEUED, spec=GATED),
        pod_body(annotations=ANNOTATED | {PARENT: "deployment"}, labels=QUEUED, spec=GATED),
        pod_body(gpu=1, labels=CHARGED),
    ):
        assert not await refusal(lab, body)


async def test_the_templates_of_every_kind_are_found(lab):
    train = ("trainer.kubeflow.org/v1alpha1", "TrainJob")
    workload = ("kueue.x-k8s.io/v1beta2", "Workload")
    owners = [{"apiVersion": "example.com/v1", "kind": "Other", "name": "other", "uid": "1"}]

    async def check(kind):
        for pod, words in (
            (template(annotations=ANNOTATED), "annotation"),
            (template(mem=1), "no card"),
        ):
            for spec in specs(pod)[kind]:
                assert words in await refusal(lab, custom(kind, spec)), kind
        for spec in (*specs(template(gpu=1))[kind], {}):
            assert not await refusal(lab, custom(kind, spec)), kind

    async def check_others():
        for limits, passes in (({"mem": 1}, False), ({"gpu": 1}, True)):
            spec = {"trainer": {"resourcesPerNode": {"limits": amounts(**limits)}}}
            assert bool(await refusal(lab, custom(train, spec))) != passes
        (spec,) = specs(template(mem=1))[workload]
        assert await refusal(lab, custom(workload, spec, ownerReferences=owners))

    async with defined(lab.api, [*specs({}), train]):
        # The API server delays every write to a kind that is new, so wait for all at once.
        await asyncio.gather(*map(check, specs({})), check_others())


async def test_a_queued_stateful_set_is_refused_and_a_deployment_is_left_to_its_pods(lab):
    pod = template(annotations=ANNOTATED, labels={"app": "a"})
    del pod["spec"]["restartPolicy"]
    spec = {"selector": {"matchLabels": {"app": "a"}}, "template": pod}
    assert "annotation" in await refusal(lab, custom(("apps/v1", "StatefulSet"), spec))
    assert not await refusal(lab, custom(("apps/v1", "Deployment"), spec))


@pytest.mark.parametrize(
    ("labels", "annotations", "spec"),
    [
        (CHARGED, {}, {}),
        ({}, {PARENT: "statefulset"}, GATED),
        ({"kueue.x-k8s.io/pod-group-name": "g"}, {}, GATED),
        ({}, {"kueue.x-k8s.io/prebuilt-workload-name": "w"}, GATED),
    ],
)
async def test_a_pod_that_was_charged_by_a_template_may_not_ask_by_annotation(
    lab, labels, annotations, spec
):
    pod = pod_body(labels=labels, annotations=annotations | ANNOTATED, spec=spec)
    assert "give the container the limit nvidia.com/gpu" in await refusal(lab, pod)


async def test_a_job_cannot_join_a_queue_with_a_fault(lab):
    await submit(lab, job(template(annotations=ANNOTATED), labels={}))
    where = path("jobs", lab.namespace, "job", "batch/v1")
    with pytest.raises(Rejected, match="would not charge"):
        await lab.api.patch(where, {"metadata": {"labels": QUEUED}})


async def test_a_limit_range_cannot_hide_cards_nor_keep_an_older_job_from_being_changed(lab):
    body = job(template(gpu=2))
    await submit(lab, body)
    await limit_range(lab, gpu=0)
    body["metadata"]["name"] = "next"
    assert "write nvidia.com/gpu: 2 in its requests" in await refused(lab, body)
    await lab.api.patch(
        path("jobs", lab.namespace, "job", "batch/v1"), {"spec": {"parallelism": 0}}
    )
    resources = body["spec"]["template"]["spec"]["containers"][0]["resources"]
    resources["requests"] = resources["limits"]
    assert not await refusal(lab, body)


async def test_a_whole_card_behind_kueues_gate_asks_for_nothing_more_and_then_runs(lab):
    await lab.node()
    pod = await lab.create("whole", gpu=1, labels=QUEUED, spec=GATED)
    assert pod["spec"]["containers"][0]["resources"]["requests"] == amounts(gpu=1)
    lifted = {"metadata": {"labels": CHARGED}, "spec": {"schedulingGates": None}}
    await lab.api.patch(lab.path("whole"), lifted)
    assert allocated(await lab.running("whole")) == "n1-0,NVIDIA,16000,100:;"
