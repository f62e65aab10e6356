"""Labelling pods on the nodes that are in use, so that no placeholder seems to fit there."""

import asyncio
import logging

from hami_operator.cluster.api import ClusterError, NotFound
from hami_operator.cluster.watch import Pace
from hami_operator.model.books import Snapshot
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.placeholders import OCCUPANT
from hami_operator.model.pods import Pod
from hami_operator.reconciler.awaiting import is_cut
from hami_operator.reconciler.term import Term, pod_path
from hami_operator.scheduling.autoscaling.occupants import is_idle, unlabelled

log = logging.getLogger(__name__)

LABELS_PER_TICK = 32


class Labeller:
    def __init__(self, term: Term) -> None:
        self._term = term
        self._done: dict[str, NodeBook] = {}

    def retry(self) -> None:
        self._done = {}

    async def tick(self, answered: Snapshot) -> None:
        """The placeholders stand for the books `answered`.

        A node that has been filled since must go on suiting its placeholder until that has gone,
        or the autoscaler would add another.
        """
        due, pace = list[Pod](), Pace()
        for name, book in self._term.parts.cache.snapshot().nodes.items():
            if book is not self._done.get(name) and not is_idle(answered.book(name)):
                self._done[name] = book
                pods = unlabelled(book)
                due += (pod for pod in pods if not (pod.awaits_plugin and is_cut(book, pod)))
                if len(due) >= LABELS_PER_TICK:
                    break
            await pace.step()
        await asyncio.gather(*map(self._label, due))

    async def _label(self, pod: Pod) -> None:
        patch = {"metadata": {"uid": pod.uid, "labels": {OCCUPANT: "true"}}}
        try:
            await self._term.api.patch(f"{pod_path(pod)}/status", patch)
        except NotFound:
            pass
        except ClusterError as error:
            log.warning("Cannot label pod %s for the autoscaler: %s", pod.key, error)
