"""Keeps the kubelet and the Node told of the cards, as settings, labels and health change."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import suppress

import orjson

from hami_operator.agent import inventory, matching
from hami_operator.agent.allocator import Allocator, Offer
from hami_operator.agent.kubelet import Kubelet
from hami_operator.agent.mig import Mig
from hami_operator.agent.plugin import Plugin
from hami_operator.agent.stock import Stock
from hami_operator.agent.view import View
from hami_operator.cluster.api import Api, ClusterError, path
from hami_operator.formats import Json, locks, names, pods
from hami_operator.formats.limits import Defaults
from hami_operator.vendors.nvidia import MIG_NOTES

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2
_NOT_CONNECTED = "true"


class Registrar:
    def __init__(self, api: Api, view: View, stock: Stock, mig: Mig) -> None:
        self._api, self._view, self._stock, self._mig = api, view, stock, mig
        self._name = view.settings.node_name
        self._leaving = False
        self._changed, self._told = view.subscribe(), asyncio.Event()
        kubelet = Kubelet(view.settings.kubelet_dir, view.defaults.vendor.count)
        self.plugin = Plugin(
            kubelet,
            Offer((), view.settings),
            lambda: Allocator(
                api, kubelet, self._name, self._watched, mig=mig, defaults=view.defaults
            ),
            self._changed.set,
        )

    @property
    def problem(self) -> str:
        """Why the node can take no pods, if that is more than a kubelet that is not connected."""
        if self.plugin.displaced:
            return self.plugin.displacement
        return self._stock.problem or self._mig.problem

    @property
    def _informed(self) -> bool:
        return bool(self._stock.delivery and self._mig.informed and self._view.pods.in_sync)

    def update(self) -> None:
        self._offer()  # At once: a step may be waiting for the API server, and Allocate does not.
        self._changed.set()

    async def run(self) -> None:
        # A kubelet that is told of no devices fails the pods that it has, so first know the cards.
        while not self._informed:
            await self._step()
        self._offer()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.plugin.run())
            while True:
                await self._step()

    async def leave(self) -> None:
        """A kubelet without a plugin rejects pods, so stop their coming and serve the rest."""
        began = time.monotonic()
        self._leaving = True
        self._told.clear()
        self._changed.set()
        if self.plugin.connected:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._told.wait(), 5)
            await self.plugin.drain()
            log.info("Drained in %.1f s", time.monotonic() - began)

    def _watched(self) -> Iterator[Json]:
        if self._view.pods.in_sync:
            yield from (each.body for each in self._view.pods.items.values())

    async def _step(self) -> None:
        await self._changed.wait()
        self._changed.clear()
        if not self._view.node:
            return
        self._offer()
        leaving = self._leaving
        try:
            if changes := self._changes():
                await annotate(self._api, self._view.node["metadata"], changes, self._view.defaults)
        except ClusterError as error:
            log.warning("Cannot register the cards: %s", error)
            await asyncio.sleep(_RETRY_SECONDS)
            self._changed.set()
        else:
            if leaving:
                self._told.set()

    def _offer(self) -> None:
        if delivery := self._stock.delivery:
            settings = self._view.settings
            cards = inventory.whole(self._stock.inventory, settings, self._mig.cuts)
            self.plugin.offer(Offer(cards, settings, delivery))

    def _changes(self) -> dict[str, str | None]:
        view, stock = self._view, self._stock
        current = view.node["metadata"].get("annotations") or {}
        away = self._leaving or not self.plugin.connected
        paused = self.problem or (_NOT_CONNECTED if away else "")
        if not self._informed:
            # While the cards or the pods on them are unknown, the last registration is the best.
            same = current.get(names.PAUSED, "") == paused
            return {} if same else {names.PAUSED: paused or None}
        settings, held = view.settings, {}
        if any(each.gpu.reserved for each in stock.inventory.values()):
            cards = inventory.whole(stock.inventory, settings)
            held = matching.held(self._watched(), self._name, cards, view.defaults)
        cards = inventory.offered(stock.inventory, settings, held, self._mig.cuts, self._mig.closed)
        changes = inventory.annotation_changes(current, cards, stock.links, paused)
        notes = orjson.dumps(self._mig.notes).decode() if self._mig.notes else None
        if notes != current.get(MIG_NOTES):
            changes[MIG_NOTES] = notes
        gpus = [each.gpu for each in stock.inventory.values()]
        unmatched = ",".join(settings.unmatched_cards(gpus))
        if unmatched != current.get(names.UNMATCHED_CARDS, ""):
            changes[names.UNMATCHED_CARDS] = unmatched or None
            if unmatched:
                log.warning("excluded_cards names no card of this node: %s", unmatched)
        return changes


async def annotate(
    api: Api, node: Json, changes: dict[str, str | None], defaults: Defaults
) -> None:
    """`node` is its metadata. The lock stays if another vendor's pod holds it."""
    patch: Json = {"annotations": dict(changes)}
    if names.LOCK in changes:
        # A pod takes the lock before it is bound, so our watch need not have it.
        lock = locks.decode(node["annotations"][names.LOCK])
        body = await api.find(path("pods", lock.namespace, lock.name)) if lock.name else None
        holder = pods.read_pod(body, defaults) if body else None
        # One of a vendor that we do not know seems to ask for no card at all.
        if holder and (holder.vendor or not holder.request.asks):
            del patch["annotations"][names.LOCK]
        else:
            patch["resourceVersion"] = node["resourceVersion"]  # The lock may change hands.
    await api.patch(path("nodes", name=node["name"]), {"metadata": patch})
