"""The evaluation protocol of the FGD paper (Weng et al., USENIX ATC 2023)."""

import random

from hami_operator.formats import FormatError
from hami_operator.simulator.traces import Trace

MOST_PODS = 2_000_000


def at_load(trace: Trace, load: float, seed: int) -> Trace:
    """Shuffled, with pods drawn again or deleted until they ask for `load` times the capacity."""
    chance = random.Random(seed)
    nodes, pods = list(trace.nodes), list(trace.pods)
    chance.shuffle(nodes)
    chance.shuffle(pods)
    total, goal = sum(pod.demand for pod in pods), load * trace.capacity
    if not total:
        raise FormatError("no pod asks for a GPU, so no number of them makes up a load")
    if len(pods) * goal / total > MOST_PODS:
        raise FormatError(f"that load takes more than {MOST_PODS:,} of these pods; lower it")
    if total > goal:
        while total > goal:
            total -= pods.pop().demand
    else:
        while total + (pod := chance.choice(trace.pods)).milli <= goal:
            pods.append(pod._replace(name=f"{pod.name}-copy-{len(pods)}"))
            total += pod.demand
    if not pods:
        raise FormatError("that load is less than one pod asks for; raise it")
    return Trace(tuple(nodes), tuple(pods))
