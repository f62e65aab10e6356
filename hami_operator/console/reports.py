"""Reading the nodes' reports of what their pods use."""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from hami_operator.console.client import Client, Forbidden, Refused, Resource
from hami_operator.formats import Json, reports
from hami_operator.model.books import Snapshot

GPU_REPORTS = Resource(reports.PLURAL, reports.GROUP, reports.VERSION)
_FEW_NODES, _THREADS = 16, 8


def with_idleness(client: Client, books: Snapshot) -> Snapshot:
    """Only the nodes are asked about on which a pod has agreed to be evicted when idle."""
    pods = (charge.pod for charge in books.charges.values() if charge.pod.request.asks)
    nodes = {pod.node for pod in pods if books.idle_after(pod)}
    with suppress(Forbidden):  # The right to get one comes with the manifests.
        return with_reports(books, fresh_reports(client, nodes))
    return books


def with_reports(books: Snapshot, bodies: Mapping[str, Json]) -> Snapshot:
    for node, body in bodies.items():
        books = books.with_report(node, reports.read_report(body, reports.written_at(body)))
    return books


def fresh_reports(client: Client, nodes: Collection[str]) -> dict[str, Json]:
    """Their age is by the API server's clock alone."""
    oldest = client.now.timestamp() - reports.LIFETIME_SECONDS
    bodies = _reports(client, nodes)
    return {b["metadata"]["name"]: b for b in bodies if reports.written_at(b) > oldest}


def _reports(client: Client, nodes: Collection[str]) -> list[Json]:
    """Anyone may get one. A list is quicker for many, and takes another right."""
    if len(nodes) > _FEW_NODES:
        with suppress(Forbidden, Refused):
            return list(client.items(GPU_REPORTS))
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(filter(None, pool.map(partial(client.find, GPU_REPORTS), nodes)))
