"""What `why` and `fit` both know of the controllers that create pods."""

import math

from hami_operator.formats import Json

KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
_REVISION = "deployment.kubernetes.io/revision"


def controller(body: Json) -> Json:
    """The reference to it. Its kind and UID are empty if there is none."""
    owners = body["metadata"].get("ownerReferences") or ()
    return next((each for each in owners if each.get("controller")), {"kind": "", "uid": ""})


def revision(body: Json) -> int:
    """Of a Deployment or one of its ReplicaSets, and otherwise 0."""
    text = (body["metadata"].get("annotations") or {}).get(_REVISION, "")
    return int(text) if text.isdecimal() else 0


def first_ordinal(stateful_set: Json) -> int:
    return (stateful_set["spec"].get("ordinals") or {}).get("start") or 0


def is_held_back(stateful_set: Json, pod_name: str) -> bool:
    """Below the partition, a StatefulSet would create the pod again as it was."""
    rolling = (stateful_set["spec"].get("updateStrategy") or {}).get("rollingUpdate") or {}
    place = int(pod_name.rpartition("-")[2]) - first_ordinal(stateful_set)
    return place < (rolling.get("partition") or 0)


def most_unavailable(body: Json, replicas: int) -> int:
    """How many of its pods may be down while they are replaced. Only a Deployment surges."""
    if body["kind"] != "Deployment":
        return replicas
    strategy = body["spec"].get("strategy") or {}
    if strategy.get("type") == "Recreate":
        return replicas

    def pods(key: str) -> float:
        text = str((strategy.get("rollingUpdate") or {}).get(key, "25%"))
        number = int(text.removesuffix("%")) if text.removesuffix("%").isdecimal() else 0
        return number * replicas / 100 if text.endswith("%") else number

    return math.floor(pods("maxUnavailable")) or int(not pods("maxSurge"))
