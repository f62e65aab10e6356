"""A kubelet for the sandbox's own nodes. Pods start, finish and end, and nothing runs in them."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

from hami_operator.cluster.api import Api, ClusterError, Rejected, path
from hami_operator.cluster.watch import Watch
from hami_operator.formats import Json
from hami_operator.formats.asking import vendors_asked, wants_cards
from hami_operator.formats.limits import Defaults, containers, resources
from hami_operator.formats.nodes import read_node
from hami_operator.formats.quantities import quantity
from hami_operator.model.nodes import Node
from hami_operator.sandbox import plugin
from hami_operator.sandbox.delays import ADMIT, RUN, STOP, seconds
from hami_operator.sandbox.nodes import SERVED
from hami_operator.sandbox.reporter import Reporter
from hami_operator.vendors import Vendor, Vendors

_POD_IS_GONE = (404, 409, 422)
"""The last two mean that another pod has its name."""


class Kubelet:
    def __init__(self, api: Api, defaults: Callable[[], Defaults] = Defaults) -> None:
        self._api, self._defaults, self._reporter = api, defaults, Reporter(api, defaults)
        self._nodes: dict[str, tuple[Json, Vendors, Node]] = {}
        """Each as stored, and as that table reads it."""
        self._served: defaultdict[str, int] = defaultdict(int)
        """How many containers of each pod have been, where the plugin only remembers that."""
        self._admitting: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._unserved: dict[str, Json] = {}
        self._work: dict[tuple[str, str], asyncio.Task[None]] = {}

    async def run(self) -> None:
        await asyncio.gather(
            self._follow("nodes", self._see_node, labelSelector=SERVED),
            self._follow("pods", self._see_pod, fieldSelector="spec.nodeName!="),
            self._reporter.run(),
        )

    async def _follow(
        self, plural: str, see: Callable[[Json, bool], None], **selectors: str
    ) -> None:
        known: dict[str, Json] = {}

        async def take(event: Json) -> None:
            metadata, deleted = event["object"]["metadata"], event["type"] == "DELETED"
            known[metadata["uid"]] = {"metadata": {key: metadata[key] for key in ("uid", "name")}}
            if deleted:
                del known[metadata["uid"]]
            see(event["object"], deleted)

        async def load(bodies: AsyncIterator[Json], version: int) -> None:
            listed = {body["metadata"]["uid"]: body async for body in bodies}
            for uid in known.keys() - listed.keys():
                await take({"type": "DELETED", "object": known[uid]})
            for body in listed.values():
                await take({"type": "ADDED", "object": body})

        await Watch(path(plural), 10, **selectors).run(self._api, load, take)

    def _see_node(self, body: Json, deleted: bool) -> None:
        if deleted:
            self._nodes.pop(body["metadata"]["name"], None)
            self._reporter.node_uids.pop(body["metadata"]["name"], None)
            return
        new = body["metadata"]["name"] not in self._nodes
        node = self._read(body)
        self._reporter.node_uids[node.name] = node.uid
        for pod in list(self._unserved.values()) if new else ():
            self._see_pod(pod, False)

    def _read(self, body: Json) -> Node:
        node = read_node(body, vendors := self._defaults().vendors)
        self._nodes[node.name] = body, vendors, node
        return node

    def _see_pod(self, body: Json, deleted: bool) -> None:
        uid, phase = body["metadata"]["uid"], body.get("status", {}).get("phase")
        self._unserved.pop(uid, None)
        self._reporter.see(body, deleted)
        if deleted:
            self._served.pop(uid, None)
            for step in ("start", "finish", "remove"):
                task = self._work.pop((uid, step), None)
                if task and step != "start":  # An Allocate call is not broken off.
                    task.cancel()
        elif body["spec"]["nodeName"] not in self._nodes:
            self._unserved[uid] = body
        elif body["metadata"].get("deletionTimestamp"):
            self._once(body, "remove", self._remove)
        elif phase == "Pending":
            self._once(body, "start", self._start)
        elif phase == "Running" and RUN in body["metadata"].get("annotations", {}):
            self._once(body, "finish", self._finish)

    def _once(self, pod: Json, step: str, work: Callable[[Json], Awaitable[None]]) -> None:
        if (key := (pod["metadata"]["uid"], step)) not in self._work:
            self._work[key] = asyncio.create_task(_persist(partial(work, pod)))

    async def _start(self, pod: Json) -> None:
        try:
            async with self._admitting[pod["spec"]["nodeName"]]:
                await asyncio.sleep(seconds(pod, ADMIT))
                received = await self._allocate(pod)
        except (plugin.AllocateError, ClusterError) as error:
            await self._report(pod, "Failed", reason="UnexpectedAdmissionError", message=str(error))
            return
        ready = [{"type": kind, "status": "True"} for kind in ("PodScheduled", "Ready")]
        running = {"ready": True, "restartCount": 0, "imageID": "", "state": {"running": {}}}
        statuses = [
            running | {"name": each["name"], "image": each["image"]}
            for each in pod["spec"]["containers"]
        ]
        message = "; ".join(received)
        await self._report(
            pod, "Running", message=message, conditions=ready, containerStatuses=statuses
        )

    async def _allocate(self, pod: Json) -> list[str]:
        """What each container was given, to show in the pod's status."""
        if pod["spec"]["nodeName"] not in self._nodes:
            return []
        stored, vendors, node = self._nodes[pod["spec"]["nodeName"]]
        if vendors is not self._defaults().vendors:
            vendors, node = self._defaults().vendors, self._read(stored)
        received = []
        for container, body in containers(pod["spec"]):
            limits = resources(body)
            for vendor in vendors_asked([limits], vendors):
                if wants_cards(limits, vendor) and _is_handed_over(pod, node, vendor):
                    devices = int(quantity(limits.get(vendor.count, 0)))
                    call = plugin.Call(self._api, node, vendor, devices, self._served)
                    received.append(
                        f"{container.name} has {', '.join(await plugin.allocate(call))}"
                    )
        return received

    async def _finish(self, pod: Json) -> None:
        await asyncio.sleep(seconds(pod, RUN))
        await self._report(pod, "Succeeded", conditions=[{"type": "Ready", "status": "False"}])

    async def _remove(self, pod: Json) -> None:
        metadata = pod["metadata"]
        await asyncio.sleep(min(seconds(pod, STOP), metadata.get("deletionGracePeriodSeconds", 0)))
        # As the real one, it is done with admitting a pod before it lets the pod go.
        if starting := self._work.get((metadata["uid"], "start")):
            await asyncio.wait([starting])
        exactly = {"uid": metadata["uid"]}
        await self._api.delete(_path(pod), gracePeriodSeconds=0, preconditions=exactly)

    async def _report(self, pod: Json, phase: str, **details: Any) -> None:
        patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": {"phase": phase, **details}}
        # Only the report is repeated. A second Allocate call would take the next pod's share.
        await _persist(partial(self._api.patch, f"{_path(pod)}/status", patch))


def _is_handed_over(pod: Json, node: Node, vendor: Vendor) -> bool:
    """Our agent needs no hand-over, and neither does a maker's own plugin."""
    if vendor.has_stock_plugin and (node.foreign or vendor.key not in node.vendors):
        return False
    if vendor.has_stock_plugin and vendor.card_name:
        return vendor.allocated in pod["metadata"].get("annotations", {})
    return not (vendor.is_default and node.lock_free)


async def _persist(work: Callable[[], Awaitable[object]]) -> None:
    while True:
        try:
            await work()
            return
        except ClusterError as error:
            if isinstance(error, Rejected) and error.status in _POD_IS_GONE:
                return
        await asyncio.sleep(0.5)


def _path(pod: Json) -> str:
    return path("pods", pod["metadata"]["namespace"], pod["metadata"]["name"])
