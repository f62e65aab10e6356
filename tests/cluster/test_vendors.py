"""The other vendors, and MIG, from admission to the container."""

import asyncio
import json
import re

import pytest

from hami_operator.cluster.api import Rejected, path
from hami_operator.formats import names
from hami_operator.sandbox import kubelet
from hami_operator.vendors import SHIPPED
from tests.cluster.vendors import MIG, add, asking, books, notes, on, sample, started
from tests.lab import eventually
from tests.vendors.cases import CASES, case_pod, differences, node_body

RFC_3339 = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ"
OURS = {names.WAKE}
"""What HAMi does not write."""


async def side_by_side(jobs):
    """Runs them all, and names each one that fails."""
    results = await asyncio.gather(*jobs.values(), return_exceptions=True)
    failed = {name: repr(each) for name, each in zip(jobs, results, strict=True) if each}
    assert not failed, "\n".join(f"{name}: {error}" for name, error in failed.items())


async def test_every_case_is_admitted_bound_and_locked_as_by_hami(lab):
    nodes = {name: lab.node_name(f"c{number}") for number, name in enumerate(CASES)}
    await add(lab, *(node_body(CASES[name], node) for name, node in nodes.items()))
    await side_by_side({name: play(lab, CASES[name], node) for name, node in nodes.items()})


async def play(lab, case, node):
    """The test is the plugin and the kubelet: it clears the lock and starts the pod."""
    before = await notes(lab, node)
    for given in case["pods"]:
        body, expected = case_pod(given), given["expected"]
        name = body["metadata"]["name"] = f"{node}-{given['name']}"
        body["spec"] |= on(node)
        if expected["result"] == "refused":
            with pytest.raises(Rejected, match="admission webhook"):
                await lab.api.post(path("pods", lab.namespace), body)
            continue
        admitted = await lab.api.post(path("pods", lab.namespace), body)
        check_admission(body, admitted, expected.get("admission", {}))
        if expected["result"] == "unschedulable":
            await lab.refused(name)
            await lab.delete(name)
            continue
        known = admitted["metadata"].get("annotations", {}).keys() | OURS
        stored = (await lab.bound(name))["metadata"]["annotations"]
        written = {
            key: text.replace(node, "n1") for key, text in stored.items() if key not in known
        }
        assert differences(written, expected) == {}, name
        locks = dict((await notes(lab, node)).items() - before.items())
        assert locks.keys() == (expected.get("nodeLock") or {}).keys(), name
        for key, text in locks.items():
            holder = "" if key != names.LOCK else f",{lab.namespace},{name}"
            assert re.fullmatch(RFC_3339 + holder, text), name
        await lab.annotate_node(node, dict.fromkeys(locks))
        await lab.set_phase(name, "Running")


def check_admission(body, admitted, changes):
    assert admitted["spec"]["schedulerName"].startswith(names.SCHEDULER)
    annotations = body["metadata"]["annotations"] | changes.get("annotations", {})
    assert admitted["metadata"].get("annotations", {}) == annotations
    for field in ("initContainers", "containers"):
        for old, new in zip(body["spec"][field], admitted["spec"].get(field, ()), strict=True):
            change, limits = changes.get(old["name"], {}), old["resources"]["limits"]
            stored = {key: number(text) for key, text in new["resources"].get("limits", {}).items()}
            wanted = limits | change.get("limits", {})
            assert stored == {key: number(text) for key, text in wanted.items()}
            variables = {each["name"]: each.get("value") for each in new.get("env", ())}
            assert change.get("env", {}).items() <= variables.items()


def number(text):
    return re.sub("k$", "000", text)


BURSTS = {
    "DCU": [[1000], [2000, 3000], [4000], [5000, 6000], [7000]],
    "Ascend310P": [[3072], [6144, 3072], [12288], [3072, 12288], [6144]],
    "Biren": [[None], [None, None], [None], [None, None], [None]],
    "MLU": [[1], [2], [3], [4], [5]],
    "Enflame": [[None], [None, None], [None], [None, None], [None]],
    "AWSNeuron": [[None]] * 5,
    "kunlun": [[None]] * 5,
    MIG: [[4864], [9856, 4864], [19968], [4864, 4864], [9856]],
}
"""For each way of handing over, the memory of each container of each pod."""


async def test_a_burst_gives_each_container_its_own_allocation(lab):
    await add(lab, *(sample(lab, key.lower(), key) for key in BURSTS))
    await side_by_side({key: burst(lab, key.lower(), {key: BURSTS[key]}) for key in BURSTS})


async def test_a_node_with_several_vendors_hands_all_their_pods_over(lab):
    keys = ("DCU", "Ascend310P", "MLU", "Enflame")
    await add(lab, sample(lab, "n1", "", *keys))
    await burst(lab, "n1", {key: BURSTS[key][:3] for key in keys} | {"": BURSTS["DCU"][:3]})


async def burst(lab, short, sizes):
    """Each plugin is slow, so that pods would pile up if they were bound together."""
    pods = {
        f"{short}-{key.lower()}-{number}": (key, each)
        for key, listed in sizes.items()
        for number, each in enumerate(listed)
    }
    options = {"spec": on(lab.node_name(short)), "annotations": {kubelet.ADMIT: "0.1"}}

    async def run(name, key, memories):
        # The first has no card, so that the empty slots count.
        containers = [{"name": "log", "image": "app"}]
        for number, memory in enumerate(memories):
            cores = 10 * (key in ("DCU", "MLU"))
            containers.append(asking(f"c{number}", key, memory=memory, cores=cores))
        await lab.create(name, *containers, **options)
        pod = await started(lab, name)
        received = re.sub(r" \(.*?\)", "", pod["status"]["message"])
        assert received == own_shares(pod, SHIPPED["" if key == MIG else key])

    await side_by_side({name: run(name, *each) for name, each in pods.items()})


def own_shares(pod, row):
    stored = pod["metadata"]["annotations"]
    slots = stored[row.to_allocate if row.empties_allocated else row.allocated].split(";")
    shares = {
        body["name"]: slot.split(",")
        for body, slot in zip(pod["spec"]["containers"], slots, strict=False)
        if slot
    }
    return "; ".join(
        f"{name} has {f'{memory} MiB of ' * bool(row.memory)}{card}"
        for name, (card, _, memory, _) in shares.items()
    )


def smallest(key):
    if key == MIG:
        return asking("main", key, memory=5000)
    row = SHIPPED[key]
    if row.ladder:
        return asking("main", key, memory=None if key == "Ascend910C" else row.ladder[0].memory)
    if key == "Enflame" or not row.memory:
        return asking("main", key)
    return asking("main", key, memory=4096 // row.memory_unit, cores=8)


async def test_running_pods_are_adopted_and_a_restart_rebuilds_the_same_books(lab):
    """On every backend. Each pod is copied, as its plugin left it, to a node just like its own."""
    keys = [MIG, *(row.key for row in SHIPPED if row.key)]
    pairs = {key: (f"ours{number:02}", f"hami{number:02}") for number, key in enumerate(keys)}
    await add(
        lab,
        *(sample(lab, pair[0], key) for key, pair in pairs.items()),
        *(sample(lab, pair[1], key, served=False) for key, pair in pairs.items()),
    )
    empty = await books(lab)

    async def run(key, ours, theirs):
        await lab.create(ours, smallest(key), spec=on(lab.node_name(ours)))
        pod = json.loads(json.dumps(await started(lab, ours)).replace(ours, theirs))
        metadata = {"name": theirs, "annotations": pod["metadata"]["annotations"]}
        metadata["labels"] = {"hami.io/webhook": "ignore"}
        copies.append(
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]}
        )

    copies = []
    await side_by_side({key: run(key, *pair) for key, pair in pairs.items()})
    await lab.as_operator("create", {"apiVersion": "v1", "kind": "List", "items": copies})
    await asyncio.gather(*(lab.set_phase(theirs, "Running") for _, theirs in pairs.values()))

    def amounts(found, short):
        return sorted((key[0], value) for key, value in found[lab.node_name(short)].items())

    async def alike():
        found = await books(lab)
        return all(
            amounts(empty, ours) != amounts(found, ours) == amounts(found, theirs)
            for ours, theirs in pairs.values()
        ) and {node: each for node, each in found.items() if node.startswith(lab.namespace)}

    before = await eventually(alike, "the copies to be charged as their originals are")
    await lab.sandbox.restart_operator()
    assert await alike() == before
