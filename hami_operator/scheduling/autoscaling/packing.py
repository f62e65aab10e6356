"""Seating the waiting pods in their turn: on the present nodes, or else on imagined ones."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import NamedTuple

from immutables import Map

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.hosts import Hosts
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.nodes import Node
from hami_operator.model.placeholders import Placeholder, Shape
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Refusal
from hami_operator.placement import foreign
from hami_operator.placement.fit import fit
from hami_operator.placement.hosts import admits, has_host_room
from hami_operator.scheduling.autoscaling import wording
from hami_operator.scheduling.autoscaling.errands import Errand, Errands
from hami_operator.scheduling.autoscaling.shapes import made_for, named
from hami_operator.scheduling.evidence import host_test
from hami_operator.scheduling.kinds import likeness
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.slices import Search, passing

MOST_MISSES = 2
"""How many new shapes may turn out not to hold a pod before we stop asking for it."""
MOST_CARDS = 64
"""A pod that asks for more gets no node of a shape that we have never seen."""


class Cause(Enum):
    """Why a pod gets no node, where nothing else tells it so."""

    NO_SHAPE = "no shape"
    VOLUMES = "volumes"
    TOO_LONG = "too long"


class Load(NamedTuple):
    """An imagined node's pods."""

    pods: tuple[Pod, ...]
    shape: Shape | None
    """None if no known shape holds its one pod."""
    least: Placeholder
    """For any node that holds the first."""
    errand: Errand
    seen: bool = False
    """The autoscaler asks for these pods by itself."""

    @property
    def is_likely(self) -> bool:
        """We know its shape, and have no reason to think that it will not come."""
        return bool(self.shape) and not self.errand.lapses


class Party(NamedTuple):
    name: str
    pods: Sequence[Pod]
    needed: int
    """So many of the pods are seated, or none."""


class _Opening(NamedTuple):
    books: Snapshot
    """With one more imagined node."""
    seat: Charge
    load: Load


@dataclass
class _Kind:
    """What has failed for one pod, and so would for the next like it."""

    present: bool = False
    loads: set[str] = field(default_factory=set)
    new: bool = False
    """No present node has room; these imagined ones have none; no further one is to be had."""
    doubted: bool | None = None
    """Only a node that may never come would hold it."""
    believed: list[str] | None = None
    """The present nodes that an autoscaler may still take to have room."""


class Packing:
    def __init__(
        self,
        books: Snapshot,
        shapes: Sequence[Shape],
        planner: Planner,
        errands: Errands,
        most: int,
        share: int,
    ) -> None:
        """Past `most` imagined nodes, only a `source` that has less than its `share` gets more."""
        self.books, self._real, self._believed = books, books, books
        self._shapes, self._planner, self._most, self._share = shapes, planner, most, share
        self._errands = errands
        self.loads: Map[str, Load] = Map()
        """Their names sort in the order in which they were needed."""
        self.causes: dict[str, Cause] = {}
        self.filled: set[str] = set()
        """The present nodes that pods are about to get."""
        self.awaited: set[str] = set()
        """Those that a group will use once its new nodes have come."""
        self._opened: Counter[Hashable] = Counter()
        self._kinds: dict[Hashable, _Kind] = {}

    def seat(self, parties: Sequence[Party]) -> Search[None]:
        """Those whose nodes may never come go last, or they would keep quota from the others."""
        left = []
        for party in parties:
            if not (yield from self._seat_party(party, doubtful=False)):
                left.append(party)
        for party in left:
            if (yield from self._seat_party(party, doubtful=True)):
                # One node is enough to find out, however many more pods like these wait.
                for pod in party.pods:
                    self._kind(pod).new = True

    def _kind(self, pod: Pod) -> _Kind:
        return self._kinds.setdefault(likeness(self._real, pod), _Kind())

    def _seat_party(self, party: Party, doubtful: bool) -> Search[bool]:
        before = self.books, self._believed, self.loads
        nodes: list[str] = []
        origin = source(party.pods[0])
        may_open = len(self.loads) < self._most or self._opened[origin] < self._share
        if doubtful:
            may_open = any(self._kind(pod).doubted for pod in party.pods)
        self.books = self.books.without_reservation(party.name)
        for pod in party.pods:
            yield
            # A group is seated whole, or a quota that it exceeds would go unnoticed.
            if node := (yield from self._seat(pod, may_open, doubtful)):
                nodes.append(node)
        if len(nodes) < party.needed:
            self.books, self._believed, self.loads = before
            for kind in map(self._kind, party.pods if nodes else ()):
                kind.present, kind.loads, kind.new, kind.believed = False, set(), False, None
            return False
        self._opened[origin] += len(self.loads) - len(before[2])
        waits = any(node in self.loads for node in nodes[: party.needed])
        (self.awaited if waits else self.filled).update(nodes)
        return True

    def _seat(self, pod: Pod, may_open: bool, doubtful: bool) -> Search[str | None]:
        kind, seat = self._kind(pod), None
        if not kind.present:
            seat = yield from self._room(self.books, pod, self._real.nodes)
            kind.present = seat is None
        if seat:
            self._believe(pod, seat.node)
        else:
            seat = yield from self._seat_anew(pod, kind, may_open, doubtful)
        if not seat:
            return None
        self.books = self.books.with_pod(replace(pod, node=seat.node, allocation=seat.allocation))
        return seat.node

    def _seat_anew(
        self, pod: Pod, kind: _Kind, may_open: bool, doubtful: bool
    ) -> Search[Charge | None]:
        real, pod = pod, replace(pod, hosts=wording.for_new_nodes(pod.hosts))
        if kind.doubted is None:
            opening = yield from self._opening(pod)
            kind.doubted = bool(opening and not opening.load.is_likely)
        if kind.doubted and not doubtful:
            return None
        seen = yield from self._is_seen(real, kind)
        # A doubted pod needs a placeholder of its own, which remembers that it is.
        if not kind.doubted and (seat := (yield from self._join(pod, kind, seen))):
            return seat
        if kind.new or not may_open:
            return None
        if not (opening := (yield from self._opening(pod))):
            kind.new = True
            return None
        self.books = opening.books
        self.loads = self.loads.set(opening.seat.node, opening.load._replace(seen=seen))
        return opening.seat

    def _room(self, books: Snapshot, pod: Pod, nodes: Collection[str]) -> Search[Charge | None]:
        plan = (yield from self._planner.room(books, pod, nodes)).plan
        return plan.seats[0] if plan else None

    def _is_seen(self, pod: Pod, kind: _Kind) -> Search[bool]:
        """An autoscaler takes slots for cards. It asks by itself if no node has even those."""
        if pod.outside or pod.nominated or not pod.countable:
            return False
        if kind.believed is None:
            test = yield from host_test(self._real, pod, self._planner.census)
            kind.believed = yield from passing(test.passes, self._real.nodes)
        while kind.believed:
            book = self._believed.book(kind.believed[-1])
            if book.devices + pod.request.devices <= book.node.devices and has_host_room(book, pod):
                self._believe(pod, book.node.name)
                return False
            kind.believed.pop()
            if not len(kind.believed) % 32:
                yield
        return True

    def _believe(self, pod: Pod, node: str) -> None:
        self._believed = self._believed.with_hold(pod, node, ())

    def _join(self, pod: Pod, kind: _Kind, seen: bool) -> Search[Charge | None]:
        loads = self.loads
        untried = sorted(set(loads) - kind.loads)
        names = [name for name in untried if loads[name].is_likely and loads[name].seen == seen]
        if not (seat := (yield from self._room(self.books, pod, names)) if names else None):
            kind.loads.update(untried)
            return None
        load = loads[seat.node]
        self.loads = loads.set(seat.node, load._replace(pods=(*load.pods, pod)))
        return seat

    def _opening(self, pod: Pod) -> Search[_Opening | None]:
        """On the shape that arrived last, as the autoscaler is likeliest to have more of it."""
        name = f"new node {len(self.loads):06}"
        admitted = yield from passing(lambda s: admits(named(s.node, name), pod), self._shapes)
        seats: list[tuple[Shape | None, Snapshot, Charge]] = []
        held = False
        for shape in admitted:
            if (yield from holds(shape.node, [pod])):
                held, books = True, self.books.with_node(named(shape.node, name))
                if seat := (yield from self._room(books, pod, [name])):
                    seats.append((shape, books, seat))
        if not held and (guess := (yield from self._guess(pod, name, admitted))):
            seats.append((None, *guess))
        if not seats:
            return None
        unfit = {each.type for each in admitted} - {each.type for each, *_ in seats if each} - {""}
        best, books, seat = seats[0]
        least = wording.placeholder(books.book(name).plus(seat), [pod], unfit)
        errand = yield from self._errands.of(least)
        return _Opening(books, seat, Load((pod,), best, least, errand))

    def _guess(
        self, pod: Pod, name: str, unfit: Sequence[Shape]
    ) -> Search[tuple[Snapshot, Charge] | None]:
        """Perhaps the autoscaler has a shape that we have not seen."""
        if not pod.hosts.alternatives:
            return None
        misses = {each.type for each in unfit if each.first >= pod.created}
        too_large = pod.request.devices > MOST_CARDS
        # Only by its type can a shape be kept from coming again and again.
        if too_large or len(misses) >= MOST_MISSES or not all(each.type for each in unfit):
            self.causes[pod.uid] = Cause.NO_SHAPE
            return None
        near = () if pod.group else pod.hosts.near
        selector = pod.request.selector._replace(models=(), banned_models=(), modes=())
        lax = replace(pod, request=pod.request._replace(selector=selector), hosts=Hosts(near=near))
        node = replace(made_for(pod.request), labels=Map({each.key: name for each in near}))
        books = self.books.with_node(named(node, name))
        seat = yield from self._room(books, lax, [name])
        return seat and (books, seat)

    def exact(self, name: str) -> Search[Placeholder]:
        """For a node that holds all of the load, and is no larger than the one that we imagined."""
        load, book = self.loads[name], self.books.book(name)
        types, wanted = set[str](), set[str]()
        for shape in self._shapes:
            yield
            if admits(named(shape.node, name), load.pods[0]):
                types.add(shape.type)
                if shape is load.shape or (
                    _size(shape.node) <= _size(book.node)
                    and (yield from holds(shape.node, load.pods))
                ):
                    wanted.add(shape.type)
        return wording.placeholder(book, load.pods, types - wanted - {""})


def source(pod: Pod) -> Hashable:
    """Pods that ask for nodes which may never come must not use up the others' placeholders."""
    return pod.namespace, pod.hosts.alternatives, pod.hosts.tolerations


def holds(node: Node, pods: Sequence[Pod]) -> Search[bool]:
    """By its cards, CPU and the like, whatever its labels and the pods' quotas."""
    book = NodeBook.of(node)
    for pod in pods:
        yield
        whole = foreign.copies(book, pod.request)
        if not has_host_room(book, pod) or isinstance(
            found := () if whole else fit(book, pod.request), Refusal
        ):
            return False
        book = book.plus(Charge.of(pod, node.name, found, Stage.KEPT))
    return True


def _size(node: Node) -> int:
    return len(node.cards) or node.devices
