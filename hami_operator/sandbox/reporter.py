"""Stands in for the agents' reports. A pod uses what its annotations say."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from hami_operator.cluster.api import Api, ClusterError
from hami_operator.cluster.reports import StoredReport
from hami_operator.formats import FormatError, Json, shown
from hami_operator.formats.limits import Defaults
from hami_operator.formats.pods import read_pod
from hami_operator.formats.quantities import typed_size, typed_whole
from hami_operator.model.activity import Activity, Draw

log = logging.getLogger(__name__)

# Pod annotations.
MEMORY = "sandbox.hami.io/use-memory"
CORES = "sandbox.hami.io/use-cores"
IDLE = "sandbox.hami.io/idle-seconds"
"""The pod is idle, and has been for this long already."""

_READERS: dict[str, Callable[[str], int | None]] = {
    MEMORY: typed_size,
    CORES: lambda text: typed_whole(text, "%"),
    IDLE: typed_whole,
}
_PERIOD_SECONDS = 5
_HISTORY_SECONDS = 3600
"""Nobody should have to wait for `top` to trust the peaks."""


class _Tenant(NamedTuple):
    said: tuple[str | None, ...]
    since: float
    activity: Activity

    def at(self, now: float) -> Activity:
        activity, passed = self.activity, now - self.since
        idle = None if activity.idle is None else activity.idle + passed
        return activity._replace(idle=idle, watched=max(_HISTORY_SECONDS + passed, idle or 0))


class Reporter:
    def __init__(self, api: Api, defaults: Callable[[], Defaults] = Defaults) -> None:
        self._api, self._defaults, self._changed = api, defaults, asyncio.Event()
        self.node_uids: dict[str, str] = {}
        """Of the nodes that the sandbox serves."""
        self._tenants: defaultdict[str, dict[str, _Tenant]] = defaultdict(dict)
        self._nodes: dict[str, str] = {}
        """By the tenant's UID."""

    def see(self, body: Json, deleted: bool) -> None:
        uid, annotations = body["metadata"]["uid"], body["metadata"].get("annotations") or {}
        said = tuple(map(annotations.get, _READERS))
        old = self._tenants[self._nodes.pop(uid)].pop(uid) if uid in self._nodes else None
        new = None
        if any(said) and not deleted and body["status"].get("phase") == "Running":
            same = old and old.said == said
            new = old if same else _tenant(body, said, old, self._defaults())
        if new:
            node = self._nodes[uid] = body["spec"]["nodeName"]
            self._tenants[node][uid] = new
        if new is not old:
            self._changed.set()

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _PERIOD_SECONDS)
            self._changed.clear()
            for node in list(self._tenants):
                try:
                    await self._report(node)
                except ClusterError as error:
                    log.warning("Cannot report on %s: %s", node, error)

    async def _report(self, node: str) -> None:
        now = time.monotonic()
        pods = {uid: tenant.at(now) for uid, tenant in self._tenants[node].items()}
        if node in self.node_uids:
            await StoredReport(self._api, node).write(self.node_uids[node], pods)
        if not (pods or self._tenants[node]):
            del self._tenants[node]


def _tenant(
    body: Json, said: tuple[str | None, ...], old: _Tenant | None, defaults: Defaults
) -> _Tenant | None:
    try:
        memory, cores, idle = map(_amount, _READERS, said)
    except FormatError as error:
        log.warning("Pod %s reports no use: %s", body["metadata"]["name"], error)
        return None
    draw = Draw.of(memory or 0, cores or 0)
    draws = tuple(
        draw if idle is None else draw._replace(cores=0)
        for grant in read_pod(body, defaults).allocation
        for _ in grant.shares
    )
    activity = Activity(draws, idle=idle, busy=idle is None)
    return _Tenant(said, time.monotonic(), activity.after(old.activity if old else None))


def _amount(key: str, text: str | None) -> int | None:
    if text is None:
        return None
    if (amount := _READERS[key](text)) is None:
        raise FormatError(f"{key} is {shown(text)}; write a whole number")
    return amount
