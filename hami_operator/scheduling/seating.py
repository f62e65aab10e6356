"""Seats for a whole group in the room that a trial has.

The members are placed one by one, kind by kind, each on its best node. At a dead end the search
backs up and tries the other nodes, and the other cards of each node.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, permutations
from typing import NamedTuple

from hami_operator.model.allocations import Allocation
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.requests import Request
from hami_operator.placement import foreign
from hami_operator.placement.fit import alternatives
from hami_operator.placement.neighbours import Rules
from hami_operator.placement.quota import Allowance
from hami_operator.scheduling import capacity
from hami_operator.scheduling.choosing import Chooser
from hami_operator.scheduling.kinds import Kind
from hami_operator.scheduling.slices import Search, mapped, passing
from hami_operator.scheduling.trials import Trial

MOST_RETRIES = 1500
"""How often the search may back up in one order of the kinds, before it gives that order up."""
MOST_ORDERS = 6
STRETCH = 100
"""A member takes the best of this many nodes, so its cost does not grow with the cluster."""


class _State(NamedTuple):
    trial: Trial
    kind: int = 0
    placed: int = 0
    """Of that kind."""
    seats: tuple[Charge, "_State"] | None = None
    """The last seat, and the state before it."""
    total: int = 0
    nodes: Sequence[str] = ()
    start: int = 0
    """The nodes before this one are full."""
    exhausted: frozenset[object] = frozenset()
    """Seats that have led nowhere for a pod of this kind, and so would for the next one."""


class Seating:
    def __init__(
        self, chooser: Chooser, kinds: Sequence[Kind], nodes: Sequence[Sequence[str]], needed: int
    ) -> None:
        """`nodes` has those that each kind may use."""
        self._chooser, self._needed = chooser, needed
        self._all = list(zip(kinds, nodes, strict=True))
        self._order = self._all
        self._keys = sorted({tally.key for kind in kinds for tally in kind.rules.sought})
        self._by_name = any(kind.pod.request.selector.names_cards for kind in kinds)
        self._retries = 0

    def search(self, trial: Trial) -> Search[list[Charge] | None]:
        """The seats are in an order in which kube-scheduler will accept them."""
        slack, usable = [], set[str]()
        for kind, nodes in self._all:
            room = yield from self._room(trial, kind, nodes, Rules(kind.rules.shunned))
            slack.append(capacity.total(trial.books, kind.pod, room) - len(kind.pods))
            usable.update(room)
            yield
        kinds = [kind for kind, _ in self._all]
        if sum(len(k.pods) + min(0, s) for k, s in zip(kinds, slack, strict=True)) < self._needed:
            return None
        if not (yield from capacity.is_enough(trial.books, kinds, self._needed, usable)):
            return None
        ordered = any(kind.pod.hosts.order_matters for kind in kinds)
        for order in _orders(kinds, slack, ordered):
            self._order, self._retries = [self._all[at] for at in order], 0
            if seats := (yield from self._walk(trial)):
                return seats
        return None

    def _walk(self, trial: Trial) -> Search[list[Charge] | None]:
        stack = [self._moves(_State(trial))]
        while stack and self._retries <= MOST_RETRIES:
            try:
                state = next(stack[-1])
            except StopIteration:
                stack.pop()
                self._retries += 1
                continue
            if state and state.total == self._needed:
                return _unwound(state)
            if state:
                stack.append(self._moves(state))
            yield
        return None

    def _moves(self, state: _State) -> Iterator[_State | None]:
        """The states that can follow, the most promising first. None only ends a step."""
        kind, nodes = self._order[state.kind]
        later = sum(len(each.pods) for each, _ in self._order[state.kind + 1 :])
        required = self._needed - state.total - later
        if state.placed < len(kind.pods):
            # A first pod with affinity to its own kind settles the domain for the others.
            if state.placed <= bool(kind.rules.sought):
                viable = yield from self._viable(state.trial, kind, nodes, required)
                state = state._replace(nodes=viable, start=0)
            yield from self._placings(state, kind)
        if required <= 0 and later:
            yield _State(state.trial, state.kind + 1, 0, state.seats, state.total)

    def _placings(self, state: _State, kind: Kind) -> Iterator[_State | None]:
        trial, pod, exhausted = state.trial, kind.pods[state.placed], state.exhausted
        test, allowance = trial.test(pod, kind.rules), self._chooser.allowance(trial.books, pod)
        start = None

        def after(seat: Charge) -> _State:
            more = trial.plus(seat), state.kind, state.placed + 1, (seat, state), state.total + 1
            # Spreading can open a node again, so then none is ever passed for good.
            return _State(*more, state.nodes, 0 if kind.rules.spreads else start or 0, exhausted)

        for at in range(state.start, len(state.nodes), STRETCH):
            stretch = yield from passing(test.passes, state.nodes[at : at + STRETCH])
            if not (best := (yield from self._chooser.best(trial.books, pod, stretch))):
                continue
            start = at if start is None else start
            first = [(best.node, best.allocation)]
            others = (
                (name, allocation)
                for skip in (0, 1)  # Another node is likelier to help than other cards.
                for name in stretch
                for allocation in islice(
                    self._allocations(trial.books.book(name), pod.request, allowance),
                    skip,
                    None if skip else 1,
                )
            )
            for place in (place for places in (first, others) for place in places):
                if place in exhausted:
                    yield None
                    continue
                yield after(Charge.of(pod, place[0], place[1], Stage.KEPT))
                exhausted |= {place}

    def _allocations(
        self, book: NodeBook, request: Request, allowance: Allowance
    ) -> Iterable[Allocation]:
        if foreign.copies(book, request):
            return [()]
        return alternatives(book, request, allowance, self._by_name)

    def _viable(
        self, trial: Trial, kind: Kind, nodes: Sequence[str], required: int
    ) -> Search[list[str]]:
        """The nodes that could take one of the kind, best first. None if they take too few."""
        rules = kind.rules._replace(spreads=())
        room = yield from self._room(trial, kind, nodes, rules)
        self._retries += len(nodes) // STRETCH * (len(self._all) <= MOST_ORDERS)
        books, domains = trial.books, dict[object, dict[str, int]]()
        keys = [tally.key for tally in rules.sought] if trial.test(kind.pod, rules).is_first else []
        for name, count in room.items():
            domain = tuple(map(books.book(name).node.labels.get, keys))
            domains.setdefault(domain, {})[name] = count
        large = (
            each for each in domains.values() if capacity.total(books, kind.pod, each) >= required
        )
        ranked = yield from self._chooser.ranked(
            books, kind.pod, [n for each in large for n in each]
        )
        if not self._keys:
            return ranked
        # If one node of a domain leads nowhere, its neighbours seldom do better.
        leaders = {
            tuple(map(books.book(n).node.labels.get, self._keys)): n for n in reversed(ranked)
        }
        return sorted(ranked, key=set(leaders.values()).__contains__, reverse=True)

    def _room(
        self, trial: Trial, kind: Kind, nodes: Sequence[str], rules: Rules
    ) -> Search[dict[str, int]]:
        books, pod = trial.books, kind.pod
        fitting = yield from self._chooser.fitting(
            books, pod, nodes, self._chooser.allowance(books, pod)
        )
        hosts = yield from passing(trial.test(pod, rules).passes, fitting)
        counts = yield from mapped(lambda name: capacity.copies(books.book(name), pod), hosts)
        return dict(zip(hosts, counts, strict=True))


def _orders(kinds: Sequence[Kind], slack: Sequence[int], ordered: bool) -> list[tuple[int, ...]]:
    """Those with the least room to spare first; or the largest; or the smallest."""
    by_size = sorted(range(len(kinds)), key=lambda at: size(kinds[at]), reverse=True)
    orders = [sorted(by_size, key=slack.__getitem__), by_size, by_size[::-1]]
    # A pod that seeks others can only follow them.
    found = [tuple(sorted(order, key=lambda at: bool(kinds[at].rules.sought))) for order in orders]
    if ordered:
        found += islice(permutations(found[0]), MOST_ORDERS)
    return list(dict.fromkeys(found))[:MOST_ORDERS]


def size(kind: Kind) -> tuple[int, int, int]:
    request = kind.pod.request
    memory = sum(ask.cards * (ask.memory or 1000 * ask.percent) for ask in request.asks)
    return request.devices, memory, request.cpu


def _unwound(state: _State) -> list[Charge]:
    seats = []
    while state.seats:
        seat, state = state.seats
        seats.append(seat)
    return seats[::-1]
