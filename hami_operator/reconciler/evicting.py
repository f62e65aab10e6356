"""Carrying out a preemption."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from hami_operator.cluster.api import ClusterError, Conflict, NotFound, Rejected, Throttled, path
from hami_operator.cluster.events import post_event
from hami_operator.formats import is_name, remaking
from hami_operator.formats.consent import controller
from hami_operator.model.charges import Charge
from hami_operator.model.pods import Group, Pod
from hami_operator.reconciler.announcing import REFUSED, Causes, Notice
from hami_operator.reconciler.awaiting import would_fail_another
from hami_operator.reconciler.counting import count_finished
from hami_operator.reconciler.driving import Driver
from hami_operator.reconciler.prompting import PARALLEL_WRITES, Prompter
from hami_operator.reconciler.term import Term, pod_path
from hami_operator.scheduling.effects import Evict, Prepare

log = logging.getLogger(__name__)
_Item = TypeVar("_Item")

HAND_OVER_SECONDS = 3
ATTEMPTS = 4


class Evictor:
    def __init__(self, term: Term, driver: Driver, prompter: Prompter) -> None:
        self._term, self._cache = term, term.parts.cache
        self._driver, self._prompter = driver, prompter

    async def prepare(self, effect: Prepare) -> None:
        """Half a plan would cost pods and gain nothing, so every victim is asked about first."""
        plan, refused, stored = effect.plan, [], False

        async def rehearse(victim: Charge) -> None:
            stays = plan.ground.moves and not await self._would_be_remade(victim.pod)
            if stays or not await self._evict(victim.pod, dry_run=True):
                refused.append(victim)

        try:
            await _in_parallel(rehearse, plan.victims)
            if not refused:
                await self._count_finished(plan.victims)
                writes = (self._prompter.store(plan, c, effect.nominate) for c in effect.claims)
                await asyncio.gather(*writes)
                stored = True
        except ClusterError as error:
            log.warning("Cannot preempt for pod %s: %s", effect.claims[0].seat.pod.key, error)
        async with self._driver.deciding() as scheduler:
            scheduler.prepared(plan, refused, stored, self._term.now())
        if refused and not plan.ground.moves:
            await post_event(self._term.api, effect.claims[0].seat.pod, *REFUSED)

    async def _count_finished(self, victims: Iterable[Charge]) -> None:
        """With those, a group may keep its minimum, and the last look then spares the rest."""
        groups = Counter(each.pod.group for each in victims if each.pod.group)
        doubtful = {group.key: group for group, n in groups.items() if group.owner and n > 1}
        await _in_parallel(partial(count_finished, self._term), doubtful.values())

    async def _would_be_remade(self, pod: Pod) -> bool:
        api = self._term.api
        if not (body := await api.find(pod_path(pod))):
            return True
        quotas = await api.items(path("resourcequotas", pod.namespace))
        ranges = await api.items(path("limitranges", pod.namespace))
        obstacle = remaking.by_quotas(body, quotas) or remaking.by_limit_ranges(body, ranges)
        owner = controller(body["metadata"])
        if not obstacle and owner.get("kind") == "StatefulSet":
            where = path("statefulsets", pod.namespace, owner["name"], "apps/v1")
            found = await api.find(where) if is_name(owner["name"]) else None
            obstacle = remaking.by_stateful_set(body, found)
        if obstacle:
            log.info("Pod %s is not moved: %s", pod.key, obstacle)
        return not obstacle

    async def evict(self, effect: Evict) -> None:
        plan, causes = effect.plan, Causes(self._cache.snapshot(), effect)
        await self._let_hand_overs_end(plan.victims)
        refused: list[Charge] = []
        untried: list[Charge] = []
        broken: set[Group] = set()

        async def evict(victim: Charge) -> None:
            wanted = self._cache.snapshot().is_current(plan) and not (refused or untried)
            # What is left of a group would only hold its cards idle.
            if not (wanted or victim.pod.group in broken):
                untried.append(victim)
                return
            try:
                evicted = await self._evict(victim.pod, dry_run=False)
            except Throttled:
                untried.append(victim)
                return
            if evicted:
                broken.update(filter(None, [victim.pod.group]))
                self._announce(causes.notice(victim))
            else:
                refused.append(victim)

        # Those that a budget may yet refuse go first, and one by one, as each uses it up.
        budgets = self._cache.snapshot().budgets
        for victim in plan.victims:
            if victim.pod.namespace in budgets:
                await evict(victim)
        await _in_parallel(evict, (v for v in plan.victims if v.pod.namespace not in budgets))
        if refused or untried:
            async with self._driver.deciding() as scheduler:
                scheduler.spared(plan, refused, untried, self._term.now())

    async def _let_hand_overs_end(self, victims: Iterable[Charge]) -> None:
        """No new one begins on a MIG node that has victims."""
        cache, vendors = self._cache, self._term.parts.settings.defaults.vendors
        with suppress(TimeoutError):
            async with asyncio.timeout(HAND_OVER_SECONDS):
                for victim in victims:
                    while would_fail_another(
                        cache.snapshot().book(victim.node), victim.pod, vendors
                    ):
                        await cache.next_change(victim.node).wait()

    async def _evict(self, victim: Pod, dry_run: bool) -> bool:
        """Raises `Throttled`, which says nothing about the victim."""
        options = {"preconditions": {"uid": victim.uid}, "dryRun": ["All"] if dry_run else []}
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": victim.name},
            "deleteOptions": options,
        }
        for attempt in range(1, ATTEMPTS + 1):
            try:
                await self._term.api.post(f"{pod_path(victim)}/eviction", eviction)
            except NotFound:
                break
            except Throttled:
                raise
            except ClusterError as error:
                if isinstance(error, Conflict) and "UID" in str(error):
                    break  # It has gone, and another pod has its name.
                final = isinstance(error, Rejected) and not isinstance(error, Conflict)
                if final or attempt == ATTEMPTS:
                    log.info("Pod %s cannot be evicted: %s", victim.key, error)
                    return False
                await asyncio.sleep(0.5 * attempt)
            else:
                break
        return True

    def _announce(self, notice: Notice) -> None:
        self._term.parts.instruments.evictions[notice.cause].inc()
        log.info("%s", notice.line)
        for subject, reason, message in notice.events:
            self._term.spawn(self._post(subject, reason, message))

    async def _post(self, pod: Pod, reason: str, message: str) -> None:
        async with self._prompter.turn(pod):
            await post_event(self._term.api, pod, reason, message, "Normal")


async def _in_parallel(work: Callable[[_Item], Awaitable[None]], items: Iterable[_Item]) -> None:
    queue = iter(items)

    async def worker() -> None:
        for item in queue:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(PARALLEL_WRITES)))
