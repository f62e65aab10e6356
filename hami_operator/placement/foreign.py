"""Foreign nodes, which are under the vendor's own plugin. We only count their devices.

Our kube-scheduler leaves that count to us, so a pod that asks for whole cards depends on this to
run there. It gets no allocation, so a quota counts its cards and not their memory or cores.
"""

from collections.abc import Iterable

from hami_operator.model.books import Snapshot
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Amount
from hami_operator.model.refusals import Refusal
from hami_operator.model.requests import Request
from hami_operator.placement.hosts import admits
from hami_operator.placement.quota import UNLIMITED, Allowance, allowance


def takes_whole(book: NodeBook, request: Request) -> bool:
    return book.node.foreign and request.plain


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
    if allowance(books, pod).cards_quota:
        return False  # Neither the default scheduler nor a kubelet would wait for that quota.
    if pod.node:
        return pod.node in books.foreign_nodes
    theirs = (books.nodes[name].node for name in books.foreign_nodes)
    ours = (book.node for book in books.nodes.values() if book.node.cards)
    return any(admits(node, pod) for node in theirs) and not any(admits(n, pod) for n in ours)


def misrouted(books: Snapshot) -> list[Pod]:
    """Unbound GPU pods that name another scheduler, but for those that need nothing of us."""
    theirs = [books.nodes[name].node for name in books.foreign_nodes]
    known: dict[object, bool] = {}
    for pod in books.strays.values():
        if pod.request.plain and pod.hosts not in known:
            known[pod.hosts] = any(admits(node, pod) for node in theirs)
    return [pod for pod in books.strays.values() if not (pod.request.plain and known[pod.hosts])]
