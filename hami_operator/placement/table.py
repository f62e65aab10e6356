"""Nodes as arrays, so that one decision weighs hundreds of them at once.

A node is encoded again only when its book is another object than the one seen last.
"""

from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, count
from operator import is_not, itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card, Usage
from hami_operator.model.nodebooks import NodeBook, absent
from hami_operator.placement.accepting import ending, hindrance, least_refusal, width
from hami_operator.placement.assigning import PROGRESS
from hami_operator.placement.cutting import bits
from hami_operator.placement.fit import fuss
from hami_operator.placement.least_waste import cells

Array = NDArray[Any]

NO_BARRIER = len(PROGRESS)
"""Comes after every reason's place in `PROGRESS`."""
PLENTY = 1e15
"""Stands for CPU or RAM where a node does not say how much it has."""
SPARE_KINDS = 16
"""How many retired kinds of card may gather before the table starts afresh."""


class OfNode:
    """A node's fields, as plain numbers because enums index slowly. Amounts are what is free."""

    CPU = 0
    RAM = 1
    IDLE_CARDS = 2
    KIND = 3
    """The kind of its first card, used where a node has to count as being of one kind."""
    DEVICES = 4
    """-1 on a node that takes no GPU pod."""
    CARDS = 5
    STATE = 6
    """Equal numbers mean the same cards, use and device count, whatever the names."""
    WIDTH = 7
    FUSS = 8
    FIELDS = 9


class OfCard:
    ROOM = 0
    """Free memory, or -1 if the card takes no container at all."""
    CORES = 1
    CELL = 2
    KIND = 3
    MEMORY = 4
    SLOTS = 5
    BARRIER = 6
    """The place in `PROGRESS` of the first test that the card fails for any container."""
    TAG = 7
    """A short hash of its UUID, which leaves few cards to compare with a list. 0 in the padding."""
    TAKEN = 8
    """A bit for each unit of a card that is cut."""
    FIELDS = 9


_AMOUNTS = {"slots": OfCard.SLOTS, "cores": OfCard.CORES, "memory": OfCard.MEMORY}
_PADDING: tuple[int, ...] = (-1, 0, 0, 0, 0, 0, 0, 0, 0)
_TAGS = 2**17
_ABSENT = NodeBook.of(absent(""))
_NO_KIND = Card("", 0, "", 1)


@dataclass
class Candidates:
    """The nodes of one call. They are valid only until the table is next used."""

    kinds: tuple[Card, ...]
    """The cards that the cluster has, without names and in good health."""
    nodes: Array
    """A row for each `OfNode`, and a column for each node."""
    rows: Array
    table: Array
    books: Sequence[NodeBook | None]
    """By row of the table."""

    def book(self, position: int) -> NodeBook:
        return self.books[self.rows.item(position)] or _ABSENT

    def affords(self, work: int) -> int:
        """How many containers can be tried on every card with this much work, but at least one.

        Trying one card is one unit. Each kind of card is tried in Python, which is far slower.
        """
        return max(1, work // (len(self.rows) * self.table.shape[2] + 100 * len(self.kinds)))

    def named(self, uuids: Collection[str]) -> Array:
        """For each card, whether it has one of these UUIDs."""
        wanted, tags = frozenset(uuids), np.zeros(_TAGS, bool)
        tags[[_tag(uuid) for uuid in wanted]] = True
        flags: Array = tags.take(self.cards(OfCard.TAG))
        for at, index in np.argwhere(flags).tolist():
            flags[at, index] = self.book(at).node.cards[index].uuid in wanted
        return flags

    @cached_property
    def _card_kinds(self) -> Array:
        return self.cards(OfCard.KIND)

    @cached_property
    def cut(self) -> list[int]:
        """The kinds that are cut at fixed places."""
        return [at for at, card in enumerate(self.kinds) if card.is_cut]

    def cards(self, field: int) -> Array:
        """A new array with a row for each node, padded to a multiple of 8 with useless cards."""
        taken: Array = self.table[field].take(self.rows, 0)
        return taken

    def only(self, positions: Array) -> "Candidates":
        if len(positions) == len(self.rows):
            return self
        return replace(self, nodes=self.nodes.take(positions, 1), rows=self.rows[positions])

    def models(self, positions: Array) -> set[str]:
        """Those of these nodes."""
        if len(self.kinds) == 1:
            return {self.kinds[0].model}
        counts = np.bincount(self.nodes[OfNode.KIND, positions].astype(np.intp))
        return {card.model for card in compress(self.kinds, counts.tolist())}

    def loads(self) -> Array:
        """HAMi's node score, of which `binpack` takes the highest and `spread` the lowest."""
        exists, load = self.cards(OfCard.BARRIER) > 0, np.zeros(len(self.rows))
        for name, field in _AMOUNTS.items():
            sizes = self.by_card([getattr(card, name) for card in self.kinds])
            total = np.einsum("ij->i", exists * sizes)
            load += (total - np.einsum("ij->i", self.cards(field))) / np.maximum(1, total)
        return load

    def by_card(self, values: Sequence[float]) -> Any:
        """Spread one value for each kind over the cards. Equal values stay a cheap scalar."""
        if len(set(values)) == 1:
            return values[0]
        return np.array(values).take(self._card_kinds)

    def by_node(self, values: Array) -> Array:
        """Spread the last axis, which has one value or one for each kind, over the nodes."""
        if values.shape[-1] == 1:
            return values
        spread: Array = values.take(self.nodes[OfNode.KIND].astype(np.intp), -1)
        return spread


class NodeTable:
    """A memo with one row for each node that has been a candidate, and one vendor's cards."""

    def __init__(self, vendor: str = "") -> None:
        self._vendor, self._serials = vendor, count()
        self._clear()

    def _clear(self) -> None:
        self._kinds: dict[Card, int] = {}
        self._most_kinds = SPARE_KINDS
        self._rows: dict[str, int] = {}
        self._spare_rows: list[int] = []
        self._books: list[NodeBook | None] = []
        self._layouts: list[tuple[Any, ...]] = []
        self._states: OrderedDict[Hashable, int] = OrderedDict()
        self._nodes = np.zeros((OfNode.FIELDS, 0))
        self._cards = np.zeros((OfCard.FIELDS, 0, 8), np.int64)

    def candidates(self, books: Snapshot, names: Sequence[str]) -> Candidates:
        """There must be at least one name."""
        self._prune(books, names)
        pick = _picker(names)
        try:
            rows, current = pick(self._rows), pick(books.nodes)
        except KeyError:
            rows = [self._row(name) for name in names]
            current = [books.nodes.get(name, _ABSENT) for name in names]
        changed, at = bytes(map(is_not, current, _picker(rows)(self._books))), -1
        while (at := changed.find(True, at + 1)) >= 0:
            self._update(rows[at], current[at])
        taken = np.fromiter(rows, np.intp, len(rows))
        kinds = tuple(self._kinds) or (_NO_KIND,)
        return Candidates(kinds, self._nodes.take(taken, 1), taken, self._cards, self._books)

    def _prune(self, books: Snapshot, names: Sequence[str]) -> None:
        if len(self._kinds) > self._most_kinds:
            self._most_kinds = 2 * len(np.unique(self._cards[OfCard.KIND])) + SPARE_KINDS
            if len(self._kinds) > self._most_kinds:
                self._clear()
        if len(self._rows) > 1.25 * max(len(books.nodes), len(names)) + 16:
            for name in [name for name in self._rows if name not in books.nodes]:
                self._spare_rows.append(row := self._rows.pop(name))
                self._books[row] = None

    def _row(self, name: str) -> int:
        if name not in self._rows:
            if not self._spare_rows:
                size, more = len(self._books), len(self._books) // 2 + 8
                self._books += [None] * more
                self._layouts += [()] * more
                self._spare_rows += reversed(range(size, size + more))
                self._nodes = np.pad(self._nodes, ((0, 0), (0, more)))
                self._cards = np.pad(self._cards, ((0, 0), (0, more), (0, 0)))
            self._rows[name] = self._spare_rows.pop()
        return self._rows[name]

    def _update(self, row: int, book: NodeBook) -> None:
        old, node = self._books[row], book.node
        if old is None or old.node.cards is not node.cards:
            self._lay_out(row, book)
        elif old.used != book.used:
            for at in compress(count(), map(is_not, old.used, book.used)):
                if (card := node.cards[at]).vendor == self._vendor:
                    kind = self._cards.item(OfCard.KIND, row, at)
                    self._cards[:, row, at] = _card_fields(card, book.used[at], kind)
        closed = node.problem or hindrance(book, self._vendor) or ending(book, self._vendor)
        is_open = self._vendor in node.vendors and not closed
        layout, kind, cards, *rules = self._layouts[row]
        room = self._cards[OfCard.ROOM, row].tolist()
        devices = max(0, node.devices - book.devices) if is_open else -1
        self._nodes[:, row] = (
            max(0, node.cpu - book.cpu) if node.cpu else PLENTY,
            max(0, node.ram - book.ram) if node.ram else PLENTY,
            is_open * sum([free == c.memory for free, c in zip(room, node.cards, strict=False)]),
            kind,
            devices,
            cards,
            self._state((layout, book.used, devices)),
            *rules,
        )
        self._books[row] = book

    def _state(self, state: Hashable) -> int:
        """A forgotten state gets a new number when it returns, which only costs a new search."""
        if len(self._states) > 2 * len(self._books) + 256:
            self._states.popitem(last=False)
        return self._states.setdefault(state, next(self._serials))

    def _lay_out(self, row: int, book: NodeBook) -> None:
        cards = book.node.cards
        if (missing := len(cards) - self._cards.shape[2]) > 0:
            more = np.empty((len(self._books), -(-missing // 8) * 8, OfCard.FIELDS), np.int64)
            more[:] = _PADDING
            self._cards = np.concatenate([self._cards, more.transpose(2, 0, 1)], 2).copy()
        fields = [_PADDING] * self._cards.shape[2]
        for at, (card, used) in enumerate(zip(cards, book.used, strict=True)):
            if card.vendor == self._vendor:
                kind = card.kind._replace(slots=card.slots, mode=card.mode, wiring=card.wiring)
                fields[at] = _card_fields(
                    card, used, self._kinds.setdefault(kind, len(self._kinds))
                )
        self._cards[:, row].T[:] = fields
        own = [at for at, card in enumerate(cards) if card.vendor == self._vendor]
        self._layouts[row] = (
            self._state(tuple([card[1 if card.wiring else 2 :] for card in cards])),
            fields[own[0]][OfCard.KIND] if own else 0,
            len(own),
            width(book.node, self._vendor),
            fuss(cards[at] for at in own),
        )


def _picker(keys: Sequence[Any]) -> Callable[[Any], Sequence[Any]]:
    """`itemgetter` is several times faster than a loop, but returns no tuple for one key."""
    return itemgetter(*keys) if len(keys) > 1 else lambda items: (items[keys[0]],)


def _tag(uuid: str) -> int:
    return 1 + hash(uuid) % (_TAGS - 1)


def _card_fields(card: Card, used: Usage, kind: int) -> tuple[int, ...]:
    memory, cores = card.memory - used.memory, card.cores - used.cores
    slots, last = card.slots - used.slots, (_tag(card.uuid), bits(used.marks))
    if barrier := least_refusal(card, used):
        return -1, max(-1, cores), 0, kind, max(-1, memory), slots, PROGRESS[barrier], *last
    return (
        memory,
        cores,
        cells.of(card, memory, cores, slots),
        kind,
        memory,
        slots,
        NO_BARRIER,
        *last,
    )
