import tracemalloc

import pytest

from hami_operator.formats import names
from hami_operator.formats.limits import Defaults
from hami_operator.formats.nodes import read_node
from hami_operator.formats.pods import read_pod
from hami_operator.formats.quotas import read_quota
from hami_operator.model.quotas import Traits
from hami_operator.placement.hosts import admits
from tests.bodies import container, pod_body


def test_cpu_and_ram_are_counted_as_kubernetes_does():
    init = [container("side", sidecar=True, cpu="500m"), container("i", cpu=3, ram="1Gi")]
    body = pod_body("a", container(cpu=1, ram="1G"), init=init, spec={"overhead": {"cpu": "100m"}})
    request = read_pod(body, Defaults()).request
    assert (request.cpu, request.ram) == (3600, 1024)


def test_a_bad_request_that_skipped_admission_is_a_problem_and_not_a_plain_pod():
    assert "percentage is '150'" in read_pod(pod_body(gpu=1, pct=150), Defaults()).problem


def affinity(*terms):
    required = {"nodeSelectorTerms": list(terms)}
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    }


def term(key, operator, *values, kind="matchExpressions"):
    return {kind: [{"key": key, "operator": operator, "values": list(values)}]}


TAINT = {"taints": [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]}


@pytest.mark.parametrize(
    ("pod_spec", "node_spec", "admitted"),
    [
        ({}, {}, True),
        ({"nodeSelector": {"zone": "b"}}, {}, False),
        (affinity(term("zone", "In", "b"), term("size", "Gt", "7")), {}, True),
        (affinity(term("driver", "Gt", "7")), {}, False),
        (affinity(term("zone", "NotIn", "a")), {}, False),
        (affinity(term("metadata.name", "In", "n1", kind="matchFields")), {}, True),
        ({}, TAINT, False),
        ({}, {"unschedulable": True}, False),
        ({}, {"taints": [{"key": "soft", "effect": "PreferNoSchedule"}]}, True),
        ({"tolerations": [{"key": "gpu", "value": "no"}]}, TAINT, False),
        ({"tolerations": [{"key": "gpu", "value": "yes"}]}, TAINT, True),
        ({"tolerations": [{"operator": "Exists"}]}, TAINT, True),
    ],
)
def test_the_forecast_of_kube_schedulers_filters(pod_spec, node_spec, admitted):
    metadata = {"name": "n1", "labels": {"zone": "a", "size": "8", "driver": "550_54"}}
    node = read_node({"metadata": metadata, "spec": node_spec})
    assert admits(node, read_pod(pod_body(spec=pod_spec), Defaults())) is admitted


def quota(memory="1", factor=1, **spec):
    body = {
        "metadata": {"namespace": "a", "name": "q"},
        "spec": {"hard": {"limits.nvidia.com/gpumem": memory}, **spec},
    }
    return read_quota(body, Defaults(memory_factor=factor), Defaults().vendor)


@pytest.mark.parametrize(
    ("text", "factor", "mebibytes"),
    [
        ("5k", 1, 5000),
        ("2M", 1, 2_000_000),
        ("163840k", 1, 163_840_000),
        ("1G", 1, 954),
        ("1G", 1024, 954),
        ("500M", 1, 477),
        ("107374182400m", 1, 103),
        ("40Ki", 1, 40960),
        ("80Gi", 1, 81920),
        ("500Mi", 1, 500),
        ("4", 1024, 4096),
        ("0", 1, 0),
    ],
)
def test_a_quotas_memory(text, factor, mebibytes):
    assert quota(text, factor).memory == mebibytes


@pytest.mark.parametrize("side", ["limits.", "requests.", ""])
@pytest.mark.parametrize(
    ("resource", "limits"),
    [
        ("nvidia.com/gpumem", (2, None, None)),
        ("hami.io/gpu-memory", (2, None, None)),
        ("nvidia.com/gpucores", (None, 2, None)),
        ("hami.io/gpu-cores", (None, 2, None)),
        ("nvidia.com/gpu", (None, None, 2)),
        ("hami.io/gpu", (None, None, 2)),
    ],
)
def test_a_quota_counts_under_any_of_its_spellings(side, resource, limits):
    assert quota(hard={side + resource: "2"}).limits == limits


def test_of_two_spellings_in_a_quota_the_tighter_holds():
    hard = {"limits.nvidia.com/gpumem": "1Gi", "requests.nvidia.com/gpumem": "2000"}
    assert quota(hard=hard).memory == 1024


def test_a_quotas_scopes_must_all_match():
    selector = {
        "matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]
    }
    scoped = quota(scopes=["NotTerminating"], scopeSelector=selector)
    assert scoped.covers(Traits("high"))
    assert not scoped.covers(Traits("low"))
    assert not scoped.covers(Traits("high", has_deadline=True))


def test_huge_pods_are_not_kept_after_they_have_been_read():
    tracemalloc.start()
    for number in range(40):
        text = f"{number:0100000}"
        spec = {"nodeSelector": {"a": text}}
        read_pod(pod_body(labels={"a": f"{text}x"}, spec=spec, cpu=f"0{text}"), Defaults())
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 10**6


@pytest.mark.parametrize("key", [names.WEIGHTS, names.GROUP_MINIMUM])
def test_nonsense_in_another_annotation_does_not_make_a_running_pod_preemptible(key):
    annotations = {names.PREEMPTIBLE: "false", key: "nonsense"}
    body = pod_body("a", gpu=1, annotations=annotations, spec={"nodeName": "n1"})
    assert not read_pod(body, Defaults()).preemptible


def test_a_pod_that_cannot_be_read_does_not_count_for_its_group():
    annotations = {names.GROUP_MINIMUM: "2", names.PREEMPTIBLE: "perhaps"}
    metadata = {"labels": {names.GROUP_LABEL: "job"}, "annotations": annotations}
    pod = read_pod({"metadata": metadata, "spec": {"containers": []}}, Defaults())
    assert (bool(pod.problem), pod.group) == (True, None)
