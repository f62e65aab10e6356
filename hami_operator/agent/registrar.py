"""Keeps the kubelet and the Node told of the cards, as settings, labels and health change."""

import asyncio
import logging
import time
from contextlib import suppress

from hami_operator.agent import inventory
from hami_operator.agent.allocator import Allocator, Offer
from hami_operator.agent.drivers import Links
from hami_operator.agent.inventory import Inventory
from hami_operator.agent.kubelet import Kubelet
from hami_operator.agent.mirror import Mirror
from hami_operator.agent.plugin import Plugin
from hami_operator.agent.settings import AgentSettings
from hami_operator.cluster.api import Api, ClusterError, path
from hami_operator.formats import Json

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2


class Registrar:
    def __init__(self, api: Api, settings: AgentSettings) -> None:
        self._api, self._name, self._settings = api, settings.node_name, settings
        self._inventory: Inventory = Inventory()
        self._links: Links = {}
        self._leaving = False
        self._changed, self._told = asyncio.Event(), asyncio.Event()
        self.node: Mirror[Json] = Mirror(
            "nodes", f"metadata.name={self._name}", lambda body: body["metadata"], self._changed.set
        )
        kubelet = Kubelet(settings.kubelet_dir)
        self.plugin = Plugin(
            kubelet,
            Offer((), settings),
            lambda: Allocator(api, kubelet, self._name),
            self._changed.set,
        )

    @property
    def settings(self) -> AgentSettings:
        """As they apply on this node."""
        return self._settings.on_node(self._metadata.get("labels") or {})

    @property
    def _metadata(self) -> Json:
        return next(iter(self.node.items.values()), {})

    def update(self, settings: AgentSettings, cards: Inventory, links: Links) -> None:
        self._settings, self._inventory, self._links = settings, cards, links
        self._changed.set()

    async def run(self) -> None:
        # The labels choose the settings, so nothing is offered before they are known.
        while not self._metadata:
            await self._changed.wait()
            self._changed.clear()
            if self.node.in_sync and not self._metadata:
                log.warning("There is no node named %s; check node_name", self._name)
        self.plugin.offer(self._offer())
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.plugin.run())
            while True:
                self._changed.clear()
                await self._publish()
                await self._changed.wait()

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

    def _offer(self) -> Offer:
        settings = self.settings
        return Offer(inventory.offered(self._inventory, settings), settings)

    async def _publish(self) -> None:
        if not (metadata := self._metadata):
            return
        offer, leaving = self._offer(), self._leaving
        self.plugin.offer(offer)
        paused = leaving or not self.plugin.connected
        current = metadata.get("annotations") or {}
        try:
            if changes := inventory.annotation_changes(current, offer.cards, self._links, paused):
                body = {"metadata": {"annotations": changes}}
                await self._api.patch(path("nodes", name=self._name), body)
        except ClusterError as error:
            log.warning("Cannot register the cards: %s", error)
            await asyncio.sleep(_RETRY_SECONDS)
            self._changed.set()
        else:
            if leaving:
                self._told.set()
