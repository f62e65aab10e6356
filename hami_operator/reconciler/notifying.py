"""Events that tell a waiting pod whether a node has been asked for it."""

import asyncio
from collections.abc import Iterator, Sequence
from itertools import islice

from hami_operator.cluster.events import post_event
from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.reconciler.term import Term
from hami_operator.scheduling.autoscaling.ordering import Order, Orders
from hami_operator.scheduling.autoscaling.packing import Cause
from hami_operator.scheduling.autoscaling.wording import MOST_ENTRIES, MOST_WORDS

EVENTS_PER_PASS = 10

_CAUSES = {
    Cause.NO_SHAPE: "no GPU node that it selects would hold it even when empty; ask for less, "
    "or select a pool with larger nodes by its label",
    Cause.VOLUMES: "its volumes are missing, or do not say which new nodes they allow",
    Cause.TOO_LONG: f"its node affinity has over {MOST_WORDS} keys and values, or it has over "
    f"{MOST_ENTRIES} tolerations, rules between pods or kinds of resource; remove some",
}


class Notifier:
    def __init__(self, term: Term) -> None:
        self._term = term
        self._told: dict[str, str] = {}
        """The reason of each pod's last Event, by UID."""

    async def tell(
        self, books: Snapshot, orders: Orders, shown: Sequence[Order], autoscaler: str
    ) -> bool:
        """Returns whether more pods have yet to be told."""
        self._told = {uid: reason for uid, reason in self._told.items() if uid in books.pods}
        events = _events(orders, shown, autoscaler)
        news = (each for each in events if self._told.get(each[0].uid) != each[1])
        due = list(islice(news, EVENTS_PER_PASS))
        self._told |= {pod.uid: reason for pod, reason, *_ in due}
        await asyncio.gather(*(post_event(self._term.api, *each) for each in due))
        return len(due) == EVENTS_PER_PASS


def _events(
    orders: Orders, shown: Sequence[Order], autoscaler: str
) -> Iterator[tuple[Pod, str, str, str]]:
    for pod in (pod for order in shown for pod in order.pods):
        yield pod, "NodeRequested", f"Asked {autoscaler} for a GPU node for it", "Normal"
    for node, pods in orders.starting.items():
        message = f"Node {node} has come, and its cards are not ready yet"
        yield from ((pod, "NodeStarting", message, "Normal") for pod in pods)
    for pod, cause in orders.unserved:
        yield pod, "NoNodeRequested", f"No node is asked for it: {_CAUSES[cause]}", "Warning"
