"""From a hold to a bound pod."""

import asyncio
import logging
import time
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from typing import Any

from hami_operator.cluster.api import ClusterError, Conflict, Rejected, path
from hami_operator.formats import Json, names
from hami_operator.formats.allocations import binding_annotations
from hami_operator.formats.pods import is_finished, read_pod, version
from hami_operator.formats.refusals import discreet, explain
from hami_operator.model.cards import WHOLE, Card, Usage
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Refusal
from hami_operator.reconciler.awaiting import is_cut, needs_hand_over
from hami_operator.reconciler.bunching import Buncher
from hami_operator.reconciler.driving import Driver
from hami_operator.reconciler.handover import HandOver
from hami_operator.reconciler.prompting import Prompter
from hami_operator.reconciler.term import NotNow, Term, pod_path
from hami_operator.scheduling.scheduler import Scheduler
from hami_operator.vendors import Vendor

log = logging.getLogger(__name__)

QUEUE_SECONDS = 50
"""Within the extender's HTTP time-out in the manifests."""
ATTEMPTS = 5
_LONGEST_LABEL = 63


class Binder:
    def __init__(self, term: Term, driver: Driver, handover: HandOver, prompter: Prompter) -> None:
        self._term, self._parts, self._cache = term, term.parts, term.parts.cache
        self._driver, self._handover, self._prompter = driver, handover, prompter
        self._buncher = Buncher()
        self._vendors = term.parts.settings.defaults.vendors
        self._gathering: dict[str, asyncio.Future[Refusal | None]] = {}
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
            if uid in self._cache.snapshot().seats or self._needs_lock(pod, node):
                await self._gather(pod, node)
            elif delay := self._buncher.delay(time.monotonic()):
                await asyncio.sleep(delay)
            await self._hand_over(pod, node, deadline)
        except ClusterError:
            async with self._driver.deciding() as scheduler:
                scheduler.bind_failed(uid, self._term.now())
            raise

    def _needs_lock(self, pod: Pod, node: str) -> bool:
        return needs_hand_over(self._cache.snapshot().book(node), pod)

    async def _gather(self, pod: Pod, node: str) -> None:
        """Secure the hold of a pod that may have to wait, and wait for the rest of its group."""
        try:
            async with self._driver.deciding() as scheduler:
                self._secure(scheduler, pod, node)
                if scheduler.arrive(pod.uid, self._term.now()):
                    return
                resumed = self._gathering[pod.uid] = asyncio.get_running_loop().create_future()
            if refusal := await resumed:
                raise NotNow(explain(refusal, self._vendors[pod.vendor]))
        finally:
            self._gathering.pop(pod.uid, None)

    def resume(self, uids: Iterable[str], refusal: Refusal | None) -> None:
        for uid in uids:
            if (resumed := self._gathering.pop(uid, None)) and not resumed.done():
                resumed.set_result(refusal)

    async def _read(self, uid: str, namespace: str, name: str) -> Pod:
        body = await self._term.api.find(path("pods", namespace, name))
        if body is None or body["metadata"]["uid"] != uid:
            raise NotNow(f"pod {namespace}/{name} is gone")
        pod = read_pod(body, self._parts.settings.defaults)
        if pod.node:
            raise NotNow(f"pod {pod.key} is already bound to {pod.node}")
        await self._term.confirm()
        return pod

    def _secure(self, scheduler: Scheduler, pod: Pod, node: str) -> Charge:
        charge = scheduler.ledger.books.charges.get(pod.uid)
        if scheduler.ledger.is_gone(pod.uid) or (charge and charge.stage is Stage.BOUND):
            raise NotNow(f"pod {pod.key} is no longer waiting")
        if not self._parts.fresh:
            raise NotNow("our view of the cluster is out of date")
        if isinstance(secured := scheduler.secure(pod, node, self._term.now()), Refusal):
            raise NotNow(explain(discreet(secured, pod.namespace), self._vendors[pod.vendor]))
        return secured

    async def _hand_over(self, pod: Pod, node: str, deadline: float) -> None:
        if not self._needs_lock(pod, node):
            await self._send(pod, node, pod.version)
            return
        if is_cut(self._cache.snapshot().book(node), pod):
            # A wake-up that lands after the Binding would make the plugin's own write fail.
            await self._prompter.finish(pod)
        seen = await self._label(pod, node)
        async with self._handover.turn(node, pod, deadline):
            await self._send(pod, node, seen)

    async def _label(self, pod: Pod, node: str) -> int:
        """HAMi's monitor finds its pods by a label, which a Binding cannot set before 1.35."""
        seen = pod.version
        if len(node) > _LONGEST_LABEL or pod.labels.get(names.ASSIGNED_NODE) == node:
            return seen
        for _ in range(ATTEMPTS):
            with suppress(Conflict):
                return version(await self._term.label(pod, {names.ASSIGNED_NODE: node}, seen))
            seen = (await self._read(pod.uid, pod.namespace, pod.name)).version
        raise NotNow(f"pod {pod.key} keeps changing")

    async def _send(self, pod: Pod, node: str, seen: int) -> None:
        """Return once the pod is bound. Raise only when no Binding of ours can land any more."""
        vendor = self._vendors[pod.vendor]
        for _ in range(ATTEMPTS):
            async with self._driver.deciding() as scheduler:
                charge = self._secure(scheduler, pod, node)
                scheduler.sending(pod.uid, self._term.now())
                cards = scheduler.ledger.books.book(node).node.cards
            binding = _binding(charge, cards, vendor, seen)
            try:
                await self._term.api.post(f"{pod_path(pod)}/binding", binding)
            except ClusterError as error:
                unknown = not isinstance(error, Rejected)
                now = await self._settle(pod, seen if unknown else None)
                if not (now and now.node == node):
                    if now is None or now.node or now.version == seen or unknown:
                        raise
                    seen = now.version
                    await self._term.confirm()
                    continue
            log.info("Placed pod %s on %s, %s", pod.key, node, _described(charge, vendor))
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
                await self._term.touch(pod, version=version(body))
            except ClusterError:
                await asyncio.sleep(0.2)

    def look_up(self, pod: Pod) -> None:
        """The watch has not shown a pod that we bound. It may have come and gone in a gap."""
        if pod.uid not in self._running:
            self._start(pod.uid, self._look_up(pod))

    async def _look_up(self, pod: Pod) -> None:
        if await self._settle(pod, None) is None:
            async with self._driver.deciding() as scheduler:
                scheduler.bind_failed(pod.uid, self._term.now())


def _described(charge: Charge, vendor: Vendor) -> str:
    pod = charge.pod
    cards = (card + _amounts(use, vendor) for card, use in charge.footprint)
    group = f" for group {pod.group.name}" if pod.group else ""
    nothing = "whole GPUs from its own plugin" if pod.request.asks else "no card"
    return f"{', '.join(cards) or nothing}: chosen by {pod.request.policy.node}{group}"


def _amounts(use: Usage, vendor: Vendor) -> str:
    """A card that is shared only by count has no memory to speak of."""
    amounts = [f"{use.memory} MiB"] if vendor.memory else []
    if vendor.cores:
        unit = "% of cores" if vendor.whole_cores == WHOLE else f" of {vendor.whole_cores} cores"
        is_sliced = vendor.quota_resources[1] != vendor.cores
        amounts.append(f"{use.cores} {vendor.count}" if is_sliced else f"{use.cores}{unit}")
    return f" ({', '.join(amounts)})" if amounts else ""


def _binding(charge: Charge, cards: Iterable[Card], vendor: Vendor, seen: int) -> Json:
    pod = charge.pod
    metadata: Json = {"name": pod.name, "uid": pod.uid, "resourceVersion": str(seen)}
    if charge.allocation:
        metadata["annotations"] = binding_annotations(charge, cards, time.time(), vendor)
        if len(charge.node) <= _LONGEST_LABEL:
            metadata["labels"] = {names.ASSIGNED_NODE: charge.node}  # See the admission policies.
    return {"metadata": metadata, "target": {"kind": "Node", "name": charge.node}}
