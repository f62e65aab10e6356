"""A placeholder as a Pod, and the shapes as we store them."""

import hashlib
import math
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

import orjson

from hami_operator.formats import FormatError, Json, names, registrations
from hami_operator.formats.nodes import read_node
from hami_operator.formats.quantities import MIB
from hami_operator.model.hosts import Hosts
from hami_operator.model.nodes import Node
from hami_operator.model.placeholders import HOSTNAME, OCCUPANT, Placeholder, Shape
from hami_operator.model.selectors import Toleration
from hami_operator.vendors import Vendor, Vendors

CONFIG_MAP = "hami-operator-autoscaling"
"""It holds the shapes and owns the placeholders, which therefore go with it at an uninstall."""
LABEL = "hami.io/placeholder"
"""Its value is the errand."""
SINCE = "hami.io/unanswered-since"
UNSCHEDULABLE: Json = {
    "conditions": [
        {
            "type": "PodScheduled",
            "status": "False",
            "reason": "Unschedulable",
            "message": "hami-operator asks for a GPU node. This pod will never run.",
        }
    ]
}
"""Of the status. It is all that either autoscaler needs, and no scheduler will write it."""
_MOST_BYTES = 900_000
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Standing(NamedTuple):
    """A placeholder that exists."""

    errand: str
    since: str
    shown: bool
    """It has its condition."""


def read_standing(body: Json) -> Standing:
    metadata, conditions = body["metadata"], (body.get("status") or {}).get("conditions") or ()
    shown = any(each.get("reason") == "Unschedulable" for each in conditions)
    since = (metadata.get("annotations") or {}).get(SINCE, "")
    try:
        datetime.strptime(since, "%Y-%m-%dT%H:%M:%S%z")
    except ValueError:
        since = metadata["creationTimestamp"]
    return Standing(metadata["labels"][LABEL], since, shown)


def name_of(placeholder: Placeholder, errand: str, number: int) -> str:
    """It follows from the content, so a lost reply or a new leader makes no second one."""
    amounts = placeholder.cards, placeholder.cpu, _bytes(placeholder.ram), placeholder.others
    digest = hashlib.sha256(repr((amounts, placeholder.hosts, errand)).encode()).hexdigest()
    return f"{names.PLACEHOLDER}-{digest[:10]}-{number}"


def pod_of(
    name: str, placeholder: Placeholder, standing: Standing, owner: str, vendor: Vendor
) -> Json:
    """`owner` is the ConfigMap's UID."""
    amounts = _amounts(placeholder.cpu, placeholder.ram, placeholder.others)
    limits = amounts | {vendor.count: str(placeholder.cards)}
    container = {
        "name": "placeholder",
        "image": names.PLACEHOLDER,
        "imagePullPolicy": "Never",
        "resources": {"requests": limits, "limits": limits},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": CONFIG_MAP, "uid": owner}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {LABEL: standing.errand, "hami.io/webhook": "ignore"},
            "annotations": {SINCE: standing.since},
            "ownerReferences": [reference],
        },
        "spec": {
            "schedulerName": names.PLACEHOLDER,
            "priorityClassName": names.PLACEHOLDER,
            "automountServiceAccountToken": False,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
            "affinity": _affinity(placeholder.hosts),
            "tolerations": list(map(_toleration, placeholder.hosts.tolerations)),
        },
    }


def _amounts(cpu: int, ram: float, others: Iterable[tuple[str, int]]) -> dict[str, str]:
    return {"cpu": f"{cpu}m", "memory": str(_bytes(ram)), **{key: str(n) for key, n in others}}


def _bytes(ram: float) -> int:
    return math.floor(ram * MIB + 0.5)


def _affinity(hosts: Hosts) -> Json:
    scopes: Json = {OCCUPANT: {"namespaceSelector": {}}, LABEL: {}}
    apart = [
        {
            "topologyKey": HOSTNAME,
            "labelSelector": {"matchExpressions": [{"key": key, "operator": "Exists"}]},
            **where,
        }
        for key, where in scopes.items()
    ]
    affinity: Json = {"podAntiAffinity": {_REQUIRED: apart}}
    # An empty term would select no node, where an empty alternative selects all.
    if all(hosts.alternatives):
        terms = [{"matchExpressions": [r._asdict() for r in each]} for each in hosts.alternatives]
        affinity["nodeAffinity"] = {_REQUIRED: {"nodeSelectorTerms": terms}}
    return affinity


def _toleration(toleration: Toleration) -> Json:
    key, value, effect = toleration
    test = {"operator": "Exists"} if value is None else {"operator": "Equal", "value": value}
    return {"key": key, "effect": effect, **test}


def encode_shapes(shapes: Iterable[Shape], vendor: Vendor) -> str:
    """As many as a ConfigMap holds. A foreign node's is not kept."""
    entries, size = [], 0
    for shape in (each for each in shapes if not each.node.foreign):
        entry = {"first": shape.first, "node": _node_body(shape.node, vendor)}
        if (size := size + len(orjson.dumps(entry))) < _MOST_BYTES:
            entries.append(entry)
    return orjson.dumps(entries, option=orjson.OPT_SORT_KEYS).decode()


def _node_body(node: Node, vendor: Vendor) -> Json:
    counts = {"pods": str(node.pods), vendor.count: str(node.devices)}
    return {
        "metadata": {
            "name": "",
            "creationTimestamp": node.created,
            "labels": dict(node.labels),
            "annotations": {vendor.register: registrations.encode(node.cards, vendor=vendor)},
        },
        "spec": {"taints": [each._asdict() for each in node.taints]},
        "status": {"allocatable": _amounts(node.cpu, node.ram, node.others.items()) | counts},
    }


def decode_shapes(text: str, vendor: Vendor) -> list[Shape]:
    try:
        shapes = [
            Shape(read_node(e["node"], Vendors([vendor])), e["first"] + "")
            for e in orjson.loads(text)
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise FormatError(f"ConfigMap {CONFIG_MAP} has unreadable shapes: {error}") from None
    return [shape for shape in shapes if shape.node.cards]
