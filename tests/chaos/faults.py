"""The faults of a run. Each returns when it has been lifted."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress

from hami_operator.cluster.api import ClusterError, path
from tests.chaos import proxy
from tests.chaos.fleet import HOSTS, LOCKED
from tests.lab import eventually

KINDS = (
    *("kill", "terminate", "pause", "crash", "restart_api_server", "compact", "cut_watches"),
    *("hang_watches", "lag_watches", "lose_bindings", "delay_bindings", "slow_node"),
    *("expire_watches", "refuse_token", "remove_card", "remove_node"),
)
CANARY = {"pool": "canary"}


class Faults:
    def __init__(self, rig, lab, workload, rng, seconds):
        self._rig, self._proxy, self._lab = rig, rig.proxy, lab
        self._workload, self._rng, self._seconds = workload, rng, seconds
        self.resumed = defaultdict(list)
        """Seconds from each signal until a pod that was created after it was bound."""
        self.survivor = rig.replicas[0]
        """Its operator is never ended, so that its memory shows the whole run."""
        self._canaries = 0

    async def prepare(self):
        await self._lab.node("canary", labels=CANARY, lock_free=True)

    async def schedules(self):
        """Wait until a new pod has been bound, on a node that is kept free for that."""
        self._canaries += 1
        name, pods = f"canary-{self._canaries}", self._rig.history.now.pods
        key = f"{self._lab.namespace}/{name}"

        async def bound():
            if key not in pods:
                with suppress(ClusterError):
                    await self._lab.create(name, mem=1, spec={"nodeSelector": CANARY})
            return key in pods and pods[key].node

        await eventually(bound, "scheduling to resume", 90)
        when = time.monotonic()
        await self._lab.delete(name)
        return when

    async def _a_while(self):
        await asyncio.sleep(self._seconds * self._rng.uniform(0.5, 1.5))

    async def _fail_over(self, kind, blow):
        """The old leader's last Bindings reach the API server after the new one has begun."""
        with self._proxy.applying(proxy.Parking(), proxy.BINDINGS) as parking:
            await asyncio.sleep(0.4)
        started = time.monotonic()
        async with blow:
            self.resumed[kind].append(await self.schedules() - started)
            await asyncio.sleep(0.3)
        await parking.deliver()

    async def kill(self):
        leader = await self._rig.leader()
        names = [leader.scheduler] + [leader.operator] * (leader != self.survivor)
        await self._fail_over("kill", self._rig.killed(*names))

    async def terminate(self):
        leader = await self._rig.leader()
        await self._fail_over("terminate", self._rig.terminated(leader, leader != self.survivor))

    async def pause(self):
        leader = await self._rig.leader()
        await self._fail_over("pause", self._rig.paused(leader.operator, leader.scheduler))

    async def crash(self):
        """The leader's operator alone dies, and is restarted under its kube-scheduler."""
        if (leader := await self._rig.leader()) == self.survivor:
            await self.terminate()
            leader = await self._rig.whole()
        started = time.monotonic()
        async with self._rig.killed(leader.operator):
            self._rig.processes.start(leader.operator)
        self.resumed["crash"].append(await self.schedules() - started)

    async def restart_api_server(self):
        async with self._rig.api_server_away():
            await self._a_while()

    async def compact(self):
        with self._proxy.events(held=True):
            await self._a_while()
            await self._rig.history.compact()
            self._proxy.cut_watches(cleanly=True)

    async def cut_watches(self):
        for _ in range(3):
            with self._proxy.events(held=True):
                await asyncio.sleep(self._seconds / 4)
                self._proxy.cut_watches()
            await asyncio.sleep(self._seconds / 8)

    async def expire_watches(self):
        """Events are lost and only a list makes up for them, even behind the API server's cache."""
        with self._proxy.events(held=True):
            await asyncio.sleep(self._seconds / 2)
            with self._proxy.applying(proxy.refuse(410), "WATCH "):
                self._proxy.cut_watches()
                await asyncio.sleep(self._seconds / 4)

    async def hang_watches(self):
        """It is lifted when the operators notice."""
        self._proxy.hang_watches()
        await self.schedules()

        async def noticed():
            await asyncio.sleep(0.5)
            return not self._proxy.hanging

        await eventually(noticed, "the operators to drop their silent watches")

    async def lag_watches(self):
        with self._proxy.events(lag=self._rng.uniform(0.2, 1), twice=True):
            await self._a_while()

    async def lose_bindings(self):
        late = proxy.Parking(hang_up=True)
        ways = (proxy.lose_request, proxy.lose_reply, proxy.refuse(500), proxy.refuse(429), late)
        with self._proxy.applying(lambda send: self._rng.choice(ways)(send), proxy.BINDINGS):
            for _ in range(4):
                await asyncio.sleep(self._seconds / 4)
                await late.deliver()
        await late.deliver()

    async def delay_bindings(self):
        def slowly(send):
            return proxy.delay(self._rng.random(), self._rng.random())(send)

        with self._proxy.applying(slowly, proxy.BINDINGS):
            await self._a_while()

    async def slow_node(self):
        node = self._lab.node_name(self._rng.choice(LOCKED))
        with self._proxy.applying(proxy.delay(self._seconds), f"PATCH .*/nodes/{node}$"):
            await self._a_while()

    async def refuse_token(self):
        with self._proxy.applying(proxy.refuse(401), ""):
            self._proxy.cut_watches()
            await self._a_while()

    async def remove_card(self):
        short = self._rng.choice(list(HOSTS))
        await self._workload.fleets.register(short, fewer=1)
        await self._a_while()
        await self._workload.fleets.register(short, fewer=0)

    async def remove_node(self):
        """It comes back under the same name, with or without its pods."""
        short = self._rng.choice(list(HOSTS))
        node = self._lab.node_name(short)
        await self._lab.api.delete(path("nodes", name=node))
        await self._a_while()
        if self._rng.random() < 0.5:
            for pod in self._rig.history.now.bound:
                if pod.node == node:
                    self._workload.end(pod, "force")
        await self._workload.fleets.add(short)
