"""The pods by which a placeholder's anti-affinity knows a node that is in use."""

from collections.abc import Iterator

from hami_operator.model.charges import Stage
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.placeholders import OCCUPANT
from hami_operator.model.pods import Pod

PER_NODE = 2
"""With only one, the node would seem new for a moment whenever that pod ends."""
EXPENDABLE_BELOW = -10
"""By default, the cluster autoscaler does not see a pod of a lower priority."""


def _occupants(book: NodeBook) -> Iterator[Pod]:
    """The cluster autoscaler copies a DaemonSet's pods into its template, labels and all."""
    users = (each.pod for each in book.charges.values() if each.footprint or each.pod.request.asks)
    return (pod for pod in users if not pod.daemon)


def is_idle(book: NodeBook) -> bool:
    """No pod uses its cards, but for those that a new node would have too."""
    return not any(_occupants(book))


def is_labelled(book: NodeBook) -> bool:
    """Any pod can have the label, as when its manifest is a copy of another's."""
    return any(OCCUPANT in each.pod.labels for each in book.charges.values())


def unlabelled(book: NodeBook) -> list[Pod]:
    """Those that need the label, of the pods that are likely to stay longest."""
    bound = (pod for pod in _occupants(book) if book.charges[pod.uid].stage is Stage.BOUND)
    staying = [pod for pod in bound if not pod.terminating]
    staying.sort(key=lambda pod: (OCCUPANT not in pod.labels, not pod.lasting, pod.created))
    staying.sort(key=lambda pod: pod.priority < EXPENDABLE_BELOW)
    return [pod for pod in staying[:PER_NODE] if OCCUPANT not in pod.labels]
