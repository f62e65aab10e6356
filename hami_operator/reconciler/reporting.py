"""Events for pods that are in a state which we cannot mend."""

from collections.abc import Iterator

from immutables import Map

from hami_operator.cluster.events import post_event
from hami_operator.model.books import Snapshot
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.pods import Pod
from hami_operator.placement.foreign import misrouted
from hami_operator.reconciler.term import Term

_Finding = tuple[Pod, str, str]


class Reporter:
    def __init__(self, term: Term) -> None:
        self._term = term
        self._nodes: Map[str, NodeBook] = Map()
        self._said: dict[str, set[str]] = {}

    async def tick(self) -> None:
        books = self._term.parts.cache.snapshot()
        self._said = {uid: said for uid, said in self._said.items() if uid in books.pods}
        for pod, reason, message in self._findings(books):
            said = self._said.setdefault(pod.uid, set())
            if message not in said:
                said.add(message)
                self._term.spawn(post_event(self._term.api, pod, reason, message))
        self._nodes = books.nodes

    def _findings(self, books: Snapshot) -> Iterator[_Finding]:
        for name, book in () if books.nodes is self._nodes else books.nodes.items():
            if book is self._nodes.get(name):
                continue
            for charge, card in book.lost_cards():
                message = f"Node {name} no longer has card {card}; delete the pod to move it"
                yield charge.pod, "CardLost", message
            for uid in book.unaccounted if book.node.cards else ():
                pod = book.charges[uid].pod
                message = f"Node {name} takes no GPU pods until this one ends: {pod.problem}"
                yield pod, "AllocationUnreadable", message
        scheduler = self._term.parts.settings.scheduler_name
        for pod in misrouted(books):
            message = f"Only {scheduler} gives out cards; recreate the pod with that schedulerName"
            yield pod, "WrongScheduler", message
