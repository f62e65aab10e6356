"""Surveys that keep up with the cluster: one list of each kind, and then its watch."""

import math
import threading
import time
from collections.abc import Generator, Sequence
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple

from hami_operator.console import AccessError
from hami_operator.console.client import Client, Forbidden, Refused
from hami_operator.console.surveying import Listing, as_of, assemble, listing
from hami_operator.console.surveys import Survey
from hami_operator.formats import Json
from hami_operator.vendors import Vendors

CALL_SECONDS = 20
"""The server ends each watch call after this, which shows that a quiet one is alive."""
PAUSE_SECONDS = 1.0
"""The least time from one call to the next."""
TICK_SECONDS = 0.25


class Moment(NamedTuple):
    survey: Survey
    """Its books stay the same object while nothing changes."""
    trouble: str
    """Why it is out of date."""


def follow(
    client: Client, listings: Sequence[Listing], vendors: Vendors
) -> Generator[Moment, None, None]:
    """Several moments a second, for ever. A large cluster has fewer, to leave the CPU idle."""
    skew, stop = client.now - datetime.now(UTC), threading.Event()
    followers = [_Follower(client, each, stop) for each in listings]
    for each in followers:
        threading.Thread(target=each.run, daemon=True).start()
    seen = None
    try:
        while True:
            if failure := next(filter(None, (each.failure for each in followers)), None):
                raise failure
            started, now = time.thread_time(), datetime.now(UTC) + skew
            trouble = next(filter(None, (each.trouble for each in followers)), "")
            if (changes := [each.changes for each in followers]) != seen:
                seen, found = changes, assemble([each.copy() for each in followers], now, vendors)
            found = as_of(found, now)
            yield Moment(found, trouble)
            time.sleep(max(TICK_SECONDS, 2 * (time.thread_time() - started)))
    finally:
        stop.set()


class _Follower:
    """Keeps one listing current, from a thread of its own."""

    def __init__(self, client: Client, first: Listing, stop: threading.Event) -> None:
        self._client, self._stop, self._lock = client, stop, threading.Lock()
        self._source, self._values, self._version = first
        self.changes = 0
        self.trouble = ""
        self.failure: Exception | None = None
        """What ends the command."""
        self._allowed = False

    def copy(self) -> Listing:
        with self._lock:
            return Listing(self._source, dict(self._values), self._version)

    def run(self) -> None:
        due = -math.inf
        while not (self.failure or self._stop.wait(max(0, due - time.monotonic()))):
            due = time.monotonic() + PAUSE_SECONDS
            try:
                if not self._watch():
                    self._list()
            except AccessError as error:
                # Later on a refusal may pass: a server that is starting does not know the roles.
                if isinstance(error, Forbidden) and not self._allowed:
                    self.failure = error
                else:
                    self.trouble, due = str(error), due + PAUSE_SECONDS
            except Exception as error:
                self.failure = error

    def _watch(self) -> bool:
        """False if only a list can catch up.

        After trouble the server may have another history, and a watch would not say when it had
        caught up. The call then only shows that watching works again, so an outage costs one list.
        """
        source = self._source
        options = source.selectors | {"allowWatchBookmarks": "true"}
        try:
            with self._client.watch(
                source.resource, source.namespace, self._version, CALL_SECONDS, **options
            ) as events:
                self._allowed = True
                if self.trouble:
                    return False
                for event in events:
                    self._take(event["type"], event["object"])
        except Refused as error:
            if error.status != HTTPStatus.GONE:
                raise
            return False
        return True

    def _take(self, kind: str, body: Json) -> None:
        self._version = body["metadata"]["resourceVersion"]
        if kind == "BOOKMARK":
            return
        uid, value = body["metadata"]["uid"], None if kind == "DELETED" else self._source.read(body)
        if value != self._values.get(uid):
            with self._lock:
                if value is None:
                    del self._values[uid]
                else:
                    self._values[uid] = value
                self.changes += 1

    def _list(self) -> None:
        _, self._values, self._version = listing(self._client, self._source)
        self.changes += 1
        self.trouble = ""
