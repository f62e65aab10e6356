"""Keeps this node's GpuReport: once a minute, and at once to take back that a pod is idle."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from hami_operator.cluster.api import Api, ClusterError
from hami_operator.cluster.reports import StoredReport
from hami_operator.formats.reports import PERIOD_SECONDS
from hami_operator.model.activity import Activity

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5
_LEAVING_SECONDS = 3


class Reporter:
    """It writes only after a new sample, so the report of an agent that is stuck runs out."""

    def __init__(self, api: Api, node: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._stored, self._clock = StoredReport(api, node), clock
        self._node_uid, self._offered, self._turn = "", asyncio.Event(), asyncio.Lock()
        self._pods: Mapping[str, Activity] = {}
        self._earlier: Mapping[str, Activity] | None = None
        """What was stored when we started. Its peaks still hold, but work since is unknown."""
        self._told: dict[str, bool] = {}
        """The pods that the stored report may have, and whether it may call each idle."""
        self._written = self._failed = -math.inf
        self._leaving, self._complaint = False, ""

    def offer(self, node_uid: str, pods: Mapping[str, Activity]) -> None:
        self._node_uid, self._pods = node_uid, pods
        self._offered.set()

    async def run(self) -> None:
        while True:
            await self._offered.wait()
            self._offered.clear()
            await self.step()

    async def leave(self) -> None:
        """From now on nobody would tell if an idle pod woke up."""
        self._leaving, self._failed = True, -math.inf
        if self._node_uid:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.step(), _LEAVING_SECONDS)

    async def step(self) -> None:
        async with self._turn:
            if self._clock() < self._failed + _RETRY_SECONDS:
                return
            try:
                await self._write_if_due()
            except ClusterError as error:
                self._failed = self._clock()
                if self._complaint != str(error):
                    log.warning("Cannot report what the pods use: %s", error)
                self._complaint = str(error)

    async def _write_if_due(self) -> None:
        if self._earlier is None:
            self._earlier = await self._stored.read()
            self._told = {uid: each.idle is not None for uid, each in self._earlier.items()}
        pods = {uid: each.after(self._earlier.get(uid)) for uid, each in self._pods.items()}
        if self._leaving:
            pods = {uid: each._replace(idle=None) for uid, each in pods.items()}
        idle = {uid: each.idle is not None for uid, each in pods.items()}
        woken = any(self._told.get(uid) and not idle[uid] for uid in pods)
        now = self._clock()
        if woken or ((pods or self._told) and now >= self._written + PERIOD_SECONDS):
            # A write that fails may land all the same, and the next try is due in any case.
            self._told |= {uid: True for uid in pods if idle[uid]}
            self._written = -math.inf
            await self._stored.write(self._node_uid, pods)
            self._told, self._written, self._complaint = idle, now, ""
