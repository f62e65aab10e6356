"""What `fit` reports."""

from dataclasses import dataclass, field

from hami_operator.console.obstacles import Obstacles
from hami_operator.console.spots import Holder, Spot
from hami_operator.console.why import GroupStatus

REFUSED = "Refused"
"""The reason when the API server, or anything that it asks but us, would refuse it."""


@dataclass(frozen=True)
class Answer:
    kind: str
    namespace: str
    name: str
    wanted: int
    part: str = ""
    """Which template, in a custom resource."""
    fits: bool = False
    placed: int | None = None
    """How many of its pods have room. None if that was not worked out."""
    running: int = 0
    """How many of those run already, and stay."""
    replaces: int = 0
    """How many running pods make way for them."""
    request: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    spots: list[Spot] = field(default_factory=list)
    """One for each pod that fits, if the user may see the cards."""
    evictions: int = 0
    evicts: list[Holder] = field(default_factory=list)
    queue: str = ""
    """The GpuQueue that its pods count against."""
    borrowed: int = 0
    """How many of the new pods would be beyond its guarantee, and so may be reclaimed."""
    reclaims: dict[str, int] = field(default_factory=dict)
    """How many of the evicted pods give borrowed cards back, by their queue."""
    spare: int | None = None
    """How many more would fit without eviction, on top of all the workloads."""
    spare_is_floor: bool = False
    reason: str = ""
    """Of the first pod that does not fit."""
    message: str = ""
    group: GroupStatus | None = None
    obstacles: Obstacles = Obstacles()


@dataclass(frozen=True)
class Evacuee:
    """A pod on a node that is left out."""

    namespace: str
    name: str
    node: str
    request: list[str]
    controller: str
    """Its kind. Without one, nobody would make the pod again."""
    remade: bool
    """That is sure to."""
    spot: Spot | None = None
    reason: str = ""
    message: str = ""


@dataclass(frozen=True)
class Vacated:
    nodes: list[str]
    fits: bool
    pods: list[Evacuee]
    evicts: list[Holder]
    """Pods elsewhere that would be evicted for those."""
    budgets: list[str]
    """Those that would stop or slow a drain."""


@dataclass(frozen=True)
class Answers:
    fits: bool
    workloads: list[Answer]
    skipped: list[str]
    """Objects that ask for no cards and stand for no pods."""
    not_considered: list[str]
    without: Vacated | None = None
