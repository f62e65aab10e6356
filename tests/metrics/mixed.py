"""Books with other vendors' cards and with MIG, filled as in HAMi's recorded cases."""

from dataclasses import replace

from hami_operator.formats.limits import Defaults
from hami_operator.formats.nodes import read_node
from hami_operator.formats.pods import read_pod
from hami_operator.model.books import Snapshot
from hami_operator.scheduling.planner import Planner
from tests.vendors.cases import CASES, case_pod, node_body

THREADS, VASTAI = "Moore Threads: allowed sizes only", "Vastai: one slot a card"
MIG = "NVIDIA MIG: profile and placement order"


def with_case(books: Snapshot, case: str, node: str, *limits: dict[str, str]) -> Snapshot:
    """The case's node, with a pod for each of these limits, or else with those of its own."""
    books = books.with_node(read_node(node_body(CASES[case], node)))
    given = [{"name": f"p{at}", "containers": [each]} for at, each in enumerate(limits)]
    for each in given or CASES[case]["pods"]:
        body = case_pod(each)
        body["metadata"] |= {"uid": f"{node}-{each['name']}", "namespace": "others"}
        pod = read_pod(body, Defaults())
        if pod.request.asks and (seat := Planner().place(books, pod, [node])):
            books = books.with_pod(replace(pod, node=node, allocation=seat.allocation))
    return books


def half_of_threads(books: Snapshot, node: str) -> Snapshot:
    """8 of 16 cores, and 16 of 48 GiB."""
    amounts = {"vgpu": "1", "sgpu-memory": "32", "sgpu-core": "8"}
    return with_case(books, THREADS, node, {f"mthreads.com/{k}": v for k, v in amounts.items()})


def one_instance(books: Snapshot, node: str) -> Snapshot:
    return with_case(books, MIG, node, {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "4000"})
