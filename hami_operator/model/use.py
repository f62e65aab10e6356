"""How many cards of each model the namespaces and the queues use."""

from collections.abc import Iterable
from typing import NamedTuple

from immutables import Map

from hami_operator.model.cards import Model
from hami_operator.model.maps import counted, put
from hami_operator.model.parts import Parts
from hami_operator.model.pods import Pod
from hami_operator.model.queues import Pool
from hami_operator.model.tree import Tree

Totals = Map[tuple[Model, bool], int]
"""By model, and by whether the pods are preemptible."""

_NONE: Totals = Map()


class Use(NamedTuple):
    namespaces: Map[str, Totals] = Map()
    queues: Map[str, Totals] = Map()
    """With their descendants."""

    def plus(self, tree: Tree, pod: Pod, parts: Parts, sign: int = 1) -> "Use":
        if not parts:
            return self
        changes = [((model, pod.preemptible), sign * amount) for model, amount in parts]
        return Use(
            _added(self.namespaces, [pod.namespace], changes),
            _added(self.queues, tree.path(pod.namespace), changes),
        )

    def plus_in(self, queues: Iterable[str], pod: Pod, parts: Parts) -> "Use":
        """In these queues alone."""
        changes = [((model, pod.preemptible), amount) for model, amount in parts]
        return Use(self.namespaces, _added(self.queues, queues, changes))

    def peak(self, other: "Use", queues: Iterable[str]) -> "Use":
        """The greater of the two in these queues."""
        peaks = self.queues
        for name in queues:
            own = peaks.get(name, _NONE)
            more = {k: max(v, own.get(k, 0)) for k, v in other.queues.get(name, _NONE).items()}
            peaks = peaks.set(name, own.update(more))
        return Use(self.namespaces, peaks)

    def moved(self, before: Tree, after: Tree, namespaces: Iterable[str]) -> "Use":
        """After a change in the queues, which can have moved only these namespaces."""
        queues = self.queues
        for name in namespaces:
            if name in self.namespaces and (old := before.path(name)) != (new := after.path(name)):
                totals = self.namespaces[name].items()
                queues = _added(queues, old, [(key, -amount) for key, amount in totals])
                queues = _added(queues, new, list(totals))
        return Use(self.namespaces, queues)

    def of(self, pool: Pool, firm: bool = False) -> int:
        """With `firm`, only by the pods that are not preemptible."""
        return sum(
            amount
            for (model, preemptible), amount in self.queues.get(pool.queue, _NONE).items()
            if model in pool.models and not (firm and preemptible)
        )


def _added(
    all_totals: Map[str, Totals],
    names: Iterable[str],
    changes: list[tuple[tuple[Model, bool], int]],
) -> Map[str, Totals]:
    for name in names:
        totals = all_totals.get(name, _NONE)
        for key, amount in changes:
            totals = counted(totals, key, amount)
        all_totals = put(all_totals, name, totals or None)
    return all_totals
