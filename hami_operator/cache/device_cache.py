"""One lock for writers, and snapshots for readers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from hami_operator.model.books import Snapshot
from hami_operator.scheduling.ledger import Changes, Ledger


class DeviceCache:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self.ledger = Ledger()
        """To be changed only inside `edit`."""
        self._snapshot = self.ledger.books
        self._watchers: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self.stirred = asyncio.Event()
        """Set when a waiting pod may have a new chance."""

    def snapshot(self) -> Snapshot:
        """The books after the last finished edit. Taking them copies nothing."""
        return self._snapshot

    def node_version(self, node: str) -> int | None:
        """That at which the node was as the books have it."""
        return self.ledger.versions.get(node)

    def next_change(self, node: str) -> asyncio.Event:
        """Set when the node, or a pod on it, next changes."""
        return self._watchers.setdefault(node, asyncio.Event())

    @asynccontextmanager
    async def edit(self) -> AsyncIterator[Ledger]:
        """Do no I/O inside. Readers see all of an edit, or none of it if it raises."""
        async with self._lock:
            ledger = self.ledger
            before = ledger.books, ledger.versions, list(ledger.effects)
            try:
                yield ledger
            except BaseException:
                ledger.books, ledger.versions, ledger.effects = before
                raise
            self._publish(ledger)

    def _publish(self, ledger: Ledger) -> None:
        books = self._snapshot = ledger.books
        for node in ledger.touched:
            if watcher := self._watchers.pop(node, None):
                watcher.set()
        ledger.touched.clear()
        if not (books.waiting or books.reservations):
            ledger.changes = Changes()
        if ledger.changes or ledger.unheard or ledger.newcomers:
            self.stirred.set()
