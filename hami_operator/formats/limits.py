"""A container's GPU limits, with HAMi's meaning."""

from collections.abc import Iterator
from typing import NamedTuple

from hami_operator.formats import FormatError, Json, names, shown
from hami_operator.formats.caching import remembered
from hami_operator.formats.quantities import BYTES_FROM, mebibytes, quantity
from hami_operator.model.cards import WHOLE
from hami_operator.model.requests import Ask, Container, Policy, Role
from hami_operator.vendors import DEFAULT, SHIPPED, Vendor, Vendors
from hami_operator.vendors.seam import Limits as Limits

MOST_CARDS = 1024

_Text = str | float | None


class Defaults(NamedTuple):
    """What the settings contribute to the meaning of a pod."""

    scheduler: str = names.SCHEDULER
    cards: int = 1
    memory: int = 0
    cores: int = 0
    memory_factor: int = 1
    policy: Policy = Policy()
    vendors: Vendors = SHIPPED

    @property
    def vendor(self) -> Vendor:
        """The one that the other fields, and our annotations, are about."""
        return self.vendors.default

    def memory_unit(self, vendor: Vendor) -> int:
        return self.memory_factor if vendor.is_default else vendor.memory_unit

    @property
    def profiles(self) -> tuple[str, str]:
        """Our kube-scheduler's: the one that samples nodes, and the one that tries them all."""
        return self.scheduler, f"{self.scheduler}-all-nodes"


def containers(spec: Json) -> Iterator[tuple[Container, Json]]:
    inits = spec.get("initContainers") or ()
    for position, body in enumerate((*inits, *(spec.get("containers") or ()))):
        if position >= len(inits):
            role = Role.APP
        else:
            role = Role.SIDECAR if body.get("restartPolicy") == "Always" else Role.INIT
        yield Container(body.get("name", ""), position, role), body


def resources(container: Json) -> Json:
    section = container.get("resources") or {}
    return {**(section.get("requests") or {}), **(section.get("limits") or {})}


def read_limits(container: Json, memory_factor: int, vendor: Vendor = DEFAULT) -> Limits:
    given = resources(container)
    texts = tuple(map(given.get, (vendor.count, vendor.memory, vendor.percent, vendor.cores)))
    try:
        return _limits((texts, memory_factor, vendor))
    except FormatError as error:
        raise _about(container, error) from None


@remembered
def _limits(key: tuple[tuple[_Text, ...], int, Vendor]) -> Limits:
    (cards, size, percent, share), memory_factor, vendor = key
    memory = _whole(size, vendor.memory, vendor=vendor)
    memory = memory and read_memory(memory, memory_factor)
    cores = _whole(share, vendor.cores, MOST_CARDS if vendor.counts_cores else 2**60)
    if vendor.is_default:
        # HAMi takes any larger number for a whole card.
        cores = cores and min(cores, WHOLE)
    elif memory and not vendor.reads_bytes:
        memory += -memory % memory_factor
    return Limits(
        _whole(cards, vendor.count, MOST_CARDS),
        memory,
        _whole(percent, vendor.percent, WHOLE),
        cores,
    )


def read_memory(value: int, memory_factor: int) -> int:
    return mebibytes(quantity(value)) if value >= BYTES_FROM else value * memory_factor


def whole_limit(
    container: Json, resource: str, most: int = 2**60, vendor: Vendor = DEFAULT
) -> int | None:
    try:
        return _whole(resources(container).get(resource), resource, most, vendor)
    except FormatError as error:
        raise _about(container, error) from None


def _about(container: Json, error: FormatError) -> FormatError:
    return FormatError(f"container {container.get('name')}: {error}")


def _whole(text: _Text, resource: str, most: int = 2**60, vendor: Vendor = DEFAULT) -> int | None:
    if text is None:
        return None
    try:
        value = quantity(text)
    except FormatError as error:
        raise FormatError(f"{resource}: {error}") from None
    # A size such as 0.1Gi is not a whole number of bytes, and need not be.
    if resource == vendor.memory and BYTES_FROM <= value <= most:
        return int(value)
    if value != int(value) or not 0 <= value <= most:
        span = f"from 0 to {most}" if most <= MOST_CARDS else "from 0 up"
        raise FormatError(f"{resource} is {shown(text)}; write a whole number {span}")
    return int(value)


def to_ask(container: Container, limits: Limits, defaults: Defaults) -> Ask | None:
    if not limits.cards:
        return None
    memory = limits.memory or (0 if limits.percent else defaults.memory)
    percent = WHOLE if memory else limits.percent or WHOLE
    # Under HAMi, admission writes this rule's answer into the pod. Kueue would wait for that
    # resource, and no autoscaler would find a node with it.
    is_whole = limits.percent == WHOLE or (limits.memory is None and limits.percent is None)
    cores = limits.cores if limits.cores is not None else WHOLE if is_whole else defaults.cores
    return Ask(container, limits.cards, memory, percent, cores)
