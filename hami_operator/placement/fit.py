"""Whether a pod fits one node, and on which cards.

The search is complete: policies only order the choices, so a pod is refused only when no
assignment of its containers to cards exists (or none was found within `MOST_STEPS`).
"""

from collections.abc import Iterator, Sequence

from hami_operator.model.allocations import Allocation, Grant, Share, footprint
from hami_operator.model.books import NodeBook
from hami_operator.model.cards import WHOLE, Card, Usage
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.requests import Ask, Request, Role
from hami_operator.placement.policies import preference
from hami_operator.placement.quota import UNLIMITED, Allowance

MOST_STEPS = 2000
"""This is bin packing, and one pod with dozens of containers must not stall the rest."""

_PROGRESS = {reason: rank for rank, reason in enumerate(Reason)}


def fit(book: NodeBook, request: Request, allowance: Allowance = UNLIMITED) -> Allocation | Refusal:
    if not request.asks:
        return ()
    return node_refusal(book, request) or _Search(book, request, allowance).run()


def node_refusal(book: NodeBook, request: Request) -> Refusal | None:
    """What rules the node out for a GPU pod, whichever cards are free."""
    node = book.node
    if node.problem:
        return node.problem
    if (wanted := max(ask.cards for ask in request.asks)) > len(node.cards):
        return Refusal(Reason.TOO_FEW_CARDS, str(wanted))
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
    if used.exclusive or (used.slots and (ask.cores >= WHOLE or request.policy.exclusive)):
        return Reason.EXCLUSIVE
    return None


class _Search:
    def __init__(self, book: NodeBook, request: Request, allowance: Allowance) -> None:
        self.book, self.request, self.allowance = book, request, allowance
        self.cards = book.node.cards
        # Init containers go last, so that they can reuse the cards of the others.
        self.asks = sorted(request.asks, key=lambda ask: ask.container.role is Role.INIT)
        self.steps = 0
        self.refusal: Refusal | None = None

    def run(self) -> Allocation | Refusal:
        grants = self._extend(())
        if grants is None:
            assert self.refusal is not None
            return self.refusal
        if self.book.devices + self.request.devices > self.book.node.devices:
            return Refusal(Reason.DEVICES)
        return _in_pod_order(grants)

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
            if self.steps > MOST_STEPS:
                break
        return None

    def _within_quota(self, grants: Allocation) -> bool:
        if self.allowance is UNLIMITED:
            return True
        refusal = self.allowance.refuses_footprint(footprint(_in_pod_order(grants)))
        self.refusal = self.refusal or refusal
        return refusal is None

    def _choices(self, ask: Ask, grants: Allocation) -> Iterator[tuple[int, ...]]:
        used = self._beside(ask, grants)
        reasons = [
            card_refusal(card, usage, ask, self.request)
            for card, usage in zip(self.cards, used, strict=True)
        ]
        passing = [index for index, reason in enumerate(reasons) if reason is None]
        if len(passing) < ask.cards:
            self.refusal = self.refusal or _shortfall(ask, reasons)
            return
        passing.sort(key=lambda i: preference(self.cards[i], used[i], ask, self.request.policy))
        own = [
            tuple(any(share.card == card.uuid for share in grant.shares) for grant in grants)
            for card in self.cards
        ]
        if ask.container.role is Role.INIT:
            passing.sort(key=lambda index: not any(own[index]))
        # Cards that differ only in name lead to the same outcome, so one of them is enough.
        kinds = [
            (card._replace(uuid="", index=0), usage, mine)
            for card, usage, mine in zip(self.cards, used, own, strict=True)
        ]
        yield from _distinct_subsets(passing, ask.cards, kinds)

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


def _shortfall(ask: Ask, reasons: Sequence[Reason | None]) -> Refusal:
    """Blame the furthest card among those that came closest: it has to be cured in any case."""
    failed = sorted((reason for reason in reasons if reason), key=_PROGRESS.__getitem__)
    missing = ask.cards - (len(reasons) - len(failed))
    reason = failed[-missing]
    memory = f"{ask.memory} MiB" if ask.memory else f"{ask.percent}% of its memory"
    detail = {Reason.TOO_SMALL: memory, Reason.MEMORY: memory, Reason.CORES: f"{ask.cores or 1}%"}
    return Refusal(reason, detail.get(reason, ""))
