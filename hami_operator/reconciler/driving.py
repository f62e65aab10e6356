"""Running the scheduler: it gets the lock, the time, and the event loop in short slices."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from hami_operator.reconciler.term import Term
from hami_operator.scheduling.effects import Effect
from hami_operator.scheduling.keeping import Tuning
from hami_operator.scheduling.scheduler import Scheduler

log = logging.getLogger(__name__)

SLICE_SECONDS = 0.005
REST = 3
"""While kube-scheduler is calling, a slice is followed by a rest this many times as long."""
LONGEST_REST = 0.1
QUIET_SECONDS = 0.05


class Driver:
    def __init__(self, term: Term, carry_out: Callable[[Effect], None]) -> None:
        self._term, self._cache, self._carry_out = term, term.parts.cache, carry_out
        settings = term.parts.settings
        tuning = Tuning(
            settings.hold_seconds,
            settings.gather_seconds,
            settings.patience_seconds,
            settings.window_pods,
            settings.moves_per_minute,
        )
        self.scheduler = Scheduler(self._cache.ledger, term.parts.planner, tuning)
        self.called = 0.0
        """When kube-scheduler last asked for a decision."""

    @asynccontextmanager
    async def deciding(self) -> AsyncIterator[Scheduler]:
        """An edit of the books, whose effects are carried out when it ends."""
        async with self._cache.edit():
            yield self.scheduler
            due = self.scheduler.effects()
        for effect in due:
            self._carry_out(effect)
        if self.scheduler.is_busy:
            self._cache.stirred.set()

    async def run(self) -> None:
        """Work for the waiting pods whenever there is any."""
        while True:
            await self._cache.stirred.wait()
            self._cache.stirred.clear()
            if self._term.parts.fresh:
                spent = await self.work(SLICE_SECONDS)
                hurried = time.monotonic() < self.called + QUIET_SECONDS
                await asyncio.sleep(min(spent * REST, LONGEST_REST) if hurried else 0)
            else:
                await asyncio.sleep(LONGEST_REST)
            if self.scheduler.is_busy:
                self._cache.stirred.set()

    async def work(self, seconds: float, urgent: bool = False) -> float:
        """Take steps for about that long, without a break. Returns how long it was."""
        scheduler, started = self.scheduler, time.monotonic()
        while scheduler.is_sharing if urgent else scheduler.is_busy:
            try:
                async with self.deciding():
                    scheduler.step(self._term.now(), urgent)
            except Exception:
                log.exception("A search failed; its pods are tried again later")
            if time.monotonic() > started + seconds:
                break
        return time.monotonic() - started
