"""A ResourceQuota object."""

from hami_operator.formats import Json
from hami_operator.formats.limits import Defaults, read_memory
from hami_operator.formats.quantities import quantity
from hami_operator.model.quotas import Quota
from hami_operator.model.selectors import Requirement

_BYTES_FROM = 2**30
"""A namespace can have millions of MiB, so in a quota only 1Gi and up is taken for bytes."""


def read_quota(body: Json, defaults: Defaults) -> Quota:
    spec = body.get("spec") or {}
    hard = spec.get("hard") or {}
    expressions = (spec.get("scopeSelector") or {}).get("matchExpressions") or ()
    scopes = [Requirement(scope) for scope in spec.get("scopes") or ()] + [
        Requirement(each["scopeName"], each["operator"], tuple(each.get("values") or ()))
        for each in expressions
    ]
    vendor = defaults.vendor
    memory, cores = hard.get(vendor.quota_memory), hard.get(vendor.quota_cores)
    return Quota(
        namespace=body["metadata"]["namespace"],
        name=body["metadata"]["name"],
        memory=None if memory is None else _memory(str(memory), defaults.memory_factor),
        cores=None if cores is None else int(quantity(cores)),
        scopes=tuple(scopes),
    )


def _memory(text: str, memory_factor: int) -> int:
    value = int(quantity(text))
    if value >= _BYTES_FROM or text.endswith("Mi"):
        return read_memory(value, memory_factor)
    return value * memory_factor
