"""The cheapest victims on one node.

For each way to put the pod's containers on cards, take the first card that cannot hold its part
and branch on who leaves it. Costs only grow along a branch, so the best plan so far prunes it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, islice, product
from typing import NamedTuple

from hami_operator.model.allocations import Allocation, Grant, Share, footprint
from hami_operator.model.books import Charge, NodeBook, Snapshot, Stage
from hami_operator.model.cards import IDLE, Card, Usage
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Amount
from hami_operator.model.refusals import Refusal
from hami_operator.model.requests import Ask, Request, Role
from hami_operator.model.selectors import selects
from hami_operator.placement.fit import card_refusal, fit
from hami_operator.placement.hosts import has_host_room
from hami_operator.placement.quota import allowance

MOST_LAYOUTS = 256
MOST_STEPS = 4000
"""Past these the best plan so far stands. The first one found is the greedy one."""

_NOBODY = -(2**63)
_Layout = Mapping[int, Sequence[Ask]]
"""The containers that go on each card, by the card's place in the node's list."""


class Cost(NamedTuple):
    """Compared in this order."""

    top_priority: int = _NOBODY
    pods: int = 0
    memory: int = 0
    cores: int = 0


class Plan(NamedTuple):
    cost: Cost
    node: str
    allocation: Allocation
    victims: tuple[str, ...]
    """UIDs to evict. A group's other members can be on other nodes."""
    awaited: tuple[str, ...] = ()
    """UIDs that are leaving anyway, and whose room the plan counts on."""


def may_evict(pod: Pod, charge: Charge) -> bool:
    return charge.stage is Stage.BOUND and charge.pod.priority < pod.priority


def cheapest(
    books: Snapshot,
    pod: Pod,
    node: str,
    *,
    given: Iterable[str] = (),
    host_room: bool = False,
    below: Cost | None = None,
) -> Plan | None:
    """The best plan that includes the `given` victims and costs less than `below`.

    With `host_room` the plan must also free enough CPU and RAM.
    """
    return _Search(books, pod, node, host_room, below).run(frozenset(given))


class _Search:
    def __init__(
        self, books: Snapshot, pod: Pod, node: str, host_room: bool, below: Cost | None
    ) -> None:
        self.pod, self.host_room, self.bound = pod, host_room, below
        self.doomed = {uid for claim in books.claims.values() for uid in claim.victims}
        lower = [each for each in books.book(node).charges.values() if may_evict(pod, each)]
        self.leaving = [each for each in lower if self._is_leaving(each.pod)]
        self.before = books
        for charge in self.leaving:
            books = books.without_charge(charge.pod.uid)
        self.books, self.book = books, books.book(node)
        self.candidates = sorted(
            (each for each in lower if not self._is_leaving(each.pod)),
            key=lambda each: (each.pod.priority, -each.amount.memory, each.pod.uid),
        )
        self.tenants: dict[str, list[tuple[str, Usage]]] = {}
        for charge in self.candidates:
            for card, usage in charge.footprint:
                self.tenants.setdefault(card, []).append((charge.pod.uid, usage))
        self.best: frozenset[str] | None = None
        self.steps = 0

    def _is_leaving(self, pod: Pod) -> bool:
        return pod.terminating or pod.uid in self.doomed

    def run(self, given: frozenset[str]) -> Plan | None:
        known = frozenset(uid for uid in given if uid in self.books.charges)
        start = self._closed(frozenset(), known)
        if start is None or (self.book.node.problem and self.pod.request.asks):
            return None
        for layout in self._layouts():
            self._descend(layout, start, frozenset())
        if self.best is None:
            return None
        after = _without(self.books, self.best)
        name = self.book.node.name
        allocation = fit(after.book(name), self.pod.request, allowance(after, self.pod))
        if isinstance(allocation, Refusal):
            return None
        awaited = tuple(sorted(each.pod.uid for each in self.leaving))
        return Plan(self._cost(self.best), name, allocation, tuple(sorted(self.best)), awaited)

    def _layouts(self) -> Iterator[_Layout]:
        request, cards = self.pod.request, self.book.node.cards
        everyone = frozenset(each.pod.uid for each in self.candidates)
        emptied = [self._used(index, everyone) for index in range(len(cards))]

        def card_sets(ask: Ask) -> Iterator[tuple[int, ...]]:
            able = [i for i, card in enumerate(cards) if _holds(card, emptied[i], [ask], request)]
            for chosen in combinations(able, ask.cards):
                if not request.policy.numa_bind or len({cards[i].numa for i in chosen}) == 1:
                    yield chosen

        options = [list(islice(card_sets(ask), MOST_LAYOUTS)) for ask in request.asks]
        choices: list[Sequence[Sequence[int]]] = list(islice(product(*options), MOST_LAYOUTS))
        if len(choices) == MOST_LAYOUTS:
            # The list was cut short, so make sure that it has a layout that can work.
            found = fit(_without(self.books, everyone).book(self.book.node.name), request)
            if not isinstance(found, Refusal):
                places = {card.uuid: index for index, card in enumerate(cards)}
                choices.insert(0, [[places[s.card] for s in grant.shares] for grant in found])
        for choice in choices:
            layout: dict[int, list[Ask]] = {}
            for ask, chosen in zip(request.asks, choice, strict=True):
                for index in chosen:
                    layout.setdefault(index, []).append(ask)
            yield layout

    def _descend(self, layout: _Layout, gone: frozenset[str], spared: frozenset[str]) -> None:
        self.steps += 1
        cost = self._cost(gone)
        if self.steps > MOST_STEPS or (self.bound is not None and cost >= self.bound):
            return
        useful = self._obstacles(layout, gone, spared)
        if useful is None:
            self.best, self.bound = gone, cost
            return
        for uid in useful:
            more = self._closed(gone, frozenset([uid]))
            if more is not None and more.isdisjoint(spared):
                self._descend(layout, more, spared)
            spared |= {uid}

    def _obstacles(
        self, layout: _Layout, gone: frozenset[str], spared: frozenset[str]
    ) -> list[str] | None:
        """The pods of which at least one more must go. None if the layout fits as it is."""
        request, cards = self.pod.request, self.book.node.cards
        for index, asks in layout.items():
            card = cards[index]
            if not _holds(card, self._used(index, gone), asks, request):
                tenants = (uid for uid, _ in self.tenants.get(card.uuid, ()))
                useful = [uid for uid in tenants if uid not in gone and uid not in spared]
                hopeful = _holds(card, self._used(index, gone.union(useful)), asks, request)
                return useful if hopeful else []
        if self._totals_fit(layout, gone):
            return None
        rest = [each.pod.uid for each in self.candidates]
        useful = [uid for uid in rest if uid not in gone and uid not in spared]
        return useful if self._totals_fit(layout, gone.union(useful)) else []

    def _totals_fit(self, layout: _Layout, gone: frozenset[str]) -> bool:
        """What is counted for a whole node or namespace."""
        request, book = self.pod.request, self.book
        limited = self.pod.namespace in self.books.quotas
        if not (limited or self.host_room or book.unaccounted) and _has_devices(book, request):
            return True
        after = _without(self.books, gone)
        book = after.book(book.node.name)
        if request.asks and (book.unaccounted or not _has_devices(book, request)):
            return False
        if self.host_room and not has_host_room(book, request):
            return False
        taken = footprint(_allocation(layout, book.node.cards, request))
        return allowance(after, self.pod).refuses_footprint(taken) is None

    def _used(self, index: int, gone: frozenset[str]) -> Usage:
        used = self.book.used[index]
        for uid, usage in self.tenants.get(self.book.node.cards[index].uuid, ()):
            if uid in gone:
                used = used.plus(usage, -1)
        return used

    def _closed(self, gone: frozenset[str], more: frozenset[str]) -> frozenset[str] | None:
        """Add victims, and the rest of any group that they break. None if that is not allowed."""
        gone |= more
        for uid in more:
            if group := self.books.charges[uid].pod.group:
                members = (self.books.groups.get(group.key) or {}).values()
                running = {each.uid for each in members if each.node and not self._is_leaving(each)}
                if len(running - gone) < group.minimum:
                    gone |= running
        charges = self.books.charges
        if any(uid in self.books.shielded or not may_evict(self.pod, charges[uid]) for uid in gone):
            return None
        return gone if not self.books.budgets or self._within_budgets(gone) else None

    def _within_budgets(self, gone: frozenset[str]) -> bool:
        # Evictions that others have planned and not yet made do not show in the budgets.
        charges, budgets = self.before.charges, self.books.budgets
        taken: Counter[tuple[str, str]] = Counter()
        touched = set()
        for uid in gone | self.doomed:
            if uid not in charges or (pod := charges[uid].pod).terminating:
                continue
            covering = [
                (budget.namespace, budget.name)
                for budget in (budgets.get(pod.namespace) or {}).values()
                if budget.selector is not None and selects(budget.selector, pod.labels)
            ]
            taken.update(covering)
            if uid in gone:
                if len(covering) > 1:  # The Eviction API refuses such a pod.
                    return False
                touched.update(covering)
        return all(taken[key] <= budgets[key[0]][key[1]].allowed for key in touched)

    def _cost(self, gone: frozenset[str]) -> Cost:
        top, total = _NOBODY, Amount()
        for uid in gone:
            charge = self.books.charges[uid]
            top, total = max(top, charge.pod.priority), total.plus(charge.amount)
        return Cost(top, len(gone), *total)


def _holds(card: Card, used: Usage, asks: Sequence[Ask], request: Request) -> bool:
    """Whether the card takes these containers of one pod, as `fit` would try them."""
    if len(asks) == 1:
        return card_refusal(card, used, asks[0], request) is None
    lasting = sidecars = IDLE
    for ask in asks:
        role = ask.container.role
        if card_refusal(card, used.plus(sidecars if role is Role.INIT else lasting), ask, request):
            return False
        if role is not Role.INIT:
            usage = Share(card.uuid, ask.memory_on(card), ask.cores).usage(request.policy.exclusive)
            lasting = lasting.plus(usage)
            sidecars = sidecars.plus(usage) if role is Role.SIDECAR else sidecars
    return True


def _allocation(layout: _Layout, cards: Sequence[Card], request: Request) -> Allocation:
    return tuple(
        Grant(
            ask.container,
            tuple(
                Share(cards[index].uuid, ask.memory_on(cards[index]), ask.cores)
                for index, asks in layout.items()
                if ask in asks
            ),
        )
        for ask in request.asks
    )


def _has_devices(book: NodeBook, request: Request) -> bool:
    return book.devices + request.devices <= book.node.devices


def _without(books: Snapshot, uids: Iterable[str]) -> Snapshot:
    for uid in uids:
        books = books.without_charge(uid)
    return books
