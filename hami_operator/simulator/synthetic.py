"""Workloads with what the published traces lack. They are made up, and follow from a seed."""

import random
from collections.abc import Iterator
from itertools import count

from hami_operator.simulator.traces import MILLI, Trace, TraceNode, TracePod

_GIB = 1024
_MACHINES = (
    # Cards, CPUs, GiB and the model. The CPUs and RAM are from memory of common machines.
    # The list says nothing of how common each is.
    (8, 96, 1100, "A100"),
    (8, 192, 2000, "H100"),
    (8, 64, 488, "V100"),
    (4, 48, 384, "A10"),
    (4, 48, 192, "T4"),
    (4, 32, 244, "V100"),
    (2, 24, 96, "L4"),
    (2, 32, 256, "L40"),
    (1, 8, 32, "T4"),
    (1, 16, 64, "A10"),
)
_MEMORY = {"T4": 1000, "A10": 1500, "L4": 1500, "V100": 2000, "L40": 3000}
_MEMORY |= {"A100": 5000, "H100": 5000}
"""In thousandths of the usual card's."""
_SIZES = {(1, 100): 2, (1, 250): 4, (1, 300): 2, (1, 500): 4, (1, 700): 1}
_SIZES |= {(1, MILLI): 5, (2, MILLI): 3, (4, MILLI): 3, (8, MILLI): 2}
"""How common an application is, by the cards of its pods and the thousandths of each."""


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


def small_cluster(seed: int, lifetimes: float = 0, mixed: bool = False) -> Trace:
    """5 to 40 nodes of a few kinds, and a few applications whose pods arrive in runs of replicas.

    The pods ask for 110 % of the cards. With `lifetimes`, that is what those present would ask for
    if none were refused: a run's replicas leave together, and the trace lasts so many mean stays.
    With `mixed`, each model has its own memory, and each application is sized for one of them.
    """
    chance = random.Random(seed)
    machines = chance.choices(
        chance.sample(_MACHINES, chance.randint(2, 4)), k=chance.randint(5, 40)
    )
    nodes = tuple(
        TraceNode(f"node-{number}", cpus * 1000, gib * _GIB, cards, model, size)
        for number, (cards, cpus, gib, model) in enumerate(machines)
        for size in [_MEMORY[model] if mixed else MILLI]
    )
    wanted = 1.1 * Trace(nodes, ()).capacity * (lifetimes or 1)
    applications = [_application(chance, nodes, mixed) for _ in range(chance.randint(3, 10))]
    runs = []
    for pod, replicas in _runs(chance, applications):
        runs.append((pod, replicas))
        if (wanted := wanted - replicas * pod.demand) <= 0:
            break
    usual_stay = sum(replicas for _, replicas in runs) / (lifetimes or 1)
    pods: list[TracePod] = []
    for pod, replicas in runs:
        end = replicas + int(chance.expovariate(1 / usual_stay))
        for number in range(replicas):
            pods.append(
                pod._replace(name=f"pod-{len(pods)}", stay=end - number if lifetimes else 0)
            )
    return Trace(nodes, tuple(pods))


def pool_in_large_cluster(seed: int) -> tuple[Trace, Trace]:
    """A `small_cluster` alone, and beside 100 nodes of another model with pods of their own.

    Each pod insists on the models of its side. Half of the others come first, and the rest between.
    """
    pool, rest = small_cluster(seed), independent(100, 0.2, seed)
    models = tuple(sorted({node.model for node in pool.nodes}))
    own = (pod._replace(models=models) for pod in pool.pods)
    others = [pod._replace(models=(rest.nodes[0].model,)) for pod in rest.pods]
    first, chance = len(others) // 2, random.Random(seed)
    later = iter(others[first:])
    turns: list[Iterator[TracePod]] = [own] * len(pool.pods) + [later] * (len(others) - first)
    chance.shuffle(turns)
    return pool, Trace(pool.nodes + rest.nodes, (*others[:first], *map(next, turns)))


def _application(chance: random.Random, nodes: tuple[TraceNode, ...], mixed: bool) -> TracePod:
    """Its pod, which fits on at least one of the nodes."""
    while True:
        ((gpus, milli),) = chance.choices(list(_SIZES), list(_SIZES.values()))
        whole = milli == MILLI
        cpus = chance.choice((4, 6, 8, 10) if whole else (1, 2, 2, 4))
        gib = chance.choice((16, 32, 50, 112) if whole else (4, 8, 16))
        pod = TracePod("", gpus * cpus * 1000, gpus * gib * _GIB, gpus, milli)
        hosts = [n for n in nodes if n.gpus >= gpus and n.cpu >= pod.cpu and n.ram >= pod.ram]
        if hosts:
            size = chance.choice(hosts).size if mixed else MILLI
            return pod._replace(milli=milli * size // MILLI, own_cores=pod.cores)


def _runs(chance: random.Random, applications: list[TracePod]) -> Iterator[tuple[TracePod, int]]:
    while True:
        pod = chance.choice(applications)
        yield pod, chance.randint(1, 16 if pod.gpus == 1 else 16 // pod.gpus + 2)


def change_of_work(seed: int) -> Trace:
    """10 to 120 nodes of 8 cards. Shares come and go for long, and then fill 40 % of the cards.

    Only after that come pods of 4 or 8 cards, which ask for all the rest.
    """
    chance = random.Random(seed)
    machines = chance.choices(
        [each for each in _MACHINES if each[0] == 8], k=chance.randint(10, 120)
    )
    nodes = tuple(
        TraceNode(f"node-{number}", cpus * 1000, gib * _GIB, cards, model)
        for number, (cards, cpus, gib, model) in enumerate(machines)
    )
    sizes = [milli for _, milli in _SIZES if milli < MILLI]
    shares = [
        TracePod("", chance.randint(1, 8) * 1000, chance.randint(2, 32) * _GIB, 1, milli)
        for milli in chance.choices(sizes, k=chance.randint(5, 50))
    ]
    past = chance.choices(shares, k=1000)
    pods = [pod._replace(stay=min(30, len(past) - at)) for at, pod in enumerate(past)]
    capacity, cards = Trace(nodes, ()).capacity, chance.choice([4, 8])
    wanted = 0.4 * capacity
    while wanted > 0:
        pods.append(chance.choice(shares))
        wanted -= pods[-1].demand
    large = TracePod("", cards * 6000, cards * 32 * _GIB, cards, MILLI)
    pods += [large] * int(0.6 * capacity / large.demand)
    return Trace(nodes, tuple(pod._replace(name=f"pod-{at}") for at, pod in enumerate(pods)))
