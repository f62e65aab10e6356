import json

import pytest
import yaml

from hami_operator.console.workloads import read_objects, read_workload
from hami_operator.formats import FormatError
from tests.bodies import pod_body

POD = pod_body("web", mem=4000, annotations={"note": "café"})
YAML = yaml.safe_dump(POD, allow_unicode=True)
SERVICE = "kind: Service\nmetadata: {name: web}\n"


def read(content):
    content = content.encode() if isinstance(content, str) else content
    return [read_workload(o) for o in read_objects(content, "file") if o["kind"] != "Service"]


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
        json.dumps({"kind": "PodList", "items": [{k: POD[k] for k in ("metadata", "spec")}]}),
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
    assert read(json.dumps({"kind": kind, "spec": {"template": POD} | spec}))[0].replicas == pods


def test_containers_that_share_an_anchor_share_no_object():
    text = "kind: Pod\nspec:\n  containers:\n  - {name: a, resources: &r {limits: {cpu: 1}}}\n"
    one, other = read(text + "  - {name: b, resources: *r}\n")[0].pod["spec"]["containers"]
    assert one["resources"] == other["resources"]
    assert one["resources"] is not other["resources"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("kind: Pod\nspec:\n\tcontainers: []", r"file, line 3: found character '\\t'"),
        (YAML.replace("café", "1"), "annotations: note is not a string; put its value in quotes"),
        (YAML.replace("limits", "limit"), "container main: 'limit' is out of place"),
        ("kind: Pod\nspec:\ncontainers: [{name: a}]", "check the indentation"),
        ("kind: Deployment\nspec: {replicas: '2'}", "replicas is '2'; write a whole number"),
        (YAML + "---\nkind: deployment", "the kind 'deployment' is unknown; write Deployment"),
        ("replicaCount: 2", "is not a Kubernetes object"),
        (YAML.encode("latin-1"), "file is not UTF-8"),
        ("&a [*a]", "nested too deeply"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)),
            "more than 1,000,000 values",
        ),
    ],
)
def test_mistakes_are_named(content, words):
    with pytest.raises(FormatError, match=words):
        read(content)
