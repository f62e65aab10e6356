"""GpuQueues as they are written."""

from typing import NamedTuple

from hami_operator.model.cards import Model
from hami_operator.model.requests import Selector
from hami_operator.model.selectors import Requirement


class Entry(NamedTuple):
    """In the units of `parts`."""

    model: str = ""
    """As in a pod's list of models. Empty is any."""
    guaranteed: int = 0
    limit: int | None = None
    vendors: tuple[tuple[str, str], ...] = ()
    """Those whose name `model` begins with, each with the rest of it."""

    def matches(self, model: Model) -> bool:
        texts = (self.model, *(rest for vendor, rest in self.vendors if vendor == model.vendor))
        return not all(texts) or Selector(texts).accepts_model(model.name)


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
    """One vendor's models that one entry counts, and what the queue may have of them."""

    queue: str
    entry: Entry
    number: int
    """The entry's place in the queue. For the cards that none matches, it is past the last."""
    vendor: str
    models: frozenset[Model]
    guaranteed: int
    """As much of the entry's guarantee as can be honoured."""

    @property
    def title(self) -> str:
        return title(self.vendor, self.entry.model)


def title(vendor: str, model: str) -> str:
    """What goes before "cards" to name a pool. Empty for all of the default vendor's."""
    if not vendor or vendor.lower() in model.lower():
        return model
    return vendor if model.lower() in vendor.lower() else f"{model} ({vendor})"
