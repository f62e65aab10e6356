"""What the books show that a Binding must wait for, whatever the node's locks say."""

from collections.abc import Iterator

from hami_operator.model.books import FOR_GOOD, Snapshot
from hami_operator.model.charges import Stage
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.pods import Pod
from hami_operator.vendors import Vendor, Vendors
from hami_operator.vendors.seam import MUTEX


def needs_hand_over(book: NodeBook, pod: Pod) -> bool:
    node = book.node
    return bool(pod.request.asks) and not ((node.lock_free and not pod.vendor) or node.foreign)


def lane(vendor: Vendor) -> str:
    """On one node, the pods of one lane are handed over one at a time."""
    return vendor.lock or vendor.word


def unserved(book: NodeBook, wanted: str, vendors: Vendors) -> Iterator[Pod]:
    """The pods of a lane that are between their Binding and their last Allocate call."""
    for charge in book.charges.values():
        pod = charge.pod
        # The watch may not have shown our last Binding yet.
        under_way = pod.awaits_plugin or charge.stage is Stage.SENT
        if under_way and needs_hand_over(book, pod) and lane(vendors[pod.vendor]) == wanted:
            yield pod


def in_the_way(book: NodeBook, pod: Pod, vendors: Vendors) -> str:
    """An unserved pod that no lock stands for, in words. Empty if there is none."""
    if not pod.vendor and book.node.vendors == ("",):
        return ""
    for other in unserved(book, lane(vendors[pod.vendor]), vendors):
        vendor = vendors[other.vendor]
        # Only the mutex names its pod, and Biren's plugin reports success after one container.
        ends_early = vendor.empties_allocated and len(other.request.asks) > 1
        if other.uid != pod.uid and (vendor.lock != MUTEX or ends_early):
            return f"pod {other.key}"
    return ""


def is_cut(book: NodeBook, pod: Pod) -> bool:
    """Whether HAMi's plugin makes MIG instances for the pod.

    It writes them back only at the version of the pod that it has read, and otherwise fails it.
    """
    cards = {card.uuid for card in book.node.cards if card.sizes and not card.vendor}
    if not cards or book.node.lock_free or not (charge := book.charges.get(pod.uid)):
        return False
    return any(card in cards for card, _ in charge.footprint)


def ending(books: Snapshot, book: NodeBook) -> str:
    """Before it makes an instance it destroys those of such pods, and fails if one is in use."""
    for charge in book.charges.values():
        # The watch shows our own evictions only after a while.
        leaves = charge.pod.terminating or books.departure(charge) == FOR_GOOD
        if leaves and charge.pod.node and is_cut(book, charge.pod):
            return f"terminating pod {charge.pod.key}"
    return ""


def would_fail_another(book: NodeBook, victim: Pod, vendors: Vendors) -> bool:
    """Whether the plugin has yet to make another pod's instances, and the victim has one."""
    others = (pod for pod in unserved(book, MUTEX, vendors) if pod.uid != victim.uid)
    return is_cut(book, victim) and any(is_cut(book, pod) for pod in others)
