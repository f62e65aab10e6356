"""Published policies to compare with, and kube-scheduler's choice for a pod without a GPU."""

from collections import Counter

import numpy as np

from hami_operator.placement.table import Array
from hami_operator.simulator.cluster import Cluster, Spot
from hami_operator.simulator.traces import MILLI, Trace, TracePod

TYPICAL = 0.95
"""FGD's typical pods are the commonest shapes that cover this part of all pods."""


def kube_scheduler(cluster: Cluster, pod: TracePod) -> Spot | None:
    """The sum of its least-allocated and balanced-allocation scores."""
    nodes = cluster.hosts(pod).nonzero()[0]
    if not len(nodes):
        return None
    free = cluster.host[:, nodes] - [[pod.cpu], [pod.ram]]
    capacity = np.maximum(1, cluster.host_capacity[:, nodes])
    cpu, ram = free / capacity
    score = (100 * free // capacity).sum(0) // 2 + np.floor(100 - 50 * abs(cpu - ram))
    return Spot(int(nodes[score.argmax()]), ())


class BestFit:
    """The node with the least CPU and GPU left, on the scale of 128 cores and 8 GPUs."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def choose(self, position: int, pod: TracePod) -> Spot | None:
        cluster = self._cluster
        nodes = cluster.fitting(pod).nonzero()[0]
        if not len(nodes):
            return None
        cpu, gpu = cluster.cpu[nodes] - pod.cpu, cluster.milli.sum(0)[nodes] - pod.demand
        node = int(nodes[np.floor(100 * (1 - cpu / 256_000 - gpu / 16_000)).argmax()])
        roomy = cluster.gpus_with_room(pod)[:, node].nonzero()[0].tolist()
        roomy.sort(key=lambda gpu: cluster.milli[gpu, node])
        return Spot(node, tuple(roomy[: pod.gpus]))

    def record(self, position: int, spot: Spot, present: bool) -> None:
        """It keeps nothing but the cluster."""


class FragmentationGradientDescent:
    """As published, with its oracle: the typical pods are counted over the whole list beforehand.

    Like our placer, it weighs nodes that are alike, and a node's GPUs that are alike, only once.
    """

    def __init__(self, cluster: Cluster, trace: Trace) -> None:
        self._cluster = cluster
        shapes = Counter((pod.cpu, pod.gpus, pod.milli, pod.models) for pod in trace.pods)
        ranked = shapes.most_common()
        counts = np.array([count for _, count in ranked])
        counts = counts[: counts.cumsum().searchsorted(TYPICAL * len(trace.pods)) + 1]
        typical = [shape for shape, _ in ranked[: len(counts)]]
        self._chance = counts / counts.sum()
        self._cpu, self._gpus, self._milli = np.array([shape[:3] for shape in typical]).T
        self._served = np.stack([cluster.accepted(shape[3]) for shape in typical], 1)
        self._served &= self._gpus > 0

        nodes = len(cluster.cpu)
        self._roomy, self._room = np.zeros((2, nodes, len(typical)), np.int32)
        """For each node and shape: the GPUs that are free enough, and what they have free."""
        self._usable = np.zeros(nodes)
        """Free GPU less fragmentation."""
        self._classes: dict[tuple[object, ...], int] = {}
        self._class = np.zeros(nodes, np.intp)
        self._first_alike = np.zeros(cluster.milli.shape, bool)
        for node in range(nodes):
            self._refresh(node)

    def choose(self, position: int, pod: TracePod) -> Spot | None:
        cluster = self._cluster
        nodes = cluster.fitting(pod).nonzero()[0]
        if not len(nodes):
            return None
        nodes = np.sort(nodes[np.unique(self._class[nodes], return_index=True)[1]])
        roomy = cluster.gpus_with_room(pod)[:, nodes]
        if pod.gpus == 1:
            at, gpu = (roomy & self._first_alike[:, nodes]).T.nonzero()
            nodes, gpus = nodes[at], gpu[None]
        else:
            gpus = np.argsort(~roomy, 0, "stable")[: pod.gpus]
        counts, room = self._roomy[nodes], self._room[nodes]
        for before in cluster.milli[gpus, nodes].astype(np.int32)[:, :, None]:
            for sign, free in ((-1, before), (1, before - pod.milli)):
                enough = (free >= self._milli) * np.int32(sign)
                counts += enough
                room += enough * free
        usable = self._usable_of(nodes, cluster.cpu[nodes] - pod.cpu, counts, room)
        rise = self._usable[nodes] - usable - pod.demand
        best = np.floor(100 / (1 + np.exp(rise.round(6) / MILLI))).argmax()
        return Spot(int(nodes[best]), tuple(gpus[:, best].tolist()))

    def record(self, position: int, spot: Spot, present: bool) -> None:
        self._refresh(spot.node)

    def _usable_of(self, nodes: Array, cpu: Array, roomy: Array, room: Array) -> Array:
        runs = self._served[nodes] & (cpu[:, None] >= self._cpu) & (roomy >= self._gpus)
        usable: Array = np.einsum("ij,j->i", room * runs, self._chance)
        return usable

    def _refresh(self, node: int) -> None:
        cluster, nodes = self._cluster, np.array([node])
        free = cluster.milli[:, node, None]
        enough = free >= self._milli
        self._roomy[node], self._room[node] = enough.sum(0), (enough * free).sum(0)
        self._usable[nodes] = self._usable_of(
            nodes, cluster.cpu[nodes], self._roomy[nodes], self._room[nodes]
        )
        gpus = list(zip(free[:, 0].tolist(), cluster.cores[:, node].tolist(), strict=True))
        self._first_alike[:, node] = [gpus.index(gpu) == at for at, gpu in enumerate(gpus)]
        key = (cluster.models[node], int(cluster.cpu[node]), *sorted(gpus))
        self._class[node] = self._classes.setdefault(key, len(self._classes))
