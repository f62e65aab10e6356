import asyncio
from unittest.mock import AsyncMock

import pytest

from hami_operator.cluster.api import ClusterError, Rejected
from hami_operator.sandbox.kubelet import Kubelet
from hami_operator.sandbox.nodes import standard
from tests.bodies import pod_body


class Cluster:
    """A stand-in client with one node and one pending pod, whose first status report fails."""

    def __init__(self, failure):
        node, pod = standard(1), pod_body(gpu=1, spec={"nodeName": "gpu-node-1"})
        node["metadata"]["uid"] = "node"
        pod["metadata"] |= {"uid": "pod", "namespace": "default"}
        self._objects = {"nodes": node, "pods": pod | {"status": {"phase": "Pending"}}}
        self._failures, self.reported = [failure], asyncio.Future()

    async def pages(self, path, **_):
        yield {"metadata": {"resourceVersion": "1"}, "items": [self._objects[path.split("/")[-1]]]}

    async def watch(self, *_, **__):
        yield await asyncio.Future()

    async def patch(self, path, body):
        if self._failures:
            raise self._failures.pop()
        self.reported.set_result(body["status"]["phase"])


@pytest.mark.parametrize("failure", [ClusterError("away"), Rejected(403, "still starting")])
async def test_a_failed_report_is_repeated_without_a_second_allocate(monkeypatch, failure):
    allocate, cluster = AsyncMock(return_value=()), Cluster(failure)
    monkeypatch.setattr("hami_operator.sandbox.plugin.allocate", allocate)
    running = asyncio.create_task(Kubelet(cluster).run())
    try:
        assert await asyncio.wait_for(cluster.reported, 10) == "Running"
    finally:
        running.cancel()
    assert allocate.await_count == 1
