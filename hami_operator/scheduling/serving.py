"""What is done for one waiting party when its turn comes. Each job says whether it got anywhere."""

import math
from collections.abc import Sequence
from functools import partial

from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.reservations import (
    Drain,
    Gathering,
    Reservation,
)
from hami_operator.scheduling import effects
from hami_operator.scheduling.backlog import Backlog
from hami_operator.scheduling.committing import ATTEMPTS, Committer
from hami_operator.scheduling.evidence import Evidence
from hami_operator.scheduling.grouping import GroupSearch
from hami_operator.scheduling.groups import Run, runs, settles_at
from hami_operator.scheduling.keeping import Keeper
from hami_operator.scheduling.kinds import EvidenceOf, likeness
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.lines import Line, Lines, Scope
from hami_operator.scheduling.planner import Found, Planner
from hami_operator.scheduling.plans import Plan
from hami_operator.scheduling.slices import Search, mapped


class Server:
    def __init__(self, ledger: Ledger, planner: Planner, lines: Lines, keeper: Keeper) -> None:
        self._ledger, self._planner, self._lines, self._keeper = ledger, planner, lines, keeper
        self.committer = Committer(ledger, planner, keeper)
        self.backlog = Backlog(planner.entitlement)

    def digest(self, line: Line) -> Search[None]:
        while line.undigested:
            yield from line.undigested.pop().digest(self._planner.census)

    def serve_pod(self, line: Line, pod: Pod) -> Search[bool]:
        yield from self.digest(line)
        planner, now, latest = self._planner, self._keeper.now, self._ledger.books
        waiter = latest.waiting.get(pod.uid)
        if not waiter or pod.problem:
            line.rooms, line.prey = (Scope(), Scope()) if waiter else (line.rooms, line.prey)
            return False
        if (other := self._lines.line_for(pod, now)) is not line:
            self._lines.enlist(other, pod, waiter.refusal)
            return False
        books, evidence = latest.without_reservation(pod.uid), self._lines.evidence(line, pod)
        found, line.eased, line.moved = Found(), False, False
        if line.rooms:
            scope, line.rooms = line.rooms, Scope()
            spared = books.sparing(latest.reservations.get(pod.uid))
            found = yield from planner.room(spared, pod, scope.nodes(books), evidence, now)
            _remember(line, line.rooms, scope, found)
        if not found.plan and line.prey and _may_evict(latest.reservations.get(pod.uid)):
            if self.backlog.holds_up(self._ledger.books, pod, now):
                return False
            scope, line.prey = line.prey, Scope()
            if planner.entitlement.may_preempt(books, pod):
                found = yield from planner.victims(books, pod, scope.nodes(books), evidence)
                if found.plan and line.is_calm(now, bool(found.plan.victims)):
                    found = Found()
                _remember(line, line.prey, scope, found)
        if not found.plan:
            return False
        return (yield from self.committer.commit(pod.uid, found.plan, latest))

    def serve_group(self, line: Line, held: bool) -> Search[bool]:
        """One that the backlog has `held` up takes free room, and looks for victims later."""
        yield from self.digest(line)
        books, now = self._ledger.books, self._keeper.now
        roomier, line.rooms, line.prey = bool(line.rooms), Scope(), Scope(held)
        line.near, line.eased, line.moved = Scope(True), False, False
        if not (roster := books.groups.get(line.group)):
            return False
        if now < (settled := settles_at(roster)) and len({g.owner for g, _ in roster.counts}) > 1:
            self._lines.set_alarm(line, settled)
        found = runs(books, roster, now)
        line.refusals = {r.party: line.refusals[r.party] for r in found if r.party in line.refusals}
        done, waiting = False, [run for run in found if run.unbound]
        if len(waiting) > 1:
            turns: dict[object, tuple[object, ...]] = {}
            yield from mapped(partial(self._note_turn, books, turns), roster.members.values())
            waiting.sort(key=lambda run: min(turns[g] for g in run.groups if g in turns))
        for run in waiting:
            done |= yield from self._serve_run(line, run, roomier, held)
            yield
        line.retry_near()
        return done

    def _note_turn(
        self, books: Snapshot, turns: dict[object, tuple[object, ...]], pod: Pod
    ) -> None:
        """Each group's turn is that of its first unbound member."""
        if not pod.node:
            waiter = books.waiting.get(pod.uid)
            turn = self._planner.entitlement.turn(pod), waiter.ticket if waiter else math.inf
            turns[pod.group] = min(turn, turns.get(pod.group, turn))

    def _serve_run(self, line: Line, run: Run, roomier: bool, held: bool) -> Search[bool]:
        ledger, now = self._ledger, self._keeper.now
        reservation = ledger.books.reservations.get(run.party)
        if isinstance(reservation, Gathering) or not (roomier or _may_evict(reservation)):
            return False
        if run.missing:
            self._recount(line, run)
        if run.forming and run.refusal:
            yield from self._tell(line, run, run.refusal)
            return False
        if run.needed <= 1:
            yield from mapped(self._refile, run.members(ledger.books))
            return True
        if now < line.paused_until:
            return False
        if not run.refusal:
            hungry = line.ruled or self._planner.entitlement.may_preempt(ledger.books, line.pod)
            if not (roomier or hungry):
                return False
            outcome = yield from self._plan_run(line, run, _may_evict(reservation) and not held)
            if outcome is True or reservation:
                return outcome is True
            if isinstance(outcome, Refusal) and run.forming:
                self._recount(line, run)
                yield from self._tell(line, run, outcome)
        return False if run.forming else (yield from self._replace(line, run))

    def _recount(self, line: Line, run: Run) -> None:
        """It may need fewer pods than it seems to, since those that have succeeded count."""
        if line.recount and run.group.owner:
            line.recount = False
            self._ledger.effects.append(effects.CountFinished(run.group))

    def _plan_run(self, line: Line, run: Run, preempt: bool) -> Search[bool | Refusal]:
        ledger = self._ledger
        outcome: bool | Refusal = False
        for _ in range(ATTEMPTS):
            latest = ledger.books
            books = latest.without_reservation(run.party)
            if not (pods := self.unplaced(books, run)):
                break
            search = self.search(line, books, pods, run.needed)
            found = yield from search.plan(preempt, self._keeper.now)
            line.ruled = search.ruled
            now = self._keeper.now
            if isinstance(found, Plan) and found.waits and line.is_calm(now, bool(found.victims)):
                found = Refusal(Reason.GROUP_NO_ROOM, str(run.group.minimum))
            if isinstance(found, Refusal):
                outcome = found
                break
            # A draft that fails its check stays, so that the next search can keep most of it.
            if (yield from self.committer.attempt(run.party, found, latest, run.forming)):
                line.refusals.pop(run.party, None)
                return True
        self.committer.give_up(run.party)
        return outcome

    def unplaced(self, books: Snapshot, run: Run) -> list[Pod]:
        """None if they are too few, or some hold room of their own and are being placed already."""
        pods = [pod for pod in run.members(books) if not pod.node]
        busy = any(pod.uid in books.seats or pod.uid in books.holds for pod in pods)
        return [] if busy or len(pods) < run.needed else pods

    def search(self, line: Line, books: Snapshot, pods: list[Pod], needed: int) -> GroupSearch:
        pods = sorted(pods, key=lambda pod: (pod.created, pod.name))
        return GroupSearch(self._planner, books, pods, needed, self.evidence(line, pods))

    def evidence(self, line: Line, pods: Sequence[Pod]) -> EvidenceOf:
        known: dict[object, Evidence] = {}

        def evidence_of(pod: Pod) -> Evidence:
            """kube-scheduler offers nothing to a member until the pod that it seeks is placed."""
            own, volumes = self._lines.evidence(line, pod), pod.hosts.unmodelled
            if own.is_blank and pod.hosts.near:
                return known.get(volumes, own)
            return own

        for pod in pods if any(pod.hosts.near for pod in pods) else ():
            if pod.hosts.unmodelled and not (evidence := self._lines.evidence(line, pod)).is_blank:
                known[pod.hosts.unmodelled] = evidence
        return evidence_of

    def _replace(self, line: Line, run: Run) -> Search[bool]:
        """A group that runs takes each member that fits, though it preempts only for all."""
        ledger, hopeless, done = self._ledger, set(), False
        for pod in run.members(ledger.books):
            books = ledger.books
            kind = likeness(books, pod)
            if pod.uid in books.waiting and pod.uid not in books.seats and kind not in hopeless:
                evidence = self._lines.evidence(line, pod)
                found = yield from self._planner.room(
                    books, pod, books.nodes, evidence, self._keeper.now
                )
                line.ruled |= found.ruled
                if not found.plan:
                    hopeless.add(kind)
                else:
                    done |= yield from self.committer.commit(pod.uid, found.plan, books)
            yield
        return done

    def _refile(self, pod: Pod) -> None:
        """It no longer depends on the others, and its message may still say that it does."""
        if (
            waiter := self._ledger.books.waiting.get(pod.uid)
        ) and pod.uid not in self._ledger.books.seats:
            line = self._lines.line_for(waiter.pod, self._keeper.now)
            if line.number != waiter.line:
                self._lines.enlist(line, waiter.pod, waiter.refusal)
                self._retell(waiter.pod)

    def _retell(self, pod: Pod) -> None:
        """A pod inside hears of a new reason when kube-scheduler next asks about it."""
        if not pod.outside:
            self._ledger.effects.append(effects.Wake(pod))
        elif pod.uid in self._ledger.books.pods:
            self._ledger.unheard[pod.uid] = None

    def _tell(self, line: Line, run: Run, refusal: Refusal) -> Search[None]:
        def tell(pod: Pod) -> None:
            if self._keeper.reword(pod.uid, refusal):
                self._retell(pod)

        if line.refusals.get(run.party) != refusal:
            line.refusals[run.party] = refusal
            yield from mapped(tell, run.members(self._ledger.books))


def _remember(line: Line, rest: Scope, tried: Scope, found: Found) -> None:
    """A search that succeeded has ruled no node out for the next pod in line."""
    if found.plan:
        rest.add(tried)
    else:
        line.near.add(found.near)
        line.ruled |= found.ruled
        line.retry_near()
    if found.plan or found.near:
        line.worded_until = 0


def _may_evict(reservation: Reservation | None) -> bool:
    """Whether a party that has this still looks for victims."""
    return reservation is None or isinstance(reservation, Drain)
