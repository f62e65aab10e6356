"""Each simulated plugin against a wrong hand-over, which must not pass for a right one."""

import json
from collections import defaultdict

import pytest

from hami_operator.formats import locks, names
from hami_operator.formats.nodes import read_node
from hami_operator.sandbox import plugin, samples
from hami_operator.sandbox.delays import STOP
from hami_operator.sandbox.table import Table
from hami_operator.vendors import DEFAULT, SHIPPED
from tests.cluster.vendors import asking


class Stored:
    """A stand-in client with one node, whose lock names the last pod."""

    def __init__(self, row, *pods):
        self.row, self.pods = row, {pod["metadata"]["name"]: pod for pod in pods}
        self.node = samples.node("n", row) if row.key else samples.mig_node("n", row)
        self.node["metadata"]["resourceVersion"] = "1"
        self.node["metadata"]["annotations"][names.LOCK] = locks.encode("a", [*self.pods][-1], 0)

    async def get(self, where):
        return self.pods.get(where.rpartition("/")[2], self.node)

    find = get

    async def items(self, *_, **__):
        return list(self.pods.values())

    async def patch(self, where, change):
        (await self.get(where))["metadata"]["annotations"] |= change["metadata"]["annotations"]

    async def allocate(self):
        call = plugin.Call(self, read_node(self.node), self.row, 1, defaultdict(int))
        return await plugin.allocate(call)


def pod(name, annotations, *containers, **metadata):
    metadata |= {"name": name, "namespace": "a", "uid": name, "resourceVersion": "1"}
    return {"metadata": metadata | {"annotations": annotations}, "spec": {"containers": containers}}


async def test_cambricon_needs_exactly_one_pod_with_its_own_spelling():
    def waiting(name, key="CAMBRICON_DSMLU_ASSIGHED"):
        return pod(name, {key: "false", "CAMBRICON_DSMLU_PROFILE": "1_30_20"})

    row = SHIPPED["MLU"]
    given = await Stored(row, waiting("p")).allocate()
    assert given == ["5120 MiB of n-cambricon-mlu-1 (30% of cores)"]
    for pods in ([waiting("p", "CAMBRICON_DSMLU_ASSIGNED")], [waiting("p"), waiting("q")]):
        with pytest.raises(plugin.AllocateError, match="one must"):
            await Stored(row, *pods).allocate()


async def test_biren_empties_the_allocated_string_and_succeeds_early():
    row, text = SHIPPED["Biren"], "a,Biren,0,0:;b,Biren,0,0:;"
    notes = {row.allocated: text, row.to_allocate: text}
    assert await Stored(row, pod("p", notes)).allocate() == ["a"]
    rest = {row.allocated: ";b,Biren,0,0:;", row.to_allocate: text, names.BIND_PHASE: "success"}
    assert notes == rest


async def test_ascend_counts_empty_slots_and_has_one_template_for_a_card():
    row = SHIPPED["Ascend310P"]
    listed = [{"UUID": "a", "temp": "vir01", "memory": 3072}]
    listed.append({"UUID": "a", "temp": "vir02", "memory": 6144})

    def stored(text):
        notes = {row.to_allocate: text, row.coded[0]: json.dumps(listed)}
        return Stored(row, pod("p", notes, {"name": "log"}, asking("main", row.key)))

    assert await stored(";a,Ascend310P,3072,0:;").allocate() == ["6144 MiB of a (vir02)"]
    with pytest.raises(plugin.AllocateError, match="slot 0 belongs to no container"):
        await stored("a,Ascend310P,3072,0:;").allocate()


async def test_enflame_takes_the_oldest_pod_of_that_size():
    def waiting(name, time, slices):
        record = {"main": {"allocated": False, "profileID": "0"}}
        notes = dict.fromkeys(
            ("enflame.com/gcu-assigned-time", "enflame.com/gcu-assigned-index"), time
        )
        return pod(
            name,
            notes | {"assigned-containers": json.dumps(record)},
            asking("main", "Enflame", slices),
        )

    pods = waiting("new", "3", 1), waiting("old", "2", 1), waiting("large", "1", 3)
    given = await Stored(SHIPPED["Enflame"], *pods).allocate()
    assert given == ["6144 MiB of n-enflame-drs-2 (1g.6gb)"]


def cut(name, start, container=0, made=False, **metadata):
    entry = {"containerIndex": container, "gpuUUID": "GPU-n-0", "profile": "2g.10gb"}
    entry |= {"placement": {"start": start, "size": 2}} | ({"migUUID": "MIG-x"} if made else {})
    notes = {
        DEFAULT.to_allocate: "GPU-n-0,NVIDIA,9856,29:;",
        DEFAULT.instances: json.dumps([entry]),
    }
    return pod(name, notes | {STOP: "1"}, **metadata)


async def test_a_mig_instance_is_written_back():
    stored = Stored(DEFAULT, cut("other", 0, made=True), own := cut("p", 2))
    assert await stored.allocate() == ["9856 MiB of GPU-n-0 (2g.10gb at 2)"]
    [instance] = DEFAULT.read_instances(own["metadata"]["annotations"][DEFAULT.instances])
    assert instance.uuid.startswith("MIG-")


@pytest.mark.parametrize(
    ("pods", "cause"),
    [
        ([cut("p", 0, container=1)], "do not match slot 0"),
        ([cut("p", 1)], "no place at 1"),
        ([cut("other", 2, made=True), cut("p", 2)], "is taken"),
        ([cut("other", 0, made=True, deletionTimestamp="now"), cut("p", 2)], "in use"),
    ],
)
async def test_a_wrong_mig_reservation_fails_its_pod(pods, cause):
    with pytest.raises(plugin.AllocateError, match=cause):
        await Stored(DEFAULT, *pods).allocate()
    assert pods[-1]["metadata"]["annotations"][names.BIND_PHASE] == "failed"


def test_the_kubelet_has_the_table_of_the_settings(tmp_path):
    (tmp_path / "settings.yaml").write_text("nvidia: {resourceCountName: example.com/gpu}\n")
    assert Table(tmp_path).defaults().vendor.count == "example.com/gpu"
