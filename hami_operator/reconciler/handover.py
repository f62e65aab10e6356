"""The queues for the nodes' device plugins.

A plugin is not told which pod it serves, so a node can have only one pod of a lane between its
Binding and its last Allocate call. Time alone never passes the turn on from such a pod. The row
of its vendor says which lock is held: HAMi's mutex, which names the pod, a bare time, or none.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple
from weakref import WeakValueDictionary

from hami_operator.cluster.api import ClusterError, Conflict, NotFound, path
from hami_operator.cluster.watch import Pace
from hami_operator.formats import Json, locks, shown
from hami_operator.formats.pods import is_finished, read_pod, version
from hami_operator.formats.refusals import discreet
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.reconciler.awaiting import (
    ending,
    in_the_way,
    is_cut,
    lane,
    needs_hand_over,
    unserved,
)
from hami_operator.reconciler.term import NotNow, Term
from hami_operator.vendors.seam import MUTEX

FOREIGN_SECONDS, FOREIGN_BARE_SECONDS = 300, 120
"""HAMi's own time-outs for the mutex and for a vendor's lock, where we cannot judge the holder."""
RECHECK_SECONDS = 5
SWEEP_SECONDS = 3
WATCH_SECONDS = 1
"""How long a bind waits for the watch to show a lock cleared, before it asks the API server."""


class _Lock(NamedTuple):
    node: str
    key: str
    """Of the annotation. Empty for a vendor without a lock."""

    def text(self, body: Json) -> str:
        return str((body["metadata"].get("annotations") or {}).get(self.key, ""))


class _Stall(NamedTuple):
    pod: Pod
    """The one that gave up, or else the lock's holder."""
    cut: bool
    """It was to have a MIG instance."""
    seen: NodeBook | None = None
    due: float = 0


class HandOver:
    def __init__(self, term: Term) -> None:
        self._term, self._cache = term, term.parts.cache
        self._vendors = term.parts.settings.defaults.vendors
        self._queues: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._undated: dict[_Lock, tuple[str, float]] = {}
        self._stalled: dict[str, _Stall] = {}
        self._written: dict[str, int] = {}
        """The versions that our writes gave the nodes, until the watch has shown them."""
        self._began, self._taken = time.time(), dict[_Lock, float]()
        """A bare lock names nobody. It is ours, or an earlier leader's, if it is no newer."""
        self._swept: dict[_Lock, str] = {}
        """The locks that the last sweep saw."""
        self._sweep_at = -math.inf

    @asynccontextmanager
    async def turn(self, node: str, pod: Pod, deadline: float) -> AsyncIterator[None]:
        """Hold the node's lock for the pod. The plugin clears it, unless the body fails."""
        vendor = self._vendors[pod.vendor]
        queue = self._queues.setdefault((node, lane(vendor)), asyncio.Lock())
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                await queue.acquire()
        except TimeoutError:
            raise NotNow(f"too many pods are queueing for node {node}") from None
        try:
            lock = _Lock(node, vendor.lock)
            locked = await self._acquire(lock, pod, deadline)
            try:
                yield
            except ClusterError:
                # If this fails too, the next pod finds the holder unbound and takes over.
                with suppress(ClusterError):
                    await self._write(lock, locked, None)
                raise
        finally:
            queue.release()

    def _book(self, node: str) -> NodeBook:
        return self._cache.snapshot().book(node)

    def _in_the_way(self, node: str, pod: Pod, cut: bool) -> str:
        book = (books := self._cache.snapshot()).book(node)
        return in_the_way(book, pod, self._vendors) or (ending(books, book) if cut else "")

    async def _acquire(self, lock: _Lock, pod: Pod, deadline: float) -> int:
        """The node's version with our lock on it, or 0 if the vendor has none."""
        node, cut = lock.node, is_cut(self._book(lock.node), pod)
        deadline = min(deadline, time.monotonic() + self._term.parts.settings.stall_seconds)
        hopeful = True
        while not (holder := self._book(node).stalled):
            change = self._cache.next_change(node)
            if not (holder := self._in_the_way(node, pod, cut)):
                if not lock.key:
                    return 0
                if hopeful:
                    # A write names its version, so it fails if the watch is behind.
                    hopeful, seen = False, await self._seen_unlocked(lock, deadline)
                else:
                    seen, holder = await self._read(lock)
                if not holder:
                    if seen and not self._in_the_way(node, pod, cut):
                        with suppress(Conflict):
                            return await self._write(lock, seen, pod)
                    continue
            left = deadline - time.monotonic()
            try:
                # Nothing tells us when a victim is spared after all.
                async with asyncio.timeout(min(left, WATCH_SECONDS) if cut else left):
                    await change.wait()
            except TimeoutError:
                if cut and left > WATCH_SECONDS:
                    continue
                await self._stall(node, holder, _Stall(pod, cut))
                break
        holder = discreet(Refusal(Reason.STALLED, holder), pod.namespace).detail
        raise NotNow(f"node {node} is still locked for {holder}")

    async def _stall(self, node: str, holder: str, stall: _Stall) -> None:
        self._stalled[node] = stall
        async with self._cache.edit() as ledger:
            ledger.stall(node, holder)

    async def _seen_unlocked(self, lock: _Lock, deadline: float) -> int | None:
        """A version at which the node has no lock, if it has none or its plugin soon clears it."""
        node = lock.node
        with suppress(TimeoutError):
            async with asyncio.timeout(min(WATCH_SECONDS, deadline - time.monotonic())):
                while not (book := self._book(node)).stalled:
                    if (seen := self._cache.node_version(node)) is None:
                        break
                    if seen >= self._written.get(node, 0):
                        if lock.key not in book.node.locks:
                            return seen
                        if not self._holder_is_starting(book, lock.key):
                            break
                    await self._cache.next_change(node).wait()
        return None

    async def _read(self, lock: _Lock) -> tuple[int, str]:
        """The node's version, and who the lock is needed for at that version."""
        body = await self._term.api.get(path("nodes", name=lock.node))
        if not (holder := await self._holder(lock, body)) and lock.text(body):
            # A pod that is unbound and has the lock may be the next leader's, in mid-bind.
            await self._term.confirm()
        return version(body), holder

    async def _write(self, lock: _Lock, seen: int, holder: Pod | None) -> int:
        if not lock.key:
            return 0
        text, now, before = None, time.time(), self._taken.get(lock, self._began)
        if holder and lock.key == MUTEX:
            text = locks.encode(holder.namespace, holder.name, now)
        elif holder:
            # Noted first, as the write may land although its reply is lost.
            text, self._taken[lock] = locks.encode_bare(now), now
        metadata = {"resourceVersion": str(seen), "annotations": {lock.key: text}}
        try:
            body = await self._term.api.patch(path("nodes", name=lock.node), {"metadata": metadata})
        except Conflict:
            if holder and lock in self._taken:
                self._taken[lock] = before
            raise
        self._written[lock.node] = written = version(body)
        return written

    async def _holder(self, lock: _Lock, node: Json) -> str:
        """Who the lock is still needed for. Empty if it may be taken."""
        text = lock.text(node)
        if self._undated.get(lock, ("",))[0] != text:
            self._undated.pop(lock, None)
        if not text:
            return ""
        said = locks.decode(text)
        since = said.since or self._undated.setdefault(lock, (text, time.time()))[1]
        unknown = f"an unknown holder, {shown(text)}"
        if lock.key != MUTEX:
            # Whether a pod needs it is in the books.
            is_ours = since <= self._taken.get(lock, self._began)
            return "" if is_ours or time.time() - since >= FOREIGN_BARE_SECONDS else unknown
        recent = time.time() - since < FOREIGN_SECONDS
        if not said.name:
            pods = unserved(self._book(lock.node), MUTEX, self._vendors)
            return unknown if recent or any(pod.awaits_plugin for pod in pods) else ""
        if not (body := await self._live_pod(said)):
            return ""
        holder = read_pod(body, self._term.parts.settings.defaults)
        if holder.node:
            needed = holder.node == lock.node and holder.awaits_plugin
        else:
            # Our own Bindings are settled before their turn ends. Another scheduler's may not be.
            needed = not holder.ours and recent
        return f"pod {holder.key}" if needed else ""

    async def _live_pod(self, lock: locks.Lock) -> Json | None:
        body = await self._term.api.find(path("pods", lock.namespace, lock.name))
        return None if body is None or is_finished(body) else body

    async def tick(self) -> None:
        """Let pods come to a stalled node again once its lock can be had."""
        now = time.monotonic()
        if now >= self._sweep_at:
            self._sweep_at = math.inf
            self._term.spawn(self._sweep())
        for name, written in list(self._written.items()):
            if (self._cache.node_version(name) or written) >= written:
                del self._written[name]
        for name, stall in list(self._stalled.items()):
            book = self._cache.snapshot().nodes.get(name)
            if book is not stall.seen or now >= stall.due:
                self._stalled[name] = stall._replace(seen=book, due=now + RECHECK_SECONDS)
                self._term.spawn(self._recheck(name, stall))

    async def _sweep(self) -> None:
        """Clear the locks of pods that have ended, which no bind has come to take over.

        HAMi's plugin would give a failed holder's shares to a pod that comes without a scheduler.
        """
        before, books, pace = self._swept, self._cache.snapshot().nodes, Pace()
        try:
            old = time.time() - FOREIGN_BARE_SECONDS
            self._taken = {lock: when for lock, when in self._taken.items() if when > old}
            self._swept = {
                _Lock(name, key): text
                for name, book in books.items()
                if book.node.locks
                for key, text in book.node.locks.items()
            }
            for lock, text in self._swept.items():
                book = books[lock.node]
                if text != before.get(lock):
                    continue
                if pod := self._overstayer(lock, text):
                    await self._stall(lock.node, f"pod {pod.key}", _Stall(pod, cut=False))
                    await pace.step()  # All nodes may stall at once.
                elif not self._holder_is_starting(book, lock.key):
                    clear = self._clear_if_ended if lock.key == MUTEX else self._clear_if_spent
                    with suppress(Conflict, NotFound):
                        await clear(lock, text)
        finally:
            self._sweep_at = time.monotonic() + SWEEP_SECONDS

    def _overstayer(self, lock: _Lock, text: str) -> Pod | None:
        """The pod that has kept the mutex too long. A bind would find that out too late.

        By then pods have been evicted for this node, or the rest of a group has been bound.
        """
        said, book = locks.decode(text), self._book(lock.node)
        late = time.time() - self._term.parts.settings.stall_seconds
        if lock.key != MUTEX or book.stalled or not said.since or said.since > late:
            return None
        pods = (pod for pod in unserved(book, MUTEX, self._vendors) if pod.awaits_plugin)
        return next((p for p in pods if (p.namespace, p.name) == (said.namespace, said.name)), None)

    async def _clear_if_ended(self, lock: _Lock, text: str) -> None:
        if not (said := locks.decode(text)).name or await self._live_pod(said):
            return
        body = await self._term.api.get(path("nodes", name=lock.node))
        # A new pod of the same name would have written another time.
        if lock.text(body) == text:
            await self._term.confirm()
            await self._write(lock, version(body), None)

    async def _clear_if_spent(self, lock: _Lock, _text: str) -> None:
        def is_wanted() -> bool:
            pods = unserved(self._book(lock.node), lock.key, self._vendors)
            return lock in self._queues or any(pods)

        if not is_wanted():
            seen, holder = await self._read(lock)
            if not (holder or is_wanted()):
                await self._write(lock, seen, None)

    async def _recheck(self, name: str, stall: _Stall) -> None:
        lock = _Lock(name, self._vendors[stall.pod.vendor].lock)
        body = await self._term.api.find(path("nodes", name=name))
        if body and needs_hand_over(self._book(name), stall.pod):
            holder = self._in_the_way(name, stall.pod, stall.cut)
            if holder or await self._holder(lock, body):
                return
        self._stalled.pop(name, None)
        async with self._cache.edit() as ledger:
            ledger.stall(name, "")

    def _holder_is_starting(self, book: NodeBook, key: str) -> bool:
        """Its plugin is then about to clear the lock, and would clear a new one in its place."""
        pods = (charge.pod for charge in book.charges.values() if not charge.pod.started)
        if key != MUTEX:
            return any(pod.node and self._vendors[pod.vendor].lock == key for pod in pods)
        lock = locks.decode(book.node.locks[key])
        return any((pod.namespace, pod.name) == (lock.namespace, lock.name) for pod in pods)
