"""Wake-ups for the pods that an older kube-scheduler overlooks when a node comes or changes.

Before Kubernetes 1.32 it retries a pod for such a node only if the node lists every resource that
the pod asks for, and none lists GPU memory or cores. We may never have been asked about that pod,
so it would wait for five minutes.
"""

import asyncio
from collections.abc import Callable

from hami_operator.cluster.watch import Pace
from hami_operator.model.books import Snapshot
from hami_operator.model.nodes import Node
from hami_operator.model.pods import Pod
from hami_operator.model.rosters import takes_part
from hami_operator.placement.hosts import admits
from hami_operator.reconciler.term import Term
from hami_operator.scheduling.effects import Wake

LAST_MINOR = 32
"""Of the API server, which may be one ahead of kube-scheduler."""
PAUSE_SECONDS = 1
"""Lets kube-scheduler see the node first, and makes one wake-up of a burst of changes."""


class Reminder:
    def __init__(self, term: Term, wake: Callable[[Wake], None]) -> None:
        self._term, self._wake, self._pace = term, wake, Pace()
        self._seen = term.parts.cache.snapshot()

    async def start(self) -> None:
        version = await self._term.api.get("/version")
        if int(version["gitVersion"].split(".")[1]) <= LAST_MINOR:
            self._term.spawn(self._run())

    async def _run(self) -> None:
        while True:
            nodes = await self._changed_nodes()
            await asyncio.sleep(PAUSE_SECONDS)
            books = self._term.parts.cache.snapshot()
            for pod in books.pods.values() if nodes else ():
                if _depends_on_retries(books, pod) and any(admits(node, pod) for node in nodes):
                    self._wake(Wake(pod))
                await self._pace.step()

    async def _changed_nodes(self) -> list[Node]:
        before, self._seen = self._seen, self._term.parts.cache.snapshot()
        changed = []
        for name, book in self._seen.nodes.items() if self._seen.nodes is not before.nodes else ():
            if _facts(book.node) != _facts(before.book(name).node):
                changed.append(book.node)
            await self._pace.step()
        return changed


def _facts(node: Node) -> object:
    """What kube-scheduler's own filters read."""
    room = node.devices, node.cpu, node.ram, node.pods, node.others
    return node.uid, node.labels, node.taints, room


def _depends_on_retries(books: Snapshot, pod: Pod) -> bool:
    """We find room for a pod that we have refused, unless only kube-scheduler can judge it."""
    if pod.node or pod.uid in books.seats or not takes_part(pod):
        return False
    return pod.uid not in books.waiting or bool(pod.hosts.unmodelled)
