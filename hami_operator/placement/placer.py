"""Choosing among nodes. CPU, RAM, taints and affinity are the caller's to check beforehand."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hami_operator.model.allocations import Allocation
from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Refusal
from hami_operator.placement.fit import fit
from hami_operator.placement.policies import node_cost
from hami_operator.placement.quota import allowance


class Placement(NamedTuple):
    cost: float
    node: str
    allocation: Allocation


class Placer:
    """The books passed in must not hold a charge for the pod that is being placed."""

    def learn(self, pod: Pod) -> None:
        """Take note of an arrival. Called once for each pod."""

    def choose(self, books: Snapshot, pod: Pod, nodes: Iterable[str]) -> Placement | None:
        """The best of the nodes, or None if the pod fits none. Ties go to the first name."""
        return min(self._placements(books, pod, nodes), default=None)

    def costs(self, books: Snapshot, pod: Pod, nodes: Iterable[str]) -> dict[str, float]:
        """The nodes that fit. Lower is better."""
        return {found.node: found.cost for found in self._placements(books, pod, nodes)}

    def refusals(self, books: Snapshot, pod: Pod, nodes: Iterable[str]) -> dict[str, Refusal]:
        """The nodes that do not fit."""
        left = allowance(books, pod)
        results = ((name, fit(books.book(name), pod.request, left)) for name in nodes)
        return {name: result for name, result in results if isinstance(result, Refusal)}

    def _placements(self, books: Snapshot, pod: Pod, nodes: Iterable[str]) -> Iterator[Placement]:
        left = allowance(books, pod)
        for name in nodes:
            book = books.book(name)
            result = fit(book, pod.request, left)
            if not isinstance(result, Refusal):
                yield Placement(node_cost(book, pod.request.policy), name, result)
