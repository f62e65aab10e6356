"""The operator's side of a `trial`: it answers the questions, within limits."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar
from weakref import WeakValueDictionary

import orjson
from pydantic import TypeAdapter

from hami_operator.admission.bounds import check_demands, check_size
from hami_operator.admission.trial import ANNOTATION, Question, Room
from hami_operator.formats import FormatError
from hami_operator.formats.asking import vendor_of
from hami_operator.formats.limits import Defaults
from hami_operator.formats.refusals import discreet
from hami_operator.model.books import Snapshot
from hami_operator.scheduling.fitting import Fitting, prepared
from hami_operator.scheduling.slices import Search

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

MOST_KIB = 1024
MOST_QUESTIONS = 64
MOST_PODS = 1024
SECONDS = 7
"""The API server waits for 10."""
SLICE_SECONDS = 0.003
"""All trials together work for this long, and then rest for as long."""

_QUESTIONS = TypeAdapter(list[Question])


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
        if any(min(each.count, each.at_first or 0, each.staying) < 0 for each in questions):
            raise ValueError("a count is negative")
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
            batches.append(_confined(question, namespace, books, defaults).batch(defaults))
            hash(batches[-1].pod)
    planner = yield from prepared(books)
    outcomes = yield from Fitting(books, planner).outcomes(batches)
    for outcome in outcomes:
        outcome.refusal = outcome.refusal and discreet(outcome.refusal, "")
    return list(map(Room.of, outcomes, (defaults.vendors[each.pod.vendor] for each in batches)))


@contextmanager
def _reading() -> Iterator[None]:
    """Nothing has validated these pods, so any of their values may be of the wrong type."""
    try:
        yield
    except FormatError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        raise FormatError("the question is unreadable; use the operator's own plugin") from None


def _confined(question: Question, namespace: str, books: Snapshot, defaults: Defaults) -> Question:
    """To the caller's namespace, and to the sizes that a real pod may have."""
    pod = question.pod | {"metadata": question.pod["metadata"] | {"namespace": namespace}}
    vendor = vendor_of(pod["spec"], defaults.vendors)
    check_size(pod, vendor)
    check_demands(pod, vendor)
    known = filter(None, map(books.pods.get, question.old[: 2 * MOST_PODS]))
    return replace(question, pod=pod, old=tuple(p.uid for p in known if p.namespace == namespace))
