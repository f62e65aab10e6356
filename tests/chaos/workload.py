"""Steady churn that keeps a small cluster nearly full, with a queue."""

import asyncio
from contextlib import suppress

from hami_operator.cluster.api import ClusterError, Conflict, path
from tests.chaos.arrivals import GUARDED, MEMORY, POOL, PRIORITIES, Arrivals

HOSTS = ((16, 0), (8, 2), (32, 0), (32, 2), (16, 0), (12, 0))
"""Each node's CPUs, and its units of the extended resource."""
CARDS = 4
QUOTA = {"memory": 64000, "cores": 350}
GUARDED_PODS = 7
"""What the budget wants available, which is about as many as there are."""
MOST_UNBOUND, MOST_REFUSED = 24, 6
IDLE_SECONDS = 0.1


class Workload:
    def __init__(self, lab, tenant, history, rng, rate):
        """The nodes and the budget are the lab's, and the quota is the tenant's."""
        self._lab, self._tenant, self._now, self._rng = lab, tenant, history.now, rng
        self._rate, self._arrivals = rate, Arrivals(lab, tenant.namespace, rng)
        self.created = 0
        self.moving = asyncio.Event()
        self.calls = set()
        self.preemptors = set()
        """Nobody gives up on these before the next rest, as that would excuse their evictions."""
        self._ending = set()
        self.nodes = [f"n{number}" for number in range(len(HOSTS))]

    async def prepare(self):
        for name, value in PRIORITIES.items():
            with suppress(Conflict):
                where = path("priorityclasses", group="scheduling.k8s.io/v1")
                await self._lab.api.post(where, {"metadata": {"name": name}, "value": value})
        for short in self.nodes:
            await self.add_node(short)
        await self._tenant.quota("team", **QUOTA)
        spec = {"minAvailable": GUARDED_PODS, "selector": {"matchLabels": GUARDED}}
        await self._lab.apply("PodDisruptionBudget", "poddisruptionbudgets", "b", spec, "policy/v1")

    def cards(self, short):
        return self._lab.cards(short, CARDS, memory=MEMORY, slots=6)

    async def add_node(self, short):
        """The first one runs HAMi's device plugin, and so needs the node lock."""
        number = self.nodes.index(short)
        cpu, fabric = HOSTS[number]
        host = {"cpu": str(cpu), "offers": {"fabric": fabric}, "lock_free": number > 0}
        await self._lab.node(short, self.cards(short), labels=POOL, **host)

    async def run(self):
        while True:
            await self.moving.wait()
            calls = len(self.calls)
            if self.moving.is_set() and calls < MOST_UNBOUND / 2:
                self._step()
            # Looking again and again at a queue that has not moved takes time from the operator.
            await asyncio.sleep(1 / self._rate if len(self.calls) > calls else IDLE_SECONDS)

    async def intrude(self):
        """A few demanding pods of higher priority, for a cluster in which nothing else moves."""
        arrivals = (self._arrivals.urgent() for _ in range(self._rng.randint(1, 3)))
        await asyncio.gather(*(self._create(body) for bodies in arrivals for body in bodies))

    def fullness(self):
        used = self._now.room(pod for pod in self._now.bound if pod.key not in self._ending).used
        loads = (max(memory / MEMORY, cores / 100) for memory, cores, _ in used.values())
        return sum(loads) / (len(HOSTS) * CARDS)

    def _step(self):
        pods = [pod for pod in self._now.pods.values() if POOL.items() <= set(pod.selector)]
        self._ending &= self._now.pods.keys()
        pods = [pod for pod in pods if pod.key not in self._ending and not pod.leaving]
        waiting = [pod for pod in pods if pod.waiting]
        running = [pod for pod in pods if pod.phase == "Running"]
        self.preemptors |= {pod.group or pod.uid for pod in waiting if pod.target}
        # A group takes one place in the queue.
        refused = {pod.group or pod.uid: pod for pod in waiting if pod.refused}
        for pod in pods:
            if not pod.live:
                self.end(pod, "force")
        crowded = (
            len(refused.keys() - self.preemptors) >= MOST_REFUSED or len(waiting) >= MOST_UNBOUND
        )
        if not crowded:
            for body in self._arrivals.ordinary():
                self._call(self._create(body))
        if running and self.fullness() > (0.78 if crowded and refused else 0.88):
            how = self._rng.choices(("delete", "force", "Succeeded", "Failed"), (2, 6, 1, 1))[0]
            self.end(self._rng.choice(running), how)
        elif crowded:
            self._give_up([pod for key, pod in refused.items() if key not in self.preemptors])

    def _give_up(self, oldest_first):
        """Never on a pod that fits: that would hide a lost wake-up."""
        if pod := next((pod for pod in oldest_first if not self._now.fits(pod)), None):
            for member in self._now.company(pod)[0]:
                self.end(member, "delete")

    def _call(self, work):
        self.calls.add(task := asyncio.create_task(work))
        task.add_done_callback(self.calls.discard)

    async def _create(self, body):
        with suppress(ClusterError):
            await self._lab.api.post(path("pods", body["metadata"]["namespace"]), body)
            self.created += 1

    def end(self, pod, how):
        lab = self._lab if pod.namespace == self._lab.namespace else self._tenant

        async def end(name):
            try:
                if how in ("delete", "force"):
                    await lab.delete(name, grace=30 if how == "delete" else 0)
                else:
                    await lab.set_phase(name, how)
                    await lab.delete(name)
            except ClusterError:
                self._ending.discard(pod.key)

        self._ending.add(pod.key)
        self._call(end(pod.key.partition("/")[2]))
