"""Our model of host constraints accepts the same nodes as a real kube-scheduler.

HOST_MODEL_SEEDS sets the number of random clusters, for a longer run.
"""

import asyncio
import json
import os
from contextlib import aclosing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from immutables import Map

from hami_operator.cluster.api import connect, path
from hami_operator.formats.limits import Defaults
from hami_operator.formats.nodes import read_node
from hami_operator.formats.pods import read_pod
from hami_operator.formats.selectors import read_labels
from hami_operator.model.books import Snapshot
from hami_operator.placement import hosts, neighbours
from hami_operator.sandbox import binaries
from hami_operator.sandbox.control_plane import ControlPlane
from hami_operator.sandbox.processes import Processes
from hami_operator.scheduling import foresight
from hami_operator.scheduling.planner import Planner
from tests.cluster.random_hosts import (
    CORDON,
    DISK,
    FABRIC,
    NAMESPACES,
    NODES,
    PAGES,
    REQUIRED,
    RUNTIME_CLASS,
    Dice,
)
from tests.lab import MINOR

SEEDS = range(int(os.environ.get("HOST_MODEL_SEEDS", "7")))
RESIDENTS, NEWCOMERS = 20, 120
CONFIG = Path(__file__).parents[2] / "manifests" / "kube-scheduler.yaml"
DEFAULTS = Defaults()


class Case(NamedTuple):
    seed: int
    cluster: str
    """The namespaces, nodes and bound pods as the API server has them, in JSON."""
    newcomers: list[tuple[str, set[str]]]
    """Each in JSON, with the nodes that kube-scheduler offered for it."""


@pytest.fixture(scope="module")
async def cases(tmp_path_factory):
    directory, offers = tmp_path_factory.mktemp("hosts"), {}

    async def record(request):
        """An extender that turns every node down, so that the cluster stays as it is."""
        call = await request.json()
        offers[call["Pod"]["metadata"]["uid"]] = set(call["NodeNames"])
        return web.json_response({"NodeNames": []})

    processes = Processes(directory)
    plane = ControlPlane(directory, await binaries.install(), processes)
    try:
        await plane.start()
        async with RawTestServer(record) as extender, connect(plane.kubeconfig) as api:
            _configure(plane, str(extender.make_url("")))
            await api.post(path("runtimeclasses", group="node.k8s.io/v1"), RUNTIME_CLASS)
            for name, labels in NAMESPACES.items():
                await api.post(path("namespaces"), {"metadata": {"name": name, "labels": labels}})
            return [await _case(seed, plane, api, offers) for seed in SEEDS]
    finally:
        await processes.stop(*processes.names())


def _configure(plane, extender):
    config = yaml.safe_load(CONFIG.read_text())
    config["clientConnection"]["kubeconfig"] = str(plane.kubeconfig)
    config["leaderElection"] = {"leaderElect": False}
    config["extenders"] = [
        {"urlPrefix": extender, "filterVerb": "filter", "nodeCacheCapable": True}
    ]
    (plane.directory / "scheduler.yaml").write_text(yaml.safe_dump(config))


async def _case(seed, plane, api, offers):
    await _populate(api, Dice(seed, MINOR))
    # A new kube-scheduler has seen all of the cluster before it tries its first pod.
    plane.run("kube-scheduler", f"--config={plane.directory / 'scheduler.yaml'}", "--secure-port=0")
    newcomers = await _tried(api, plane.processes)
    await plane.processes.stop("kube-scheduler")
    verdicts = [pod["status"]["conditions"][0] for pod in newcomers]
    assert [each for each in verdicts if each["reason"] != "Unschedulable"] == []
    cluster = [
        await api.items(path("namespaces")),
        await api.items(path("nodes")),
        await api.items(path("pods"), fieldSelector="spec.nodeName!="),
    ]
    for collection in (*(path("pods", each) for each in NAMESPACES), path("nodes")):
        await api.call("DELETE", collection, {"gracePeriodSeconds": 0}, seconds=60)
    offered = [(json.dumps(pod), offers.get(pod["metadata"]["uid"], set())) for pod in newcomers]
    return Case(seed, json.dumps(cluster), offered)


async def _tried(api, processes):
    """The unbound pods, once kube-scheduler has given its verdict on each."""
    pods, unbound = {}, {"fieldSelector": "spec.nodeName="}

    def is_done():
        return all(pod["status"].get("conditions") for pod in pods.values())

    async def follow():
        listed = await api.get(path("pods"), **unbound)
        pods.update((pod["metadata"]["name"], pod) for pod in listed["items"])
        if not is_done():
            version = listed["metadata"]["resourceVersion"]
            async with aclosing(api.watch(path("pods"), version, 5, **unbound)) as events:
                async for event in events:
                    pods[event["object"]["metadata"]["name"]] = event["object"]
                    if is_done():
                        break
        return is_done()

    await processes.until("kube-scheduler", follow)
    return list(pods.values())


async def _populate(api, dice):
    def create(pod):
        return api.post(path("pods", pod["metadata"]["namespace"]), pod)

    for name in NODES:
        await api.post(path("nodes"), dice.node(name))
    for number in range(RESIDENTS):
        pod = await create(dice.resident(f"old-{number}"))
        place = path("pods", pod["metadata"]["namespace"], pod["metadata"]["name"])
        status = dice.resize(pod) if dice.chance(0.5) else None
        if status and MINOR >= 33:  # No older kubelet reports a resize.
            await api.patch(f"{place}/status", {"status": status})
        if dice.chance(0.2):
            await api.delete(place)  # With no kubelet, it stays terminating.
    _, all_nodes = DEFAULTS.profiles
    pods = [dice.newcomer(f"new-{number}", all_nodes) for number in range(NEWCOMERS)]
    pods += (*dice.gauges(all_nodes), *dice.taint_gauges(all_nodes))
    await asyncio.gather(*map(create, pods))


def disagreements(cases, misread=None):
    """`misread` changes each JSON object, at any depth, before the model sees it."""
    for case in cases:
        spaces, nodes, residents = json.loads(case.cluster, object_hook=misread)
        labels = Map({each["metadata"]["name"]: read_labels(each["metadata"]) for each in spaces})
        books = Snapshot.of(map(read_node, nodes), (read_pod(pod, DEFAULTS) for pod in residents))
        books, planner = books._replace(namespaces=labels), Planner()
        for text, offered in case.newcomers:
            pod = read_pod(json.loads(text, object_hook=misread), DEFAULTS)
            if (ours := set(foresight.hosts(books, pod, planner))) != offered:
                yield (
                    f"seed {case.seed}, {pod.name}: only we accept {sorted(ours - offered)}, "
                    f"only kube-scheduler {sorted(offered - ours)}; {pod.request} {pod.hosts}"
                )


def test_the_model_accepts_the_nodes_that_kube_scheduler_offers(cases):
    found = list(disagreements(cases))
    assert not found, "\n".join(found[:10])


def test_most_pods_are_offered_some_nodes_and_not_others(cases):
    sizes = [len(offered) for case in cases for _, offered in case.newcomers]
    assert set(sizes) >= set(range(len(NODES)))
    assert sum(0 < size < len(NODES) for size in sizes) > len(sizes) / 2


def without(*keys, beside=None):
    """Drops the keys from every object, or from those that have the key `beside`."""

    def misread(body):
        if beside and beside not in body:
            return body
        return {key: value for key, value in body.items() if key not in keys}

    return misread


def changing(key, change):
    return lambda body: body | {key: change(body[key])} if key in body else body


def replacing(key, old, new):
    return changing(key, lambda value: new if value == old else value)


def first_term_of(kind):
    return changing(kind, lambda rules: {REQUIRED: rules[REQUIRED][:1]})


def without_label_keys(rule):
    """The API server may have written them into the selector already."""

    def misread(body):
        if "topologyKey" not in body or ("maxSkew" in body) != (rule == "spreading"):
            return body
        if selector := body.get("labelSelector"):
            terms = selector.get("matchExpressions", ())
            selector["matchExpressions"] = [term for term in terms if term["key"] != "run"]
        return without("matchLabelKeys")(body)

    return misread


def without_cordon(body):
    if "unschedulable" not in body:
        return body
    return {"taints": [taint for taint in body["taints"] if taint["key"] != CORDON]}


def with_every_topology_label(body):
    return {"zone": "none", "rack": "none"} | body if "kubernetes.io/hostname" in body else body


def since(minor, misread):
    reason = f"Kubernetes does this from 1.{minor} on"
    return pytest.param(misread, marks=pytest.mark.skipif(minor > MINOR, reason=reason))


BLIND_SPOTS = {
    "cpu": without("cpu"),
    "memory": without("memory"),
    "ephemeral storage": without(DISK),
    "huge pages": without(PAGES),
    "extended resources": without(FABRIC),
    "the pod limit": changing("pods", lambda _: "110"),
    "init containers": changing("initContainers", lambda c: [e for e in c if "restartPolicy" in e]),
    "sidecars": without("restartPolicy"),
    "the order of init containers": changing("initContainers", lambda members: members[::-1]),
    "overhead": without("overhead"),
    "pod-level requests": since(34, without("resources", beside="containers")),
    "resizes": since(33, without("containerStatuses", "initContainerStatuses")),
    "infeasible resizes": since(33, replacing("reason", "Infeasible", "Deferred")),
    "host ports": without("ports"),
    "addresses of ports": without("hostIP"),
    "protocols of ports": without("protocol"),
    "ports of sidecars": since(34, without("ports", beside="restartPolicy")),
    "taints": without("taints"),
    "soft taints": replacing("effect", "PreferNoSchedule", "NoSchedule"),
    "tolerations": without("tolerations"),
    "values of taints": without("value"),
    "effects of tolerations": changing("tolerations", lambda t: [*map(without("effect"), t)]),
    "cordons": without_cordon,
    "node selectors": without("nodeSelector"),
    "node affinity": without("nodeAffinity"),
    "several node terms": changing("nodeSelectorTerms", lambda terms: terms[:1]),
    "empty node terms": changing("nodeSelectorTerms", lambda terms: terms if all(terms) else []),
    "matchFields": without("matchFields"),
    "Gt": replacing("operator", "Gt", "Exists"),
    "Lt": replacing("operator", "Lt", "Exists"),
    "affinity": without("podAffinity"),
    "several affinity terms": first_term_of("podAffinity"),
    "anti-affinity": without("podAntiAffinity"),
    "several anti-affinity terms": first_term_of("podAntiAffinity"),
    "anti-affinity of residents": without("affinity", beside="nodeName"),
    "missing topology labels": with_every_topology_label,
    "namespaces": without("namespaces"),
    "namespaceSelector": without("namespaceSelector"),
    "empty namespaceSelector": replacing("namespaceSelector", {}, None),
    "nil selectors": lambda body: {"labelSelector": {}} | body if "topologyKey" in body else body,
    "empty selectors": replacing("labelSelector", {}, None),
    "matchLabelKeys in affinity": since(31, without_label_keys("affinity")),
    "spreading": without("topologySpreadConstraints"),
    "soft spreading": replacing("whenUnsatisfiable", "ScheduleAnyway", "DoNotSchedule"),
    "several spreads": changing("topologySpreadConstraints", lambda spreads: spreads[:1]),
    "maxSkew": replacing("maxSkew", 2, 1),
    "minDomains": without("minDomains"),
    "nodeAffinityPolicy": without("nodeAffinityPolicy"),
    "nodeTaintsPolicy": without("nodeTaintsPolicy"),
    "matchLabelKeys in spreading": without_label_keys("spreading"),
    "terminating pods": without("deletionTimestamp"),
}


def assert_caught(cases, misread=None):
    assert len(list(islice(disagreements(cases, misread), 2))) == 2


@pytest.mark.parametrize("misread", BLIND_SPOTS.values(), ids=BLIND_SPOTS)
def test_a_model_that_overlooked_this_would_be_caught(cases, misread):
    assert_caught(cases, misread)


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize(("resource", "least"), [("cpu", 1), ("memory", 2**-20), (DISK, 1)])
def test_a_model_that_is_off_by_the_least_amount_is_caught(
    cases, monkeypatch, resource, least, sign
):
    counted = hosts.counted

    def miscounted(book, pod):
        for name, need, free in counted(book, pod):
            yield name, need, free + sign * least * (name == resource)

    monkeypatch.setattr(hosts, "counted", miscounted)
    assert_caught(cases)


def test_a_model_that_refuses_the_first_pod_of_its_kind_is_caught(cases, monkeypatch):
    never = property(lambda _: False, lambda *_: None)
    monkeypatch.setattr(neighbours.HostTest, "is_first", never, raising=False)
    assert_caught(cases)
