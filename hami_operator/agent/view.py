"""What the agent is told: its Node, the pods on it, and the settings that apply there."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import Any

from hami_operator.agent.mirror import Mirror
from hami_operator.agent.settings import AgentSettings
from hami_operator.agent.tenants import read_resident
from hami_operator.cluster.api import Api
from hami_operator.formats import FormatError, Json
from hami_operator.formats.limits import Defaults

log = logging.getLogger(__name__)


class View:
    def __init__(self, settings: AgentSettings, reload: Callable[[], AgentSettings]) -> None:
        self._settings, self._reload, self._name = settings, reload, settings.node_name
        self._period = settings.period_seconds
        self._events: list[tuple[asyncio.Event, bool]] = []
        self._nodes: Mirror[Json] = Mirror(
            "nodes", f"metadata.name={self._name}", lambda body: body, self._node_changed
        )
        self.defaults = Defaults(vendors=settings.vendors)
        """The resources keep the names that they had at the start."""
        read = partial(read_resident, defaults=self.defaults)
        self.pods = Mirror("pods", f"spec.nodeName={self._name}", read, self._pods_changed)

    @property
    def node(self) -> Json:
        """Empty until it is known."""
        return next(iter(self._nodes.items.values()), {})

    @property
    def labels(self) -> Mapping[str, str]:
        return self.node.get("metadata", {}).get("labels") or {}

    @property
    def runtime_version(self) -> str | None:
        """None until the Node is known."""
        if not self.node:
            return None
        return str(self.node["status"]["nodeInfo"]["containerRuntimeVersion"])

    @property
    def settings(self) -> AgentSettings:
        return self._settings.on_node(self.labels)

    def subscribe(self, pods: bool = True) -> asyncio.Event:
        """It is set whenever the Node changes, and the pods too unless they are left out."""
        self._events.append((event := asyncio.Event(), pods))
        return event

    def jobs(self, api: Api) -> list[Coroutine[Any, Any, None]]:
        return [self._nodes.run(api), self.pods.run(api), self._follow_settings()]

    def _node_changed(self) -> None:
        if not self.node:
            log.warning("There is no node named %s; check node_name", self._name)
        for event, _ in self._events:
            event.set()

    def _pods_changed(self) -> None:
        for event, pods in self._events:
            if pods:
                event.set()

    async def _follow_settings(self) -> None:
        complaint = ""
        while True:
            await asyncio.sleep(self._period)
            try:
                self._settings, complaint = self._reload(), ""
            except FormatError as error:
                if complaint != (complaint := str(error)):
                    log.error("Keeping the settings as they were: %s", error)
