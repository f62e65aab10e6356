"""Whether pods that do not exist yet would fit. They are placed together, the highest first."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter

from immutables import Map

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import BUSY, RATIONED, Reason, Refusal
from hami_operator.model.rosters import takes_part
from hami_operator.model.selectors import NODE_NAME, Requirement
from hami_operator.placement import foreign
from hami_operator.placement.hosts import admits, has_host_room
from hami_operator.scheduling.budgets import charged_budgets, spend
from hami_operator.scheduling.evidence import host_test
from hami_operator.scheduling.foresight import foreseeing
from hami_operator.scheduling.kinds import likeness
from hami_operator.scheduling.lineup import Lineup
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.plans import Plan
from hami_operator.scheduling.slices import Search, mapped, passing

MOST_SPARE = 200
_ALL_SPARE = 1000
"""Many batches share this many tries at further pods."""
MOST_WORK = 100_000
"""The tries at pods that already wait, times the nodes."""
ABOVE_ALL = 2**31
"""Higher than any PriorityClass."""

_SHORT_OF_ROOM = (*BUSY, *RATIONED, Reason.TAKEN, Reason.NO_HOST, Reason.KEPT)


@dataclass(frozen=True)
class Batch:
    """Copies of one pod."""

    pod: Pod
    count: int
    at_first: int | None = None
    """If the others are created only once those before them run."""
    old: Sequence[str] = ()
    """The UIDs of the pods that these replace."""
    staying: int = 0
    """An old pod leaves only while more than so many run, old and new together."""
    each_node: bool = False
    """One on each node that it selects and tolerates, whatever the count."""


@dataclass
class Outcome:
    wanted: int
    seats: list[Charge] = field(default_factory=list)
    leavers: list[Charge] = field(default_factory=list)
    """Pods that are evicted for it, or that it has to wait for."""
    queue: str = ""
    """The GpuQueue that its pods count against."""
    borrowed: int = 0
    """How many of them are beyond its guarantee."""
    reclaims: Counter[str] = field(default_factory=Counter)
    """How many pods of each other queue are evicted to give cards back."""
    refusal: Refusal | None = None
    """Of the first pod that does not fit."""
    refused: tuple[Snapshot, Pod] | None = None
    """That pod, and the books as it found them."""
    guarded: bool = False
    """It would get room by evicting, but for a disruption budget."""
    outrankable: bool = True
    """False if the room that is kept from it would be so whatever its priority."""
    overtaken: bool = False
    """It is short of room, and pods that already wait took some."""
    unsure: bool = False
    """Too many pods wait to tell what they would leave."""
    misrouted: bool = False
    """It asks for our cards and names another scheduler."""
    stuck_by: int = 0
    """How many more old pods had to leave early than the batch allows."""
    spare: int | None = None
    """How many more would fit without eviction, on top of all the batches."""
    spare_is_floor: bool = False

    @property
    def fits(self) -> bool:
        return len(self.seats) == self.wanted and not (self.stuck_by or self.unsure)


def prepared(books: Snapshot) -> Search[Planner]:
    """A planner that knows the workload as an operator that has just started does."""
    planner = Planner()
    pods = yield from passing(lambda pod: pod.ours or pod.allocation, books.pods.values())
    yield from mapped(planner.placer.learn, sorted(pods, key=attrgetter("created")))
    yield from mapped(lambda name: planner.placer.warm(books, [name]), books.nodes)
    return planner


def carried_out(books: Snapshot, plan: Plan) -> Search[Snapshot]:
    """The books once its victims have gone and its pods are bound."""
    charged = yield from mapped(lambda victim: charged_budgets(books, victim.pod), plan.victims)
    books = spend(books, Counter(budget for each in charged for budget in each))
    for leaver in (*plan.victims, *plan.awaited):
        yield
        books = books.without_pod(leaver.pod.uid)
    for seat in plan.seats:
        yield
        books = _seated(books, seat)
    return books


def newest(pod: Pod) -> Pod:
    """For its turn: a pod that has yet to be created is younger than all that wait."""
    return replace(pod, created="9999-12-31T00:00:00Z")


def reclaimed(books: Snapshot, pod: Pod, leavers: Iterable[Charge]) -> Counter[str]:
    """How many of the pods that leave for it give borrowed cards back, by their queue."""
    owners = books.tree.owners
    if not (own := owners.get(pod.namespace)):
        return Counter()
    leavers = (each for each in leavers if not books.is_idler(each.pod))
    return Counter(q for each in leavers if (q := owners.get(each.pod.namespace, own)) != own)


def priority_helps(books: Snapshot, pod: Pod, planner: Planner) -> Search[bool]:
    """For a pod that others are ahead of. Only queues keep priority from counting."""
    if not books.tree.queues:
        return True
    mighty = replace(pod, priority=ABOVE_ALL)
    offered = yield from _hosts(books, mighty, planner)
    return isinstance((yield from foreseeing(books, mighty, planner, offered)), Plan)


class _Waiters:
    """The pods that already wait. Room that comes free is theirs before it is a new pod's."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._pods: list[Pod] = []
        """In their turn."""
        self._kinds: dict[str, int] = {}
        """The number of each one's kind, by UID."""
        self._failed: set[int] = set()
        self._lineup: Lineup | None = None
        """Those that have not had their turn since room last came free."""
        self.tries, self.took_room, self.is_too_long = 0, False, False

    def gather(self, books: Snapshot, batches: Sequence[Batch]) -> Search[None]:
        """Those that could run if all the old pods were gone."""
        for uid in (uid for batch in batches for uid in batch.old):
            yield
            books = books.without_pod(uid)
        own = {batch.pod.group.key for batch in batches if batch.pod.group}
        waiting = yield from passing(
            lambda pod: takes_part(pod) and not (pod.node or (pod.group and pod.group.key in own)),
            books.pods.values(),
        )
        kinds: dict[Hashable, int] = {}
        for pod in sorted(waiting, key=self._planner.entitlement.turn):
            yield
            if not self._waits(books, pod):
                continue
            if (key := (likeness(books, pod, volumes=False), pod.group)) not in kinds:
                kinds[key] = len(kinds)
                yield from self._plan(books, pod, kinds[key])
            if kinds[key] not in self._failed:
                self._pods.append(pod)
                self._kinds[pod.uid] = kinds[key]
        self.wake()

    def wake(self) -> None:
        self._failed, self._lineup = set(), None

    def served(self, books: Snapshot, new: Pod | None = None) -> Search[Snapshot]:
        """The books once those that go before a new pod, or else all, have had their turn."""

        def wants(pod: Pod) -> bool:
            return self._kinds[pod.uid] not in self._failed and self._waits(books, pod)

        lineup = self._lineup = self._lineup or Lineup(books, self._pods, self._planner.entitlement)
        last = new and newest(new)
        while not self.is_too_long and (pod := lineup.pop(books, wants, last)):
            yield
            if plan := (yield from self._plan(books, pod, self._kinds[pod.uid])):
                books, self.took_room = (yield from carried_out(books, plan)), True
        return books

    @staticmethod
    def _waits(books: Snapshot, pod: Pod) -> bool:
        """Room that is held or kept for it is taken already, and a placed pod may be evicted."""
        return pod.uid in books.pods and not (pod.uid in books.charges or pod.uid in books.seats)

    def _plan(self, books: Snapshot, pod: Pod, kind: int) -> Search[Plan | None]:
        if self.tries * max(100, len(books.nodes)) >= MOST_WORK:
            self.is_too_long = True
            return None
        self.tries += 1
        offered = yield from _hosts(books, pod, self._planner)
        if isinstance(found := (yield from foreseeing(books, pod, self._planner, offered)), Plan):
            return found
        self._failed.add(kind)
        return None


class Fitting:
    """For one question."""

    def __init__(self, books: Snapshot, planner: Planner, loosened: bool = False) -> None:
        """`loosened`: the books have other quotas than the pods that wait have met so far."""
        self._books, self._planner, self._loosened = books, planner, loosened
        self.waiters = _Waiters(planner)
        self.seats: dict[str, Charge] = {}
        """Of the new pods, by UID."""
        self._spares: dict[Pod, int] = {}

    def outcomes(self, batches: Sequence[Batch]) -> Search[list[Outcome]]:
        outcomes = yield from self.placed(batches)
        yield from self._count_loans(outcomes)
        most = max(2, min(MOST_SPARE, _ALL_SPARE // max(1, len(batches))))
        for batch, outcome in zip(batches, outcomes, strict=True):
            if outcome.refused:
                outcome.guarded = yield from self._is_guarded(*outcome.refused)
            if outcome.refused and outcome.refusal and outcome.refusal.reason is Reason.KEPT:
                outcome.outrankable = yield from priority_helps(*outcome.refused, self._planner)
            if batch.pod.request.asks and outcome.fits and not batch.each_node:
                self._books = yield from self.waiters.served(self._books, batch.pod)
                outcome.spare = yield from self._spare(batch.pod, most)
                outcome.spare_is_floor = outcome.spare == most
        return outcomes

    def placed(self, batches: Sequence[Batch]) -> Search[list[Outcome]]:
        """Without what is spare."""
        old = (uid for batch in batches for uid in batch.old)
        if self._loosened or any(uid in self._books.charges for uid in old):
            yield from self.waiters.gather(self._books, batches)
        copies = []
        for at, batch in enumerate(batches):
            copies.append((yield from self._copies(batch, at)))
            # A group can span several batches, so their pods exist before any is placed.
            yield from mapped(self._add, copies[-1][: batch.at_first])
            waiting = (uid for uid in batch.old if uid not in self._books.charges)
            yield from mapped(self._remove, list(waiting) if batch.staying else batch.old)
        if self._loosened or any(batch.old and not batch.staying for batch in batches):
            # That room is free before any new pod exists, so priority does not keep it for them.
            self._books = yield from self.waiters.served(self._books)
        owners = self._books.tree.owners
        outcomes = [
            Outcome(len(pods), queue=owners.get(pod.namespace, "") if pod.request.asks else "")
            for pods, pod in zip(copies, (batch.pod for batch in batches), strict=True)
        ]
        turns = [(each.at_first == 0, -each.pod.priority, at) for at, each in enumerate(batches)]
        for *_, at in sorted(turns):
            yield from self._place(batches[at], copies[at], outcomes[at])
        return outcomes

    def _count_loans(self, outcomes: Sequence[Outcome]) -> Search[None]:
        """Once the old pods have gone. The youngest are the first to be taken back."""
        books, use = self._books, self._books.use
        for outcome in reversed([each for each in outcomes if each.queue]):
            for seat in reversed(outcome.seats):
                yield
                parts = books.parts(seat)
                if seat.pod.preemptible and any(
                    use.of(pool) > pool.guaranteed and not pool.models.isdisjoint(dict(parts))
                    for pool in books.tree.pools[outcome.queue]
                ):
                    outcome.borrowed += 1
                    use = use.plus(books.tree, seat.pod, parts, -1)

    def _copies(self, batch: Batch, at: int) -> Search[list[Pod]]:
        pod = batch.pod
        if foreign.is_meant_for_them(self._books, pod):  # Any scheduler can count whole cards.
            pod = replace(pod, ours=True)
        if batch.each_node:
            nodes = (book.node for book in self._books.nodes.values())
            chosen = yield from passing(lambda node: admits(node, pod), nodes)
            pods = yield from mapped(lambda node: _pinned(pod, node.name), chosen)
        else:
            pods = [pod] * batch.count
        return (
            yield from mapped(
                lambda n: replace(pods[n], uid=f"{at}/{n}", name=f"{pod.name}-{n}"),
                range(len(pods)),
            )
        )

    def _add(self, pod: Pod) -> None:
        self._books = self._books.with_pod(pod)

    def _remove(self, uid: str) -> None:
        self._books = self._books.without_pod(uid)
        self.waiters.wake()

    def _place(self, batch: Batch, pods: Sequence[Pod], outcome: Outcome) -> Search[None]:
        if any(pod.request.asks and not pod.ours for pod in pods[:1]):
            outcome.misrouted = True
            return
        old = [uid for uid in batch.old if uid in self._books.charges]
        offered: list[str] | None = None
        for placed, pod in enumerate(pods):
            if pod.uid not in self._books.pods:
                self._add(pod)
            while pod.uid not in self.seats and not outcome.refusal:
                yield
                if old and len(old) + placed > batch.staying - outcome.stuck_by:
                    self._remove(old.pop())
                    offered = None
                    continue
                before = self._books
                self._books = yield from self.waiters.served(before, pod)
                if offered is None or batch.each_node or self._books is not before:
                    offered = yield from _hosts(self._books, pod, self._planner)
                found = yield from foreseeing(self._books, pod, self._planner, offered)
                if isinstance(found, Plan):
                    yield from self._carry_out(found, outcome)
                    offered = _still_offered(self._books, pod, found, offered)
                elif old and found.reason in _SHORT_OF_ROOM:
                    outcome.stuck_by = batch.staying - len(old) - placed + 1
                else:
                    outcome.refusal, outcome.refused = found, (self._books, pod)
                    outcome.overtaken = self.waiters.took_room and found.reason in _SHORT_OF_ROOM
        outcome.unsure = bool(pods) and self.waiters.is_too_long and not outcome.refusal
        yield from mapped(self._remove, old)
        outcome.seats = [self.seats[pod.uid] for pod in pods if pod.uid in self.seats]

    def _carry_out(self, plan: Plan, outcome: Outcome) -> Search[None]:
        outcome.leavers += (*plan.victims, *plan.awaited)
        outcome.reclaims += reclaimed(self._books, plan.seats[0].pod, plan.victims)
        self.seats |= {seat.pod.uid: seat for seat in plan.seats}
        yield from mapped(lambda seat: self._planner.placer.learn(seat.pod), plan.seats)
        books = yield from carried_out(self._books, plan)
        # Only pods that really exist can be evicted, or be in the way.
        shields = {seat.pod.uid: math.inf for seat in plan.seats}
        self._books = books._replace(shielded=books.shielded.update(shields))

    def _is_guarded(self, books: Snapshot, pod: Pod) -> Search[bool]:
        if not (books.budgets and self._planner.entitlement.may_preempt(books, pod)):
            return False
        books = books._replace(budgets=Map())
        offered = yield from _hosts(books, pod, self._planner)
        return isinstance((yield from foreseeing(books, pod, self._planner, offered)), Plan)

    def _spare(self, pod: Pod, most: int) -> Search[int]:
        books, spare = self._books, 0
        # A chart has many workloads that differ only in what no rule looks at.
        telling = {*books.label_keys, *pod.hosts.label_keys()}
        labels = Map((k, v) for k, v in pod.labels.items() if k in telling)
        pod = replace(pod, uid="", name="", created="", labels=labels, group=None)
        if pod in self._spares:
            return self._spares[pod]
        offered = None
        while spare < most:
            yield
            if offered is None:
                offered = yield from _hosts(books, pod, self._planner)
            if not (seat := self._planner.place(books, replace(pod, uid=f"+{spare}"), offered)):
                break
            books, spare = _seated(books, seat), spare + 1
            offered = _still_offered(books, pod, Plan((seat,)), offered)
        self._spares[pod] = spare
        return spare


def _hosts(books: Snapshot, pod: Pod, planner: Planner) -> Search[list[str]]:
    model = yield from host_test(books, pod, planner.census)
    return (yield from passing(model.passes, books.nodes))


def _pinned(pod: Pod, node: str) -> Pod:
    here = Requirement(NODE_NAME, "In", (node,))
    return replace(pod, hosts=pod.hosts._replace(alternatives=((here,),)))


def _seated(books: Snapshot, seat: Charge) -> Snapshot:
    return books.with_pod(replace(seat.pod, node=seat.node, allocation=seat.allocation))


def _still_offered(books: Snapshot, pod: Pod, plan: Plan, offered: list[str]) -> list[str] | None:
    """Placing a pod without rules changes nothing but its own node. None: work it out anew."""
    if plan.waits or pod.hosts.order_matters or books.repelled:
        return None
    full = {seat.node for seat in plan.seats if not has_host_room(books.book(seat.node), pod)}
    return [name for name in offered if name not in full] if full else offered
