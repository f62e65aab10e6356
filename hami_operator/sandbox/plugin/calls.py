"""One Allocate call, and what every plugin can do with the API server."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from hami_operator.cluster.api import Api, Conflict, path
from hami_operator.formats import Json
from hami_operator.model.allocations import Share
from hami_operator.model.nodes import Node
from hami_operator.vendors import Vendor


class AllocateError(Exception):
    """The kubelet rejects the pod for good."""


class Call(NamedTuple):
    api: Api
    node: Node
    vendor: Vendor
    devices: int
    """The container's limit for the vendor's count."""
    served: defaultdict[str, int]
    """By a pod's UID, for a plugin that writes no progress down."""

    async def pods(self, phase: str = "=Pending") -> list[Json]:
        selector = f"spec.nodeName={self.node.name},status.phase{phase}"
        return await self.api.items(path("pods"), fieldSelector=selector)

    async def annotate(self, pod: Json, annotations: Json, at_its_version: bool = False) -> None:
        metadata = pod["metadata"]
        exactly = {"resourceVersion": metadata["resourceVersion"]} if at_its_version else {}
        where = path("pods", metadata["namespace"], metadata["name"])
        await self.api.patch(where, {"metadata": {"annotations": annotations, **exactly}})

    async def lock(self) -> tuple[str, str]:
        """Its text, and the node's version."""
        body = await self.api.get(path("nodes", name=self.node.name))
        return notes(body).get(self.vendor.lock, ""), body["metadata"]["resourceVersion"]

    async def unlock(self, is_ours: Callable[[str], bool] = bool) -> None:
        for _ in range(5):
            text, version = await self.lock()
            if not is_ours(text):
                return
            with suppress(Conflict):
                metadata = {"resourceVersion": version, "annotations": {self.vendor.lock: None}}
                await self.api.patch(path("nodes", name=self.node.name), {"metadata": metadata})
                return

    def words(self, share: Share, detail: str = "") -> str:
        amount = f"{share.memory} MiB of " if self.vendor.memory else ""
        return f"{amount}{share.card} ({detail})" if detail else f"{amount}{share.card}"

    def card(self, index: str) -> str:
        """The UUID of the vendor's card that has this index."""
        own = (card for card in self.node.cards if card.vendor == self.vendor.key)
        return {str(card.index): card.uuid for card in own}[index]


def notes(body: Json) -> dict[str, str]:
    return body["metadata"].get("annotations") or {}
