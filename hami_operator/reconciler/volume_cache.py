"""Which new nodes the waiting pods' volumes allow, read a few pods at a time."""

import math
import time
from collections.abc import Hashable, Mapping

from hami_operator.model.hosts import Reach
from hami_operator.model.pods import Pod
from hami_operator.reconciler.term import Term
from hami_operator.reconciler.volumes import VolumeReader
from hami_operator.scheduling.autoscaling.ordering import due_volumes

VOLUMES_PER_PASS, VOLUME_SECONDS = 8, 120


class VolumeCache:
    def __init__(self, term: Term) -> None:
        self._term = term
        self.known: dict[Hashable, Reach | None] = {}
        self._read_at: dict[Hashable, float] = {}

    async def refresh(self, pods: Mapping[Hashable, Pod]) -> bool:
        """Takes one pod for each set of volumes, and forgets the rest. True if more are due."""
        now = time.monotonic()
        self.known = {key: reach for key, reach in self.known.items() if key in pods}
        read_at = self._read_at = {key: self._read_at.get(key, -math.inf) for key in pods}
        due = due_volumes(pods, read_at, now - VOLUME_SECONDS)
        chosen = due[:VOLUMES_PER_PASS]
        answers = await VolumeReader(self._term.api).read([pods[key] for key in chosen])
        read_at.update(dict.fromkeys(chosen, now))
        self.known |= {key: answers[pods[key].uid] for key in chosen if pods[key].uid in answers}
        return len(due) > len(chosen)
