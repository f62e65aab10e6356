"""The stream of events that Kopf dispatches, in place of its own `continuous_watch`.

Kopf's own stream says neither when a list is complete nor whether a watch is alive, gives up on
some errors, and copies every body. This one uses Kopf's client, and hands Kopf each event inside
an envelope. All envelopes of one kind have the same UID, so Kopf keeps them in order.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import aclosing
from typing import NamedTuple, cast

import aiohttp
import kopf
import orjson
from kopf._cogs.clients import api, errors, fetching

from hami_operator.cache.freshness import SILENCE_SECONDS, WATCH_SECONDS, Freshness
from hami_operator.formats import Json

log = logging.getLogger(__name__)
kopf_log = logging.getLogger("kopf.requests")

_FAILURES = (aiohttp.ClientError, TimeoutError, errors.APIError, ValueError)
_LONGEST_PAUSE = 2.0


class Change(NamedTuple):
    body: Json
    deleted: bool


class Page(NamedTuple):
    bodies: Collection[Json]
    first: bool


class ListEnd(NamedTuple):
    """Whatever the pages did not have is gone, even if its deletion was never seen."""

    ticket: int
    version: int


News = Change | Page | ListEnd


class _Expired(Exception):  # noqa: N818
    """The server cannot go on from our version."""


class Stream:
    def __init__(
        self, settings: kopf.OperatorSettings, resource: kopf.Resource, freshness: Freshness
    ) -> None:
        self._settings, self._resource, self._freshness = settings, resource, freshness
        self._version = ""
        self._envelope = {"metadata": {"uid": resource.plural, "name": resource.plural}}

    async def events(self) -> AsyncIterator[Json]:
        pause = 0.1
        while True:
            relist = not self._version or self._freshness.relist_wanted.is_set()
            try:
                async with aclosing(self._list() if relist else self._watch()) as source:
                    async for news in source:
                        yield {"type": "MODIFIED", "object": self._envelope, "news": news}
            except (_Expired, *_FAILURES) as error:
                # A resumed watch never says when it has caught up. A list does.
                self._version = ""
                if not self._freshness.broken or not self._freshness.loaded:
                    log.warning("The watch on %s broke: %r", self._resource.plural, error)
                self._freshness.broken = True
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                # Not after a list: with every watch refused, that would list without a break.
                pause = pause if relist else 0.1

    async def _list(self) -> AsyncGenerator[News, None]:
        self._version, ticket, first = "", self._freshness.begin_list(), True
        version = ""
        async for bodies, version in fetching.fetch_objs(  # noqa: B007
            settings=self._settings, resource=self._resource, namespace=None, logger=kopf_log
        ):
            self._freshness.hear()
            yield Page(cast("Collection[Json]", bodies), first)
            first = False
        self._version = version
        yield ListEnd(ticket, int(version))

    async def _watch(self) -> AsyncGenerator[News, None]:
        params = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(WATCH_SECONDS),
            "fieldSelector": ",".join(
                self._settings.watching.field_selectors.collect(self._resource)
            ),
        }
        response = await api.request(
            "get",
            self._resource.get_url(params=params),
            settings=self._settings,
            timeout=aiohttp.ClientTimeout(connect=5, sock_read=SILENCE_SECONDS),
            logger=kopf_log,
        )
        self._freshness.hear()
        interrupt = asyncio.create_task(self._close_for_relist(response))
        try:
            async for line in api.iter_jsonlines(response.content):
                event = orjson.loads(line)
                if event["type"] == "ERROR":
                    raise _Expired(event["object"].get("message"))
                self._freshness.hear()
                self._version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    yield Change(event["object"], event["type"] == "DELETED")
        except aiohttp.ClientError:
            if not interrupt.done():
                raise
        finally:
            interrupt.cancel()
            response.release()

    async def _close_for_relist(self, response: aiohttp.ClientResponse) -> None:
        await self._freshness.relist_wanted.wait()
        response.close()
