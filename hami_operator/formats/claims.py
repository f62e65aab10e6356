"""A preemptor's claim, stored on its pod so that the next leader keeps the room too."""

import orjson

from hami_operator.formats import FormatError, allocations
from hami_operator.model.pods import Pod
from hami_operator.model.waiting import Claim


def encode(claim: Claim) -> str:
    devices = allocations.encode(claim.allocation, claim.pod.containers)
    return orjson.dumps({"node": claim.node, "devices": devices, "victims": claim.victims}).decode()


def decode(text: str, pod: Pod) -> Claim | None:
    """None if it is unreadable. The pod then plans afresh, and counts leaving pods as gone."""
    try:
        stored = orjson.loads(text)
        askers = [ask.container for ask in pod.request.asks]
        allocation = allocations.decode(str(stored["devices"]), askers)
        return Claim(pod, str(stored["node"]), allocation, True, tuple(map(str, stored["victims"])))
    except (orjson.JSONDecodeError, KeyError, TypeError, FormatError):
        return None
