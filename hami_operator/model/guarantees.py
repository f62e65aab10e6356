"""How much of each guarantee can be honoured.

Guarantees are drawn from the cluster's cards, or from the nearest ancestor that has guarantees.
If those do not suffice, older queues are served first, and a guarantee that could not be met even
alone is served last. So one queue's mistake takes nothing from the others.

An entry's amounts apply to each vendor apart, so no pool has the cards of two.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from hami_operator.model.cards import Model
from hami_operator.model.queues import Entry, Pool, Queue

_Stock = dict[frozenset[Model], int]
"""Amounts of cards, by the models that they may be of."""


def pools(
    queues: Mapping[str, Queue], paths: Mapping[str, Sequence[str]], capacity: Mapping[Model, int]
) -> dict[str, tuple[Pool, ...]]:
    """Each queue's, by entry and then by vendor. They leave out no model and no entry."""
    found = {name: list(_as_written(queue, capacity)) for name, queue in queues.items()}
    clients: dict[str, list[Queue]] = {}
    for queue in sorted(queues.values(), key=lambda each: each.seniority):
        clients.setdefault(guarantor(queues, paths[queue.name]), []).append(queue)
    for source in sorted(clients, key=lambda name: len(paths.get(name, ()))):
        stock: _Stock = {frozenset([model]): amount for model, amount in sorted(capacity.items())}
        if source:
            stock = {pool.models: pool.guaranteed for pool in found[source]}
        places = [
            (each.name, at) for each in clients[source] for at in range(len(found[each.name]))
        ]
        places.sort(key=lambda place: _is_beyond(found[place[0]][place[1]], stock))
        supply = _Supply(stock)
        for name, at in places:
            pool = found[name][at]
            found[name][at] = pool._replace(guaranteed=supply.draw(pool.models, pool.guaranteed))
    return {name: tuple(each) for name, each in found.items()}


def guarantor(queues: Mapping[str, Queue], path: Sequence[str]) -> str:
    """The queue whose guarantees those of the path's last are drawn from. Empty: the cluster."""
    above = (queues[name] for name in reversed(path[:-1]))
    return next((q.name for q in above if any(entry.guaranteed for entry in q.entries)), "")


def _as_written(queue: Queue, capacity: Mapping[Model, int]) -> Iterator[Pool]:
    left = set(capacity)
    for number, entry in enumerate((*queue.entries, Entry())):
        matched = set(filter(entry.matches, left))
        left -= matched
        for vendor in sorted({model.vendor for model in matched}):
            models = frozenset(model for model in matched if model.vendor == vendor)
            yield Pool(queue.name, entry, number, vendor, models, entry.guaranteed)
        if not matched and number < len(queue.entries):
            yield Pool(queue.name, entry, number, "", frozenset(), entry.guaranteed)


def _is_beyond(pool: Pool, stock: _Stock) -> bool:
    return pool.guaranteed > sum(amount for models, amount in stock.items() if models & pool.models)


class _Supply:
    """A guarantee of any card gives way to one of a certain model, if other cards can serve it."""

    def __init__(self, stock: _Stock) -> None:
        self._free = dict(stock)
        self._drawn = {source: Counter[frozenset[Model]]() for source in stock}

    def draw(self, models: frozenset[Model], wanted: int) -> int:
        got = 0
        while got < wanted and (more := self._shift(models, wanted - got, set())):
            got += more
        return got

    def _shift(self, models: frozenset[Model], most: int, tried: set[frozenset[Model]]) -> int:
        """One augmenting path, as in a maximum flow."""
        sources = [source for source in self._free if source & models and source not in tried]
        tried.update(sources)
        for source in sources:
            if amount := min(most, self._free[source]):
                self._free[source] -= amount
                self._drawn[source][models] += amount
                return amount
        for source in sources:
            for other, held in list(self._drawn[source].items()):
                if held and (amount := self._shift(other, min(most, held), tried)):
                    self._drawn[source].update({other: -amount, models: amount})
                    return amount
        return 0
