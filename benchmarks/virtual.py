"""Jobs on a cluster, through the real scheduler and on a virtual clock.

Calls and writes take no time. An evicted job keeps its cards for its grace period, and then comes
back as a new pod that starts from the beginning.
"""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import count

from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card
from hami_operator.model.idleness import Consent
from hami_operator.model.nodes import Node
from hami_operator.model.pods import Pod
from hami_operator.model.queues import Queue
from hami_operator.model.requests import Ask, Container, Request
from hami_operator.scheduling import effects
from hami_operator.scheduling.keeping import Tuning
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.scheduler import Scheduler

CARDS, MEMORY, GRACE_SECONDS, TICK_SECONDS = 8, 16000, 30, 10
_EPOCH = 1e9


@dataclass(eq=False)
class Job:
    team: str
    submitted: float
    seconds: float
    cards: float = 1
    """Less than 1 is a share."""
    started: float | None = None
    """For the first time."""
    movable: bool = False


class Simulation:
    def __init__(
        self, nodes: int, jobs: Iterable[Job], queues: Iterable[Queue] = (), **tuning: float
    ) -> None:
        self.ledger = Ledger(Snapshot.of(map(_node, range(nodes)), queues=queues))
        self._tuning = Tuning()._replace(**tuning)
        self._scheduler = Scheduler(self.ledger, Planner(), self._tuning)
        self.now, self.cards, self.evictions = 0.0, nodes * CARDS, 0
        self.card_seconds = self.lost_seconds = 0.0
        """All that were allocated, and those whose progress an eviction has undone."""
        self.held: dict[str, float] = {}
        self.wanted: dict[str, float] = {}
        """Each team's cards, and those together with the cards that it waits for."""
        self.unblocked = 0
        """Pods that have started after others were evicted for them."""
        self._evictors: set[str] = set()
        self.watch: Callable[[], None] = lambda: None
        self._jobs: dict[str, Job] = {}
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._serial = count(1)
        for job in jobs:
            self._at(job.submitted, partial(self._submit, job))
        self._at(0, self._tick)

    def run(self, until: float) -> None:
        while self.now < until:
            due = min(self._events[0][0], until)
            self.card_seconds += sum(self.held.values()) * (due - self.now)
            self.now = due
            while self._events[0][0] <= due:
                heapq.heappop(self._events)[2]()
            self._settle()
            self.watch()

    def _at(self, when: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._events, (when, next(self._serial), action))

    def _tick(self) -> None:
        self._scheduler.tick(_EPOCH + self.now)
        self._at(self.now + TICK_SECONDS, self._tick)

    def _put(self, pod: Pod, **changes: object) -> Pod:
        self.ledger.see_pod(pod := replace(pod, version=next(self._serial), **changes))
        return pod

    def _submit(self, job: Job) -> None:
        uid = f"p{next(self._serial)}"
        self._jobs[uid] = job
        self.wanted[job.team] = self.wanted.get(job.team, 0) + job.cards
        created = f"{datetime.fromtimestamp(_EPOCH + self.now, UTC):%Y-%m-%dT%H:%M:%SZ}"
        outside = self.ledger.books.inside >= self._tuning.window
        pod = Pod(uid, job.team, uid, _request(job.cards), created=created, outside=outside)
        if job.movable:
            pod = replace(pod, owner=str(id(job)), remade=True, consent=Consent(movable=True))
        self._put(pod)
        self._attempt(uid)

    def _attempt(self, uid: str) -> None:
        """As kube-scheduler would."""
        pod, now = self.ledger.books.pods.get(uid), _EPOCH + self.now
        if not pod or pod.node or pod.outside:
            return
        if not self._scheduler.filter(pod, list(self.ledger.books.nodes), now).nodes:
            self._put(pod, refused=True)
            return
        charge, job = self.ledger.books.charges[uid], self._jobs[uid]
        self._put(pod, node=charge.node, allocation=charge.allocation, bound_at=int(now))
        self.held[job.team] = self.held.get(job.team, 0) + job.cards
        self.unblocked += uid in self._evictors
        job.started = self.now if job.started is None else job.started
        self._at(self.now + job.seconds, partial(self._finish, uid))

    def _finish(self, uid: str) -> None:
        if (pod := self.ledger.books.pods.get(uid)) and not pod.terminating:
            self._remove(uid)

    def _remove(self, uid: str) -> Job:
        job = self._jobs.pop(uid)
        self.held[job.team] -= job.cards
        self.wanted[job.team] -= job.cards
        self.ledger.lose_pod(uid)
        return job

    def _evict(self, uid: str) -> None:
        if (pod := self.ledger.books.pods.get(uid)) and not pod.terminating:
            end = _EPOCH + self.now + GRACE_SECONDS
            self._put(pod, terminating=True, deadline=end, grace=GRACE_SECONDS)
            self.evictions += 1
            self.lost_seconds += self._jobs[uid].cards * (end - pod.bound_at)
            self._at(end - _EPOCH, lambda: self._submit(self._remove(uid)))

    def _settle(self) -> None:
        scheduler, now = self._scheduler, _EPOCH + self.now
        while scheduler.is_busy or self.ledger.effects:
            while scheduler.is_busy:
                scheduler.step(now)
            for effect in scheduler.effects():
                match effect:
                    case effects.Wake(pod) | effects.LetIn(pod):
                        if latest := self.ledger.books.pods.get(pod.uid):
                            self._put(latest, outside=False, woken=int(now * 1e9))
                            self._attempt(pod.uid)
                    case effects.Prepare(plan):
                        scheduler.prepared(plan, [], True, now)
                    case effects.Evict(plan):
                        self._evictors.update(plan.members if plan.victims else ())
                        for victim in plan.victims:
                            self._evict(victim.pod.uid)


def _request(cards: float) -> Request:
    main = Container("main", 0)
    if cards < 1:
        return Request((Ask(main, 1, int(cards * MEMORY), cores=int(cards * 100)),))
    return Request((Ask(main, int(cards), cores=100),))


def _node(number: int) -> Node:
    cards = tuple(Card(f"n{number}-{index}", index, "A10", MEMORY) for index in range(CARDS))
    return Node(f"n{number}", cards, 10 * CARDS)
