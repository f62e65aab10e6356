"""One run: faults under churn, with rests at which the books are compared with the truth."""

import asyncio
import random
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

import aiohttp

from tests.chaos.checker import check_rest, review
from tests.chaos.faults import KINDS, Faults
from tests.chaos.objects import BY_SCHEDULER, Finding, pods_in
from tests.chaos.room import Cluster, instances
from tests.chaos.vendors import ASCEND, CAMBRICON
from tests.chaos.workload import Workload
from tests.lab import eventually, open_lab, scrape, total

FAULTS_PER_REST = 5
REST_SECONDS = 45
"""How long the operator gets to put everything right, once nothing else moves."""
STILL_SECONDS = 0.6
"""A rest ends when all has been right for this long, and no object has changed."""
_VITALS = ("process_resident_memory_bytes", "hami_operator_tasks", "hami_operator_leader")
_BOOKS = ("hami_gpu_", "hami_operator_holds", "hami_operator_claims", "hami_operator_waiting_pods")
_BY_CARD = (
    ("hami_gpu_memory_allocated_bytes", 2**20),
    ("hami_gpu_core_allocated_ratio", 1),
    ("hami_gpu_shared_count", 1),
)


class Vitals(NamedTuple):
    created: int
    fullness: float
    mebibytes: float
    tasks: float
    """Less those of the callers."""
    callers: int
    leading: bool


@dataclass
class Outcome:
    findings: list = field(default_factory=list)
    faults: Counter = field(default_factory=Counter)
    excused: Counter = field(default_factory=Counter)
    counts: dict = field(default_factory=dict)
    resumed: dict = field(default_factory=dict)
    rests: list = field(default_factory=list)
    """The seconds that each took to come right."""
    vitals: list = field(default_factory=list)

    def tenths(self, name):
        values = [getattr(each, name) for each in self.vitals]
        size = len(values) / 10
        return [median(values[int(i * size) : int((i + 1) * size) + 1]) for i in range(10)]

    def task_medians(self):
        """The median of the tasks in the first and last tenth of the time in each role.

        A leader has more. The fewest would not do: a broken watch has two tasks fewer.
        """
        for role, leading in (("standby", False), ("leader", True)):
            counts = [int(each.tasks) for each in self.vitals if each.leading == leading]
            if size := len(counts) // 10:
                yield role, median(counts[:size]), median(counts[-size:])


async def charged(rig):
    """The leader's metrics, and from them what it charges to each card."""
    samples = await scrape((await rig.leader()).url("metrics"), _BOOKS)
    cards = {each.labels["device_uuid"] for each in samples.get(_BY_CARD[0][0], ())}
    return samples, {
        card: tuple(int(total(samples, name, device_uuid=card) / unit) for name, unit in _BY_CARD)
        for card in cards
    }


async def unrest(rig):
    """All that is wrong, if the cluster is at rest."""
    samples, by_card = await charged(rig)
    cluster = rig.history.now
    findings = list(check_rest(cluster, by_card, rig.window))
    if unanswered := [pod.key for pod in cluster.waiting if not pod.refused]:
        findings.append(Finding("unanswered", f"no reason is given for {unanswered}"))
    drained = sum(pod.patient for pod in cluster.waiting)
    for name, most in (("holds", 0), ("claims", drained), ("waiting_pods", len(cluster.waiting))):
        if (count := total(samples, f"hami_operator_{name}")) > most:
            findings.append(Finding("leak", f"the operator has {count:.0f} {name}, not {most}"))
    return findings


class Run:
    def __init__(self, rig, seed, rate=20, fault_seconds=2, kinds=KINDS, say=lambda _: None):
        self._rig, self._seed, self._say = rig, seed, say
        self._rate, self._fault_seconds, self._kinds = rate, fault_seconds, kinds
        self._outcome, self._disturbances, self._calms = Outcome(), [], []

    @property
    def record(self):
        """The arguments with which `review` judges the run again."""
        return self._rig.history.changes, self._disturbances, self._calms

    async def run(self, pods, faults):
        """At least so many pods, and just so many faults, of all kinds in turn."""
        rig, outcome, start = self._rig, self._outcome, len(self._rig.history.changes)
        async with open_lab(rig.sandbox) as lab:
            workload = Workload(lab, rig.history, random.Random(self._seed), self._rate)
            injector = Faults(rig, lab, workload, random.Random(self._seed), self._fault_seconds)
            await workload.prepare()
            await injector.prepare()
            async with asyncio.TaskGroup() as group:
                chores = (workload.run(), self._take_vitals(workload, injector.survivor))
                tasks = [group.create_task(chore) for chore in chores]
                try:
                    await self._disturb(workload, injector, pods, faults)
                except AssertionError as error:
                    outcome.findings.append(Finding("stuck", str(error)))
                for task in tasks:
                    task.cancel()
            changes = rig.history.changes[start:]
            await workload.dismiss()
        findings, outcome.excused = review(changes, self._disturbances, self._calms)
        outcome.findings += findings
        outcome.findings += (Finding("crash", f"see {log}") for log in rig.tracebacks())
        outcome.resumed, outcome.counts = dict(injector.resumed), _counts(changes)
        return outcome

    def _order(self, faults):
        rng, kinds = random.Random(self._seed), self._kinds
        return [kind for _ in range(faults) for kind in rng.sample(kinds, len(kinds))][:faults]

    async def _disturb(self, workload, injector, pods, faults):
        for number, kind in enumerate(self._order(faults), 1):
            await self._churn(workload, pods * number // (faults + 1))
            started = time.monotonic()
            await getattr(injector, kind)()
            await self._rig.whole()
            self._disturbances.append((started, await injector.schedules()))
            self._outcome.faults[kind] += 1
            self._say(
                f"{number}: {kind}, {time.monotonic() - started:.1f} s, {workload.created} pods"
            )
            if number % FAULTS_PER_REST == 0 and number < faults:
                await self._rest(workload)
        await self._churn(workload, pods)
        await self._rest(workload)

    async def _churn(self, workload, until):
        workload.moving.set()
        while (created := workload.created) < until:

            async def more(created=created):
                self._rig.check_tasks()
                return workload.created > created

            await eventually(more, "the queue to move", 90)

    async def _rest(self, workload):
        """Preemption is tried in the middle of it, where no churn can help or excuse a plan."""
        workload.moving.clear()
        await asyncio.gather(*workload.calls)
        if await self._calm():
            start = len(self._rig.history.changes)
            await workload.intrude()
            if await self._calm() and await workload.resubmit(self._rig.history.changes[start:]):
                await self._calm()
        workload.preemptors.clear()

    async def _calm(self):
        history, started = self._rig.history, time.monotonic()
        still_since, revision = started, history.revision
        while True:
            findings, now = await unrest(self._rig), time.monotonic()
            if findings or history.revision != revision:
                still_since, revision = now, history.revision
            if now > still_since + STILL_SECONDS:
                self._calms.append(now)
                break
            if now > started + REST_SECONDS:
                findings = findings or [Finding("restless", "pods or nodes keep changing")]
                break
            await asyncio.sleep(0.2)
        self._rig.check_tasks()
        self._outcome.rests.append(now - started)
        self._outcome.findings += findings
        self._say(f"rest, {now - started:.1f} s {findings or ''}")
        return not findings

    async def _take_vitals(self, workload, replica):
        while True:
            await asyncio.sleep(2)
            with suppress(aiohttp.ClientError, TimeoutError):
                async with asyncio.timeout(2):
                    samples = await scrape(replica.url("metrics"), _VITALS)
                memory = total(samples, "process_resident_memory_bytes") / 2**20
                callers = self._callers(replica)
                tasks = total(samples, "hami_operator_tasks") - callers
                leading = bool(total(samples, "hami_operator_leader"))
                self._outcome.vitals.append(
                    Vitals(workload.created, workload.fullness(), memory, tasks, callers, leading)
                )

    def _callers(self, replica):
        """Each open connection to the operator is a task, and its caller decides when it ends."""
        sockets = self._rig.processes.find(replica.operator).net_connections("tcp")
        ports = {each.laddr.port for each in sockets if each.status == "LISTEN"}
        return sum(each.status == "ESTABLISHED" and each.laddr.port in ports for each in sockets)


def _idle_victims(changes):
    reports, victims = {}, {}
    for _, _, kind, key, value in changes:
        if kind == "reports":
            reports[key] = value.idle if value else {}
        elif kind == "pods" and value and value.evicted:
            seconds = reports.get(value.node, {}).get(value.uid, -1)
            victims.setdefault(value.uid, seconds >= value.idle_after)
    return {uid for uid, idle in victims.items() if idle}


def _sort(pod):
    return "MIG" if instances(pod.shares) else pod.vendor


def _counts(changes):
    pods, cluster = list(pods_in(changes)), Cluster()
    for change in changes:
        if change.kind == "queues":
            cluster.apply(change)
    path = cluster.queues_in_force.path
    askers = {uid: pod for pod in pods if not pod.patient for uid in pod.victims}
    loans = [pod for pod in pods if pod.evicted and pod.uid in askers and path(pod)]
    moved = {berth.victim for pod in pods for berth in pod.berths}
    idle = _idle_victims(changes) - moved
    loans = [pod for pod in loans if pod.uid not in moved | idle]
    drains = {pod.party for pod in pods if pod.patient}
    return {
        "revisions": len(changes),
        "pods": len({pod.uid for pod in pods}),
        "bound": len({pod.uid for pod in pods if pod.node}),
        "evicted": len({pod.uid for pod in pods if pod.evicted}),
        "of those by kube-scheduler": len({p.uid for p in pods if p.evicted == BY_SCHEDULER}),
        "reclaimed": len({p.uid for p in loans if path(askers[p.uid]) not in ((), path(p))}),
        "moved": len(moved & {pod.uid for pod in pods if pod.evicted}),
        "evicted as idle": len(idle),
        "replacements of those": len({pod.uid for pod in pods if pod.meek}),
        "drained for": len(drains),
        "of those bound": len(drains & {pod.party for pod in pods if pod.node}),
        "gated": len({pod.uid for pod in pods if pod.outside}),
        "rejected by a plugin": len({pod.uid for pod in pods if pod.rejection}),
        "groups bound": len({pod.group for pod in pods if pod.group and pod.node}),
        **{
            f"{what} on {sort}": len({p.uid for p in pods if _sort(p) == sort and getattr(p, sign)})
            for sort in ("MIG", ASCEND, CAMBRICON)
            for what, sign in (("bound", "node"), ("served", "received"), ("evicted", "evicted"))
        },
    }
