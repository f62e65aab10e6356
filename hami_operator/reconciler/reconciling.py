"""The reconciler of one term: it gives the scheduler its inputs, and does what it says."""

import asyncio
import logging
import time
from collections.abc import Collection, Mapping, Sequence

from hami_operator.cluster.api import ClusterError
from hami_operator.cluster.events import post_event
from hami_operator.model.charges import Stage
from hami_operator.model.hosts import Reach
from hami_operator.model.pods import Group, Pod
from hami_operator.model.refusals import Reason
from hami_operator.model.reservations import stands_for
from hami_operator.reconciler.accounting import Accountant
from hami_operator.reconciler.announcing import IN_VAIN, drain_line, in_vain_line
from hami_operator.reconciler.autoscaling import Requester
from hami_operator.reconciler.binding import Binder
from hami_operator.reconciler.counting import count_finished
from hami_operator.reconciler.driving import Driver
from hami_operator.reconciler.evicting import Evictor
from hami_operator.reconciler.handover import HandOver
from hami_operator.reconciler.prompting import Prompter
from hami_operator.reconciler.reminding import Reminder
from hami_operator.reconciler.reporting import Reporter
from hami_operator.reconciler.takeover import Takeover
from hami_operator.reconciler.telling import Teller
from hami_operator.reconciler.term import NotNow, Term
from hami_operator.reconciler.volumes import VolumeReader
from hami_operator.scheduling import effects
from hami_operator.scheduling.scheduler import Answer

log = logging.getLogger(__name__)

TICK_SECONDS = 0.5
URGENT_SECONDS = 0.02
"""How long a filter call may wait for work that bears on its answer."""


class Reconciler:
    def __init__(self, term: Term) -> None:
        self.term, self._parts = term, term.parts
        self.driver = Driver(term, self._carry_out)
        self._handover, self._prompter = HandOver(term), Prompter(term, self.driver)
        self._evictor = Evictor(term, self.driver, self._prompter)
        self.binder = Binder(term, self.driver, self._handover, self._prompter)
        self._reminder = Reminder(term, self._prompter.wake)
        self.accountant = Accountant(term)

    async def take_over(self) -> None:
        await Takeover(self.term, self.driver, self._prompter).run()

    async def run(self) -> None:
        """Keep house until the term ends."""
        self.term.spawn(self.driver.run())
        self.term.spawn(self._reminder.run())
        self.term.spawn(Teller(self.term, self.driver, self._prompter).run())
        self.term.spawn(self.accountant.run())
        self.term.spawn(Requester(self.term).run())
        reporter = Reporter(self.term)
        while self.term.current:
            async with self.driver.deciding() as scheduler:
                scheduler.tick(self.term.now())
            await self._handover.tick()
            await reporter.tick()
            await asyncio.sleep(TICK_SECONDS)

    def _carry_out(self, effect: effects.Effect) -> None:
        spawn = self.term.spawn
        match effect:
            case effects.Wake():
                spawn(self._prompter.wake(effect))
            case effects.LetIn():
                spawn(self._prompter.let_in(effect))
            case effects.StoreClaims(plan, claims):
                log.info("%s", drain_line(plan, claims))
                self._parts.instruments.drains.inc()
                for claim in claims:
                    spawn(self._prompter.store(plan, claim, nominate=False))
            case effects.ClearClaim(pod):
                spawn(self._prompter.clear(pod))
            case effects.Prepare():
                spawn(self._evictor.prepare(effect))
            case effects.Evict():
                spawn(self._evictor.evict(effect))
            case effects.Resume(uids, refusal):
                self.binder.resume(uids, refusal)
            case effects.LookUp(pod):
                self.binder.look_up(pod)
            case effects.CountFinished(group):
                spawn(self._count_finished(group))
            case effects.ReadVolumes(pods, running):
                spawn(self._read_volumes(pods, running))
            case effects.MarkMeek(pod):
                spawn(self._prompter.mark_meek(pod))
            case _:
                self._report(effect)

    def _report(self, effect: effects.InVain | effects.HoldExpired) -> None:
        if isinstance(effect, effects.InVain):
            log.warning("%s", in_vain_line(effect.seats))
            if not stands_for(pod := effect.seats[0].pod):
                self.term.spawn(self._tell_in_vain(pod))
        else:
            self._parts.instruments.expired_holds.inc()

    async def _tell_in_vain(self, pod: Pod) -> None:
        await post_event(self.term.api, pod, *IN_VAIN)

    async def filter(self, pod: Pod, offered: Collection[str]) -> Answer:
        """Makes no API call."""
        driver = self.driver
        driver.called = time.monotonic()
        if driver.scheduler.contested(pod):
            await driver.work(URGENT_SECONDS, urgent=True)
        answer = await self._filter(pod, offered)
        if answer.refusal and answer.refusal.reason is Reason.GROUP_FORMING:
            # A small group is planned at once, which spares this pod a round in the queue.
            await driver.work(URGENT_SECONDS, urgent=True)
            answer = await self._filter(pod, offered)
        return answer

    async def _filter(self, pod: Pod, offered: Collection[str]) -> Answer:
        async with self.driver.deciding() as scheduler:
            charge = scheduler.ledger.books.charges.get(pod.uid)
            if charge and charge.stage is not Stage.HELD:
                if charge.node not in offered:
                    raise NotNow(f"pod {pod.key} is already on its way to {charge.node}")
                return Answer([charge.node])
            if pod.node or scheduler.ledger.is_gone(pod.uid):
                raise NotNow(f"pod {pod.key} is no longer waiting")
            return scheduler.filter(pod, offered, self.term.now())

    async def propose(self, pod: Pod, victims: Mapping[str, list[str]]) -> bool:
        async with self.driver.deciding() as scheduler:
            return scheduler.propose(pod, victims, self.term.now())

    async def _read_volumes(self, pods: Sequence[Pod], running: bool) -> None:
        answers: Mapping[str, Reach | None] = {}
        try:
            answers = await VolumeReader(self.term.api).read(pods)
        finally:
            self.driver.scheduler.volumes_read(answers, running)

    async def _count_finished(self, group: Group) -> None:
        """A Job's last pod can be replaced after the rest have succeeded, and left the books."""
        while group.key in self._parts.cache.snapshot().groups:
            try:
                return await count_finished(self.term, group)
            except ClusterError as error:
                log.warning("Cannot count the finished pods of group %s: %s", group.key, error)
                await asyncio.sleep(5)
        return None
