"""Telling the pods outside why they wait, as kube-scheduler tells those inside."""

import asyncio
import logging
import time

from hami_operator.cluster.api import ClusterError, Conflict, NotFound
from hami_operator.cluster.watch import Pace
from hami_operator.formats.refusals import explain_outside
from hami_operator.model.books import Snapshot
from hami_operator.model.refusals import Reason
from hami_operator.model.waiting import Waiter
from hami_operator.reconciler.driving import Driver
from hami_operator.reconciler.prompting import Prompter
from hami_operator.reconciler.term import Term
from hami_operator.vendors import Vendors

log = logging.getLogger(__name__)

LOOK_SECONDS, SECONDS_PER_WAITER = 0.25, 0.0002
"""Between two looks through the waiting pods, of which there may be many."""
QUIET_SECONDS, BUSY_PAUSE = 1, 0.25
"""So soon after a call from kube-scheduler, a write is followed by so long a pause."""
RETRY_SECONDS = 30


class Teller:
    def __init__(self, term: Term, driver: Driver, prompter: Prompter) -> None:
        self._term, self._cache = term, term.parts.cache
        self._driver, self._prompter = driver, prompter
        self._vendors = term.parts.settings.defaults.vendors
        self._resting: dict[str, float] = {}
        """The namespaces in which a write has failed, and until when they are left alone."""

    async def run(self) -> None:
        settled = None
        while True:
            books = self._cache.snapshot()
            due = [] if books.waiting is settled else await self._due(books)
            settled = None if due else books.waiting
            until = time.monotonic() + LOOK_SECONDS + SECONDS_PER_WAITER * len(books.waiting)
            for waiter in due:
                await self._tell(waiter)
                if time.monotonic() > until:
                    break  # Others may have come before the rest.
            await asyncio.sleep(max(0, until - time.monotonic()))

    async def _due(self, books: Snapshot) -> list[Waiter]:
        due, pace = [], Pace()
        for uid, waiter in books.waiting.items():
            due += [waiter] * bool(_news(books, uid, self._vendors))
            await pace.step()
        turn = self._term.parts.planner.entitlement.turn
        self._resting = {name: end for name, end in self._resting.items() if end > time.monotonic()}
        return sorted(due, key=lambda waiter: (turn(waiter.pod), waiter.ticket))

    async def _tell(self, waiter: Waiter) -> None:
        pod, started = waiter.pod, time.monotonic()
        if pod.namespace in self._resting:
            return
        try:
            async with self._prompter.turn(pod):
                books = self._cache.snapshot()
                if not (message := _news(books, pod.uid, self._vendors)):
                    return
                await self._term.tell(books.pods[pod.uid], message)
        except (Conflict, NotFound):
            pass  # The watch will show what has become of it.
        except ClusterError as error:
            log.warning("Cannot tell pod %s why it waits: %s", pod.key, error)
            self._resting[pod.namespace] = time.monotonic() + RETRY_SECONDS
            return
        # A slow write means a busy API server, which gets as long again to itself.
        now = time.monotonic()
        busy = now < self._driver.called + QUIET_SECONDS
        await asyncio.sleep(max(now - started, BUSY_PAUSE * busy))


def _news(books: Snapshot, uid: str, vendors: Vendors) -> str:
    """What the pod's status should say and does not. Empty if there is nothing to write."""
    pod, waiter = books.pods.get(uid), books.waiting.get(uid)
    if not (pod and waiter and pod.outside) or waiter.refusal.reason is Reason.UNTRIED:
        return ""
    if uid in books.seats and waiter.refusal.reason is not Reason.DRAINING:
        return ""  # It is being let in.
    message = explain_outside(waiter.refusal, pod, vendors[pod.vendor])
    return "" if message == pod.told else message
