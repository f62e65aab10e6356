"""The CPU time of the operator's own steps, without a cluster. All figures are in ms."""

import random
import statistics
import time
import timeit
from dataclasses import replace

from decisions import Scheduling

from hami_operator.cache.device_cache import DeviceCache
from hami_operator.metrics.exposition import Exposition
from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.requests import Request
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.scheduler import Scheduler
from hami_operator.scheduling.slices import finish
from hami_operator.simulator.synthetic import independent

OFFERED = 100


def _timed(work, *arguments):
    started = time.process_time()
    result = work(*arguments)
    return 1000 * (time.process_time() - started), result


async def _cache(books):
    cache = DeviceCache()
    async with cache.edit() as ledger:
        ledger.books = books
    return cache


class Filtering:
    """A busy cluster that goes on deciding and holding, as filter does."""

    def __init__(self, nodes, plain=0):
        """Each node has `plain` pods without cards, besides those with."""
        self.world, planner = Scheduling(nodes, 10, OFFERED), Planner()
        for number, node in enumerate(self.world.names * plain):
            name, request = f"plain-{number}", Request(cpu=100, ram=256)
            pod = Pod(name, "default", name, request, node, ours=False)
            self.world.books = self.world.books.with_pod(pod)
        self.world.placer.warm(self.world.books, self.world.names)
        planner.placer = planner.chooser.placer = self.world.placer
        self.scheduler = Scheduler(Ledger(), planner)

    def step(self, bare=False):
        """`bare` leaves out all that concerns priorities, seats and groups."""
        world, pod = self.world, next(self.world.arrivals)
        world.placer.learn(pod)
        offered = world.window()

        def decide():
            if not bare:
                self.scheduler.ledger.books = world.books
                self.scheduler.filter(pod, offered, 0)
                return self.scheduler.ledger.books
            found = world.placer.choose(world.books, pod, offered)
            return (
                world.books.with_hold(pod, found.node, found.allocation) if found else world.books
            )

        cost, world.books = _timed(decide)
        return cost


async def scaling(small, large, plain=0):
    worlds = {"small": Filtering(small, plain), "large": Filtering(large, plain)}
    caches = {
        "small": await _cache(Scheduling(small // 10, 10, 1).books),
        "large": await _cache(worlds["large"].world.books),
    }
    costs = {}
    for _ in range(300):
        for name, world in worlds.items():
            costs.setdefault(f"{name} filter", []).append(world.step())
            costs.setdefault(f"{name} snapshot", []).append(
                timeit.timeit(caches[name].snapshot, number=1000)
            )
    for turn in range(600):
        name = ("full filter", "bare filter")[turn % 2]
        costs.setdefault(name, []).append(worlds["large"].step(bare=turn % 2))
    return {name: statistics.median(each) for name, each in costs.items()}


def scrapes(nodes):
    world, costs = Scheduling(nodes, 10, OFFERED), {"first": [], "after 1 %": []}
    for turn in range(3):
        exposition = Exposition()
        costs["first"].append(_timed(exposition.render, world.books)[0])
        for name in random.Random(turn).sample(world.names, nodes // 100):
            world.books = world.books.without_charge(min(world.books.nodes[name].charges))
        costs["after 1 %"].append(_timed(exposition.render, world.books)[0])
    return {name: statistics.median(each) for name, each in costs.items()}


def plans(nodes):
    """On a full cluster with every node offered: a refusal, and a plan for the same request."""
    trace = independent(nodes, load=4, seed=2)
    planner, arrivals = Planner(), iter(trace.model_pods())
    books, misses = Snapshot.of(trace.model_nodes()), 0
    names = list(books.nodes)
    while misses < nodes:
        pod = replace(next(arrivals), priority=len(books.pods) % 3)
        planner.placer.learn(pod)
        if found := planner.placer.choose(books, pod, names):
            books = books.with_pod(replace(pod, node=found.node, allocation=found.allocation))
        misses += not found
    costs = {"filter": [], "plan": []}
    while len(costs["plan"]) < 200:
        pod = replace(next(arrivals), priority=9)
        cost, seat = _timed(planner.place, books, pod, names)
        if not seat:
            costs["filter"].append(cost + _timed(planner.refusals, books, pod, names)[0])
            cost, (plan, *_) = _timed(finish, planner.victims(books, pod, names))
            costs["plan"].append(cost)
            for victim in plan.victims:
                books = books.without_pod(victim.pod.uid)
            (seat,) = plan.seats
            books = books.with_pod(replace(pod, node=seat.node, allocation=seat.allocation))
    medians = {name: statistics.median(each) for name, each in costs.items()}
    return medians | {"first plan": costs["plan"][0]}
