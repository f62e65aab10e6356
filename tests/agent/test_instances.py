"""Each way of handing a MIG instance over."""

import json
import os
from pathlib import Path

import pytest

from hami_operator.agent import instances
from hami_operator.agent.delivery import DeliveryError, Runtime, arrange
from hami_operator.agent.drivers import Gpu
from hami_operator.agent.settings import AgentSettings
from tests.agent import hosts
from tests.agent.mig_cards import A100, CAPS_MAJOR, describe_capabilities
from tests.agent.partitioning import CARD, Bench

GPU = Gpu(CARD, 0, "A100", 2**35, partitioned=True, minor=1)
CAPS = [f"/dev/nvidia-caps/nvidia-cap{minor}" for minor in (147, 148, 165, 166)]
"""Of gpu1/gi1, its ci0, gpu1/gi3 and its ci0."""


class Node:
    def __init__(self, folder):
        self.host, self.bench, self.made = folder / "host", Bench(folder), {}
        self.settings = AgentSettings(
            node_name="n1", host_root=self.host, hook_dir=folder, cdi_dir=self.host / "run/cdi"
        )
        self.file, self.delivery = self.settings.cdi_dir / "hami.io-mig.json", None

    def mknod(self, file, mode, number):
        """That takes a right which a test may lack."""
        Path(file).touch(exist_ok=False)
        self.made[str(file)] = os.major(number), os.minor(number)

    async def serve(self, nvidias=True):
        self.delivery = arrange(self.settings, [GPU], Runtime("containerd://2.1.4", nvidias))
        await self.bench.round()
        shares = self.bench.share("1g.5gb", 0), self.bench.share("2g.10gb", 2)
        given = await self.bench.provide("a", *shares, by_uuid=self.delivery.way != "cdi")
        answer = instances.response(given, self.settings, self.delivery)
        self.publish()
        assert [each.key for each in answer.envs] == ["NVIDIA_VISIBLE_DEVICES"]
        return answer

    def publish(self):
        instances.publish(self.bench.partitioner.held(), self.settings, self.delivery)
        return self.file.exists() and json.loads(self.file.read_text())


@pytest.fixture
def node(cards, tmp_path, monkeypatch):
    cards.install(A100).library.rename(tmp_path / "loaded")
    node = Node(tmp_path)
    describe_capabilities(node.host)
    monkeypatch.setattr(os, "mknod", node.mknod)
    return node


def paths(spec):
    return [[n["path"] for n in each["containerEdits"]["deviceNodes"]] for each in spec["devices"]]


async def test_by_the_variable_with_the_device_nodes(node):
    hosts.toolkit(node.host)
    answer = await node.serve()
    assert (answer.envs[0].value, list(answer.mounts)) == ("MIG-0-1,MIG-0-3", [])
    assert [each.container_path for each in answer.devices][2:] == ["/dev/nvidia1", *CAPS]
    assert [node.made[each.host_path] for each in answer.devices[3:]] == [
        (CAPS_MAJOR, minor) for minor in (147, 148, 165, 166)
    ]
    assert not node.publish()


async def test_by_mounts(node):
    hosts.guarded_toolkit(node.host)
    assert [each.container_path for each in (await node.serve()).mounts] == [
        f"/var/run/nvidia-container-devices/{uuid}" for uuid in ("MIG-0-1", "MIG-0-3")
    ]


async def test_by_devices(node):
    hosts.gke(node.host)
    answer = await node.serve(nvidias=False)
    assert [each.container_path for each in answer.mounts] == ["/usr/local/nvidia"]
    assert (answer.envs[0].value, [d.container_path for d in answer.devices][3:]) == ("void", CAPS)
    (node.host / "dev/nvidia1").unlink()
    with pytest.raises(DeliveryError, match="/dev lacks card GPU-0"):
        await node.serve(nvidias=False)


@pytest.mark.parametrize("installation", [hosts.gpu_operator, hosts.toolkit_with_spec])
async def test_by_a_cdi_spec_that_follows_the_instances(node, cards, installation):
    installation(node.host)
    answer, spec = await node.serve(nvidias=False), node.publish()
    names = [f"{spec['kind']}={each['name']}" for each in spec["devices"]]
    assert [each.name for each in answer.cdi_devices] == names == answer.envs[0].value.split(",")
    assert paths(spec) == [["/dev/nvidia1", *CAPS[:2]], ["/dev/nvidia1", *CAPS[2:]]]
    assert [each["path"] for each in spec["containerEdits"]["deviceNodes"]] == hosts.NODES[:2]
    assert spec["containerEdits"]["mounts"][0]["containerPath"] == "/usr/lib64/libcuda.so.1"
    assert list(answer.devices) == list(answer.mounts) == []

    # The names that the kubelet has lead to the rebuilt instances, whatever their IDs.
    cards.reset()
    cards.state.ids_by_order = 1
    await node.bench.round()
    rebuilt = node.publish()
    assert [each["name"] for each in rebuilt["devices"]] == [d["name"] for d in spec["devices"]]
    assert paths(rebuilt)[1][1] == "/dev/nvidia-caps/nvidia-cap156"
    assert node.bench.partitioner.complaints(CARD) == []
    node.bench.live.clear()
    await node.bench.round()
    assert not node.publish()


async def test_a_container_cannot_start_again_while_its_instance_is_gone(node, cards):
    """With MIG off, the card's own node would give it the whole card."""
    hosts.gke(node.host)
    answer = await node.serve(nvidias=False)
    files = [Path(each.host_path) for each in answer.devices[3:]]
    cards.reset()
    for mode in (0, 1):
        cards[0].mode = mode
        await node.bench.round()
        node.publish()
        assert [file.exists() for file in files] == [bool(mode)] * len(CAPS)


async def test_the_cdi_spec_outlasts_the_record(node, cards):
    hosts.gpu_operator(node.host)
    await node.serve(nvidias=False)
    spec, bench = node.publish(), node.bench
    for name, start in (("1g.5gb", 0), ("2g.10gb", 2)):
        bench.claim("a", bench.share(name, start), by_uuid=False)
    bench.file.unlink()
    bench.restart()
    await bench.round()
    assert node.publish() == spec
    cards.reset()
    cards.state.ids_by_order = 1
    await bench.round()
    assert (len(node.publish()["devices"]), bench.partitioner.complaints(CARD)) == (2, [])
