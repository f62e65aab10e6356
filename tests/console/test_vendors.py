"""The plugin on a cluster with other vendors' cards and MIG, against the real API server."""

import json

from hami_operator.cluster.api import path
from tests.console.mixed import asking, node_of
from tests.console.test_vendor_rules import MLU, limits


async def add(lab, title, short):
    body = node_of(title, name=lab.node_name(short))
    body["metadata"]["labels"] |= lab.selector
    await lab.api.post(path("nodes"), body)
    ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    await lab.api.patch(f"{path('nodes', name=lab.node_name(short))}/status", ready)
    await lab.api.patch(path("nodes", name=lab.node_name(short)), {"spec": {"taints": None}})
    return lab.node_name(short)


async def test_each_command_speaks_the_vendor_s_language(lab, hami, monkeypatch):
    mlu = await add(lab, "Cambricon", "n1")
    await add(lab, "NVIDIA MIG: profile and", "n2")
    first, late = (asking("-", limits(MLU, 1, n, 10))["spec"]["containers"][0] for n in (20, 90))
    await lab.create("first", first)
    await lab.bound("first")
    await lab.set_phase("first", "Running")
    await lab.create("late", late)
    await lab.waits("late", "CardInsufficientMemory")

    assert f'Would fit: {MLU[1]}: "76"' in await hami.text("why", "late")
    assert f"Asks for: {MLU[0]}: 1" in await hami.text("defrag", "late", status=1)
    report = await hami.json("status")
    assert report["vendors"][0]["totals"]["memory_allocated_mib"] == 5120
    assert report["totals"]["memory_allocated_mib"] == 0
    assert "Room for 7 of 1g.5gb" in await hami.text("status")
    assert "?/?/5Gi ?/?/10% unknown" in await hami.text("top")
    assert f"no {MLU[0]} cards" in await hami.text("fit", f"--without={mlu}", status=1)

    pod = {"apiVersion": "v1", "kind": "Pod"} | lab.body("more", late)
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}}
    quota["spec"] = {"hard": {f"limits.{MLU[1]}": "100"}}
    said = await hami.text("fit", "-f-", stdin=json.dumps([pod, quota]), status=1)
    assert f"{MLU[1]} in ResourceQuota team" in said
    pod = {"apiVersion": "v1", "kind": "Pod"} | lab.body("cut", gpu=1, mem=9000)
    said = await hami.text("fit", "-f-", "--replicas=4", stdin=json.dumps(pod), status=1)
    assert "3 of 4 pods" in said
    assert "Instances: 3 of 2g.10gb" in said
    monkeypatch.setattr("hami_operator.cli.doctor.stop_as_on_ctrl_c", lambda: None)
    found = (await hami.json("doctor", "--probe", mlu, status=2))["findings"]
    assert "only for NVIDIA's cards" in found[-1]["message"]
    assert {each["check"] for each in found if each["result"] == "ok"} >= {"vendors", "mig"}
