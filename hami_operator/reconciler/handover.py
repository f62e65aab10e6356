"""The queue for HAMi's node lock.

HAMi's device plugin finds its pod through the lock, so a node can have only one pod between its
Binding and its last Allocate call. Time alone never passes the lock on from such a pod.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

from hami_operator.cluster.api import ClusterError, Conflict, NotFound, path
from hami_operator.formats import Json, locks, names, shown
from hami_operator.formats.pods import is_finished, read_pod, version
from hami_operator.formats.refusals import discreet
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.reconciler.term import NotNow, Term

FOREIGN_SECONDS = 300
"""HAMi's own time-out, for a lock whose holder we cannot judge."""
RECHECK_SECONDS = 5
SWEEP_SECONDS = 3
WATCH_SECONDS = 1
"""How long a bind waits for the watch to show a lock cleared, before it asks the API server."""


class HandOver:
    def __init__(self, term: Term) -> None:
        self._term, self._cache = term, term.parts.cache
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._undated: dict[str, tuple[str, float]] = {}
        self._stalled: dict[str, tuple[NodeBook | None, float]] = {}
        self._written: dict[str, int] = {}
        """The versions that our writes gave the nodes, until the watch has shown them."""
        self._swept: dict[str, str] = {}
        """The locks that the last sweep saw, by node."""
        self._sweep_at = -math.inf

    @asynccontextmanager
    async def turn(self, node: str, pod: Pod, deadline: float) -> AsyncIterator[None]:
        """Hold the node's lock for the pod. The plugin clears it, unless the body fails."""
        queue = self._queues.setdefault(node, asyncio.Lock())
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                await queue.acquire()
        except TimeoutError:
            raise NotNow(f"too many pods are queueing for node {node}") from None
        try:
            locked = await self._acquire(node, pod, deadline)
            try:
                yield
            except ClusterError:
                # If this fails too, the next pod finds the holder unbound and takes over.
                with suppress(ClusterError):
                    await self._write(node, locked, None)
                raise
        finally:
            queue.release()

    async def _acquire(self, node: str, pod: Pod, deadline: float) -> int:
        deadline = min(deadline, time.monotonic() + self._term.parts.settings.stall_seconds)
        if unlocked := await self._seen_unlocked(node, deadline):
            # The write names that version, so it fails if the watch is behind.
            with suppress(Conflict):
                return await self._write(node, unlocked, pod)
        while not (holder := self._cache.snapshot().book(node).stalled):
            change = self._cache.next_change(node)
            body = await self._term.api.get(path("nodes", name=node))
            if not (holder := await self._holder(body)):
                # A pod that is unbound and has the lock may be the next leader's, in mid-bind.
                if names.LOCK in (body["metadata"].get("annotations") or {}):
                    await self._term.confirm()
                with suppress(Conflict):
                    return await self._write(node, version(body), pod)
                continue
            try:
                async with asyncio.timeout(deadline - time.monotonic()):
                    await change.wait()
            except TimeoutError:
                self._stalled[node] = (None, 0)
                async with self._cache.edit() as ledger:
                    ledger.stall(node, holder)
                break
        holder = discreet(Refusal(Reason.STALLED, holder), pod.namespace).detail
        raise NotNow(f"node {node} is still locked for {holder}")

    async def _seen_unlocked(self, node: str, deadline: float) -> int | None:
        """A version at which the node has no lock, if it has none or its plugin soon clears it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(min(WATCH_SECONDS, deadline - time.monotonic())):
                while not (book := self._cache.snapshot().book(node)).stalled:
                    if (seen := self._cache.node_version(node)) is None:
                        break
                    if seen >= self._written.get(node, 0):
                        if not book.node.lock:
                            return seen
                        if not _holder_is_starting(book):
                            break
                    await self._cache.next_change(node).wait()
        return None

    async def _write(self, node: str, seen: int, holder: Pod | None) -> int:
        lock = holder and locks.encode(holder.namespace, holder.name, time.time())
        metadata = {"resourceVersion": str(seen), "annotations": {names.LOCK: lock}}
        body = await self._term.api.patch(path("nodes", name=node), {"metadata": metadata})
        self._written[node] = written = version(body)
        return written

    async def _holder(self, node: Json) -> str:
        """Who the lock is still needed for. Empty if it may be taken."""
        name = node["metadata"]["name"]
        text = (node["metadata"].get("annotations") or {}).get(names.LOCK, "")
        if self._undated.get(name, ("",))[0] != text:
            self._undated.pop(name, None)
        if not text:
            return ""
        lock = locks.decode(text)
        since = lock.since or self._undated.setdefault(name, (text, time.time()))[1]
        recent = time.time() - since < FOREIGN_SECONDS
        if not lock.name:
            charges = self._cache.snapshot().book(name).charges.values()
            awaited = any(charge.pod.awaits_plugin for charge in charges)
            return f"an unknown holder, {shown(text)}" if recent or awaited else ""
        if not (body := await self._live_pod(lock)):
            return ""
        holder = read_pod(body, self._term.parts.settings.defaults)
        if holder.node:
            needed = holder.node == name and holder.awaits_plugin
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
        for name, (seen, due) in list(self._stalled.items()):
            book = self._cache.snapshot().nodes.get(name)
            if book is not seen or now >= due:
                self._stalled[name] = (book, now + RECHECK_SECONDS)
                self._term.spawn(self._recheck(name))

    async def _sweep(self) -> None:
        """Clear the locks of pods that have ended, which no bind has come to take over.

        HAMi's plugin would give a failed holder's shares to a pod that comes without a scheduler.
        """
        before, books = self._swept, self._cache.snapshot().nodes
        try:
            self._swept = {name: book.node.lock for name, book in books.items() if book.node.lock}
            for name, text in self._swept.items():
                if text == before.get(name) and not _holder_is_starting(books[name]):
                    with suppress(Conflict, NotFound):
                        await self._clear_if_ended(name, text)
        finally:
            self._sweep_at = time.monotonic() + SWEEP_SECONDS

    async def _clear_if_ended(self, node: str, text: str) -> None:
        if not (lock := locks.decode(text)).name or await self._live_pod(lock):
            return
        body = await self._term.api.get(path("nodes", name=node))
        # A new pod of the same name would have written another time.
        if (body["metadata"].get("annotations") or {}).get(names.LOCK) == text:
            await self._term.confirm()
            await self._write(node, version(body), None)

    async def _recheck(self, name: str) -> None:
        body = await self._term.api.find(path("nodes", name=name))
        lock_free = self._cache.snapshot().book(name).node.lock_free
        if body is None or lock_free or not await self._holder(body):
            self._stalled.pop(name, None)
            async with self._cache.edit() as ledger:
                ledger.stall(name, "")


def _holder_is_starting(book: NodeBook) -> bool:
    lock = locks.decode(book.node.lock)
    pods = (charge.pod for charge in book.charges.values())
    return any(
        (pod.namespace, pod.name) == (lock.namespace, lock.name) and not pod.started for pod in pods
    )
