"""A sandbox whose table is changed by the manual's settings alone, and a restart."""

import re

import pytest

from hami_operator.admission.rules import POLICY
from hami_operator.cluster.api import ClusterError, Rejected, path
from hami_operator.formats import names
from hami_operator.sandbox import samples, settings
from hami_operator.sandbox.cluster import Options, Sandbox
from tests.cluster.test_vendor_admission import HYGON, PAGE, annotate, create
from tests.cluster.vendors import add, started
from tests.lab import open_lab


@pytest.fixture(scope="module")
async def configured(tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("configured"))
    await sandbox.up(Options(nodes=0, lease_seconds=5))
    try:
        blocks = re.findall(r"```yaml\n(.*?)```", PAGE, re.S)[1:]
        (sandbox.directory / settings.FILE).write_text("".join(blocks))
        await sandbox.restart_operator()
        yield sandbox
    finally:
        await sandbox.down()
    assert "Traceback" not in sandbox.processes.log("operator-0").read_text()


@pytest.fixture
async def lab(configured):
    async with open_lab(configured) as lab:
        yield lab


@pytest.mark.parametrize(
    ("key", "limits", "annotations", "written"),
    [
        ("Acme", {"acme.example/memory": "3000", "acme.example/cores": "30"}, {}, "Acme,3000,30"),
        ("Ascend950", {"huawei.com/Ascend950-memory": "9000"}, {}, "Ascend950,32768,0"),
        ("", {"example.com/vgpu": "1", "nvidia.com/gpumem": "3000"}, {}, "NVIDIA,3000,0"),
        ("", {"example.com/vgpu": "1"}, {}, "NVIDIA,65536,100"),
        ("", {}, {names.ASK_MEMORY: "2Gi"}, "NVIDIA,2048,0"),
    ],
)
async def test_a_configured_vendors_pod_is_placed(lab, key, limits, annotations, written):
    row = settings.check(lab.sandbox.directory).vendors[key]
    await add(lab, samples.node(lab.node_name("n1"), row, cards=1))
    pod = await create(lab, "a", limits, annotations, nodeSelector=lab.selector)
    stored = pod["spec"]["containers"][0]["resources"]["limits"]
    assert (stored[row.count], stored.get("nvidia.com/gpu")) == ("1", None)
    allocated = (await started(lab, "a"))["metadata"]["annotations"][row.allocated]
    assert allocated.endswith(f",{written}:;")
    with pytest.raises(Rejected, match="only hami-operator may write"):
        await annotate(lab, "a", {row.allocated: ""})


async def test_another_scheduler_can_serve_an_ignored_vendor(lab):
    await create(lab, "a", {"birentech.com/gpu": "1"}, schedulerName="another-hami")
    written = {"hami.io/Biren-devices-allocated": "card_0,Biren,0,0:;", names.ASSIGNED_NODE: "n1"}
    await annotate(lab, "a", written | {names.BIND_PHASE: "allocating", names.BIND_TIME: "1"})


async def test_rules_that_are_replaced_by_the_manifests_come_back(lab):
    before = (await lab.api.get(POLICY))["spec"]
    await lab.api.patch(POLICY, {"spec": {"validations": None}})
    await lab.sandbox.until_ready()
    assert (await lab.api.get(POLICY))["spec"] == before


async def test_stock_pods_are_untouched_and_need_no_operator(lab):
    stock = ("amd.com/gpu", "aws.amazon.com/neuroncore", "nvidia.com/gpu", "nvidia.com/mig-1g.5gb")
    ignored = "huawei.com/Ascend910C-memory"

    async def check(round_):
        for number, name in enumerate((*stock, ignored)):
            pod = await create(lab, f"{round_}-{number}", {name: "3"}, {"predicate-time": "1"})
            assert pod["spec"]["schedulerName"] == "default-scheduler"
            assert pod["spec"]["containers"][0]["resources"]["limits"] == {name: "3"}
            assert pod["metadata"]["annotations"] == {"predicate-time": "1"}

    await check("up")
    await lab.sandbox.processes.stop("operator-0")
    try:
        await check("down")
        for limits in (HYGON, {"example.com/vgpu": "1"}, {"acme.example/card": "1"}):
            with pytest.raises(ClusterError, match="failed calling webhook"):
                await create(lab, "share", limits)
        assert len(await lab.api.items(path("pods", lab.namespace))) == 10
    finally:
        await lab.sandbox.revive()
