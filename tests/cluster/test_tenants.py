"""No tenant can stall the others."""

import socket
from contextlib import suppress

import pytest

from hami_operator.cluster.api import ClusterError, Rejected, path
from hami_operator.vendors.nvidia import NVIDIA
from tests.bodies import container
from tests.cluster.full import evicting, group, pinned
from tests.cluster.priorities import ranked
from tests.lab import eventually, open_lab

WEBHOOKS = path("validatingwebhookconfigurations", group="admissionregistration.k8s.io/v1")
CARD_LISTS = (NVIDIA.use_uuids, NVIDIA.ban_uuids, NVIDIA.use_models, NVIDIA.ban_models)


@pytest.fixture
async def neighbour(sandbox):
    async with open_lab(sandbox) as lab:
        yield lab


def containers(count, prefix="c"):
    return [container(f"{prefix}{number}", mem=100) for number in range(count)]


def card_list(key, count):
    entries = ",".join(f"n1-{number}" for number in range(count))
    return {"mem": 1, "annotations": {key: entries}}


def padded(kibibytes):
    return {"mem": 1, "annotations": {"example.com/notes": "x" * kibibytes * 1024}}


@pytest.mark.parametrize(
    ("members", "options", "limit"),
    [
        pytest.param(containers(33), {}, "32", id="containers"),
        pytest.param(containers(16), {"init": containers(17, "i")}, "32", id="both kinds"),
        pytest.param([], {"init": containers(200)}, "32", id="init containers"),
        pytest.param([], {"mem": 1, **group("g", 1025)}, "1,?024", id="group"),
        *(pytest.param([], card_list(key, 257), "256", id=key) for key in CARD_LISTS),
        pytest.param([], padded(193), "192", id="annotations"),
    ],
)
async def test_a_pod_past_a_limit_is_refused_and_told_the_limit(lab, members, options, limit):
    with pytest.raises(Rejected, match=rf"denied the request: .*\b{limit}\b"):
        await lab.create("a", *members, **options)


async def test_pods_at_the_limits_are_served(lab):
    await lab.node(cards=4, lock_free=True)
    await lab.run("containers", *containers(32))
    await lab.run("list", **card_list(NVIDIA.use_uuids, 256))
    await lab.run("annotations", **padded(191))
    await lab.create("member", mem=1, **group("g", 1024))
    await lab.waits("member", "GroupIncomplete")


async def test_a_high_pod_over_its_quota_costs_next_to_nothing(lab, neighbour):
    crowd = []
    for number in range(12):
        node = await lab.node(f"n{number}", cards=8, lock_free=True, served=False)
        for place in range(8 * 4):
            size = 3000 + 100 * (place % 7)
            share = f"n{number}-{place // 4},NVIDIA,{size},0:;"
            crowd.append(neighbour.adopted(f"low-{number}-{place}", node, share, gpu=1, mem=size))
    await neighbour.as_operator("create", {"apiVersion": "v1", "kind": "List", "items": crowd})
    await lab.shows("hami_gpu_shared_count", len(crowd))
    await neighbour.node("spare", lock_free=True)
    own = await lab.node("own", cards=2, lock_free=True)
    await lab.quota("team", 32000)
    await lab.run("peer", gpu=2, spec=await ranked(lab, 100, **pinned(own)))
    async with evicting(neighbour, 0):
        before = await lab.metric("process_cpu_seconds_total")
        await lab.create("greedy", gpu=4, mem=8000, spec=await ranked(lab, 100))
        await lab.waits("greedy", "ResourceQuota team")
        await neighbour.run("served", mem=1000)
        # Processor time, which a busy machine does not stretch.
        assert await lab.metric("process_cpu_seconds_total") - before < 1


async def test_a_webhook_that_is_down_in_one_namespace_stops_no_other(lab, neighbour):
    await lab.node(lock_free=True), await neighbour.node("theirs", lock_free=True)
    await lab.run("holder", gpu=1)
    await lab.create("waiter", gpu=1)
    await lab.waits("waiter", "nodes are available")

    async def blocked():
        with suppress(ClusterError):
            change = {"metadata": {"labels": {"changed": "yes"}}}
            return not await lab.api.patch(f"{lab.path('waiter')}?dryRun=All", change)
        return True

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # It does not listen, so every call is refused.
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        webhook = {
            "name": "down.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "clientConfig": {"url": f"https://127.0.0.1:{deaf.getsockname()[1]}/"},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": lab.namespace}},
            "rules": [rule | {"operations": ["UPDATE"]}],
        }
        await lab.api.post(WEBHOOKS, {"metadata": {"name": "down"}, "webhooks": [webhook]})
        try:
            await eventually(blocked, "the webhook to apply")
            await lab.sandbox.restart_operator()
            await neighbour.run("served", gpu=1)
        finally:
            await lab.api.delete(f"{WEBHOOKS}/down")
    await lab.delete("holder")
    await lab.running("waiter")
