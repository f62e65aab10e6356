"""The largest requests that pass a test."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace

from hami_operator.model.cards import WHOLE
from hami_operator.model.pods import Pod
from hami_operator.model.requests import Ask


@dataclass(frozen=True)
class Smaller:
    """The most that any container asks for. None leaves that amount as it is."""

    cards: int | None = None
    memory_mib: int | None = None
    cores: int | None = None


def smaller(pod: Pod, largest: int, step: int, fits: Callable[[Pod], bool]) -> list[Smaller]:
    """The most of each amount that fits with the others unchanged; or else less of several.

    `largest` is the memory of the largest card, and `step` the unit in which memory is granted.
    """
    asks = pod.request.asks

    def most(values: Sequence[int], change: Callable[[int], Smaller]) -> Smaller | None:
        passing = bisect_left(values, True, key=lambda n: not fits(shrunk(pod, change(n), largest)))
        return change(values[passing - 1]) if passing else None

    if not asks or fits(pod):
        return []
    cards, cores = max(ask.cards for ask in asks), max(ask.cores for ask in asks)
    memory = max(_memory(ask, largest) for ask in asks)
    memories = range(step, min(memory, largest) + 1, step)
    options = [
        most(memories, lambda value: Smaller(memory_mib=value)),
        most(range(cores), lambda value: Smaller(cores=value)),
        most(range(1, cards), lambda value: Smaller(cards=value)),
    ]
    if any(options):
        return list(filter(None, options))
    if not (least := most(range(1, cards + 1), lambda value: Smaller(value, step, 0))):
        return []
    roomy = most(memories, lambda value: replace(least, memory_mib=value)) or least
    best = most(range(cores + 1), lambda value: replace(roomy, cores=value)) or roomy
    pairs = zip(astuple(best), (cards, memory, cores), strict=True)
    return [Smaller(*(new if new < old else None for new, old in pairs))]


def shrunk(pod: Pod, change: Smaller, largest: int) -> Pod:
    request = pod.request
    asks = tuple(_capped(ask, change, largest) for ask in request.asks)
    # A foreign node serves nothing but whole cards.
    plain = request.plain and all(a[2:] == b[2:] for a, b in zip(asks, request.asks, strict=True))
    return replace(pod, request=request._replace(asks=asks, plain=plain))


def _capped(ask: Ask, change: Smaller, largest: int) -> Ask:
    if change.cards is not None:
        ask = ask._replace(cards=min(ask.cards, change.cards))
    if change.memory_mib is not None and change.memory_mib < _memory(ask, largest):
        ask = ask._replace(memory=change.memory_mib, percent=WHOLE)
    return ask if change.cores is None else ask._replace(cores=min(ask.cores, change.cores))


def _memory(ask: Ask, largest: int) -> int:
    return ask.memory or max(1, largest * ask.percent // WHOLE)
