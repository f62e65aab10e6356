"""The annotation that holds a claim."""

import orjson

from hami_operator.formats import FormatError, Json, allocations, names
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.pods import Pod
from hami_operator.model.reservations import Claim


def encode(claim: Claim) -> str:
    seat, victims, patient = claim
    devices = allocations.encode(seat.allocation, seat.pod.containers)
    stored = {"node": seat.node, "devices": devices, "victims": victims}
    return orjson.dumps(stored | {"patient": True} if patient else stored).decode()


def is_stored(body: Json) -> bool:
    return names.CLAIM in (body["metadata"].get("annotations") or {})


def read_claim(body: Json, pod: Pod) -> Claim | None:
    """None if it is missing or unreadable. The pod then plans afresh."""
    try:
        stored = orjson.loads(body["metadata"]["annotations"][names.CLAIM])
        askers = [ask.container for ask in pod.request.asks]
        allocation = allocations.decode(str(stored["devices"]), askers)
        seat = Charge.of(pod, str(stored["node"]), allocation, Stage.PROMISED)
        victims = tuple(map(str, stored["victims"]))
    except (orjson.JSONDecodeError, KeyError, TypeError, FormatError):
        return None
    claim = Claim(seat, victims, stored.get("patient") is True)
    return claim if len(allocation) == len(askers) else None
