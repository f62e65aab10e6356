"""Our writes to waiting pods: wake-ups, lifted gates and claims.

kube-scheduler cannot see cards, so without a wake-up it may leave a pod for five minutes.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from hami_operator.cluster.api import ClusterError, NotFound
from hami_operator.cluster.events import post_event
from hami_operator.formats import claims, names
from hami_operator.model.charges import Stage
from hami_operator.model.pods import Pod
from hami_operator.model.reservations import Claim, Reservation
from hami_operator.reconciler.driving import Driver
from hami_operator.reconciler.term import Term
from hami_operator.scheduling.effects import LetIn, Wake

log = logging.getLogger(__name__)

PARALLEL_WRITES = 16
"""In each namespace, so that a slow webhook in one holds up no other."""
ATTEMPTS = 6
LONGEST_PAUSE = 10
LIFTS_BEFORE_TELLING = 3


class Prompter:
    def __init__(self, term: Term, driver: Driver) -> None:
        self._term, self._cache, self._driver = term, term.parts.cache, driver
        self._lanes: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._pods: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._entering: dict[str, LetIn] = {}
        """By UID, the latest wish for each pod whose gate is being lifted."""

    @asynccontextmanager
    async def turn(self, pod: Pod) -> AsyncIterator[None]:
        """Writes to one pod stay in order."""
        lock = self._pods.setdefault(pod.uid, asyncio.Lock())
        lane = self._lanes.setdefault(pod.namespace, asyncio.Semaphore(PARALLEL_WRITES))
        async with lock, lane:
            yield

    async def finish(self, pod: Pod) -> None:
        """Wait for the writes to the pod that are under way. A held pod gets no new ones."""
        if lock := self._pods.get(pod.uid):
            async with lock:
                pass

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

    async def let_in(self, wish: LetIn) -> None:
        """Nobody else will lift the gate, so this goes on until it is done."""
        pod, pause, failures = wish.pod, 0.05, 0
        under_way, self._entering[pod.uid] = pod.uid in self._entering, wish
        if under_way:
            return
        try:
            while self._waits(pod):
                try:
                    async with self.turn(pod):
                        await self._enter(wish := self._entering[pod.uid])
                except NotFound:
                    return
                except ClusterError as error:
                    await asyncio.sleep(pause := min(2 * pause, LONGEST_PAUSE))
                    if self._waits(pod):
                        log.warning("Cannot lift the gate of pod %s: %s", pod.key, error)
                        if (failures := failures + 1) == LIFTS_BEFORE_TELLING:
                            self._term.spawn(self._tell_of_gate(pod, error))
                        async with self._driver.deciding() as scheduler:
                            scheduler.wake_failed(pod.uid)
                else:
                    if self._entering[pod.uid] is wish:
                        return
        finally:
            del self._entering[pod.uid]

    async def _tell_of_gate(self, pod: Pod, error: ClusterError) -> None:
        """Its status goes on giving the lack of room as the cause."""
        message = (
            f"Its turn has come, but the scheduling gate {names.GATE} cannot be lifted until "
            f"the operator may update the pod: {error}"
        )
        await post_event(self._term.api, pod, "GateNotLifted", message)

    async def _enter(self, wish: LetIn) -> None:
        books = self._cache.snapshot()
        pod, seat = books.pods.get(wish.pod.uid, wish.pod), books.seats.get(wish.pod.uid)
        # A nomination keeps CPU and RAM, so one whose seat has gone meanwhile would do harm.
        nominate = wish.nominate if seat and seat.charge.node == wish.nominate else ""
        if not self._waits(pod):
            return
        self._term.parts.instruments.wakes.inc()
        if pod.outside:
            await self._term.let_in(pod, nominate)
        else:
            await self._term.touch(pod, nominate)

    async def store(self, plan: Reservation, claim: Claim, nominate: bool) -> None:
        pod = claim.seat.pod
        async with self.turn(pod):
            books = self._cache.snapshot()
            charge = books.charges.get(pod.uid)
            if books.is_current(plan) and not (charge and charge.stage is not Stage.HELD):
                node = claim.seat.node if nominate else ""
                await self._term.annotate(pod, {names.CLAIM: claims.encode(claim)}, node)

    async def mark_meek(self, pod: Pod) -> None:
        async def write() -> None:
            await self._term.annotate(pod, {names.REPLACES_IDLE: "true"})

        await self._insist(pod, write, "mark")

    async def clear(self, pod: Pod) -> None:
        """`status` and `fit` believe a claim, so this goes on until it is gone or needed again."""

        async def write() -> None:
            latest = self._cache.snapshot().reservation_of(pod.uid)
            if not (latest and latest.stored):
                # kube-scheduler keeps CPU for a nomination, and may never clear it.
                await self._term.annotate(pod, {names.CLAIM: None}, "" if latest else None)

        await self._insist(pod, write, "clear the claim of")

    async def _insist(self, pod: Pod, write: Callable[[], Awaitable[None]], what: str) -> None:
        """Until it succeeds, or the pod waits no more."""
        pause = 0.2
        while True:
            try:
                async with self.turn(pod):
                    if self._waits(pod):
                        await write()
            except NotFound:
                return
            except ClusterError as error:
                log.warning("Cannot %s pod %s: %s", what, pod.key, error)
                await asyncio.sleep(pause := min(2 * pause, 60))
            else:
                return
