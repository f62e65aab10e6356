"""Offers a trace's pods to a policy one at a time, and checks every answer."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from hami_operator.model.books import Snapshot
from hami_operator.model.cards import WHOLE
from hami_operator.model.pods import Pod
from hami_operator.model.requests import NodePolicy, Policy
from hami_operator.placement.table import Array
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.scheduler import Scheduler
from hami_operator.simulator import baselines
from hami_operator.simulator.cluster import Cluster, Spot
from hami_operator.simulator.traces import Trace, TracePod

BASELINES = ("best-fit", "fgd")
POLICIES = (*map(str, NodePolicy), *BASELINES)


class ProtocolError(Exception):
    """A policy overfilled a node, or refused a pod that fits."""


class Contender(Protocol):
    def choose(self, position: int, pod: TracePod) -> Spot | None: ...

    def record(self, position: int, spot: Spot, present: bool) -> None:
        """A pod has come or gone, whoever placed it. The cluster already shows that."""


class Outcome(NamedTuple):
    """The arrays hold a part of the capacity after each arrival."""

    spots: list[Spot | None]
    load: Array
    allocation: Array
    core_allocation: Array
    seconds: float
    """Of CPU."""

    def allocation_at(self, percent: int) -> float | None:
        """The mean over the arrivals whose load rounds to this. None if there were none."""
        near = np.rint(100 * self.load) == percent
        return float(self.allocation[near].mean()) if near.any() else None


def replay(
    trace: Trace,
    policy: str | Policy,
    spread_gpuless: bool = False,
    progress: Callable[[int], None] = lambda done: None,
    sample: int | None = None,
) -> Outcome:
    """`policy` is one of `POLICIES`, or the operator's policy in full.

    With `sample`, the operator is offered so many nodes at a time, as kube-scheduler offers them.
    """
    started, cluster = time.process_time(), Cluster(trace)
    scheduler = _scheduler(policy, cluster, trace, sample)
    spots: list[Spot | None] = []
    leaving: dict[int, list[tuple[int, Spot]]] = defaultdict(list)
    changes = np.zeros((len(trace.pods), 2))

    def move(position: int, spot: Spot, sign: int, now: int) -> None:
        pod = trace.pods[position]
        cluster.charge(pod, spot, sign)
        scheduler.record(position, spot, present=sign > 0)
        changes[now] += sign * pod.demand, sign * pod.gpus * pod.cores

    for position, pod in enumerate(trace.pods):
        for earlier, vacated in leaving.pop(position, ()):
            move(earlier, vacated, -1, position)
        if spread_gpuless and not pod.gpus:
            spot = baselines.kube_scheduler(cluster, pod)
        else:
            spot = scheduler.choose(position, pod)
        _check(cluster, pod, spot)
        spots.append(spot)
        if spot:
            move(position, spot, 1, position)
            if pod.stay:
                leaving[position + pod.stay].append((position, spot))
        progress(position + 1)

    load = np.cumsum([pod.demand for pod in trace.pods]) / trace.capacity
    cores = WHOLE * sum(node.gpus for node in trace.nodes)
    allocation, core_allocation = (changes.cumsum(0) / (trace.capacity, cores)).T
    return Outcome(spots, load, allocation, core_allocation, time.process_time() - started)


def _check(cluster: Cluster, pod: TracePod, spot: Spot | None) -> None:
    if spot is None and cluster.fitting(pod).any():
        raise ProtocolError(f"{pod.name} was refused although it fits")
    if spot is not None and not cluster.holds(pod, spot):
        raise ProtocolError(f"{pod.name} was placed where it does not fit")


def _scheduler(
    policy: str | Policy, cluster: Cluster, trace: Trace, sample: int | None
) -> Contender:
    if policy == "fgd":
        return baselines.FragmentationGradientDescent(cluster, trace)
    if policy == "best-fit":
        return baselines.BestFit(cluster)
    if isinstance(policy, str):
        policy = Policy(NodePolicy(policy))
    return _Operator(cluster, trace, policy, sample)


class _Operator:
    """The operator's own scheduler, called as the extender calls it."""

    def __init__(self, cluster: Cluster, trace: Trace, policy: Policy, sample: int | None) -> None:
        nodes = trace.model_nodes()
        self._cluster, self._pods = cluster, trace.model_pods(policy)
        self._ledger = Ledger(Snapshot.of(nodes))
        self._core = Scheduler(self._ledger, Planner())
        self._names = np.array([node.name for node in nodes], object)
        self._positions = {node.name: position for position, node in enumerate(nodes)}
        self._indices = {card.uuid: card.index for node in nodes for card in node.cards}
        self._chosen: dict[int, Pod] = {}
        self._sample, self._next = sample, 0

    def choose(self, position: int, pod: TracePod) -> Spot | None:
        arrival = self._pods[position]
        self._core.planner.placer.learn(arrival)
        if not self._core.filter(replace(arrival, sampled=False), self._offer(pod), now=0).nodes:
            self._ledger.lose_pod(arrival.uid)  # In a trace, nobody waits.
            return None
        found = self._ledger.books.charges[arrival.uid]
        self._chosen[position] = replace(arrival, node=found.node, allocation=found.allocation)
        gpus = (self._indices[share.card] for grant in found.allocation for share in grant.shares)
        return Spot(self._positions[found.node], tuple(sorted(gpus)))

    def _offer(self, pod: TracePod) -> list[str]:
        """A sample begins where the last one ended. If it has no room, all nodes are searched."""
        hosts = self._cluster.hosts(pod).nonzero()[0]
        if self._sample and len(hosts) > self._sample:
            some = np.roll(hosts, -hosts.searchsorted(self._next))[: self._sample]
            self._next = some[-1] + 1
            hosts = some if self._cluster.fitting(pod)[some].any() else hosts
        names: list[str] = self._names[hosts].tolist()
        return names

    def record(self, position: int, spot: Spot, present: bool) -> None:
        pod = self._pods[position]
        if present:
            bound = self._chosen.pop(position, None) or replace(pod, node=self._names[spot.node])
            self._ledger.see_pod(bound)
        else:
            self._ledger.lose_pod(pod.uid)
