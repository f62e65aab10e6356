"""The annotation that holds a claim."""

from collections.abc import Iterable, Sequence

import orjson

from hami_operator.formats import FormatError, Json, allocations, names
from hami_operator.model.allocations import Allocation, Grant
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.marks import UNITS, mark, numbers
from hami_operator.model.pods import Pod
from hami_operator.model.replacements import MOST_REPLACEMENTS, Replacement
from hami_operator.model.requests import Container
from hami_operator.model.reservations import Claim


def encode(claim: Claim) -> str:
    seat = claim.seat
    devices = allocations.encode(seat.allocation, seat.pod.containers)
    stored = {"node": seat.node, "devices": devices, "victims": claim.victims}
    replacements = list(map(_encode_replacement, claim.replacements))
    rare = {"patient": claim.patient, "fixed": claim.fixed, "replacements": replacements}
    stored |= _encode_marks(seat.allocation)
    return orjson.dumps(stored | {key: value for key, value in rare.items() if value}).decode()


def _encode_replacement(each: Replacement) -> Json:
    stored = {"victim": each.victim, "owner": each.owner, "since": int(each.since)}
    if not each.node:
        return stored
    devices = allocations.encode_slots([grant.shares for grant in each.allocation])
    berth = {"node": each.node, "devices": devices} | _encode_marks(each.allocation)
    return stored | berth | {"namespace": each.namespace, "priority": each.priority}


def _encode_marks(allocation: Allocation) -> Json:
    marks = [numbers(share.marks) for grant in allocation for share in grant.shares]
    return {"marks": marks} if any(marks) else {}


def _read_marks(stored: Iterable[int]) -> int:
    return mark(*(number for number in stored if 0 <= number < 2 * UNITS))


def _read_devices(stored: Json, askers: Sequence[Container]) -> Allocation:
    """In the model's amounts, whatever the vendor."""
    allocation, marks = (
        allocations.decode(str(stored["devices"]), askers),
        iter(stored.get("marks", ())),
    )
    return tuple(
        Grant(
            container, tuple(each._replace(marks=_read_marks(next(marks, ()))) for each in shares)
        )
        for container, shares in allocation
    )


def read_replacements(annotations: Json) -> tuple[Replacement, ...]:
    """Those in a pod's claim. There are none if it is unreadable."""
    if '"replacements"' not in (text := annotations.get(names.CLAIM, "")):
        return ()
    try:
        return tuple(map(_read_replacement, orjson.loads(text)["replacements"][:MOST_REPLACEMENTS]))
    except (KeyError, TypeError, ValueError, FormatError):
        return ()


def _read_replacement(stored: Json) -> Replacement:
    found = Replacement(str(stored["victim"]), str(stored["owner"]), int(stored["since"]))
    if "node" not in stored:
        return found
    return found._replace(
        node=str(stored["node"]),
        allocation=_read_devices(stored, ()),
        namespace=str(stored["namespace"]),
        priority=int(stored["priority"]),
    )


def is_stored(body: Json) -> bool:
    return names.CLAIM in (body["metadata"].get("annotations") or {})


def read_claim(body: Json, pod: Pod) -> Claim | None:
    """None if it is missing or unreadable. The pod then plans afresh."""
    try:
        stored = orjson.loads(body["metadata"]["annotations"][names.CLAIM])
        askers = [ask.container for ask in pod.request.asks]
        allocation = _read_devices(stored, askers)
        seat = Charge.of(pod, str(stored["node"]), allocation, Stage.PROMISED)
        victims = tuple(map(str, stored["victims"]))
    except (KeyError, TypeError, ValueError):
        return None
    patient, fixed = (stored.get(key) is True for key in ("patient", "fixed"))
    claim = Claim(seat, victims, patient, fixed, read_replacements(body["metadata"]["annotations"]))
    return claim if len(allocation) == len(askers) else None
