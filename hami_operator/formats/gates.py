"""Our scheduling gate, and what a pod behind it is told. The patches are strategic merges."""

from hami_operator.formats import Json, names

LIFT: Json = {"spec": {"schedulingGates": [{"name": names.GATE, "$patch": "delete"}]}}
"""Other people's gates stay."""
UNTOLD: Json = {"message": None}
"""Of the status. kube-scheduler rewrites the condition, but would leave this."""


def add(spec: Json) -> None:
    spec["schedulingGates"] = [*(spec.get("schedulingGates") or ()), {"name": names.GATE}]


def remove(spec: Json) -> None:
    spec["schedulingGates"] = [g for g in spec["schedulingGates"] if g["name"] != names.GATE]


def is_set(spec: Json) -> bool:
    return any(gate["name"] == names.GATE for gate in spec.get("schedulingGates") or ())


def told(message: str) -> Json:
    """Of the status. `kubectl describe` shows the first, and most other tools the condition's."""
    condition = {"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}
    return {"message": message, "conditions": [condition | {"message": message}]}
