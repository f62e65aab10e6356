"""The scheduling reconciler of one term: it takes over, then answers kube-scheduler."""

import asyncio
import time
from collections.abc import Collection, Iterable, Mapping

from hami_operator.cache.ledger import Ledger
from hami_operator.cluster.api import Rejected, path
from hami_operator.formats import claims as claim_format
from hami_operator.formats import names
from hami_operator.formats.pods import LIVE, read_pod
from hami_operator.model.books import Stage
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.placement.claims import remaining
from hami_operator.placement.decisions import GROUP_REASONS, Verdict, claim_for
from hami_operator.placement.groups import muster, plan_group
from hami_operator.placement.placer import Placement
from hami_operator.reconciler.binding import Binder
from hami_operator.reconciler.evicting import Evictor
from hami_operator.reconciler.gathering import Gatherings
from hami_operator.reconciler.handover import HandOver
from hami_operator.reconciler.reporting import Reporter
from hami_operator.reconciler.term import NotNow, Term
from hami_operator.reconciler.waking import VICTIM_SECONDS, Waker

TICK_SECONDS = 0.5
_PARALLEL_TOUCHES = 32


class Reconciler:
    def __init__(self, term: Term) -> None:
        self.term, self._parts, self._cache = term, term.parts, term.parts.cache
        self._gatherings, self._handover = Gatherings(term), HandOver(term)
        self._evictor = Evictor(term)
        self._waker = Waker(term, self._gatherings, self._evictor)
        self.binder = Binder(term, self._handover, self._gatherings)

    async def take_over(self) -> None:
        """Void whatever an earlier leader may still have in flight, then catch up with it."""
        settings = self._parts.settings
        unbound = await self.term.api.items(path("pods"), fieldSelector=f"{LIVE},spec.nodeName=")
        profiles = settings.defaults.profiles
        bodies = [body for body in unbound if body["spec"]["schedulerName"] in profiles]
        pods = [read_pod(body, settings.defaults) for body in bodies]
        limit = asyncio.Semaphore(_PARALLEL_TOUCHES)
        await asyncio.gather(*(self.term.spawn(self._void(pod, limit)) for pod in pods))
        await self._parts.watches["pods"].relist()
        async with self._cache.edit() as ledger:
            for pod, body in zip(pods, bodies, strict=True):
                stored = (body["metadata"].get("annotations") or {}).get(names.CLAIM)
                claim = stored and claim_format.decode(stored, pod)
                if not claim or pod.uid in ledger.books.charges or ledger.is_gone(pod.uid):
                    continue
                # If the old leader did not get to evict them all, the pod plans afresh.
                if all(victim.terminating for victim in remaining(ledger.books, claim)):
                    self._waker.refuse(ledger, pod, Refusal(Reason.PREEMPTING, claim.node))
                    ledger.keep(claim._replace(until=time.monotonic() + VICTIM_SECONDS))
                    ledger.opened_nodes.add(claim.node)
            self._reseat(ledger, pods)

    def _reseat(self, ledger: Ledger, unbound: Iterable[Pod]) -> None:
        """Keep room for the rest of each group that the earlier leader had only partly bound."""
        known = (ledger.books.pods.get(pod.uid) for pod in unbound)
        members = {
            pod.group.key: pod
            for pod in known
            if pod and pod.group and not (pod.node or pod.gated or pod.terminating)
        }
        for pod in members.values():
            standing = muster(ledger.books, pod)
            if standing.running and standing.needed > 0 and pod.uid not in ledger.books.claims:
                seats = plan_group(ledger.books, pod, self._parts.decider.placer, None)
                self._waker.keep(ledger, () if isinstance(seats, Refusal) else seats)

    async def _void(self, pod: Pod, limit: asyncio.Semaphore) -> None:
        async with limit:
            try:
                await self.term.touch(pod)
            except Rejected as error:
                # Gone or replaced, or some admission rule keeps everyone from changing this
                # pod. That must not stop scheduling for all the others.
                if error.status in (401, 429):
                    raise

    async def run(self) -> None:
        """Keep house until the term ends."""
        waking = self.term.spawn(self._waker.run())
        chores = (self.binder, self._gatherings, self._handover, self._evictor, self._waker)
        reporter = Reporter(self.term)
        while self.term.current:
            if waking.done():  # Its fault is in the log. It must not cost all later wake-ups.
                waking = self.term.spawn(self._waker.run())
            for chore in (*chores, reporter):
                await chore.tick()
            await asyncio.sleep(TICK_SECONDS)

    async def filter(self, pod: Pod, offered: Collection[str]) -> Verdict:
        """Decide and hold in one step. Makes no API call."""
        async with self._cache.edit() as ledger:
            charge = ledger.books.charges.get(pod.uid)
            if charge and charge.stage is not Stage.HELD:
                if charge.node not in offered:
                    raise NotNow(f"pod {pod.key} is already on its way to {charge.node}")
                return Verdict(Placement(0, charge.node, charge.allocation))
            if pod.node or ledger.is_gone(pod.uid):
                raise NotNow(f"pod {pod.key} is no longer waiting")
            if self._cache.opened.is_set() and self._is_outranked(ledger, pod):
                self._waker.share_out(ledger)
            self._waker.note_call(ledger, pod, offered)
            return self._apply(ledger, pod, self._parts.decider.decide(ledger.books, pod, offered))

    def _is_outranked(self, ledger: Ledger, pod: Pod) -> bool:
        return max(ledger.books.waiting_priorities, default=pod.priority) > pod.priority

    def _apply(self, ledger: Ledger, pod: Pod, verdict: Verdict) -> Verdict:
        if found := verdict.placement:
            until = time.monotonic() + self._parts.settings.hold_seconds
            ledger.hold(pod, found.node, found.allocation, until)
        else:
            assert verdict.refusal is not None
            if not any(claim.pod.uid == pod.uid for claim in verdict.claims):
                if self._fails_its_group(ledger, pod, verdict.refusal):
                    self._gatherings.disband(ledger, pod)
                    return verdict._replace(claims=())
                if verdict.refusal.reason is not Reason.PREEMPTING:
                    ledger.drop_claim(pod.uid)
            self._waker.refuse(ledger, pod, verdict.refusal)
        self._waker.keep(ledger, verdict.claims)
        return verdict

    def _fails_its_group(self, ledger: Ledger, pod: Pod, refusal: Refusal) -> bool:
        """Whether the group cannot do without this pod, which has found no place."""
        if not pod.group or refusal.reason in GROUP_REASONS or refusal.reason is Reason.PREEMPTING:
            return False
        standing = muster(ledger.books, pod)
        essential = standing.forming and len(standing.unbound) <= standing.needed
        return essential and not self._gatherings.is_complete(pod.group)

    async def preempt(self, pod: Pod, proposed: Mapping[str, list[str]]) -> dict[str, list[str]]:
        """kube-scheduler wants victims for CPU or RAM. Returns those that it may delete."""
        async with self._cache.edit() as ledger:
            books, decider = ledger.books, self._parts.decider
            claim = books.claims.get(pod.uid)
            if pod.problem or ledger.is_gone(pod.uid) or pod.uid in books.charges:
                return {}
            if claim and (remaining(books, claim) or not claim.victims):
                return {}  # Room is on its way already.
            if pod.group and muster(books, pod).needed > 1:
                # Victims for one member would not make the group run.
                verdict = decider.form_group(books, pod)
                if verdict.refusal:
                    self._apply(ledger, pod, verdict)
                return {}
            plan = decider.complete(books, pod, proposed)
            if plan is None:
                return {}
            claim = claim_for(pod, plan)
            here = [uid for uid in claim.victims if books.charges[uid].node == plan.node]
            self._waker.refuse(ledger, pod, Refusal(Reason.PREEMPTING, plan.node))
            self._waker.keep(ledger, [claim], delegated=here)
            return {plan.node: here} if here else {}
