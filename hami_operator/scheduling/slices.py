"""Work that can be put down after any step, so that no search holds the event loop."""

from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

Search = Generator[None, None, _Result]
"""Yields after each step, which should take a millisecond or so, and returns its result."""

ITEMS_PER_STEP = 32


def finish(search: Search[_Result]) -> _Result:
    """Run it to its end in one go."""
    while True:
        try:
            next(search)
        except StopIteration as end:
            result: _Result = end.value
            return result


def mapped(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Search[list[_Result]]:
    results = []
    for number, item in enumerate(items, 1):
        results.append(work(item))
        if not number % ITEMS_PER_STEP:
            yield
    return results


def passing(test: Callable[[_Item], object], items: Iterable[_Item]) -> Search[list[_Item]]:
    items = list(items)
    results = yield from mapped(test, items)
    return [item for item, result in zip(items, results, strict=True) if result]
