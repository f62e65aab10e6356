"""Running Kopf inside our process. This is the only file that uses its private API.

Kopf's own `watcher` is replaced by our list-and-watch loop, for three reasons. It loses deletions
when it lists again. It says neither when a list has been handled nor whether a watch is alive. And
it orders events for each object only, so a pod could take a share before the last one returned it.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import kopf
from kopf._core.reactor import inventory, queueing

from hami_operator.cluster.api import Api
from hami_operator.formats import Json
from hami_operator.handlers.feed import Feed


async def run_kopf(
    api: Api, feeds: Sequence[Feed], ready: asyncio.Event, stop: asyncio.Event
) -> None:
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)
    registry = kopf.OperatorRegistry()
    for feed in feeds:
        feed.register(registry)
    by_plural, memories = {feed.kind.plural: feed for feed in feeds}, _NoMemories()

    async def watcher(
        *, resource: kopf.Resource, processor: Callable[..., Awaitable[object]], **_: Any
    ) -> None:
        def dispatch(event: Json) -> Awaitable[object]:
            return processor(raw_event=event, memories=memories, no_throttling=True)

        feed = by_plural[resource.plural]
        await feed.watch.run(api, feed.load, dispatch)

    queueing.watcher = watcher

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.AiohttpSession:
        return kopf.AiohttpSession(server=api.server, aiohttp_session=api.new_session())

    await kopf.operator(
        registry=registry,
        settings=_settings(),
        clusterwide=True,
        standalone=True,
        ready_flag=ready,
        stop_flag=stop,
    )


class _NoMemories(inventory.ResourceMemories):
    """Event handlers need no memory of an object, and a missed deletion would leak it."""

    def __init__(self) -> None:
        super().__init__()
        self._blank = inventory.ResourceMemory()

    async def recall(self, *_: Any, **__: Any) -> inventory.ResourceMemory:
        return self._blank


class _NoDiffs(kopf.DiffBaseStorage):
    """Kopf's default copies every body, and fails on an annotation that any tenant can write."""

    def build(self, **_: Any) -> Any:
        return None

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoDiffs()
    # Kopf removes the finalizer of this name, even if another Kopf operator has put it there.
    settings.persistence.finalizer = ""
    settings.networking.connect_timeout = 5
    settings.networking.request_timeout = 20
    settings.process.ultimate_exiting_timeout = None
    return settings
