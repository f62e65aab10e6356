"""A view in which a search adds and removes pods, with the rules between pods kept counted."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from immutables import Map

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.hosts import Spread
from hami_operator.model.maps import counted
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.pods import Pod
from hami_operator.model.reservations import Drain
from hami_operator.placement.neighbours import (
    AFFINITY,
    ANTI_AFFINITY,
    SPREADING,
    HostTest,
    Rules,
    Spreading,
    Tally,
    is_among,
    is_spread_over,
)
from hami_operator.scheduling.slices import Search, mapped, passing

MOST_TALLIES = 32
"""How many are remembered between searches."""


class Trial(NamedTuple):
    books: Snapshot
    counts: Map[Tally, Map[str, int]] = Map()

    def has(self, charge: Charge) -> bool:
        return charge.pod.uid in self.books.book(charge.node).charges

    def test(self, pod: Pod, rules: Rules) -> HostTest:
        return HostTest(self.books, pod, rules, self.counts)

    def plus(self, charge: Charge) -> "Trial":
        return self._changed(self.books.book(charge.node).plus(charge), charge, 1)

    def minus(self, charge: Charge) -> "Trial":
        return self._changed(self.books.book(charge.node).minus(charge.pod.uid), charge, -1)

    def without(self, charges: Iterable[Charge]) -> Search["Trial"]:
        trial = self
        for number, charge in enumerate(charges, 1):
            trial = trial.minus(charge)
            if not number % 16:
                yield
        return trial

    def _changed(self, book: NodeBook, charge: Charge, sign: int) -> "Trial":
        books, counts = self
        for tally in self.counts:
            if (domain := tally.place_of(charge, books)) is not None:
                counts = counts.set(tally, counted(counts[tally], domain, sign))
        nodes = books.nodes.set(charge.node, book)
        use = books.using(charge, sign) if books.tree.queues else books.use
        return Trial(
            books._replace(nodes=nodes, spent=books.spending(charge, sign), use=use), counts
        )


def rules_for(books: Snapshot, pod: Pod) -> Search[Rules]:
    own = pod.hosts
    theirs = yield from passing(lambda peers: is_among(pod, peers, books), books.repelled)
    shunned = [Tally(ANTI_AFFINITY, peers.key, (peers,)) for peers in own.apart]
    shunned += (Tally(ANTI_AFFINITY, peers.key, repelling=peers) for peers in theirs)
    # A pod counts for affinity only if it meets all the rules at once.
    sought = (Tally(AFFINITY, peers.key, own.near) for peers in own.near)
    spreads = []
    for spread in own.spreads:
        spreads.append((yield from _spreading(books, pod, spread)))
    return Rules(tuple(shunned), tuple(sought), tuple(spreads))


def _spreading(books: Snapshot, pod: Pod, spread: Spread) -> Search[Spreading]:
    all_nodes = (book.node for book in books.nodes.values())
    nodes = yield from passing(lambda node: is_spread_over(node, pod, spread), all_nodes)
    key = spread.peers.key
    tally = Tally(SPREADING, key, (spread.peers,), nodes=frozenset(node.name for node in nodes))
    return Spreading(tally, spread, len({node.labels[key] for node in nodes}))


class Census:
    """Takes tallies. It counts a node again only if that has changed."""

    def __init__(self) -> None:
        self._known: dict[tuple[Tally, bool], dict[str, tuple[NodeBook, set[str], int]]] = {}
        self._namespaces: object = None

    def trial(self, view: Snapshot, rules: Sequence[Rules], later: bool) -> Search[Trial]:
        if view.namespaces is not self._namespaces:
            self._known, self._namespaces = {}, view.namespaces
        counts: Map[Tally, Map[str, int]] = Map()
        for tally in {tally for each in rules for tally in each.tallies}:
            counts = counts.set(tally, (yield from self._count(view, tally, later)))
        return Trial(view, counts)

    def _count(self, view: Snapshot, tally: Tally, later: bool) -> Search[Map[str, int]]:
        before, after = self._known.pop((tally, later), {}), {}
        totals: Counter[str] = Counter()
        repels = tally.rule == ANTI_AFFINITY

        def is_seen(seat: Charge) -> bool:
            """A promised seat keeps others away already. It attracts nobody until it is sure."""
            if repels or seat.stage is not Stage.PROMISED:
                return True
            return later and not isinstance(view.reservation_of(seat.pod.uid), Drain)

        def count(book: NodeBook) -> None:
            if (domain := tally.domain(book.node)) is None:
                return
            known, seats = before.get(book.node.name), view.kept.get(book.node.name)
            unseen = {uid for uid, seat in seats.items() if not is_seen(seat)} if seats else set()
            if not known or known[0] is not book or known[1] != unseen:
                here = (c for uid, c in book.charges.items() if uid not in unseen)
                known = book, unseen, sum(tally.counts(each.pod, view) for each in here)
            after[book.node.name] = known
            if known[2]:
                totals[domain] += known[2]

        yield from mapped(count, view.nodes.values())
        self._known[tally, later] = after
        if len(self._known) > MOST_TALLIES:
            del self._known[next(iter(self._known))]
        return Map(totals)
