"""Puts the agent together."""

import asyncio
import fcntl
import logging
import signal
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, nullcontext, suppress
from functools import partial
from itertools import count

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from hami_operator.agent import processes
from hami_operator.agent.drivers import Driver
from hami_operator.agent.host import Host
from hami_operator.agent.lister import Lister
from hami_operator.agent.metrics import Scrape
from hami_operator.agent.mig import Mig
from hami_operator.agent.monitor import Monitor
from hami_operator.agent.nvml_process import NvmlProcess
from hami_operator.agent.registrar import Registrar
from hami_operator.agent.reporter import Reporter
from hami_operator.agent.sampling import Sampler
from hami_operator.agent.settings import AgentSettings
from hami_operator.agent.simulated import SimulatedDriver
from hami_operator.agent.stock import Stock, releasing_label
from hami_operator.agent.view import View
from hami_operator.cluster.api import Api, connect
from hami_operator.formats import FormatError
from hami_operator.serving import listening

log = logging.getLogger(__name__)

_STUCK_SECONDS = 60
_NODE_SECONDS = 2


class Agent:
    def __init__(
        self, api: Api, driver: Driver, settings: AgentSettings, reload: Callable[[], AgentSettings]
    ) -> None:
        self._api, self._settings = api, settings
        self._view, self._stock = View(settings, reload), Stock(driver, settings)
        living = partial(processes.by_container, settings.host_root / "proc")
        self._lister = Lister(settings.hook_dir / "containers", living)
        self._monitor = Monitor(self._lister, settings.period_seconds)
        self._mig = Mig(api, driver, self._view)
        self._registrar = Registrar(api, self._view, self._stock, self._mig)
        self._sampler = Sampler(partial(processes.containers_of, settings.host_root / "proc"))
        self._reporter = Reporter(api, settings.node_name)

    async def run(self, stop: asyncio.Event) -> None:
        settings, pods = self._settings, self._view.pods
        routes = {
            "GET /metrics": self._metrics,
            "GET /healthz": self._healthy,
            "GET /readyz": self._ready,
        }
        async with asyncio.TaskGroup() as group:
            jobs = [
                *self._view.jobs(self._api),
                self._monitor.run(pods),
                self._monitor.sweep(pods, settings.cleanup_seconds),
                self._reporter.run(),
                *([] if settings.monitor_only else [self._registrar.run()]),
            ]
            tasks = [group.create_task(job) for job in jobs]
            # The Node's labels may say to leave the driver alone. Metrics do not need the Node.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._view.subscribe(pods=False).wait(), _NODE_SECONDS)
            await self._take_stock()
            tasks.append(group.create_task(self._keep_stock()))
            async with listening(settings.listen_address, settings.metrics_port, routes):
                await stop.wait()
                # First, in case the drain outlasts the pod's grace period.
                await asyncio.to_thread(self._monitor.stop)
                await asyncio.gather(self._reporter.leave(), self._registrar.leave())
            for task in tasks:
                task.cancel()

    def close(self) -> None:
        self._stock.close()

    async def _take_stock(self) -> None:
        if label := releasing_label(self._view.labels):
            self._stock.release(label)
            if not self._settings.monitor_only:  # The record is the serving agent's.
                await self._mig.let_go()
        else:
            await self._stock.take(self._view.settings, self._view.runtime_version)
        self._registrar.update()

    async def _keep_mig(self) -> bool:
        """True if the cards must be read again at once."""
        stock, view = self._stock, self._view
        if not (stock.delivery and view.node and view.pods.in_sync):
            return False
        gpus = sorted((each.gpu for each in stock.inventory.values()), key=lambda gpu: gpu.index)
        switched = await self._mig.round(gpus, stock.delivery)
        self._registrar.update()
        return switched

    async def _keep_stock(self) -> None:
        """Each period, and at once when the Node changes."""
        changed, anything = self._view.subscribe(pods=False), self._view.subscribe()
        while True:
            changed.clear()
            anything.clear()
            await self._take_stock()
            await self._sample()
            if not await self._keep_mig():
                # The kubelet hears of no card before a round for MIG, and that needs the pods.
                event = changed if self._mig.informed or not self._stock.delivery else anything
                with suppress(TimeoutError):
                    await asyncio.wait_for(event.wait(), self._settings.period_seconds)

    async def _sample(self) -> None:
        """After each reading of the cards, since it tells only of the time since the last."""
        view = self._view
        if not (view.node and self._monitor.informed):
            return
        node_uid = view.node["metadata"]["uid"]
        gpus = [each.gpu for each in self._stock.inventory.values()]
        found = await asyncio.to_thread(
            self._sampler.sample, view.pods.items, gpus, self._lister.listing, time.monotonic()
        )
        self._reporter.offer(node_uid, found)

    async def _metrics(self, request: web.Request) -> web.Response:
        scrape = Scrape(
            self._settings.node_name,
            self._stock.inventory,
            self._lister.listing,
            dict(self._registrar.plugin.outcomes),
            time.time(),
            self._mig.held,
            self._view.pods.items,
        )
        text = await asyncio.to_thread(scrape.text)
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _healthy(self, request: web.Request) -> web.Response:
        late = time.monotonic() - self._monitor.last_round - self._settings.period_seconds
        return _probe("the feedback loop is stuck" if late > _STUCK_SECONDS else "")

    async def _ready(self, request: web.Request) -> web.Response:
        if not self._view.pods.in_sync:
            return _probe("the node's pods are not known")
        serving = self._settings.monitor_only or self._registrar.plugin.connected
        return _probe(
            self._registrar.problem or ("" if serving else "not registered with the kubelet")
        )


def _probe(problem: str) -> web.Response:
    return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")


async def run(settings: AgentSettings, reload: Callable[[], AgentSettings]) -> None:
    stop = asyncio.Event()
    alone = nullcontext() if settings.monitor_only else _alone(settings)
    async with alone, connect(settings.kubeconfig) as api:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        with closing(Agent(api, _driver(settings), settings, reload)) as agent:
            try:
                await agent.run(stop)
            except* (OSError, FormatError) as failures:
                # These name a remedy, which a group's traceback would bury.
                raise failures.exceptions[0] from None


@asynccontextmanager
async def _alone(settings: AgentSettings) -> AsyncIterator[None]:
    """When a node passes from one DaemonSet to the other, the new pod starts as the old drains."""
    settings.hook_dir.mkdir(parents=True, exist_ok=True)
    with (settings.hook_dir / "agent.lock").open("a") as lock:
        for tries in count():
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if not tries:
                log.info("Waiting for this node's other agent to end")
            await asyncio.sleep(0.1)
        yield


def _driver(settings: AgentSettings) -> Driver:
    if settings.simulated_cards:
        log.warning("The cards are simulated, from %s", settings.simulated_cards)
        return SimulatedDriver(settings.simulated_cards)
    # Half of the time is for a card, so that the others are reported within the whole.
    patience = settings.driver_timeout_seconds / 2
    return NvmlProcess(Host(settings.host_root), settings.driver_root, patience)
