"""The queues together: which has each namespace, which is above which, and what each may have."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from immutables import Map

from hami_operator.model import guarantees
from hami_operator.model.cards import Card, Model
from hami_operator.model.hosts import Labels
from hami_operator.model.maps import counted, put
from hami_operator.model.parts import CARD
from hami_operator.model.queues import Pool, Queue
from hami_operator.model.selectors import selects

Path = tuple[str, ...]
"""A queue's ancestors from the root down, and the queue."""


class Tree(NamedTuple):
    queues: Map[str, Queue] = Map()
    wanted: Map[str, frozenset[str]] = Map()
    """The namespaces that each queue names or selects."""
    owners: Map[str, str] = Map()
    """Each namespace's queue."""
    paths: Map[str, Path] = Map()
    cards: Map[Card, int] = Map()
    """How many of each kind the cluster has, in any health."""

    def with_queue(self, queue: Queue, namespaces: Mapping[str, Labels]) -> "Tree":
        wanted = set(queue.namespaces)
        if (selector := queue.selector) is not None:
            wanted.update(name for name, labels in namespaces.items() if selects(selector, labels))
        queues = self.queues.set(queue.name, queue)
        return self._of(queues, self.wanted.set(queue.name, frozenset(wanted)))

    def without_queue(self, name: str) -> "Tree":
        return self._of(put(self.queues, name, None), put(self.wanted, name, None))

    def with_namespace(self, name: str, labels: Labels | None) -> "Tree":
        wanted = self.wanted
        for queue in self.queues.values():
            if queue.selector is not None and name not in queue.namespaces:
                selected = labels is not None and selects(queue.selector, labels)
                if selected != (name in wanted[queue.name]):
                    wanted = wanted.set(queue.name, wanted[queue.name] ^ {name})
        if wanted is self.wanted:
            return self
        claims = [queue.seniority for queue in self.queues.values() if name in wanted[queue.name]]
        owner = min(claims)[1] if claims else None
        return self._replace(wanted=wanted, owners=put(self.owners, name, owner))

    def _of(self, queues: Map[str, Queue], wanted: Map[str, frozenset[str]]) -> "Tree":
        youngest_first = sorted(queues.values(), key=lambda each: each.seniority, reverse=True)
        owners = {space: queue.name for queue in youngest_first for space in wanted[queue.name]}
        return Tree(queues, wanted, Map(owners), _paths(queues), self.cards)

    def with_cards(self, gone: Iterable[Card], new: Iterable[Card]) -> "Tree":
        cards = self.cards
        for some, sign in ((gone, -1), (new, 1)):
            for card in some:
                if not card.partitioned:
                    cards = counted(cards, card.kind, sign)
        return self if cards == self.cards else self._replace(cards=cards)

    @property
    def capacity(self) -> Map[Model, int]:
        return _capacity(self.cards)

    @property
    def pools(self) -> Map[str, tuple[Pool, ...]]:
        """Worked out only when they are needed, as nodes come by the thousand at a start."""
        return _pools(self.queues, self.cards)

    def models_of(self, *vendors: str) -> list[Model]:
        return [model for model in self.capacity if model.vendor in vendors]

    def path(self, namespace: str) -> Path:
        """Empty for a namespace that is in no queue."""
        owner = self.owners.get(namespace)
        return self.paths[owner] if owner else ()


def _paths(queues: Map[str, Queue]) -> Map[str, Path]:
    """A queue that is in a cycle, or whose parent does not exist, is a root."""
    found: dict[str, Path] = {}
    for name in queues:
        climb: list[str] = []
        while name in queues and name not in found and name not in climb:
            climb.append(name)
            name = queues[name].parent
        if name in climb:
            found |= {each: (each,) for each in climb[climb.index(name) :]}
        for each in reversed(climb):
            found.setdefault(each, (*found.get(queues[each].parent, ()), each))
    return Map(found)


@lru_cache(maxsize=8)
def _capacity(cards: Map[Card, int]) -> Map[Model, int]:
    totals: Map[Model, int] = Map()
    for card, count in cards.items():
        totals = counted(totals, card.vendor_model, count * CARD)
    return totals


@lru_cache(maxsize=8)
def _pools(queues: Map[str, Queue], cards: Map[Card, int]) -> Map[str, tuple[Pool, ...]]:
    return Map(guarantees.pools(queues, _paths(queues), _capacity(cards)))
