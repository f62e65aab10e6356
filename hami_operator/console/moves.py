"""The moves that would let a waiting pod run, as `defrag` and `why` both find them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from hami_operator.console.rehearsal import LongQueueError, rehearse, rivals
from hami_operator.console.spots import Spot, spot
from hami_operator.console.surveys import Survey
from hami_operator.model.allocations import Allocation
from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge
from hami_operator.model.hosts import Reach
from hami_operator.model.pods import Pod
from hami_operator.model.reservations import ANYONE, MOVABLE, stands_for
from hami_operator.scheduling.evidence import Evidence
from hami_operator.scheduling.fitting import carried_out
from hami_operator.scheduling.groups import run_of
from hami_operator.scheduling.moves import MoveSearch, unread
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.plans import Plan
from hami_operator.scheduling.rights import may_move
from hami_operator.scheduling.slices import finish
from hami_operator.vendors import Vendors

ReachOf = Callable[[Pod], Reach | None]
"""The nodes that a running pod's volumes allow. None where that cannot be told."""
ObstacleOf = Callable[[Pod], str]
"""Why a running pod might not come back the same. Empty if it would."""


@dataclass(frozen=True)
class Move:
    namespace: str
    name: str
    source: Spot
    target: Spot
    """The berth of its replacement."""


class Sought(NamedTuple):
    plan: Plan | None
    gave_up: bool = False
    unasked: Plan | None = None
    """The moves that the operator makes by itself."""


def starters(books: Snapshot, pod: Pod) -> tuple[list[Pod], int]:
    """The pods that room is made for together, and how many of them must get some."""
    if not pod.group or (run := run_of(books, pod)).needed < 2:
        return [pod], 1
    return [each for each in run.members(books) if not each.node], run.needed


class MoveFinder:
    def __init__(
        self, planner: Planner, reach_of: ReachOf, obstacle_of: ObstacleOf, moves_unasked: bool
    ) -> None:
        self.planner, self._reach_of, self._moves_unasked = planner, cache(reach_of), moves_unasked
        self._obstacle_of = obstacle_of
        self.unsafe: dict[str, str] = {}
        """By UID, the pods found so far that the operator would refuse to move, each with why."""
        self.long_searches = 0
        """How many have gone to their limit, which takes a second or so."""

    def search(self, books: Snapshot, pod: Pod, movers: str = ANYONE, wary: bool = True) -> Sought:
        """Unless it is wary, it also moves pods that might not come back the same."""
        books = _unseated(books, pod)
        volumes: dict[str, Reach | None] = {}
        while True:
            books = shielded(books, self.unsafe) if wary else books
            search = MoveSearch(self.planner, books, movers, volumes)
            plan = finish(search.plan(*starters(books, pod), lambda _: Evidence()))
            self.long_searches += search.gave_up
            if plan and self._finds_unsafe(books, plan) and wary:
                continue
            if not (unknown := unread(plan, volumes) if plan else []):
                return Sought(plan, search.gave_up)
            volumes |= {each.uid: self._reach_of(each) for each in unknown}

    def _finds_unsafe(self, books: Snapshot, plan: Plan) -> bool:
        """One obstacle often holds a whole namespace, whose pods would each cost a search."""
        spaces = {each.pod.namespace for each in plan.victims if self._obstacle_of(each.pod)}
        for pod in (each.pod for each in books.charges.values()) if spaces else ():
            is_suspect = pod.namespace in spaces and pod.allocation
            if is_suspect and (obstacle := self._obstacle_of(pod)):
                self.unsafe[pod.uid] = f"might not come back the same, as {obstacle}"
        return bool(spaces)

    def best(self, books: Snapshot, pod: Pod) -> Sought:
        """Pods that are marked movable go first, unless that takes more moves."""
        plan, gave_up, _ = self.search(books, pod)
        agreed = None
        if (plan or gave_up) and has_movers(books, MOVABLE):
            agreed = self.search(books, pod, MOVABLE).plan
        is_as_good = agreed and (not plan or len(agreed.victims) <= len(plan.victims))
        unasked = agreed if self._moves_unasked and not pod.meek else None
        return Sought(agreed if is_as_good else plan, gave_up, unasked)

    def taker(self, books: Snapshot, pod: Pod, plan: Plan) -> Pod | None:
        """A waiting pod that outranks it, and would or might take the room that is made."""
        outranks = self.planner.entitlement.outranks
        if not (above := [each for each in rivals(books, pod) if outranks(books, each, pod)]):
            return None
        freed = after(_unseated(books, pod), plan._replace(seats=()))
        try:
            if rehearse(freed, pod, above, self.planner, last=True):
                return None
        except LongQueueError:
            return above[0]
        return next((each for each in above if rehearse(freed, each, (), self.planner)), above[0])


def has_movers(books: Snapshot, movers: str) -> bool:
    return any(may_move(books, each.pod, movers) for each in books.charges.values())


def shielded(books: Snapshot, uids: Iterable[str]) -> Snapshot:
    """No plan moves or evicts these."""
    return books._replace(shielded=books.shielded.update(dict.fromkeys(uids, math.inf)))


def after(books: Snapshot, plan: Plan) -> Snapshot:
    """The books once its pods and the replacements are bound."""
    # A later plan may move them, and goes by their demands.
    seats = (seat._replace(pod=replace(seat.pod, demands=seat.pod.hosts)) for seat in plan.seats)
    return finish(carried_out(books, plan._replace(seats=(*seats, *plan.berths))))


def _unseated(books: Snapshot, pod: Pod) -> Snapshot:
    """Moves would take the place of its drain."""
    seat = books.seats.get(pod.uid)
    return books.without_reservation(seat.party) if seat else books


def moves_of(books: Snapshot, plan: Plan, vendors: Vendors) -> list[Move]:
    berths = {stands_for(berth.pod): berth for berth in plan.berths}
    return [
        _move(books, victim, berth.node, berth.allocation, vendors)
        for victim in sorted(plan.victims, key=lambda each: each.pod.key)
        for berth in [berths[victim.pod.uid]]
    ]


def under_way(survey: Survey, leavers: Iterable[Charge]) -> list[Move]:
    """Those among the leavers that the operator has said it moves."""
    books = survey.books
    return [
        _move(books, each, expected.node, expected.allocation, survey.vendors)
        for each in sorted(leavers, key=lambda each: each.pod.key)
        if (expected := survey.replacements.get(each.pod.uid)) and expected.node
    ]


def _move(
    books: Snapshot, victim: Charge, node: str, allocation: Allocation, vendors: Vendors
) -> Move:
    vendor = vendors[victim.pod.vendor]
    source = spot(books, victim.node, victim.allocation, vendor)
    target = spot(books, node, allocation, vendor)
    return Move(victim.pod.namespace, victim.pod.name, source, target)
