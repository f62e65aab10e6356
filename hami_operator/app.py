"""The operator process: its parts, wired together."""

import asyncio
import gc
import logging
import signal
import socket
import time
from contextlib import AsyncExitStack

from aiohttp import web

from hami_operator import __version__
from hami_operator.admission.certificate import CertificateKeeper
from hami_operator.admission.gating import Door
from hami_operator.admission.rules import RuleKeeper
from hami_operator.admission.webhook import Webhook
from hami_operator.cache.device_cache import DeviceCache
from hami_operator.cluster.api import Api, ClusterError, connect
from hami_operator.cluster.leadership import Leadership
from hami_operator.extender import simulation
from hami_operator.extender.verbs import Extender
from hami_operator.formats.queues import Stored
from hami_operator.handlers import kinds
from hami_operator.handlers.feed import Feed
from hami_operator.handlers.watching import run_kopf
from hami_operator.instruments import Instruments
from hami_operator.metrics.endpoint import MetricsEndpoint
from hami_operator.model.pods import Pod
from hami_operator.reconciler.leading import Leader
from hami_operator.reconciler.term import Parts
from hami_operator.scheduling.planner import Planner
from hami_operator.serving import listening
from hami_operator.settings import OperatorSettings

log = logging.getLogger(__name__)

DEAF_SECONDS = 60
"""A watch that is silent for this long, while the API server answers, will not recover."""


async def run(settings: OperatorSettings) -> None:
    async with connect(settings.kubeconfig) as api:
        await Operator(api, settings).run()


class Operator:
    def __init__(self, api: Api, settings: OperatorSettings) -> None:
        cache, instruments, planner = DeviceCache(), Instruments(), Planner()
        defaults, statuses = settings.defaults, dict[str, Stored]()
        self._kinds = (
            kinds.Pods(defaults, self._arrived),
            kinds.Nodes(defaults),
            kinds.Quotas(defaults),
            kinds.LimitRanges(defaults),
            kinds.Budgets(defaults),
            kinds.Namespaces(defaults),
            kinds.Slices(defaults),
            kinds.Queues(defaults, statuses),
            kinds.Reports(defaults),
        )
        leadership = Leadership(api, settings.namespace, settings.identity or socket.gethostname())
        # A write that has waited out throttling must not go out in another term, or in none.
        leader_api = api.under(lambda: leadership.term)
        self._parts = Parts(
            leader_api, cache, planner, leadership, {}, settings, instruments, statuses
        )
        self._api = api
        self._leader = Leader(self._parts)
        self._certificate = CertificateKeeper(api, settings)
        self._rules = RuleKeeper(api, defaults)
        self._door = Door(settings)

    def _arrived(self, pod: Pod) -> None:
        self._parts.planner.placer.learn(pod)
        self._door.see(pod)

    async def run(self) -> None:
        parts = self._parts
        feeds, undefined = list[Feed](), list[Feed]()
        for kind in self._kinds:
            if (version := await kind.discover(self._api)) or kind.custom:
                feed = Feed(kind, version or kind.versions[0], parts.cache, parts.instruments)
                (feeds if version else undefined).append(feed)
                parts.watches[kind.plural] = feed.watch
        # The books are many small objects without cycles, which the collector would walk in vain.
        # So it walks all of them rarely, and the young ones a few at a time to keep stalls short.
        gc.freeze()
        gc.set_threshold(25_000, 0, 800)
        kopf_ready, kopf_stop, stop = asyncio.Event(), asyncio.Event(), asyncio.Event()
        async with AsyncExitStack() as servers:
            await self._listen(servers)
            loops = (
                parts.leadership.follow(),
                self._leader.run(),
                self._certificate.run(),
                self._rules.run(lambda: parts.leadership.term),
                self._audit(),
                parts.instruments.measure_lag(),
                # Kopf would never notice a kind that is defined after its start.
                *(feed.watch.run(self._api, feed.load, feed.take) for feed in undefined),
            )
            tasks = [asyncio.create_task(loop) for loop in loops]
            kopf = asyncio.create_task(run_kopf(self._api, feeds, kopf_ready, kopf_stop))
            signalled = asyncio.create_task(_signalled(kopf_ready, stop))
            log.info("hami-operator %s has started", __version__)
            done, _ = await asyncio.wait([kopf, signalled, *tasks], return_when="FIRST_COMPLETED")
            for task in (signalled, *tasks):
                task.cancel()
            await asyncio.wait([signalled, *tasks])
        kopf_stop.set()
        await kopf
        for task in done:
            task.result()
        if not stop.is_set():
            raise ClusterError("the watches have ended")

    async def _listen(self, servers: AsyncExitStack) -> None:
        parts, settings = self._parts, self._parts.settings
        address, metrics = settings.listen_address, MetricsEndpoint(parts, self._leader)
        probes = {"GET /healthz": self._healthz, "GET /readyz": self._readyz}
        admission = Webhook(settings, parts.cache, parts.instruments, self._door)
        webhook = {"POST /webhook": admission.review}
        autoscaler = simulation.routes(settings.defaults, parts.cache.snapshot)
        for server in (
            listening(address, settings.metrics_port, {"GET /metrics": metrics.scrape, **probes}),
            listening(address, settings.webhook_port, webhook, self._certificate.tls),
            listening(address, settings.autoscaler_port, autoscaler, None, simulation.MOST_BYTES),
            # Whoever reaches this one can bind pods.
            listening("127.0.0.1", settings.extender_port, Extender(parts, self._leader).routes),
        ):
            await servers.enter_async_context(server)

    async def _audit(self) -> None:
        while True:
            await asyncio.sleep(self._parts.settings.audit_seconds)
            for watch in self._parts.watches.values():
                await watch.relist()

    async def _healthz(self, _: web.Request) -> web.Response:
        since = self._parts.leadership.reachable_since
        if since and time.monotonic() - since > DEAF_SECONDS:
            for kind, watch in self._parts.watches.items():
                if watch.silence > DEAF_SECONDS:
                    raise web.HTTPServiceUnavailable(text=f"the watch on {kind} is dead")
        return web.Response(text="ok")

    async def _readyz(self, _: web.Request) -> web.Response:
        if not all(watch.loaded for watch in self._parts.watches.values()):
            raise web.HTTPServiceUnavailable(text="the books are still loading")
        if not self._certificate.serving:
            raise web.HTTPServiceUnavailable(text="the webhook has no certificate yet")
        return web.Response(text="ok")


async def _signalled(kopf_ready: asyncio.Event, stop: asyncio.Event) -> None:
    await kopf_ready.wait()  # Kopf has put in its own handlers by then.
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await stop.wait()
