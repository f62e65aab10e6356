"""Upper bounds on how many pods some nodes can take. They spare us hopeless searches."""

from collections.abc import Collection, Mapping, Sequence

from hami_operator.model.books import Snapshot
from hami_operator.model.cards import IDLE, Card, Usage
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.pods import Pod
from hami_operator.model.requests import Ask, Request
from hami_operator.placement import hosts
from hami_operator.placement.accepting import card_refusal
from hami_operator.placement.cutting import how_many
from hami_operator.placement.neighbours import is_among
from hami_operator.placement.quota import least_amount
from hami_operator.scheduling.kinds import Kind
from hami_operator.scheduling.slices import Search, mapped


def copies(book: NodeBook, pod: Pod) -> int:
    """On a node that takes at least one."""
    request = pod.request
    limits = [free // need for _, need, free in hosts.counted(book, pod)]
    for ask in () if book.node.foreign else request.asks:
        cards = zip(book.node.cards, book.used, strict=True)
        limits.append(sum(_shares(card, used, ask, request) for card, used in cards) // ask.cards)
    if request.asks:
        limits.append((book.node.devices - book.devices) // request.devices)
    return 1 if pod.hosts.ports else int(min(limits))


def _shares(card: Card, used: Usage, ask: Ask, request: Request) -> int:
    if card_refusal(card, used, ask, request):
        return 0
    if request.wants_alone(ask):
        return 1
    if card.is_cut:
        return how_many(card, used, ask)
    most = min(card.slots - used.slots, (card.memory - used.memory) // ask.memory_on(card))
    return min(most, (card.cores - used.cores) // ask.cores) if ask.cores else most


def total(books: Snapshot, pod: Pod, room: Mapping[str, int]) -> int:
    """From each node's `copies`. Pods that repel their own kind go one to a domain."""
    most = sum(room.values())
    for key in {peers.key for peers in pod.hosts.apart if is_among(pod, peers, books)}:
        domains = {name: books.book(name).node.labels.get(key) for name in room}
        outside = sum(room[name] for name, domain in domains.items() if domain is None)
        most = min(most, outside + len(set(domains.values()) - {None}))
    return most


def is_enough(
    books: Snapshot, kinds: Sequence[Kind], needed: int, nodes: Collection[str]
) -> Search[bool]:
    """Whether the nodes' free CPU, GPU memory and cores add up to what the smallest pods need."""
    if any(name in books.foreign_nodes for name in nodes):
        return True
    sizes: dict[object, Card] = {}

    def free(name: str) -> tuple[int, int, int]:
        book, used = books.book(name), IDLE
        for card, usage in zip(book.node.cards, book.used, strict=True):
            sizes[card.vendor, card.model, card.memory, card.sizes] = card
            used = used.plus(
                Usage(max(0, card.memory - usage.memory), max(0, card.cores - usage.cores))
            )
        return max(0, book.node.cpu - book.cpu), used.memory, used.cores

    supply = yield from mapped(free, nodes)
    demand = [
        (kind.pod.request.cpu, *least_amount(kind.pod.request, sizes.values())[:2])
        for kind in kinds
        for _ in kind.pods
    ]
    return all(
        sum(sorted(each[side] for each in demand)[:needed]) <= sum(each[side] for each in supply)
        for side in range(3)
    )
