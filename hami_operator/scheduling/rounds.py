"""Who is served when. A round shares out what has changed, in the order of the pods' turns.

A job that outlasts its head start is set aside and goes on between rounds, so one party's long
search holds up no other. If it comes to nothing, that party rests for longer than it took.
"""

from collections import deque
from collections.abc import Collection, Hashable
from dataclasses import dataclass

from hami_operator.model.reservations import Drain, Gathering, Offer, Preemption
from hami_operator.scheduling.draining import Drainer
from hami_operator.scheduling.heirs import Heirs
from hami_operator.scheduling.keeping import Keeper
from hami_operator.scheduling.ledger import Changes, Ledger
from hami_operator.scheduling.leftovers import leftovers
from hami_operator.scheduling.lines import Line, Lines, Place, Scope
from hami_operator.scheduling.moving import Mover
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.serving import Server
from hami_operator.scheduling.slices import Search, mapped
from hami_operator.scheduling.tending import Tender
from hami_operator.scheduling.turns import Head, Turns
from hami_operator.scheduling.volumes import Volumes
from hami_operator.scheduling.window import Window

HEAD_START = 500
"""In steps."""
REST_PER_STEP, LONGEST_REST = 0.002, 10


@dataclass
class _Job:
    owner: Hashable
    """A line, a party with a reservation, or one of the chores."""
    search: Search[bool]
    steps: int = 0


class Rounds:
    def __init__(self, ledger: Ledger, planner: Planner, lines: Lines, keeper: Keeper) -> None:
        self._ledger, self._lines, self._keeper = ledger, lines, keeper
        self._server = Server(ledger, planner, lines, keeper)
        self.volumes = Volumes(ledger, lines, keeper)
        self._window = Window(ledger, planner, lines, keeper, self.volumes)
        self._tender = Tender(ledger, planner, lines, keeper, self._server)
        self._drainer = Drainer(ledger, planner, lines, keeper, self._server, self._tender)
        self.mover = Mover(ledger, planner, lines, keeper, self._server)
        self.heirs = Heirs(ledger, lines, keeper)
        self._chores: tuple[Window, Volumes, Mover, Drainer]
        self._chores = self._window, self.volumes, self.mover, self._drainer
        self._round: Search[None] | None = None
        self._sharing = Changes()
        self._slow: deque[_Job] = deque()
        self._resting: dict[Hashable, float] = {}
        """Infinite while the owner's job runs."""
        self._untended: set[str] = set()
        self._slow_is_next = False

    @property
    def is_due(self) -> bool:
        ledger = self._ledger
        news = ledger.changes or ledger.unheard or ledger.newcomers
        return bool(self._round or news or self._lines.stirred)

    @property
    def is_busy(self) -> bool:
        return self.is_due or bool(self._slow)

    def unshared(self) -> tuple[Changes, Changes]:
        """What the waiting pods have not yet had their turn at."""
        return self._sharing, self._ledger.changes

    def step(self, urgent: bool = False) -> None:
        """An urgent step goes to the round, and not to the jobs that were set aside."""
        self._slow_is_next = not self._slow_is_next
        if self._slow and not urgent and (self._slow_is_next or not self.is_due):
            job = self._slow.popleft()
            if self._advance(job):
                self._slow.append(job)
            elif job.owner is self._window:
                self._drainer.stir()  # A pod starves only once we know why it waits.
            elif job.owner not in self._chores:
                self._lines.stirred = True
        elif self.is_due:
            # Taken first, so that a fault ends this round and not all later ones.
            search, self._round = self._round or self._share_out(), None
            try:
                next(search)
            except StopIteration:
                self._sharing = Changes()
            except Exception:
                self._lines.stirred = True
                raise
            else:
                self._round = search

    def rouse(self) -> None:
        """End the rests that are over, and begin the work that goes by the clock."""
        for owner in [owner for owner, end in self._resting.items() if end <= self._keeper.now]:
            del self._resting[owner]
            self._lines.stirred = True
        self._lines.stirred |= self._server.backlog.is_holding
        self._window.fill()
        for owner in self._chores:
            if owner not in self._resting and owner.is_due:
                self._resting[owner] = float("inf")
                self._slow.append(_Job(owner, owner.work()))

    def _advance(self, job: _Job) -> bool:
        """One step. Returns whether there are more."""
        job.steps += 1
        try:
            next(job.search)
        except StopIteration as end:
            del self._resting[job.owner]
            if not end.value and job.steps > HEAD_START:
                rest = min(job.steps * REST_PER_STEP, LONGEST_REST)
                self._resting[job.owner] = self._keeper.now + rest
            return False
        except Exception:
            self._resting[job.owner] = self._keeper.now + LONGEST_REST
            if isinstance(job.owner, Line):
                job.owner.reopen()
            raise
        return True

    def _run(self, owner: Hashable, search: Search[bool]) -> Search[None]:
        job, self._resting[owner] = _Job(owner, search), float("inf")
        while self._advance(job):
            if job.steps >= HEAD_START:
                self._slow.append(job)
                break
            yield
        yield

    def _share_out(self) -> Search[None]:
        ledger, lines = self._ledger, self._lines
        self.heirs.welcome()
        yield from self._window.enlist()
        self._drainer.stir()
        changes = self._sharing = ledger.changes
        ledger.changes, lines.stirred = Changes(), False
        books, now = ledger.books, self._keeper.now
        for roster in filter(None, map(books.groups.get, changes.groups)):
            # Who has to leave with a victim depends on the rest of its group.
            if any(bound for _, bound in roster.counts):
                changes.stirred.update(pod.node for pod in roster.members.values() if pod.node)
        yield from mapped(lambda line: lines.note(line, changes, books, now), lines.all())
        yield from self._tend(changes)
        turns, backlog = Turns(ledger, changes.opened), self._server.backlog
        backlog.is_holding = False
        heads = yield from mapped(self._head, lines.all())
        yield from mapped(turns.push, filter(None, heads))
        while head := turns.pop():
            place, _, line = head
            if line.group:
                held = backlog.is_holding and lines.entitlement.may_preempt(books, line.pod)
                if line.rooms or not held:
                    yield from self._run(line, self._server.serve_group(line, held))
                continue
            if (waiter := ledger.books.waiting.get(place[2])) and self._wants_a_look(line, place):
                only_prey = not (line.rooms or line.undigested)
                if only_prey and backlog.holds_up(ledger.books, waiter.pod, now):
                    continue
                before = ledger.books
                yield from self._run(line, self._server.serve_pod(line, waiter.pod))
                if isinstance(drain := before.reservations.get(place[2]), Drain):
                    self._drainer.pass_on(line, drain, before.seats[place[2]].charge)
                if ledger.books.seats is not before.seats:
                    yield from self._excuse(turns, changes.opened)
            elif not place[1] % 64:
                yield
            if following := self._head(line, place):
                turns.push(following)

    def _excuse(self, turns: Turns, opened: Collection[str]) -> Search[None]:
        """Take out the lines for which the seats have left nothing."""
        books = self._ledger.books
        if not (left := leftovers(books, opened)):
            return

        def stays(line: Line) -> bool:
            if line not in self._resting and left.rule_out(books, self._lines.entitlement, line):
                line.rooms = Scope()
            return line.is_due

        yield from turns.keep(stays)

    def _tend(self, changes: Changes) -> Search[None]:
        books = self._ledger.books
        seated = (uid for name in changes.stirred for uid in books.kept.get(name, ()))
        self._untended |= changes.parties | {books.seats[uid].party for uid in seated}
        for party in sorted(self._untended - self._resting.keys()):
            self._untended.discard(party)
            reservation = self._ledger.books.reservations.get(party)
            if isinstance(reservation, Preemption):
                yield from self._run(party, self._tender.tend(party))
            elif isinstance(reservation, Drain):
                yield from self._run(party, self._drainer.tend(party))
            elif party in changes.parties and isinstance(reservation, Offer | Gathering):
                seats = self._ledger.books.seats_of(reservation)
                gathering = isinstance(reservation, Gathering) and not reservation.complete
                if not seats or (gathering and len(seats) < len(reservation.members)):
                    self._keeper.drop(reservation)
                    self._ledger.changes.groups.add(party.rpartition("/")[0])
                yield

    def _head(self, line: Line, after: Place | None = None) -> Head | None:
        if line.is_due and line not in self._resting and (place := self._lines.after(line, after)):
            return place, line.number, line
        return None

    def _wants_a_look(self, line: Line, place: Place) -> bool:
        """A pod that waits for victims still takes any room that comes sooner."""
        reservation = self._ledger.books.reservation_of(place[2])
        if self._keeper.now < line.skipped.get(place[2], 0) or place[2] in self._resting:
            return False
        if reservation and reservation.party != place[2]:
            return False
        if isinstance(reservation, Preemption):
            return bool(line.rooms) and not reservation.fixed
        return not reservation or isinstance(reservation, Drain)
