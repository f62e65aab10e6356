"""A production trace through the live sandbox.

python benchmarks/live_trace.py burst TRACES    # 1,000 GPU pods at once, then an audit
python benchmarks/live_trace.py packing TRACES  # one arrival at a time, beside `simulate`

TRACES is a folder with openb_node_list_gpu_node.csv and openb_pod_list_default.csv.
"""

import asyncio
import random
import time
from contextlib import aclosing
from pathlib import Path

import click
import numpy as np
import rig
from audit import audit

from hami_operator.cluster.api import path
from hami_operator.simulator.files import read_trace
from hami_operator.simulator.protocol import at_load
from hami_operator.simulator.replay import replay
from hami_operator.simulator.traces import Trace

QUIET_SECONDS = 8


def sample(folder, nodes, seed):
    whole = read_trace(
        folder / "openb_node_list_gpu_node.csv", folder / "openb_pod_list_default.csv"
    )
    return Trace(tuple(random.Random(seed).sample(whole.nodes, nodes)), whole.pods)


async def burst(trace, count):
    """On nodes that follow HAMi's protocol, lock included."""
    trace = trace._replace(pods=tuple(pod for pod in trace.pods if pod.gpus)[:count])
    async with rig.cluster() as (sandbox, api):
        nodes = (rig.node_object(node, lock_free=False) for node in trace.model_nodes())
        await rig.create_all(api, path("nodes"), nodes)
        since, started = await rig.latest_version(api), time.monotonic()
        pods = map(rig.pod_object, trace.model_pods())
        creating = asyncio.create_task(rig.create_all(api, rig.PODS, pods))
        bound, settled = {}, set()
        async with aclosing(rig.pod_events(api, since)) as events:
            try:
                async with asyncio.timeout(600) as timeout:
                    async for now, pod in events:
                        name = pod["metadata"]["name"]
                        if pod["spec"].get("nodeName"):
                            bound.setdefault(name, now)
                        if pod["status"]["phase"] != "Pending" or rig.is_refused(pod):
                            settled.add(name)
                        if len(settled) == count:
                            timeout.reschedule(asyncio.get_running_loop().time() + QUIET_SECONDS)
            except TimeoutError:
                await creating
        pods = await api.items(rig.PODS)
        overcommitted, fitting = audit(await api.items(path("nodes")), pods)
        running = sum(pod["status"]["phase"] == "Running" for pod in pods)
        peak = rig.peak_mebibytes(sandbox.processes.find("operator-0"))
    print(f"{len(trace.nodes)} nodes, {count} pods: {len(bound)} bound, {running} running")
    print(f"Overcommitted: {len(overcommitted)}. Waiting pods that fit: {len(fitting)}.")
    print(f"{len(bound) / (max(bound.values()) - started):.0f} pods/s, from the first creation")
    print(f"The operator's peak memory: {peak:.0f} MiB")
    if overcommitted or fitting or running < len(bound) or peak >= 250:
        raise click.ClickException(f"the audit failed: {overcommitted} {fitting}")


async def packing(trace):
    """A pod that is refused and fits nowhere is deleted, as the protocol drops it."""
    simulated, placed = replay(trace, "least-waste"), []
    idle = ("kubelet", "kube-controller-manager", "kube-scheduler")
    async with rig.cluster(*idle) as (_, api):
        await rig.create_all(api, path("nodes"), map(rig.node_object, trace.model_nodes()))
        nodes, bound = await api.items(path("nodes")), []
        async with aclosing(rig.pod_events(api, await rig.latest_version(api))) as events:
            for arrival in trace.model_pods():
                await api.post(rig.PODS, rig.pod_object(arrival))
                async for _, pod in events:
                    if pod["metadata"]["name"] != arrival.name:
                        continue
                    if pod["spec"].get("nodeName"):
                        bound.append(pod)
                        break
                    if rig.is_refused(pod) and not audit(nodes, [*bound, pod])[1]:
                        await api.delete(f"{rig.PODS}/{arrival.name}")
                        break
                placed.append(bool(pod["spec"].get("nodeName")))
    demands = np.array([pod.demand for pod in trace.pods])
    live = simulated._replace(allocation=np.cumsum(demands * placed) / trace.capacity)
    print(f"{len(trace.nodes)} nodes, {len(placed)} pods, overcommitted: {audit(nodes, bound)[0]}")
    for name, outcome in (("simulate", simulated), ("live", live)):
        print(name, " / ".join(f"{100 * outcome.allocation_at(load):.2f}" for load in (100, 130)))


@click.command()
@click.argument("mode", type=click.Choice(["burst", "packing"]))
@click.argument("traces", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--nodes", default=200, show_default=True)
@click.option("--pods", default=1000, show_default=True, help="For a burst.")
@click.option("--seed", default=42, show_default=True)
def main(mode, traces, nodes, pods, seed):
    trace = sample(traces, nodes, seed)
    asyncio.run(burst(trace, pods) if mode == "burst" else packing(at_load(trace, 1.3, seed)))


if __name__ == "__main__":
    main()
