"""The steps of admission for a pod that names another vendor's resources than the default one's."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from hami_operator.admission.amounts import AGAIN, clear, limit_names, set_limit
from hami_operator.admission.annotations import read_annotations
from hami_operator.admission.authorship import Authorship, Given
from hami_operator.admission.bounds import check_demands
from hami_operator.admission.overrides import remove_variables, set_variable
from hami_operator.formats import FormatError, Json, names, shown
from hami_operator.formats.asking import is_plain, only_one, settled, vendors_asked, wants_cards
from hami_operator.formats.limits import Defaults, Limits, containers, resources, whole_limit
from hami_operator.formats.pods import read_pod
from hami_operator.formats.quantities import BYTES_FROM
from hami_operator.model.books import Snapshot
from hami_operator.model.requests import Request, Role
from hami_operator.placement.foreign import is_meant_for_them
from hami_operator.vendors import Vendor, Vendors

MOST_WARNINGS = 8

_NOT_HONOURED = ("metax-tech.com/sgpu-topology-aware", "huawei.com/enpu-policy")
"""HAMi reads these."""
_LIST = re.compile(r"[^/]+/(no-?)?use-.*(type|uuid)", re.I)


def named(spec: Json, vendors: Vendors) -> list[Vendor]:
    return vendors_asked((resources(body) for _, body in containers(spec)), vendors)


def drop_defaults(
    pod: Json, rows: Sequence[Vendor], defaults: Defaults, books: Snapshot
) -> tuple[Vendor, list[str]]:
    """A LimitRange fills its amounts into every container. Zero those where no such card is wanted.

    Returns the pod's vendor, and the warnings.
    """
    if not (ranges := books.limit_ranges.get(pod["metadata"].get("namespace", ""))):
        return only_one(rows), []
    members, warnings = list(containers(pod["spec"])), []
    given: dict[Vendor, list[Given]] = {}
    for row in rows:
        authorship = Authorship(pod, list(ranges.values()), row)
        given[row] = [authorship.given(body) for _, body in members]
    asked = vendors_asked(
        (each.asked for some in given.values() for each in some), defaults.vendors
    )
    stock = [row for row in rows if not row.is_default and is_plain(members, row)]
    if not (asked or _asks_by_annotation(pod)):
        asked = stock[:1]
        warnings = [
            f"the pod gets no card, as a LimitRange's {row.count} is only a default for "
            "containers that ask for one; to get one, write that limit"
            for row, some in given.items()
            if not (asked or row.is_default) and any(row.count in each.defaults for each in some)
        ]
    if (vendor := only_one(asked or [defaults.vendor])) in stock:
        # A default for the maker's own plugin gives each container a card, as it does without us.
        del given[vendor]
    for row, some in given.items():
        for (_, body), each in zip(members, some, strict=True):
            # The default vendor's own pods are left to `amounts.settle`.
            if not (row is vendor and (row.is_default or wants_cards(each.asked, row))):
                warnings += clear(body, each, row)
            elif not row.is_default and row.count in each.ceilings:
                # "At most 4 cards" does not mean that a share is on four.
                set_limit(body, row.count, 1, row)
    return vendor, warnings


def needs_nothing(body: Json, vendor: Vendor, defaults: Defaults, books: Snapshot) -> bool:
    """Whether it is for the maker's own plugin, which may take a count that we would refuse."""
    members = list(containers(body["spec"]))
    ours = set(vendor.resources) - set(vendor.stock_resources)
    if any(resources(each).get(name, 0) not in ("0", 0) for _, each in members for name in ours):
        return False  # The default scheduler would wait for a node that offers it.
    if any(card.vendor == vendor.key for card in books.tree.cards):
        check_demands(body, vendor)  # Its rules are about to be tried on each node with such cards.
    pod = read_pod(body, defaults)
    annotations = body["metadata"].get("annotations") or {}
    wishes = annotations.keys() & {*vendor.choice_keys, names.GROUP_MINIMUM}
    if pod.problem and not wishes and is_plain(members, vendor):
        asks = (vendor.ask(members[0][0], Limits(), {}),)
        pod = replace(pod, request=pod.request._replace(asks=asks, plain=True))
    return is_meant_for_them(books, pod)


def settle_limits(pod: Json, vendor: Vendor, books: Snapshot) -> Iterator[str]:
    """Yields the warnings."""
    annotations = pod["metadata"].get("annotations") or {}
    cards = [card for card in books.tree.cards if card.vendor == vendor.key]
    sizes = [size for card in cards for size in card.sizes]
    for container, body in containers(pod["spec"]):
        if not wants_cards(written := resources(body), vendor):
            yield from clear(body, Given(written, {}), vendor)
            continue
        limits, where = settled(body, annotations, vendor, sizes), f"container {container.name}"
        if vendor.needs_amounts:
            # The smallest card's memory fits every node.
            least = min((card.memory for card in cards), default=None)
            cores = vendor.usual_cores if limits.cores is None else limits.cores
            limits = limits._replace(memory=limits.memory or least, cores=cores)
        if (limits.memory or 0) >= BYTES_FROM:
            if vendor.memory_is_total:  # Then it has been worked out from the count.
                raise FormatError(
                    f"{where}: {vendor.count} is {limits.cards}; no node has that many"
                )
            raise FormatError(
                f"{where}: {vendor.memory} is {written[vendor.memory]}, in units of "
                f"{vendor.memory_unit} MiB; no card is that large"
            )
        memory = limits.memory and not vendor.reads_bytes and limits.memory // vendor.memory_unit
        stored = limits._replace(memory=memory or None)
        for resource, value in zip(limit_names(vendor), stored, strict=True):
            if not resource or value is None:
                continue
            if whole_limit(body, resource, vendor=vendor) not in (None, value):
                unit = f" ({limits.memory} MiB)" * (resource == vendor.memory)
                yield f"{where}: {resource} {written[resource]} became {value}{unit}{AGAIN}"
            set_limit(body, resource, value, vendor)
        if vendor.counts_cores and limits.cards and limits.cores:
            yield f"{where}: {vendor.cores} does nothing beside {vendor.count}; remove one of them"
        amounts = {vendor.memory: limits.memory, vendor.cores: limits.cores}
        if vendor.needs_amounts and (unset := [name for name in amounts if not amounts[name]]):
            yield (
                f"{where}: {vendor.maker}'s plugin may give no card, or never free it, unless both "
                f"amounts are written; add {' and '.join(unset)}"
            )
        most = vendor.whole_cores * ((limits.cards or 1) if vendor.several_are_whole else 1)
        if not vendor.counts_cores and (limits.cores or 0) > most:
            yield f"{where}: {vendor.cores} is {limits.cores}, and counts as {most}, which is all"


def prepare(pod: Json, request: Request, vendor: Vendor) -> Iterator[str]:
    """Add what the vendor's plugin needs. Yields the warnings."""
    metadata, spec = pod["metadata"], pod["spec"]
    if vendor.runtime_class and not spec.get("runtimeClassName"):
        spec["runtimeClassName"] = vendor.runtime_class
    annotations = metadata.get("annotations") or {}
    for key in _NOT_HONOURED:
        if key in annotations:
            yield f"{key} is not honoured; remove it"
    if added := vendor.annotate(request, annotations):
        metadata["annotations"] = annotations | added
    asks = {ask.container: ask for ask in request.asks}
    for container, body in containers(spec):
        if not (ask := asks.get(container)):
            if vendor.hiding_variable:
                set_variable(body, vendor.hiding_variable, "")
            continue
        if vendor.only_first and (container.position or spec.get("initContainers")):
            raise FormatError(
                f"container {container.name}: {vendor.count} is served only in the first container "
                "of a pod without init containers; move it there"
            )
        if vendor.skips_inits and container.role is not Role.APP:
            raise FormatError(
                f"container {container.name}: {vendor.maker}'s plugin serves no init container; "
                f"move {vendor.count} and its amounts to one under spec.containers"
            )
        yield from remove_variables(body, vendor.variables)
        if vendor.name_variable:
            set_variable(body, vendor.name_variable, container.name)
        if (body.get("securityContext") or {}).get("privileged"):
            yield (
                f"container {container.name} is privileged, so it can use every card on the node "
                "and not only its share; remove securityContext.privileged"
            )
        is_part = ask.memory or ask.cores < vendor.whole_cores
        if vendor.binds_on_one and is_part and (ask.cards > 1 or not ask.memory):
            yield (
                f"container {container.name}: {vendor.maker}'s plugin will apply no limit, as it "
                f"does so only for {vendor.count}: 1 with {vendor.memory}; ask for that, or for "
                "whole cards"
            )


def unheeded_asks(pod: Json, vendor: Vendor) -> Iterator[str]:
    if _asks_by_annotation(pod):
        yield (
            f"the {names.ASK_COUNT} annotations ask for NVIDIA's cards, and the pod has "
            f"{vendor.maker}'s; remove them, and write only {', '.join(vendor.resources)}"
        )


def unheeded_choices(annotations: Json, vendor: Vendor, vendors: Vendors) -> Iterator[str]:
    """Other vendors' annotations, and lists of cards that no vendor has."""
    idle = [
        key
        for key, value in annotations.items()
        if value and key not in vendor.choice_keys
        if key in vendors.choice_keys or _is_list(key, vendors)
    ]
    own = f", or use one of {', '.join(vendor.choice_keys)}" if vendor.choice_keys else ""
    for key in idle[:MOST_WARNINGS]:
        yield f"{shown(key)} does nothing for a pod with {vendor.count}; remove it{own}"


def _is_list(key: str, vendors: Vendors) -> bool:
    return key.partition("/")[0] in _domains(vendors) and bool(_LIST.fullmatch(key))


@cache
def _domains(vendors: Vendors) -> frozenset[str]:
    return frozenset(name.partition("/")[0] for name in (*vendors.choice_keys, *vendors.resources))


def _asks_by_annotation(pod: Json) -> bool:
    try:
        asked = read_annotations((pod.get("metadata") or {}).get("annotations") or {})
    except FormatError:
        return True
    return asked is not None and asked.cards != 0
