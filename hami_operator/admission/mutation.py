"""A new pod as it should be stored. Pure, and a second pass changes nothing."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

from hami_operator.admission import overrides
from hami_operator.admission.amounts import settle
from hami_operator.admission.annotations import check_target, read_annotations, targets
from hami_operator.admission.authorship import Authorship
from hami_operator.admission.bounds import check_demands, check_size
from hami_operator.admission.consent import check_consent
from hami_operator.admission.profiles import needs_all_nodes
from hami_operator.admission.spelling import check_spelling, idle_bans
from hami_operator.formats import FormatError, Json, names, shown
from hami_operator.formats.choices import comma_list
from hami_operator.formats.limits import (
    Defaults,
    Limits,
    containers,
    read_memory,
    resources,
    whole_limit,
)
from hami_operator.formats.pods import is_preemptible, read_group, read_pod, read_request
from hami_operator.formats.publication import PublicSettings
from hami_operator.formats.quantities import quantity
from hami_operator.model.books import Snapshot
from hami_operator.model.requests import Request
from hami_operator.placement.foreign import is_meant_for_them
from hami_operator.placement.quota import all_cards, least_amount
from hami_operator.vendors.nvidia import NVIDIA, VISIBLE_DEVICES_ENV

_DEFAULT_SCHEDULER = "default-scheduler"
_UNITS = ("MiB of GPU memory", "GPU cores", "cards")
_NO_BOOKS = Snapshot()


class Admitted(NamedTuple):
    pod: Json
    warnings: list[str]


def admit(original: Json, settings: PublicSettings, books: Snapshot = _NO_BOOKS) -> Admitted:
    """Raises `FormatError` for a pod that must be refused."""
    scheduler = original["spec"].get("schedulerName") or _DEFAULT_SCHEDULER
    if ours := scheduler in (_DEFAULT_SCHEDULER, *settings.defaults.profiles):
        check_size(original)
    pod = copy.deepcopy(original)
    metadata, spec = pod.setdefault("metadata", {}), pod["spec"]
    annotations = metadata.get("annotations") or {}
    for key in (*names.guarded([NVIDIA]), names.WAKE):
        annotations.pop(key, None)
    (metadata.get("labels") or {}).pop(names.ASSIGNED_NODE, None)
    asked = read_annotations(annotations)
    if not ours:
        if (
            asked
            and asked.cards != 0
            and not any(NVIDIA.count in resources(body) for _, body in containers(spec))
        ):
            raise FormatError(
                f"schedulerName is {shown(scheduler)}, which knows nothing of {names.ASK_COUNT} "
                f"annotations; remove it or write {settings.defaults.scheduler}"
            )
        return Admitted(pod, [])
    if not spec.get("containers"):
        raise FormatError("spec.containers is empty; add a container")
    warnings = _settle_limits(pod, asked, settings, books)
    check_spelling(pod, settings.defaults.memory_factor)
    request = read_request(pod, settings.defaults)
    if (group := read_group(metadata)) or request.asks:
        check_demands(pod)
        is_preemptible(annotations)  # It raises for nonsense.
        warnings += check_consent(metadata, bool(group))
        may_pass = books.foreign_nodes and scheduler == _DEFAULT_SCHEDULER and not asked
        if may_pass and is_meant_for_them(books, read_pod(pod, settings.defaults)):
            return Admitted(pod, warnings)
        _route(spec, settings.defaults, books)
    if request.asks:
        _check_ceilings(request, metadata.get("namespace", ""), settings, books)
        overrides.check_pod(annotations)
        warnings += (*_prepare(spec, request, settings), *idle_bans(request.selector, books))
    return Admitted(pod, warnings)


def _settle_limits(
    pod: Json, asked: Limits | None, settings: PublicSettings, books: Snapshot
) -> list[str]:
    metadata, spec = pod["metadata"], pod["spec"]
    ranges = books.limit_ranges.get(metadata.get("namespace", ""))
    authorship = Authorship(pod, list(ranges.values()) if ranges else ())
    chosen: tuple[str, ...] = ()
    if asked:
        is_named = comma_list(metadata["annotations"].get(names.ASK_CONTAINER, ""))
        chosen = targets(metadata["annotations"], spec, authorship.own_containers())
        if not is_named:
            check_target(chosen[0], spec, authorship)
    warnings, by_default = [], False
    for container, body in containers(spec):
        authorship.align_requests(body)
        given = authorship.given(body)
        warnings += settle(body, given, asked if container.name in chosen else None, settings)
        if quantity(given.defaults.get(NVIDIA.count, 0)) and not whole_limit(body, NVIDIA.count):
            authorship.note_zeroed(container.name)
            by_default = True
    if by_default and not read_request(pod, settings.defaults).asks:
        warnings.append(
            f"the pod gets no card, as a LimitRange's {NVIDIA.count} is only a default for "
            "containers that ask for a GPU; to get one, write that limit"
        )
    return warnings


def _check_ceilings(
    request: Request, namespace: str, settings: PublicSettings, books: Snapshot
) -> None:
    """Kubernetes compares only the numbers, so a percentage or another unit would pass."""
    for name, ranged in (books.limit_ranges.get(namespace) or {}).items():
        if NVIDIA.memory not in ranged.ceilings:
            continue
        most = read_memory(
            int(quantity(ranged.ceilings[NVIDIA.memory])), settings.defaults.memory_factor
        )
        sizes = {(card.model, card.memory): card for card in all_cards(books)}.values()
        cards = [card for card in sizes if request.selector.accepts_model(card.model)]
        for ask in request.asks:
            if (memory := max(map(ask.memory_on, cards), default=ask.memory)) > most:
                raise FormatError(
                    f"container {ask.container.name} could get {memory} MiB of a card, and "
                    f"LimitRange {name} allows {most}; ask for at most {most}Mi"
                )


def _route(spec: Json, defaults: Defaults, books: Snapshot) -> None:
    if node := spec.get("nodeName"):
        raise FormatError(
            f"spec.nodeName is {shown(node)}, which skips the scheduler that picks the cards; "
            f"remove it and write nodeSelector: {{kubernetes.io/hostname: {node}}}"
        )
    sampling, thorough = defaults.profiles
    if spec.get("schedulerName") != thorough:
        spec["schedulerName"] = thorough if needs_all_nodes(spec, books) else sampling


def _prepare(spec: Json, request: Request, settings: PublicSettings) -> Iterator[str]:
    if settings.runtime_class and not spec.get("runtimeClassName"):
        spec["runtimeClassName"] = settings.runtime_class
    asks = {ask.container: ask for ask in request.asks}
    for container, body in containers(spec):
        if ask := asks.get(container):
            yield from overrides.confine(body, request.wants_alone(ask), settings)
        elif settings.hide_unrequested_gpus:
            overrides.set_variable(body, VISIBLE_DEVICES_ENV, "void")


def check_quotas(body: Json, books: Snapshot, settings: PublicSettings) -> None:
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
