"""From a hold to a bound pod."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from hami_operator.cache.ledger import Ledger
from hami_operator.cluster.api import ClusterError, Conflict, Rejected, path
from hami_operator.formats import Json, names
from hami_operator.formats.allocations import binding_annotations
from hami_operator.formats.pods import is_finished, read_pod, version
from hami_operator.formats.refusals import explain
from hami_operator.model.books import Charge, Stage
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import nearest_miss
from hami_operator.placement.claims import view
from hami_operator.placement.decisions import is_sound
from hami_operator.placement.quota import allowance
from hami_operator.reconciler.gathering import Gatherings
from hami_operator.reconciler.handover import HandOver
from hami_operator.reconciler.term import NotNow, Term, pod_path

QUEUE_SECONDS = 50
"""Within the extender's HTTP time-out in the manifests."""
SETTLE_SECONDS = 5
ATTEMPTS = 5
_LONGEST_LABEL = 63


class Binder:
    def __init__(self, term: Term, handover: HandOver, gatherings: Gatherings) -> None:
        self._term, self._parts, self._cache = term, term.parts, term.parts.cache
        self._handover, self._gatherings = handover, gatherings
        self._running: dict[str, asyncio.Task[None]] = {}

    async def bind(self, uid: str, namespace: str, name: str, node: str) -> None:
        """Raises `ClusterError`. The work goes on if the caller hangs up, and a repeat joins it."""
        while earlier := self._running.get(uid):
            await asyncio.wait([earlier])
        task = self._start(uid, self._bind(uid, namespace, name, node))
        await asyncio.wait([task])
        if task.cancelled():
            raise NotNow("this replica no longer leads")
        task.result()

    def _start(self, uid: str, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._running[uid] = self._term.spawn(work)
        task.add_done_callback(lambda _: self._running.pop(uid))
        return task

    async def _bind(self, uid: str, namespace: str, name: str, node: str) -> None:
        deadline = time.monotonic() + QUEUE_SECONDS
        books = self._cache.snapshot()
        charge = books.charges.get(uid)
        if charge and charge.stage is not Stage.HELD:
            # With no bind running, a sent Binding is one that is known to have landed.
            if charge.node != node:
                raise NotNow(f"pod {namespace}/{name} is already bound to {charge.node}")
            return
        pod = (
            charge.pod if charge else books.pods.get(uid) or await self._read(uid, namespace, name)
        )
        try:
            async with self._cache.edit() as ledger:
                self._secure(ledger, pod, node)
            async with self._gatherings.together(pod):
                await self._hand_over(pod, node, deadline)
        except ClusterError:
            async with self._cache.edit() as ledger:
                failed = ledger.books.charges.get(uid)
                ledger.release_hold(uid)
                if failed and failed.stage is not Stage.BOUND:
                    self._gatherings.keep_seat(ledger, failed)
            raise

    async def _read(self, uid: str, namespace: str, name: str) -> Pod:
        body = await self._term.api.find(path("pods", namespace, name))
        if body is None or body["metadata"]["uid"] != uid:
            raise NotNow(f"pod {namespace}/{name} is gone")
        pod = read_pod(body, self._parts.settings.defaults)
        if pod.node:
            raise NotNow(f"pod {pod.key} is already bound to {pod.node}")
        await self._term.confirm()
        return pod

    def _secure(self, ledger: Ledger, pod: Pod, node: str) -> Charge:
        """The pod's hold on this node: the one that it has if that is still good, or a new one."""
        charge = ledger.books.charges.get(pod.uid)
        if ledger.is_gone(pod.uid) or (charge and charge.stage is Stage.BOUND):
            raise NotNow(f"pod {pod.key} is no longer waiting")
        if not self._parts.fresh:
            raise NotNow("our view of the cluster is out of date")
        if charge and charge.node == node and is_sound(ledger.books, pod.uid):
            return charge
        if pod.problem:
            raise NotNow(pod.problem)
        seen, placer = view(ledger.books, pod), self._parts.decider.placer
        found = placer.choose(seen, pod, [node], allowance(seen, pod))
        if found is None:
            raise NotNow(
                explain(
                    nearest_miss(placer.refusals(seen, pod, [node], allowance(seen, pod)).values())
                )
            )
        ledger.hold(
            pod, node, found.allocation, time.monotonic() + self._parts.settings.hold_seconds
        )
        return ledger.books.charges[pod.uid]

    async def _hand_over(self, pod: Pod, node: str, deadline: float) -> None:
        if not pod.request.asks or self._cache.snapshot().book(node).node.lock_free:
            await self._send(pod, node, pod.version)
            return
        seen = await self._label(pod, node)
        async with self._handover.turn(node, pod, deadline):
            await self._send(pod, node, seen)

    async def _label(self, pod: Pod, node: str) -> int:
        """HAMi's monitor finds its pods by a label, which a Binding cannot set before 1.35."""
        seen = pod.version
        if len(node) > _LONGEST_LABEL or pod.labels.get(names.ASSIGNED_NODE) == node:
            return seen
        for _ in range(ATTEMPTS):
            metadata = {"resourceVersion": str(seen), "labels": {names.ASSIGNED_NODE: node}}
            with suppress(Conflict):
                return version(await self._term.api.patch(pod_path(pod), {"metadata": metadata}))
            seen = (await self._read(pod.uid, pod.namespace, pod.name)).version
        raise NotNow(f"pod {pod.key} keeps changing")

    async def _send(self, pod: Pod, node: str, seen: int) -> None:
        """Return once the pod is bound. Raise only when no Binding of ours can land any more."""
        for _ in range(ATTEMPTS):
            async with self._cache.edit() as ledger:
                charge = self._secure(ledger, pod, node)
                ledger.mark_sent(pod.uid, time.monotonic() + SETTLE_SECONDS)
            try:
                await self._term.api.post(f"{pod_path(pod)}/binding", _binding(charge, seen))
            except ClusterError as error:
                unknown = not isinstance(error, Rejected)
                now = await self._settle(pod, seen if unknown else None)
                if now and now.node == node:
                    return
                if now is None or now.node or now.version == seen or unknown:
                    raise
                seen = now.version
                await self._term.confirm()
            else:
                return
        raise NotNow(f"pod {pod.key} keeps changing")

    async def _settle(self, pod: Pod, in_flight: int | None) -> Pod | None:
        """The pod, at a version other than that of a Binding in flight. None if it is over."""
        while True:
            try:
                body = await self._term.api.find(pod_path(pod))
                if body is None or body["metadata"]["uid"] != pod.uid or is_finished(body):
                    return None
                if version(body) != in_flight:
                    return read_pod(body, self._parts.settings.defaults)
                await self._term.touch(pod, resourceVersion=str(in_flight))
            except ClusterError:
                await asyncio.sleep(0.2)

    async def tick(self) -> None:
        now = time.monotonic()
        async with self._cache.edit() as ledger:
            for uid, due in ledger.books.holds.items():
                if now < due or uid in self._running:
                    continue
                charge = ledger.books.charges[uid]
                if charge.stage is Stage.HELD:
                    ledger.release(uid)
                    self._parts.instruments.expired_holds.inc()
                else:
                    ledger.mark_sent(uid, now + SETTLE_SECONDS)
                    self._start(uid, self._look_up(charge.pod))

    async def _look_up(self, pod: Pod) -> None:
        """The watch has not shown a pod that we bound. It may have come and gone in a gap."""
        if await self._settle(pod, None) is None:
            async with self._cache.edit() as ledger:
                ledger.release_hold(pod.uid)


def _binding(charge: Charge, seen: int) -> Json:
    pod = charge.pod
    metadata: Json = {"name": pod.name, "uid": pod.uid, "resourceVersion": str(seen)}
    if charge.allocation:
        now = time.time()
        metadata["annotations"] = binding_annotations(
            charge.allocation, pod.containers, charge.node, now
        )
    return {"metadata": metadata, "target": {"kind": "Node", "name": charge.node}}
