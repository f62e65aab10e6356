"""Workloads with what the published traces lack. They are made up, and follow from a seed."""

import random
from itertools import count

from hami_operator.simulator.traces import MILLI, Trace, TraceNode, TracePod

_GIB = 1024


def independent(nodes: int, load: float, seed: int, sizes: tuple[int, ...] = (MILLI,)) -> Trace:
    """Nodes of eight cards, and pods whose memory, cores and CPU are drawn separately.

    `sizes` are the cards' memories, which the nodes take in turn.
    """
    chance = random.Random(seed)
    hosts = [
        TraceNode(f"node-{number}", 96_000, 512 * _GIB, 8, f"M{size}", size)
        for number in range(nodes)
        for size in [sizes[number % len(sizes)]]
    ]
    chance.shuffle(hosts)
    pods, wanted = [], load * Trace(tuple(hosts), ()).capacity
    for number in count():
        gpus, milli, cores = 1, chance.randrange(50, 751, 25), chance.randrange(5, 76, 5)
        if (draw := chance.random()) < 0.1:
            gpus, milli, cores = chance.choice((2, 4, 8)) if draw < 0.01 else 1, MILLI, 100
        elif len(sizes) > 1 and draw < 0.4:
            milli = chance.randrange(100, max(sizes), 100)
        cpu, ram = gpus * chance.choice((1000, 2000, 4000, 8000)), gpus * chance.choice((4, 16, 32))
        pods.append(TracePod(f"pod-{number}", cpu, ram * _GIB, gpus, milli, own_cores=cores))
        if (wanted := wanted - gpus * milli) <= 0:
            break
    return Trace(tuple(hosts), tuple(pods))


def with_departures(trace: Trace, load: float, lifetimes: float, seed: int) -> Trace:
    """Pods drawn from the trace, each staying for an exponentially distributed time.

    If none were refused, those present would ask for `load` times the capacity. The run lasts
    for `lifetimes` mean stays.
    """
    chance = random.Random(seed)
    stay = load * trace.capacity * len(trace.pods) / sum(pod.demand for pod in trace.pods)
    pods = (
        pod._replace(name=f"pod-{number}", stay=1 + int(chance.expovariate(1 / stay)))
        for number, pod in enumerate(chance.choices(trace.pods, k=round(lifetimes * stay)))
    )
    return Trace(trace.nodes, tuple(pods))
