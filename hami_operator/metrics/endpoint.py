"""GET /metrics."""

import asyncio
import time
from contextlib import suppress
from itertools import chain

from aiohttp import web
from prometheus_client import disable_created_metrics

from hami_operator.metrics.cluster import replica_families
from hami_operator.metrics.exposition import Exposition, text
from hami_operator.metrics.queues import bill_families, queue_families
from hami_operator.reconciler.leading import Leader
from hami_operator.reconciler.term import Parts

_TEXT = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}


class MetricsEndpoint:
    def __init__(self, parts: Parts, leader: Leader) -> None:
        self._parts, self._leader = parts, leader
        self._exposition = Exposition(parts.settings.defaults.vendors)
        self._rendering = asyncio.Lock()
        disable_created_metrics()  # type: ignore[no-untyped-call]

    async def scrape(self, request: web.Request) -> web.StreamResponse:
        parts, leading = self._parts, self._leader.leading
        replica = replica_families(leading, parts.watches, len(asyncio.all_tasks()))
        pieces = [text(replica), text(parts.instruments.registry.collect())]
        # A former leader keeps showing what it has counted, or its last seconds would be lost.
        bills = bill_families(parts.instruments.meter.readings(time.monotonic()))
        queues = queue_families(self._leader.accounts) if leading else ()
        # Standbys leave the books out, so that a sum over all replicas is the true figure.
        if leading:
            async with self._rendering:
                pieces += await asyncio.to_thread(self._exposition.render, parts.cache.snapshot())
        pieces.append(await asyncio.to_thread(text, chain(bills, queues)))
        response = web.StreamResponse(headers=_TEXT)
        response.content_length = sum(map(len, pieces))
        with suppress(ConnectionError):  # The scraper has given up.
            await response.prepare(request)
            for piece in pieces:
                await response.write(piece)
        return response
