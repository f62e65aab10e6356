"""How far the operator has got with some moves, as the pods show it."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from hami_operator.console.defrag.proposals import MOVED, Proposal
from hami_operator.console.spots import spot
from hami_operator.console.text import some
from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.reservations import stands_for
from hami_operator.scheduling.plans import Plan
from hami_operator.vendors import Vendors


class Progress:
    def __init__(self, books: Snapshot, plan: Plan, party: Collection[str]) -> None:
        """The books are from before anything was asked. `party` has the waiting pods' UIDs."""
        self._books, self._plan, self._party = books, plan, party
        self._known = {*books.charges, *party}
        self._berths = {stands_for(berth.pod): berth.node for berth in plan.berths}
        self._evicted: dict[str, Pod] = {}
        self._heirs: dict[str, str] = {}
        """Their UIDs, by their victims'."""
        self._bound: dict[str, Pod] = {}
        self.waiter = plan.seats[0].pod
        """The pod that the others are asked to make way for."""
        self.is_lost = False
        """That one has gone without a place."""

    @property
    def is_done(self) -> bool:
        return len(self._bound) >= len(self._plan.seats) and len(self._heirs) == len(self._evicted)

    @property
    def settled(self) -> set[str]:
        return {*self._bound, *self._heirs.values()}

    def steps(self, books: Snapshot) -> Iterator[str]:
        """What has happened since the last books."""
        for pod in (each.pod for each in self._plan.victims):
            if pod.uid not in self._evicted and not _stays(books, pod):
                self._evicted[pod.uid] = pod
                yield f"{pod.key} is leaving {pod.node}"
        yield from self._replacements(books)
        for uid in sorted(set(self._party) - self._bound.keys()):
            if (member := books.pods.get(uid)) and member.node:
                self._bound[uid] = member
                yield f"{member.key} is placed on {member.node}"
        self.is_lost = self.waiter.uid not in self._bound and not _stays(books, self.waiter)

    def _replacements(self, books: Snapshot) -> Iterator[str]:
        vacant = [pod for uid, pod in self._evicted.items() if uid not in self._heirs]
        for uid in sorted(set(books.charges) - self._known) if vacant else ():
            heir = books.pods[uid]
            if kin := [pod for pod in vacant if pod.owner == heir.owner]:
                victim = min(kin, key=lambda pod: self._berths[pod.uid] != heir.node)
                vacant.remove(victim)
                self._heirs[victim.uid] = uid
                self._known.add(uid)
                yield f"{heir.key} replaces {victim.name} on {heir.node}"

    def outcome(self, planned: Proposal, vendors: Vendors) -> Proposal:
        """Once it is done. Room may have come by itself, so that fewer pods moved, or none."""
        gone = {(pod.namespace, pod.name) for pod in self._evicted.values()}
        moves = [each for each in planned.moves if (each.namespace, each.name) in gone]
        pods = self._bound.values()
        spots = [spot(self._books, p.node, p.allocation, vendors[p.vendor]) for p in pods]
        return replace(planned, reason=MOVED if moves else "NotWaiting", moves=moves, spots=spots)

    def lacking(self) -> str:
        """What has yet to happen."""
        if not self._evicted:
            return "the operator has moved nobody"
        if vacant := [pod.key for uid, pod in self._evicted.items() if uid not in self._heirs]:
            return f"there is no placed replacement yet for {some(vacant)}"
        return f"{self.waiter.key} is not placed yet"


def _stays(books: Snapshot, pod: Pod) -> bool:
    return pod.uid in books.pods and not books.pods[pod.uid].terminating
