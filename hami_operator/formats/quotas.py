"""ResourceQuota and LimitRange objects."""

from collections.abc import Callable
from functools import cache

from immutables import Map

from hami_operator.formats import Json, names
from hami_operator.formats.limits import Defaults, read_memory
from hami_operator.formats.quantities import quantity
from hami_operator.model.quotas import LimitRange, Quota
from hami_operator.model.selectors import Requirement
from hami_operator.vendors import Vendor, Vendors


def _keys(*resources: str) -> tuple[str, ...]:
    return tuple(side + each for each in resources if each for side in ("limits.", "requests.", ""))


@cache
def _sides(vendor: Vendor) -> tuple[tuple[str, ...], ...]:
    """The keys for memory, cores and cards. Kubernetes stores any of them without a word."""
    ours = (names.ASK_MEMORY, names.ASK_CORES, names.ASK_COUNT) if vendor.is_default else ("",) * 3
    return tuple(map(_keys, vendor.quota_resources, ours))


@cache
def counted_keys(vendor: Vendor) -> tuple[str, ...]:
    return tuple(key for side in _sides(vendor) for key in side)


def read_quotas(body: Json, defaults: Defaults) -> tuple[Quota, ...]:
    """One for each vendor whose cards it limits."""
    hard = ((body.get("spec") or {}).get("hard") or {}).keys()
    named = (vendor for vendor in defaults.vendors if not hard.isdisjoint(counted_keys(vendor)))
    return tuple(read_quota(body, defaults, vendor) for vendor in named)


def read_quota(body: Json, defaults: Defaults, vendor: Vendor) -> Quota:
    spec = body.get("spec") or {}
    hard = spec.get("hard") or {}
    expressions = (spec.get("scopeSelector") or {}).get("matchExpressions") or ()
    scopes = [Requirement(scope) for scope in spec.get("scopes") or ()] + [
        Requirement(each["scopeName"], each["operator"], tuple(each.get("values") or ()))
        for each in expressions
    ]

    def tightest(keys: tuple[str, ...], read: Callable[[str], int]) -> int | None:
        return min((read(str(hard[key])) for key in keys if key in hard), default=None)

    def mebibytes(text: str) -> int:
        is_small = _whole(text) < vendor.gigabytes_below
        return _memory(text, 1024 if is_small else defaults.memory_unit(vendor))

    memory, cores, cards = _sides(vendor)
    return Quota(
        namespace=body["metadata"]["namespace"],
        name=body["metadata"]["name"],
        memory=tightest(memory, mebibytes),
        cores=tightest(cores, _whole),
        cards=tightest(cards, _whole),
        scopes=tuple(scopes),
        vendor=vendor.key,
    )


def read_limit_range(body: Json, vendors: Vendors) -> LimitRange:
    """The API server has made each maximum, or else minimum, a default too."""
    entries = (body.get("spec") or {}).get("limits") or ()

    def amounts(*sides: str) -> Map[str, str]:
        return Map(
            (resource, text)
            for entry in entries
            for side in sides
            for resource, text in (entry.get(side) or {}).items()
            if resource in vendors.resources and entry.get("type", "Container") == "Container"
        )

    return LimitRange(amounts("defaultRequest", "default"), amounts("max"))


def _whole(text: str) -> int:
    return int(quantity(text))


def _memory(text: str, memory_factor: int) -> int:
    """As in a pod, but that a namespace can have millions of MiB, and a pod cannot.

    The API server rewrites 2000000 as 2M and 163840000 as 163840k, and keeps 500M and 500Mi.
    """
    value = _whole(text)
    is_size = text.endswith(("i", "m")) or value >= (10**8 if text.endswith("M") else 10**9)
    return read_memory(value, memory_factor) if is_size else value * memory_factor
