"""What the reconciler's parts share while we lead."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hami_operator.cache.device_cache import DeviceCache
from hami_operator.cache.freshness import Freshness
from hami_operator.cluster.api import TIMEOUT, Api, ClusterError, NotFound, path
from hami_operator.cluster.leadership import Leadership
from hami_operator.formats import Json, gates, names
from hami_operator.formats.queues import Stored
from hami_operator.instruments import Instruments
from hami_operator.model.pods import Pod
from hami_operator.scheduling.planner import Planner
from hami_operator.settings import OperatorSettings

log = logging.getLogger(__name__)
_Result = TypeVar("_Result")


class NotNow(ClusterError):  # noqa: N818
    """We cannot do this at the moment. kube-scheduler shows the message and tries again."""


@dataclass(frozen=True)
class Parts:
    api: Api
    cache: DeviceCache
    planner: Planner
    leadership: Leadership
    watches: dict[str, Freshness]
    settings: OperatorSettings
    instruments: Instruments
    statuses: dict[str, Stored]
    """Each queue's, as last seen. They are kept out of the books, as nothing is decided by them."""

    @property
    def fresh(self) -> bool:
        return all(watch.fresh for watch in self.watches.values())


@dataclass
class Term:
    """Every write goes through here, so none is made after the Lease may have passed on."""

    parts: Parts
    name: str
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)
    ended: bool = False
    """The next term has the same name if the Lease lapsed only in our own view."""
    epoch: float = field(default_factory=lambda: time.time() - time.monotonic())

    def now(self) -> float:
        """Seconds since 1970. It never jumps, and can be compared with a pod's timestamps."""
        return self.epoch + time.monotonic()

    @property
    def current(self) -> bool:
        return not self.ended and self.parts.leadership.term == self.name

    @property
    def api(self) -> Api:
        if not self.current:
            raise NotNow("this replica no longer leads")
        return self.parts.api

    async def confirm(self) -> None:
        """Call between a read and the write that is conditional on it.

        A new leader voids our writes by raising the object's version. A version that we read
        after that would undo it, so the Lease has to be ours after the read.
        """
        if not await self.parts.leadership.confirm():
            raise NotNow("this replica no longer leads")

    def spawn(self, work: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self._reap)
        if self.ended:
            task.cancel()
        return task

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self.tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            if isinstance(error, ClusterError):
                log.info("%s", error)
            else:
                log.error("A task failed", exc_info=error)

    async def end(self) -> None:
        self.ended = True
        while self.tasks:
            for task in self.tasks:
                task.cancel()
            # A cancellation that meets a time-out, as after a pause, can be taken for it and lost.
            await asyncio.wait(self.tasks, timeout=0.1)
        async with self.parts.cache.edit() as ledger:
            ledger.abdicate()

    async def touch(
        self, pod: Pod, nominate: str = "", version: int = 0, seconds: float = TIMEOUT
    ) -> None:
        """Raise the pod's version. That wakes it, and voids any Binding made for an older one."""
        patch = self._waking(pod, nominate)
        if version:
            patch["metadata"]["resourceVersion"] = str(version)
        await self._patch(pod, patch, seconds)

    async def let_in(self, pod: Pod, nominate: str) -> None:
        """The status cannot change in the same write, and must be right before the gate goes."""
        status = gates.UNTOLD if pod.told else {}
        if nominate and nominate != pod.nominated:
            status = status | {"nominatedNodeName": nominate}
        if status:
            await self._patch(pod, {"metadata": {"uid": pod.uid}, "status": status})
        body = await self.api.patch(
            pod_path(pod), self._waking(pod) | gates.LIFT, "strategic-merge"
        )
        if body["status"].get("message"):  # The watch had not shown it yet.
            await self._patch(pod, {"metadata": {"uid": pod.uid}, "status": gates.UNTOLD})

    async def tell(self, pod: Pod, message: str) -> None:
        """Only at the version that we know, so that it never lands on a pod that was let in."""
        metadata = {"uid": pod.uid, "resourceVersion": str(pod.version)}
        patch = {"metadata": metadata, "status": gates.told(message)}
        await self.api.patch(f"{pod_path(pod)}/status", patch, "strategic-merge")

    def _waking(self, pod: Pod, nominate: str = "") -> Json:
        return _annotating(pod, {names.WAKE: str(int(self.now() * 1e9))}, nominate)

    async def annotate(self, pod: Pod, annotations: Json, nominate: str | None = "") -> None:
        """With None for `nominate`, the pod loses its nomination."""
        body = await self._patch(pod, _annotating(pod, annotations, nominate))
        if "deletionTimestamp" in body["metadata"]:  # Such a write succeeds, and is not stored.
            raise NotFound(404, f"pod {pod.key} is being deleted")

    async def label(self, pod: Pod, labels: Json, version: int) -> Json:
        metadata = {"resourceVersion": str(version), "labels": labels}
        return await self._patch(pod, {"metadata": metadata})

    async def _patch(self, pod: Pod, patch: Json, seconds: float = TIMEOUT) -> Json:
        """Through the status, which other people's webhooks for pod updates do not stand before."""
        where, kind = f"{pod_path(pod)}/status", "application/merge-patch+json"
        return await self.api.call("PATCH", where, patch, content_type=kind, seconds=seconds)


def _annotating(pod: Pod, annotations: Json, nominate: str | None) -> Json:
    status = {"status": {"nominatedNodeName": nominate}} if nominate != "" else {}
    return {"metadata": {"uid": pod.uid, "annotations": annotations}, **status}


def pod_path(pod: Pod) -> str:
    return path("pods", pod.namespace, pod.name)
