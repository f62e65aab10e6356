"""The node on which preemption costs least.

Searching a node is dear, so nodes are taken in order of a cheap lower bound on their cost.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from itertools import accumulate, zip_longest
from typing import NamedTuple

from hami_operator.model.books import NodeBook, Snapshot, Stage
from hami_operator.model.pods import Pod
from hami_operator.model.requests import Request
from hami_operator.placement.victims import Cost, Plan, cheapest

MOST_RIVALS = 16
"""How many more nodes are searched once there is a plan. They are the most promising ones."""


class _Reach(NamedTuple):
    """What evicting pods up to one priority can free on a node's best card."""

    priority: int
    memory: list[int]
    """By the number of pods evicted, from 0."""
    cores: list[int]


class Planner:
    def __init__(self) -> None:
        self._reaches: dict[str, tuple[NodeBook, list[_Reach]]] = {}

    def plan(
        self,
        books: Snapshot,
        pod: Pod,
        nodes: Iterable[str],
        eligible: Callable[[NodeBook], bool] = lambda _: True,
        host_room: bool = False,
    ) -> Plan | None:
        if not outranks_anyone(books, pod):
            return None
        best: Plan | None = None
        rivals = 0
        for *bound, name in sorted(self._bounds(books, pod, nodes)):
            if best and (Cost(*bound) >= best.cost or rivals >= MOST_RIVALS):
                break
            if eligible(books.nodes[name]):
                rivals += best is not None
                below = best.cost if best else None
                best = cheapest(books, pod, name, host_room=host_room, below=below) or best
        return best

    def _bounds(
        self, books: Snapshot, pod: Pod, nodes: Iterable[str]
    ) -> Iterable[tuple[int, int, int, int, str]]:
        if len(self._reaches) > 2 * len(books.nodes):
            self._reaches.clear()
        memory, cores = _largest(pod.request)
        freeing = {
            books.charges[uid].node
            for claim in books.claims.values()
            for uid in claim.victims
            if uid in books.charges
        }
        for name in nodes:
            book = books.nodes.get(name)
            if book is None:
                continue
            known = self._reaches.get(name)
            if known is None or known[0] is not book:
                known = self._reaches[name] = (book, _reaches(book))
            for priority, memories, core_counts in known[1]:
                if priority >= pod.priority:
                    break
                if memories[-1] >= memory and core_counts[-1] >= cores:
                    pods = max(bisect_left(memories, memory), bisect_left(core_counts, cores))
                    # Pods that are leaving anyway may be enough.
                    free = not pods or name in freeing
                    yield (
                        (*Cost(), name)
                        if free
                        else (priority, pods, max(0, memory - memories[0]), 0, name)
                    )
                    break


def outranks_anyone(books: Snapshot, pod: Pod) -> bool:
    return pod.may_preempt and min(books.priorities, default=pod.priority) < pod.priority


def _largest(request: Request) -> tuple[int, int]:
    """What some one card must have free. A percentage is bounded through its cores alone."""
    return (
        max((ask.memory for ask in request.asks), default=0),
        max((ask.cores for ask in request.asks), default=0),
    )


def _reaches(book: NodeBook) -> list[_Reach]:
    bound = [charge for charge in book.charges.values() if charge.stage is Stage.BOUND]
    reaches = []
    for priority in sorted({charge.pod.priority for charge in bound}):
        rows = {
            card.uuid: ([card.memory - used.memory], [card.cores - used.cores])
            for card, used in zip(book.node.cards, book.used, strict=True)
            if card.usable
        }
        for charge in bound:
            for card, usage in charge.footprint:
                if card in rows and charge.pod.terminating:
                    rows[card][0][0] += usage.memory
                    rows[card][1][0] += usage.cores
                elif card in rows and charge.pod.priority <= priority:
                    rows[card][0].append(usage.memory)
                    rows[card][1].append(usage.cores)
        memory, cores = (_best([row[side] for row in rows.values()]) for side in (0, 1))
        reaches.append(_Reach(priority, memory, cores))
    return reaches


def _best(cards: list[list[int]]) -> list[int]:
    """From each card's free amount and its tenants' amounts, the most that 0, 1, 2... can leave."""
    totals = (accumulate([free, *sorted(taken, reverse=True)]) for free, *taken in cards)
    return list(accumulate(map(max, zip_longest([0], *totals, fillvalue=0)), max))
