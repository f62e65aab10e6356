"""A two-replica sandbox behind the proxy, with its history and a kubelet for the replicas."""

import asyncio
import signal
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
import yaml

from hami_operator.sandbox.cluster import Options, Sandbox
from hami_operator.sandbox.installation import MANIFESTS
from hami_operator.sandbox.probes import answers
from tests.chaos.history import API_FLAG, History
from tests.chaos.proxy import Proxy
from tests.lab import eventually

_OPERATOR, _SCHEDULER = next(
    each["spec"]["template"]["spec"]["containers"]
    for each in yaml.safe_load_all((MANIFESTS / "operator.yaml").read_text())
    if each["kind"] == "Deployment"
)


@asynccontextmanager
async def open_rig(directory, lease_seconds, watch_cache=False, **settings):
    """The API server's cache would hide a compaction from those who watch pods."""
    proxy, sandbox = Proxy(), Sandbox(directory)
    flags = [API_FLAG] if watch_cache else [API_FLAG, "--watch-cache-sizes=pods#0"]
    async with AsyncExitStack() as stack:

        async def detour(plane):
            url = await proxy.start(plane)
            stack.push_async_callback(proxy.close)
            return url

        await sandbox.up(Options(0, 2, settings, lease_seconds, flags, detour))
        stack.push_async_callback(sandbox.down)
        rig = Rig(sandbox, proxy, lease_seconds, settings.get("window_pods", 0))
        for work in (rig.history.record(), rig.tend()):
            rig.tasks.append(task := asyncio.create_task(work))
            stack.callback(task.cancel)
        yield rig


class Rig:
    def __init__(self, sandbox, proxy, lease_seconds, window):
        """A window of 0 stands for one that is never full."""
        self.window = window
        self.sandbox, self.proxy, self.lease_seconds = sandbox, proxy, lease_seconds
        self.processes, self.replicas = sandbox.processes, sandbox.state.replicas
        flags = dict(word.partition("=")[::2] for word in self.processes.command("etcd"))
        self.history = History(flags["--listen-client-urls"])
        self.tasks = []
        self.restarts = Counter()
        self._untended = set()

    def check_tasks(self):
        for task in self.tasks:
            if task.done():
                task.result()

    def tracebacks(self):
        """The operators that have logged one."""
        logs = (self.processes.log(replica.operator) for replica in self.replicas)
        return [log for log in logs if "Traceback" in log.read_text()]

    async def leader(self):
        return await eventually(self.sandbox.leader, "a leader", 90)

    async def whole(self):
        """Wait until both replicas are ready and one leads."""
        async with aiohttp.ClientSession() as session:

            async def probe():
                for replica in self.replicas:
                    fresh = b'hami_operator_cache_fresh{kind="pods"} 1'
                    if not (
                        self.processes.find(replica.scheduler)
                        and await answers(session, replica.url("readyz"))
                        and await answers(session, replica.url("metrics"), fresh)
                    ):
                        await asyncio.sleep(0.2)
                        return False
                return True

            await eventually(probe, "both replicas to be ready", 90)
        return await self.leader()

    # The kubelet's part.

    async def tend(self):
        """Restart containers that have ended, and end those that fail their liveness probes."""
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(
                *(
                    work
                    for replica in self.replicas
                    for name, spec in (
                        (replica.operator, _OPERATOR),
                        (replica.scheduler, _SCHEDULER),
                    )
                    for work in (self._restart(name), self._probe(session, replica, name, spec))
                )
            )

    async def _restart(self, name):
        while True:
            await asyncio.sleep(0.5)
            if name not in self._untended and not self.processes.find(name):
                self.restarts[name] += 1
                self.processes.start(name)

    async def _probe(self, session, replica, name, container):
        probe, failures, started = container["livenessProbe"], 0, None
        while True:
            due = time.monotonic() + probe["periodSeconds"]
            process = self.processes.find(name)
            if await answers(session, replica.url("healthz")):
                failures, started = 0, process
            elif process and process == started and name not in self._untended:
                failures += 1
                if failures == probe["failureThreshold"]:
                    self.processes.send(name, signal.SIGTERM)
            await asyncio.sleep(due - time.monotonic())

    @asynccontextmanager
    async def _left_alone(self, names):
        self._untended |= set(names)
        try:
            yield
        finally:
            self._untended -= set(names)

    # What can happen to a replica.

    @asynccontextmanager
    async def killed(self, *names):
        """As when their machine fails: nothing restarts them before the block ends."""
        async with self._left_alone(names):
            await self.processes.stop(*names)
            yield

    @asynccontextmanager
    async def paused(self, *names):
        for name in names:
            self.processes.send(name, signal.SIGSTOP)
        try:
            yield
        finally:
            for name in names:
                self.processes.send(name, signal.SIGCONT)

    @asynccontextmanager
    async def terminated(self, replica, operator=True):
        """The pod is deleted. The block starts once its kube-scheduler has ended."""

        async def stop_operator():
            await asyncio.sleep(_OPERATOR["lifecycle"]["preStop"]["sleep"]["seconds"])
            await self.processes.stop(replica.operator, number=signal.SIGTERM)

        async with self._left_alone([replica.operator, replica.scheduler]):
            stopping = asyncio.create_task(stop_operator() if operator else asyncio.sleep(0))
            await self.processes.stop(replica.scheduler, number=signal.SIGTERM)
            try:
                yield
            finally:
                await stopping

    @asynccontextmanager
    async def api_server_away(self):
        await self.processes.stop("kube-apiserver")
        try:
            yield
        finally:
            self.processes.start("kube-apiserver")
            await self.sandbox.plane.until_ready()
