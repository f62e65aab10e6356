"""How one kind of object reaches the books: its Kopf handler, and the loading of its lists."""

import gc
import logging
from collections.abc import AsyncIterator
from typing import Any

import kopf

from hami_operator.cache.device_cache import DeviceCache
from hami_operator.cluster.watch import Pace, Watch
from hami_operator.formats import Json
from hami_operator.handlers.kinds import Kind
from hami_operator.instruments import Instruments
from hami_operator.scheduling.ledger import Ledger

log = logging.getLogger(__name__)

WATCH_SECONDS = 10


class Feed:
    def __init__(
        self, kind: Kind, version: str, cache: DeviceCache, instruments: Instruments
    ) -> None:
        self.kind, self._version, self._cache = kind, version, cache
        self.watch = Watch(
            kind.path(version), WATCH_SECONDS, kind.custom, fieldSelector=kind.field_selector
        )
        self._repairs = instruments.drift.labels(kind.plural)
        self._unreadable = instruments.unreadable.labels(kind.plural)

    def register(self, registry: kopf.OperatorRegistry) -> None:
        kind = self.kind

        # It returns nothing, since Kopf would write a result into the object.
        @kopf.on.event(kind.group, self._version, kind.plural, id=kind.plural, registry=registry)
        async def on_event(event: Any, **_: Any) -> None:
            await self.take(event)

    async def take(self, event: Json) -> None:
        async with self._cache.edit() as ledger:
            if event["type"] == "DELETED":
                self.kind.lose(ledger, self.kind.key(event["object"]))
            else:
                self._see(ledger, event["object"], listed=False)

    async def load(self, bodies: AsyncIterator[Json], version: int) -> None:
        """Lists go past Kopf, whose dispatch costs more than reading the object does."""
        kind, listed = self.kind, set()
        arrivals: dict[str, Json] = {}
        async for body in bodies:
            listed.add(key := kind.key(body))
            if self.watch.loaded and kind.may_replace(self._cache.snapshot(), body):
                arrivals[key] = body
            else:
                await self._repair(key, body)
            if not self.watch.loaded:
                gc.freeze()  # Walking the growing books in vain would take a third of the time.
        books, pace = self._cache.snapshot(), Pace()
        gone = {*kind.known(books), *kind.heard_of(books, version)} - listed
        for key in (*gone, *arrivals):
            await self._repair(key, arrivals.pop(key, None))
            await pace.step()

    async def _repair(self, key: str, body: Json | None) -> None:
        async with self._cache.edit() as ledger:
            before = ledger.books
            if body is None:
                self.kind.lose(ledger, key)
            else:
                self._see(ledger, body, listed=True)
            if self.watch.loaded and (after := ledger.books) is not before:
                self._repairs.inc(self.kind.entry(before, key) != self.kind.entry(after, key))

    def _see(self, ledger: Ledger, body: Json, listed: bool) -> None:
        try:
            self.kind.see(ledger, body, listed)
        except Exception:
            # The readers turn bad input into values, so this is a fault of ours. It must not
            # cost the rest of a list.
            self._unreadable.inc()
            log.exception("Could not read %s %s", self.kind.plural, body["metadata"].get("name"))
