"""Which nodes a waiting pod's volumes allow, where kube-scheduler will not say.

It shows that only for nodes on which it could place the pod, or preempt for it by priority. A pod
that reclaims, or has a place drained, needs to know of nodes that are full. So its claims are read,
a few at a time. Nothing watches them: they are read again now and then, and before any eviction.
"""

import heapq
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice

from hami_operator.model.hosts import Reach, reaches
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.reservations import Drain
from hami_operator.model.rosters import takes_part
from hami_operator.scheduling.draining import starves_at
from hami_operator.scheduling.effects import ReadVolumes
from hami_operator.scheduling.evidence import Reading
from hami_operator.scheduling.keeping import Keeper
from hami_operator.scheduling.kinds import likeness
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.lines import Lines, Scope
from hami_operator.scheduling.slices import Search, mapped, passing

READ_PER_SECOND, MOST_URGENT = 10, 64
"""Kinds of pod. The urgent ones are about to evict."""
LOOK_SECONDS, LOOKS_PER_TICK = 2, 256
"""For the test whether a kind needs a reading, which makes no call."""
FIRST_PAUSE, LONGEST_PAUSE = 10, 160


@dataclass(eq=False)
class _Kind:
    key: Hashable
    uids: dict[str, None] = field(default_factory=dict)
    """As they came. Some may have left."""
    reading: Reading | None = None
    pause: float = 0


class Volumes:
    def __init__(self, ledger: Ledger, lines: Lines, keeper: Keeper) -> None:
        self._ledger, self._lines, self._keeper = ledger, lines, keeper
        self._kinds: dict[Hashable, _Kind] = {}
        self._serial = count()
        self._resting: list[tuple[float, int, _Kind]] = []
        self._wanted: list[tuple[int, int, _Kind]] = []
        """Each kind is in one of these two heaps."""
        self._asked: dict[str, _Kind] = {}
        """By the UID of the pod that stands for it. One call is under way at most."""
        self._asked_at = -math.inf
        self._answers: Mapping[str, Reach | None] | None = None

    def notice(self, pod: Pod) -> None:
        kind = self._kind(pod)
        if kind.reading:
            self._apply(kind.reading, pod.uid)

    def _kind(self, pod: Pod) -> _Kind:
        key = likeness(self._ledger.books, pod)
        if key not in self._kinds:
            self._rest(self._kinds.setdefault(key, _Kind(key)), 0)
        self._kinds[key].uids[pod.uid] = None
        return self._kinds[key]

    def _rest(self, kind: _Kind, seconds: float) -> None:
        heapq.heappush(self._resting, (self._keeper.now + seconds, next(self._serial), kind))

    def hear(self, answers: Mapping[str, Reach | None]) -> None:
        self._answers = answers

    @property
    def is_due(self) -> bool:
        return self._answers is not None or self._has_rested or self._may_ask

    @property
    def _has_rested(self) -> bool:
        return bool(self._resting) and self._resting[0][0] <= self._keeper.now

    @property
    def _may_ask(self) -> bool:
        idle = not self._asked and self._keeper.now >= self._asked_at + 1
        return idle and bool(self._wanted or self._lines.doubted)

    def work(self) -> Search[bool]:
        if (answers := self._answers) is not None:
            asked, self._asked, self._answers = self._asked, {}, None
            yield from self._learn({asked[uid]: reach for uid, reach in answers.items()})
        yield from mapped(self._look, (_ for _ in range(LOOKS_PER_TICK) if self._has_rested))
        if self._may_ask:
            self._ask()
        return True

    def _look(self, _: object) -> None:
        """First readings go before repeats, and among them those for a guarantee."""
        kind, books = heapq.heappop(self._resting)[2], self._ledger.books
        if not (pod := self._first(kind)):
            del self._kinds[kind.key]
            return
        reclaims = any(ground.queue for ground in self._lines.entitlement.grounds(books, pod))
        if reclaims or self._keeper.now >= starves_at(pod, self._keeper.tuning.patience):
            rank = 2 if kind.pause else int(not reclaims)
            heapq.heappush(self._wanted, (rank, next(self._serial), kind))
        else:
            self._rest(kind, LOOK_SECONDS)

    def _first(self, kind: _Kind) -> Pod | None:
        while kind.uids:
            if pod := self._waiting(uid := next(iter(kind.uids))):
                return pod
            del kind.uids[uid]
        return None

    def _waiting(self, uid: str) -> Pod | None:
        pod = self._ledger.books.pods.get(uid)
        return pod if pod and not pod.node and takes_part(pod) else None

    def _ask(self) -> None:
        doubted = self._lines.doubted
        urgent = [doubted.pop(uid) for uid in list(islice(doubted, MOST_URGENT))]
        chosen = {self._kind(pod): pod for pod in urgent}
        for _ in range(min(READ_PER_SECOND, len(self._wanted))):
            kind = heapq.heappop(self._wanted)[2]
            kind.pause = min(2 * kind.pause, LONGEST_PAUSE) or FIRST_PAUSE
            self._rest(kind, kind.pause)
            if pod := self._first(kind):
                chosen.setdefault(kind, pod)
        self._asked, self._asked_at = {p.uid: kind for kind, p in chosen.items()}, self._keeper.now
        if chosen:
            self._ledger.effects.append(ReadVolumes(tuple(chosen.values())))

    def _learn(self, answers: Mapping[_Kind, Reach | None]) -> Search[None]:
        readings: dict[Reach | None, Reading] = {None: Reading(self._asked_at)}
        for kind, reach in answers.items():
            if reach is not None and reach not in readings:
                readings[reach] = yield from self._reading(reach)
            kind.reading = readings[reach]
            yield from mapped(partial(self._apply, kind.reading), list(kind.uids))
            yield

    def _reading(self, reach: Reach) -> Search[Reading]:
        nodes, bits = self._ledger.books.nodes, self._lines.numbering.bits

        def is_reached(name: str) -> bool:
            return reaches(reach, nodes[name].node.labels)

        reached: Sequence[str] = yield from passing(is_reached, nodes)
        return Reading(self._asked_at, bits(reached), bits(set(nodes).difference(reached)))

    def _apply(self, reading: Reading, uid: str) -> None:
        books, lines, pod = self._ledger.books, self._lines, self._waiting(uid)
        waiter = books.waiting.get(uid)
        if not pod or uid in books.charges or not (waiter or reading.allowed):
            return
        line = lines.line_for(pod, self._keeper.now)
        if not (waiter or pod.outside):
            lines.enlist(line, pod, Refusal(Reason.NO_HOST))
        evidence = lines.evidence(line, pod)
        before, evidence.reading = evidence.reading, reading
        if reading.allowed & ~before.allowed or before.excluded & ~reading.excluded:
            line.rooms, line.prey, lines.stirred = Scope(True), Scope(True), True
            line.patient_until, line.fruitless = -math.inf, 0
        drain = books.reservation_of(uid)
        if isinstance(drain, Drain) and not evidence.allows_victims(
            pod, books.seats[uid].charge.node
        ):
            self._keeper.drop(drain)
