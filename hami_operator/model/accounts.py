"""Where a queue stands. Amounts are parts, and include those of its descendants."""

from collections import Counter
from typing import NamedTuple

from hami_operator.model.queues import Pool, Queue


class Problem(NamedTuple):
    reason: str
    """One word, as in a condition."""
    message: str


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
