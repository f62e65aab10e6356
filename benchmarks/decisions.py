"""The CPU time of one placement decision, without a cluster.

python benchmarks/decisions.py
"""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import click

from hami_operator.model.books import Snapshot
from hami_operator.model.refusals import Refusal
from hami_operator.model.requests import Ask
from hami_operator.placement.fit import fit
from hami_operator.placement.placer import Placer
from hami_operator.simulator.synthetic import independent


class Scheduling:
    """A cluster of eight-card nodes that goes on taking mixed pods, in rotating windows."""

    def __init__(self, nodes: int, pods_per_node: int, offered: int) -> None:
        trace = independent(nodes, load=0.7 + 600 / nodes, seed=1)
        hosts, self.arrivals = trace.model_nodes(), iter(trace.model_pods())
        self.books, self.placer = Snapshot.of(hosts), Placer()
        self.names, self.offered, self.start = [host.name for host in hosts], offered, 0
        # Dealing pods out leaves nearly every node in a state of its own.
        for name in self.names * pods_per_node:
            pod = next(self.arrivals)
            self.placer.learn(pod)
            allocation = fit(self.books.book(name), pod.request)
            if not isinstance(allocation, Refusal):
                self.books = self.books.with_hold(pod, name, allocation)
        self.placer.choose(self.books, next(self.arrivals), self.names)

    def window(self) -> list[str]:
        self.start = (self.start + self.offered) % len(self.names)
        return (self.names * 2)[self.start : self.start + self.offered]

    def choose(self) -> float:
        pod, names = next(self.arrivals), self.window()
        self.placer.learn(pod)
        started = time.process_time()
        found = self.placer.choose(self.books, pod, names)
        seconds = time.process_time() - started
        if found:
            self.books = self.books.with_hold(pod, found.node, found.allocation)
        return seconds

    def refuse(self) -> float:
        pod, names = next(self.arrivals), self.window()
        huge = Ask(pod.request.asks[0].container, memory=99_000)
        pod = replace(pod, request=pod.request._replace(asks=(huge,)))
        started = time.process_time()
        assert len(self.placer.refusals(self.books, pod, names)) == len(names)
        return time.process_time() - started


def cases() -> Iterator[tuple[str, Callable[[], float]]]:
    for offered in (100, 420):
        yield f"choose, {offered} of 1,000 nodes, filling", Scheduling(1000, 0, offered).choose
    for offered in (100, 420):
        busy = Scheduling(1000, 10, offered)
        yield f"choose, {offered} of 1,000 nodes, 10,000 pods", busy.choose
    yield "refusals, 420 of 1,000 nodes, 10,000 pods", busy.refuse
    yield "choose, 100 of 500 nodes, 5,000 pods", Scheduling(500, 10, 100).choose
    yield "choose, 100 of 5,000 nodes, 50,000 pods", Scheduling(5000, 10, 100).choose


@click.command()
@click.option("--calls", default=2000, type=click.IntRange(100, 2000), show_default=True)
def main(calls: int) -> None:
    steps = dict(cases())
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(calls // 100):
        for name, step in steps.items():
            seconds[name] += (step() for _ in range(100))
    print("| Call | Median ms | Mean ms | Slowest ms |\n|---|---|---|---|")
    for name, each in seconds.items():
        figures = (statistics.median(each), statistics.mean(each), max(each))
        print("| {} | {:.2f} | {:.2f} | {:.0f} |".format(name, *(1000 * f for f in figures)))


if __name__ == "__main__":
    main()
