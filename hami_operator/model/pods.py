"""A live pod: one that has neither finished nor gone."""

from dataclasses import dataclass, field
from typing import NamedTuple

from immutables import Map

from hami_operator.model.allocations import Allocation, Footprint, Instance
from hami_operator.model.hosts import ANYWHERE, Hosts
from hami_operator.model.idleness import SILENT, Consent
from hami_operator.model.parts import Parts
from hami_operator.model.quotas import Traits
from hami_operator.model.replacements import Replacement
from hami_operator.model.requests import Request


class Group(NamedTuple):
    """Pods that start together or not at all."""

    namespace: str
    name: str
    minimum: int
    owner: str = ""
    """The UID of the pod's controller, or of its JobSet."""
    job: bool = False
    """The owner runs to completion, so the next one with this label is another run."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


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
    besides: Footprint = ()
    """What HAMi gave it of other vendors' cards. We admit no such pod."""
    astray: tuple[str, ...] = ()
    """Those other vendors of whose cards we cannot tell which it has."""
    instances: tuple[Instance, ...] = ()
    problem: str = ""
    """Unbound: its request is nonsense. Bound: it uses GPUs, and we cannot tell which."""
    containers: int = 1
    ours: bool = True
    """It names our scheduler."""
    sampled: bool = True
    """On a large cluster, kube-scheduler offers it only some of the nodes."""
    priority: int = 0
    created: str = ""
    """RFC 3339 in UTC, so it sorts as text."""
    terminating: bool = False
    deadline: float = 0
    """When a terminating pod should be gone, in seconds since 1970."""
    grace: int = 0
    notice: int = 0
    """The grace period that an eviction would give it."""
    started: bool = True
    """It is past the phase Pending."""
    ready: bool = True
    has_preferences: bool = False
    """It has soft wishes about nodes, which only kube-scheduler can weigh."""
    traits: Traits = Traits()
    labels: Map[str, str] = Map()
    hosts: Hosts = ANYWHERE
    group: Group | None = None
    gated: bool = False
    """It is behind somebody else's scheduling gate."""
    outside: bool = False
    """It is behind ours."""
    may_preempt: bool = True
    preemptible: bool = True
    """It may borrow cards for its queue, and be evicted to give them back."""
    consent: Consent = SILENT
    """Its own. The books add its namespace's."""
    owner: str = ""
    """Only a pod that could be its replacement has the same. Empty without a controller."""
    remade: bool = False
    """Its controller is sure to replace it if it is evicted, on whichever node has room."""
    demands: Hosts = ANYWHERE
    """The `hosts` of its replacement, if it is bound, remade and has cards."""
    meek: bool = False
    """It replaces a pod that was evicted as idle. It evicts and outranks nobody."""
    heirloom: Parts = ()
    """Of a stand-in: what its running pod counts as in its queue. It may borrow no more."""
    replacements: tuple[Replacement, ...] = ()
    """Bound: those of the pods that were evicted for it, as its claim still says."""
    lasting: bool = False
    """Its containers are restarted when they end, as a service's are."""
    bound_at: int = 0
    """In seconds since 1970."""
    awaits_plugin: bool = False
    """Bound, and its device plugin has yet to serve one of its containers."""
    unserved: bool = False
    """Bound, and its device plugin has reported a failure."""
    daemon: bool = False
    """It is a DaemonSet's or a static pod, so a new node would have one too."""
    static: bool = False
    """It only mirrors a pod that the kubelet runs from a file, which no eviction stops."""
    countable: bool = field(default=False, compare=False)
    """Unbound, it names no resource of ours but the count, so an autoscaler understands it."""
    refused: bool = field(default=False, compare=False)
    """kube-scheduler has found no node for it."""
    told: str = field(default="", compare=False)
    """Why it waits, as its status says while it is outside."""
    nominated: str = field(default="", compare=False)
    woken: int = field(default=0, compare=False)
    """When we last woke it, in nanoseconds since 1970."""
    version: int = field(default=0, compare=False)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def vendor(self) -> str:
        """Known even if its request is nonsense."""
        return self.traits.vendor

    @property
    def unaccounted(self) -> tuple[str, ...]:
        """Of a bound pod: the vendors whose cards it uses without our knowing which."""
        return (self.vendor, *self.astray) if self.problem else self.astray
