"""Keeping the queues' accounts and statuses up to date, and running the meter."""

import asyncio
import logging
import operator
import time
from datetime import UTC, datetime

from hami_operator.cluster.api import ClusterError, Conflict, NotFound, path
from hami_operator.formats import Json, queues
from hami_operator.model.accounts import Account
from hami_operator.model.books import Snapshot
from hami_operator.reconciler.driving import SLICE_SECONDS
from hami_operator.reconciler.term import Term
from hami_operator.scheduling.accounts import accounts
from hami_operator.scheduling.slices import Search

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
ANSWERS_PER_TICK = 8
"""Statuses that answer a change of spec. Of those with only new figures, one is written a tick."""
SHORTEST_REST, REST, REST_AFTER_AN_EDIT = 1, 100, 10
"""The accounts are worked out again after a second, or after so many times as long as it took."""
RETRY_SECONDS = 10
METER_SECONDS = 0.5


class Accountant:
    def __init__(self, term: Term) -> None:
        self.accounts: dict[str, Account] = {}
        self._term, self._stored = term, term.parts.statuses
        self._books = Snapshot()
        self._specs: dict[str, tuple[str, int]] = {}
        """The UID and generation of each queue in those books."""
        self._ended = self._took = 0.0
        self._wanted: dict[str, Json] = {}
        self._turns: dict[str, float] = {}
        """The queue whose status was written longest ago is next, and none before its time."""

    async def run(self) -> None:
        while True:
            if (self._stored or self.accounts) and self._term.parts.fresh:
                try:
                    await self._refresh()
                    await asyncio.gather(*map(self._write, self._due()))
                except Exception:
                    log.exception("Could not bring the queues' statuses up to date")
                    await asyncio.sleep(RETRY_SECONDS)
            await asyncio.sleep(TICK_SECONDS)

    async def _refresh(self) -> None:
        books = self._term.parts.cache.snapshot()
        specs = {name: each[:2] for name, each in self._stored.items()}
        edited = specs != self._specs
        if not edited and all(map(operator.is_, _inputs(books), _inputs(self._books))):
            return
        rest = REST_AFTER_AN_EDIT * self._took if edited else max(SHORTEST_REST, REST * self._took)
        if time.monotonic() < self._ended + rest:
            return
        self._took, started = 0, time.monotonic()
        for _ in self._reckon(books, specs):
            if (spent := time.monotonic() - started) > SLICE_SECONDS:
                await asyncio.sleep(spent)
                self._took, started = self._took + spent, time.monotonic()
        self._ended = time.monotonic()
        self._took += self._ended - started

    def _reckon(self, books: Snapshot, specs: dict[str, tuple[str, int]]) -> Search[None]:
        found, wanted = (yield from accounts(books)), {}
        for name, account in found.items():
            same = (account, specs[name]) == (self.accounts.get(name), self._specs.get(name))
            wanted[name] = self._wanted[name] if same else queues.status_of(account, specs[name][1])
            yield
        self.accounts, self._wanted, self._books, self._specs = found, wanted, books, specs
        self._turns = {name: self._turns.get(name, 0) for name in found}

    def _due(self) -> list[str]:
        now, answers, others = time.monotonic(), list[str](), list[str]()
        for name, status in self._wanted.items():
            stored = self._stored.get(name)
            current = stored and stored[:2] == self._specs[name] and self._turns[name] <= now
            if stored and current and stored.status != status:
                (others if queues.answers_spec(stored, status) else answers).append(name)
        answers.sort(key=self._turns.__getitem__)
        return answers[:ANSWERS_PER_TICK] or sorted(others, key=self._turns.__getitem__)[:1]

    async def _write(self, name: str) -> None:
        if not (stored := self._stored.get(name)):
            return
        where = path(queues.PLURAL, name=name, group=f"{queues.GROUP}/{queues.VERSION}")
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        pause: float = TICK_SECONDS
        try:
            patch = queues.status_patch(stored, self._wanted[name], now)
            await self._term.api.patch(f"{where}/status", patch)
        except (NotFound, Conflict):
            pass  # It has been deleted, as the watch will show.
        except ClusterError as error:
            log.warning("Cannot write the status of GpuQueue %s: %s", name, error)
            pause = RETRY_SECONDS
        self._turns[name] = time.monotonic() + pause


def _inputs(books: Snapshot) -> tuple[object, ...]:
    return books.tree, books.pods, books.nodes, books.quotas, books.namespaces, books.finished


async def run_meter(term: Term) -> None:
    """Only the leader counts, so the replicas' counters add up."""
    meter = term.parts.instruments.meter
    try:
        while term.current:
            meter.note(term.parts.cache.snapshot(), time.monotonic())
            await asyncio.sleep(METER_SECONDS)
    finally:
        meter.stop()
