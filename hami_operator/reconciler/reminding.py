"""Wake-ups for the pods that an older kube-scheduler overlooks when a node comes or changes.

Before Kubernetes 1.32 it retries a pod for such a node only if the node lists every resource that
the pod asks for, and none lists GPU memory or cores. We may never have been asked about that pod,
so it would wait for five minutes.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from hami_operator.cluster.api import ClusterError
from hami_operator.cluster.watch import Pace
from hami_operator.formats.versions import minor_version
from hami_operator.model.books import Snapshot
from hami_operator.model.nodes import Node
from hami_operator.model.pods import Pod
from hami_operator.model.rosters import takes_part
from hami_operator.placement.hosts import admits
from hami_operator.reconciler.term import Term
from hami_operator.scheduling.effects import Wake

log = logging.getLogger(__name__)

LAST_MINOR = 32
"""Of the API server, which may be one ahead of kube-scheduler."""
PAUSE_SECONDS = 1
"""Lets kube-scheduler see the node first."""


class Reminder:
    def __init__(self, term: Term, wake: Callable[[Wake], Awaitable[None]]) -> None:
        self._term, self._wake, self._pace = term, wake, Pace()
        self._seen = term.parts.cache.snapshot()
        self._due: dict[str, dict[str, Pod]] = {}
        """By namespace and UID, so that a pod is due once however many nodes change."""

    async def run(self) -> None:
        if not await self._is_needed():
            return
        while True:
            nodes = await self.changed_nodes()
            await asyncio.sleep(PAUSE_SECONDS)
            if nodes:
                await self.remind(nodes)

    async def _is_needed(self) -> bool:
        try:
            version = await self._term.api.get("/version")
        except ClusterError as error:
            log.warning("Cannot read the version of Kubernetes, and assume an old one: %s", error)
            return True
        return minor_version(version["gitVersion"]) <= LAST_MINOR

    async def changed_nodes(self) -> list[Node]:
        """Those with GPUs, since the last call."""
        before, self._seen = self._seen, self._term.parts.cache.snapshot()
        changed = []
        for name, book in self._seen.nodes.items() if self._seen.nodes is not before.nodes else ():
            if _has_gpus(book.node) and _facts(book.node) != _facts(before.book(name).node):
                changed.append(book.node)
            await self._pace.step()
        return changed

    async def remind(self, nodes: list[Node]) -> None:
        books = self._term.parts.cache.snapshot()
        admitted: dict[object, bool] = {}
        for pod in books.pods.values():
            await self._pace.step()
            if not _depends_on_retries(books, pod):
                continue
            if (rules := (pod.hosts.alternatives, pod.hosts.tolerations)) not in admitted:
                admitted[rules] = await self._any_admits(nodes, pod)
            if admitted[rules]:
                if pod.namespace not in self._due:
                    self._term.spawn(self._wake_in_turn(pod.namespace))
                self._due.setdefault(pod.namespace, {})[pod.uid] = pod

    async def _any_admits(self, nodes: list[Node], pod: Pod) -> bool:
        for node in nodes:
            if admits(node, pod):
                return True
            await self._pace.step()
        return False

    async def _wake_in_turn(self, namespace: str) -> None:
        """One at a time, so that the pods for which room is kept do not queue behind these."""
        due = self._due[namespace]
        try:
            while due:
                await self._wake(Wake(due.pop(next(iter(due)))))
        finally:
            del self._due[namespace]


def _has_gpus(node: Node) -> bool:
    return bool(node.cards) or node.foreign


def _facts(node: Node) -> object:
    """Whether it has GPUs, and what kube-scheduler's own filters read."""
    room = node.cpu, node.ram, node.pods, node.others
    return _has_gpus(node), node.uid, node.labels, node.taints, room


def _depends_on_retries(books: Snapshot, pod: Pod) -> bool:
    """We find room for a pod that we have refused, unless only kube-scheduler can judge it."""
    if pod.node or pod.outside or pod.uid in books.seats or not takes_part(pod):
        return False
    return pod.uid not in books.waiting or bool(pod.hosts.unmodelled)
