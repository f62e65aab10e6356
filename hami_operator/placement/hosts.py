"""Our model of kube-scheduler's filters, as far as one node's own state decides them.

kube-scheduler says only which nodes pass today. A plan changes that, so it needs a model.
`neighbours` has the rules between pods.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge
from hami_operator.model.hosts import Hosts
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.nodes import Node
from hami_operator.model.pods import Pod
from hami_operator.model.selectors import Taint, selects


class Shortfall(NamedTuple):
    """Something that a pod lacks on a node, and what each other pod's leaving would give of it."""

    what: str
    amount: float
    relief: Callable[[Charge], float]
    local: bool = True
    """Only a change on that node can cure it."""


def admits(node: Node, pod: Pod) -> bool:
    """By taints, node selector and required node affinity."""
    return is_selected(node, pod.hosts) and not untolerated(node.taints, pod.hosts)


def is_selected(node: Node, hosts: Hosts) -> bool:
    return any(selects(wanted, node.labels) for wanted in hosts.alternatives)


def untolerated(taints: tuple[Taint, ...], hosts: Hosts) -> list[Taint]:
    return [t for t in taints if not any(each.tolerates(t) for each in hosts.tolerations)]


def by_soft_taints(books: Snapshot, pod: Pod, nodes: Iterable[str]) -> list[list[str]]:
    """The nodes in tiers. Those with the fewest PreferNoSchedule taints against it come first."""
    if not books.soft_taints:
        return [list(nodes)]
    tiers: dict[int, list[str]] = {}
    for name in nodes:
        taints = books.soft_taints.get(name)
        tiers.setdefault(len(untolerated(taints, pod.hosts)) if taints else 0, []).append(name)
    return [tiers[count] for count in sorted(tiers)]


def counted(book: NodeBook, pod: Pod) -> Iterator[tuple[str, float, float]]:
    """Each resource that kube-scheduler counts: its name, the pod's need, and what is free."""
    node, request = book.node, pod.request
    yield "pods", 1, node.pods - book.pods
    if request.cpu:
        yield "cpu", request.cpu, node.cpu - book.cpu
    if request.ram:
        yield "memory", request.ram, node.ram - book.ram
    for name, amount in request.others:
        yield name, amount, node.others.get(name, 0) - book.others.get(name, 0)


def shortfalls(book: NodeBook, pod: Pod) -> Iterator[Shortfall]:
    here = book.node.name
    for name, need, free in counted(book, pod):
        if need > free:
            yield Shortfall(name, need - free, _taken(name, here))
    if ports := pod.hosts.ports:

        def clashes(charge: Charge) -> bool:
            theirs = charge.pod.hosts.ports
            return charge.node == here and any(a.clashes(b) for a in theirs for b in ports)

        if holders := sum(map(clashes, book.charges.values())):
            yield Shortfall("ports", holders, clashes)


def has_host_room(book: NodeBook, pod: Pod) -> bool:
    return next(shortfalls(book, pod), None) is None


def _taken(resource: str, node: str) -> Callable[[Charge], float]:
    def amount(charge: Charge) -> float:
        request = charge.pod.request
        own = {"pods": 1, "cpu": request.cpu, "memory": request.ram, **dict(request.others)}
        return own.get(resource, 0) if charge.node == node else 0

    return amount
