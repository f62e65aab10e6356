"""Whether cards that were chosen earlier will still do."""

from hami_operator.model.allocations import shares_on
from hami_operator.model.cards import IDLE
from hami_operator.model.charges import Charge
from hami_operator.model.marks import every
from hami_operator.model.nodebooks import NodeBook
from hami_operator.placement.accepting import card_refusal, hindrance
from hami_operator.placement.foreign import takes_whole


def is_sound(book: NodeBook, charge: Charge) -> bool:
    """The book includes the charge."""
    node, request = book.node, charge.pod.request
    if not request.asks:
        return True
    if takes_whole(book, request) or not charge.allocation:
        return takes_whole(book, request) and not charge.allocation and book.devices <= node.devices
    if node.problem or hindrance(book) or book.devices > node.devices:
        return False
    cards = {card.uuid: (card, used) for card, used in zip(node.cards, book.used, strict=True)}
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
                or (used.exclusive and used.slots > 1 and not ridden)
            ):
                return False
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
