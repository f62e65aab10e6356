"""`top`'s figures and advice, without a cluster."""

import copy
import random
from dataclasses import replace

import pytest
import yaml

from hami_operator.admission.mutation import admit
from hami_operator.console.top.advice import Form, read_form
from hami_operator.console.top.reading import Scene, Tenant, read_tenant
from hami_operator.console.top.report import Figures, top
from hami_operator.console.top.text import render
from hami_operator.formats import names
from hami_operator.formats.limits import Defaults
from hami_operator.formats.pods import read_pod
from hami_operator.formats.publication import PublicSettings
from hami_operator.model.activity import Activity, Draw
from hami_operator.model.books import Snapshot
from hami_operator.model.queues import Queue
from hami_operator.model.requests import Role
from hami_operator.vendors import SHIPPED
from tests.agent.values import bound_pod
from tests.agent.values import container as container_with_share
from tests.bodies import container, pod_body
from tests.values import ask, node, place, pod

EMPTY = Snapshot.of([node(cards=4)])


def bound(wanted):
    return place(EMPTY, wanted).pods[wanted.uid]


def tenant(*draws, asks=None, watched=3600, idle=None, **fields):
    activity = Activity(draws, watched, idle, idle is None) if draws else None
    return Tenant(bound(pod(*asks or [ask(8192, 30)], **fields)), Form(), activity)


def report(*tenants, books=Snapshot()):  # noqa: B008
    return top(Scene(list(tenants), books), Defaults())


def pasted(body, lines):
    """The manifest, after its author has done as the text says."""
    body, lines = copy.deepcopy(body), [each for each in lines if each.startswith("  ")]
    members = {each["name"]: each for each in body["spec"]["containers"]}
    for line in lines:
        if line == "  # In its annotations":
            where = body["metadata"]["annotations"]
        elif line.startswith("  # In the limits of container "):
            where = members[line.split()[-1]].setdefault("resources", {}).setdefault("limits", {})
        else:
            where |= yaml.safe_load(line)
    assert all(isinstance(each, str) for each in body["metadata"]["annotations"].values())
    return body


WRITTEN = [
    pod_body(gpu=1),
    pod_body(gpu=2, mem=8000, cores=60),
    pod_body(gpu=1, mem=8000),
    pod_body(gpu=1, pct=50, cores=30),
    pod_body(gpu=1, pct=100),
    pod_body(annotations={names.ASK_COUNT: "1"}),
    pod_body(annotations={names.ASK_MEMORY: "8Gi"}),
    pod_body(annotations={names.ASK_MEMORY: "100%"}),
    pod_body(annotations={names.ASK_MEMORY: "50%", names.ASK_CORES: "40"}),
    pod_body(annotations={names.ASK_CORES: "40"}, gpu=1, mem=8000),
    pod_body("p", container(), container("b", gpu=1), annotations={names.ASK_MEMORY: "4Gi"}),
    pod_body(
        "p",
        container(),
        container("b"),
        annotations={names.ASK_MEMORY: "4Gi", names.ASK_CONTAINER: "main, b"},
    ),
]
WRITTEN[-2]["spec"]["containers"][1] = container("b", gpu=1, mem=6000)


@pytest.mark.parametrize(
    "defaults", [Defaults(), Defaults(memory_factor=2), Defaults(memory=6000, cores=20)]
)
@pytest.mark.parametrize("body", WRITTEN)
def test_the_advice_can_be_pasted_and_then_covers_the_peaks_with_less(body, defaults):
    def placed(manifest):
        stored = admit(manifest, PublicSettings(defaults)).pod
        found = bound(replace(read_pod(stored, defaults), uid="uid"))
        return stored, found, [each for grant in found.allocation for each in grant.shares]

    stored, before, held = placed(body)
    draw = random.Random(0)
    for _ in range(10):
        peaks = [Draw.of(draw.randint(1, s.memory // 2), draw.randint(0, s.cores)) for s in held]
        scene = Scene([Tenant(before, read_form(stored), Activity(tuple(peaks), 600))], Snapshot())
        found = top(scene, defaults)
        *_, shares = placed(pasted(body, render(found, SHIPPED, "", in_full=False)))
        for old, new, peak in zip(held, shares, peaks, strict=True):
            assert 1.1 * peak.memory <= new.memory < old.memory
            assert peak.cores <= new.cores <= old.cores
            assert bool(new.cores) == bool(old.cores)
        freed = sum(each.memory for each in held) - sum(each.memory for each in shares)
        assert found.pods[0].memory_spare_mib == freed


@pytest.mark.parametrize(
    "subject",
    [
        pytest.param(tenant(), id="no report"),
        pytest.param(tenant(Draw.of(1000, 5), watched=599), id="just started"),
        pytest.param(tenant(Draw.of(0, 0)), id="never used its card"),
        pytest.param(tenant(Draw()), id="not measured"),
        pytest.param(tenant(Draw(100, 0, 7600, 29)), id="needed it all once"),
    ],
)
def test_there_is_no_advice_without_grounds(subject):
    assert report(subject).pods[0].enough is None


def test_cores_that_were_not_measured_stay():
    [row] = report(tenant(Draw.of(900, None))).pods
    assert row.enough.limits == {"c0": {"nvidia.com/gpumem": "1024", "nvidia.com/gpucores": "30"}}


def test_replicas_get_one_advice_that_suits_the_hungriest():
    found = report(*(tenant(Draw.of(n, 30))._replace(controller="set") for n in (900, 3600, 100)))
    assert {each.enough.limits["c0"]["nvidia.com/gpumem"] for each in found.pods} == {"4096"}
    assert sum("and 2 like it" in line for line in render(found, SHIPPED, "", in_full=False)) == 1


def test_the_pods_of_a_stateful_set_are_replicas_too():
    owner = {"kind": "StatefulSet", "uid": "set", "controller": True}

    def replica(name, memory):
        body = bound_pod(name, container_with_share(memory=8192))
        body["metadata"]["ownerReferences"] = [owner]
        return read_tenant(Defaults(), body)._replace(activity=Activity((Draw.of(memory, 0),), 600))

    found = report(replica("set-0", 900), replica("set-1", 3600))
    assert {each.enough.limits["main"]["nvidia.com/gpumem"] for each in found.pods} == {"4096"}


FAILED, DONE = {"terminated": {"exitCode": 1}}, {"terminated": {"exitCode": 0}}


@pytest.mark.parametrize(
    ("name", "status", "advised"),
    [
        ("main", {"restartCount": 1}, False),
        ("main", {"state": FAILED}, False),
        ("main", {"lastState": FAILED}, False),
        ("load", {"restartCount": 1, "state": DONE}, False),
        ("load", {"restartCount": 0, "state": DONE}, True),
        ("logs", {"restartCount": 9, "lastState": FAILED}, True),
    ],
)
def test_a_workload_gets_no_advice_if_a_gpu_container_of_it_has_crashed(name, status, advised):
    def replica(pod_name, **statuses):
        body = bound_pod(
            pod_name,
            container_with_share("load", memory=8192, role="init"),
            container_with_share(memory=8192),
            container_with_share("logs", memory=0),
            **statuses,
        )
        body["metadata"]["ownerReferences"] = [{"uid": "set", "controller": True}]
        return read_tenant(Defaults(), body)

    field = "initContainerStatuses" if name == "load" else "containerStatuses"
    sound = replica("a")._replace(activity=Activity((Draw.of(900, 0),) * 2, 600))
    found = report(sound, replica("b", **{field: [status | {"name": name}]}))
    assert any(each.enough for each in found.pods) == advised
    assert bool(found.namespaces[0].memory_spare_mib) == advised


def test_an_init_containers_peak_does_not_come_on_top():
    asks = [ask(4000, role=Role.INIT), ask(2000, cards=2)]
    draws = Draw(0, 0, 3000, 90), Draw(500, 10, 900, 20), Draw(600, 10, 800, 20)
    [row] = report(tenant(*draws, asks=asks)).pods
    assert (row.memory_mib.used, row.memory_mib.peak, row.cores.peak) == (1100, 3000, 90)


def test_totals_go_up_the_queues_and_keep_the_unknown_apart():
    queues = [Queue("all"), Queue("team", namespaces=("a",), parent="all")]
    found = report(
        tenant(Draw(900, 0, 1800, 20), namespace="a", idle=700),
        tenant(namespace="a"),
        tenant(namespace="b"),
        books=Snapshot.of(queues=queues),
    )
    a, b = found.namespaces
    assert (a.pods, a.pods_idle, a.pods_unknown) == (2, 1, 1)
    assert (a.memory_mib, b.memory_mib) == (Figures(16384, 900, 1800), Figures(8192, None, None))
    assert (a.memory_idle_mib, a.memory_spare_mib) == (8192, 8192 - 2048)
    assert found.queues == [replace(a, name="all"), replace(a, name="team")]
