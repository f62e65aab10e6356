"""Carrying out a preemption plan."""

import asyncio
import time
from collections.abc import Collection, Sequence

from hami_operator.cluster.api import ClusterError, NotFound
from hami_operator.cluster.events import post_event
from hami_operator.formats import claims as claim_format
from hami_operator.formats import names
from hami_operator.model.pods import Pod
from hami_operator.model.waiting import Claim
from hami_operator.placement.claims import remaining
from hami_operator.reconciler.term import Term, pod_path

SHIELD_SECONDS = 30


class Evictor:
    def __init__(self, term: Term) -> None:
        self._term, self._cache = term, term.parts.cache

    async def preempt(self, claims: Sequence[Claim], delegated: Collection[str] = ()) -> None:
        """The claims share their victims. kube-scheduler itself deletes the `delegated` ones."""
        preemptor, node = claims[0].pod, claims[0].node
        victims = [
            pod for pod in remaining(self._cache.snapshot(), claims[0]) if not pod.terminating
        ]
        ours = [victim for victim in victims if victim.uid not in delegated]
        evicted = [victim for victim in victims if victim.uid in delegated]
        try:
            # Half a plan would cost pods and gain nothing, so ask about every victim first.
            await asyncio.gather(*(self._evict(victim, dry_run=True) for victim in ours))
            await asyncio.gather(*(self._record(each) for each in claims))
            for victim in ours:
                if preemptor.uid not in self._cache.snapshot().claims:
                    break
                await self._evict(victim, dry_run=False)
                evicted.append(victim)
        except ClusterError:
            async with self._cache.edit() as ledger:
                for claim in claims:
                    ledger.drop_claim(claim.pod.uid)
                    ledger.rechecks.add(claim.pod.uid)
            raise
        finally:
            if evicted and self._term.current:
                self._term.spawn(self._announce(preemptor, node, evicted))

    async def _evict(self, victim: Pod, dry_run: bool) -> None:
        options = {"preconditions": {"uid": victim.uid}, "dryRun": ["All"] if dry_run else []}
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": victim.name},
            "deleteOptions": options,
        }
        try:
            await self._term.api.post(f"{pod_path(victim)}/eviction", eviction)
        except NotFound:
            pass
        except ClusterError as error:
            async with self._cache.edit() as ledger:
                shielded = ledger.books.shielded.set(victim.uid, time.monotonic() + SHIELD_SECONDS)
                ledger.books = ledger.books._replace(shielded=shielded)
            raise ClusterError(f"pod {victim.key} cannot be evicted: {error}") from error

    async def _record(self, claim: Claim) -> None:
        pod = claim.pod
        metadata = {"uid": pod.uid, "annotations": {names.CLAIM: claim_format.encode(claim)}}
        await self._term.api.patch(pod_path(pod), {"metadata": metadata})

    async def _announce(self, preemptor: Pod, node: str, victims: Sequence[Pod]) -> None:
        self._term.parts.instruments.evictions.inc(len(victims))
        for victim in victims:
            message = f"Preempted by pod {preemptor.key}, which has a higher priority"
            await post_event(self._term.api, victim, "Preempted", message, "Normal")
            message = f"Preempting pod {victim.key} to make room on node {node}"
            await post_event(self._term.api, preemptor, "Preempting", message, "Normal")

    async def tick(self) -> None:
        now = time.monotonic()
        async with self._cache.edit() as ledger:
            for uid, until in ledger.books.shielded.items():
                if now >= until:
                    ledger.books = ledger.books._replace(shielded=ledger.books.shielded.delete(uid))
