"""What kube-scheduler's own answers have shown about the nodes, for one kind of pod.

Our model of its filters leaves out volumes and resource claims, and could be wrong. So nobody is
evicted where kube-scheduler has said no without a cause that we know, nor, for a pod with volumes
or claims, where it has not said yes.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from hami_operator.model.books import Snapshot
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.pods import Pod
from hami_operator.placement.neighbours import HostTest
from hami_operator.scheduling.nominations import with_nominees
from hami_operator.scheduling.slices import Search, passing
from hami_operator.scheduling.trials import Census, rules_for

SAMPLED_FROM = 100
"""kube-scheduler stops looking only after it has found this many nodes."""


def is_sample(pod: Pod, offered: Collection[str]) -> bool:
    """Whether kube-scheduler may be able to use nodes that it did not offer."""
    if len(offered) == 1:
        return pod.nominated in offered
    return pod.sampled and len(offered) >= SAMPLED_FROM


class Numbering:
    """Sets of nodes as bits. Thousands of waiting pods may each have a set of thousands."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def bits(self, names: Collection[str]) -> int:
        flags = bytearray((len(self._numbers) + len(names)) // 8 + 1)
        for name in names:
            number = self._numbers.setdefault(name, len(self._numbers))
            flags[number >> 3] |= 1 << (number & 7)
        return int.from_bytes(flags, "little")

    def has(self, bits: int, name: str) -> bool:
        return bool(bits) and name in self._numbers and bool(bits >> self._numbers[name] & 1)

    def names(self, bits: int) -> Iterator[str]:
        flags = zip(self._numbers, reversed(f"{bits:b}"), strict=False)
        return (name for name, flag in flags if flag == "1")


class Sighting(NamedTuple):
    """A call that named all the nodes that kube-scheduler could use."""

    books: Snapshot
    pod: Pod
    offered: int


class Proposal(NamedTuple):
    """The victims that kube-scheduler's own preemption would take on each node."""

    books: Snapshot
    pod: Pod
    victims: Mapping[str, Collection[str]]


class Reading(NamedTuple):
    """What a pod's claims and volumes said of the nodes. Neither set has any if we are unsure."""

    at: float = -math.inf
    allowed: int = 0
    excluded: int = 0


class Evidence:
    def __init__(self, numbering: Numbering | None = None) -> None:
        """Without a numbering nobody can ask kube-scheduler, and the model is all there is."""
        self._only_model, self.numbering = numbering is None, numbering or Numbering()
        self._accepted = self._barred = self._last = 0
        self.reading = Reading()
        self._spurned: dict[str, float] = {}
        """Nodes on which a seat was not taken up, and until when none is kept there again."""
        self.given: dict[str, tuple[str, ...]] = {}
        """On each node, the pods that kube-scheduler wants gone for a cause that we cannot see."""
        self.sighting: Sighting | None = None
        self.proposal: Proposal | None = None
        """The last of each, until it has been compared with the model."""

    @property
    def key(self) -> object:
        sets = self._accepted, self._barred, self.reading.allowed, self.reading.excluded
        return sets, (*self._spurned.items(), *self.given.items())

    @property
    def is_blank(self) -> bool:
        return not (
            self._accepted or self._spurned or self.reading.allowed or self.reading.excluded
        )

    def allows(self, pod: Pod, name: str, now: float) -> bool:
        """Keeping free room costs little. So where the model covers the pod, it is worth a try."""
        barred = pod.hosts.unmodelled and self._rules_out(name)
        return not barred and now >= self._spurned.get(name, now)

    def allows_victims(self, pod: Pod, name: str) -> bool:
        if name in self._spurned or self._rules_out(name):
            return False
        # A pod that is outside is let in before anyone is evicted, and its plan checked again.
        trusted = self._only_model or not pod.hosts.unmodelled or pod.outside
        return trusted or self.numbering.has(self._accepted | self.reading.allowed, name)

    def _rules_out(self, name: str) -> bool:
        return self.numbering.has(self._barred | self.reading.excluded & ~self._accepted, name)

    def needs_reading(self, pod: Pod, name: str) -> bool:
        """Whether we have only the pod's claims to go by for this node."""
        unseen = pod.hosts.unmodelled and not self.numbering.has(self._accepted, name)
        return bool(unseen) and not self._only_model

    def accept(self, pod: Pod, names: Collection[str]) -> list[str]:
        """kube-scheduler would put the pod on these. Returns those of which that is news."""
        bits = self.numbering.bits(names)
        news = bits & (self._barred | ~self._accepted if pod.hosts.unmodelled else self._barred)
        self._accepted, self._barred = self._accepted | bits, self._barred & ~bits
        forgiven = [name for name in self._spurned if self.numbering.has(bits, name)]
        for name in forgiven:
            del self._spurned[name]
        for name in [name for name in self.given if self.numbering.has(bits, name)]:
            del self.given[name]
        return [*self.numbering.names(news), *forgiven]

    def sight(self, books: Snapshot, pod: Pod, offered: Collection[str]) -> None:
        if (bits := self.numbering.bits(offered)) != self._last:
            self._last, self.sighting = bits, Sighting(books, pod, bits)

    def digest(self, census: Census) -> Search[None]:
        """Find what the model does not explain in kube-scheduler's last answers."""
        while self.sighting:
            (books, pod, offered), self.sighting = self.sighting, None
            test = yield from host_test(books, pod, census)
            others = set(books.nodes) - set(self.numbering.names(offered)) - with_nominees(books)
            self._barred = self.numbering.bits((yield from passing(test.passes, others)))
            self._accepted &= ~self._barred
        if self.proposal:
            (books, pod, proposed), self.proposal = self.proposal, None
            test = yield from host_test(books, pod, census)
            for name, uids in proposed.items():
                if unexplained := _unexplained(test, books.book(name), uids):
                    self.given[name] = unexplained
                yield

    def spurn(self, name: str, until: float) -> None:
        self._spurned[name] = until


def host_test(books: Snapshot, pod: Pod, census: Census) -> Search[HostTest]:
    rules = yield from rules_for(books, pod)
    return (yield from census.trial(books, [rules], later=False)).test(pod, rules)


def _unexplained(test: HostTest, book: NodeBook, uids: Collection[str]) -> tuple[str, ...]:
    """kube-scheduler spares all that it can, so it has a cause for any that we would spare."""
    victims = [book.charges[uid] for uid in uids if uid in book.charges]
    slack = [(sum(map(each.relief, victims)) - each.amount, each) for each in test.shortfalls(book)]
    return tuple(v.pod.uid for v in victims if all(s.relief(v) <= spare for spare, s in slack))
