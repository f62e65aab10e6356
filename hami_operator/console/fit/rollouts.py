"""How each of Kubernetes' controllers replaces its pods, and what to do if it never would."""

from hami_operator.console.controllers import first_ordinal, is_held_back, most_unavailable
from hami_operator.console.fit import objects
from hami_operator.console.fit.objects import section
from hami_operator.formats import Json

_NO_UPDATES = ("ReplicaSet", "ReplicationController")
_ALL = 2**31


def _kind(body: Json) -> str:
    return "" if objects.is_custom(body) else str(body["kind"])


def _rolling(body: Json) -> Json:
    return section(body, "spec", "updateStrategy", "rollingUpdate")


def is_manual(body: Json) -> bool:
    """Its pods keep their old template until someone deletes them."""
    strategy = section(body, "spec", "updateStrategy") if _kind(body) else {}
    return _kind(body) in _NO_UPDATES or strategy.get("type") == "OnDelete"


def is_one_by_one(body: Json) -> bool:
    """It adds the pods that it lacks before it replaces any, and has no setting against that."""
    return _kind(body) in ("StatefulSet", *_NO_UPDATES)


def members(body: Json, wanted: int) -> list[str]:
    """The names of a StatefulSet's pods."""
    if _kind(body) != "StatefulSet":
        return []
    return [f"{objects.name(body)}-{first_ordinal(body) + at}" for at in range(wanted)]


def held_back(body: Json, wanted: int) -> list[str]:
    """The members that a partition keeps on the old template."""
    return [name for name in members(body, wanted) if is_held_back(body, name)]


def staying(body: Json, wanted: int, new: int) -> int:
    """As in a `Batch`."""
    if _kind(body) == "DaemonSet":
        return _ALL * (_rolling(body).get("maxSurge") not in (None, 0, "0%"))
    return max(0, new - (1 if is_one_by_one(body) else most_unavailable(body, wanted)))


def replaces_waiting_pods(body: Json) -> bool | None:
    """None where it depends on the patch release: some of 1.35 count them as unavailable."""
    if not is_one_by_one(body):
        return True
    if is_manual(body) or body["spec"].get("podManagementPolicy") != "Parallel":
        return False
    return None if "maxUnavailable" in _rolling(body) else True


def setting(body: Json, wanted: int, early: int) -> str:
    """What has so many more old pods leave before their successors run."""
    if body["kind"] == "DaemonSet":
        return "updateStrategy.rollingUpdate.maxSurge: 0 and maxUnavailable: 1"
    return f"strategy.rollingUpdate.maxUnavailable: {most_unavailable(body, wanted) + early}"
