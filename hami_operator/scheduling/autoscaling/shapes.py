"""The sorts of GPU node, which are all that we know of the nodes that an autoscaler may add."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from immutables import Map

from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.nodes import Node
from hami_operator.model.placeholders import HOSTNAME, INSTANCE_TYPE, Shape
from hami_operator.model.requests import Request
from hami_operator.model.selectors import NODE_NAME, Taint
from hami_operator.scheduling.slices import Search, mapped

MOST_SHAPES = 64
_CAPACITY_TYPES = (
    *("capacity-type", "capacityType", "gke-spot", "gke-preemptible", "scalesetpriority"),
    *("node.kubernetes.io/lifecycle", "node-lifecycle"),
)
"""One pool can have both spot and on-demand nodes."""
_TELLING = (INSTANCE_TYPE, *_CAPACITY_TYPES, "zone", "pool", "group")
"""Every provider names its pools in a label with one of the last two words."""
_AT_THE_START = (
    *("not-ready", "uninitialized", "network-unavailable", "karpenter.sh/unregistered"),
    *("startup-taint.", "ignore-taint.", "readiness.k8s.io/"),
)
_LATER = ("node.kubernetes.io/", "karpenter.sh/", "status-taint.", "ToBeDeletedByClusterAutoscaler")
"""Parts of the keys of taints that a node has only for a while."""


def survey(books: Snapshot, known: Iterable[Shape]) -> Search[list[Shape]]:
    """Those of the present nodes and the known ones together, the last to arrive first."""
    sorts: dict[Hashable, list[NodeBook]] = {}

    def file(book: NodeBook) -> None:
        if (book.node.cards or book.node.foreign) and book.node.vendors == ("",):
            sorts.setdefault(_sort(book.node), []).append(book)

    yield from mapped(file, books.nodes.values())
    # A foreign node may be given to our agent at any time, so it counts only while it is there.
    shapes = {_sort(each.node): each for each in known if not each.node.foreign}
    for sort, alike in sorts.items():
        yield
        alike.sort(key=lambda book: (book.node.created, book.node.name))
        # The very newest may not have its DaemonSets' pods yet, and one that is leaving loses them.
        fresh = [_emptied(book) for book in alike[-2:]]
        first = alike[0].node.created
        if old := shapes.get(sort):
            first = min(first, old.first)
            newest = alike[-1].node
            leaving = _without(newest.taints, _LATER) != newest.taints
            if old.node.created > newest.created or (
                old.node.created == newest.created and leaving
            ):
                fresh.append(old.node)
        cpu, ram = min(each.cpu for each in fresh), min(each.ram for each in fresh)
        shapes[sort] = Shape(replace(fresh[-1], cpu=cpu, ram=ram), first)
    ranked = sorted(shapes.values(), key=lambda each: (each.node.created, each.type), reverse=True)
    return ranked[:MOST_SHAPES]


def _sort(node: Node) -> Hashable:
    labels = frozenset(
        item for item in node.labels.items() if any(word in item[0] for word in _TELLING)
    )
    cards = tuple((card.model, card.memory, card.slots) for card in node.cards)
    return labels, frozenset(_without(node.taints, _AT_THE_START + _LATER)), cards, node.foreign


def _emptied(book: NodeBook) -> Node:
    node = book.node
    daemons = NodeBook.of(node, (each for each in book.charges.values() if each.pod.daemon))
    cards = tuple(
        card._replace(uuid=f"card-{card.index}", healthy=True, cordoned=False)
        for card in node.cards
    )
    return Node(
        name="",
        cards=cards,
        devices=sum(card.slots for card in cards) or node.devices,
        cpu=max(0, node.cpu - daemons.cpu),
        ram=max(0, node.ram - daemons.ram),
        problem=node.problem if node.foreign else None,
        foreign=node.foreign,
        labels=Map(item for item in node.labels.items() if item[0] not in (HOSTNAME, NODE_NAME)),
        taints=_without(node.taints, _AT_THE_START + _LATER),
        pods=max(0, node.pods - daemons.pods),
        others=Map({key: n - daemons.others.get(key, 0) for key, n in node.others.items()}),
        created=node.created,
    )


def _without(taints: Sequence[Taint], words: Sequence[str]) -> tuple[Taint, ...]:
    return tuple(each for each in taints if not any(word in each.key for word in words))


def once_started(node: Node) -> Node:
    return replace(node, taints=_without(node.taints, _AT_THE_START))


def named(node: Node, name: str) -> Node:
    return replace(node, name=name, labels=node.labels.update({HOSTNAME: name, NODE_NAME: name}))


def made_for(request: Request) -> Node:
    """Stands in for a shape that we have never seen. On it a request takes little of any quota."""
    by_percent = not all(ask.memory for ask in request.asks)
    memory = max(4096 if by_percent else 2**18, *(ask.memory for ask in request.asks))
    model = next(iter(request.selector.models), "unknown").strip("=*")
    cards = tuple(Card(f"card-{n}", n, model, memory) for n in range(request.devices))
    return Node(
        "", cards, request.devices, request.cpu, request.ram, others=Map(request.others), pods=1
    )
