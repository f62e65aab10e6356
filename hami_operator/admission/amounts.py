"""One container's GPU limits as they are stored: from its own, the annotations and the defaults."""

import math
from collections.abc import Iterator

from hami_operator.admission.authorship import Given
from hami_operator.formats import FormatError, Json, names
from hami_operator.formats.limits import Limits, read_limits, resources, whole_limit
from hami_operator.formats.publication import PublicSettings
from hami_operator.formats.quantities import BYTES_FROM
from hami_operator.model.cards import WHOLE
from hami_operator.vendors.nvidia import NVIDIA

AGAIN = "; change a bare Pod's manifest to match, or it cannot be applied twice"

AS_ANNOTATION = {
    NVIDIA.count: names.ASK_COUNT,
    NVIDIA.memory: names.ASK_MEMORY,
    NVIDIA.percent: names.ASK_MEMORY,
    NVIDIA.cores: names.ASK_CORES,
}
"""The resource and the annotation for each field of `Limits`."""
_RESOURCES, _KEYS = AS_ANNOTATION.keys(), AS_ANNOTATION.values()


def settle(
    container: Json, given: Given, annotated: Limits | None, settings: PublicSettings
) -> list[str]:
    """Returns the warnings."""
    name, factor = container["name"], settings.defaults.memory_factor
    limits = _read(name, given.asked, factor)
    warnings = list(_about_bytes(container, given.asked, limits))
    if annotated:
        limits = _merged(name, limits, annotated, factor)
    if limits.cards == 0 or not (annotated or limits != Limits()):
        return list(_clear(container, given))
    limits = _with_defaults(name, limits, given, settings)
    if limits.cards is None:
        if not (annotated or settings.defaults.cards):
            raise FormatError(f"container {name} has GPU limits and no count; add {NVIDIA.count}")
        limits = limits._replace(cards=1 if annotated else settings.defaults.cards)
    if annotated and settings.defaults.memory and not (limits.memory or limits.percent):
        limits = limits._replace(percent=WHOLE)
    in_units = limits._replace(memory=limits.memory and math.ceil(limits.memory / factor))
    for resource, value in zip(_RESOURCES, in_units, strict=True):
        if value is not None:
            _set_limit(container, resource, value)
    return warnings


def _about_bytes(container: Json, asked: Json, limits: Limits) -> Iterator[str]:
    if NVIDIA.memory in asked and (whole_limit(container, NVIDIA.memory) or 0) >= BYTES_FROM:
        where, written = f"container {container['name']}: {NVIDIA.memory}", asked[NVIDIA.memory]
        if (limits.memory or 0) >= BYTES_FROM:
            raise FormatError(f"{where} is {written}; no card is that large")
        yield f"{where} {written} was read as {limits.memory} MiB{AGAIN}"


def _merged(container: str, limits: Limits, annotated: Limits, factor: int) -> Limits:
    if annotated.cards == 0:
        annotated = Limits(cards=0)
    elif annotated.memory:
        annotated = annotated._replace(memory=math.ceil(annotated.memory / factor) * factor)
    pairs = list(zip(limits, annotated, strict=True))
    clashes = [
        (resource, key, written)
        for resource, key, (written, wanted) in zip(_RESOURCES, _KEYS, pairs, strict=True)
        if None not in (written, wanted) and written != wanted
    ]
    if annotated.memory and limits.percent and not limits.memory:
        clashes.append((NVIDIA.percent, names.ASK_MEMORY, limits.percent))
    if annotated.percent and limits.memory:
        clashes.append((NVIDIA.memory, names.ASK_MEMORY, limits.memory))
    if limits.cards == 0 and annotated.cards is None:
        keys = (key for key, value in zip(_KEYS, annotated, strict=True) if value is not None)
        clashes.append((NVIDIA.count, next(keys, names.ASK_CONTAINER), 0))
    if clashes:
        resource, key, written = clashes[0]
        raise FormatError(
            f"container {container}: the limit {resource}: {written} disagrees with "
            f"the annotation {key}; remove one of them"
        )
    return Limits(*(wanted if written is None else written for written, wanted in pairs))


def _read(container: str, amounts: Json, factor: int) -> Limits:
    return read_limits({"name": container, "resources": {"limits": amounts}}, factor)


def _with_defaults(name: str, limits: Limits, given: Given, settings: PublicSettings) -> Limits:
    # "At most 4 cards" does not mean that a share is on four.
    no_count = {NVIDIA.count: 0} if NVIDIA.count in given.ceilings else {}
    defaults = _read(name, given.defaults | no_count, settings.defaults.memory_factor)
    if limits.memory or limits.percent:
        # They are one amount, so a default for either form must not win over the other.
        defaults = defaults._replace(memory=defaults.memory and 0, percent=defaults.percent and 0)
    elif defaults.memory:
        defaults = defaults._replace(percent=defaults.percent and 0)
    defaults = defaults._replace(cards=defaults.cards or None)
    full = Limits(*(d if own is None else own for own, d in zip(limits, defaults, strict=True)))
    # Nor does "at most all the cores" mean that a share has its card to itself.
    uncapped = NVIDIA.cores in given.ceilings and defaults.cores == WHOLE
    if uncapped and limits.cores is None and (full.memory or full.percent not in (None, 0, WHOLE)):
        return full._replace(cores=settings.defaults.cores)
    return full


def _clear(container: Json, given: Given) -> Iterator[str]:
    """No node offers these resources, so any but 0 would keep the pod waiting for ever.

    They are not removed, since a LimitRange would fill them in again or miss them.
    """
    present = [each for each in NVIDIA.resources if each in resources(container)]
    unused = [each for each in present if whole_limit(container, each)]
    name = container["name"]
    if written := [each for each in unused if each in given.asked]:
        yield f"container {name} asks for no card, so its {', '.join(written)} was set to 0{AGAIN}"
    for resource in {*unused, NVIDIA.count} if present else ():
        _set_limit(container, resource, 0)


def _set_limit(container: Json, resource: str, value: int) -> None:
    section = container.setdefault("resources", {})
    if resource not in section.get("limits", {}) or whole_limit(container, resource) != value:
        # Kubernetes wants an extended resource's request to equal its limit.
        for side in ("limits", "requests"):
            section.setdefault(side, {})[resource] = str(value)
