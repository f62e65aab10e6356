"""The offered nodes as arrays, so that one decision weighs hundreds of them at once.

Nodes that differ only in their names and their cards' UUIDs are in the same *state*, which is
encoded and weighed once. A node is looked at again only when its book is another object.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hami_operator.model.books import NodeBook, Snapshot, absent
from hami_operator.model.cards import Card, Usage
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.placement.fit import PROGRESS, hindrance
from hami_operator.placement.policies import node_load

Array = NDArray[Any]

FAULTLESS = len(PROGRESS)
"""Comes after every reason's place in `PROGRESS`."""
MOST_KINDS = 1024
PLENTY = 1e15
"""Stands for CPU or RAM where a node does not say how much it has."""

_NODE_FIELDS, _CARD_FIELDS = 7, 8
_ABSENT = NodeBook.of(absent(""))
_NO_KIND = Card("", 0, "", 0)


@dataclass(slots=True)
class State:
    key: Hashable
    problem: Refusal | None
    hindrance: Refusal | None
    nodes: int = 0
    verdicts: dict[Hashable, Refusal | None] = field(default_factory=dict)
    """What the search said of a few recent requests that the arrays cannot decide."""


class Grid:
    """States as columns. A node's field has one row, and a card's has one for each position.

    The amounts are what is free. Narrower nodes are padded with cards that refuse everything.
    """

    def __init__(self, data: Array, kind: Array, kinds: tuple[Card, ...]) -> None:
        self._data = data
        self.kinds = kinds
        """The cards on offer, without names and in good health."""
        self.kind = kind
        """Each card's place in `kinds`."""
        self.host = data[:2]
        """CPU and RAM."""
        self.devices, self.cards, self.open, self.load, self.idle = data[2:_NODE_FIELDS]
        fields = data[_NODE_FIELDS:].reshape(len(kind), _CARD_FIELDS, -1).swapaxes(0, 1)
        _, self.memory, self.cores, self.slots, self.sharers, self.exclusive = fields[:6]
        self.fault = fields[6]
        self.room = fields[7]
        """Free memory, or -1 on a card that takes nobody."""

    def only(self, columns: Array) -> "Grid":
        return Grid(self._data.take(columns, 1), self.kind.take(columns, 1), self.kinds)

    def by_card(self, values: Iterable[float]) -> Any:
        """Spread one value for each kind over the cards. Equal values stay a cheap scalar."""
        listed = list(values)
        return listed[0] if len(set(listed)) == 1 else np.array(listed).take(self.kind)


@dataclass(slots=True)
class Offer:
    """Good until the table is asked for the next one."""

    names: list[str]
    grid: Grid
    counts: Array
    """How many of the nodes are in each column's state."""
    _rows: Array
    _distinct: Array
    _states: list[State]

    def columns(self) -> list[int]:
        """Each name's column."""
        found: list[int] = self._distinct.searchsorted(self._rows).tolist()
        return found

    def state(self, column: int) -> State:
        return self._states[int(self._distinct[column])]

    def members(self, columns: Array) -> list[tuple[str, int]]:
        """The nodes in these states, each with its column."""
        chosen = np.zeros(self._distinct[-1] + 1, np.intp)
        chosen[self._distinct[columns]] = columns + 1
        marks = chosen[self._rows]
        at = marks.nonzero()[0]
        names = map(self.names.__getitem__, at.tolist())
        return list(zip(names, (marks[at] - 1).tolist(), strict=True))


class StateTable:
    """A memo, whose offers depend on the snapshot alone. It keeps one book for each node."""

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self._kinds = {_NO_KIND: 0}
        self._books: dict[str, tuple[NodeBook, tuple[tuple[int, int, int], ...]]] = {}
        self._row_of_book: dict[int, int] = {}
        """By `id`, which stays valid because `_books` keeps the objects alive."""
        self._row_of_state: dict[Hashable, int] = {}
        self._states: list[State] = []
        self._spare_rows: list[int] = []
        self._data = np.zeros((16, _NODE_FIELDS))
        self._widen(1)
        self._row_of_book[id(None)] = self._enter(_ABSENT, ())

    def offer(self, books: Snapshot, names: list[str]) -> Offer:
        """There must be at least one name."""
        self._prune(books)
        found = map(self._row_of_book.get, map(id, map(books.nodes.get, names)), repeat(-1))
        rows = np.fromiter(found, np.intp, len(names))
        for at in (rows < 0).nonzero()[0].tolist():
            rows[at] = self._update(books.nodes[names[at]])
        distinct, counts = np.unique(rows, return_counts=True)
        width = int(self._data[distinct, 3].max()) or 1
        data = self._data[distinct, : _NODE_FIELDS + width * _CARD_FIELDS].T.copy()
        kind = data[_NODE_FIELDS::_CARD_FIELDS].astype(np.intp)
        present = np.bincount(kind.ravel()) > 0
        present[0] = not present[1:].any()
        kinds = tuple(card for card, here in zip(self._kinds, present, strict=False) if here)
        places = np.maximum(present.cumsum() - 1, 0)
        grid = Grid(data, places.take(kind), kinds)
        return Offer(names, grid, counts, rows, distinct, self._states)

    def _prune(self, books: Snapshot) -> None:
        if len(self._kinds) > MOST_KINDS:
            self._clear()
        elif len(self._books) > 1.25 * len(books.nodes) + 16:
            for name in [name for name in self._books if name not in books.nodes]:
                self._leave(self._books.pop(name)[0])

    def _update(self, book: NodeBook) -> int:
        old, layout = self._books.get(book.node.name, (None, ()))
        if old is None or old.node.cards is not book.node.cards:
            layout = tuple(map(self._describe, book.node.cards))
        row = self._enter(book, layout)
        if old is not None:
            self._leave(old)
        self._books[book.node.name] = book, layout
        self._row_of_book[id(book)] = row
        return row

    def _describe(self, card: Card) -> tuple[int, int, int]:
        kind = Card("", 0, card.model, card.memory, card.cores, card.slots, mode=card.mode)
        return self._kinds.setdefault(kind, len(self._kinds)), _fault(card), card.numa

    def _enter(self, book: NodeBook, layout: tuple[tuple[int, int, int], ...]) -> int:
        node, hindered = book.node, hindrance(book)
        free = (
            max(0, node.cpu - book.cpu) if node.cpu else PLENTY,
            max(0, node.ram - book.ram) if node.ram else PLENTY,
            node.devices - book.devices,
        )
        key = (layout, book.used, free, node.problem, hindered)
        row = self._row_of_state.get(key)
        if row is None:
            row = self._row_of_state[key] = self._add(State(key, node.problem, hindered))
            is_open, cards, idle = not (node.problem or hindered), [], 0
            for card, used, (kind, fault, _) in zip(node.cards, book.used, layout, strict=True):
                fields = _card_fields(card, used, kind, fault, is_open)
                idle += fields[-1] > 0 and not used.slots
                cards += fields
            self._widen(len(layout))
            values = [*free, len(layout), is_open, node_load(book), idle, *cards]
            self._data[row] = values + self._padding[len(values) :]
        self._states[row].nodes += 1
        return row

    def _leave(self, book: NodeBook) -> None:
        row = self._row_of_book.pop(id(book))
        state = self._states[row]
        state.nodes -= 1
        if not state.nodes:
            del self._row_of_state[state.key]
            self._spare_rows.append(row)

    def _add(self, state: State) -> int:
        if self._spare_rows:
            row = self._spare_rows.pop()
            self._states[row] = state
            return row
        if len(self._states) == len(self._data):
            self._data = np.concatenate([self._data, self._data])
        self._states.append(state)
        return len(self._states) - 1

    def _widen(self, cards: int) -> None:
        missing = cards - (self._data.shape[1] - _NODE_FIELDS) // _CARD_FIELDS
        if missing > 0:
            nothing = [0.0, 0, 0, 0, 0, 0, -1, -1]
            self._padding = [0.0] * _NODE_FIELDS + nothing * cards
            self._data = np.hstack([self._data, np.tile(nothing, (len(self._data), missing))])


def _fault(card: Card) -> int:
    if card.partitioned:
        return PROGRESS[Reason.PARTITIONED]
    if not card.healthy:
        return PROGRESS[Reason.UNHEALTHY]
    return PROGRESS[Reason.CORDONED] if card.cordoned else FAULTLESS


def _card_fields(card: Card, used: Usage, kind: int, fault: int, is_open: bool) -> list[float]:
    memory, slots = card.memory - used.memory, card.slots - used.slots
    # A card that registers no cores takes containers that ask for none.
    cores = card.cores - used.cores if card.cores or used.cores else 0.5
    takes = is_open and fault == FAULTLESS and slots > 0 and cores > 0 and not used.exclusive
    return [kind, memory, cores, slots, used.slots, used.exclusive, fault, memory if takes else -1]
