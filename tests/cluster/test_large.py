"""A thousand nodes, of which kube-scheduler offers a hundred at a time."""

import asyncio
import base64
import ssl
from contextlib import suppress
from datetime import timedelta

import pytest

from benchmarks.rig import create_all
from hami_operator.certificates import self_signed
from hami_operator.cluster.api import Rejected, connect, path
from hami_operator.formats import names
from hami_operator.sandbox.cluster import Options, Sandbox
from hami_operator.sandbox.nodes import node_body
from hami_operator.sandbox.processes import free_port
from hami_operator.serving import listening, read_json, reply
from hami_operator.vendors.nvidia import NVIDIA
from tests.cluster.priorities import ranked, staying
from tests.lab import Lab, allocated, eventually

NODES = 1000
TAINT = {"taints": [{"key": "reserved", "effect": "NoSchedule"}]}
ADMISSION = "admissionregistration.k8s.io/v1"


@pytest.fixture(scope="module")
async def large(tmp_path_factory):
    """No card here takes 20,000 MiB, for mixed reasons. 700 nodes take smaller pods."""
    sandbox = Sandbox(tmp_path_factory.mktemp("large"))
    await sandbox.up(Options(nodes=0))
    try:
        await sandbox.processes.stop("kubelet", "kube-controller-manager", "kube-scheduler")
        async with connect(sandbox.kubeconfig) as api:
            lab = Lab(sandbox, api)
            await api.post(path("namespaces"), {"metadata": {"name": lab.namespace}})

            def body(number):
                odd = {
                    0: {"memory": 24000, "healthy": False},
                    1: {"memory": 24000, "mode": "mig"},
                    2: {"memory": 24000},
                }
                cards = lab.cards(f"n{number}", 8, **odd.get(number % 10, {}))
                node = node_body(f"n{number}", cards, lock_free=True)
                node["metadata"]["labels"] |= lab.selector
                return node | {"spec": TAINT if number % 10 == 2 else {}}

            await create_all(api, path("nodes"), map(body, range(NODES)))
            yield lab
    finally:
        await sandbox.down()


async def filter_calls(lab):
    return await lab.metric("hami_operator_decision_seconds_count")


async def goes_quiet(lab):
    """A hot loop makes dozens of calls a second, and the longest back-off is 5 s."""
    counts = []

    async def probe():
        counts.append((asyncio.get_running_loop().time(), await filter_calls(lab)))
        await asyncio.sleep(1)
        since = next(when for when, count in counts if count == counts[-1][1])
        return counts[-1][0] - since > 6

    await eventually(probe, "the retries to die down")


async def test_the_one_free_card_is_found_and_retries_die_down_once_it_is_tainted(large):
    lab = large
    node = await lab.node("only", lab.cards("only", memory=24000), lock_free=True, served=False)
    before = await filter_calls(lab)
    await lab.create("a", mem=20000)
    assert allocated(await lab.bound("a")) == "only-0,NVIDIA,20000,0:;"
    await lab.create("b", mem=20000)
    await lab.waits("b", "CardInsufficientMemory")
    await lab.delete("a")
    await lab.bound("b")
    await lab.create("urgent", mem=20000, spec=await ranked(lab, 100))
    await lab.until("b", lambda pod: "deletionTimestamp" in pod["metadata"], "evicted")
    await lab.delete("b")
    await lab.bound("urgent")
    assert await filter_calls(lab) - before < 30, "it was pointed there, and did not wander there"

    await lab.api.patch(path("nodes", name=node), {"spec": TAINT})
    await lab.delete("urgent")
    await lab.create("c", mem=20000)
    await lab.waits("c", "nodes are available")
    await goes_quiet(lab)
    await lab.api.patch(path("nodes", name=node), {"spec": {"taints": None}})
    await lab.bound("c")
    assert await staying(lab) == {"c"}


async def test_a_slow_node_and_thousands_of_waiting_pods_hold_up_no_one(large, tmp_path):
    lab, api = large, large.api
    await api.delete(
        path("validatingadmissionpolicybindings", name="hami-operator", group=ADMISSION)
    )
    slow = await lab.node("slow", served=False)
    usable = [number for number in range(NODES) if number % 10 > 2]

    def loaded(name, memory, annotations=None, **spec):
        spec |= {"schedulerName": names.SCHEDULER}
        ignored = {"hami.io/webhook": "ignore"}
        return lab.body(name, gpu=1, mem=memory, labels=ignored, annotations=annotations, spec=spec)

    def running(number):
        node = f"n{usable[number % len(usable)]}"
        share = {NVIDIA.allocated: f"{node}-{number // len(usable)},NVIDIA,4000,0:;"}
        return loaded(f"running-{number}", 4000, share, nodeName=node)

    pods = path("pods", lab.namespace)

    async def unguarded():
        with suppress(Rejected):
            return await api.call("POST", pods, running(0), params={"dryRun": "All"})

    await eventually(unguarded, "the API server to drop the policy")
    await create_all(api, pods, map(running, range(5000)))
    await create_all(api, pods, (loaded(f"waiting-{n}", 99000) for n in range(3000)))

    stuck, release = asyncio.Event(), asyncio.Event()

    async def dawdle(request):
        review = await read_json(request)
        stuck.set()
        await release.wait()
        return reply(review | {"response": {"uid": review["request"]["uid"], "allowed": True}})

    pair, port = self_signed(["127.0.0.1"], timedelta(days=1)), free_port()
    (tmp_path / "pair").write_bytes(pair.certificate + pair.key)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(tmp_path / "pair")
    webhook = {
        "name": "slow.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
        "clientConfig": {
            "url": f"https://127.0.0.1:{port}/",
            "caBundle": base64.b64encode(pair.certificate).decode(),
        },
        "objectSelector": {"matchLabels": {"kubernetes.io/hostname": slow}},
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "resources": ["nodes"],
                "operations": ["UPDATE"],
            }
        ],
    }
    async with listening("127.0.0.1", port, {"POST /": dawdle}, tls):
        configuration = {"metadata": {"name": "slow"}, "webhooks": [webhook]}
        await api.post(path("validatingwebhookconfigurations", group=ADMISSION), configuration)
        first = await ranked(lab, 10, "Never")
        await lab.create("slowed", mem=1000, annotations={NVIDIA.use_uuids: "slow-0"}, spec=first)
        await asyncio.wait_for(stuck.wait(), 60)
        elsewhere = {NVIDIA.ban_uuids: "slow-0"}
        for number in range(20):
            await lab.create(f"free-{number}", mem=1000, annotations=elsewhere, spec=first)
        for number in range(20):
            await lab.bound(f"free-{number}")
        assert await lab.metric("hami_gpu_shared_count") >= 5020
        assert "nodeName" not in (await lab.get("slowed"))["spec"]
        release.set()
        await lab.bound("slowed")
    assert not await api.items(
        path("events", lab.namespace), fieldSelector="source=hami-operator,type=Warning"
    )
