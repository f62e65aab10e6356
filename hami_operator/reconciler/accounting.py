"""Keeping the queues' accounts and statuses up to date, and running the meter."""

import asyncio
import logging
import operator
import time
from datetime import UTC, datetime
from typing import NamedTuple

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
REST, REST_AFTER_AN_EDIT = 100, 2
"""After working out the accounts, we rest for so many times as long as it took."""
SHORTEST_REST, LONGEST_REST = 1, 30
RETRY_SECONDS = 10
METER_SECONDS = 0.5


class _Write(NamedTuple):
    """A queue's last. The one that lies furthest back is next."""

    at: float = 0
    over: queues.Stored | None = None
    """While this is what we know, the write has failed or the watch has yet to show it."""


class Accountant:
    def __init__(self, term: Term) -> None:
        self.accounts: dict[str, Account] = {}
        self._term, self._stored = term, term.parts.statuses
        self._books = Snapshot()
        self._specs: dict[str, tuple[str, int]] = {}
        """The UID and generation of each queue in those books."""
        self._ended = self._took = 0.0
        self._wanted: dict[str, Json] = {}
        self._writes: dict[str, _Write] = {}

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
        if time.monotonic() < self._ended + min(rest, LONGEST_REST):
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
        self._writes = {name: self._writes.get(name, _Write()) for name in found}

    def _due(self) -> list[str]:
        now = time.monotonic()
        answers, others = list[tuple[float, str]](), list[tuple[float, str]]()
        for name, status in self._wanted.items():
            stored, last = self._stored.get(name), self._writes[name]
            if not stored or stored[:2] != self._specs[name] or stored.status == status:
                continue
            if now >= last.at + RETRY_SECONDS * (stored is last.over):
                (others if queues.answers_spec(stored, status) else answers).append((last.at, name))
        return [name for _, name in sorted(answers)[:ANSWERS_PER_TICK] or sorted(others)[:1]]

    async def _write(self, name: str) -> None:
        if not (stored := self._stored.get(name)):
            return
        where = path(queues.PLURAL, name=name, group=f"{queues.GROUP}/{queues.VERSION}")
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        self._writes[name] = _Write(time.monotonic(), stored)
        try:
            patch = queues.status_patch(stored, self._wanted[name], now)
            await self._term.api.patch(f"{where}/status", patch)
        except (NotFound, Conflict):
            pass  # It has been deleted, as the watch will show.
        except ClusterError as error:
            log.warning("Cannot write the status of GpuQueue %s: %s", name, error)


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
