"""Whether a pod fits one node, and on which cards.

The search is complete: policies only order the choices, so a pod is refused only when no
assignment of its containers to cards exists (or none was found within `MOST_STEPS`).
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence

from hami_operator.model.allocations import Allocation, Grant, Share, footprint
from hami_operator.model.books import NodeBook
from hami_operator.model.cards import WHOLE, Card, Usage
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.requests import Ask, CardPolicy, Container, Request, Role
from hami_operator.placement.policies import best_linked, card_order, numa_groups
from hami_operator.placement.quota import UNLIMITED, Allowance

MOST_STEPS = 500
"""This is bin packing, and one pod with dozens of containers must not stall the rest."""

PROGRESS = {reason: rank for rank, reason in enumerate(Reason)}
_AMOUNTS = {"slots": Reason.SLOTS, "memory": Reason.MEMORY, "cores": Reason.CORES}
_SMALLEST, _UNCHOOSY = Ask(Container("", 0), memory=1), Request()

CardWaste = Mapping[Container, Sequence[float]]
"""What each of a node's cards is expected to waste by taking each container."""


def fit(
    book: NodeBook,
    request: Request,
    allowance: Allowance = UNLIMITED,
    waste: CardWaste | None = None,
) -> Allocation | Refusal:
    """Without `waste`, which the placer knows, `least-waste` takes the fullest cards."""
    if not request.asks:
        return ()
    return (
        node_refusal(book, request)
        or (waste and _least_wasteful(book, request, allowance, waste))
        or _Search(book, request, allowance, waste or {}).run()
    )


def search(book: NodeBook, request: Request, allowance: Allowance) -> tuple[Refusal | None, int]:
    """`fit`'s refusal on a node that `node_refusal` has passed, and the steps that it took."""
    attempt = _Search(book, request, allowance, {})
    result = attempt.run()
    return result if isinstance(result, Refusal) else None, attempt.steps


def _least_wasteful(
    book: NodeBook, request: Request, allowance: Allowance, waste: CardWaste
) -> Allocation:
    """The search's first try for the usual pod, at a fraction of its cost. Empty if it fails."""
    ask, *others = request.asks
    if others or request.policy.cards or request.policy.numa_bind:
        return ()
    cards, shares = book.node.cards, []
    for index in sorted(range(len(cards)), key=waste[ask.container].__getitem__)[: ask.cards]:
        if card_refusal(cards[index], book.used[index], ask, request):
            return ()
        shares.append(Share(cards[index].uuid, ask.memory_on(cards[index]), ask.cores))
    allocation = (Grant(ask.container, tuple(shares)),)
    if allowance is not UNLIMITED and allowance.refuses_footprint(footprint(allocation)):
        return ()
    return allocation if book.devices + ask.cards <= book.node.devices else ()


def node_refusal(book: NodeBook, request: Request) -> Refusal | None:
    """What rules the node out for a GPU pod, whichever cards are free."""
    node = book.node
    if node.problem:
        return node.problem
    if (wanted := max(ask.cards for ask in request.asks)) > len(node.cards):
        return Refusal(Reason.TOO_FEW_CARDS, str(wanted))
    return hindrance(book)


def hindrance(book: NodeBook) -> Refusal | None:
    """What keeps every GPU pod off a node that is otherwise in order."""
    if book.unaccounted:
        return Refusal(Reason.UNACCOUNTED_POD, book.charges[min(book.unaccounted)].pod.key)
    if book.stalled:
        return Refusal(Reason.STALLED, book.stalled)
    return None


def card_refusal(card: Card, used: Usage, ask: Ask, request: Request) -> Reason | None:
    """The first test that the card fails. What waiting cannot cure comes first."""
    selector, memory = request.selector, ask.memory_on(card)
    if any(selector):
        if not selector.accepts_model(card.model):
            return Reason.MODEL
        if not selector.accepts_mode(card.mode):
            return Reason.MODE
        if not selector.accepts_uuid(card.uuid):
            return Reason.UUID
    if memory > card.memory:
        return Reason.TOO_SMALL
    if card.partitioned:
        return Reason.PARTITIONED
    if not card.healthy:
        return Reason.UNHEALTHY
    if card.cordoned:
        return Reason.CORDONED
    if used.slots >= card.slots:
        return Reason.SLOTS
    if used.memory + memory > card.memory:
        return Reason.MEMORY
    # A container that reserves no cores still needs some to be left.
    if used.cores + ask.cores > card.cores or used.cores >= card.cores > 0:
        return Reason.CORES
    if used.exclusive or (used.slots and request.wants_alone(ask)):
        return Reason.EXCLUSIVE
    return None


def has_room(card: Card, used: Usage) -> bool:
    """Whether the card would take the smallest of requests."""
    return card_refusal(card, used, _SMALLEST, _UNCHOOSY) is None


def search_order(request: Request) -> list[Ask]:
    """Init containers go last, so that they can reuse the cards of the others."""
    return sorted(request.asks, key=lambda ask: ask.container.role is Role.INIT)


def shortfall(ask: Ask, reason: Reason) -> Refusal:
    if reason in (Reason.TOO_SMALL, Reason.MEMORY):
        memory = f"{ask.memory} MiB" if ask.memory else f"{ask.percent}% of their memory"
        return Refusal(reason, memory)
    return Refusal(reason, f"{ask.cores or 1}%" if reason is Reason.CORES else "")


class _Search:
    def __init__(
        self, book: NodeBook, request: Request, allowance: Allowance, waste: CardWaste
    ) -> None:
        self.book, self.request, self.allowance, self.waste = book, request, allowance, waste
        self.cards = book.node.cards
        self.asks = search_order(request)
        self.inits = [ask for ask in self.asks if ask.container.role is Role.INIT]
        self.alone: dict[int, list[int]] = {}
        """The cards that would take each container, by its position, if it were the only one."""
        self.dead_ends: set[Hashable] = set()
        self.steps, self.most_steps = 0, MOST_STEPS
        self.refusal: Refusal | None = None

    def run(self) -> Allocation | Refusal:
        for ask in self.asks:
            self.alone[ask.container.position] = self._passing(ask, self.book.used)
            if self.refusal:
                return self.refusal
        if self.book.devices + self.request.devices > self.book.node.devices:
            return Refusal(Reason.DEVICES)
        grants = self._too_much() or self._extend(())
        if grants is None and self.steps > MOST_STEPS:
            # Small containers that go first can spoil every card for the large ones after them.
            self.asks.sort(key=self._largest_first)
            self.most_steps, self.dead_ends = self.steps + MOST_STEPS, set()
            grants = self._extend(())
        if grants is None:
            assert self.refusal is not None
            return self.refusal
        return grants if isinstance(grants, Refusal) else _in_pod_order(grants)

    def _largest_first(self, ask: Ask) -> tuple[bool, float]:
        card = self.cards[self.alone[ask.container.position][0]]
        size = max(ask.memory_on(card) / card.memory, ask.cores / WHOLE)
        return ask.container.role is Role.INIT, -size

    def _too_much(self) -> Refusal | None:
        """Counting rules out most hopeless pods, which a search takes longest to give up on."""
        lasting = self.asks[: len(self.asks) - len(self.inits)]
        if len(lasting) < 2:
            return None
        needs = [
            Usage(min(ask.memory_on(self.cards[index]) for index in cards), ask.cores, 1)
            for ask in lasting
            for cards in [self.alone[ask.container.position]] * ask.cards
        ]
        free = [
            Usage(card.memory, card.cores, card.slots).plus(used, -1)
            for index, (card, used) in enumerate(zip(self.cards, self.book.used, strict=True))
            if any(index in self.alone[ask.container.position] for ask in lasting)
        ]
        for name, reason in _AMOUNTS.items():
            if _overflows(*([getattr(each, name) for each in side] for side in (needs, free))):
                worst = max(lasting, key=lambda ask: ask.cores if name == "cores" else ask.memory)
                return shortfall(worst, reason)
        return None

    def _extend(self, grants: Allocation) -> Allocation | None:
        if len(grants) == len(self.asks):
            return grants
        ask = self.asks[len(grants)]
        for chosen in self._choices(ask, grants):
            cards = (self.cards[index] for index in chosen)
            shares = tuple(Share(card.uuid, ask.memory_on(card), ask.cores) for card in cards)
            extended = (*grants, Grant(ask.container, shares))
            if self._within_quota(extended) and (found := self._extend(extended)):
                return found
            self.steps += 1
            if self.steps > self.most_steps:
                break
        return None

    def _within_quota(self, grants: Allocation) -> bool:
        if self.allowance is UNLIMITED:
            return True
        refusal = self.allowance.refuses_footprint(footprint(_in_pod_order(grants)))
        self.refusal = self.refusal or refusal
        return refusal is None

    def _passing(self, ask: Ask, used: Sequence[Usage]) -> list[int]:
        """The cards that take the container, or none if they are too few."""
        reasons = [
            card_refusal(card, usage, ask, self.request)
            for card, usage in zip(self.cards, used, strict=True)
        ]
        passing = [index for index, reason in enumerate(reasons) if reason is None]
        if len(passing) >= ask.cards:
            return passing
        # Blame the furthest card among those that came closest: it has to be cured in any case.
        failed = sorted((reason for reason in reasons if reason), key=PROGRESS.__getitem__)
        self.refusal = self.refusal or shortfall(ask, failed[len(passing) - ask.cards])
        return []

    def _choices(self, ask: Ask, grants: Allocation) -> Iterator[tuple[int, ...]]:
        used, policy = self._beside(ask, grants), self.request.policy
        passing = self._passing(ask, used) if grants else self.alone[ask.container.position]
        if not passing:
            return
        order = card_order(self.cards, used, passing, ask, policy, self.waste.get(ask.container))
        own = self._own(grants)
        apart = self._apart(ask, order, own)
        order.sort(key=apart.__contains__)
        groups = numa_groups(self.cards, order, ask.cards) if policy.numa_bind else [order]
        if not groups:
            self.refusal = self.refusal or Refusal(Reason.NUMA)
            return
        first = tuple(groups[0][: ask.cards])
        if CardPolicy.TOPOLOGY in policy.cards:
            near = ([index for index in group if index not in apart] for group in groups)
            enough = [group for group in near if len(group) >= ask.cards]
            first = best_linked(self.book.node, enough or groups, ask.cards)
        # Cards that differ only in name lead to the same outcome, so one of them is enough.
        if not grants:
            yield first
        kinds = [(card[2:], *rest) for card, *rest in zip(self.cards, used, own, strict=True)]
        if grants:
            state = (len(grants), frozenset(Counter(kinds).items()))
            if state in self.dead_ends:
                return
            self.dead_ends.add(state)
            yield first
        for group in groups:
            yield from filter(first.__ne__, _distinct_subsets(group, ask.cards, kinds))

    def _own(self, grants: Allocation) -> Sequence[tuple[int, ...]]:
        """Which of the pod's containers each card holds. Only init containers care."""
        if not self.inits:
            return [()] * len(self.cards)
        holders = [{share.card for share in grant.shares} for grant in grants]
        return [
            tuple(at for at, held in enumerate(holders) if card.uuid in held) for card in self.cards
        ]

    def _apart(self, ask: Ask, cards: list[int], own: Sequence[tuple[int, ...]]) -> set[int]:
        """The cards that would part an init container from the others, and so charge more."""
        if ask.container.role is Role.INIT:
            return {index for index in cards if not own[index]}
        suited = [self.alone[init.container.position] for init in self.inits]
        return set(cards).difference(set(cards).intersection(*suited))

    def _beside(self, ask: Ask, grants: Allocation) -> Sequence[Usage]:
        """Each card's use while this container runs."""
        if not grants:
            return self.book.used
        used = {card.uuid: usage for card, usage in zip(self.cards, self.book.used, strict=True)}
        for other, shares in grants:
            if ask.container.role is not Role.INIT or (
                other.role is Role.SIDECAR and other.position < ask.container.position
            ):
                for share in shares:
                    usage = share.usage(self.request.policy.exclusive)
                    used[share.card] = used[share.card].plus(usage)
        return list(used.values())


def _overflows(needs: list[int], rooms: list[int]) -> bool:
    """Whether the needs from some size up are too many, or too much, for the rooms that large."""
    total = 0
    for number, need in enumerate(sorted(filter(None, needs), reverse=True), 1):
        total += need
        large = [room for room in rooms if room >= need]
        if total > sum(large) or number > sum(room // need for room in large):
            return True
    return False


def _in_pod_order(grants: Allocation) -> Allocation:
    return tuple(sorted(grants, key=lambda grant: grant.container.position))


def _distinct_subsets(
    indices: Sequence[int], size: int, kinds: Sequence[object]
) -> Iterator[tuple[int, ...]]:
    """Subsets in order of preference, leaving out those that only swap cards of one kind."""
    if size == 0:
        yield ()
        return
    tried = set()
    for at, first in enumerate(indices[: len(indices) - size + 1]):
        if kinds[first] not in tried:
            tried.add(kinds[first])
            for rest in _distinct_subsets(indices[at + 1 :], size - 1, kinds):
                yield (first, *rest)
