"""What each queue's waiting pods ask for, and how much of that its guarantee owes them."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from heapq import heappop, heappush
from itertools import islice
from typing import NamedTuple

from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card, Model
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.nodes import Node
from hami_operator.model.pods import Group, Pod
from hami_operator.model.queues import Pool
from hami_operator.model.refusals import Refusal
from hami_operator.model.requests import Request
from hami_operator.placement import hosts, quota
from hami_operator.placement.fit import fit
from hami_operator.placement.rations import least_parts, rations
from hami_operator.scheduling.groups import Run, run_of
from hami_operator.scheduling.slices import Search, mapped, passing

_PODS_PER_STEP = 256
_BRIEF_TAINTS = "node.kubernetes.io/"
"""Kubernetes sets these on a node that is cordoned or in trouble."""


@dataclass
class Demand:
    pods: Counter[str] = field(default_factory=Counter)
    """By vendor."""
    waiting: Counter[Pool] = field(default_factory=Counter)
    unmet: Counter[Pool] = field(default_factory=Counter)


@dataclass
class _Alike:
    pod: Pod
    least: dict[Model, int]
    """What one of them comes to on each model that it accepts."""
    turn: tuple[str, str]
    run: Run | None
    pods: int = 0

    @property
    def order(self) -> tuple[int, str, str]:
        return len(self.least), *self.turn


class _Party(NamedTuple):
    needed: int
    """So many of its GPU pods start together, or none does."""
    kinds: list[_Alike]


def demands(books: Snapshot) -> Search[dict[str, Demand]]:
    """For the queues that have waiting pods, themselves or in their descendants."""
    tallies, empty = dict[str, _Tally](), _EmptyCluster(books)
    for party in (yield from _parties(books)):
        for name in books.tree.path(party.kinds[0].pod.namespace):
            if name not in tallies:
                tallies[name] = _Tally(books, name, empty)
            yield from tallies[name].add(party)
    return {name: tally.demand for name, tally in tallies.items()}


def _waiting(books: Snapshot) -> Search[list[Pod]]:
    owners, found = books.tree.owners, list[Pod]()
    pods = iter(books.pods.values() if owners else ())
    while some := list(islice(pods, _PODS_PER_STEP)):
        unbound = (pod for pod in some if not pod.node and pod.namespace in owners)
        found += (p for p in unbound if p.ours and not (p.terminating or p.uid in books.charges))
        yield
    return found


def _parties(books: Snapshot) -> Search[list[_Party]]:
    """The choosiest come first, and the order does not depend on that of the books."""
    runs: dict[Group, Run] = {}
    sizes: dict[Request, dict[Model, int]] = {}
    alike: dict[Hashable, _Alike] = {}
    without_cards = Counter[Run]()
    waiting = yield from _waiting(books)
    modes = yield from _in_each_mode(books, waiting)

    def file(pod: Pod) -> None:
        run, request = None, pod.request
        if pod.group and not pod.gated:
            run = runs.get(pod.group) or runs.setdefault(pod.group, run_of(books, pod))
        if not request.asks:
            without_cards.update([run] if run else [])
            return
        standing = pod.namespace, pod.preemptible, pod.traits, pod.gated, bool(pod.problem)
        key = run, request, pod.hosts.alternatives, pod.hosts.tolerations, standing
        if (kind := alike.get(key)) is None:
            if request not in sizes:
                fitting = [card for card in modes if request.selector.accepts_mode(card.mode)]
                sizes[request] = least_parts(request, fitting or books.tree.cards)
            kind = alike[key] = _Alike(pod, sizes[request], (pod.created, pod.key), run)
        kind.pods, kind.turn = kind.pods + 1, min(kind.turn, (pod.created, pod.key))

    yield from mapped(file, waiting)
    parties: dict[Hashable, _Party] = {}
    heap: list[tuple[tuple[int, str, str], int, _Alike]] = []
    # One sort of ten thousand kinds would be a long step.
    yield from mapped(lambda kind: heappush(heap, (kind.order, len(heap), kind)), alike.values())

    def join(number: int) -> None:
        kind = heappop(heap)[2]
        if (key := kind.run or number) not in parties:
            parties[key] = _Party(_needed(kind.run, without_cards), [])
        parties[key].kinds.append(kind)

    yield from mapped(join, range(len(heap)))
    return list(parties.values())


def _in_each_mode(books: Snapshot, pods: list[Pod]) -> Search[set[Card]]:
    """The kinds of card, if a pod names a mode: an instance is larger than the same request."""
    found: set[Card] = set()

    def note(book: NodeBook) -> None:
        cards = (card for card in book.node.cards if not card.partitioned)
        found.update(card.kind._replace(mode=card.mode) for card in cards)

    if (yield from passing(lambda pod: bool(pod.request.selector.modes), pods)):
        yield from mapped(note, books.nodes.values())
    return found


def _needed(run: Run | None, without_cards: Counter[Run]) -> int:
    if run and run.refusal:
        return run.unbound + 1  # No room would let it start.
    return run.needed - without_cards[run] if run and run.forming else 0


class _Tally:
    """One queue's waiting pods, let into its guarantee one party after another."""

    def __init__(self, books: Snapshot, queue: str, empty: "_EmptyCluster") -> None:
        self.demand = Demand()
        self._books, self._queue, self._empty = books, queue, empty
        self._room = {p: p.guaranteed - books.use.of(p) for p in books.tree.pools[queue]}
        self._taken = Counter[Hashable]()
        """Of each pool's room, and of each of the `_bounds`."""

    def add(self, party: _Party) -> Search[None]:
        taken = Counter[Hashable]()
        owed = []
        for kind in party.kinds:
            owed.append((yield from self._owed(kind, taken)))
            yield
        if sum(count for each in owed for count in each.values()) < party.needed:
            owed = [{} for _ in owed]
        else:
            self._taken.update(taken)
        for kind, counts in zip(party.kinds, owed, strict=True):
            self.demand.pods[kind.pod.vendor] += kind.pods
            for model, count in counts.items():
                self.demand.unmet[self._pool(model)] += count * kind.least[model]
                self.demand.waiting[self._pool(model)] += count * kind.least[model]
            for model in self._models(kind)[:1]:
                rest = kind.pods - sum(counts.values())
                self.demand.waiting[self._pool(model)] += rest * kind.least[model]
            yield

    def _pool(self, model: Model) -> Pool:
        return next(pool for pool in self._room if model in pool.models)

    def _models(self, kind: _Alike) -> list[Model]:
        """In the order of the queue's entries, but those on which the pod is smaller first."""
        models = [m for pool in self._room for m in sorted(pool.models) if m in kind.least]
        return sorted(models, key=kind.least.__getitem__)

    def _owed(self, kind: _Alike, taken: Counter[Hashable]) -> Search[dict[Model, int]]:
        """How many of the pods stay within the guarantee, on each model."""
        pod, left, counts = kind.pod, kind.pods, {}
        for model in () if pod.gated or pod.problem else self._models(kind):
            pool, size = self._pool(model), max(1, kind.least[model])
            if not left or self._room[pool] - self._taken[pool] - taken[pool] < size:
                continue
            bounds = [(pool, self._room[pool], size), *self._bounds(pod, model, size)]
            most = min((room - self._taken[key] - taken[key]) // need for key, room, need in bounds)
            if most > 0 and (yield from self._empty.holds(pod, model)):
                count = counts[model] = min(left, most)
                taken.update({key: count * need for key, _, need in bounds})
                left -= count
        return counts

    def _bounds(self, pod: Pod, model: Model, size: int) -> Iterator[tuple[Hashable, int, int]]:
        """Quotas, and the limits of the queues below: each with its room and one pod's need."""
        books = self._books
        for ration in rations(books, pod):
            path = books.tree.paths[ration.pool.queue]
            if model in ration.pool.models and self._queue in path[:-1]:
                yield (ration.pool, ration.firm), ration.left, size
        for each in (books.quotas.get(pod.namespace) or {}).values():
            if each.covers(pod.traits):
                cards = (card for card in books.tree.cards if card.vendor_model == model)
                need, spent = quota.least_amount(pod.request, cards), quota.spent(books, each)
                for side, limit in enumerate(each.limits):
                    if limit is not None and need[side]:
                        yield (pod.namespace, each.key, side), limit - spent[side], need[side]


class _EmptyCluster:
    """The nodes as they would be with no pod on them, and in good health."""

    def __init__(self, books: Snapshot) -> None:
        self._books = books
        self._shapes: dict[Hashable, list[NodeBook]] = {}

    def holds(self, pod: Pod, model: Model) -> Search[bool]:
        for book in (yield from self._nodes(pod, model)):
            if hosts.has_host_room(book, pod) and not isinstance(fit(book, pod.request), Refusal):
                return True
            yield
        return False

    def _nodes(self, pod: Pod, model: Model) -> Search[list[NodeBook]]:
        """One of each shape that the pod may go to, with only its cards of this model."""
        by_name = pod.request.selector.names_cards
        key = model, by_name, pod.hosts.alternatives, pod.hosts.tolerations
        if key not in self._shapes:

            def suits(node: Node) -> bool:
                if all(card.vendor_model != model for card in node.cards):
                    return False
                taints = hosts.untolerated(node.taints, pod.hosts)
                brief = all(taint.key.startswith(_BRIEF_TAINTS) for taint in taints)
                return brief and hosts.is_selected(node, pod.hosts)

            nodes = yield from passing(suits, (book.node for book in self._books.nodes.values()))
            shapes = yield from mapped(lambda node: node.name if by_name else _shape(node), nodes)
            distinct = dict(zip(shapes, nodes, strict=True)).values()
            self._shapes[key] = yield from mapped(lambda node: _emptied(node, model), distinct)
        return self._shapes[key]


def _shape(node: Node) -> Hashable:
    return node.cpu, node.ram, node.others, tuple(card[2:] for card in node.cards)


def _emptied(node: Node, model: Model) -> NodeBook:
    own = (card for card in node.cards if card.vendor_model == model)
    cards = [card._replace(healthy=True, cordoned=False) for card in own]
    slots = sum(card.slots for card in cards)
    return NodeBook.of(replace(node, cards=tuple(cards), devices=slots, problem=None))
