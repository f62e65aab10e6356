"""A GpuReport: what the pods on one node use. It has its node's name."""

from collections.abc import Mapping
from datetime import datetime

from immutables import Map

from hami_operator.formats import Json
from hami_operator.model.activity import Activity, Draw
from hami_operator.model.idleness import Report

GROUP, VERSION, PLURAL = "hami.io", "v1alpha1", "gpureports"
PERIOD_SECONDS = 60
LIFETIME_SECONDS = 90
"""After this long without a new one, nothing in a report is believed."""

_DRAW = ("memory", "cores", "peakMemory", "peakCores")


def report_body(node: str, node_uid: str, pods: Mapping[str, Activity]) -> Json:
    """Anyone may read it, so it has no pod's name or namespace."""
    owner = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid}
    return {
        "apiVersion": f"{GROUP}/{VERSION}",
        "kind": "GpuReport",
        "metadata": {"name": node, "ownerReferences": [owner]},
        "pods": [_entry(uid, activity) for uid, activity in sorted(pods.items())],
    }


def _entry(uid: str, activity: Activity) -> Json:
    shares = [
        {key: value for key, value in zip(_DRAW, draw, strict=True) if value is not None}
        for draw in activity.draws
    ]
    entry = {"uid": uid, "watchedSeconds": int(activity.watched), "shares": shares}
    if activity.idle is not None:
        return entry | {"idleSeconds": int(activity.idle)}
    return entry | {"busy": True} if activity.busy else entry


def read_activities(body: Json) -> dict[str, Activity]:
    """By the pod's UID."""
    return {
        each["uid"]: Activity(
            tuple(Draw(*map(share.get, _DRAW)) for share in each["shares"]),
            each["watchedSeconds"],
            each.get("idleSeconds"),
            each.get("busy", False),
        )
        for each in body.get("pods") or ()
    }


def read_report(body: Json, written: float) -> Report:
    pods = body.get("pods") or ()
    idle = {each["uid"]: each["idleSeconds"] for each in pods if "idleSeconds" in each}
    return Report(written + LIFETIME_SECONDS, Map(idle))


def written_at(body: Json) -> float:
    """By the API server's clock, as a node's may be wrong. 0 if it has kept no record."""
    entries = body["metadata"].get("managedFields") or ()
    times = (each.get("time") for each in entries if "f:pods" in (each.get("fieldsV1") or ()))
    return max((datetime.fromisoformat(each).timestamp() for each in times if each), default=0)
