"""The cluster autoscaler's question: would this pod fit on a node like this one?

A node that exists is judged by the books, and any other is taken as empty. Nothing changes, so any
replica can answer.
"""

from collections.abc import Callable, Mapping

from aiohttp import web

from hami_operator.formats import Json
from hami_operator.formats.limits import Defaults
from hami_operator.formats.nodes import read_node
from hami_operator.formats.pods import read_pod
from hami_operator.formats.refusals import explain
from hami_operator.model.books import Snapshot
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.placement import foreign
from hami_operator.placement.fit import fit
from hami_operator.serving import Handler, expecting, read_json, reply

MOST_BYTES = 32 * 2**20


def simulate(body: Json, defaults: Defaults, books: Snapshot) -> Json:
    fitting, failed = [], {}
    with expecting("a filter call with Pod and whole Nodes; set nodeCacheCapable to false"):
        pod = read_pod(body["Pod"], defaults)
        books = books.without_charge(pod.uid)
        for item in body["Nodes"]["items"] or ():
            node = read_node(item, defaults.vendors)
            book = books.nodes.get(node.name) or NodeBook.of(node)
            invalid = pod.problem and Refusal(Reason.BAD_REQUEST, pod.problem)
            whole = foreign.copies(book, pod.request)
            result = invalid or (() if whole else fit(book, pod.request))
            if isinstance(result, Refusal):
                failed[node.name] = explain(result, defaults.vendors[pod.vendor])
            else:
                fitting.append(item)
    return {"Nodes": {"items": fitting}, "FailedNodes": failed}


def routes(defaults: Defaults, books: Callable[[], Snapshot]) -> Mapping[str, Handler]:
    async def answer(request: web.Request) -> web.Response:
        return reply(simulate(await read_json(request), defaults, books()))

    return {"POST /filter": answer}
