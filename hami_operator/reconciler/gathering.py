"""Holding a group's members inside bind until enough of them are there.

Only inside bind has kube-scheduler booked a pod's CPU and RAM, so only there is it sure to run.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from hami_operator.cache.ledger import Ledger
from hami_operator.cluster.api import path
from hami_operator.formats import names
from hami_operator.formats.pods import read_pod
from hami_operator.formats.refusals import explain
from hami_operator.model.books import Charge, Stage
from hami_operator.model.pods import Group, Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.waiting import Claim, Waiter
from hami_operator.placement.groups import muster
from hami_operator.reconciler.term import NotNow, Term

LONGEST_PAUSE = 60
RECOUNT_SECONDS = 5


@dataclass
class _Gathering:
    present: set[str] = field(default_factory=set)
    over: asyncio.Event = field(default_factory=asyncio.Event)
    complete: bool = False


class Gatherings:
    def __init__(self, term: Term) -> None:
        self._term, self._cache = term, term.parts.cache
        self._seconds = term.parts.settings.gather_seconds
        self._open: dict[str, _Gathering] = {}
        self._deadlines: dict[str, tuple[Pod, float]] = {}
        self._setbacks: dict[str, int] = {}
        self._recounted: dict[str, float] = {}

    def begin(self, pod: Pod) -> None:
        """Start the group's clock, if this is the first room that it is given."""
        assert pod.group is not None
        self._deadlines.setdefault(pod.group.key, (pod, time.monotonic() + self._seconds))

    def is_complete(self, group: Group) -> bool:
        return group.key in self._open and self._open[group.key].complete

    @asynccontextmanager
    async def together(self, pod: Pod) -> AsyncIterator[None]:
        books = self._cache.snapshot()
        if pod.group is None or not muster(books, pod).forming:
            yield
            return
        key = pod.group.key
        gathering = self._open.setdefault(key, _Gathering())
        gathering.present.add(pod.uid)
        try:
            if not gathering.complete:
                self.begin(pod)
                if (
                    sum(uid in books.holds for uid in gathering.present)
                    >= muster(books, pod).needed
                ):
                    gathering.complete = True
                    gathering.over.set()
                    self._deadlines.pop(key)
                    self._setbacks.pop(key, None)
                await gathering.over.wait()
            if not gathering.complete:
                raise NotNow(explain(Refusal(Reason.GROUP_PAUSED, pod.group.name)))
            yield
        finally:
            gathering.present.discard(pod.uid)
            if not gathering.present and self._open.get(key) is gathering:
                del self._open[key]

    def keep_seat(self, ledger: Ledger, failed: Charge) -> None:
        """The other members may be bound already, so the room must be there for the retry."""
        pod = failed.pod
        if pod.group and pod.uid in ledger.books.pods and pod.uid not in ledger.books.waiting:
            until = time.monotonic() + self._seconds
            ledger.keep(Claim(pod, failed.node, failed.allocation, firm=True, until=until))

    def disband(self, ledger: Ledger, pod: Pod) -> Refusal:
        """Give back all that the group holds, and leave the room to others for a while."""
        assert pod.group is not None
        key, refusal = pod.group.key, Refusal(Reason.GROUP_PAUSED, pod.group.name)
        self._deadlines.pop(key, None)
        if gathering := self._open.pop(key, None):
            gathering.over.set()
        setbacks = self._setbacks[key] = self._setbacks.get(key, 0) + 1
        retry_at = time.monotonic() + min(self._seconds * setbacks, LONGEST_PAUSE)
        for member in muster(ledger.books, pod).unbound:
            charge = ledger.books.charges.get(member.uid)
            if ledger.is_gone(member.uid) or (charge and charge.stage is not Stage.HELD):
                continue
            ledger.release_hold(member.uid)
            ledger.drop_claim(member.uid)
            ledger.books = ledger.books.with_waiter(Waiter(member, refusal, retry_at=retry_at))
        return refusal

    async def tick(self) -> None:
        now = time.monotonic()
        async with self._cache.edit() as ledger:
            books = ledger.books
            for key, (pod, deadline) in list(self._deadlines.items()):
                if now >= deadline or key not in books.groups:
                    if muster(books, pod).forming:
                        self.disband(ledger, pod)
                    elif gathering := self._open.pop(key, None):
                        gathering.over.set()
                    self._deadlines.pop(key, None)
            for notes in (self._setbacks, self._recounted):
                for key in [key for key in notes if key not in books.groups]:
                    del notes[key]
            for key in books.finished:
                if key not in books.groups:
                    ledger.books = ledger.books._replace(finished=ledger.books.finished.delete(key))
        for waiter in books.waiting.values():
            group = waiter.pod.group
            short = group and group.owner and waiter.refusal.reason is Reason.GROUP_INCOMPLETE
            if group and short and now >= self._recounted.get(group.key, 0):
                self._recounted[group.key] = now + RECOUNT_SECONDS
                self._term.spawn(self._count_finished(group))

    async def _count_finished(self, group: Group) -> None:
        """A Job's last pod can be replaced after the rest have succeeded, and left the books."""
        bodies = await self._term.api.items(
            path("pods", group.namespace),
            labelSelector=f"{names.GROUP_LABEL}={group.name}",
            fieldSelector="status.phase=Succeeded",
        )
        defaults = self._term.parts.settings.defaults
        count = sum(read_pod(body, defaults).group == group for body in bodies)
        async with self._cache.edit() as ledger:
            if count != ledger.books.finished.get(group.key, 0):
                finished = ledger.books.finished.set(group.key, count)
                ledger.books = ledger.books._replace(finished=finished)
                ledger.changed_groups.add(group.key)
