"""GpuQueues that have less effect than is written in them."""

from hami_operator.console import client as api
from hami_operator.console import surveying
from hami_operator.console.findings import Verdict, Verdicts
from hami_operator.console.installation import Installation
from hami_operator.console.text import counted
from hami_operator.formats.nodes import read_node
from hami_operator.formats.queues import read_queue
from hami_operator.formats.selectors import read_labels
from hami_operator.model.books import Snapshot
from hami_operator.scheduling.mistakes import problems


def queues(site: Installation) -> Verdicts:
    """Says nothing on a cluster without queues."""
    if not (found := list(map(read_queue, surveying.queue_bodies(site.client)))):
        return
    books = Snapshot.of(read_node(body, site.vendors) for body in site.nodes)
    for body in site.client.items(api.NAMESPACES):
        books = books.with_namespace(body["metadata"]["name"], read_labels(body["metadata"]))
    for queue in found:
        books = books.with_queue(queue)
    faults = [(queue.name, each.message) for queue in found for each in problems(books, queue)]
    for name, message in faults:
        what, _, fix = message.removesuffix(".").rpartition(". ")
        yield Verdict("warning", f"{name}: {what}", fix[0].lower() + fix[1:])
    if not faults:
        yield Verdict("ok", f"{counted(len(found), 'GpuQueue')} in effect as written")
