"""Whether pods would fit now, for someone who may create pods and may not see the cards.

`kubectl hami fit` puts its questions in an annotation of a pod that it creates as a dry run. So the
API server has checked the caller's right, and tells us the namespace. The answers travel back as
that pod's refusal. They are counts, causes and queues, and name no pod, node or budget.
This is what both sides know; `trying` is the operator's part.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace

import orjson

from hami_operator.formats import FormatError, Json
from hami_operator.formats.limits import Defaults
from hami_operator.formats.pods import read_pod
from hami_operator.formats.refusals import cause, words
from hami_operator.model.refusals import Refusal
from hami_operator.scheduling.fitting import Batch, Outcome
from hami_operator.vendors import Vendor

ANNOTATION = "hami.io/gpu-trial"
"""Any key that starts so brings a pod to our webhook, which refuses it outside a dry run."""

UNKNOWN = "Unknown"
"""The reason when nothing speaks against it, and we cannot tell whether it fits."""


@dataclass(frozen=True)
class Question:
    """A `Batch`, with its pod as admission left it."""

    pod: Json
    count: int
    owner: str = ""
    job: bool = False
    """As in a `Group`."""
    at_first: int | None = None
    old: tuple[str, ...] = ()
    staying: int = 0
    each_node: bool = False

    def batch(self, defaults: Defaults) -> Batch:
        pod = read_pod(self.pod, defaults)
        group = pod.group and pod.group._replace(owner=self.owner, job=self.job)
        # Whoever set a gate lifts it in time, and the question is what happens then.
        pod = replace(pod, node="", allocation=(), gated=False, outside=False, group=group)
        return Batch(pod, self.count, self.at_first, self.old, self.staying, self.each_node)


@dataclass(frozen=True)
class Room:
    """An `Outcome`, less the names."""

    wanted: int
    placed: int | None = None
    evictions: int = 0
    spare: int | None = None
    spare_is_floor: bool = False
    stuck_by: int = 0
    misrouted: bool = False
    reason: str = ""
    message: str = ""
    queue: str = ""
    borrowed: int = 0
    reclaims: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, outcome: Outcome, vendor: Vendor) -> "Room":
        if outcome.unsure:
            message = "too many pods already wait to tell what room they would leave"
            return cls(outcome.wanted, reason=UNKNOWN, message=message, queue=outcome.queue)
        counts = outcome.wanted, len(outcome.seats), len(outcome.leavers), outcome.spare
        room = cls(*counts, outcome.spare_is_floor, outcome.stuck_by, outcome.misrouted)
        room = replace(
            room, queue=outcome.queue, borrowed=outcome.borrowed, reclaims=dict(outcome.reclaims)
        )
        if not (refusal := outcome.refusal):
            return room
        return replace(room, reason=refusal.reason, message=_words(refusal, outcome, vendor))


def _words(refusal: Refusal, outcome: Outcome, vendor: Vendor) -> str:
    lack = (
        cause(refusal, vendor)
        + " once pods that already wait have had their turn" * outcome.overtaken
    )
    if outcome.guarded:
        return (
            f"{lack}, and a PodDisruptionBudget keeps it from evicting pods; "
            "have that budget relaxed"
        )
    if not outcome.outrankable:
        return f"{lack}; wait for a pod to finish"
    return lack + words(refusal, vendor).removeprefix(cause(refusal, vendor))


def carrier(questions: Sequence[Question]) -> Json:
    """The pod that asks."""
    annotations = {ANNOTATION: orjson.dumps(questions).decode()}
    spec = {"containers": [{"name": "trial", "image": "unknown"}]}
    return {"metadata": {"generateName": "hami-fit-", "annotations": annotations}, "spec": spec}


def read_reply(refusal: str) -> list[Room]:
    """Raises `FormatError` with the cause, if the carrier's refusal holds no answers."""
    reply = refusal.partition(f"{ANNOTATION}: ")[2]
    if not reply.startswith("["):
        raise FormatError(reply or refusal)
    known = {each.name for each in fields(Room)}  # A newer operator may say more.
    return [Room(**{key: room[key] for key in known & room.keys()}) for room in orjson.loads(reply)]


def questions_in(review: Json) -> str | None:
    annotations = (review["object"].get("metadata") or {}).get("annotations") or {}
    return annotations.get(ANNOTATION) if review.get("dryRun") else None
