"""The rounds that read the cards, on a driver that says what each test tells it to."""

import pytest

from hami_operator.agent.delivery import DeliveryError
from hami_operator.agent.drivers import Reading
from hami_operator.agent.settings import AgentSettings
from hami_operator.agent.stock import Stock
from tests.agent import hosts
from tests.agent.hosts import CONTAINERIZED, GPUS, put
from tests.agent.values import A, B


class Rig:
    def __init__(self, host, **settings):
        folders = {"host_root": host, "hook_dir": host, "cdi_dir": host / "run/cdi"}
        self.settings = AgentSettings(node_name="n", **folders, **settings)
        self.stock, self._gpus = Stock(self, self.settings), ()

    async def read(self):
        return Reading(self._gpus)

    def release(self):
        pass

    async def take(self, gpus=GPUS):
        self._gpus = gpus
        await self.stock.take(self.settings, "containerd://2.1.4")
        return self.stock.problem

    def faulty(self):
        return {uuid for uuid, each in self.stock.inventory.items() if each.fault}


async def test_a_monitor_is_ready_again_once_the_cards_answer(tmp_path):
    rig = Rig(tmp_path, monitor_only=True)
    assert "no card answers" in await rig.take(())
    assert await rig.take() == ""


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_fault_ends_only_when_the_driver_is_back(tmp_path, restarts):
    rig = Rig(tmp_path, delivery="variable")
    await rig.take([GPUS[0]._replace(xids=(95,)), GPUS[1]])
    rig.stock.release("hami.io/release-driver=true")
    await rig.take(())
    assert rig.faulty() == {A}
    if restarts:
        rig = Rig(tmp_path, delivery="variable")
    assert await rig.take() == ""
    assert rig.faulty() == set()


async def test_the_agent_waits_for_the_gpu_operators_toolkit(tmp_path):
    """After each boot, its driver answers before its toolkit has written the CDI spec."""
    put(tmp_path, "/run/nvidia/validations/driver-ready")
    rig = Rig(tmp_path, delivery="cdi")
    assert "toolkit is not ready" in await rig.take()
    hosts.gpu_operator(tmp_path)
    assert await rig.take() == ""
    assert rig.stock.delivery.cdi_devices([A]) == [f"hami.io/gpu={A}"]


async def test_start_up_fails_if_the_gpu_operators_toolkit_is_ready_and_cannot_deliver(tmp_path):
    hosts.driver(tmp_path, CONTAINERIZED)
    put(tmp_path, "/run/nvidia/validations/toolkit-ready")
    with pytest.raises(DeliveryError, match="no CDI spec"):
        await Rig(tmp_path, delivery="cdi").take()


@pytest.mark.parametrize(
    ("settings", "state"), [({"excluded_cards": B}, {}), ({}, {"needs_reset": True})]
)
async def test_a_card_that_takes_no_pods_needs_no_device_node(tmp_path, settings, state):
    hosts.gke(tmp_path)
    (tmp_path / "dev/nvidia0").unlink()
    rig = Rig(tmp_path, delivery="devices", **settings)
    assert await rig.take([GPUS[0], GPUS[1]._replace(**state)]) == ""
    assert list(rig.stock.delivery.nodes) == [A]
