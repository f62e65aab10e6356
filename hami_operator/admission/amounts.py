"""One container's GPU limits as they are stored: from its own, the annotations and the defaults."""

import math
from collections.abc import Iterator

from hami_operator.admission.authorship import Given
from hami_operator.formats import FormatError, Json, names
from hami_operator.formats.limits import Defaults, Limits, read_limits, resources, whole_limit
from hami_operator.formats.publication import PublicSettings
from hami_operator.formats.quantities import BYTES_FROM
from hami_operator.model.cards import WHOLE
from hami_operator.vendors import Vendor

AGAIN = "; change a bare Pod's manifest to match, or it cannot be applied twice"

_KEYS = (names.ASK_COUNT, names.ASK_MEMORY, names.ASK_MEMORY, names.ASK_CORES)
"""The annotation for each field of `Limits`."""


def limit_names(vendor: Vendor) -> tuple[str, ...]:
    """The resource for each field of `Limits`."""
    return vendor.count, vendor.memory, vendor.percent, vendor.cores


def as_annotations(vendor: Vendor) -> dict[str, str]:
    return dict(zip(limit_names(vendor), _KEYS, strict=True))


def settle(
    container: Json, given: Given, annotated: Limits | None, settings: PublicSettings
) -> list[str]:
    """Returns the warnings."""
    name, factor = container["name"], settings.defaults.memory_factor
    vendor = settings.defaults.vendor
    limits = _read(name, given.asked, settings.defaults)
    warnings = list(_about_bytes(container, given.asked, limits, vendor))
    if annotated:
        limits = _merged(name, limits, annotated, settings.defaults)
    if limits.cards == 0 or not (annotated or limits != Limits()):
        return list(clear(container, given, vendor))
    limits = _with_defaults(name, limits, given, settings)
    if limits.cards is None:
        if not (annotated or settings.defaults.cards):
            raise FormatError(f"container {name} has GPU limits and no count; add {vendor.count}")
        limits = limits._replace(cards=1 if annotated else settings.defaults.cards)
    if annotated and settings.defaults.memory and not (limits.memory or limits.percent):
        limits = limits._replace(percent=WHOLE)
    in_units = limits._replace(memory=limits.memory and math.ceil(limits.memory / factor))
    for resource, value in zip(limit_names(vendor), in_units, strict=True):
        if value is not None:
            set_limit(container, resource, value, vendor)
    return warnings


def _about_bytes(container: Json, asked: Json, limits: Limits, vendor: Vendor) -> Iterator[str]:
    size = vendor.memory in asked and whole_limit(container, vendor.memory, vendor=vendor)
    if (size or 0) >= BYTES_FROM:
        where, written = f"container {container['name']}: {vendor.memory}", asked[vendor.memory]
        if (limits.memory or 0) >= BYTES_FROM:
            raise FormatError(f"{where} is {written}; no card is that large")
        yield f"{where} {written} was read as {limits.memory} MiB{AGAIN}"


def _merged(container: str, limits: Limits, annotated: Limits, defaults: Defaults) -> Limits:
    factor, vendor = defaults.memory_factor, defaults.vendor
    if annotated.cards == 0:
        annotated = Limits(cards=0)
    elif annotated.memory:
        annotated = annotated._replace(memory=math.ceil(annotated.memory / factor) * factor)
    pairs = list(zip(limits, annotated, strict=True))
    clashes = [
        (resource, key, written)
        for resource, key, (written, wanted) in zip(limit_names(vendor), _KEYS, pairs, strict=True)
        if None not in (written, wanted) and written != wanted
    ]
    if annotated.memory and limits.percent and not limits.memory:
        clashes.append((vendor.percent, names.ASK_MEMORY, limits.percent))
    if annotated.percent and limits.memory:
        clashes.append((vendor.memory, names.ASK_MEMORY, limits.memory))
    if limits.cards == 0 and annotated.cards is None:
        keys = (key for key, value in zip(_KEYS, annotated, strict=True) if value is not None)
        clashes.append((vendor.count, next(keys, names.ASK_CONTAINER), 0))
    if clashes:
        resource, key, written = clashes[0]
        raise FormatError(
            f"container {container}: the limit {resource}: {written} disagrees with "
            f"the annotation {key}; remove one of them"
        )
    return Limits(*(wanted if written is None else written for written, wanted in pairs))


def _read(container: str, amounts: Json, defaults: Defaults) -> Limits:
    body = {"name": container, "resources": {"limits": amounts}}
    return read_limits(body, defaults.memory_factor, defaults.vendor)


def _with_defaults(name: str, limits: Limits, given: Given, settings: PublicSettings) -> Limits:
    vendor = settings.defaults.vendor
    # "At most 4 cards" does not mean that a share is on four.
    no_count = {vendor.count: 0} if vendor.count in given.ceilings else {}
    defaults = _read(name, given.defaults | no_count, settings.defaults)
    if limits.memory or limits.percent:
        # They are one amount, so a default for either form must not win over the other.
        defaults = defaults._replace(memory=defaults.memory and 0, percent=defaults.percent and 0)
    elif defaults.memory:
        defaults = defaults._replace(percent=defaults.percent and 0)
    defaults = defaults._replace(cards=defaults.cards or None)
    full = Limits(*(d if own is None else own for own, d in zip(limits, defaults, strict=True)))
    # Nor does "at most all the cores" mean that a share has its card to itself.
    uncapped = vendor.cores in given.ceilings and defaults.cores == WHOLE
    if uncapped and limits.cores is None and (full.memory or full.percent not in (None, 0, WHOLE)):
        return full._replace(cores=settings.defaults.cores)
    return full


def clear(container: Json, given: Given, vendor: Vendor) -> Iterator[str]:
    """No node offers these resources, so any but 0 would keep the pod waiting for ever.

    They are not removed, since a LimitRange would fill them in again or miss them.
    """
    present = [each for each in vendor.resources if each in resources(container)]
    unused = [each for each in present if whole_limit(container, each, vendor=vendor)]
    name = container["name"]
    if written := [each for each in unused if each in given.asked]:
        yield f"container {name} asks for no card, so its {', '.join(written)} was set to 0{AGAIN}"
    for resource in {*unused, vendor.count} if present else ():
        set_limit(container, resource, 0, vendor)


def set_limit(container: Json, resource: str, value: int, vendor: Vendor) -> None:
    section = container.setdefault("resources", {})
    written = whole_limit(container, resource, vendor=vendor)
    if resource not in section.get("limits", {}) or written != value:
        # Kubernetes wants an extended resource's request to equal its limit.
        for side in ("limits", "requests"):
            section.setdefault(side, {})[resource] = str(value)
