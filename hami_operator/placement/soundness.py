"""Whether cards that were chosen earlier will still do."""

from collections.abc import Sequence

from hami_operator.model.allocations import Allocation, Share, shares_on
from hami_operator.model.cards import IDLE
from hami_operator.model.charges import Charge
from hami_operator.model.marks import every
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.requests import Ask, Role
from hami_operator.placement.accepting import card_refusal, hindrance
from hami_operator.placement.foreign import takes_whole


def is_sound(book: NodeBook, charge: Charge) -> bool:
    """The book includes the charge."""
    node, request = book.node, charge.pod.request
    if not request.asks:
        return True
    if takes_whole(book, request) or not charge.allocation:
        return takes_whole(book, request) and not charge.allocation and book.devices <= node.devices
    if node.problem or hindrance(book, request.vendor) or book.devices > node.devices:
        return False
    cards = {card.uuid: (card, used) for card, used in zip(node.cards, book.used, strict=True)}
    if len(request.asks) > 1 and not _are_apart(request.asks, charge.allocation):
        return False
    own = dict(charge.footprint)
    for ask, grant in zip(request.asks, charge.allocation, strict=True):
        for share in grant.shares:
            if share.card not in cards or len(grant.shares) != ask.cards:
                return False
            card, used = cards[share.card]
            ridden = (ask.rides or used.marks & ask.avoids) and used.cores >= card.cores
            if (
                card_refusal(card, IDLE, ask, request)
                or share not in shares_on(card, ask)
                or (used.marks - own[share.card].marks) & (ask.shuns | every(share.place))
                or card.lacks(used.memory, used.cores, used.slots)
                or (used.exclusive and used.slots > own[share.card].slots and not ridden)
            ):
                return False
    return True


def _are_apart(asks: Sequence[Ask], allocation: Allocation) -> bool:
    """An heir's containers may differ from those for which its berth was chosen."""
    running: list[Share] = []
    for ask, (_, shares) in zip(asks, allocation, strict=True):
        placed = [share for share in shares if share.place]
        if any(share in running for share in placed):
            return False
        running += placed if ask.container.role is not Role.INIT else ()
    return True


def in_card_order(book: NodeBook, charge: Charge) -> Charge:
    """A container's limits are matched to its cards by position, which matters if they differ."""
    if all(len({share.memory for share in grant.shares}) < 2 for grant in charge.allocation):
        return charge
    order = {card.uuid: card.index for card in book.node.cards}
    grants = (
        grant._replace(shares=tuple(sorted(grant.shares, key=lambda share: order[share.card])))
        for grant in charge.allocation
    )
    return Charge.of(charge.pod, charge.node, tuple(grants), charge.stage)
