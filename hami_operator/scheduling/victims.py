"""The cheapest victims for one pod on one node.

For each way to put the pod's containers on cards, take the first thing that is lacking and branch
on who gives it up. Costs only grow along a branch, so the best plan so far prunes it.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, combinations, islice, product
from typing import NamedTuple

from hami_operator.model.allocations import Allocation, Grant, Share, shares_on
from hami_operator.model.cards import IDLE, Card, Usage
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.nodebooks import NodeBook, taken_of
from hami_operator.model.parts import Parts
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Amount
from hami_operator.model.refusals import Refusal
from hami_operator.model.requests import Ask, Bond, Request, Role
from hami_operator.placement.accepting import card_refusal, ending
from hami_operator.placement.cutting import arrangement, how_many, unmixed_sets
from hami_operator.placement.fit import fit
from hami_operator.placement.foreign import takes_whole
from hami_operator.placement.hosts import Shortfall
from hami_operator.placement.neighbours import Rules
from hami_operator.placement.policies import numa_groups
from hami_operator.placement.quota import UNLIMITED, is_ample, least_amount
from hami_operator.placement.rations import least_parts
from hami_operator.placement.wiring import get_along, wired_sets
from hami_operator.scheduling.entitlement import Entitlement
from hami_operator.scheduling.floors import is_over_budget
from hami_operator.scheduling.protection import Protection
from hami_operator.scheduling.rights import Cost
from hami_operator.scheduling.slices import Search
from hami_operator.scheduling.trials import Trial

MOST_LAYOUTS = 256
MOST_BRANCHES = 2000
"""Past these the best plan so far stands. The first one found is the greedy one."""
SPARE_RELATIVES = 16
"""For a quota or a queue, so many more pods on other nodes are considered than would be enough."""

_WORK_PER_STEP = 300
Layout = Mapping[int, Sequence[Ask]]
"""The containers that go on each card, by the card's place in the node's list."""
Gone = dict[str, Charge]


class Eviction(NamedTuple):
    cost: Cost
    seat: Charge
    victims: tuple[Charge, ...]
    """Those that go with their group, or for a quota or a queue, can be on other nodes."""


class _Lack(NamedTuple):
    amount: float
    reliefs: dict[str, float]
    """By UID, the largest first."""


class Victims:
    """One search."""

    def __init__(
        self,
        trial: Trial,
        pod: Pod,
        rules: Rules,
        name: str,
        protection: Protection,
        entitlement: Entitlement,
    ) -> None:
        self._trial, self._pod, self._book = trial, pod, trial.books.book(name)
        self._protection, self._entitlement = protection, entitlement
        whole = takes_whole(self._book, pod.request)
        self._request = pod.request._replace(asks=()) if whole else pod.request
        """What it needs of single cards."""
        self._test = trial.test(pod, rules)
        self._cost = protection.right.cost
        self._candidates = sorted(
            filter(protection.exposes, self._book.charges.values()), key=protection.order
        )
        self._relatives: Sequence[Charge] = ()
        self._elsewhere: dict[str, Charge] = {}
        """The relatives on other nodes that may be needed."""
        self._known: dict[tuple[Amount, Parts], list[_Lack] | None] = {}
        self._tenants: dict[str, list[tuple[Charge, Usage]]] = {}
        cards = {card.uuid: card for card in self._book.node.cards}
        for charge in self._candidates:
            for uuid, usage in (each for each in charge.footprint if each[0] in cards):
                self._tenants.setdefault(uuid, []).append((charge, taken_of(cards[uuid], usage)))
        self._reach: dict[str, Charge] = {}
        """The candidates, and the rest of their groups."""
        self._reach_for(self._candidates)
        self._best: tuple[Gone, Layout] | None = None
        self._bound: Cost | None = None
        self._floor, self._branches, self._work = Cost(), 0, 0
        self.needs_others = False
        """A quota, or a pod on another node, is in the way."""

    def _reach_for(self, charges: Collection[Charge]) -> None:
        self._reach |= {each.pod.uid: each for each in charges}
        for members in {id(m): m for _, m in map(self._protection.run, charges)}.values():
            self._reach |= {uid: each for uid, each in members.items() if self._trial.has(each)}

    def cheapest(self, given: Iterable[str], floor: Cost) -> Search[Eviction | None]:
        """The best plan that evicts the `given` pods too. None can cost less than `floor`."""
        self._floor = floor
        yield from self._explore(given)
        return (yield from self._eviction(*self._best)) if self._best else None

    def _explore(self, given: Iterable[str]) -> Search[None]:
        book, request = self._book, self._request
        start: Gone | None = {}
        for charge in filter(None, map(book.charges.get, given)):
            start = None if start is None else self._with(start, charge)
        if start is None or (request.asks and (book.node.problem or book.stalled)):
            return
        if request.asks and (
            request.vendor not in book.node.vendors or ending(book, request.vendor)
        ):
            return
        totals = _card_totals(book, self._pod.request)
        lacking = self._weighed([*self._test.shortfalls(book), *totals])
        # The cheap necessary conditions come first. Most nodes that cannot help fail them.
        if lacking is None or is_over_budget(book, request, self._tenants, self._protection):
            return
        books, cards = self._trial.books, book.node.cards
        allowance = self._entitlement.allowance(books, self._pod)
        if not (cards and is_ample(allowance, request, cards)) and allowance is not UNLIMITED:
            self._relatives = yield from self._protection.relatives()
        least = tuple(least_parts(request, cards).items()) if allowance.rations else ()
        if self._quotas(least_amount(request, cards), least if len(least) == 1 else ()) is None:
            return
        yield
        for layout in self._layouts():
            if layout is not None:
                seat = self._seat(layout, {})
                if (quotas := self._quotas(seat.amount, books.parts(seat))) is not None:
                    yield from self._descend(layout, lacking + quotas, start, frozenset())
            if self._is_done():
                break
            if len(request.asks) > 1:
                yield

    def _eviction(self, gone: Gone, layout: Layout) -> Search[Eviction]:
        book, request = self._book, self._request
        after = (yield from self._trial.without(gone.values())).books
        # The pod's own policies choose among the cards that the victims leave.
        found = fit(
            after.book(book.node.name), request, self._entitlement.allowance(after, self._pod)
        )
        seat = self._seat(layout if isinstance(found, Refusal) else found, gone)
        return Eviction(self._cost(gone.values()), seat, tuple(gone.values()))

    def _is_done(self) -> bool:
        if self._bound is None:
            return self._branches > 2 * MOST_BRANCHES
        return self._branches > MOST_BRANCHES or self._bound <= self._floor

    def _is_too_dear(self, cost: Cost) -> bool:
        return self._bound is not None and cost >= self._bound

    def _keep(self, gone: Gone, layout: Layout, cost: Cost) -> None:
        self._best, self._bound = (gone, layout), cost

    def _seat(self, where: Layout | Allocation, gone: Gone) -> Charge:
        book, request = self._book, self._request
        allocation = where if isinstance(where, tuple) else _allocation(where, book, request, gone)
        return Charge.of(self._pod, book.node.name, allocation, Stage.PROMISED)

    def _quotas(self, amount: Amount, parts: Parts) -> list[_Lack] | None:
        if (amount, parts) not in self._known:
            books = self._trial.books
            shortfalls = list(self._entitlement.shortfalls(books, self._pod, amount, parts))
            for shortfall in shortfalls:
                self._look_elsewhere(shortfall)
            self._known[amount, parts] = self._weighed(shortfalls)
        return self._known[amount, parts]

    def _look_elsewhere(self, shortfall: Shortfall) -> None:
        found, lacking, spare = [], shortfall.amount, SPARE_RELATIVES
        for each in self._relatives:
            relief = each.node != self._book.node.name and shortfall.relief(each)
            if relief and self._trial.has(each) and self._protection.exposes(each):
                found.append(each)
                spare, lacking = spare - (lacking <= 0), lacking - relief
            if not spare:
                break
        self._elsewhere |= {each.pod.uid: each for each in found}
        self._reach_for(found)

    def _weighed(self, shortfalls: Iterable[Shortfall]) -> list[_Lack] | None:
        """None if all the candidates together cannot make one of them good."""
        lacking = []
        for shortfall in shortfalls:
            self.needs_others |= not shortfall.local
            reliefs = ((shortfall.relief(each), uid) for uid, each in self._reach.items())
            helpful = {uid: relief for relief, uid in sorted(reliefs, reverse=True) if relief}
            if sum(helpful.values()) < shortfall.amount:
                return None
            lacking.append(_Lack(shortfall.amount, helpful))
        return lacking

    def _layouts(self) -> Iterator[Layout | None]:
        """Those on the cards that are cheapest to clear come first. None is a search in vain."""
        request = self._request
        options = [list(islice(self._card_sets(ask), MOST_LAYOUTS)) for ask in request.asks]
        choices = list(islice(product(*options), MOST_LAYOUTS))
        is_cut_short = len(choices) == MOST_LAYOUTS and len(request.asks) > 1
        if is_cut_short:  # So make sure of a layout that can work.
            yield self._layout_without(self._candidates)
        for choice in choices:
            pairs = combinations(zip(request.asks, choice, strict=True), 2)
            bond = request.policy.bond
            if bond is Bond.NONE or all(get_along(bond, *one, *other) for one, other in pairs):
                yield _layout(request.asks, choice)
        # One of those that were left out may do without one of the victims.
        for uid in list(self._best[0]) if is_cut_short and self._best else ():
            assert self._best is not None
            yield self._layout_without(c for u, c in self._best[0].items() if u != uid)

    def _card_sets(self, ask: Ask) -> Iterator[tuple[int, ...]]:
        request, cards = self._request, self._book.node.cards
        prices = ((self._price(index, ask), index) for index in range(len(cards)))
        able = [index for _, index in sorted(each for each in prices if each[0])]
        if able and cards[able[0]].wiring:
            return wired_sets(cards, able, ask.cards)
        for at in [at for at in able if cards[at].is_cut and not request.wants_alone(ask)]:
            used = self._book.used[at]
            for _, usage in self._tenants.get(cards[at].uuid, ()):
                used = used.plus(usage, -1)
            able += [at] * (how_many(cards[at], used, ask) - 1)
        groups = numa_groups(cards, able, ask.cards) if request.policy.numa_bind else [able]
        return unmixed_sets(cards, groups, ask.cards)

    def _layout_without(self, gone: Iterable[Charge]) -> Layout | None:
        """The one that `fit` finds, if any."""
        book = self._book
        for uid in [each.pod.uid for each in gone if each.pod.uid in book.charges]:
            book = book.minus(uid)
        if isinstance(found := fit(book, self._request), Refusal):
            return None
        places = {card.uuid: index for index, card in enumerate(book.node.cards)}
        return _layout(self._request.asks, [[places[s.card] for s in each] for _, each in found])

    def _price(self, index: int, ask: Ask) -> Cost | None:
        """What it costs to clear enough of one card, taking its tenants as they come."""
        card, used = self._book.node.cards[index], self._book.used[index]
        tenants = self._tenants.get(card.uuid, [])
        for count in range(len(tenants) + 1):
            if _holds(card, used, [ask], self._request):
                return self._cost([charge for charge, _ in tenants[:count]])
            used = used.plus(tenants[count][1], -1) if count < len(tenants) else used
        return None

    def _descend(
        self, layout: Layout, lacking: list[_Lack], gone: Gone, spared: frozenset[str]
    ) -> Search[None]:
        self._branches, self._work = self._branches + 1, self._work + 10 + len(gone)
        if self._work > _WORK_PER_STEP:
            self._work = 0
            yield
        cost = self._cost(gone.values())
        if self._is_done():
            return
        useful, fewest = self._obstacles(layout, lacking, gone, spared)
        if self._is_too_dear(cost._replace(pods=cost.pods + fewest)):
            return
        if not fewest:
            self._keep(gone, layout, cost)
        tried = set()
        for charge in useful:
            # Of several pods that differ only in name, it does not matter which goes first.
            if (likeness := self._likeness(charge)) not in tried:
                tried.add(likeness)
                more = self._with(gone, charge)
                if more is not None and spared.isdisjoint(more):
                    yield from self._descend(layout, lacking, more, spared)
            spared |= {charge.pod.uid}

    def _obstacles(
        self, layout: Layout, lacking: list[_Lack], gone: Gone, spared: frozenset[str]
    ) -> tuple[list[Charge], int]:
        """The pods of which one must go next, and the fewest that must still go in all."""
        request, cards = self._request, self._book.node.cards
        for index, asks in layout.items():
            card, used, useful, least = cards[index], self._book.used[index], [], IDLE
            for charge, usage in self._tenants.get(card.uuid, ()):
                if charge.pod.uid in gone:
                    used = used.plus(usage, -1)
                elif charge.pod.uid not in spared:
                    useful.append(charge)
                    least = least.plus(usage)
            if not _holds(card, used, asks, request):
                return useful if _holds(card, used.plus(least, -1), asks, request) else [], 1
        for amount, reliefs in lacking:
            if (amount := amount - sum(reliefs.get(uid, 0) for uid in gone)) > 0:
                left = {u: r for u, r in reliefs.items() if u not in gone and u not in spared}
                fewest = 1 + sum(total < amount for total in accumulate(left.values()))
                return self._helpers(left, gone, spared) if fewest <= len(left) else [], fewest
        return [], 0

    def _helpers(
        self, reliefs: dict[str, float], gone: Gone, spared: frozenset[str]
    ) -> list[Charge]:
        """A pod may also help by taking its group's members on other nodes with it."""
        helpers = [
            charge
            for charge in (*self._candidates, *self._elsewhere.values())
            if (uid := charge.pod.uid) not in gone and uid not in spared
            if uid in reliefs or not reliefs.keys().isdisjoint(self._protection.run(charge)[1])
        ]
        worth = self._protection.worth
        return sorted(helpers, key=lambda each: (worth(each), -reliefs.get(each.pod.uid, 0)))

    def _with(self, gone: Gone, victim: Charge) -> Gone | None:
        more = self._protection.closed(gone, victim)
        return more if self._protection.allows(more.values()) else None

    def _likeness(self, charge: Charge) -> object:
        pod = charge.pod
        asked: tuple[object, ...]
        asked = pod.request, pod.hosts, pod.traits, pod.priority, pod.preemptible, pod.problem
        remote = pod.uid in self._elsewhere
        takes = (charge.amount, self._trial.books.parts(charge)) if remote else charge.footprint
        state = pod.started, pod.ready, pod.lasting, pod.notice, self._protection.worth(charge)
        asked += (pod.demands, pod.consent) if self._protection.right.ground.moves else ()
        return takes, asked, pod.namespace, pod.labels, pod.group, state


def _layout(asks: Sequence[Ask], choice: Sequence[Sequence[int]]) -> Layout:
    layout: dict[int, list[Ask]] = {}
    for ask, chosen in zip(asks, choice, strict=True):
        for index in chosen:
            layout.setdefault(index, []).append(ask)
    return layout


def _card_totals(book: NodeBook, request: Request) -> Iterator[Shortfall]:
    """What is counted for all of a node's cards together."""
    if not request.asks:
        return
    if (unknown := set(book.unaccounted_of(request.vendor))) and not book.node.foreign:
        yield Shortfall("cards", len(unknown), lambda c: c.pod.uid in unknown)
    if (excess := book.devices + request.devices - book.node.devices) > 0:
        here = book.node.name
        yield Shortfall("cards", excess, lambda c: book.devices_of(c) * (c.node == here))


def _holds(card: Card, used: Usage, asks: Sequence[Ask], request: Request) -> bool:
    """Whether the card takes these containers of one pod, as `fit` would try them."""
    if len(asks) == 1:
        return card_refusal(card, used, asks[0], request) is None
    if card.is_cut:
        if any(card_refusal(card, used, ask, request) for ask in asks):
            return False
        found = arrangement(card, used, tuple(asks))
        return bool(found and (len(set(found)) == 1 or not request.policy.exclusive))
    lasting = sidecars = IDLE
    for ask in asks:
        role = ask.container.role
        beside = used.plus(sidecars if role is Role.INIT else lasting)
        if card_refusal(card, beside, ask, request):
            return False
        if role is not Role.INIT:
            usage = shares_on(card, ask)[0].usage(request.policy.exclusive)
            lasting = lasting.plus(usage)
            sidecars = sidecars.plus(usage) if role is Role.SIDECAR else sidecars
    return True


def _allocation(layout: Layout, book: NodeBook, request: Request, gone: Gone) -> Allocation:
    """Instances get places that are free once `gone` have left, or failing that any."""
    shares: dict[Ask, list[Share]] = {ask: [] for ask in request.asks}
    for index, asks in layout.items():
        card, used, found = book.node.cards[index], book.used[index], None
        if card.is_cut:
            for charge in gone.values():
                if usage := dict(charge.footprint).get(card.uuid):
                    used = used.plus(taken_of(card, usage), -1)
            found = arrangement(card, used, tuple(asks)) or arrangement(card, IDLE, tuple(asks))
        for at, ask in enumerate(asks):
            shares[ask].append(found[at] if found else shares_on(card, ask)[0])
    return tuple(Grant(ask.container, tuple(each)) for ask, each in shares.items())
