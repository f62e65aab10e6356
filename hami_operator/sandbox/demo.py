"""The example workloads on a fresh sandbox, and who got what."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from hami_operator.cluster.api import connect, path
from hami_operator.formats import Json
from hami_operator.formats.limits import Defaults
from hami_operator.formats.nodes import read_node
from hami_operator.formats.pods import read_pod
from hami_operator.model.books import Snapshot
from hami_operator.sandbox.cluster import Sandbox
from hami_operator.sandbox.installation import MANIFESTS

EXAMPLES = ("notebook", "inference", "training", "too-large")


async def show(sandbox: Sandbox, console: Console) -> None:
    files = (f"--filename={MANIFESTS / 'examples' / name}.yaml" for name in EXAMPLES)
    console.print(await sandbox.plane.kubectl("apply", *files), markup=False)
    pods: list[Json] = []
    async with connect(sandbox.kubeconfig) as api:

        async def settled() -> bool:
            deployment = await api.get(path("deployments", "default", "inference", "apps/v1"))
            job = await api.get(path("jobs", "default", "training", "batch/v1"))
            pods[:] = await api.items(path("pods", "default"))
            others = [pod for pod in pods if not pod["metadata"].get("ownerReferences")]
            return (
                deployment["status"].get("readyReplicas") == deployment["spec"]["replicas"]
                and job["status"].get("ready") == job["spec"]["parallelism"]
                and all(pod["status"]["phase"] == "Running" or _complaint(pod) for pod in others)
            )

        await sandbox.processes.until("kubelet", settled)
        nodes = [read_node(body) for body in await api.items(path("nodes"))]
    console.print(_table(Snapshot.of(nodes, (read_pod(pod, Defaults()) for pod in pods))))
    for pod in pods:
        if complaint := _complaint(pod):
            console.print(Text(f"\n{pod['metadata']['name']} waits: ", "bold") + Text(complaint))


def _complaint(pod: Json) -> str:
    for condition in pod["status"].get("conditions", ()):
        if condition.get("reason") == "Unschedulable":
            return (
                str(condition["message"])
                .partition(" no new claims")[0]
                .partition(" preemption:")[0]
            )
    return ""


def _table(books: Snapshot) -> Table:
    table = Table("Node", "Card", "Memory (MiB)", "Cores", "Shared by", box=None, pad_edge=False)
    for name, book in sorted(books.nodes.items()):
        for card, used in zip(book.node.cards, book.used, strict=True):
            sharers = sorted(
                f"{charge.pod.name} ({usage.memory})"
                for charge in book.charges.values()
                for uuid, usage in charge.footprint
                if uuid == card.uuid
            )
            label = f"{card.index} {card.model.split()[-1].split('-')[0]}"
            memory = f"{used.memory}/{card.memory}"
            table.add_row(name, label, memory, f"{used.cores}%", "\n".join(sharers) or "-")
    return table
