"""A live pod: one that has neither finished nor gone."""

from dataclasses import dataclass, field

from hami_operator.model.allocations import Allocation
from hami_operator.model.quotas import Traits
from hami_operator.model.requests import Request


@dataclass(frozen=True, slots=True)
class Pod:
    uid: str
    namespace: str
    name: str
    request: Request = Request()
    node: str = ""
    """Empty until it is bound."""
    allocation: Allocation = ()
    """Only a bound pod has one: nothing written on an unbound pod reserves anything."""
    problem: str = ""
    """Unbound: its request is nonsense. Bound: it uses GPUs, and we cannot tell which."""
    containers: int = 1
    ours: bool = True
    """It names our scheduler."""
    priority: int = 0
    created: str = ""
    """RFC 3339 in UTC, so it sorts as text."""
    terminating: bool = False
    has_preferences: bool = False
    """It has soft wishes about nodes, which only kube-scheduler can weigh."""
    traits: Traits = Traits()
    version: int = field(default=0, compare=False)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"
