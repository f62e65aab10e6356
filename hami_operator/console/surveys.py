"""The cluster at one moment, and what kube-scheduler last said of each unbound pod."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from immutables import Map

from hami_operator.formats import Json, names
from hami_operator.model.books import Snapshot
from hami_operator.model.refusals import NEAREST_FIRST, Reason
from hami_operator.model.replacements import Replacement
from hami_operator.vendors import SHIPPED, Vendors

_REASON = re.compile(rf"\b({'|'.join(Reason)}): ")
_NO_CARDS = {Reason.UNREGISTERED, Reason.NO_GPUS}


class Survey(NamedTuple):
    books: Snapshot
    complaints: Mapping[str, str]
    """By UID."""
    now: datetime
    namespace: str = ""
    """Set if the books have only this namespace's pods. Its quotas' use is then exact, and the
    use of cards and nodes is unknown: they look emptier than they are."""
    has_nodes: bool = True
    """False if the user may not list the nodes. The books then know no card."""
    queues: Sequence[Json] = ()
    """The GpuQueues. One namespace's books leave them out, as they lack the others' use."""
    replacements: Mapping[str, Replacement] = Map()
    """By the UIDs of the pods that are being moved, or evicted as idle."""
    vendors: Vendors = SHIPPED


def complaint(body: Json) -> str:
    """Less kube-scheduler's notes on its own preemption, which knows nothing of cards."""
    for condition in (body.get("status") or {}).get("conditions") or ():
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            said = re.split(r" no new claims| preemption:", condition.get("message", ""))[0]
            # The API server's own words for a gate say nothing about a pod behind ours.
            gates = {gate["name"] for gate in body["spec"].get("schedulingGates") or ()}
            is_ours = condition.get("reason") == "SchedulingGated" and gates <= {names.GATE}
            return said if not is_ours or _REASON.search(said) else ""
    return ""


@lru_cache(maxsize=1024)
def recorded_reason(message: str) -> Reason | None:
    """The nearest miss among the operator's refusals. Nodes without cards are never the story."""
    found = {Reason(word) for word in _REASON.findall(message)} - _NO_CARDS
    return next((reason for reason in NEAREST_FIRST if reason in found), min(found, default=None))
