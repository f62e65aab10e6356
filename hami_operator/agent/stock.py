"""The rounds that read the cards, judge their health and see that containers can get them."""

import asyncio
import logging
import time
from collections.abc import Mapping
from ctypes.util import find_library
from pathlib import Path

from hami_operator.agent import health
from hami_operator.agent.delivery import Delivery, DeliveryError, Runtime, arrange
from hami_operator.agent.drivers import Driver, DriverError, Links, Reading
from hami_operator.agent.health import Inventory, Record
from hami_operator.agent.host import Host
from hami_operator.agent.settings import AgentSettings

log = logging.getLogger(__name__)

RELEASE_LABEL = "hami.io/release-driver"
_SILENT_TIMEOUTS = 6
"""After so many with no card answering, NVML is started afresh."""
_NO_TOOLKIT = (
    "the GPU Operator's toolkit is not ready; if that lasts, see its toolkit and validator pods "
    "on this node"
)


def releasing_label(labels: Mapping[str, str]) -> str:
    """The GPU Operator pauses its own clients of the driver by label, and evicts no others."""
    for key, value in sorted(labels.items()):
        paused = key.startswith("nvidia.com/gpu.deploy.") and "paused-for-" in value
        if paused or (key == RELEASE_LABEL and value.lower() != "false"):
            return f"{key}={value}"
    return ""


class Stock:
    def __init__(self, driver: Driver, settings: AgentSettings) -> None:
        self._driver, self._host = driver, Host(settings.host_root)
        self._record = Record(settings.hook_dir / "faults.json")
        self.inventory = self._record.load()
        self.links: Links = {}
        self.delivery: Delivery | None = None
        self.problem = ""
        """Why the node can take no pods, whatever its cards' health. Empty if it can."""
        self._reading: asyncio.Task[Reading] | None = None
        self._heard = time.monotonic()
        self._started = self._released = False
        # The agent asks for every card by the variable, so NVIDIA's runtime would have left NVML.
        contained = settings.host_root != Path("/") and not settings.simulated_cards
        self._under_nvidias = not contained or bool(find_library("nvidia-ml"))

    def release(self, label: str) -> None:
        """It is for a reset or an upgrade, so faults end when the driver is back, and not before.

        The record is emptied now, since the agent may have restarted by then.
        """
        self.close()
        self._started = self._released = True
        self.inventory = Inventory(
            {
                uuid: each._replace(gpu=each.gpu._replace(answers=False))
                for uuid, each in self.inventory.items()
            }
        )
        self._write(Inventory())
        self._report(
            f"the agent has let go of the driver, since the node has the label {label}; "
            "wait for the upgrade or reset to end, and the label to go"
        )

    def close(self) -> None:
        if self._reading:
            self._reading.cancel()
        self._reading, self._heard = None, time.monotonic()
        self._driver.release()

    async def take(self, settings: AgentSettings, runtime_version: str | None) -> None:
        """`settings` are as they apply on this node. The version is None until the Node is known.

        At the start, a driver or a runtime that cannot work is raised. Later it pauses the node.
        """
        problem = "no card answers; see the driver's messages in the node's kernel log"
        try:
            reading = await self._read(settings.driver_timeout_seconds)
        except DriverError as error:
            # The GPU Operator takes minutes to build a driver, and we would be in back-off by then.
            if not self._started and not self._host.has_gpu_operator():
                raise
            reading, problem = Reading(), str(error)
        self._started = True
        if reading.gpus or not self._released:
            before, self._released = Inventory() if self._released else self.inventory, False
            self._store(health.observe(before, reading.gpus, settings, time.monotonic()))
            self.links = reading.links or self.links
        if not any(gpu.answers for gpu in reading.gpus):
            self._report(problem)
        elif settings.monitor_only:
            self._report("")
        elif runtime_version is not None:
            self._report(await self._arrange(settings, runtime_version))

    async def _read(self, patience: float) -> Reading:
        """An overdue reading is left to finish, since it may bring the Xid that explains it."""
        if time.monotonic() - self._heard > _SILENT_TIMEOUTS * patience:
            self.close()
        reading = self._reading = self._reading or asyncio.create_task(self._driver.read())
        await asyncio.wait([reading], timeout=patience)
        if not reading.done():
            return Reading()
        self._reading = None
        if any(gpu.answers for gpu in reading.result().gpus):
            self._heard = time.monotonic()
        return reading.result()

    async def _arrange(self, settings: AgentSettings, version: str) -> str:
        gpus = [each.gpu for each in self.inventory.values()]
        runtime = Runtime(version, self._under_nvidias)
        try:
            delivery = await asyncio.to_thread(arrange, settings, gpus, runtime)
        except OSError as error:
            if self._host.awaits_toolkit():
                return _NO_TOOLKIT
            # Only a new container of ours can show that the runtime has changed.
            if isinstance(error, DeliveryError) and not self.delivery:
                raise
            return str(error)
        if not self.delivery or delivery.way != self.delivery.way:
            log.info("Delivering cards by %s", delivery.way)
        self.delivery = delivery
        return ""

    def _store(self, after: Inventory) -> None:
        before, self.inventory = self.inventory, after
        for uuid, (gpu, fault, *_) in after.items():
            if uuid not in before and not gpu.total and not gpu.partitioned:
                log.warning("Card %s reports no memory; it needs the setting unified_memory", uuid)
            if fault != (before[uuid].fault if uuid in before else ""):
                log.warning(
                    "Card %s is %s", uuid, f"unhealthy: {fault}" if fault else "healthy again"
                )
        self._write(after)

    def _write(self, inventory: Inventory) -> None:
        try:
            self._record.store(inventory)
        except OSError as error:
            log.warning("Cannot record the cards' faults: %s", error)

    def _report(self, problem: str) -> None:
        if problem and problem != self.problem:
            log.warning("This node takes no pods: %s", problem)
        self.problem = problem
