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
"""Those of a balance that add up, within one vendor."""


class Account(NamedTuple):
    queue: Queue
    namespaces: tuple[str, ...]
    """Its own, without its descendants'."""
    balances: tuple[Balance, ...]
    """One for each pool."""
    waiters: Counter[str]
    """How many of its GPU pods have no node, by vendor."""
    problems: tuple[Problem, ...]

    @property
    def waiting_pods(self) -> int:
        return self.waiters.total()

    @property
    def vendors(self) -> list[str]:
        """Those of its pools and its waiting pods. That of its first entry with cards is first."""
        counted = (each.pool.vendor for each in self.balances if each.pool.models)
        return list(dict.fromkeys((*counted, *sorted(self.waiters)))) or [""]

    def totals(self, vendor: str) -> Counter[str]:
        """By the names in `AMOUNTS`."""
        own = [each for each in self.balances if each.pool.vendor == vendor]
        return Counter({name: sum(getattr(each, name) for each in own) for name in AMOUNTS})
