"""What admission adds to creating a pod: a GPU pod against the same pod without a GPU.

The API server calls the webhook only for the first. The two kinds alternate, one call at a time,
and kube-scheduler is down, so the pods pile up as they do in a burst.
"""

import asyncio
import statistics
import time

import click
import rig
import throughput

from hami_operator.formats import names

PODS = 200
"""Of each kind."""


def _pod(name, annotations):
    """As large as a Deployment's usually is."""
    container = {
        "name": "main",
        "image": "app",
        "env": [{"name": f"SETTING_{number}", "value": "on"} for number in range(10)],
        "ports": [{"containerPort": 8000}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8000}},
        "resources": {"requests": {"cpu": "100m", "memory": "1Gi"}},
        "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
    }
    return {
        "metadata": {"name": name, "labels": {"app": "web"}, "annotations": annotations},
        "spec": {"containers": [container], "volumes": [{"name": "scratch", "emptyDir": {}}]},
    }


async def milliseconds(api):
    kinds = {"without": {}, "with": {names.ASK_MEMORY: "1000"}}
    spent = {kind: [] for kind in kinds}
    for number in range(PODS):
        for kind, annotations in kinds.items():
            started = time.perf_counter()
            await api.post(rig.PODS, _pod(f"{kind}-{number}", annotations))
            spent[kind].append(1000 * (time.perf_counter() - started))
            await asyncio.sleep(0.005)  # The watch's work for one pod is not to delay the next.
    return {kind: statistics.median(each) for kind, each in spent.items()}


async def measure(nodes):
    """Rows of a measure, its value, and its target."""
    for size in (4, nodes):
        hosts, _ = throughput.workload(size, 0)
        async with throughput.installed(hosts) as (sandbox, api):
            sandbox.processes.find("scheduler-0").suspend()
            run = rig.note(f"ms on {size} nodes", await milliseconds(api))
        yield f"Creating a pod with a GPU / without, {size} nodes", run["with"] / run["without"], ""


@click.command()
@click.option("--nodes", default=1000, type=click.IntRange(200), show_default=True)
def main(nodes):
    asyncio.run(rig.report(measure(nodes)))


if __name__ == "__main__":
    main()
