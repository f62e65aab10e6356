"""Steady churn that keeps a small cluster nearly full, with a queue."""

import asyncio
from collections import Counter
from contextlib import suppress
from math import inf

from hami_operator.cluster.api import ClusterError, Conflict, path
from hami_operator.sandbox.reporter import IDLE
from tests.chaos import services
from tests.chaos.arrivals import DEMAND, GUARDED, IDLENESS, OTHER_FLEETS, PRIORITIES, Arrivals
from tests.chaos.fleet import FLEET, HOSTS, POOL, SHARED, Fleets
from tests.chaos.objects import pods_in
from tests.chaos.vendors import ASCEND, CAMBRICON, NAMES
from tests.chaos.yard import Yard

QUOTA = {
    NAMES[""].memory: 64000,
    NAMES[""].cores: 350,
    NAMES[ASCEND].memory: 16000,
    NAMES[CAMBRICON].memory: 70,
    NAMES[CAMBRICON].cores: 80,
}
QUOTA_OF_CARDS = {NAMES[""].count: 10, NAMES[ASCEND].count: 4, NAMES[CAMBRICON].count: 4}
QUEUES = {
    "parent": ({"guaranteed": 6, "limit": 9}, {"guaranteed": 1, "limit": 2}, {}),
    "greedy": ({"guaranteed": 2, "limit": 7.5}, {"guaranteed": 0.25, "limit": 1.5}, {"weight": 2}),
    "modest": ({"guaranteed": 3.5}, {"guaranteed": 0.75}, {}),
    "rival": ({"guaranteed": 4, "limit": 6}, {"guaranteed": 0.75, "limit": 1}, {"weight": 3}),
    "tenant": ({"guaranteed": 1}, {"guaranteed": 0.25}, {}),
}
"""For NVIDIA, and for each other vendor. The guarantees can be honoured while a node is away."""
FULL, FULL_WITH_A_QUEUE, SMALL_FLEETS_LESS = 0.88, 0.78, 0.08
"""Pods are ended in a fleet that is fuller than this."""
CHILDREN = ("greedy", "modest")
GUARDED_PODS = 3
"""What each budget wants available, which is about as many as there are."""
MOST_UNBOUND, MOST_REFUSED = 24, 6
IDLE_SECONDS = 0.1
STIR_CHANCE = 0.02
"""In each step, that a pod with `hami.io/idle-after` falls idle or wakes."""


def _entries(queue):
    nvidia, others, _ = QUEUES[queue]
    return nvidia | {"model": "NVIDIA"}, others


class Workload:
    def __init__(self, lab, history, rng, rate):
        self._lab, self._now, self._rng = lab, history.now, rng
        self._rate, self._arrivals = rate, Arrivals(lab, rng)
        self._labs, self._bodies = {lab.namespace: lab}, {}
        self.created = 0
        self.moving = asyncio.Event()
        self.calls = set()
        self.preemptors = set()
        """Nobody gives up on these before the next rest, as that would excuse their evictions."""
        self._ending = set()
        self.fleets = Fleets(lab)

    async def prepare(self):
        for name, value in PRIORITIES.items():
            with suppress(Conflict):
                where = path("priorityclasses", group="scheduling.k8s.io/v1")
                await self._lab.api.post(where, {"metadata": {"name": name}, "value": value})
        for short in HOSTS:
            await self.fleets.add(short)
        teams = {name: await self._lab.team(name) for name in DEMAND if name}
        self._labs |= {team.namespace: team for team in teams.values()}
        parent = f"{self._lab.namespace}-parent"
        await self._lab.queue(*_entries("parent"), name=parent, namespaces=[])
        for name, team in teams.items():
            spec = QUEUES[name][2] | ({"parent": parent} if name in CHILDREN else {})
            await team.queue(*_entries(name), **spec)
        for name, limits in (("rival", QUOTA_OF_CARDS), ("tenant", QUOTA)):
            hard = {f"limits.{key}": str(amount) for key, amount in limits.items()}
            await teams[name].apply("ResourceQuota", "resourcequotas", "team", {"hard": hard})
        spec = {"minAvailable": GUARDED_PODS, "selector": {"matchLabels": GUARDED}}
        for lab in (self._lab, teams["greedy"]):
            await lab.apply("PodDisruptionBudget", "poddisruptionbudgets", "b", spec, "policy/v1")
        await services.start(teams | {"": self._lab})
        yard = await self._lab.team("yard")
        self._labs[yard.namespace] = yard
        self._yard = Yard(yard, self._now, self._rng)
        await self._yard.prepare()

    async def dismiss(self):
        for lab in self._labs.values():
            await services.stop(lab)

    async def run(self):
        await asyncio.gather(self._churn(), self._tend_the_yard())

    async def _tend_the_yard(self):
        while True:
            await self.moving.wait()
            if self.moving.is_set():
                await self._call(self._yard.step())
            await asyncio.sleep(2 * IDLE_SECONDS)

    async def _churn(self):
        while True:
            await self.moving.wait()
            calls = len(self.calls)
            if self.moving.is_set() and calls < MOST_UNBOUND / 2:
                self._step()
            # Looking again and again at a queue that has not moved takes time from the operator.
            await asyncio.sleep(1 / self._rate if len(self.calls) > calls else IDLE_SECONDS)

    async def intrude(self):
        """A few demanding pods that may evict others, for a cluster in which nothing else moves."""
        self._bodies = {key: body for key, body in self._bodies.items() if key in self._now.pods}
        arrivals = [self._arrivals.urgent() for _ in range(self._rng.randint(1, 3))]
        arrivals.append(self._arrivals.reclaimer())
        for draw in (self._arrivals.urgent, self._arrivals.reclaimer):
            arrivals.append(draw(self._rng.choice(OTHER_FLEETS)))
        await asyncio.gather(*(self._create(body) for bodies in arrivals for body in bodies))

    async def resubmit(self, changes):
        """Replace the pods that were evicted, as their controllers would. Returns how many."""
        victims = {pod.key for pod in pods_in(changes) if pod.evicted and not pod.group}
        bodies = [self._bodies.pop(key) for key in sorted(victims & self._bodies.keys())]
        for body in bodies:
            body["metadata"]["name"] += "-again"
        return len(await asyncio.gather(*map(self._create, bodies)))

    def fullness(self):
        return self._loads()[SHARED]

    def _loads(self):
        """By fleet. A node that is away counts as empty."""
        used = self._now.room(pod for pod in self._pods() if pod.node and pod.live).used
        loads, sizes = Counter(), Counter()
        for short, host in HOSTS.items():
            sizes[host.fleet] += host.cards
            node = self._now.ever.get(self._lab.node_name(short))
            for card, (memory, cores, _) in node.cards.items() if node else ():
                loads[host.fleet] += max(used[card][0] / memory, used[card][1] / cores)
        return {fleet: loads[fleet] / size for fleet, size in sizes.items()}

    def _pods(self):
        pods = (pod for pod in self._now.pods.values() if POOL.items() <= set(pod.selector))
        return [pod for pod in pods if pod.uid not in self._ending]

    def _step(self):
        self._ending &= {pod.uid for pod in self._now.pods.values()}
        pods = [pod for pod in self._pods() if not pod.leaving]
        waiting = [pod for pod in pods if pod.waiting]
        running = [pod for pod in pods if pod.phase == "Running"]
        self.preemptors |= {pod.party for pod in waiting if pod.target and not pod.patient}
        # A group takes one place in the queue. A controller's pod would only come back.
        refused = {p.party: p for p in waiting if p.refused and not (p.patient or p.owner)}
        sleepy = [pod for pod in running if pod.idle_after < inf]
        if sleepy and self._rng.random() < STIR_CHANCE:
            self._call(self._stir(self._rng.choice(sleepy)))
        for pod in pods:
            if not pod.live:
                self.end(pod, "force")
        crowded = (
            len(refused.keys() - self.preemptors) >= MOST_REFUSED or len(waiting) >= MOST_UNBOUND
        )
        if not crowded:
            for body in self._arrivals.ordinary():
                self._call(self._create(body))
        most = FULL_WITH_A_QUEUE if crowded and refused else FULL
        loads = self._loads().items()
        full = [f for f, load in loads if load > most - SMALL_FLEETS_LESS * (f != SHARED)]
        if spare := [pod for pod in running if self._now.ever[pod.node].labels[FLEET] in full]:
            how = self._rng.choices(("delete", "force", "Succeeded", "Failed"), (2, 6, 1, 1))[0]
            self.end(self._rng.choice(spare), how)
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
        return task

    async def _stir(self, pod):
        change = {"metadata": {"annotations": {IDLE: self._rng.choice(IDLENESS)}}}
        with suppress(ClusterError):
            await self._lab.api.patch(path("pods", *pod.key.split("/")), change)

    async def _create(self, body):
        metadata = body["metadata"]
        self._bodies[f"{metadata['namespace']}/{metadata['name']}"] = body
        with suppress(ClusterError):
            await self._lab.api.post(path("pods", metadata["namespace"]), body)
            self.created += 1

    def end(self, pod, how):
        lab = self._labs[pod.namespace]

        async def end(name):
            try:
                if how in ("delete", "force"):
                    await lab.delete(name, grace=30 if how == "delete" else 0)
                else:
                    await lab.set_phase(name, how)
                    await lab.delete(name)
            except ClusterError:
                self._ending.discard(pod.uid)

        self._ending.add(pod.uid)
        self._call(end(pod.key.partition("/")[2]))
