"""GpuQueues as they are written."""

from typing import NamedTuple

from hami_operator.model.requests import Selector
from hami_operator.model.selectors import Requirement


class Entry(NamedTuple):
    """In the units of `parts`."""

    model: str = ""
    """As in a pod's list of models. Empty is any."""
    guaranteed: int = 0
    limit: int | None = None

    def matches(self, model: str) -> bool:
        return not self.model or Selector((self.model,)).accepts_model(model)


class Queue(NamedTuple):
    name: str
    namespaces: tuple[str, ...] = ()
    selector: tuple[Requirement, ...] | None = None
    parent: str = ""
    weight: float = 1
    entries: tuple[Entry, ...] = ()
    created: str = ""

    @property
    def seniority(self) -> tuple[str, str]:
        """Where two queues clash the older wins, so that a new one harms nobody."""
        return self.created, self.name


class Pool(NamedTuple):
    """The cluster's models that one entry counts, and what the queue may have of them."""

    queue: str
    entry: Entry
    models: frozenset[str]
    guaranteed: int
    """As much of the entry's guarantee as can be honoured."""
