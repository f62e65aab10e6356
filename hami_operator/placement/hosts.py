"""A forecast of kube-scheduler's own filters, for nodes that it has not offered.

It only decides whom to wake and where to point them: kube-scheduler has the last word. So it may
say yes wrongly (it knows nothing of volumes, ports or other pods' affinity), and never no.
"""

from hami_operator.model.books import NodeBook
from hami_operator.model.nodes import Node
from hami_operator.model.pods import Pod
from hami_operator.model.requests import Request
from hami_operator.model.selectors import selects


def could_host(book: NodeBook, pod: Pod) -> bool:
    return has_host_room(book, pod.request) and admits(book.node, pod)


def has_host_room(book: NodeBook, request: Request) -> bool:
    return (not request.cpu or book.cpu + request.cpu <= book.node.cpu) and (
        not request.ram or book.ram + request.ram <= book.node.ram
    )


def admits(node: Node, pod: Pod) -> bool:
    """By taints, node selector and required node affinity."""
    alternatives, tolerations = pod.hosts
    return any(selects(terms, node.labels) for terms in alternatives) and all(
        any(toleration.tolerates(taint) for toleration in tolerations) for taint in node.taints
    )
