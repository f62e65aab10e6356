"""Every revision of every pod, node, quota, queue, budget and report, read from etcd as JSON.

A watch through the API server would have gaps at the very faults that are being tested.
"""

import asyncio
import json
import time
from base64 import b64decode, b64encode

import aiohttp

from tests.chaos import objects
from tests.chaos.room import Cluster

API_FLAG = "--storage-media-type=application/json"
_READERS = {
    "hami.io/gpuqueues": ("queues", objects.read_queue),
    "hami.io/gpureports": ("reports", objects.read_report),
    "minions": ("nodes", objects.read_node),
    "poddisruptionbudgets": ("budgets", objects.read_budget),
    "pods": ("pods", objects.read_pod),
    "resourcequotas": ("quotas", objects.read_quota),
}


class History:
    def __init__(self, etcd):
        self._etcd = etcd
        self.changes = []
        self.now = Cluster()
        self.revision = 1

    async def record(self):
        """Runs until cancelled. It has to start before any pod or node exists."""
        first, last = f"/registry/{min(_READERS)}/", f"/registry/{max(_READERS)}0"
        span = {"key": _encoded(first), "range_end": _encoded(last)}
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), read_bufsize=2**25) as session,
            session.post(f"{self._etcd}/v3/watch", json={"create_request": span}) as response,
        ):
            async for line in response.content:
                result = json.loads(line)["result"]
                assert not result.get("canceled"), result
                for event in result.get("events", ()):
                    self._note(event["kv"])
        raise AssertionError("etcd ended the history")

    def _note(self, entry):
        _, _, folder, key = b64decode(entry["key"]).decode().split("/", 3)
        if folder == "hami.io":
            plural, _, key = key.partition("/")
            folder += f"/{plural}"
        if folder in _READERS:
            kind, read = _READERS[folder]
            value = read(json.loads(b64decode(entry["value"]))) if "value" in entry else None
            if kind in ("queues", "reports") and getattr(self.now, kind).get(key) == value:
                return  # Only a status or a reading is new.
            self.revision = int(entry["mod_revision"])
            change = objects.Change(self.revision, time.monotonic(), kind, key, value)
            self.changes.append(change)
            self.now.apply(change)

    async def compact(self):
        """As far as has been recorded. Whoever watches from before that gets 410."""
        async with aiohttp.ClientSession() as session:
            call = {"revision": self.revision, "physical": True}
            async with session.post(f"{self._etcd}/v3/kv/compaction", json=call) as response:
                assert response.ok or "compacted" in await response.text()

    async def reaches(self, body):
        """Wait until this version of a pod or node has been recorded."""
        while self.revision < int(body["metadata"]["resourceVersion"]):  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def _encoded(key):
    return b64encode(key.encode()).decode()
