"""What `why` reports about one pod or workload."""

from dataclasses import dataclass, field

from hami_operator.console import units
from hami_operator.console.moves import Move
from hami_operator.console.obstacles import Obstacles
from hami_operator.console.spots import Holder, Spot
from hami_operator.console.text import counted, size
from hami_operator.model.books import Snapshot
from hami_operator.model.cards import WHOLE
from hami_operator.model.pods import Pod
from hami_operator.model.requests import Ask
from hami_operator.scheduling.groups import run_of
from hami_operator.vendors import Vendor, Vendors


@dataclass(frozen=True)
class GroupStatus:
    name: str
    minimum: int
    running: int
    waiting: int
    missing: int
    """How many members have yet to be created."""


@dataclass(frozen=True)
class PodCounts:
    placed: int
    waiting: int
    missing: int


@dataclass(frozen=True)
class Explanation:
    namespace: str
    name: str
    request: list[str] = field(default_factory=list)
    kind: str = "Pod"
    waiting: bool = True
    evicted: bool = False
    reason: str = ""
    message: str = ""
    scheduler_message: str = ""
    """What kube-scheduler last recorded on the pod."""
    spot: Spot | None = None
    """Where it is, or would go."""
    evicts: list[Holder] = field(default_factory=list)
    reclaims: dict[str, int] = field(default_factory=dict)
    """How many of those give borrowed cards back, by their queue."""
    moves: list[Move] = field(default_factory=list)
    """Those that the operator is making for it, or will make unasked."""
    autoscaler: str = ""
    """What the operator last said of a new node for it."""
    queue: str = ""
    """The GpuQueue that it counts against."""
    group: GroupStatus | None = None
    pods: PodCounts | None = None
    """A workload's."""
    evictions: list[str] = field(default_factory=list)
    """Of a workload's pods, or of an earlier pod with this name."""
    obstacles: Obstacles = Obstacles()
    quota_only: bool = False
    """The obstacles are the quota's. The user may not see whether the cards have room."""
    owner: str = ""
    """The workload whose template made the pod, as `Kind name`."""
    missing_permissions: list[str] = field(default_factory=list)


def describe(pod: Pod, vendors: Vendors) -> list[str]:
    asks, vendor = pod.request.asks, vendors[pod.vendor]
    mode = vendor.partitioned_mode
    only = f", in {mode.upper()} mode" * (pod.request.selector.modes == (mode,))
    return [
        (f"{ask.container.name}: " if len(asks) > 1 else "")
        + (_ask(ask) + only if vendor.is_default else _in_its_own_names(ask, vendor))
        for ask in asks
    ]


def _in_its_own_names(ask: Ask, vendor: Vendor) -> str:
    if vendor.counts_cores and ask.cores:
        return f"{vendor.cores}: {ask.cards * ask.cores}"
    count = f"{vendor.count}: {ask.slices or ask.cards}"
    if ask.slices or not vendor.memory:
        return count
    is_whole = vendor.several_are_whole and ask.cards > 1
    amounts = ["all of the memory"]
    if ask.memory and not (is_whole and vendor.memory_is_total):
        amounts = [units.memory_words(vendor, ask.memory)]
    if vendor.cores and ask.cores:
        is_all = ask.cores >= vendor.whole_cores
        amounts.append("all of the cores" if is_all else f"{vendor.cores}: {ask.cores}")
    return f"{count}, {'each ' * (ask.cards > 1)}with {' and '.join(amounts)}"


def _ask(ask: Ask) -> str:
    if not ask.memory and ask.percent == WHOLE == ask.cores:
        return counted(ask.cards, "whole card")
    memory = size(ask.memory) if ask.memory else f"{ask.percent}% of the memory"
    cores = f" and {ask.cores}% of the cores" if ask.cores else ""
    return f"{memory}{cores} on {'each of ' * (ask.cards > 1)}{counted(ask.cards, 'card')}"


def group_status(books: Snapshot, pod: Pod) -> GroupStatus | None:
    if not pod.group:
        return None
    run = run_of(books, pod)
    counts = (run.running, run.unbound, run.missing)
    return GroupStatus(pod.group.name, pod.group.minimum, *counts)
