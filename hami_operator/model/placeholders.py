"""What we ask of an autoscaler, and what we know of the nodes that it may add."""

from typing import NamedTuple

from hami_operator.model.hosts import Hosts
from hami_operator.model.nodes import Node

HOSTNAME = "kubernetes.io/hostname"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
OCCUPANT = "hami.io/occupant"
"""A pod label. No placeholder suits a node that has such a pod."""


class Shape(NamedTuple):
    """A sort of GPU node that the cluster has, or once had."""

    node: Node
    """The newest of that sort as it came: in good health, less what its DaemonSets take."""
    first: str
    """When the first was created."""

    @property
    def type(self) -> str:
        return self.node.labels.get(INSTANCE_TYPE, "")


class Placeholder(NamedTuple):
    """A pod that never runs, and that only a node without GPU pods suits."""

    cards: int
    cpu: int
    ram: float
    others: tuple[tuple[str, int], ...]
    hosts: Hosts
    """Only its alternatives and tolerations."""
