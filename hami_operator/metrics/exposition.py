"""A snapshot as Prometheus text. Only the nodes that have changed are rendered again."""

from collections.abc import Iterable
from typing import NamedTuple

from prometheus_client import Metric, generate_latest

from hami_operator.metrics import cluster, nodes
from hami_operator.model.books import Snapshot
from hami_operator.model.nodebooks import NodeBook, absent

_HELP = b"# HELP "


class _Fixed(NamedTuple):
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def text(families: Iterable[Metric]) -> bytes:
    return generate_latest(_Fixed(families))


def _sections(book: NodeBook) -> list[bytes]:
    """Each family's lines, less the leading `# HELP `. A label cannot hold a bare line end."""
    return [
        part + b"\n" for part in (b"\n" + text(nodes.families(book)))[:-1].split(b"\n" + _HELP)[1:]
    ]


class Exposition:
    def __init__(self) -> None:
        self._headers = _sections(NodeBook.of(absent("")))
        self._rendered: dict[str, tuple[NodeBook, list[bytes]]] = {}

    def render(self, books: Snapshot) -> list[bytes]:
        """The text, in pieces."""
        rendered = {}
        for name, book in books.nodes.items():
            known = self._rendered.get(name)
            if known is None or known[0] is not book:
                pairs = zip(_sections(book), self._headers, strict=True)
                known = (book, [section.removeprefix(header) for section, header in pairs])
            rendered[name] = known
        self._rendered = rendered
        families = zip(self._headers, *(lines for _, lines in rendered.values()), strict=True)
        return [
            *(_HELP + b"".join(lines) for lines in families),
            text(cluster.book_families(books)),
        ]
