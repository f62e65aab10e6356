"""Whether a pod fits one node, and on which cards.

The search is complete: policies only order the choices, so a pod is refused only when no
assignment of its containers to cards exists (or none was found within `MOST_WORK`).
"""

from collections.abc import Iterable, Iterator
from enum import IntEnum

from hami_operator.model.allocations import Allocation, Grant, footprint
from hami_operator.model.cards import Card
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.parts import parts_of
from hami_operator.model.quotas import Amount
from hami_operator.model.refusals import Refusal
from hami_operator.model.requests import Bond, Request
from hami_operator.placement.accepting import (
    card_refusal,
    free_shares,
    node_refusal,
)
from hami_operator.placement.assigning import Assigner, CardWaste, Outcome
from hami_operator.placement.quota import UNLIMITED, Allowance, is_ample

MOST_WORK = 16_000
"""This is bin packing, and one pod must not stall the rest.

Each step of a search counts as much work as it usually takes microseconds. No clock is read, so
the same question always gets the same answer.
"""


def fit(
    book: NodeBook,
    request: Request,
    allowance: Allowance = UNLIMITED,
    waste: CardWaste | None = None,
) -> Allocation | Refusal:
    """Without `waste`, which the placer knows, `least-waste` takes the fullest cards."""
    return search(book, request, allowance, waste).result


def search(
    book: NodeBook,
    request: Request,
    allowance: Allowance,
    waste: CardWaste | None = None,
    most_work: int = MOST_WORK,
) -> Outcome:
    """`fit`, for a caller that counts the work of many searches."""
    if not request.asks:
        return Outcome(())
    if refusal := node_refusal(book, request):
        return Outcome(refusal)
    work = 0
    if waste and not request.policy.card_order:
        if found := _least_wasteful(book, request, allowance, waste):
            return Outcome(found)
        # This order only gets extra work, so that it cannot lose what the plain order finds.
        preferred = Assigner(book, request, allowance, most_work // 4, waste).first()
        if not isinstance(preferred.result, Refusal):
            return preferred
        work = preferred.work
    plain = Assigner(book, request, allowance, most_work).first()
    return plain._replace(work=work + plain.work)


def alternatives(
    book: NodeBook, request: Request, allowance: Allowance, by_name: bool = False
) -> Iterator[Allocation]:
    """Every allocation of the pod on the node, lazily, beginning with `fit`'s.

    Of those that only swap cards of one kind and state there is just one, unless `by_name`.
    It ends early if the next one is not found within `MOST_WORK`.
    """
    if not request.asks:
        yield ()
    elif not node_refusal(book, request):
        yield from Assigner(book, request, allowance, MOST_WORK, by_name=by_name).allocations()


def fits_by_count(book: NodeBook, request: Request, allowance: Allowance) -> bool | None:
    """Whether the pod fits, or None if only a search can tell."""
    if not request.asks:
        return True
    devices = request.devices
    if node_refusal(book, request) or book.devices + devices > book.node.devices:
        return False
    plenty = True
    for ask in request.asks:
        passing = 0
        for card, used in zip(book.node.cards, book.used, strict=True):
            passing += not card_refusal(card, used, ask, request)
            if passing == devices:
                break
        else:
            if passing < ask.cards:
                return None if passing and any(card.is_cut for card in book.node.cards) else False
            plenty = False
    sure = (
        plenty
        and fuss(book.node.cards) < needs_search_from(request)
        and is_ample(allowance, request, book.node.cards)
    )
    return sure or None


class Fuss(IntEnum):
    """What a node's cards ask of a pod besides memory, cores and slots."""

    NONE = 0
    PLACES = 1
    MORE = 2


def fuss(cards: Iterable[Card]) -> Fuss:
    found = Fuss.NONE
    for card in cards:
        if card.units or card.wiring or (card.sizes and not card.is_cut):
            return Fuss.MORE
        found = Fuss.PLACES if card.sizes else found
    return found


def needs_search_from(request: Request) -> Fuss:
    """With less fuss than this, any cards that take each container alone will take the pod."""
    asks, policy = request.asks, request.policy
    several = any(ask.cards > 1 for ask in asks)
    bound = (policy.numa_bind and several) or (policy.bond is not Bond.NONE and len(asks) > 1)
    if bound or any(ask.shuns for ask in asks):
        return Fuss.NONE
    return Fuss.PLACES if several or len(asks) > 1 else Fuss.MORE


def _least_wasteful(
    book: NodeBook, request: Request, allowance: Allowance, waste: CardWaste
) -> Allocation:
    """The search's first try for the usual pod, at a fraction of its cost. Empty if it fails."""
    ask, *others = request.asks
    if others or request.policy.cards or request.policy.numa_bind:
        return ()
    cards, shares = book.node.cards, []
    for index in sorted(range(len(cards)), key=waste[ask.container].__getitem__)[: ask.cards]:
        card, used = cards[index], book.used[index]
        if card_refusal(card, used, ask, request) or card.wiring:
            return ()
        if ask.cards > 1 and (card.group or card.is_cut):
            return ()
        shares.append(free_shares(card, used, ask)[0])
    allocation = (Grant(ask.container, tuple(shares)),)
    if allowance is not UNLIMITED:
        memory, cores = sum(each.memory for each in shares), sum(each.cores for each in shares)
        parts = parts_of(footprint(allocation), cards) if allowance.rations else ()
        if allowance.refuses(Amount(memory, cores, request.devices), parts):
            return ()
    return allocation if book.devices + request.devices <= book.node.devices else ()
