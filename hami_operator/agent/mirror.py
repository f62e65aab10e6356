"""A few of the cluster's objects, kept up to date by list and watch."""

from collections.abc import AsyncIterator, Callable
from typing import Generic, TypeVar

from immutables import Map

from hami_operator.cluster.api import Api, path
from hami_operator.cluster.watch import Watch
from hami_operator.formats import Json

WATCH_SECONDS = 60
"""Longer than the operator's, since every node makes these calls."""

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
        self._watch = Watch(path(plural), WATCH_SECONDS, fieldSelector=selector)
        self._read, self._on_change = read, on_change

    @property
    def in_sync(self) -> bool:
        return self._watch.fresh

    @property
    def loaded(self) -> bool:
        return self._watch.loaded

    async def run(self, api: Api) -> None:
        await self._watch.run(api, self._load, self._take)

    async def _load(self, bodies: AsyncIterator[Json], version: int) -> None:
        self.items = Map({body["metadata"]["uid"]: self._read(body) async for body in bodies})
        self._on_change()

    async def _take(self, event: Json) -> None:
        uid = event["object"]["metadata"]["uid"]
        if event["type"] != "DELETED":
            self.items = self.items.set(uid, self._read(event["object"]))
        elif uid in self.items:
            self.items = self.items.delete(uid)
        self._on_change()
