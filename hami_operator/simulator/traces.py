"""A trace's nodes and pods, and what they are in the model.

A trace gives a GPU one dimension, in thousandths. Here that is the memory of a 16,000 MiB card,
which is exact. Cores round down and slots abound, so neither refuses a pod that memory admits.
"""

from typing import NamedTuple

from hami_operator.model.cards import WHOLE, Card
from hami_operator.model.nodes import Node
from hami_operator.model.pods import Pod
from hami_operator.model.requests import Ask, Container, Policy, Request, Selector

MILLI = 1000
MIB_PER_MILLI = 16
USUAL_SLOTS = 10

_CONTAINER = Container("main", 0)


class TraceNode(NamedTuple):
    name: str
    cpu: int
    ram: int
    gpus: int
    model: str
    size: int = MILLI
    """Each card's memory, in thousandths of the usual card's."""


class TracePod(NamedTuple):
    name: str
    cpu: int
    ram: int
    gpus: int
    milli: int
    """Of each GPU."""
    models: tuple[str, ...] = ()
    own_cores: int | None = None
    """Percent of each GPU, where that does not follow `milli`."""
    stay: int = 0
    """It leaves after this many more arrivals. 0 is never."""

    @property
    def demand(self) -> int:
        return self.gpus * self.milli

    @property
    def cores(self) -> int:
        return self.milli * WHOLE // MILLI if self.own_cores is None else self.own_cores


class Trace(NamedTuple):
    nodes: tuple[TraceNode, ...]
    """Among equally good nodes, the earliest wins."""
    pods: tuple[TracePod, ...]
    """In order of arrival."""

    @property
    def capacity(self) -> int:
        return sum(node.gpus * node.size for node in self.nodes)

    def model_nodes(self) -> list[Node]:
        """In step with `nodes`, and renamed by position, because placement breaks ties by name."""
        smallest = min((pod.milli for pod in self.pods if pod.gpus), default=MILLI)
        largest = max(node.size for node in self.nodes)
        slots, digits = max(USUAL_SLOTS, largest // smallest), len(str(len(self.nodes)))
        return [
            _model_node(node, f"node-{position:0{digits}}", slots)
            for position, node in enumerate(self.nodes)
        ]

    def model_pods(self, policy: Policy = Policy()) -> list[Pod]:  # noqa: B008
        """In step with `pods`. Each has one container, whose `Ask` is its three GPU limits."""
        return [
            Pod(str(position), "default", f"pod-{position}", _request(pod, policy))
            for position, pod in enumerate(self.pods)
        ]


def _model_node(node: TraceNode, name: str, slots: int) -> Node:
    model, memory = f"NVIDIA {_model_name(node.model)}", node.size * MIB_PER_MILLI
    cards = (Card(f"GPU-{name}-{i}", i, model, memory, WHOLE, slots) for i in range(node.gpus))
    return Node(name, tuple(cards), node.gpus * slots, node.cpu, node.ram)


def _request(pod: TracePod, policy: Policy) -> Request:
    ask = Ask(_CONTAINER, pod.gpus, pod.milli * MIB_PER_MILLI, WHOLE, pod.cores)
    selector = Selector(models=tuple(map(_model_name, pod.models)))
    return Request((ask,) if pod.gpus else (), selector, policy, pod.cpu, pod.ram)


def _model_name(model: str) -> str:
    """Type lists match any part of a name, and the brackets keep `A10` from matching `A100`."""
    return f"({model})"
