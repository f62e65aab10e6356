"""Our writes to waiting pods: wake-ups and claims.

kube-scheduler cannot see cards, so without a wake-up it may leave a pod for five minutes.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from hami_operator.cluster.api import ClusterError, NotFound
from hami_operator.formats import claims, names
from hami_operator.model.pods import Pod
from hami_operator.model.reservations import Claim, Reservation
from hami_operator.reconciler.driving import Driver
from hami_operator.reconciler.term import Term
from hami_operator.scheduling.effects import Wake

log = logging.getLogger(__name__)

PARALLEL_WRITES = 16
"""In each namespace, so that a slow webhook in one holds up no other."""
ATTEMPTS = 6


class Prompter:
    def __init__(self, term: Term, driver: Driver) -> None:
        self._term, self._cache, self._driver = term, term.parts.cache, driver
        self._lanes: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._pods: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def turn(self, pod: Pod) -> AsyncIterator[None]:
        """Writes to one pod stay in order."""
        lock = self._pods.setdefault(pod.uid, asyncio.Lock())
        lane = self._lanes.setdefault(pod.namespace, asyncio.Semaphore(PARALLEL_WRITES))
        async with lock, lane:
            yield

    def _waits(self, pod: Pod) -> bool:
        books = self._cache.snapshot()
        return pod.uid not in books.charges and (pod.uid in books.pods or pod.uid in books.waiting)

    async def wake(self, wake: Wake) -> None:
        pod = wake.pod
        for attempt in range(ATTEMPTS):
            try:
                async with self.turn(pod):
                    if self._waits(pod):
                        self._term.parts.instruments.wakes.inc()
                        await self._term.touch(pod, nominate=wake.nominate)
            except NotFound:
                return
            except ClusterError as error:
                # A pod that was just bound or replaced refuses too, and the watch will show that.
                await asyncio.sleep(0.1 * 2**attempt)
                if not self._waits(pod):
                    return
                log.warning("Cannot wake pod %s: %s", pod.key, error)
                async with self._driver.deciding() as scheduler:
                    scheduler.wake_failed(pod.uid)
            else:
                return

    async def store(self, plan: Reservation, claim: Claim, nominate: bool) -> None:
        pod = claim.seat.pod
        async with self.turn(pod):
            if self._cache.snapshot().is_current(plan):
                node = claim.seat.node if nominate else ""
                await self._term.annotate(pod, {names.CLAIM: claims.encode(claim)}, node)

    async def clear(self, pod: Pod) -> None:
        """`status` and `fit` believe a claim, so this goes on until it is gone or needed again."""
        pause = 0.2
        while True:
            try:
                async with self.turn(pod):
                    latest = self._cache.snapshot().reservation_of(pod.uid)
                    if self._waits(pod) and not (latest and latest.stored):
                        await self._term.annotate(pod, {names.CLAIM: None})
            except NotFound:
                return
            except ClusterError as error:
                log.warning("Cannot clear the claim of pod %s: %s", pod.key, error)
                await asyncio.sleep(pause := min(2 * pause, 60))
            else:
                return
