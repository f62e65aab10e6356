"""Keeping the placeholder pods in step with the orders, a few writes at a time."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Sequence
from contextlib import suppress

from hami_operator.cluster.api import ClusterError, Conflict, NotFound, Rejected, path
from hami_operator.formats import placeholders
from hami_operator.formats.placeholders import Standing
from hami_operator.reconciler.term import Term
from hami_operator.scheduling.autoscaling.ordering import Order

log = logging.getLogger(__name__)

MADE_PER_PASS, REMOVED_PER_PASS = 8, 32
"""One that stays too long may bring a node for nothing, so removal is quicker."""
RETRY_SECONDS = 30


class Placeholders:
    def __init__(self, term: Term) -> None:
        self._term, self._settings = term, term.parts.settings
        self.standing: dict[str, Standing] = {}
        """By name: what the last list showed, and our writes since."""
        self.unsure = True
        """A write may or may not have happened."""
        self.has_stale = False
        self._refused: dict[str, float] = {}

    @property
    def asked(self) -> dict[str, str]:
        latest_first = sorted(self.standing.values(), key=lambda each: each.since, reverse=True)
        return {each.errand: each.since for each in latest_first}

    async def read(self) -> None:
        bodies = await self._term.api.items(self._path(), labelSelector=placeholders.LABEL)
        live = (body for body in bodies if "deletionTimestamp" not in body["metadata"])
        self.standing = {b["metadata"]["name"]: placeholders.read_standing(b) for b in live}
        self.unsure = False

    async def follow(self, orders: Sequence[Order], owner: str) -> tuple[list[Order], bool]:
        """Returns the orders that an autoscaler can see, and whether there is more to write."""
        wanted, counts = dict[str, Order](), Counter[object]()
        for order in orders:
            counts[key := (order.placeholder, order.errand.name)] += 1
            wanted[placeholders.name_of(*key, counts[key])] = order
        now = time.monotonic()
        self._refused = {name: until for name, until in self._refused.items() if until > now}
        # The old go first, or for a moment there would be two for the same pods.
        stale = [name for name in self.standing if name not in wanted]
        await self._write({name: self._remove(name) for name in stale[:REMOVED_PER_PASS]})
        self.has_stale = bool(self.standing.keys() - wanted.keys())
        if any(name in self.standing for name in stale[:REMOVED_PER_PASS]):
            raise ClusterError("placeholders that are no longer needed could not be deleted")
        if self.has_stale:
            return [], True
        due = [name for name in wanted if not (self._is_shown(name) or name in self._refused)]
        await self._write({n: self._make(n, wanted[n], owner) for n in due[:MADE_PER_PASS]})
        shown = [order for name, order in wanted.items() if self._is_shown(name)]
        return shown, len(due) > MADE_PER_PASS

    async def clear(self) -> None:
        if self.unsure:
            await self.read()
        while self.standing:
            await self.follow((), "")

    def _is_shown(self, name: str) -> bool:
        return name in self.standing and self.standing[name].shown

    async def _write(self, writes: dict[str, Awaitable[None]]) -> None:
        async def attempt(name: str) -> None:
            try:
                await writes[name]
            except ClusterError as error:
                log.warning("Cannot write placeholder %s: %s", name, error)
                self._term.parts.instruments.placeholder_failures.inc()
                self._refused[name] = time.monotonic() + RETRY_SECONDS
                self.unsure |= isinstance(error, Conflict) or not isinstance(error, Rejected)

        await asyncio.gather(*map(attempt, writes))

    async def _make(self, name: str, order: Order, owner: str) -> None:
        standing = self.standing.get(name) or Standing(*order.errand[:2], shown=False)
        if name not in self.standing:
            vendor = self._settings.defaults.vendor
            body = placeholders.pod_of(name, order.placeholder, standing, owner, vendor)
            await self._term.api.post(self._path(), body)
            self.standing[name] = standing
            log.info("Placeholder %s %s", name, _purpose(order))
        status = {"status": placeholders.UNSCHEDULABLE}
        await self._term.api.patch(f"{self._path(name)}/status", status)
        self.standing[name] = standing._replace(shown=True)

    async def _remove(self, name: str) -> None:
        with suppress(NotFound):
            await self._term.api.delete(self._path(name), gracePeriodSeconds=0)
        del self.standing[name]
        log.info("Placeholder %s is no longer needed", name)

    def _path(self, name: str = "") -> str:
        return path("pods", self._settings.namespace, name)


def _purpose(order: Order) -> str:
    if not order.pods:
        return "stands for an idle node that is not enough for the waiting pods"
    more = f" and {len(order.pods) - 1} more" if order.pods[1:] else ""
    cards = order.placeholder.cards
    return f"asks for a node with {cards} card{'s' * (cards > 1)}, for {order.pods[0].key}{more}"
