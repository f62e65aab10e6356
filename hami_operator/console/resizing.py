"""Other requests for a pod of another vendor, whose plugin serves only some amounts.

The search is over limits as the author would write them, and each goes through admission.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice

from hami_operator.console import units
from hami_operator.console.forms import Form, Rewrite
from hami_operator.console.offers import fixed_memories
from hami_operator.console.shrinking import Smaller
from hami_operator.model.cards import Card
from hami_operator.model.pods import Pod
from hami_operator.model.requests import Ask
from hami_operator.vendors import Vendor

_Limits = dict[str, str | None]
_Change = tuple[tuple[str, int], ...]
"""For some resources, the new value in the containers that have the most of it."""


class Resizing:
    def __init__(
        self, pod: Pod, form: Form, cards: Sequence[Card], fits: Callable[[Pod], bool]
    ) -> None:
        self._pod, self._form, self._fits = pod, form, fits
        self._vendor = vendor = form.vendors[pod.vendor]
        self._largest = max((card.memory for card in cards), default=0)
        self._fixed = fixed_memories(vendor, form.annotations)
        self._passes = cache(self._test)
        self._most = {
            name: max(self._value(ask, name) for ask in pod.request.asks)
            for name in self._adjustable(vendor, pod.request.asks[0])
        }
        self._slices = sorted({size.slices for card in cards for size in card.sizes} - {0})

    @staticmethod
    def _adjustable(vendor: Vendor, ask: Ask) -> list[str]:
        if ask.slices:
            return [vendor.count]
        if vendor.counts_cores:
            return [vendor.cores] if ask.cores else [vendor.count, vendor.cores]
        return list(filter(None, (vendor.memory, vendor.cores, vendor.count)))

    def options(self) -> list[tuple[Smaller, Rewrite]]:
        """The most of each amount that fits; or else less of several; or else a little more."""
        found = [change for name in self._most if (change := self._highest(name, ()))]
        found = found[:1] if self._vendor.counts_cores else found
        found = found or self._several() or self._larger()
        return [(self._summary(each), self._rewrite(each)) for each in found] + self._company()

    def _company(self) -> list[tuple[Smaller, Rewrite]]:
        rewrites = (Rewrite(annotations=dict([each])) for each in self._vendor.companies)
        return [(Smaller(), each) for each in islice(filter(self._works, rewrites), 1)]

    def _several(self) -> list[_Change]:
        vendor = self._vendor
        names = [name for name in self._most if self._below(name)]
        change: _Change = tuple((name, self._below(name)[0]) for name in names)
        if vendor.counts_cores or not (change and self._passes(change)):
            return []
        for name in sorted(names, key=lambda name: name != vendor.count):
            rest = tuple(each for each in change if each[0] != name)
            change = rest if self._passes(rest) else self._highest(name, rest) or change
        return [change] if change else []

    def _larger(self) -> list[_Change]:
        """For an amount that no card is cut or wired for, or that must match its company."""
        vendor, count = self._vendor, self._most.get(self._vendor.count, 0)
        counts = self._slices or range(count, 2 * count)
        changes = [(vendor.memory, each // vendor.memory_unit) for each in self._fixed]
        changes += ((vendor.count, each) for each in counts)
        more = (((name, value),) for name, value in changes if value > self._most.get(name, value))
        return [found] if (found := next(filter(self._passes, more), None)) else []

    def _below(self, name: str) -> Sequence[int]:
        vendor, most = self._vendor, self._most[name]
        if name == vendor.memory and self._fixed:
            return [value for each in self._fixed if (value := each // vendor.memory_unit) < most]
        if name == vendor.memory:
            return range(1, min(most, self._largest // vendor.memory_unit + 1))
        return range(1, min(most, 256))

    def _highest(self, name: str, rest: _Change) -> _Change | None:
        vendor, values = self._vendor, self._below(name)

        def passes(value: int) -> bool:
            return self._passes((*rest, (name, value)))

        if name == vendor.count or vendor.counts_cores or (name == vendor.memory and self._fixed):
            best = next(filter(passes, reversed(values)), 0)
        else:
            passing = bisect_left(values, True, key=lambda value: not passes(value))
            best = values[passing - 1] if passing else 0
        return (*rest, (name, best)) if best else None

    def _value(self, ask: Ask, name: str) -> int:
        vendor = self._vendor
        if name == vendor.count:
            return ask.slices or ask.cards
        if name == vendor.memory:
            return -(-(ask.memory or self._largest) // vendor.memory_unit)
        return ask.cards * ask.memory if vendor.counts_cores else ask.cores

    def _limits(self, ask: Ask, change: _Change) -> _Limits:
        vendor = self._vendor
        found: _Limits = {
            name: str(value)
            for name, value in change
            if value < self._value(ask, name) or self._value(ask, name) == self._most[name]
        }
        # What admission has worked out from the old amounts would contradict the new.
        stale: tuple[str, ...] = ()
        if vendor.counts_cores and vendor.cores in found:
            stale = (vendor.count,)
        elif vendor.count in found and (ask.slices or vendor.memory_is_total):
            stale = vendor.memory, vendor.cores
        elif vendor.count in found and vendor.several_are_whole:
            stale = (vendor.cores,)
        written = self._form.written(ask, "limits")
        return found | {name: None for name in stale if name in written and name not in found}

    def _rewrite(self, change: _Change) -> Rewrite:
        asks = self._pod.request.asks
        limits = {ask.container.name: each for ask in asks if (each := self._limits(ask, change))}
        return self._form.with_requests(Rewrite(limits=limits), asks)

    def _test(self, change: _Change) -> bool:
        return bool(change) and self._works(self._rewrite(change))

    def _works(self, rewrite: Rewrite) -> bool:
        old = self._pod.request
        new = self._form.request_with(old.asks, rewrite)
        if not new or new.asks == old.asks:
            return False
        return self._fits(replace(self._pod, request=old._replace(asks=new.asks, plain=new.plain)))

    def _summary(self, change: _Change) -> Smaller:
        vendor, values = self._vendor, dict(change)
        memory, cores = values.get(vendor.memory), values.get(vendor.cores)
        return Smaller(
            values.get(vendor.count),
            memory and memory * vendor.memory_unit,
            cores and units.percent(vendor, cores),
        )
