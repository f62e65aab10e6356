"""The Kopf handler for one kind of object. It writes to the cache, and never to the object."""

import logging
from typing import Any

from hami_operator.cache.device_cache import DeviceCache
from hami_operator.cache.freshness import Freshness
from hami_operator.cache.ledger import Ledger
from hami_operator.formats import Json
from hami_operator.handlers.kinds import Kind
from hami_operator.handlers.streams import Change, ListEnd, Page
from hami_operator.instruments import Instruments

log = logging.getLogger(__name__)


class Feed:
    def __init__(self, kind: Kind, cache: DeviceCache, instruments: Instruments) -> None:
        self.kind, self._cache = kind, cache
        self.name = kind.resource[-1]
        self.freshness = Freshness()
        self._repairs = instruments.drift.labels(self.name)
        self._unreadable = instruments.unreadable.labels(self.name)
        self._listed: set[str] = set()

    async def handle(self, event: Any, **_: Any) -> None:
        news = event["news"]
        async with self._cache.edit() as ledger:
            match news:
                case Change(body, deleted=True):
                    self.kind.lose(ledger, self.kind.key(body))
                case Change(body):
                    self._see(ledger, body, listed=False)
                case Page(bodies, first):
                    if first:
                        self._listed = set()
                    for body in bodies:
                        self._listed.add(self.kind.key(body))
                        self._repair(ledger, self.kind.key(body), body)
                case ListEnd(_, version):
                    books = ledger.books
                    expected = {*self.kind.known(books), *self.kind.heard_of(books, version)}
                    for key in expected - self._listed:
                        self._repair(ledger, key, None)
                    self._listed = set()
        if isinstance(news, ListEnd):
            await self.freshness.end_list(news.ticket)

    def _repair(self, ledger: Ledger, key: str, body: Json | None) -> None:
        before = ledger.books
        if body is None:
            self.kind.lose(ledger, key)
        else:
            self._see(ledger, body, listed=True)
        if self.freshness.loaded and ledger.books is not before:
            self._repairs.inc(self.kind.entry(before, key) != self.kind.entry(ledger.books, key))

    def _see(self, ledger: Ledger, body: Json, listed: bool) -> None:
        try:
            self.kind.see(ledger, body, listed)
        except Exception:
            # The readers turn bad input into values, so this is a fault of ours. Kopf would
            # drop the rest of the page with it.
            self._unreadable.inc()
            log.exception("Could not read %s %s", self.name, body["metadata"].get("name"))
