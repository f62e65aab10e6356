"""How many of the MIG slices asked for are accepted, beside HAMi 2.10's default policy.

12 nodes have 8 seven-slice cards each. Poisson arrivals offer all the slices, lives are
exponential, and a refused pod is lost. The baseline is a model of HAMi's choices, not its code.
"""

import heapq
import random
from collections.abc import Iterator
from statistics import fmean

from hami_operator.model.allocations import Allocation, Grant, Share
from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card
from hami_operator.model.marks import numbers
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.nodes import Node
from hami_operator.model.pods import Pod
from hami_operator.model.requests import Ask, Container, Request
from hami_operator.placement.cutting import bits
from hami_operator.placement.placer import Placer
from hami_operator.vendors import mig

NODES, CARDS, SLICES = 12, 8, 7
MIXES = {"equally likely": (25, 25, 25, 25), "50, 25, 15, 10 %": (50, 25, 15, 10)}
_PROFILES = [
    {"name": name, "memoryMB": memory, "core": cores, "sliceCount": int(name[0])}
    | {"placements": [{"start": start, "size": size} for start in starts]}
    for name, memory, cores, size, starts in (
        ("1g.5gb", 4864, 14, 1, range(7)),
        ("2g.10gb", 9856, 28, 2, (0, 2, 4)),
        ("3g.20gb", 19968, 42, 4, (0, 4)),
        ("7g.40gb", 40192, 100, 8, (0,)),
    )
]
A100 = mig.with_profiles(Card("", 0, "A100", 40960, slots=7, mode="mig"), {mig.PROFILES: _PROFILES})


class Hami:
    """The fullest node, its emptiest card, and HAMi's order of places."""

    def learn(self, pod: Pod) -> None:
        """It has no memory."""

    def choose(
        self, books: Snapshot, pod: Pod, names: list[str]
    ) -> tuple[float, str, Allocation] | None:
        (ask,) = pod.request.asks
        size = ask.size_on(A100)
        for book in sorted(map(books.book, names), key=lambda each: -sum(_loads(each))):
            cards = zip(_loads(book), book.node.cards, book.used, strict=True)
            for _, card, used in sorted(cards):
                if free := [at for at in size.places if not bits(at) & bits(used.marks)]:
                    at = (min if size.slices == 2 else max)(free, key=numbers)
                    share = Share(card.uuid, size.memory, size.cores, at)
                    return 0, book.node.name, (Grant(ask.container, (share,)),)
        return None


def _loads(book: NodeBook) -> list[float]:
    return [used.slots / 7 + used.cores / 100 + used.memory / A100.memory for used in book.used]


def accepted(
    policy: Hami | Placer, weights: tuple[int, ...], seed: int, arrivals: int
) -> tuple[float, float]:
    """The percentage of all slices, and of whole cards. A fifth as many arrivals come first."""
    rng, names = random.Random(seed), [f"n{number:02}" for number in range(NODES)]
    books = Snapshot.of(
        Node(name, tuple(A100._replace(uuid=f"{name}-{at}", index=at) for at in range(CARDS)), 56)
        for name in names
    )
    mean = sum(size.slices * weight for size, weight in zip(A100.sizes, weights, strict=True)) / 100
    now, endings, outcomes = 0.0, list[tuple[float, str]](), list[tuple[int, bool]]()
    for number in range(arrivals + arrivals // 5):
        now += rng.expovariate(NODES * CARDS * SLICES / mean)
        while endings and endings[0][0] <= now:
            books = books.without_charge(heapq.heappop(endings)[1])
        (size,), life = rng.choices(A100.sizes, weights), rng.expovariate(1)
        pod = Pod(str(number), "", "", Request((Ask(Container("", 0), 1, size.memory),)))
        policy.learn(pod)
        if found := policy.choose(books, pod, names):
            books = books.with_hold(pod, *found[1:])
            heapq.heappush(endings, (now + life, pod.uid))
        outcomes.append((size.slices, bool(found)))
    counted = outcomes[-arrivals:]
    whole = [placed for slices, placed in counted if slices == SLICES]
    return 100 * fmean([p for _, p in counted], [s for s, _ in counted]), 100 * fmean(whole)


def rows(
    seeds: range = range(100, 105), arrivals: int = 10_000
) -> Iterator[tuple[str, float, str]]:
    for name, weights in MIXES.items():
        theirs, ours = (
            [accepted(kind(), weights, seed, arrivals) for seed in seeds] for kind in (Hami, Placer)
        )
        for whose, runs in (("HAMi's defaults", theirs), ("ours", ours)):
            yield f"MIG, {name}, {whose}: % of slices accepted", fmean(each[0] for each in runs), ""
            yield f"MIG, {name}, {whose}: % of whole cards", fmean(each[1] for each in runs), ""
        gains = [one[0] - other[0] for one, other in zip(ours, theirs, strict=True)]
        yield f"MIG, {name}: points gained", fmean(gains), ">= 2"
        yield f"MIG, {name}: points gained with the worst seed", min(gains), ""


if __name__ == "__main__":
    for measure, value, target in rows():
        print(f"{measure}: {value:.1f} {target}".rstrip())
