"""Each pod's share beside its use, and the totals. None is what is not known."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from hami_operator.console import units
from hami_operator.console.optional import OPTIONAL
from hami_operator.console.spots import card_shares
from hami_operator.console.top.advice import Advice, Need, advise, size_for
from hami_operator.console.top.reading import Scene, Tenant
from hami_operator.formats.limits import Defaults
from hami_operator.model.activity import Activity
from hami_operator.model.allocations import Share, footprint
from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card
from hami_operator.model.pods import Pod
from hami_operator.model.requests import peak
from hami_operator.vendors import Vendor

_Advised = tuple[Advice, Mapping[str, Need]]


@dataclass(frozen=True)
class Figures:
    """Over all cards."""

    allocated: int | None
    used: int | None
    peak: int | None


@dataclass(frozen=True)
class PodUse:
    namespace: str
    name: str
    node: str
    cards: int
    memory_mib: Figures
    cores: Figures
    state: Literal["busy", "idle", "unknown"]
    idle_seconds: int | None
    idle_after_seconds: float | None
    evictable: bool
    """It has been idle for as long as it agreed to."""
    watched_seconds: int
    enough: Advice | None
    memory_spare_mib: int
    """What asking for `enough` would give back."""
    vendor: str = field(default="", metadata=OPTIONAL)
    instances: list[str] = field(default_factory=list, metadata=OPTIONAL)
    """The profiles of its MIG instances."""


@dataclass(frozen=True)
class Totals:
    """Use is summed over the pods for which it is known."""

    name: str
    pods: int
    pods_idle: int
    pods_unknown: int
    memory_mib: Figures
    cores: Figures
    memory_idle_mib: int
    """What the idle pods hold."""
    memory_spare_mib: int


@dataclass(frozen=True)
class VendorTotals:
    vendor: str
    namespaces: list[Totals]
    queues: list[Totals]


@dataclass(frozen=True)
class Top:
    pods: list[PodUse]
    """Those with the most unused memory come first."""
    namespaces: list[Totals]
    queues: list[Totals]
    """Each with its descendants."""
    missing_permissions: list[str]
    """For lack of these, it has only one namespace."""
    vendors: list[VendorTotals] = field(default_factory=list, metadata=OPTIONAL)
    """The totals above are of the default vendor's cards, and these of the others'."""


def top(scene: Scene, defaults: Defaults, missing: Iterable[str] = ()) -> Top:
    workloads: dict[Hashable, list[Tenant]] = {}
    for tenant in scene.tenants:
        pod = tenant.pod
        template = pod.namespace, tenant.controller or pod.uid, pod.request, tenant.form
        workloads.setdefault(template, []).append(tenant)
    pods = [row for each in workloads.values() for row in _rows(each, scene, defaults)]
    pods.sort(key=lambda each: (-_unused(each.memory_mib), each.namespace, each.name))
    present = {row.vendor for row in pods} - {""}
    others = [
        VendorTotals(key, *_summed(pods, key, scene.books))
        for key in (vendor.key for vendor in defaults.vendors)
        if key in present
    ]
    return Top(pods, *_summed(pods, "", scene.books), list(missing), others)


def _summed(
    pods: Sequence[PodUse], vendor: str, books: Snapshot
) -> tuple[list[Totals], list[Totals]]:
    spaces: dict[str, list[PodUse]] = {}
    queues: dict[str, list[PodUse]] = {}
    for row in (each for each in pods if each.vendor == vendor):
        spaces.setdefault(row.namespace, []).append(row)
        for queue in books.tree.path(row.namespace):
            queues.setdefault(queue, []).append(row)
    return _totals(spaces), _totals(queues)


def _unused(figures: Figures) -> int:
    return -1 if figures.used is None else max(0, (figures.allocated or 0) - figures.used)


def _rows(replicas: Sequence[Tenant], scene: Scene, defaults: Defaults) -> Iterator[PodUse]:
    live = [each for each in replicas if not each.failed]
    known = [(each.pod.allocation, each.activity) for each in live if each.activity]
    # The allocation that a container dies of is never seen, so its peak looks low.
    trusted = known and not any(each.crashed for each in replicas)
    form, asks = replicas[0].form, replicas[0].pod.request.asks
    advised = advise(known, form, defaults, asks, scene.cut) if trusted else None
    for each in live:
        yield _row(each.pod, each.activity, advised if each.activity else None, scene, defaults)


def _row(
    pod: Pod, activity: Activity | None, advised: _Advised | None, scene: Scene, defaults: Defaults
) -> PodUse:
    books, vendor = scene.books, defaults.vendors[pod.vendor]
    held = [usage for _, usage in footprint(pod.allocation)]
    memory = sum(each.memory for each in held)
    used, cores, most, most_cores = zip(*activity.draws, strict=True) if activity else [(None,)] * 4
    idle = activity.idle if activity else None
    return PodUse(
        pod.namespace,
        pod.name,
        pod.node,
        len(held) or pod.request.devices,
        Figures(units.mebibytes(vendor, memory), _sum(used), _peak(pod, most)),
        Figures(
            units.percent(vendor, sum(each.cores for each in held)),
            _sum(cores),
            _peak(pod, most_cores),
        ),
        "idle" if idle is not None else "busy" if activity and activity.busy else "unknown",
        None if idle is None else int(idle),
        books.idle_after(pod),
        idle is not None and books.is_idler(pod),
        int(activity.watched) if activity else 0,
        advised[0] if advised else None,
        max(0, memory - _memory_for(pod, advised[1], scene.cut)) if advised else 0,
        vendor.key,
        _profiles(pod, scene.cut, vendor),
    )


def _profiles(pod: Pod, cut: Mapping[str, Card], vendor: Vendor) -> list[str]:
    """Without the right to see the node, they are named only if the plugin wrote them back."""
    listed = (share.profile for share in card_shares(cut, pod.allocation, vendor))
    written = {each.uuid: each.profile for each in pod.instances}
    placed = {share for _, shares in pod.allocation for share in shares if share.place}
    unnamed = ["?"] * len(placed) if vendor.is_default else []
    return list(filter(None, listed)) or list(written.values()) or unnamed


def _sum(amounts: Sequence[int | None]) -> int | None:
    return None if None in amounts else sum(filter(None, amounts))


def _peak(pod: Pod, amounts: Sequence[int | None]) -> int | None:
    """An init container's peak does not come on top of the others'."""
    if None in amounts:
        return None
    rest = iter(amounts)
    return peak((g.container.role, sum(next(rest) or 0 for _ in g.shares)) for g in pod.allocation)


def _memory_for(pod: Pod, needs: Mapping[str, Need], cut: Mapping[str, Card]) -> int:
    def given(need: Need, share: Share) -> int:
        return (size_for(need, cut.get(share.card)) or need).memory

    return peak(
        (container.role, sum(given(needs[container.name], share) for share in shares))
        for container, shares in pod.allocation
    )


def _totals(groups: Mapping[str, Sequence[PodUse]]) -> list[Totals]:
    found = [
        Totals(
            name,
            len(pods),
            sum(each.state == "idle" for each in pods),
            sum(each.state == "unknown" for each in pods),
            _added([each.memory_mib for each in pods]),
            _added([each.cores for each in pods]),
            sum(each.memory_mib.allocated or 0 for each in pods if each.state == "idle"),
            sum(each.memory_spare_mib for each in pods),
        )
        for name, pods in groups.items()
    ]
    return sorted(found, key=lambda each: (-(each.memory_mib.allocated or 0), each.name))


def _added(figures: Sequence[Figures]) -> Figures:
    used = [each.used for each in figures if each.used is not None]
    peaks = [each.peak for each in figures if each.peak is not None]
    allocated = _sum([each.allocated for each in figures])
    return Figures(allocated, sum(used) if used else None, sum(peaks) if peaks else None)
