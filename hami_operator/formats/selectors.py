"""Labels, label selectors, taints and disruption budgets."""

from immutables import Map

from hami_operator.formats import Json
from hami_operator.formats.caching import remembered
from hami_operator.model.disruptions import Budget
from hami_operator.model.selectors import Requirement, Taint

_CORDONED = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


def read_labels(metadata: Json) -> Map[str, str]:
    return _shared(tuple((metadata.get("labels") or {}).items()))


@remembered
def _shared(labels: tuple[tuple[str, str], ...]) -> Map[str, str]:
    """Replicas have the same labels, and one copy does for all."""
    return Map(labels)


def read_taints(spec: Json, soft: bool = False) -> tuple[Taint, ...]:
    taints = tuple(
        Taint(each["key"], each.get("value", ""), each["effect"])
        for each in spec.get("taints") or ()
        if (each["effect"] == "PreferNoSchedule") == soft
    )
    return (*taints, _CORDONED) if spec.get("unschedulable") and not soft else taints


def read_budget(body: Json) -> Budget:
    metadata, spec, status = body["metadata"], body.get("spec") or {}, body.get("status") or {}
    # The API server refuses every eviction while the status lags behind the spec.
    current = status.get("observedGeneration", 0) >= metadata.get("generation", 0)
    met = status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0
    return Budget(
        metadata["namespace"],
        metadata["name"],
        read_selector(spec.get("selector")),
        allowed=status.get("disruptionsAllowed", 0) if current else 0,
        frees_unready=met or spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
    )


def read_selector(body: Json | None) -> tuple[Requirement, ...] | None:
    """A missing selector selects nothing, and an empty one everything."""
    if body is None:
        return None
    return equalities(body.get("matchLabels")) + read_requirements(body.get("matchExpressions"))


def equalities(labels: Json | None) -> tuple[Requirement, ...]:
    return tuple(Requirement(key, "In", (value,)) for key, value in (labels or {}).items())


def read_requirements(expressions: list[Json] | None) -> tuple[Requirement, ...]:
    return tuple(
        Requirement(each["key"], each["operator"], tuple(each.get("values") or ()))
        for each in expressions or ()
    )
