"""The rounds of listing and feedback."""

import asyncio
import threading
import time
from collections.abc import Mapping

from hami_operator.agent import feedback
from hami_operator.agent.lister import Lister
from hami_operator.agent.mirror import Mirror
from hami_operator.agent.tenants import Resident, Tenants


class Monitor:
    def __init__(self, lister: Lister, period: float) -> None:
        self.last_round = time.monotonic()
        self.informed = False
        """A round has been made with the node's pods known."""
        self._lister, self._period = lister, period
        # Cancelling a task does not stop its thread, and no block may be written after the lift.
        self._turn = threading.Lock()
        self._stopped = False

    def round(self, pods: Mapping[str, Tenants], now: float) -> None:
        with self._turn:
            if not self._stopped:
                listing = self._lister.refresh(pods)
                for entry, signals in feedback.decide(listing, now, self._period):
                    self._lister.signal(entry, signals)
        self.last_round = time.monotonic()

    def stop(self) -> None:
        """Lift every block: nobody else would."""
        with self._turn:
            self._stopped = True
            for entry in self._lister.refresh({}).entries:
                self._lister.signal(entry, feedback.released(entry.region))

    async def run(self, pods: Mirror[Resident]) -> None:
        """It does not wait for the API server, so blocks left by a crash go in any case."""
        try:
            while True:
                loaded = pods.loaded
                tenants = {uid: each.tenants for uid, each in pods.items.items()}
                await asyncio.to_thread(self.round, tenants, time.time())
                self.informed = loaded
                await asyncio.sleep(self._period)
        finally:
            self.stop()

    async def sweep(self, pods: Mirror[Resident], grace: float) -> None:
        """Apart from the rounds, because a tenant decides how much there is to remove."""
        while True:
            known = pods.items if pods.in_sync else None
            await asyncio.to_thread(self._lister.sweep, known, time.monotonic(), grace)
            await asyncio.sleep(self._period)
