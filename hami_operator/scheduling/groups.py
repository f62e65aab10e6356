"""Where a group stands, and which pods with its label start together.

A Job that makes the minimum by itself is a run of its own, so a CronJob's overlapping runs do not
mix. All other pods with the label are one run, whatever their controllers.
"""

import math
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from immutables import Map

from hami_operator.model.books import FOR_GOOD, Snapshot
from hami_operator.model.maps import counted
from hami_operator.model.pods import Group, Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.rosters import Roster, takes_part

SETTLE_SECONDS = 3
"""A Job creates its pods in batches. After this long without a new one, it has them all."""

_Counts = Map[tuple[Group, bool], int]
_Value = TypeVar("_Value")


class _Same(Generic[_Value]):
    """A key that goes by identity, since to hash a roster costs more than to count it."""

    def __init__(self, value: _Value) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


class Run(NamedTuple):
    """The pods that start together."""

    party: str
    groups: frozenset[Group]
    """As its members state it. They differ in their owners, or by mistake in their minimums."""
    running: int
    unbound: int
    finished: int

    @property
    def group(self) -> Group:
        return max(self.groups, key=lambda group: (group.minimum, group))

    @property
    def needed(self) -> int:
        """How many more must be placed to make the minimum."""
        return self.group.minimum - self.running - self.finished

    @property
    def missing(self) -> int:
        """How many pods have yet to be created."""
        return max(0, self.needed - self.unbound)

    @property
    def forming(self) -> bool:
        """Its members must wait for each other. Once one runs, the others are replacements."""
        return not self.running and self.needed > 1

    @property
    def refusal(self) -> Refusal | None:
        """Why no room would help."""
        if len({group.minimum for group in self.groups}) > 1:
            return Refusal(Reason.GROUP_DISAGREES, self.group.name)
        return Refusal(Reason.GROUP_INCOMPLETE, str(self.group.minimum)) if self.missing else None

    def members(self, books: Snapshot) -> list[Pod]:
        everyone = books.groups.get(self.group.key, Roster()).members.values()
        return [pod for pod in everyone if pod.group in self.groups and takes_part(pod)]


def settles_at(roster: Roster) -> float:
    created = datetime.fromisoformat(roster.newest).timestamp() if roster.newest else -math.inf
    return created + SETTLE_SECONDS


def runs(books: Snapshot, roster: Roster, now: float = math.inf) -> list[Run]:
    return list(dict.fromkeys(_by_group(books, roster, now).values()))


def run_of(books: Snapshot, pod: Pod, now: float = math.inf) -> Run:
    """The pod counts as given, though the books may have an older version of it, or none."""
    assert pod.group is not None
    roster = books.groups.get(pod.group.key, Roster())
    if not (known := roster.members.get(pod.uid)):
        roster = roster.plus(pod)
    elif (known.group, known.node, takes_part(known)) != (pod.group, pod.node, takes_part(pod)):
        roster = roster.minus(known).plus(pod)
    found = _by_group(books, roster, now).get(pod.group)
    return found or Run(pod.uid, frozenset([pod.group]), 0, 0, 0)


def _by_group(books: Snapshot, roster: Roster, now: float) -> dict[Group, Run]:
    counts = roster.counts
    if books.departing and _has_bound(counts):
        counts = _staying(_Same(roster), _Same(books.departing))
    return _sorted_out(counts, books.finished, now < settles_at(roster))


@lru_cache(maxsize=16)
def _staying(roster: _Same[Roster], departing: _Same[Map[str, Map[str, str]]]) -> _Counts:
    """An evicted member runs no more, or its replacements would start without the rest."""
    counts = roster.value.counts
    for pod in roster.value.members.values():
        here = departing.value.get(pod.node)
        if here and here.get(pod.uid) == FOR_GOOD and pod.group and takes_part(pod):
            counts = counted(counts, (pod.group, True), -1)
    return counts


@lru_cache(maxsize=64)
def _has_bound(counts: _Counts) -> bool:
    return any(bound for _, bound in counts)


@lru_cache(maxsize=64)
def _sorted_out(counts: _Counts, finished: Map[Group, int], growing: bool) -> dict[Group, Run]:
    by_owner: dict[str, set[Group]] = {}
    for group, _ in counts:
        by_owner.setdefault(group.owner, set()).add(group)

    def run(groups: Iterable[Group], owner: str = "") -> Run:
        groups = frozenset(groups)
        return Run(
            f"{next(iter(groups)).key}/{owner}",
            groups,
            sum(counts.get((group, True), 0) for group in groups),
            sum(counts.get((group, False), 0) for group in groups),
            sum(finished.get(group, 0) for group in groups),
        )

    jobs = [run(groups, owner) for owner, groups in sorted(by_owner.items()) if min(groups).job]
    growing = growing and len(by_owner) > 1
    found = [job for job in jobs if not job.missing or (growing and not job.running)]
    others = {group for group, _ in counts}.difference(*(job.groups for job in found))
    fresh = {group for job in jobs if not job.running for group in job.groups} & others
    whole = next((job for job in found if not job.missing), None)
    if fresh and others > fresh and run(others - fresh).needed <= 0 and not run(fresh).missing:
        # One run is complete, and the Jobs that have not started are enough for another.
        found += [run(others - fresh), run(fresh, min(fresh).owner)]
    elif others and whole and run(others).missing and not run(others).running:
        # Too few to be a run, so they go with one, as a launcher goes with its workers.
        found.append(run(whole.groups | others, whole.group.owner))
    elif others:
        found.append(run(others))
    return {group: each for each in found for group in each.groups}
