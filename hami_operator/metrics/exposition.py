"""A snapshot as Prometheus text. Only the nodes that have changed are rendered again."""

from collections.abc import Iterable
from typing import NamedTuple

from prometheus_client import Metric, generate_latest

from hami_operator.metrics import cluster, nodes
from hami_operator.model.books import Snapshot
from hami_operator.model.nodebooks import NodeBook
from hami_operator.vendors import SHIPPED, Vendors


class _Fixed(NamedTuple):
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def text(families: Iterable[Metric]) -> bytes:
    return generate_latest(_Fixed(families))


class Exposition:
    def __init__(self, vendors: Vendors = SHIPPED) -> None:
        self._vendors, self._counted = vendors, nodes.without_memory(vendors)
        self._headers = [text([cluster.gauge(*each, ())]) for each in nodes.FAMILIES.items()]
        self._rendered: dict[str, tuple[NodeBook, list[bytes]]] = {}

    def render(self, books: Snapshot) -> list[bytes]:
        """The text, in pieces."""
        rendered = {}
        for name, book in books.nodes.items():
            known = self._rendered.get(name)
            if not (known and known[0] is book):
                known = book, nodes.sections(book, self._counted)
            rendered[name] = known
        self._rendered = rendered
        families = zip(self._headers, *(lines for _, lines in rendered.values()), strict=True)
        return [*map(b"".join, families), text(cluster.book_families(books, self._vendors))]
