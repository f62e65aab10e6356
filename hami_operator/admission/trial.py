"""Whether pods would fit now, for someone who may create pods and may not see the cards.

`kubectl hami fit` puts its questions in an annotation of a pod that it creates as a dry run. So the
API server has checked the caller's right, and tells us the namespace. The answers travel back as
that pod's refusal. They are counts, causes and queues, and name no pod, node or budget.
"""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeVar
from weakref import WeakValueDictionary

import orjson
from pydantic import NonNegativeInt, TypeAdapter

from hami_operator.admission.bounds import check_demands, check_size
from hami_operator.formats import FormatError, Json
from hami_operator.formats.limits import Defaults
from hami_operator.formats.pods import read_pod
from hami_operator.formats.refusals import cause, discreet, words
from hami_operator.model.books import Snapshot
from hami_operator.model.refusals import Refusal
from hami_operator.scheduling.fitting import Batch, Fitting, Outcome, prepared
from hami_operator.scheduling.slices import Search

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

ANNOTATION = "hami.io/gpu-trial"
"""Any key that starts so brings a pod to our webhook, which refuses it outside a dry run."""

MOST_KIB = 1024
MOST_QUESTIONS = 64
MOST_PODS = 1024
SECONDS = 7
"""The API server waits for 10."""
SLICE_SECONDS = 0.003
"""All trials together work for this long, and then rest for as long."""

UNKNOWN = "Unknown"
"""The reason when nothing speaks against it, and we cannot tell whether it fits."""


@dataclass(frozen=True)
class Question:
    """A `Batch`, with its pod as admission left it."""

    pod: Json
    count: NonNegativeInt
    owner: str = ""
    job: bool = False
    """As in a `Group`."""
    at_first: NonNegativeInt | None = None
    old: tuple[str, ...] = ()
    staying: NonNegativeInt = 0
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
    def of(cls, outcome: Outcome) -> "Room":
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
        return replace(room, reason=refusal.reason, message=_words(refusal, outcome))


def _words(refusal: Refusal, outcome: Outcome) -> str:
    lack = cause(refusal) + " once pods that already wait have had their turn" * outcome.overtaken
    if outcome.guarded:
        whom = "pods" if outcome.queue else "pods of lower priority"
        return (
            f"{lack}, and a PodDisruptionBudget keeps it from evicting {whom}; "
            "have that budget relaxed"
        )
    if not outcome.outrankable:
        return f"{lack}; wait for a pod to finish"
    return lack + words(refusal).removeprefix(cause(refusal))


_QUESTIONS, _ROOMS = TypeAdapter(list[Question]), TypeAdapter(list[Room])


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
    return _ROOMS.validate_json(reply)


def questions_in(review: Json) -> str | None:
    annotations = (review["object"].get("metadata") or {}).get("annotations") or {}
    return annotations.get(ANNOTATION) if review.get("dryRun") else None


class Trials:
    """A namespace has one trial at a time, and namespaces take turns slice by slice."""

    def __init__(self, defaults: Defaults) -> None:
        self._defaults, self._turn = defaults, asyncio.Lock()
        self._namespaces: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def reply(self, questions: str, namespace: str, books: Snapshot) -> str:
        try:
            async with (
                asyncio.timeout(SECONDS),
                self._namespaces.setdefault(namespace, asyncio.Lock()),
            ):
                rooms = await self._in_slices(try_out(questions, namespace, books, self._defaults))
            reply = orjson.dumps(rooms).decode()
        except TimeoutError:
            reply = f"the operator gave up after {SECONDS} s; ask about fewer pods"
        except FormatError as error:
            reply = str(error)
        except Exception:
            log.exception("Failed on a trial in namespace %s", namespace)
            reply = "the operator failed on it, and has logged why"
        return f"{ANNOTATION}: {reply}"

    async def _in_slices(self, search: Search[_Result]) -> _Result:
        while True:
            async with self._turn:
                await asyncio.sleep(SLICE_SECONDS)
                until = time.monotonic() + SLICE_SECONDS
                try:
                    while time.monotonic() < until:
                        next(search)
                except StopIteration as end:
                    result: _Result = end.value
                    return result


def try_out(text: str, namespace: str, books: Snapshot, defaults: Defaults) -> Search[list[Room]]:
    if len(text) > MOST_KIB * 1024:
        raise FormatError(f"the operator takes at most {MOST_KIB} KiB of pods; ask about fewer")
    with _reading():
        questions = _QUESTIONS.validate_json(text)
    counts = (len(books.nodes) if each.each_node else each.count for each in questions)
    if len(questions) > MOST_QUESTIONS or sum(counts) > MOST_PODS:
        raise FormatError(
            f"the operator takes at most {MOST_QUESTIONS} workloads and {MOST_PODS:,} pods; "
            "ask about fewer"
        )
    batches = []
    for question in questions:
        yield
        with _reading():
            batches.append(_confined(question, namespace, books).batch(defaults))
            hash(batches[-1].pod)
    planner = yield from prepared(books)
    outcomes = yield from Fitting(books, planner).outcomes(batches)
    for outcome in outcomes:
        outcome.refusal = outcome.refusal and discreet(outcome.refusal, "")
    return list(map(Room.of, outcomes))


@contextmanager
def _reading() -> Iterator[None]:
    """Nothing has validated these pods, so any of their values may be of the wrong type."""
    try:
        yield
    except FormatError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        raise FormatError("the question is unreadable; use the operator's own plugin") from None


def _confined(question: Question, namespace: str, books: Snapshot) -> Question:
    """To the caller's namespace, and to the sizes that a real pod may have."""
    pod = question.pod | {"metadata": question.pod["metadata"] | {"namespace": namespace}}
    check_size(pod)
    check_demands(pod)
    known = filter(None, map(books.pods.get, question.old[: 2 * MOST_PODS]))
    return replace(question, pod=pod, old=tuple(p.uid for p in known if p.namespace == namespace))
