"""The resources that kube-scheduler counts: all but the cards'."""

import sys
from collections.abc import Sequence

from immutables import Map

from hami_operator.formats import Json
from hami_operator.formats.caching import remembered
from hami_operator.formats.quantities import MIB, millis
from hami_operator.model.requests import Container, Role, peak
from hami_operator.vendors import Vendors

_OWN_FIELDS = frozenset(("cpu", "memory", "pods"))

Amounts = tuple[int, float, tuple[tuple[str, int], ...]]
"""CPU, RAM and the others, in a request's units."""
_Sizes = tuple[tuple[str, int], ...]


def read_requested(
    body: Json, members: Sequence[tuple[Container, Json]], vendors: Vendors
) -> Amounts:
    spec = body["spec"]
    each = [_requests(section, vendors) for _, section in members]
    if spec.get("nodeName") and (status := body.get("status")):
        _count_resizes(status, members, each)
    pairs = zip(members, each, strict=True)
    sizes = tuple([(member.role, tuple(given.items())) for (member, _), given in pairs])
    whole_pod = tuple(_requests(spec, vendors).items()) if "resources" in spec else ()
    overhead = tuple(_counted(spec["overhead"], vendors).items()) if spec.get("overhead") else ()
    return _total((sizes, whole_pod, overhead))


@remembered
def _total(key: tuple[tuple[tuple[Role, _Sizes], ...], _Sizes, _Sizes]) -> Amounts:
    each = [(role, dict(sizes)) for role, sizes in key[0]]
    whole_pod, overhead = dict(key[1]), dict(key[2])
    exact = {
        name: (whole_pod.get(name) or peak((role, given.get(name, 0)) for role, given in each))
        + overhead.get(name, 0)
        for name in {*whole_pod, *overhead, *(name for _, given in each for name in given)}
    }
    # Only the sum is rounded: 0.1Gi is no whole number of bytes.
    totals = {name: _rounded(name, amount) for name, amount in exact.items()}
    others = sorted(item for item in totals.items() if item[1] and item[0] not in _OWN_FIELDS)
    return totals.get("cpu", 0), totals.get("memory", 0) / MIB, tuple(others)


def read_allocatable(allocatable: Json, vendors: Vendors) -> tuple[int, float, Map[str, int]]:
    others = {
        sys.intern(name): amount
        for name, text in allocatable.items()
        if name not in _OWN_FIELDS
        and name not in vendors.resources
        and (amount := _rounded(name, millis(text)))
    }
    ram = _rounded("memory", millis(allocatable.get("memory", 0))) / MIB
    return millis(allocatable.get("cpu", 0)), ram, Map(others)


def _requests(holder: Json, vendors: Vendors) -> dict[str, int]:
    """In thousandths. A limit stands in for a missing request, as the API server fills it in."""
    section = holder.get("resources") or {}
    # A whole pod's limits do not: the sum of its containers' requests comes first.
    limits = {} if "containers" in holder else section.get("limits") or {}
    return _counted(limits | (section.get("requests") or {}), vendors)


def _counted(given: Json, vendors: Vendors) -> dict[str, int]:
    return {n: millis(text) for n, text in given.items() if n not in vendors.resources}


def _rounded(name: str, thousandths: int) -> int:
    return thousandths if name == "cpu" else -(-thousandths // 1000)


def _count_resizes(
    status: Json, members: Sequence[tuple[Container, Json]], requests: Sequence[dict[str, int]]
) -> None:
    """A resize counts at the larger of its two sizes, or not at all if the kubelet refused it."""
    reported = (
        *(status.get("initContainerStatuses") or ()),
        *(status.get("containerStatuses") or ()),
    )
    actual = {each["name"]: each for each in reported if each.get("resources") is not None}
    if not actual:
        return
    refused = any(
        (each["type"], each.get("reason")) == ("PodResizePending", "Infeasible")
        for each in status.get("conditions") or ()
    )
    for (member, _), given in zip(members, requests, strict=True):
        if state := actual.get(member.name):
            sizes = (state["resources"].get("requests"), state.get("allocatedResources"))
            for name in ("cpu", "memory"):
                had = max(millis((size or {}).get(name, 0)) for size in sizes)
                given[name] = had if refused else max(had, given.get(name, 0))
