"""The agent beside other vendors' plugins, and with NVIDIA's resources under other names."""

import json
from unittest.mock import AsyncMock

import pytest

from hami_operator.agent import matching
from hami_operator.agent.registrar import annotate
from hami_operator.agent.tenants import read_tenants
from hami_operator.formats import locks, names
from hami_operator.vendors import SHIPPED
from tests.agent.process import AgentProcess, agent_kubeconfig, simulated_card
from tests.agent.values import A, bound_pod, container
from tests.agent.waiting import until
from tests.bodies import container as asking
from tests.bodies import pod_body

RENAMED = {"resourceCountName": "example.com/gpu", "resourceMemoryName": "example.com/mib"}


def test_another_vendors_pod_is_no_tenant_and_holds_nothing():
    [vendor] = SHIPPED.named_by(["hygon.com/dcunum"])
    body = bound_pod("theirs", container(memory=0))
    body["spec"]["containers"][0]["resources"] = {"limits": {vendor.count: "1"}}
    body["metadata"]["annotations"] = {vendor.allocated: f"{A},{vendor.word},1000,0:;"}
    assert (read_tenants(body), list(matching.live([body], matching.USUAL))) == ({}, [])


async def test_renamed_resources_are_offered_and_read(lab, kubelet, tmp_path):
    node = await lab.node(cards=0, served=False)
    body = json.dumps(lab.adopted("a", node, f"{A},NVIDIA,1000,0:;", gpu=1, mem=1000))
    for old, new in (("gpumem", "example.com/mib"), ("gpu", "example.com/gpu")):
        body = body.replace(f"nvidia.com/{old}", new)
    await lab.as_operator("create", json.loads(body))
    kubeconfig = await agent_kubeconfig(lab.sandbox, node)
    settings = {"kubelet_dir": kubelet.plugins.parent, "nvidia": RENAMED}
    with AgentProcess(tmp_path, kubeconfig, node, [simulated_card(A)], **settings):
        await until(lambda: kubelet.devices, "the devices")
        kubelet.pods = {(lab.namespace, "a"): []}
        assert (kubelet.resource, await kubelet.allocate()) == ("example.com/gpu", "1000m")


@pytest.mark.parametrize(
    ("resource", "cleared"),
    [(None, True), ("nvidia.com/gpu", True), ("hygon.com/dcunum", False), ("new.io/npu", False)],
)
async def test_taking_a_node_over_clears_no_lock_of_another_vendors_pod(resource, cleared):
    holder = pod_body("holder", asking() | {"resources": {"limits": {resource: "1"}}})
    api = AsyncMock(find=AsyncMock(return_value=resource and holder))
    lock = {names.LOCK: locks.encode("team", "holder", 0)}
    node = {"name": "n1", "resourceVersion": "7", "annotations": lock}
    await annotate(api, node, {names.LOCK: None, "other": "x"}, matching.USUAL)
    clearing = {"annotations": {names.LOCK: None, "other": "x"}, "resourceVersion": "7"}
    expected = clearing if cleared else {"annotations": {"other": "x"}}
    assert api.patch.call_args.args[1] == {"metadata": expected}
