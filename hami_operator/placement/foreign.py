"""Foreign nodes, which are under the vendor's own plugin. We only count their devices.

Our kube-scheduler leaves that count to us, so a pod that asks for whole cards depends on this to
run there. It gets no allocation, so a quota counts its cards and not their memory or cores.
"""

from collections.abc import Iterable, Iterator

from hami_operator.model.books import Snapshot
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.nodes import Node
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Amount
from hami_operator.model.refusals import Refusal
from hami_operator.model.requests import Request
from hami_operator.placement.accepting import cards_of
from hami_operator.placement.hosts import admits, is_selected
from hami_operator.placement.quota import UNLIMITED, Allowance, allowance


def takes_whole(book: NodeBook, request: Request) -> bool:
    return book.node.foreign and request.plain and request.vendor in book.node.vendors


def copies(book: NodeBook, request: Request) -> int:
    free = book.node.devices - book.devices
    return max(0, free // request.devices) if takes_whole(book, request) else 0


def over_quota(request: Request, left: Allowance) -> Refusal | None:
    return left.refuses(Amount(cards=request.devices))


def fitting(
    books: Snapshot, request: Request, nodes: Iterable[str], left: Allowance = UNLIMITED
) -> list[str]:
    """The fullest first, which keeps whole nodes free for large pods."""
    if not (request.plain and books.foreign_nodes) or over_quota(request, left):
        return []
    found = (books.book(name) for name in nodes if name in books.foreign_nodes)
    roomy = [(b.node.devices - b.devices, b.node.name) for b in found if copies(b, request)]
    return [name for _, name in sorted(roomy)]


def is_meant_for_them(books: Snapshot, pod: Pod) -> bool:
    """Whether a new pod can run on foreign nodes alone, and so needs nothing of us."""
    if not pod.request.plain or pod.group:
        return False
    if not pod.vendor and allowance(books, pod).cards_quota:
        return False  # Neither the default scheduler nor a kubelet would wait for that quota.
    if pod.node:
        node = books.book(pod.node).node
        return not cards_of(node, pod.vendor) if pod.vendor else node.foreign
    vendor = pod.vendor
    ours: Iterable[NodeBook] = (b for b in books.nodes.values() if cards_of(b.node, vendor))
    if vendor:
        ours = list(ours)
        # A taint, such as a cordon, may be gone by the time that the pod is placed.
        selected = any(is_selected(book.node, pod.hosts) for book in ours)
        if not selected or are_served_without_us(ours, vendor):
            return True
    wanted = any(admits(node, pod) for node in _theirs(books, vendor))
    return wanted and not any(admits(book.node, pod) for book in ours)


def _theirs(books: Snapshot, vendor: str) -> Iterator[Node]:
    nodes = (books.nodes[name].node for name in books.foreign_nodes)
    return (node for node in nodes if vendor in node.vendors)


def are_served_without_us(nodes: list[NodeBook], vendor: str) -> bool:
    """Where nothing on the nodes says whose they are, the pods that run there do."""
    pods = (charge.pod for book in nodes for charge in book.charges.values())
    return (
        all(book.node.unclaimed for book in nodes)
        and any(book.unaccounted_of(vendor) for book in nodes)
        and not any(pod.vendor == vendor and pod.ours for pod in pods)
    )


def misrouted(books: Snapshot) -> list[Pod]:
    """Unbound GPU pods that name another scheduler, but for those that need nothing of us."""
    known: dict[object, bool] = {}

    def needs_nothing(pod: Pod) -> bool:
        if (key := (pod.hosts, pod.vendor)) not in known:
            theirs = any(admits(node, pod) for node in _theirs(books, pod.vendor))
            known[key] = theirs or bool(pod.vendor and is_meant_for_them(books, pod))
        return known[key]

    return [pod for pod in books.strays.values() if not (pod.request.plain and needs_nothing(pod))]
