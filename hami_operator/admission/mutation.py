"""A new pod as it should be stored. Pure, and a second pass changes nothing."""

import copy
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hami_operator.admission import overrides, vendors
from hami_operator.admission.amounts import settle
from hami_operator.admission.annotations import check_target, read_annotations, targets
from hami_operator.admission.authorship import Authorship
from hami_operator.admission.bounds import check_bulk, check_demands, check_size
from hami_operator.admission.consent import check_consent
from hami_operator.admission.profiles import needs_all_nodes
from hami_operator.admission.spelling import about_mig, check_lists, check_spelling, idle_bans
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
from hami_operator.vendors import Vendor
from hami_operator.vendors.nvidia import VISIBLE_DEVICES_ENV

_DEFAULT_SCHEDULER = "default-scheduler"
_UNITS = ("MiB of GPU memory", "GPU cores", "cards")
_NO_BOOKS = Snapshot()


class Admitted(NamedTuple):
    pod: Json
    warnings: list[str]


def admit(original: Json, settings: PublicSettings, books: Snapshot = _NO_BOOKS) -> Admitted:
    """Raises `FormatError` for a pod that must be refused."""
    defaults = settings.defaults
    named = vendors.named(original["spec"], defaults.vendors)
    if all(each.is_default for each in named):
        return _admit_default(original, settings, books)
    if _scheduler(original) not in (_DEFAULT_SCHEDULER, *defaults.profiles):
        return Admitted(original, list(vendors.unheeded_asks(original, named[-1])))
    check_bulk(original)
    pod = copy.deepcopy(original)
    pod.setdefault("metadata", {})
    vendor, warnings = vendors.drop_defaults(pod, named, defaults, books)
    if vendor.is_default:
        admitted = _admit_default(pod, settings, books)
    else:
        admitted = _admit_other(pod, vendor, settings, books)
    return Admitted(admitted.pod, warnings + admitted.warnings)


def _admit_default(original: Json, settings: PublicSettings, books: Snapshot) -> Admitted:
    scheduler, defaults, vendor = _scheduler(original), settings.defaults, settings.defaults.vendor
    if ours := scheduler in (_DEFAULT_SCHEDULER, *defaults.profiles):
        check_size(original, vendor)
    pod = copy.deepcopy(original)
    metadata, spec = pod.setdefault("metadata", {}), pod["spec"]
    _strip(metadata, [vendor])
    annotations = metadata.get("annotations") or {}
    asked = read_annotations(annotations)
    if not ours:
        if (
            asked
            and asked.cards != 0
            and not any(vendor.count in resources(body) for _, body in containers(spec))
        ):
            raise FormatError(
                f"schedulerName is {shown(scheduler)}, which knows nothing of {names.ASK_COUNT} "
                f"annotations; remove it or write {defaults.scheduler}"
            )
        return Admitted(pod, [])
    if not spec.get("containers"):
        raise FormatError("spec.containers is empty; add a container")
    warnings = _settle_limits(pod, asked, settings, books)
    check_spelling(pod, defaults)
    request = read_request(pod, defaults)
    if (group := read_group(metadata)) or request.asks:
        warnings += _check_wishes(pod, vendor, bool(group))
        may_pass = books.foreign_nodes and scheduler == _DEFAULT_SCHEDULER and not asked
        if may_pass and is_meant_for_them(books, read_pod(pod, defaults)):
            return Admitted(pod, warnings)
        _route(spec, defaults, books)
    if spec.get("schedulerName") in defaults.profiles:
        _strip(metadata, defaults.vendors)
    if request.asks:
        _check_ceilings(request, metadata.get("namespace", ""), settings, books)
        overrides.check_pod(annotations)
        warnings += (
            *_prepare(spec, request, settings),
            *idle_bans(request.selector, vendor, books),
            *vendors.unheeded_choices(annotations, vendor, defaults.vendors),
            *about_mig(annotations, request.selector, books),
        )
    return Admitted(pod, warnings)


def _admit_other(pod: Json, vendor: Vendor, settings: PublicSettings, books: Snapshot) -> Admitted:
    metadata, spec, defaults = pod["metadata"], pod["spec"], settings.defaults
    annotations = metadata.get("annotations") or {}
    warnings = list(vendors.unheeded_choices(annotations, vendor, defaults.vendors))
    if _scheduler(pod) == _DEFAULT_SCHEDULER and vendors.needs_nothing(
        pod, vendor, defaults, books
    ):
        return Admitted(pod, [*vendors.unheeded_asks(pod, vendor), *warnings])
    check_size(pod, vendor)
    _strip(metadata, defaults.vendors)
    if mistake := next(vendors.unheeded_asks(pod, vendor), None):
        raise FormatError(mistake)
    warnings += vendors.settle_limits(pod, vendor, books)
    check_spelling(pod, defaults)
    check_lists(annotations, vendor)
    request = read_request(pod, defaults)
    if (group := read_group(metadata)) or request.asks:
        warnings += _check_wishes(pod, vendor, bool(group))
        _route(spec, defaults, books)
    if request.asks:
        _check_ceilings(request, metadata.get("namespace", ""), settings, books)
        warnings += (
            *vendors.prepare(pod, request, vendor),
            *idle_bans(request.selector, vendor, books),
        )
    return Admitted(pod, warnings)


def _scheduler(pod: Json) -> str:
    return pod["spec"].get("schedulerName") or _DEFAULT_SCHEDULER


def _strip(metadata: Json, rows: Iterable[Vendor]) -> None:
    """A copy of a pod has the original's allocation."""
    if annotations := metadata.get("annotations"):
        for key in (*names.guarded(rows), names.WAKE):
            annotations.pop(key, None)
    (metadata.get("labels") or {}).pop(names.ASSIGNED_NODE, None)


def _check_wishes(pod: Json, vendor: Vendor, in_group: bool) -> Iterator[str]:
    check_demands(pod, vendor)
    is_preemptible(pod["metadata"].get("annotations") or {})  # It raises for nonsense.
    return check_consent(pod["metadata"], in_group)


def _settle_limits(
    pod: Json, asked: Limits | None, settings: PublicSettings, books: Snapshot
) -> list[str]:
    metadata, spec, vendor = pod["metadata"], pod["spec"], settings.defaults.vendor
    ranges = books.limit_ranges.get(metadata.get("namespace", ""))
    authorship = Authorship(pod, list(ranges.values()) if ranges else (), vendor)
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
        if quantity(given.defaults.get(vendor.count, 0)) and not whole_limit(body, vendor.count):
            authorship.note_zeroed(container.name)
            by_default = True
    if by_default and not read_request(pod, settings.defaults).asks:
        warnings.append(
            f"the pod gets no card, as a LimitRange's {vendor.count} is only a default for "
            "containers that ask for a GPU; to get one, write that limit"
        )
    return warnings


def _check_ceilings(
    request: Request, namespace: str, settings: PublicSettings, books: Snapshot
) -> None:
    """Kubernetes compares only the numbers, so a percentage or another unit would pass."""
    vendor = settings.defaults.vendors[request.vendor]
    for name, ranged in (books.limit_ranges.get(namespace) or {}).items():
        if vendor.memory not in ranged.ceilings:
            continue
        most = read_memory(
            int(quantity(ranged.ceilings[vendor.memory])), settings.defaults.memory_unit(vendor)
        )
        kinds = (card for card in books.tree.cards if card.vendor == vendor.key)
        cards = [card for card in kinds if request.selector.accepts_model(card.model)]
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
    vendor = settings.defaults.vendors[pod.vendor]
    units = (f"MiB of {vendor.memory}", vendor.cores, vendor.count) if pod.vendor else _UNITS
    for quota in sorted(covering):
        for what, limit, needed in zip(units, quota.limits, least, strict=True):
            if limit is not None and needed > limit:
                raise FormatError(
                    f"the pod needs at least {needed} {what}, and ResourceQuota {quota.name} "
                    f"allows {limit} in all; ask for less or raise the quota"
                )
