"""Puts the agent together."""

import asyncio
import logging
import signal
import time
from collections.abc import Callable
from pathlib import Path

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from hami_operator.agent import inventory
from hami_operator.agent.drivers import Driver, Links, SimulatedDriver
from hami_operator.agent.inventory import Inventory
from hami_operator.agent.lister import Lister
from hami_operator.agent.metrics import Scrape
from hami_operator.agent.mirror import Mirror
from hami_operator.agent.monitor import Monitor
from hami_operator.agent.nvml import NvmlDriver
from hami_operator.agent.registrar import Registrar
from hami_operator.agent.settings import AgentSettings
from hami_operator.agent.tenants import read_tenants
from hami_operator.cluster.api import Api, connect
from hami_operator.formats import FormatError
from hami_operator.serving import listening

log = logging.getLogger(__name__)

_STUCK_SECONDS = 60


class Agent:
    def __init__(
        self, api: Api, driver: Driver, settings: AgentSettings, reload: Callable[[], AgentSettings]
    ) -> None:
        self._api, self._driver, self._settings = api, driver, settings
        self._reload, self._latest = reload, settings
        self._inventory: Inventory = Inventory()
        self._links: Links = {}
        self._pods = Mirror("pods", f"spec.nodeName={settings.node_name}", read_tenants)
        self._lister = Lister(settings.hook_dir / "containers", driver.has_ended)
        self._monitor = Monitor(self._lister, settings.period_seconds)
        self._registrar = Registrar(api, settings)

    async def run(self, stop: asyncio.Event) -> None:
        settings = self._settings
        await self._take_stock()
        routes = {
            "GET /metrics": self._metrics,
            "GET /healthz": self._healthy,
            "GET /readyz": self._ready,
        }
        async with listening(settings.listen_address, settings.metrics_port, routes):
            jobs = [
                self._pods.run(self._api),
                self._registrar.node.run(self._api),
                self._monitor.run(self._pods),
                self._monitor.sweep(self._pods, settings.cleanup_seconds),
                self._keep_stock(),
                *([] if settings.monitor_only else [self._registrar.run()]),
            ]
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(job) for job in jobs]
                await stop.wait()
                # First, in case the drain outlasts the pod's grace period.
                await asyncio.to_thread(self._monitor.stop)
                await self._registrar.leave()
                for task in tasks:
                    task.cancel()

    async def _take_stock(self) -> None:
        before, gpus = self._inventory, await asyncio.to_thread(self._driver.read)
        after = inventory.observe(before, gpus, self._registrar.settings, time.monotonic())
        if after.keys() != before.keys():
            self._links = await asyncio.to_thread(self._driver.links)
        for uuid, condition in after.items():
            if uuid not in before and not condition.gpu.total:
                log.warning("Card %s reports no memory; it needs the setting unified_memory", uuid)
            if condition.fault != (before[uuid].fault if uuid in before else ""):
                state = f"unhealthy: {condition.fault}" if condition.fault else "healthy again"
                log.warning("Card %s is %s", uuid, state)
        self._inventory = after
        self._registrar.update(self._latest, after, self._links)

    async def _keep_stock(self) -> None:
        complaint = ""
        while True:
            await asyncio.sleep(self._settings.period_seconds)
            try:
                self._latest, complaint = self._reload(), ""
            except FormatError as error:
                if complaint != (complaint := str(error)):
                    log.error("Keeping the settings as they were: %s", error)
            await self._take_stock()

    async def _metrics(self, request: web.Request) -> web.Response:
        scrape = Scrape(
            self._settings.node_name,
            self._inventory,
            self._lister.listing,
            dict(self._registrar.plugin.outcomes),
            time.time(),
        )
        text = await asyncio.to_thread(scrape.text)
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _healthy(self, request: web.Request) -> web.Response:
        late = time.monotonic() - self._monitor.last_round - self._settings.period_seconds
        return _probe("the feedback loop is stuck" if late > _STUCK_SECONDS else "")

    async def _ready(self, request: web.Request) -> web.Response:
        if not self._pods.in_sync:
            return _probe("the node's pods are not known")
        serving = self._settings.monitor_only or self._registrar.plugin.connected
        return _probe("" if serving else "not registered with the kubelet")


def _probe(problem: str) -> web.Response:
    return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")


async def run(settings: AgentSettings, reload: Callable[[], AgentSettings]) -> None:
    driver = _driver(settings.simulated_cards)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with connect(settings.kubeconfig) as api:
        await Agent(api, driver, settings, reload).run(stop)


def _driver(simulated: Path | None) -> Driver:
    if not simulated:
        return NvmlDriver()
    log.warning("The cards are simulated, from %s", simulated)
    return SimulatedDriver(simulated)
