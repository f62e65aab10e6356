"""One lock for writers, and snapshots for readers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from hami_operator.cache.ledger import Ledger
from hami_operator.model.books import Snapshot


class DeviceCache:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._ledger = Ledger()
        self._snapshot = self._ledger.books
        self._watchers: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self.opened = asyncio.Event()
        """Set when a waiting pod may have a new chance."""

    def snapshot(self) -> Snapshot:
        """The books after the last finished edit. Taking them copies nothing."""
        return self._snapshot

    def next_change(self, node: str) -> asyncio.Event:
        """Set when the node, or a pod on it, next changes."""
        return self._watchers.setdefault(node, asyncio.Event())

    @asynccontextmanager
    async def edit(self) -> AsyncIterator[Ledger]:
        """Do no I/O inside. Readers see all of an edit or none of it."""
        async with self._lock:
            try:
                yield self._ledger
            finally:
                self._publish(self._ledger)

    def _publish(self, ledger: Ledger) -> None:
        self._snapshot = ledger.books
        for node in ledger.changed_nodes:
            if watcher := self._watchers.pop(node, None):
                watcher.set()
        ledger.changed_nodes.clear()
        notes = (
            ledger.opened_nodes,
            ledger.eased_namespaces,
            ledger.changed_groups,
            ledger.rechecks,
        )
        if not ledger.books.waiting:
            for note in notes:
                note.clear()
        elif any(notes):
            self.opened.set()
