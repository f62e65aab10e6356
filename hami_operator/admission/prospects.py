"""A quick guess at whether a new pod finds room, once the untried pods before it have theirs."""

from collections.abc import Iterable, Mapping
from itertools import islice

from hami_operator.model.books import Snapshot
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Amount
from hami_operator.placement import foreign, hosts
from hami_operator.placement.accepting import node_refusal
from hami_operator.placement.quota import UNLIMITED, allowance, least_amount
from hami_operator.placement.rations import hopeless, least_parts
from hami_operator.scheduling.capacity import copies

SAMPLE, MOST_SEEN = 32, 256
"""So many nodes with GPUs are looked at, among at most so many."""
FLUKES = 2
"""So few nodes with room say nothing about the rest of the cluster."""


def is_promising(books: Snapshot, pod: Pod, unseen: Mapping[str, int]) -> bool:
    """`unseen` adds to `books.untried`. The other pods are taken to be like this one."""
    ahead = [*books.untried.items(), *unseen.items()]
    root, cards = books.tree.path(pod.namespace)[:1], pod.request.devices

    def pods(counts: Iterable[int]) -> int:
        return sum(counts) // cards + 1

    if (left := allowance(books, pod)) is not UNLIMITED:
        own = pods(count for name, count in ahead if name == pod.namespace)
        if left.refuses(Amount(*(own * n for n in least_amount(pod.request, books.tree.cards)))):
            return False
        related = pods(count for name, count in ahead if books.tree.path(name)[:1] == root)
        if hopeless(left.rations, least_parts(pod.request, books.tree.cards), related):
            return False
    needed = pods(count for _, count in ahead)
    return _has_room(books, pod, max(needed, pod.group.minimum if pod.group else 0))


def _has_room(books: Snapshot, pod: Pod, needed: int) -> bool:
    sample, seen = [], 0
    # The map's order follows hashes, so its first entries are a fair sample.
    for book in islice(books.nodes.values(), MOST_SEEN):
        seen += 1
        sample += [book] * bool(book.node.cards or book.node.foreign)
        if len(sample) == SAMPLE:
            break
    found = hits = 0
    for count in filter(None, (_copies(book, pod) for book in sample)):
        found, hits = found + count, hits + 1
        elsewhere = found * (len(books.nodes) / seen - 1) * max(0, 1 - FLUKES / hits)
        if found + elsewhere >= needed:
            return True
    return False


def _copies(book: NodeBook, pod: Pod) -> int:
    if book.node.foreign:
        closed = not foreign.copies(book, pod.request)
    else:
        closed = bool(node_refusal(book, pod.request))
    if closed or not (hosts.admits(book.node, pod) and hosts.has_host_room(book, pod)):
        return 0
    return max(0, copies(book, pod))
