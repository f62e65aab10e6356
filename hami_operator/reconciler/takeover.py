"""The start of a term: void whatever an earlier leader may have in flight, then catch up."""

import asyncio
import logging
from contextlib import suppress

from hami_operator.cluster.api import ClusterError, Conflict, Rejected, Throttled, path
from hami_operator.cluster.watch import Pace
from hami_operator.formats import claims
from hami_operator.formats.pods import LIVE, read_pod, version
from hami_operator.model.pods import Pod
from hami_operator.model.reservations import Claim
from hami_operator.reconciler.driving import SLICE_SECONDS, Driver
from hami_operator.reconciler.prompting import Prompter
from hami_operator.reconciler.term import Term, pod_path

log = logging.getLogger(__name__)

WEBHOOK_SECONDS = 35
"""Longer than any webhook may take, so that the API server gets to name one that hangs."""
RETRY_SECONDS = 5


class Takeover:
    def __init__(self, term: Term, driver: Driver, prompter: Prompter) -> None:
        self._term, self._parts = term, term.parts
        self._driver, self._prompter = driver, prompter
        self._blocked: dict[str, list[Pod]] = {}
        """By namespace, the pods that a failing webhook keeps us from touching."""

    async def run(self) -> None:
        parts, pace = self._parts, Pace()
        stored: dict[str, Claim | None] = {}
        touches, uids = [], []
        async for page in self._term.api.pages(
            path("pods"), fieldSelector=f"{LIVE},spec.nodeName="
        ):
            for body in page["items"] or ():
                if body["spec"]["schedulerName"] in parts.settings.defaults.profiles:
                    pod = read_pod(body, parts.settings.defaults)
                    uids.append(pod.uid)
                    if claims.is_stored(body):
                        stored[pod.uid] = claims.read_claim(body, pod)
                    if not pod.outside:  # No Binding can be on its way for one that is.
                        touches.append(self._term.spawn(self._void(pod)))
                    await pace.step()
        await asyncio.gather(*touches)
        for pods in self._blocked.values():
            self._term.spawn(self._void_later(pods))
        await parts.watches["pods"].relist()
        books = parts.cache.snapshot()
        for name in books.nodes:
            parts.planner.placer.warm(books, [name])
            await pace.step()
        await self._restore(uids, stored)

    async def _restore(self, uids: list[str], stored: dict[str, Claim | None]) -> None:
        async with self._driver.deciding() as scheduler:
            known = filter(None, map(scheduler.ledger.books.pods.get, uids))
            unbound = [pod for pod in known if not pod.node]
            scheduler.take_over(unbound, stored, self._term.now())
        while scheduler.is_sharing:
            await self._driver.work(SLICE_SECONDS, urgent=True)
            await asyncio.sleep(0)

    async def _void(self, pod: Pod) -> None:
        async with self._prompter.turn(pod):
            if pod.namespace in self._blocked or not await self._touch(pod):
                self._blocked.setdefault(pod.namespace, []).append(pod)

    async def _void_later(self, pods: list[Pod]) -> None:
        while pods:
            try:
                if await self._touch(pods[-1]):
                    pods.pop()
                    continue
            except ClusterError as error:
                log.warning("Cannot touch pod %s: %s", pods[-1].key, error)
            await asyncio.sleep(RETRY_SECONDS)

    async def _touch(self, pod: Pod) -> bool:
        """Whatever keeps everyone from changing one pod must not stop scheduling for the others."""
        try:
            await self._touch_unless_bound(pod)
        except Rejected as error:  # Gone, replaced, or forbidden by some admission rule.
            if isinstance(error, Throttled) or error.status == 401:
                raise
        except ClusterError as error:
            if "failed calling webhook" not in str(error):
                raise
            log.warning("Cannot touch pod %s: %s", pod.key, error)
            return False
        return True

    async def _touch_unless_bound(self, pod: Pod) -> None:
        """The Binding may have won. HAMi's MIG plugin then fails a pod that is written to."""
        seen = pod.version
        while True:
            with suppress(Conflict):
                return await self._term.touch(pod, version=seen, seconds=WEBHOOK_SECONDS)
            body = await self._term.api.get(pod_path(pod))
            if body["metadata"]["uid"] != pod.uid or body["spec"].get("nodeName"):
                return None
            seen = version(body)
