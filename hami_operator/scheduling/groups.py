"""Where a group stands, and which pods with its label start together.

A Job that makes the minimum by itself is a run of its own, so a CronJob's overlapping runs do not
mix. All other pods with the label are one run, whatever their controllers.
"""

import math
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Group, Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.rosters import Roster, takes_part

SETTLE_SECONDS = 3
"""A Job creates its pods in batches. After this long without a new one, it has them all."""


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
    by_owner: dict[str, set[Group]] = {}
    for group, _ in roster.counts:
        by_owner.setdefault(group.owner, set()).add(group)

    def run(groups: Iterable[Group], owner: str = "") -> Run:
        groups = frozenset(groups)
        return Run(
            f"{next(iter(groups)).key}/{owner}",
            groups,
            sum(roster.counts.get((group, True), 0) for group in groups),
            sum(roster.counts.get((group, False), 0) for group in groups),
            sum(books.finished.get(group, 0) for group in groups),
        )

    growing = len(by_owner) > 1 and now < settles_at(roster)
    jobs = (run(groups, owner) for owner, groups in sorted(by_owner.items()) if min(groups).job)
    apart = [job for job in jobs if not job.missing or (growing and not job.running)]
    taken = {group for job in apart for group in job.groups}
    if not (others := {group for group, _ in roster.counts} - taken):
        return apart
    rest = run(others)
    whole = next((job for job in apart if not job.missing), None)
    if whole and rest.missing and not rest.running:
        # Too few to be a run, so they go with one, as a launcher goes with its workers.
        return [
            *(job for job in apart if job != whole),
            run(whole.groups | others, whole.group.owner),
        ]
    return [*apart, rest]


def run_of(books: Snapshot, pod: Pod, now: float = math.inf) -> Run:
    """The pod counts as given, though the books may have an older version of it, or none."""
    assert pod.group is not None
    roster = books.groups.get(pod.group.key, Roster())
    if known := roster.members.get(pod.uid):
        roster = roster.minus(known)
    found = (run for run in runs(books, roster.plus(pod), now) if pod.group in run.groups)
    return next(found, Run(pod.uid, frozenset([pod.group]), 0, 0, 0))
