"""A new pod as it should be stored. Pure, and a second pass changes nothing."""

import copy
import math
from typing import NamedTuple

from hami_operator.admission.annotations import read_annotations, targets
from hami_operator.admission.bounds import check_demands, check_size
from hami_operator.admission.profiles import needs_all_nodes
from hami_operator.formats import FormatError, Json, names, shown
from hami_operator.formats.limits import (
    Defaults,
    Limits,
    containers,
    read_limits,
    resources,
    whole_limit,
)
from hami_operator.formats.pods import read_group, read_pod, read_request
from hami_operator.formats.quantities import BYTES_FROM
from hami_operator.model.books import Snapshot
from hami_operator.model.cards import WHOLE
from hami_operator.placement.foreign import is_meant_for_them
from hami_operator.placement.quota import all_cards, least_amount
from hami_operator.settings import OperatorSettings
from hami_operator.vendors.nvidia import CORE_POLICY_ENV, NVIDIA, PRIORITY_ENV, VISIBLE_DEVICES_ENV

_DEFAULT_SCHEDULER = "default-scheduler"
_UNITS = ("MiB of GPU memory", "GPU cores", "cards")
_NO_BOOKS = Snapshot()
_FIELDS = (
    (NVIDIA.count, names.ASK_COUNT),
    (NVIDIA.memory, names.ASK_MEMORY),
    (NVIDIA.percent, names.ASK_MEMORY),
    (NVIDIA.cores, names.ASK_CORES),
)
"""The resource and the annotation for each field of `Limits`."""


class Admitted(NamedTuple):
    pod: Json
    warnings: list[str]


def admit(original: Json, settings: OperatorSettings, books: Snapshot = _NO_BOOKS) -> Admitted:
    """Raises `FormatError` for a pod that must be refused."""
    scheduler = original["spec"].get("schedulerName") or _DEFAULT_SCHEDULER
    if ours := scheduler in (_DEFAULT_SCHEDULER, *settings.defaults.profiles):
        check_size(original)
    pod = copy.deepcopy(original)
    metadata, spec = pod.setdefault("metadata", {}), pod["spec"]
    annotations = metadata.get("annotations") or {}
    for key in (*names.guarded(NVIDIA), names.WAKE):
        annotations.pop(key, None)
    (metadata.get("labels") or {}).pop(names.ASSIGNED_NODE, None)
    asked = read_annotations(annotations)
    if not ours:
        if asked and not any(NVIDIA.count in resources(body) for _, body in containers(spec)):
            raise FormatError(
                f"schedulerName is {shown(scheduler)}, which knows nothing of {names.ASK_COUNT} "
                f"annotations; remove it or write {settings.scheduler_name}"
            )
        return Admitted(pod, [])
    if not spec.get("containers"):
        raise FormatError("spec.containers is empty; add a container")
    if books.foreign_nodes and scheduler == _DEFAULT_SCHEDULER and not asked:
        check_demands(pod)
        if is_meant_for_them(books, read_pod(pod, settings.defaults)):
            return Admitted(pod, [])
    chosen = targets(annotations, spec) if asked else ()
    warnings: list[str] = []
    for container, body in containers(spec):
        _fill_limits(body, asked if container.name in chosen else None, settings, warnings)
    users = {ask.container for ask in read_request(pod, settings.defaults).asks}
    if read_group(metadata) or users:
        _route(spec, settings.defaults, books)
        check_demands(pod)
    if users:
        if settings.runtime_class and not spec.get("runtimeClassName"):
            spec["runtimeClassName"] = settings.runtime_class
        for container, body in containers(spec):
            _prepare(body, container in users, settings)
    return Admitted(pod, warnings)


def _fill_limits(
    container: Json, asked: Limits | None, settings: OperatorSettings, warnings: list[str]
) -> None:
    name, factor = container["name"], settings.memory_factor
    limits = read_limits(container, factor)
    if (whole_limit(container, NVIDIA.memory) or 0) >= BYTES_FROM:
        written = resources(container)[NVIDIA.memory]
        if (limits.memory or 0) >= BYTES_FROM:
            raise FormatError(
                f"container {name}: {NVIDIA.memory} is {written}; no card is that large"
            )
        warnings.append(
            f"container {name}: {NVIDIA.memory} {written} was read as {limits.memory} MiB"
        )
    if asked:
        limits = _merged(name, limits, asked, factor)
        if settings.default_memory and not (limits.memory or limits.percent):
            limits = limits._replace(percent=WHOLE)
    if limits.cards is None and limits != Limits():
        if not settings.default_gpus:
            raise FormatError(f"container {name} has GPU limits and no count; add {NVIDIA.count}")
        limits = limits._replace(cards=settings.default_gpus)
    unsized = limits.memory is None and limits.percent is None
    if limits.cards and limits.cores is None and (unsized or limits.percent == WHOLE):
        limits = limits._replace(cores=WHOLE)
    in_units = limits._replace(memory=limits.memory and math.ceil(limits.memory / factor))
    for (resource, _), value in zip(_FIELDS, in_units, strict=True):
        if value is not None:
            _set_limit(container, resource, value)


def _merged(container: str, limits: Limits, asked: Limits, factor: int) -> Limits:
    if asked.memory:
        asked = asked._replace(memory=math.ceil(asked.memory / factor) * factor)
    clashes = [
        pair
        for pair, written, wanted in zip(_FIELDS, limits, asked, strict=True)
        if None not in (written, wanted) and written != wanted
    ]
    if asked.memory and limits.percent and not limits.memory:
        clashes.append((NVIDIA.percent, names.ASK_MEMORY))
    if asked.percent and limits.memory:
        clashes.append((NVIDIA.memory, names.ASK_MEMORY))
    if clashes:
        resource, key = clashes[0]
        values = dict(zip((each for each, _ in _FIELDS), limits, strict=True))
        raise FormatError(
            f"container {container}: the limit {resource}: {values[resource]} disagrees with "
            f"the annotation {key}; remove one of them"
        )
    merged = Limits(*(w if w is not None else a for w, a in zip(limits, asked, strict=True)))
    return merged if merged.cards is not None else merged._replace(cards=1)


def _set_limit(container: Json, resource: str, value: int) -> None:
    section = container.setdefault("resources", {})
    if resource not in section.get("limits", {}) or whole_limit(container, resource) != value:
        # Kubernetes wants an extended resource's request to equal its limit.
        for side in ("limits", "requests"):
            section.setdefault(side, {})[resource] = str(value)


def _route(spec: Json, defaults: Defaults, books: Snapshot) -> None:
    if node := spec.get("nodeName"):
        raise FormatError(
            f"spec.nodeName is {shown(node)}, which skips the scheduler that picks the cards; "
            f"remove it and write nodeSelector: {{kubernetes.io/hostname: {node}}}"
        )
    sampling, thorough = defaults.profiles
    if spec.get("schedulerName") != thorough:
        spec["schedulerName"] = thorough if needs_all_nodes(spec, books) else sampling


def _prepare(container: Json, has_cards: bool, settings: OperatorSettings) -> None:
    if not has_cards:
        if settings.hide_unrequested_gpus:
            _set_env(container, VISIBLE_DEVICES_ENV, "void")
        return
    if (container.get("securityContext") or {}).get("privileged"):
        raise FormatError(
            f"container {container['name']} is privileged, so it would see every card on the "
            "node; remove securityContext.privileged or its GPU request"
        )
    if (priority := whole_limit(container, NVIDIA.priority, 1024)) is not None:
        _set_env(container, PRIORITY_ENV, str(priority))
    if settings.core_policy != "default":
        _set_env(container, CORE_POLICY_ENV, settings.core_policy)


def _set_env(container: Json, name: str, value: str) -> None:
    others = [entry for entry in container.get("env") or () if entry.get("name") != name]
    wanted = {"name": name, "value": value}
    if len(container.get("env") or ()) != len(others) + 1 or wanted not in container["env"]:
        container["env"] = [*others, wanted]


def check_quotas(body: Json, books: Snapshot, settings: OperatorSettings) -> None:
    """Refuse a pod that would not fit a quota even in an empty namespace."""
    pod = read_pod(body, settings.defaults)
    quotas = (books.quotas.get(pod.namespace) or {}).values()
    if not pod.ours or not (covering := [quota for quota in quotas if quota.covers(pod.traits)]):
        return
    least = least_amount(pod.request, all_cards(books))
    for quota in sorted(covering):
        for what, limit, needed in zip(_UNITS, quota.limits, least, strict=True):
            if limit is not None and needed > limit:
                raise FormatError(
                    f"the pod needs at least {needed} {what}, and ResourceQuota {quota.name} "
                    f"allows {limit} in all; ask for less or raise the quota"
                )
