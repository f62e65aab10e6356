"""What `defrag` reads of the cluster."""

from collections.abc import Callable, Collection, Iterator

from hami_operator.console import surveying
from hami_operator.console.client import Client
from hami_operator.console.defrag.proposing import Turn, turns
from hami_operator.console.moves import MoveFinder, starters
from hami_operator.console.remaking import Remaking
from hami_operator.console.states import is_queued
from hami_operator.console.volumes import Volumes
from hami_operator.formats.publication import Publication
from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.scheduling.fitting import prepared
from hami_operator.scheduling.slices import finish


class Look:
    """The cluster at one moment."""

    def __init__(self, client: Client, published: Publication, note: Callable[[str], None]) -> None:
        self._client, self._defaults, self._volumes = client, published.defaults, Volumes(client)
        self._moves_unasked, self._remaking = published.moves_unasked, Remaking(client, note)
        self._survey = surveying.survey(client, self._defaults, planning=True)
        self.books = self._survey.books

    def waiting(self, namespace: str) -> list[str]:
        """The UIDs of the GPU pods that wait for us. An empty namespace means all."""
        pods = (pod for pod in self.books.pods.values() if namespace in ("", pod.namespace))
        return [pod.uid for pod in pods if is_queued(pod) and pod.ours and not pod.gated]

    def turns(self, uids: Collection[str], settled: Collection[str]) -> Iterator[Turn]:
        if pods := list(filter(None, map(self.books.pods.get, uids))):
            planner = finish(prepared(self.books))
            reach, obstacle = self._volumes.reach, self._remaking.obstacle
            finder = MoveFinder(planner, reach, obstacle, self._moves_unasked)
            yield from turns(self._survey, pods, finder, self._complete, settled)

    def _complete(self, books: Snapshot, pod: Pod) -> Snapshot:
        if pod.group and pod.group not in books.finished:
            whole = surveying.with_members(self._client, self._defaults, books, pod.group)
            books = books._replace(finished=whole.finished)
        for each in starters(books, pod)[0]:
            if each.hosts.unmodelled:
                books = books.with_pod(self._volumes.confine(each))
        return books
