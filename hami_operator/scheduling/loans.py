"""Which of other queues' pods run on borrowed cards, as a plan takes them back one by one.

A victim must be beyond the guarantee of each queue that it does not share with the party, even
when the plan's other victims have gone. So the last may take its queue below the guarantee, but
none could start again without borrowing, and none can reclaim in turn. A group's minimum is one
victim. An idle pod need not be a loan, but its leaving counts.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Model
from hami_operator.model.charges import Charge
from hami_operator.model.queues import Pool
from hami_operator.model.tree import Path

RunOf = Callable[[Charge], tuple[int, dict[str, Charge]]]
"""The minimum of a pod's group, and its members that mean to stay."""
_Unit = tuple[str, Counter[Model], bool]
"""A namespace, the parts that leave it at once, and whether those are idle."""


class Loans:
    def __init__(
        self, view: Snapshot, own: Path, is_idle: Callable[[Charge], bool] = lambda _: False
    ) -> None:
        self._view, self._own, self._use, self._is_idle = view, own, view.use, is_idle
        # A hold may never be bound, and must not make a running pod look like a loan.
        for held in map(view.charges.__getitem__, view.holds):
            self._use = self._use.plus(view.tree, held.pod, view.parts(held), -1)
        self._excess: dict[Pool, int] = {}
        self._wholes: dict[tuple[int, int], Counter[Model]] = {}
        self._gone, self._least = Counter[Pool](), dict[Pool, int]()
        self._broken: set[int] = set()
        """The runs that the plan takes whole."""

    def excess(self, pool: Pool) -> int:
        if pool not in self._excess:
            self._excess[pool] = self._use.of(pool) - pool.guaranteed
        return self._excess[pool]

    def is_beyond(self, queues: Iterable[str], models: Iterable[Model]) -> bool:
        """Whether each of the queues has borrowed one of the models."""
        return all(any(self.excess(pool) > 0 for pool in self._pools(q, models)) for q in queues)

    def apart(self, namespace: str) -> list[str]:
        """The namespace's queues that are not the party's too."""
        return [queue for queue in self._view.tree.path(namespace) if queue not in self._own]

    def allows(self, victims: Iterable[Charge], run: RunOf) -> bool:
        """Whether they are all loans, besides those taken."""
        gone, least = self._counted(self._units(victims, run, set(self._broken)))
        return all(
            self.excess(pool) - self._gone[pool] - gone[pool] + min(size, least.get(pool, size)) > 0
            for pool in gone
            if (size := self._least.get(pool, least.get(pool))) is not None
        )

    def take(self, victims: Iterable[Charge], run: RunOf) -> None:
        gone, least = self._counted(self._units(victims, run, self._broken))
        self._gone.update(gone)
        self._least |= {
            pool: min(size, self._least.get(pool, size)) for pool, size in least.items()
        }

    def _units(self, victims: Iterable[Charge], run: RunOf, broken: set[int]) -> Iterator[_Unit]:
        extras: dict[int, list[Counter[Model]]] = {}
        for victim in victims:
            namespace = victim.pod.namespace
            if not self.apart(namespace):
                continue
            (minimum, members), parts = run(victim), Counter(dict(self._view.parts(victim)))
            if not members:
                yield namespace, parts, self._is_idle(victim)
            elif id(members) in broken:
                continue
            elif len(members) - len(earlier := extras.setdefault(id(members), [])) > minimum:
                earlier.append(parts)
                yield namespace, parts, self._is_idle(victim)
            else:
                broken.add(id(members))
                idle = all(map(self._is_idle, members.values()))
                yield namespace, self._whole(members) - sum(earlier, Counter[Model]()), idle

    def _whole(self, members: dict[str, Charge]) -> Counter[Model]:
        if (key := (id(members), len(members))) not in self._wholes:
            total = self._wholes[key] = Counter[Model]()
            for member in members.values():
                total.update(dict(self._view.parts(member)))
        return self._wholes[key]

    def _counted(self, units: Iterable[_Unit]) -> tuple[Counter[Pool], dict[Pool, int]]:
        """What leaves each pool, and the smallest unit that counts as a loan by it."""
        gone, least = Counter[Pool](), dict[Pool, int]()
        for namespace, parts, idle in units:
            for queue in self.apart(namespace):
                sizes = {
                    pool: sum(parts[model] for model in parts if model in pool.models)
                    for pool in self._pools(queue, parts)
                }
                gone.update(sizes)
                # With cards of several pools, it is a loan if one of them is borrowed.
                if sizes and not idle:
                    pool = max(sizes, key=self.excess)
                    least[pool] = min(sizes[pool], least.get(pool, sizes[pool]))
        return gone, least

    def _pools(self, queue: str, models: Iterable[Model]) -> list[Pool]:
        pools = self._view.tree.pools[queue]
        return [pool for pool in pools if not pool.models.isdisjoint(models)]
