import json

import pytest
import yaml

from hami_operator.console.fit.objects import read_objects
from hami_operator.console.fit.workloads import read_contents
from hami_operator.formats import FormatError
from tests.bodies import pod_body

POD = pod_body("web", mem=4000, annotations={"note": "café"})
YAML = yaml.safe_dump(POD, allow_unicode=True)
TEMPLATE = {"spec": POD["spec"]}
SERVICE = "kind: Service\nmetadata: {name: web}\n"


def read(content):
    content = content.encode() if isinstance(content, str) else content
    return [each for o in read_objects(content, "file") for each in read_contents(o).workloads]


def body(kind, spec, version="example.com/v1", **metadata):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "x"} | metadata, "spec": spec}


def counts(*parts):
    return {each.part: each.count.pods for each in read_contents(body(*parts)).workloads}


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + YAML.replace("\n", "\r\n").encode(),
        YAML.encode("utf-16"),
        f"---\n# nothing\n---\n{SERVICE}---\n{YAML}---\n",
        json.dumps(POD, indent="\t"),
        json.dumps(POD).encode("utf-8-sig"),
        json.dumps({"kind": "Service"}) + "\n" + json.dumps(POD),
        json.dumps([POD]),
        yaml.safe_dump({"kind": "List", "items": [POD]}),
        json.dumps(POD | {"kind": "PodList", "items": [{k: POD[k] for k in ("metadata", "spec")}]}),
        YAML + "  nodeSelector:\n  initContainers:\n",
    ],
)
def test_forms_of_one_manifest_read_alike(content):
    assert read(content) == read(YAML)
    assert read(YAML)[0].pod["spec"] == POD["spec"]


@pytest.mark.parametrize(
    ("kind", "spec", "pods"),
    [
        ("Deployment", {}, 1),
        ("StatefulSet", {"replicas": 3.0}, 3),
        ("Job", {"parallelism": 4, "completions": 100}, 4),
        ("Job", {"parallelism": 4, "completions": 2}, 2),
        ("Job", {"completions": 9}, 1),
        ("CronJob", {"jobTemplate": {"spec": {"parallelism": 2, "template": POD}}}, 2),
    ],
)
def test_pods_that_run_at_once(kind, spec, pods):
    assert read(json.dumps(body(kind, {"template": POD} | spec, "apps/v1")))[0].count.pods == pods


def test_words_that_only_python_s_yaml_would_misread_stay_text():
    pod = read(
        "apiVersion: v1\nkind: Pod\t# a tab\nmetadata:\n  annotations: {at: 12:30}\n"
        "spec:\n  containers:\n  - name: a\n    args:\n    - =\n"
    )[0].pod
    assert pod["metadata"]["annotations"] == {"at": "12:30"}
    assert pod["spec"]["containers"][0]["args"] == ["="]


def test_a_pytorch_job_has_a_count_for_each_role():
    roles = {"Master": {"template": TEMPLATE}, "Worker": {"replicas": 99, "template": TEMPLATE}}
    assert counts("PyTorchJob", {"pytorchReplicaSpecs": roles}) == {"Master": 1, "Worker": 99}


def test_a_job_set_multiplies_its_jobs_by_their_pods():
    job = {"spec": {"parallelism": 8, "completions": 4, "template": TEMPLATE}}
    jobs = [{"name": "train", "replicas": 3, "template": job}, {"name": "test", "template": job}]
    assert counts("JobSet", {"replicatedJobs": jobs}) == {"train": 12, "test": 4}


def test_a_leader_worker_set_s_size_includes_the_leader():
    group = {"size": 4, "workerTemplate": TEMPLATE}
    spec = {"replicas": 2, "leaderWorkerTemplate": group}
    assert counts("LeaderWorkerSet", spec) == {"workerTemplate": 8}
    group["leaderTemplate"] = TEMPLATE
    assert counts("LeaderWorkerSet", spec) == {"leaderTemplate": 2, "workerTemplate": 6}


@pytest.mark.parametrize(
    ("fields", "pods"),
    [
        ({}, 0),
        ({"replicas": 3, "numOfHosts": 2}, 6),
        ({"replicas": 1, "minReplicas": 2}, 2),
        ({"replicas": 9, "maxReplicas": 5}, 5),
        ({"replicas": 9, "suspend": True}, 0),
    ],
)
def test_a_ray_cluster_s_workers(fields, pods):
    workers = [{"groupName": "gpu", "template": TEMPLATE} | fields]
    cluster = {"headGroupSpec": {"template": TEMPLATE}, "workerGroupSpecs": workers}
    assert counts("RayCluster", cluster) == {"headGroupSpec": 1, "gpu": pods}
    assert counts("RayJob", {"rayClusterSpec": cluster})["gpu"] == pods


def test_templates_are_found_in_any_kind():
    tasks = [{"name": "worker", "replicas": 5, "template": TEMPLATE}]
    assert counts("Job", {"tasks": tasks}, "batch.volcano.sh/v1alpha1") == {"worker": 5}
    assert counts("Rollout", {"replicas": 7, "template": TEMPLATE}) == {"": 7}
    predictor = {"predictor": {"minReplicas": 2, **POD["spec"]}}
    assert counts("InferenceService", predictor) == {"predictor": 2}
    assert counts("Prometheus", {"containers": [{"name": "config-reloader"}]}) == {}


@pytest.mark.parametrize(
    ("fields", "doubt"),
    [
        ({"numWorkers": 80}, "numWorkers: 80"),
        ({"numWorkers": "80"}, "numWorkers: 80"),
        ({"autoscaling": {"minReplicas": 8, "maxReplicas": 9}}, "autoscaling.minReplicas: 8"),
        ({"scale": {"replicas": 1}, "port": 80}, ""),
    ],
)
def test_a_count_by_an_unknown_name_is_not_taken_for_one(fields, doubt):
    (found,) = read_contents(body("Swarm", fields | {"template": TEMPLATE})).workloads
    assert found.count.doubt == doubt


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"executor": {"gpu": {"name": "nvidia.com/gpu", "quantity": 1}}}, "spec.executor.gpu"),
        ({"steps": [{"limits": {"amd.com/gpu": 1}}]}, "spec.steps[0].limits.amd.com/gpu"),
        ({"each": {"nvidia.com/mig-1g.10gb": 1}}, "spec.each.nvidia.com/mig-1g.10gb"),
        ({"podAnnotations": {"hami.io/gpu-memory": "1"}}, "spec.podAnnotations.hami.io/gpu-memory"),
        ({"manifest": "limits:\n  nvidia.com/gpumem: 9"}, "spec.manifest"),
        ({"runtimeRef": {"name": "torch"}}, "spec.runtimeRef"),
        ({"template": TEMPLATE, "driver": {"numGpus": 2}}, "spec.driver.numGpus"),
        ({"limits": {"gpu.intel.com/i915": 1}}, "spec.limits.gpu.intel.com/i915"),
        ({"template": TEMPLATE, "rayStartParams": {"num-gpus": "1"}}, None),
        ({"image": "registry.example.com/gpu-app", "on": "nvidia.com/gpu.present"}, None),
        ({"limits": {"nvidia.com/gpu": 0}, "tolerations": [{"key": "nvidia.com/gpu"}]}, None),
    ],
)
def test_a_request_outside_any_template_is_noticed(spec, field):
    assert read_contents(body("Thing", spec)).unread == ([field] if field else [])


def test_objects_that_only_speak_of_cards_are_skipped():
    groups = {"resourceGroups": [{"coveredResources": ["nvidia.com/gpu"]}]}
    assert not any(read_contents(body("ClusterQueue", groups, "kueue.x-k8s.io/v1beta2")))
    assert not any(read_contents(body("ResourceQuota", {"hard": {"limits.nvidia.com/gpu": 1}})))
    idle = {"template": {"spec": pod_body()["spec"]}}
    assert not any(read_contents(body("DaemonSet", idle, "apps/v1")))
    assert read_contents(body("DaemonSet", {"template": TEMPLATE}, "apps/v1")).workloads


def test_an_annotation_outside_the_template_is_a_mistake():
    asks = {"annotations": {"hami.io/gpu-memory": "4Gi"}}
    job = {"metadata": asks, "spec": {"template": TEMPLATE}}
    mistake = read_contents(body("CronJob", {"jobTemplate": job}, "batch/v1")).mistake
    assert mistake.endswith("move it to spec.jobTemplate.spec.template.metadata.annotations")
    assert read_contents(body("Rollout", {"template": TEMPLATE}, **asks)).mistake
    both = {"template": TEMPLATE | {"metadata": asks}}
    assert not read_contents(body("Deployment", both, "apps/v1", **asks)).mistake


def test_containers_that_share_an_anchor_share_no_object():
    text = "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n"
    text += "  - {name: a, resources: &r {limits: {cpu: 1}}}\n"
    one, other = read(text + "  - {name: b, resources: *r}\n")[0].pod["spec"]["containers"]
    assert one["resources"] == other["resources"]
    assert one["resources"] is not other["resources"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (YAML.replace("café", "1"), "annotations: note is not a string; put its value in quotes"),
        (YAML.replace("limits", "limit"), "container main: 'limit' is out of place"),
        (YAML.replace("apiVersion: v1", ""), "Pod web: it has no apiVersion"),
        ("apiVersion: v1\nkind: Pod\nspec:\ncontainers: [{name: a}]", "check the indentation"),
        (
            json.dumps(body("Rollout", {"replicas": "2", "template": POD})),
            "replicas is '2'; write a whole number",
        ),
        (YAML + "---\nkind: deployment", "the kind 'deployment' is unknown; write Deployment"),
        ("replicaCount: 2", "is not a Kubernetes object"),
    ],
)
def test_mistakes_are_named(content, words):
    with pytest.raises(FormatError, match=words):
        read(content)


@pytest.mark.parametrize(
    ("kind", "version", "spec"),
    [
        ("DynamoGraphDeployment", "nvidia.com/v1alpha1", {"resources": {"limits": {"gpu": "8"}}}),
        ("PlayList", "example.com/v1", {"template": TEMPLATE}),
        ("Thing", "example.com/v1", {"gpuMemory": "80Gi"}),
    ],
)
def test_what_asks_for_cards_is_not_skipped_for_its_name(kind, version, spec):
    (found,) = read_objects(json.dumps(body(kind, spec, version)).encode(), "file")
    assert any(read_contents(found))


@pytest.mark.parametrize(
    ("fields", "doubt"),
    [
        ({"scaling": {"replicas": 80}}, "scaling.replicas: 80"),
        ({"minScale": 80}, "minScale: 80"),
        ({"replicas": 1, "worldSize": 80}, "worldSize: 80"),
        ({"fleet": 80}, "fleet: 80"),
        ({"plan": {"pools": [{"desired": 80}]}}, "plan.pools.desired: 80"),
        (
            {"template": TEMPLATE | {"metadata": {"annotations": {"a.dev/min-scale": "80"}}}},
            "metadata.annotations.a.dev/min-scale: 80",
        ),
        ({"replicas": 2, "epochs": 80}, ""),
        ({"backoffLimit": 6, "timeoutSeconds": 60, "maxScale": 9, "nprocPerNode": "8"}, ""),
        ({"replicas": 4, "elasticPolicy": {"minReplicas": 2}}, ""),
        ({"roles": [{"replicas": 2, "template": TEMPLATE}] * 2}, ""),
    ],
)
def test_a_number_that_may_be_the_count_is_doubted_wherever_it_stands(fields, doubt):
    found = read_contents(body("Swarm", {"template": TEMPLATE} | fields)).workloads
    assert {each.count.doubt for each in found} == {doubt}
