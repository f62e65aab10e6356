"""In a burst, Bindings are sent in bunches.

The API server, etcd and every watcher then wake once for many pods, and use far less CPU for each.
"""

import math

BUSY_SECONDS, BUNCH_SECONDS = 0.02, 0.05


class Buncher:
    def __init__(self) -> None:
        self._last = -math.inf

    def delay(self, now: float) -> float:
        """How long a Binding waits. It does so only if it follows another closely."""
        last, self._last = self._last, now
        return -now % BUNCH_SECONDS if now - last < BUSY_SECONDS else 0
