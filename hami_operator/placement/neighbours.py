"""Our model of kube-scheduler's rules between pods: affinity, anti-affinity and spreading.

Each rule comes down to a tally: how many pods of some sort there are in each domain.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge
from hami_operator.model.hosts import Peers, Spread
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.nodes import Node
from hami_operator.model.pods import Pod
from hami_operator.placement import hosts
from hami_operator.placement.hosts import Shortfall

ANTI_AFFINITY, AFFINITY, SPREADING = "anti-affinity", "affinity", "spreading"


class Tally(NamedTuple):
    rule: str
    key: str
    matching: tuple[Peers, ...] = ()
    """It counts the pods that are among all of these."""
    repelling: Peers | None = None
    """Or else those that have this anti-affinity rule."""
    nodes: frozenset[str] | None = None
    """Spreading looks at some nodes only."""

    def domain(self, node: Node) -> str | None:
        within = self.nodes is None or node.name in self.nodes
        return node.labels.get(self.key) if within else None

    def counts(self, pod: Pod, books: Snapshot) -> bool:
        if self.repelling:
            return self.repelling in pod.hosts.apart
        # kube-scheduler counts nobody for a spread whose selector is empty.
        if self.rule == SPREADING and (pod.terminating or not self.matching[0].selector):
            return False
        return all(is_among(pod, peers, books) for peers in self.matching)

    def place_of(self, charge: Charge, books: Snapshot) -> str | None:
        """The domain in which the charge is counted, if it is."""
        return self.domain(books.book(charge.node).node) if self.counts(charge.pod, books) else None


Counts = Mapping[Tally, Mapping[str, int]]


def is_among(pod: Pod, peers: Peers, books: Snapshot) -> bool:
    return peers.include(pod.namespace, pod.labels, books.namespaces)


class Spreading(NamedTuple):
    tally: Tally
    spread: Spread
    domains: int


class Rules(NamedTuple):
    """All that bears on one pod, whether it is written on that pod or on another."""

    shunned: tuple[Tally, ...] = ()
    sought: tuple[Tally, ...] = ()
    spreads: tuple[Spreading, ...] = ()

    @property
    def tallies(self) -> tuple[Tally, ...]:
        return (*self.shunned, *self.sought, *(each.tally for each in self.spreads))


def is_spread_over(node: Node, pod: Pod, spread: Spread) -> bool:
    return (
        all(each.peers.key in node.labels for each in pod.hosts.spreads)
        and (not spread.honours_affinity or hosts.is_selected(node, pod.hosts))
        and not (spread.honours_taints and hosts.untolerated(node.taints, pod.hosts))
    )


class HostTest:
    """Whether kube-scheduler would let one pod onto a node, with the pods as they are counted."""

    def __init__(self, books: Snapshot, pod: Pod, rules: Rules, counts: Counts) -> None:
        self._books, self._pod, self._rules, self._counts = books, pod, rules, counts
        self.is_first = bool(rules.sought) and (
            not any(counts[tally] for tally in rules.sought) and rules.sought[0].counts(pod, books)
        )
        """It seeks its own sort, of which there is none yet. It may then go to any domain."""
        self._most = [self._ceiling(each) for each in rules.spreads]

    def _ceiling(self, spreading: Spreading) -> int:
        """How many peers a domain may already have."""
        tally, spread, domains = spreading
        counts = self._counts[tally]
        least = min(counts.values()) if len(counts) >= max(domains, spread.least_domains) else 0
        return least + spread.skew - is_among(self._pod, spread.peers, self._books)

    def passes(self, name: str) -> bool:
        book = self._books.book(name)
        return next(self.shortfalls(book), None) is None and hosts.admits(book.node, self._pod)

    def shortfalls(self, book: NodeBook) -> Iterator[Shortfall]:
        yield from hosts.shortfalls(book, self._pod)
        node, counts = book.node, self._counts
        for tally in self._rules.shunned:
            if (domain := tally.domain(node)) is not None and domain in counts[tally]:
                yield self._excess(tally, domain, counts[tally][domain])
        for tally in self._rules.sought:
            domain = tally.domain(node)
            if domain is None or not (self.is_first or domain in counts[tally]):
                yield self._excess(tally, domain, math.inf)
        for (tally, _, _), most in zip(self._rules.spreads, self._most, strict=True):
            domain = tally.domain(node)
            excess = math.inf if domain is None else counts[tally].get(domain, 0) - most
            if excess > 0:
                yield self._excess(tally, domain, excess)

    def _excess(self, tally: Tally, domain: str | None, amount: float) -> Shortfall:
        return Shortfall(tally.rule, amount, _counted_in(tally, domain, self._books), local=False)


def _counted_in(tally: Tally, domain: str | None, books: Snapshot) -> Callable[[Charge], bool]:
    return lambda charge: domain is not None and tally.place_of(charge, books) == domain


def repulsions(pod: Pod, other: Pod, books: Snapshot) -> Iterator[str]:
    """The node labels in which the two pods must differ."""
    for one, two in ((pod, other), (other, pod)):
        yield from (peers.key for peers in one.hosts.apart if is_among(two, peers, books))
