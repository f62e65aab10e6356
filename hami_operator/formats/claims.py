"""The annotation that holds a claim."""

import orjson

from hami_operator.formats import FormatError, Json, allocations, names
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.pods import Pod
from hami_operator.model.reservations import MOST_REPLACEMENTS, Claim, Replacement


def encode(claim: Claim) -> str:
    seat = claim.seat
    devices = allocations.encode(seat.allocation, seat.pod.containers)
    stored = {"node": seat.node, "devices": devices, "victims": claim.victims}
    replacements = list(map(_encode_replacement, claim.replacements))
    rare = {"patient": claim.patient, "fixed": claim.fixed, "replacements": replacements}
    return orjson.dumps(stored | {key: value for key, value in rare.items() if value}).decode()


def _encode_replacement(each: Replacement) -> Json:
    devices = allocations.encode_slots([grant.shares for grant in each.allocation])
    berth = {"node": each.node, "devices": devices} if each.node else {}
    return {"victim": each.victim, "owner": each.owner, "since": int(each.since), **berth}


def _read_replacement(stored: Json) -> Replacement:
    allocation = allocations.decode(str(stored.get("devices", "")), ())
    victim, owner, node = str(stored["victim"]), str(stored["owner"]), str(stored.get("node", ""))
    return Replacement(victim, owner, int(stored["since"]), node, allocation)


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
        listed = stored.get("replacements", ())[:MOST_REPLACEMENTS]
        replacements = tuple(map(_read_replacement, listed))
    except (AttributeError, KeyError, TypeError, ValueError, FormatError):
        return None
    patient, fixed = (stored.get(key) is True for key in ("patient", "fixed"))
    claim = Claim(seat, victims, patient, fixed, replacements)
    return claim if len(allocation) == len(askers) else None
