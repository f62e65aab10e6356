"""What is free in the trace's own units. It shares no code with placement, and so can check it."""

from typing import NamedTuple

import numpy as np

from hami_operator.model.cards import WHOLE
from hami_operator.placement.table import Array
from hami_operator.simulator.traces import Trace, TracePod


class Spot(NamedTuple):
    node: int
    """Its position in the trace."""
    gpus: tuple[int, ...]


class Cluster:
    """Nodes run along the last axis. A node with fewer GPUs is padded with full ones."""

    def __init__(self, trace: Trace) -> None:
        nodes = trace.nodes
        self.models = np.array([node.model for node in nodes])
        self.host_capacity = np.array([(node.cpu, node.ram) for node in nodes]).T
        self.cpu, self.ram = self.host = self.host_capacity.copy()
        counts = np.array([node.gpus for node in nodes])
        exists = np.arange(counts.max())[:, None] < counts
        self.milli = exists * np.array([node.size for node in nodes])
        self.cores = exists * WHOLE
        self._accepted: dict[tuple[str, ...], Array] = {(): np.ones(len(nodes), bool)}

    def accepted(self, models: tuple[str, ...]) -> Array:
        if models not in self._accepted:
            self._accepted[models] = np.isin(self.models, models)
        return self._accepted[models]

    def hosts(self, pod: TracePod) -> Array:
        """The nodes with enough CPU and RAM, which are those that kube-scheduler would offer."""
        enough: Array = (self.cpu >= pod.cpu) & (self.ram >= pod.ram)
        return enough

    def gpus_with_room(self, pod: TracePod) -> Array:
        roomy: Array = (self.milli >= pod.milli) & (self.cores >= max(1, pod.cores))
        return roomy

    def fitting(self, pod: TracePod) -> Array:
        enough: Array = self.gpus_with_room(pod).sum(0) >= pod.gpus
        return enough & self.hosts(pod) & self.accepted(pod.models)

    def holds(self, pod: TracePod, spot: Spot) -> bool:
        node = spot.node
        return (
            len(set(spot.gpus)) == len(spot.gpus) == pod.gpus
            and all(self.milli[gpu, node] >= pod.milli for gpu in spot.gpus)
            and all(self.cores[gpu, node] >= pod.cores for gpu in spot.gpus)
            and bool(self.cpu[node] >= pod.cpu and self.ram[node] >= pod.ram)
            and bool(self.accepted(pod.models)[node])
        )

    def charge(self, pod: TracePod, spot: Spot, sign: int = 1) -> None:
        self.cpu[spot.node] -= sign * pod.cpu
        self.ram[spot.node] -= sign * pod.ram
        for gpu in spot.gpus:
            self.milli[gpu, spot.node] -= sign * pod.milli
            self.cores[gpu, spot.node] -= sign * pod.cores
