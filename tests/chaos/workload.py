"""Steady churn of mixed pods that keeps a small cluster nearly full, with a queue."""

import asyncio
import time
from contextlib import suppress

from hami_operator.cluster.api import ClusterError, Conflict, path
from hami_operator.formats import names
from hami_operator.sandbox.kubelet import STOP
from tests.bodies import container

NODES, CARDS, MEMORY = 6, 4, 16000
MOST_UNBOUND, MOST_REFUSED = 16, 4
PATIENCE_SECONDS = 4
PRIORITIES = {"chaos-low": 10, "chaos-middle": 20, "chaos-high": 30}
POOL = {"pool": "churn"}


class Workload:
    def __init__(self, lab, history, rng, rate):
        self._lab, self._now, self._rng, self._rate = lab, history.now, rng, rate
        self.created = 0
        self.moving = asyncio.Event()
        self.calls = set()
        self._born, self._ending, self._serial = {}, set(), 0
        self.nodes = [f"n{number}" for number in range(NODES)]

    async def prepare(self):
        for name, value in PRIORITIES.items():
            with suppress(Conflict):
                where = path("priorityclasses", group="scheduling.k8s.io/v1")
                await self._lab.api.post(where, {"metadata": {"name": name}, "value": value})
        for short in self.nodes:
            await self.add_node(short)

    def cards(self, short):
        return self._lab.cards(short, CARDS, memory=MEMORY, slots=6)

    async def add_node(self, short):
        """Every third one runs HAMi's device plugin, and so needs the node lock."""
        lock_free = self.nodes.index(short) % 3 != 0
        await self._lab.node(short, self.cards(short), labels=POOL, lock_free=lock_free)

    async def run(self):
        while True:
            await self.moving.wait()
            if len(self.calls) < MOST_UNBOUND / 2:
                self._step()
            await asyncio.sleep(1 / self._rate)

    def fullness(self):
        used = self._now.room(pod for pod in self._now.bound if pod.key not in self._ending).used
        loads = (max(memory / MEMORY, cores / 100) for memory, cores, _ in used.values())
        return sum(loads) / (NODES * CARDS)

    def _step(self):
        pods = [pod for pod in self._now.pods.values() if POOL.items() <= set(pod.selector)]
        self._ending &= self._now.pods.keys()
        self._born = {pod.key: self._born.get(pod.key) or time.monotonic() for pod in pods}
        pods = [pod for pod in pods if pod.key not in self._ending and not pod.leaving]
        waiting = [pod for pod in pods if pod.waiting]
        running = [pod for pod in pods if pod.phase == "Running"]
        refused = [pod for pod in waiting if pod.refused]
        for pod in pods:
            if not pod.live:
                self._end(pod, "force")
        crowded = len(refused) >= MOST_REFUSED
        if crowded:
            self._give_up(refused[0])
        elif len(waiting) < MOST_UNBOUND:
            for body in self._arrival():
                self._call(self._create(body))
        if running and self.fullness() > (0.8 if crowded else 0.92):
            how = self._rng.choices(("delete", "force", "Succeeded", "Failed"), (2, 6, 1, 1))[0]
            self._end(self._rng.choice(running), how)

    def _give_up(self, pod):
        """Never on a pod that fits: that would hide a lost wake-up."""
        if time.monotonic() - self._born[pod.key] > PATIENCE_SECONDS:
            company, needed = self._now.company(pod)
            if self._now.room().takes(company) < needed:
                for member in company:
                    self._end(member, "delete")

    def _arrival(self):
        rng = self._rng
        self._serial += 1
        name = f"p{self._serial}"

        def share(name="main", gpu=1):
            memory, cores = rng.randrange(1000, 8001, 500), rng.choice((5, 10, 20, 30, 50))
            return container(name, gpu=gpu, mem=memory, cores=cores)

        priority = rng.choices(list(PRIORITIES), (88, 8, 4))[0]
        options = {
            "annotations": {STOP: str(rng.choice((0, 0, 0, 0.3, 1)))},
            "spec": {"priorityClassName": priority, "nodeSelector": POOL},
        }
        weights = {"one": 72, "wide": 6, "pair": 7, "init": 6, "whole": 2, "plain": 2, "group": 5}
        members = [share()]
        match rng.choices(list(weights), list(weights.values()))[0]:
            case "wide":
                members = [share(gpu=2)]
            case "pair":
                members += [container("log"), share("side")]
            case "init":
                options["init"] = [share("setup")]
            case "whole":
                members = [container(gpu=1, mem=MEMORY, cores=100)]
            case "plain":
                members = [container(cpu="10m")]
                options["spec"]["schedulerName"] = names.SCHEDULER
            case "group":
                minimum = rng.randint(2, 3)
                options["labels"] = {names.GROUP_LABEL: name}
                options["annotations"][names.GROUP_MINIMUM] = str(minimum)
                size = minimum + rng.randint(0, 1)
                return [self._lab.body(f"{name}-{i}", *members, **options) for i in range(size)]
        return [self._lab.body(name, *members, **options)]

    def _call(self, work):
        self.calls.add(task := asyncio.create_task(work))
        task.add_done_callback(self.calls.discard)

    async def _create(self, body):
        with suppress(ClusterError):
            await self._lab.api.post(path("pods", self._lab.namespace), body)
            self.created += 1

    def _end(self, pod, how):
        async def end(name):
            try:
                if how in ("delete", "force"):
                    await self._lab.delete(name, grace=30 if how == "delete" else 0)
                else:
                    await self._lab.set_phase(name, how)
                    await self._lab.delete(name)
            except ClusterError:
                self._ending.discard(pod.key)

        self._ending.add(pod.key)
        self._call(end(pod.key.partition("/")[2]))
