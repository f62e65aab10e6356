"""A few of the cluster's objects, kept up to date by list and watch."""

import asyncio
import logging
from collections.abc import Callable
from http import HTTPStatus
from typing import Generic, TypeVar

from immutables import Map

from hami_operator.cluster.api import Api, ClusterError, Rejected, path
from hami_operator.formats import Json

log = logging.getLogger(__name__)

_Value = TypeVar("_Value")


class Mirror(Generic[_Value]):
    def __init__(
        self,
        plural: str,
        selector: str,
        read: Callable[[Json], _Value],
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        self.items: Map[str, _Value] = Map()
        """By UID. The last that we knew, while not `in_sync`."""
        self.in_sync = False
        self._plural, self._selector, self._read = plural, selector, read
        self._on_change = on_change

    async def run(self, api: Api) -> None:
        pause = 0.5
        while True:
            try:
                await self._follow(api)
            except ClusterError as error:
                pause = 0.5 if self.in_sync else min(pause * 2, 10)
                self.in_sync = False
                if not (isinstance(error, Rejected) and error.status == HTTPStatus.GONE):
                    log.warning("Cannot watch %s: %s", self._plural, error)
            await asyncio.sleep(pause)

    async def _follow(self, api: Api) -> None:
        where, version = path(self._plural), ""
        items: dict[str, _Value] = {}
        async for page in api.pages(where, fieldSelector=self._selector):
            version = page["metadata"]["resourceVersion"]
            items |= {body["metadata"]["uid"]: self._read(body) for body in page["items"] or ()}
        self.items, self.in_sync = Map(items), True
        self._on_change()
        while True:
            events = api.watch(
                where, version, fieldSelector=self._selector, allowWatchBookmarks="true"
            )
            async for event in events:
                metadata = event["object"]["metadata"]
                version = metadata["resourceVersion"]
                if event["type"] == "BOOKMARK":
                    continue
                self.items = self.items.set(metadata["uid"], self._read(event["object"]))
                if event["type"] == "DELETED":
                    self.items = self.items.delete(metadata["uid"])
                self._on_change()
