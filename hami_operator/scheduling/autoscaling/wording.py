"""The placeholder for some pods, in terms that both autoscalers accept."""

from collections.abc import Collection, Iterable, Sequence

from hami_operator.model.hosts import Alternatives, Hosts, Reach
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.nodes import Node
from hami_operator.model.placeholders import HOSTNAME, INSTANCE_TYPE, Placeholder
from hami_operator.model.pods import Pod
from hami_operator.model.requests import Request
from hami_operator.model.selectors import NODE_NAME, Requirement, Toleration, selects

MOST_WORDS = 512
"""Keys and values of one pod's node affinity. They are a tenant's, and we store them again."""
MOST_ENTRIES = 64
"""Of one pod's tolerations, of its rules between pods, and of its other resources."""
_BY_NAME = (HOSTNAME, NODE_NAME)


def within(pod: Pod, reach: Reach) -> Hosts | None:
    """Its hosts, with its volumes as node affinity. None if it says too much to pass on."""
    hosts, alternatives = pod.hosts, pod.hosts.alternatives
    rules = len(hosts.apart) + len(hosts.near) + len(hosts.spreads)
    if max(len(hosts.tolerations), rules, len(pod.request.others)) > MOST_ENTRIES:
        return None
    for options in (((),), *reach):
        if _words(alternatives) * len(options) + _words(options) * len(alternatives) > MOST_WORDS:
            return None
        alternatives = tuple(one + other for one in alternatives for other in options)
    return hosts._replace(alternatives=alternatives, unmodelled=())


def _words(alternatives: Alternatives) -> int:
    return sum(1 + len(each.values) for wanted in alternatives for each in wanted)


def for_new_nodes(hosts: Hosts) -> Hosts:
    """Nobody knows a new node's name, and Karpenter ignores a pod that speaks of names."""
    alternatives = tuple(
        tuple(each for each in wanted if each.key not in _BY_NAME)
        for wanted in hosts.alternatives
        if all(each.operator in ("NotIn", "Exists") for each in wanted if each.key in _BY_NAME)
    )
    return hosts._replace(alternatives=alternatives)


def placeholder(book: NodeBook, pods: Sequence[Pod], shunned: Collection[str]) -> Placeholder:
    """For the pods on an imagined node, which are `for_new_nodes`. `shunned` are instance types."""
    node, (first, *others) = book.node, list(dict.fromkeys(pod.hosts for pod in pods))
    extra: list[Requirement] = []
    for hosts in others:
        # A node that comes suits the first pod in any case, and the others are then packed anew.
        if _words((more := tuple(dict.fromkeys((*extra, *_met(hosts, node)))),)) <= MOST_WORDS:
            extra = list(more)
    for key in sorted({key for hosts in (first, *others) for key in _domains(hosts)}):
        if key in node.labels and key not in _BY_NAME and node.created:
            extra.append(Requirement(key, "In", (node.labels[key],)))
    # Each alternative would have to repeat all of `extra`.
    options = (_met(first, node),) if extra else first.alternatives
    if shunned:
        extra.append(Requirement(INSTANCE_TYPE, "NotIn", tuple(sorted(shunned))))
    alternatives = tuple(tuple(dict.fromkeys((*wanted, *extra))) for wanted in options)
    tolerations = first.tolerations
    if any(hosts.tolerations != tolerations for hosts in others):
        tolerations = tuple(Toleration(*taint) for taint in node.taints)
    cards = book.devices if node.foreign else sum(bool(used.slots) for used in book.used)
    amounts = book.cpu, book.ram, tuple(sorted(book.others.items()))
    return Placeholder(cards, *amounts, Hosts(alternatives, tolerations))


def _met(hosts: Hosts, node: Node) -> tuple[Requirement, ...]:
    return next(wanted for wanted in hosts.alternatives if selects(wanted, node.labels))


def as_pod(placeholder: Placeholder) -> Pod:
    """Without its cards, for our model of kube-scheduler's filters."""
    request = Request(cpu=placeholder.cpu, ram=placeholder.ram, others=placeholder.others)
    return Pod("", "", "", request, hosts=placeholder.hosts)


def _domains(hosts: Hosts) -> Iterable[str]:
    """The node labels by which its rules between pods are met on this node and not on any."""
    return (each.key for each in (*hosts.apart, *hosts.near, *(s.peers for s in hosts.spreads)))
