"""The cluster at one moment, and what kube-scheduler last said of each unbound pod."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from hami_operator.formats import Json
from hami_operator.model.books import Snapshot
from hami_operator.model.refusals import NEAREST_FIRST, Reason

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


def complaint(body: Json) -> str:
    """Less kube-scheduler's notes on its own preemption, which knows nothing of cards."""
    for condition in (body.get("status") or {}).get("conditions") or ():
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return re.split(r" no new claims| preemption:", condition.get("message", ""))[0]
    return ""


def recorded_reason(message: str) -> Reason | None:
    """The nearest miss among the operator's refusals. Nodes without cards are never the story."""
    found = {Reason(word) for word in _REASON.findall(message)} - _NO_CARDS
    return next((reason for reason in NEAREST_FIRST if reason in found), min(found, default=None))
