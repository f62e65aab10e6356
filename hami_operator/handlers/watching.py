"""Running Kopf inside our process."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

import kopf
from kopf._cogs.clients import watching

from hami_operator.cluster.api import PAGE, Api
from hami_operator.formats import Json
from hami_operator.handlers.feed import Feed
from hami_operator.handlers.streams import Stream


async def run_kopf(
    api: Api, feeds: Sequence[Feed], ready: asyncio.Event, stop: asyncio.Event
) -> None:
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)
    # The streams report failed requests themselves, once for each break.
    logging.getLogger("kopf.requests").setLevel(logging.CRITICAL)
    registry, settings = kopf.OperatorRegistry(), _settings()
    for feed in feeds:
        kopf.on.event(*feed.kind.resource, id=feed.name, registry=registry)(feed.handle)
        if feed.kind.field_selector:
            settings.watching.field_selectors[feed.kind.resource] = feed.kind.field_selector
    freshness = {feed.name: feed.freshness for feed in feeds}

    def stream(*, resource: kopf.Resource, **_: Any) -> AsyncIterator[Json]:
        return Stream(settings, resource, freshness[resource.plural]).events()

    watching.continuous_watch = stream  # type: ignore[assignment]
    last_login = 0.0

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.AiohttpSession:
        # Kopf logs in again after each 401, at once and for as long as it takes.
        nonlocal last_login
        await asyncio.sleep(max(0, last_login + 1 - time.monotonic()))
        last_login = time.monotonic()
        return kopf.AiohttpSession(server=api.server, aiohttp_session=api.new_session())

    await kopf.operator(
        registry=registry,
        settings=settings,
        clusterwide=True,
        standalone=True,
        ready_flag=ready,
        stop_flag=stop,
    )


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.watching.chunk_size = PAGE
    settings.networking.connect_timeout = 5
    settings.networking.request_timeout = 20
    settings.networking.error_backoffs = []
    settings.process.ultimate_exiting_timeout = None
    return settings
