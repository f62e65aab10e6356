"""What would keep a controller from making the same pod again, though the pod does not show it."""

from collections.abc import Iterable

from hami_operator.formats import Json
from hami_operator.formats.limits import containers
from hami_operator.formats.quantities import quantity

_COUNTS = ("pods", "count/pods")
_SIZES = {
    key: (side, resource)
    for resource in ("cpu", "memory")
    for key, side in (
        (resource, "requests"),
        (f"requests.{resource}", "requests"),
        (f"limits.{resource}", "limits"),
    )
}


def by_quotas(pod: Json, quotas: Iterable[Json]) -> str:
    """A quota can have been made or lowered since the pod was admitted. Scopes are not weighed."""
    for quota in quotas:
        name, status = quota["metadata"]["name"], quota.get("status") or {}
        for key, most in (status.get("hard") or {}).items():
            if key not in _COUNTS and key not in _SIZES:
                continue
            if quantity((status.get("used") or {}).get(key, 0)) > quantity(most):
                return f"ResourceQuota {name} is exceeded in {key}"
            if key in _SIZES and not _gives(pod["spec"], *_SIZES[key]):
                return f"ResourceQuota {name} admits only pods that give {key}"
    return ""


def by_limit_ranges(pod: Json, ranges: Iterable[Json]) -> str:
    """One that the pod has not passed may refuse the next, or make it ask for more."""
    born = pod["metadata"]["creationTimestamp"]
    names = (r["metadata"]["name"] for r in ranges if r["metadata"]["creationTimestamp"] > born)
    return next((f"LimitRange {name} is younger than the pod" for name in names), "")


def _gives(spec: Json, side: str, resource: str) -> bool:
    def has(part: Json) -> bool:
        return resource in ((part.get("resources") or {}).get(side) or {})

    return has(spec) or all(has(part) for _, part in containers(spec))


def by_stateful_set(pod: Json, owner: Json | None) -> str:
    if not owner or "deletionTimestamp" in owner["metadata"]:
        return "its StatefulSet is being deleted"
    revision = (pod["metadata"].get("labels") or {}).get("controller-revision-hash")
    if revision != (owner.get("status") or {}).get("updateRevision"):
        return "its StatefulSet's template has changed"
    in_order = owner["spec"].get("podManagementPolicy") != "Parallel"
    if in_order and owner["status"].get("readyReplicas", 0) < owner["spec"].get("replicas", 1):
        return "its StatefulSet makes pods in order, and not all of them are ready"
    return ""
