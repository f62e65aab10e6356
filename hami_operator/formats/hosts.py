"""What a pod's spec demands of its node, read as kube-scheduler reads it."""

from collections.abc import Iterable, Iterator

from hami_operator.formats import Json
from hami_operator.formats.caching import remembered
from hami_operator.formats.selectors import equalities, read_requirements, read_selector
from hami_operator.model.hosts import ANYWHERE, Alternatives, Hosts, Peers, Port, Spread
from hami_operator.model.selectors import Toleration

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
LOCAL_VOLUMES = frozenset(
    ("name", "configMap", "secret", "projected", "downwardAPI", "emptyDir", "hostPath")
) | {"image", "nfs", "gitRepo"}
"""The keys of a volume that suits every node."""


def read_hosts(metadata: Json, spec: Json) -> Hosts:
    if not spec.get("nodeName"):
        return read_demands(metadata, spec)
    ports, apart = tuple(_ports(spec)), _apart(metadata, spec)
    return _shared(Hosts(ports=ports, apart=apart)) if ports or apart else ANYWHERE


def _apart(metadata: Json, spec: Json) -> tuple[Peers, ...]:
    rules = (spec.get("affinity") or {}).get("podAntiAffinity")
    return _rules(rules, metadata.get("namespace") or "default")


def read_demands(metadata: Json, spec: Json) -> Hosts:
    """As if the pod were not bound."""
    namespace, affinity = metadata.get("namespace") or "default", spec.get("affinity") or {}
    spreads = tuple(
        _spread(each, namespace, metadata.get("labels") or {})
        for each in spec.get("topologySpreadConstraints") or ()
        if each.get("whenUnsatisfiable") == "DoNotSchedule"
    )
    hosts = Hosts(
        _alternatives(spec.get("nodeSelector"), affinity.get("nodeAffinity") or {}),
        tuple(map(_toleration, spec.get("tolerations") or ())),
        tuple(_ports(spec)),
        _apart(metadata, spec),
        _rules(affinity.get("podAffinity"), namespace),
        spreads,
        tuple(_unmodelled(metadata, spec)),
    )
    return ANYWHERE if hosts == ANYWHERE else _shared(hosts)


@remembered
def _shared(hosts: Hosts) -> Hosts:
    """Replicas have the same demands, and one copy does for all."""
    return hosts


def _alternatives(selector: Json | None, affinity: Json) -> Alternatives:
    always = equalities(selector)
    if not (options := (affinity.get(_REQUIRED) or {}).get("nodeSelectorTerms")):
        return (always,)
    return tuple(always + each for each in read_node_terms(options))


def read_node_terms(terms: Iterable[Json]) -> Alternatives:
    read = (
        read_requirements(t.get("matchExpressions")) + read_requirements(t.get("matchFields"))
        for t in terms
    )
    # An empty alternative selects no node.
    return tuple(filter(None, read))


def _toleration(body: Json) -> Toleration:
    exact = (body.get("operator") or "Equal") == "Equal"
    value = body.get("value", "") if exact else None
    return Toleration(body.get("key", ""), value, body.get("effect", ""))


def _ports(spec: Json) -> Iterator[Port]:
    sidecars = (c for c in spec.get("initContainers") or () if c.get("restartPolicy") == "Always")
    for container in (*sidecars, *(spec.get("containers") or ())):
        for port in container.get("ports") or ():
            # The API server fills the host port in for such a pod, but not for its template.
            number = port.get("hostPort") or (spec.get("hostNetwork") and port["containerPort"])
            if number:
                yield Port(number, port.get("protocol") or "TCP", port.get("hostIP") or "0.0.0.0")


def _rules(kind: Json | None, namespace: str) -> tuple[Peers, ...]:
    rules = []
    for rule in (kind or {}).get(_REQUIRED) or ():
        wider = read_selector(rule.get("namespaceSelector"))
        listed = tuple(rule.get("namespaces") or ((namespace,) if wider is None else ()))
        selector = read_selector(rule.get("labelSelector"))
        rules.append(Peers(rule["topologyKey"], selector, listed, wider))
    return tuple(rules)


def _spread(body: Json, namespace: str, labels: Json) -> Spread:
    selector = read_selector(body.get("labelSelector"))
    if selector is not None:
        keys = (key for key in body.get("matchLabelKeys") or () if key in labels)
        selector += equalities({key: labels[key] for key in keys})
    return Spread(
        Peers(body["topologyKey"], selector, (namespace,)),
        body["maxSkew"],
        body.get("minDomains") or 1,
        body.get("nodeAffinityPolicy") != "Ignore",
        body.get("nodeTaintsPolicy") == "Honor",
    )


def _unmodelled(metadata: Json, spec: Json) -> Iterator[str]:
    """Pods that give the same names here can use the same nodes."""
    own = f"pod {metadata.get('name')}"
    for volume in spec.get("volumes") or ():
        if claim := volume.get("persistentVolumeClaim"):
            yield f"claim {claim.get('claimName')}"
        elif not volume.keys() <= LOCAL_VOLUMES:
            yield own
    if spec.get("resourceClaims"):
        yield own
