"""Labels, node affinity, taints and disruption budgets."""

from functools import lru_cache

from immutables import Map

from hami_operator.formats import Json
from hami_operator.model.disruptions import Budget
from hami_operator.model.selectors import Hosts, Taint, Term, Toleration

_CORDONED = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


def read_labels(metadata: Json) -> Map[str, str]:
    return _shared(tuple((metadata.get("labels") or {}).items()))


@lru_cache(maxsize=1024)
def _shared(labels: tuple[tuple[str, str], ...]) -> Map[str, str]:
    """Replicas have the same labels, and one copy does for all."""
    return Map(labels)


def read_taints(spec: Json) -> tuple[Taint, ...]:
    taints = tuple(
        Taint(each["key"], each.get("value", ""), each["effect"])
        for each in spec.get("taints") or ()
        if each["effect"] != "PreferNoSchedule"
    )
    return (*taints, _CORDONED) if spec.get("unschedulable") else taints


def read_hosts(spec: Json) -> Hosts:
    always = _equalities(spec.get("nodeSelector"))
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
    terms: list[Json] = required.get("nodeSelectorTerms") or [{}]
    alternatives = tuple(
        always + _terms(each.get("matchExpressions")) + _terms(each.get("matchFields"))
        for each in terms
    )
    tolerations = tuple(
        Toleration(
            each.get("key", ""),
            each.get("value", "") if each.get("operator", "Equal") == "Equal" else None,
            each.get("effect", ""),
        )
        for each in spec.get("tolerations") or ()
    )
    return Hosts(alternatives, tolerations)


def read_budget(body: Json) -> Budget:
    metadata, status = body["metadata"], body.get("status") or {}
    selector = (body.get("spec") or {}).get("selector")
    if selector is not None:
        selector = _equalities(selector.get("matchLabels")) + _terms(
            selector.get("matchExpressions")
        )
    # The API server refuses every eviction while the status lags behind the spec.
    current = status.get("observedGeneration", 0) >= metadata.get("generation", 0)
    allowed = status.get("disruptionsAllowed", 0) if current else 0
    return Budget(metadata["namespace"], metadata["name"], selector, allowed)


def _equalities(labels: Json | None) -> tuple[Term, ...]:
    return tuple(Term(key, "In", (value,)) for key, value in (labels or {}).items())


def _terms(expressions: list[Json] | None) -> tuple[Term, ...]:
    return tuple(
        Term(each["key"], each["operator"], tuple(each.get("values") or ()))
        for each in expressions or ()
    )
