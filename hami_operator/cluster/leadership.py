"""Following the Lease that our kube-scheduler competes for. We never write to it."""

import asyncio
import time
from contextlib import suppress

from hami_operator.cluster.api import Api, ClusterError, path
from hami_operator.formats import Json

LEASE = "hami-operator"
POLL_SECONDS = 0.4
_USABLE = 0.8
"""The part of the Lease's duration in which we write. The rest covers clock drift and transit."""


class Leadership:
    """No two machines' clocks are compared.

    A rival waits out the Lease's duration from when it sees a renewal. A renewal was made after
    the start of the last read that did not show it, so we count from there.
    """

    def __init__(self, api: Api, namespace: str, identity: str) -> None:
        self._api, self._identity = api, identity
        self._path = path("leases", namespace, LEASE, "coordination.k8s.io/v1")
        self._spec: Json | None = None
        self._last_read: float | None = None
        self._term = ""
        self._until = 0.0
        self.reachable_since: float | None = None
        """Since when the API server has answered without a break."""

    @property
    def term(self) -> str:
        """Empty unless we lead. It differs after every change of holder."""
        return self._term if time.monotonic() < self._until else ""

    async def follow(self) -> None:
        while True:
            started = time.monotonic()
            try:
                async with asyncio.timeout(3):
                    lease = await self._api.find(self._path)
            except (ClusterError, TimeoutError):
                self.reachable_since = None
            else:
                self.reachable_since = self.reachable_since or started
                self.observe(lease, started)
            await asyncio.sleep(POLL_SECONDS)

    def observe(self, lease: Json | None, started: float) -> None:
        spec = lease["spec"] if lease else {}
        if spec != self._spec:
            self._term = self._term_in(lease)
            if self._last_read is not None:
                self._until = self._last_read + _USABLE * spec.get("leaseDurationSeconds", 0)
        self._spec, self._last_read = spec, started

    async def confirm(self) -> bool:
        """Whether the Lease is ours right now. It can be given up well before it runs out."""
        term = self.term
        with suppress(ClusterError):
            return bool(term) and self._term_in(await self._api.find(self._path)) == term
        return False

    def _term_in(self, lease: Json | None) -> str:
        holder = lease and lease["spec"].get("holderIdentity")
        if not lease or not holder:
            return ""
        # kube-scheduler calls itself <host name>_<random>. Replicas that share a host are told
        # apart by the name under which each one's program writes.
        writers = {
            entry.get("manager")
            for entry in lease["metadata"].get("managedFields") or ()
            if "f:holderIdentity" in entry.get("fieldsV1", {}).get("f:spec", {})
        }
        if holder.rpartition("_")[0] != self._identity and self._identity not in writers:
            return ""
        return f"{holder}#{lease['spec'].get('leaseTransitions', 0)}"
