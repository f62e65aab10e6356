"""Asking an autoscaler for GPU nodes, wherever there is one."""

import asyncio
import logging
import math
import operator
import time
from collections.abc import Sequence
from typing import TypeVar

from hami_operator.cluster.api import Api, ClusterError, path
from hami_operator.formats import FormatError, placeholders
from hami_operator.model.books import Snapshot
from hami_operator.model.placeholders import Shape
from hami_operator.model.pods import Pod
from hami_operator.reconciler.driving import SLICE_SECONDS
from hami_operator.reconciler.labelling import Labeller
from hami_operator.reconciler.notifying import Notifier
from hami_operator.reconciler.placeholding import Placeholders
from hami_operator.reconciler.term import Term
from hami_operator.reconciler.volume_cache import VolumeCache
from hami_operator.scheduling.autoscaling import ordering, shapes
from hami_operator.scheduling.autoscaling.ordering import Limits, Ordering
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.slices import Search, mapped

log = logging.getLogger(__name__)
_Result = TypeVar("_Result")

TICK_SECONDS = 0.5
LOOK_SECONDS = 30
"""How often we look for an autoscaler, and read our own objects again."""
QUIET_SECONDS, IDLE_SECONDS = 2, 10
"""Between passes over unchanged books, and between those while no pod waits."""
REST, LONGEST_REST = 20, 10
"""After a pass, we rest for so many times as long as it took."""


async def find_autoscaler(api: Api) -> str:
    """Its name, or nothing. On GKE and AKS this ConfigMap is all that shows of the first."""
    status = "metadata.name=cluster-autoscaler-status"
    if (await api.get(path("configmaps"), fieldSelector=status, resourceVersion="0"))["items"]:
        return "the cluster autoscaler"
    return "Karpenter" if await api.find("/apis/karpenter.sh") else ""


class Requester:
    def __init__(self, term: Term) -> None:
        self._term, self._settings = term, term.parts.settings
        self._instruments, self._vendor = term.parts.instruments, self._settings.defaults.vendor
        self._limits = Limits(self._settings.autoscaling_nodes, self._settings.autoscaling_priority)
        self._where = path("configmaps", self._settings.namespace, placeholders.CONFIG_MAP)
        self._placeholders, self._planner = Placeholders(term), Planner()
        self._labeller, self._notifier = Labeller(term), Notifier(term)
        self._volumes = VolumeCache(term)
        self._autoscaler = self._owner = self._stored = ""
        self._shapes: list[Shape] = []
        self._books, self._behind = Snapshot(), False
        self._looked = self._passed = -math.inf
        self._took = 0.0
        self._followed = False
        """This tick has brought the placeholders up to date."""

    async def run(self) -> None:
        pause = TICK_SECONDS
        try:
            while True:
                self._followed = False
                try:
                    await self._tick()
                    pause = TICK_SECONDS
                except ClusterError as error:
                    log.warning("Cannot ask for nodes: %s", error)
                    pause = min(2 * pause, LOOK_SECONDS)
                except Exception:
                    log.exception("Could not work out which nodes to ask for")
                    pause = LOOK_SECONDS
                if pause == LOOK_SECONDS and not self._followed:
                    await self._withdraw()
                await asyncio.sleep(pause)
        finally:
            self._instruments.autoscaling.set(0)
            self._instruments.placeholders.set(0)

    async def _withdraw(self) -> None:
        """Placeholders that nobody keeps right would go on bringing nodes."""
        try:
            await self._placeholders.clear()
        except ClusterError as error:
            log.warning("Cannot remove the placeholders: %s", error)
        except Exception:
            log.exception("Could not remove the placeholders")
        self._instruments.placeholders.set(len(self._placeholders.standing))

    async def _tick(self) -> None:
        if not self._term.parts.fresh:
            return
        if time.monotonic() >= self._looked + LOOK_SECONDS:
            await self._look()
        elif self._placeholders.unsure:
            await self._placeholders.read()
        if not self._autoscaler:
            await self._placeholders.follow((), self._owner)
        elif self._is_due(books := self._term.parts.cache.snapshot()):
            self._books, self._took = books, 0
            await self._pass(books)
            self._passed = time.monotonic()
        if self._placeholders.standing and not self._placeholders.has_stale:
            await self._labeller.tick(self._books)
        self._instruments.placeholders.set(len(self._placeholders.standing))

    async def _look(self) -> None:
        api, mode = self._term.api, self._settings.autoscaling
        found = await find_autoscaler(api) if mode == "auto" else "an autoscaler" * (mode == "on")
        if found:
            body = await api.get(self._where)
            self._owner, text = (
                body["metadata"]["uid"],
                (body.get("data") or {}).get("shapes", "[]"),
            )
            if text != self._stored:
                self._stored, self._shapes = text, self._decoded(text)
        if found or self._placeholders.unsure:
            await self._placeholders.read()
        self._labeller.retry()
        if found != self._autoscaler:
            log.info("Asking %s for GPU nodes when pods wait", found or "nobody")
        self._autoscaler, self._looked = found, time.monotonic()
        self._instruments.autoscaling.set(bool(found))

    def _decoded(self, text: str) -> list[Shape]:
        try:
            return placeholders.decode_shapes(text, self._vendor)
        except FormatError as error:
            log.warning("%s; they are learnt afresh", error)
            return []

    def _is_due(self, books: Snapshot) -> bool:
        if not (books.inside or books.waiting or self._placeholders.standing):
            rest: float = IDLE_SECONDS
        elif self._behind or not all(map(operator.is_, _inputs(books), _inputs(self._books))):
            rest = min(REST * self._took, LONGEST_REST)
        else:
            rest = max(QUIET_SECONDS, min(REST * self._took, LONGEST_REST))
        return time.monotonic() >= self._passed + rest

    async def _pass(self, books: Snapshot) -> None:
        now, planner = self._term.now(), self._planner
        self._shapes = await self._slowly(shapes.survey(books, self._shapes))
        waiting = await self._slowly(ordering.candidates(books, planner, self._limits, now))
        if not waiting:
            self._planner = Planner()  # Its tables grow with the cluster.
        unread = await self._read_volumes(waiting)
        decision = Ordering(books, self._shapes, planner, self._limits, now)
        asked = self._placeholders.asked
        orders = await self._slowly(decision.orders(waiting, self._volumes.known, asked))
        shown, unwritten = await self._placeholders.follow(orders.open, self._owner)
        self._followed = True
        untold = await self._notifier.tell(books, orders, shown, self._autoscaler)
        self._behind = untold or unread or unwritten
        if (text := placeholders.encode_shapes(self._shapes, self._vendor)) != self._stored:
            await self._term.api.patch(self._where, {"data": {"shapes": text}})
            self._stored = text

    async def _slowly(self, search: Search[_Result]) -> _Result:
        started = time.monotonic()
        while True:
            try:
                next(search)
            except StopIteration as end:
                self._took += time.monotonic() - started
                result: _Result = end.value
                return result
            if (spent := time.monotonic() - started) > SLICE_SECONDS:
                await asyncio.sleep(spent)
                self._took, started = self._took + spent, time.monotonic()

    async def _read_volumes(self, waiting: Sequence[Pod]) -> bool:
        mounting = [pod for pod in waiting if pod.hosts.unmodelled]
        keys = await self._slowly(mapped(ordering.volumes_of, mounting))
        return await self._volumes.refresh(dict(zip(keys, mounting, strict=True)))


def _inputs(books: Snapshot) -> tuple[object, ...]:
    return books.pods, books.nodes, books.quotas, books.tree, books.reservations
