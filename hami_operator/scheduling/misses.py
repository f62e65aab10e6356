"""The nearest miss may be on a node that kube-scheduler would not offer."""

from collections.abc import Collection

from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import UNSUITABLE, Reason, Refusal
from hami_operator.placement.accepting import cards_of
from hami_operator.placement.hosts import is_selected
from hami_operator.scheduling.choosing import NODES_PER_STEP
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.slices import Search, passing


def card_refusals(
    books: Snapshot, pod: Pod, planner: Planner, nodes: list[str]
) -> Search[set[Refusal]]:
    """Where a waiting pod's cards fit, the room must be another's."""
    found = set[Refusal]()
    for start in range(0, len(nodes), NODES_PER_STEP):
        some = nodes[start : start + NODES_PER_STEP]
        refusals = planner.refusals(books, pod, some)
        found.update(refusals.values(), [Refusal(Reason.KEPT)] * (len(refusals) < len(some)))
        yield
    return found


def beyond_hosts(
    books: Snapshot, pod: Pod, planner: Planner, hosts: Collection[str], miss: Refusal
) -> Search[Refusal]:
    """`miss` is the nearest on `hosts`. It must not blame a request that other nodes would suit."""
    if miss.reason not in UNSUITABLE:
        return miss
    offered = set(hosts)

    def is_ruled_out(name: str) -> bool:
        node = books.nodes[name].node
        has_cards = cards_of(node, pod.vendor) > 0
        return has_cards and name not in offered and is_selected(node, pod.hosts)

    others = yield from passing(is_ruled_out, books.nodes)
    found = yield from card_refusals(books, pod, planner, others)
    suited = any(each.reason not in UNSUITABLE for each in found)
    return Refusal(Reason.HOSTS_RULED_OUT) if suited else miss
