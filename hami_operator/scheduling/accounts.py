"""Each queue's standing, for its status, the series and `kubectl hami`.

It is worked out from what the API server stores, so every reader comes to the same figures.
Amounts are parts, and a queue's include its descendants'.
"""

from collections import Counter
from typing import NamedTuple

from hami_operator.model.books import Snapshot
from hami_operator.model.queues import Pool, Queue
from hami_operator.scheduling.demand import Demand, demands
from hami_operator.scheduling.mistakes import Problem, problems
from hami_operator.scheduling.slices import Search


class Balance(NamedTuple):
    pool: Pool
    used: int
    waiting: int
    """What the waiting pods ask for. A pod that accepts several pools counts in one."""
    unmet: int
    """The part of that which would stay within the guarantee, and lacks nothing but room."""

    @property
    def guaranteed(self) -> int:
        """As written."""
        return self.pool.entry.guaranteed

    @property
    def honoured(self) -> int:
        return self.pool.guaranteed

    @property
    def limit(self) -> int | None:
        return self.pool.entry.limit

    @property
    def borrowed(self) -> int:
        return max(0, self.used - self.honoured)


AMOUNTS = ("guaranteed", "honoured", "used", "borrowed", "waiting", "unmet")
"""Those of a balance that add up."""


class Account(NamedTuple):
    queue: Queue
    namespaces: tuple[str, ...]
    """Its own, without its descendants'."""
    balances: tuple[Balance, ...]
    """One for each entry, and then one for the cards that no entry matches, if there are any."""
    waiting_pods: int
    problems: tuple[Problem, ...]

    @property
    def totals(self) -> Counter[str]:
        """By the names in `AMOUNTS`."""
        return Counter({name: sum(getattr(b, name) for b in self.balances) for name in AMOUNTS})


def accounts(books: Snapshot) -> Search[dict[str, Account]]:
    """By name, in order. `slices.finish` runs it in one go."""
    tree, found = books.tree, {}
    wanted = yield from demands(books)
    for name, queue in sorted(tree.queues.items()):
        demand = wanted.get(name) or Demand()
        # Without the right to list namespaces, a reader knows none.
        own = (
            space
            for space in tree.wanted[name]
            if tree.owners[space] == name and (space in books.namespaces or not books.namespaces)
        )
        balances = tuple(
            Balance(pool, books.use.of(pool), demand.waiting[pool], demand.unmet[pool])
            for pool in tree.pools[name]
        )
        faults = tuple(problems(books, queue))
        found[name] = Account(queue, tuple(sorted(own)), balances, demand.pods, faults)
        yield
    return found
