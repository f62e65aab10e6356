"""The operator's ports, given good and bad bodies."""

import io
import json

import aiohttp
import pytest

from hami_operator.cluster.api import path
from hami_operator.sandbox.nodes import node_body
from hami_operator.serving import MOST_BYTES
from hami_operator.vendors.nvidia import NVIDIA
from tests.bodies import pod_body


def extender(sandbox):
    return f"127.0.0.1:{sandbox.state.replicas[0].extender_port}"


def autoscaler(sandbox):
    return sandbox.state.address(sandbox.state.replicas[0].autoscaler_port)


async def post(address, verb, data, scheme="http"):
    async with aiohttp.ClientSession() as session:
        url = f"{scheme}://{address}/{verb}"
        async with session.post(url, data=io.BytesIO(data), ssl=False) as response:
            return response.status, await response.text()


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b"\xff",
        b"{}",
        b'{"Pod": 1, "NodeNames": ["n"], "request": 1, "PodUID": 1}',
        b'{"Pod": {"metadata": {"uid": "u"}, "spec": {}}, "NodeNames": [1], "request": {}}',
        b'{"Pod": {"metadata": {"uid": "u"}, "spec": {"priority": "x"}}, "NodeNames": ["n"]}',
        b'{"Pod": {"metadata": {"uid": ["u"]}, "spec": {}}, "NodeNames": ["n"]}',
    ],
)
async def test_a_malformed_body_gets_400(sandbox, body):
    webhook = sandbox.state.address(sandbox.state.replicas[0].webhook_port)
    for verb in ("filter", "prioritize", "preempt", "bind"):
        assert (await post(extender(sandbox), verb, body))[0] == 400, verb
    assert (await post(autoscaler(sandbox), "filter", body))[0] == 400
    assert (await post(webhook, "webhook", body, "https"))[0] == 400


async def test_an_oversized_body_gets_413_and_is_told_the_limit(sandbox):
    status, text = await post(extender(sandbox), "filter", b" " * (MOST_BYTES + 1))
    assert status == 413
    assert str(MOST_BYTES) in text


async def test_the_autoscaler_is_answered_from_its_templates_and_from_the_books(lab):
    node = await lab.node()
    await lab.run("full", gpu=1)
    pod = await lab.create("a", mem=1000)
    await lab.waits("a", "CardInsufficientMemory")
    version = (await lab.get("a"))["metadata"]["resourceVersion"]
    template, bare = node_body("template", lab.cards()), node_body("bare", lab.cards())
    del bare["metadata"]["annotations"][NVIDIA.register]
    for turn in range(100):
        template["metadata"]["annotations"]["padding"] = "x" * (2**21 if turn < 2 else 1)
        call = json.dumps({"Pod": pod, "Nodes": {"items": [template, bare]}, "NodeNames": None})
        address = (autoscaler, extender)[turn % 2](lab.sandbox)
        answer = json.loads((await post(address, "filter", call.encode()))[1])
        assert answer["Nodes"]["items"] == [template]
        assert answer["FailedNodes"]["bare"].startswith("NodeUnregistered")
    present = await lab.api.get(path("nodes", name=node))
    call = json.dumps({"Pod": pod, "Nodes": {"items": [present]}})
    answer = json.loads((await post(autoscaler(lab.sandbox), "filter", call.encode()))[1])
    assert answer["FailedNodes"][node].startswith("CardInsufficientMemory")
    assert await lab.metric("hami_operator_holds") == 0
    assert await lab.metric("hami_gpu_shared_count", node=node) == 1
    assert (await lab.get("a"))["metadata"]["resourceVersion"] == version


async def test_the_autoscalers_port_takes_nothing_else(sandbox):
    address = autoscaler(sandbox)
    call = json.dumps({"Pod": pod_body(gpu=1), "NodeNames": ["n1"]}).encode()
    assert (await post(address, "filter", call))[0] == 400
    assert (await post(address, "bind", b"{}"))[0] == 404
