"""The waiting list: keeping room for pods that now fit, and prompting kube-scheduler to retry.

kube-scheduler cannot see cards, so without a prompt it may leave a pod for five minutes.
"""

import asyncio
import time
from collections.abc import Collection, Sequence

from hami_operator.cache.ledger import Ledger
from hami_operator.cluster.api import ClusterError, Rejected
from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.waiting import Claim, Waiter
from hami_operator.placement.claims import remaining
from hami_operator.placement.decisions import SAMPLED_FROM, is_sample
from hami_operator.placement.groups import muster
from hami_operator.placement.searches import FEW_CONTAINERS
from hami_operator.placement.waking import Openings, in_turn, lead, offers, preemptors
from hami_operator.reconciler.evicting import Evictor
from hami_operator.reconciler.gathering import Gatherings
from hami_operator.reconciler.term import Term, pod_path, touching

OFFER_SECONDS = 6
"""Longer than kube-scheduler's longest back-off in the manifests."""
VICTIM_SECONDS = 15
"""How long a claim lasts while none of its victims is terminating."""
LONGEST_PAUSE = 300
LEADS_PER_TICK = 4


class Waker:
    def __init__(self, term: Term, gatherings: Gatherings, evictor: Evictor) -> None:
        self._term, self._parts, self._cache = term, term.parts, term.parts.cache
        self._gatherings, self._evictor = gatherings, evictor
        self._led: dict[str, tuple[object, ...]] = {}

    async def run(self) -> None:
        while True:
            await self._cache.opened.wait()
            started = time.monotonic()
            if self._parts.fresh:
                async with self._cache.edit() as ledger:
                    self.share_out(ledger)
            # A long waiting list must leave most of the time to the pods that can be placed.
            await asyncio.sleep(0.02 + 4 * (time.monotonic() - started))

    def share_out(self, ledger: Ledger) -> None:
        self._cache.opened.clear()
        notes = (
            ledger.opened_nodes,
            ledger.eased_namespaces,
            ledger.changed_groups,
            ledger.rechecks,
        )
        openings = Openings(*map(frozenset, notes))
        for note in notes:
            note.clear()
        claims, reworded = offers(ledger.books, openings, self._parts.decider)
        for waiter in reworded:
            ledger.books = ledger.books.with_waiter(waiter)
            if not any(claim.pod.uid == waiter.pod.uid for claim in claims):
                self._term.spawn(self._wake(waiter.pod, ""))
        self.keep(ledger, claims)

    def note_call(self, ledger: Ledger, pod: Pod, offered: Collection[str]) -> None:
        """Learn from a filter call whether kube-scheduler turned down the node we pointed at."""
        claim = ledger.books.claims.get(pod.uid)
        pointless = claim and not claim.victims and claim.node not in offered
        if claim and pointless and (pod.nominated == claim.node or not is_sample(pod, offered)):
            self._rule_out(ledger, claim)

    def refuse(self, ledger: Ledger, pod: Pod, refusal: Refusal) -> None:
        ledger.release_hold(pod.uid)
        waiter = ledger.books.waiting.get(pod.uid) or Waiter(pod, refusal)
        waiter = _searching_on(waiter._replace(pod=pod, refusal=refusal))
        ledger.books = ledger.books.with_waiter(waiter)

    def keep(
        self, ledger: Ledger, claims: Sequence[Claim], delegated: Collection[str] = ()
    ) -> None:
        """Record claims, then start their evictions or wake their pods."""
        now, plans = time.monotonic(), dict[tuple[str, ...], list[Claim]]()
        for claim in claims:
            pod = claim.pod
            if claim is ledger.books.claims.get(pod.uid) or pod.uid in ledger.books.charges:
                continue
            seconds: float = VICTIM_SECONDS if claim.victims else OFFER_SECONDS
            if claim.victims:
                plans.setdefault(claim.victims, []).append(claim)
            elif pod.uid in ledger.books.waiting:
                self._term.spawn(self._wake(pod, claim.node))
            if pod.group and not claim.victims and muster(ledger.books, pod).forming:
                self._gatherings.begin(pod)
                seconds = self._parts.settings.gather_seconds + 1
            ledger.keep(claim._replace(until=now + seconds))
        for sharing in plans.values():
            self._term.spawn(self._evictor.preempt(sharing, delegated))

    async def _wake(self, pod: Pod, node: str) -> None:
        self._parts.instruments.wakes.inc()
        try:
            if node and pod.sampled and len(self._cache.snapshot().nodes) >= SAMPLED_FROM:
                # kube-scheduler looks at a sample of the nodes, and at a nominated one first.
                patch = {"metadata": touching(pod), "status": {"nominatedNodeName": node}}
                await self._term.api.patch(f"{pod_path(pod)}/status", patch)
            else:
                await self._term.touch(pod)
        except ClusterError as error:
            async with self._cache.edit() as ledger:
                if isinstance(error, Rejected) and error.status in (404, 409, 422):
                    ledger.forget_waiter(pod.uid)  # It is gone or bound.
            # Otherwise its claim runs out, and it is tried again.

    async def tick(self) -> None:
        now = time.monotonic()
        async with self._cache.edit() as ledger:
            for claim in ledger.books.claims.values():
                self._age(ledger, claim, now)
            for waiter in ledger.books.waiting.values():
                if waiter.retry_at is not None and now >= waiter.retry_at:
                    forgiven = waiter._replace(ruled_out=frozenset(), retry_at=None)
                    ledger.books = ledger.books.with_waiter(_searching_on(forgiven))
                    ledger.rechecks.add(waiter.pod.uid)
            if self._parts.fresh:
                self._look_for_victims(ledger)

    def _age(self, ledger: Ledger, claim: Claim, now: float) -> None:
        if any(victim.terminating for victim in remaining(ledger.books, claim)):
            ledger.keep(claim._replace(until=now + VICTIM_SECONDS))
        elif now >= claim.until:
            if not claim.victims:
                self._rule_out(ledger, claim)
            ledger.drop_claim(claim.pod.uid)
            ledger.rechecks.add(claim.pod.uid)

    def _rule_out(self, ledger: Ledger, claim: Claim) -> None:
        waiter = ledger.books.waiting.get(claim.pod.uid)
        if waiter is None:
            return
        waiter = _paused(waiter)._replace(ruled_out=waiter.ruled_out | {claim.node})
        ledger.books = ledger.books.with_waiter(waiter)

    def _look_for_victims(self, ledger: Ledger) -> None:
        """A budget may have loosened, or a pod of lower priority may have started."""
        books = ledger.books
        state = _protection(books)
        waiters = {waiter.pod.uid: waiter for waiter in preemptors(books)}
        # Those that have gone longest without a look come first.
        self._led = {uid: () for uid in waiters if uid not in self._led} | {
            uid: seen for uid, seen in self._led.items() if uid in waiters
        }
        due = [uid for uid, seen in self._led.items() if seen != state][:LEADS_PER_TICK]
        for waiter in sorted((waiters[uid] for uid in due), key=lambda each: in_turn(each.pod)):
            del self._led[waiter.pod.uid]
            self._led[waiter.pod.uid] = state
            if waiter.refusal.reason is Reason.GROUP_NO_ROOM:
                ledger.rechecks.add(waiter.pod.uid)
            elif claim := lead(ledger.books, waiter, self._parts.decider):
                self.keep(ledger, [claim])


def _paused(waiter: Waiter) -> Waiter:
    """Due for another look, after a pause that doubles each time."""
    if waiter.retry_at is not None:
        return waiter
    pause = min(2.0 ** min(waiter.setbacks + 1, 10), LONGEST_PAUSE)
    return waiter._replace(setbacks=waiter.setbacks + 1, retry_at=time.monotonic() + pause)


def _searching_on(waiter: Waiter) -> Waiter:
    """One call may not have searched every node for a pod with many GPU containers."""
    return _paused(waiter) if len(waiter.pod.request.asks) > FEW_CONTAINERS else waiter


def _protection(books: Snapshot) -> tuple[object, ...]:
    """Changes when different pods may have become evictable."""
    return books.priorities, books.budgets, books.shielded, len(books.holds), len(books.nodes)
