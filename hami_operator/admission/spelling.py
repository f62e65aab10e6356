"""Our names in the wrong place, or nearly right. Kubernetes would store them without a word."""

import difflib
import math
import re
from collections.abc import Iterable, Iterator

from hami_operator.admission.amounts import as_annotations
from hami_operator.admission.bounds import DOMAINS
from hami_operator.formats import FormatError, Json, names, shown
from hami_operator.formats.limits import Defaults, containers, read_memory, resources, whole_limit
from hami_operator.formats.quantities import quantity
from hami_operator.model.books import Snapshot
from hami_operator.model.requests import Selector
from hami_operator.placement.quota import all_cards
from hami_operator.vendors import Vendor
from hami_operator.vendors.nvidia import NVIDIA

_PREFERENCE = "nvidia.com/mig-profile-preference"
_NO_LIST = re.compile(r"""[][;|"']""")
_CHOICES = (
    *NVIDIA.choice_keys,
    *(names.NODE_POLICY, names.CARD_POLICY),
    *(names.WEIGHTS, names.GROUP_MINIMUM, names.PREEMPTIBLE, names.IDLE_AFTER, names.MOVABLE),
)
_ANNOTATIONS = (*names.ASK_KEYS, *_CHOICES)
_AMOUNT = re.compile(
    r"(?:hami\.io|nvidia\.com)/v?gpu[-_.]?(?:(mem)|(core))|(?:hami\.io|nvidia\.com)/gpus?$", re.I
)
"""The webhook's match conditions have the like."""


def check_spelling(pod: Json, defaults: Defaults) -> None:
    """Once its limits are as they will be stored."""
    metadata, vendor = pod["metadata"], defaults.vendor
    theirs = defaults.vendors.choice_keys
    members = [body for _, body in containers(pod["spec"])]
    for key, value in _ours(metadata.get("annotations")):
        if not (key in _ANNOTATIONS or key in theirs or _repeats(key, value, members, defaults)):
            _check_annotation(key, value, vendor)
    check_lists(metadata.get("annotations") or {}, vendor)
    for key, _ in _ours(metadata.get("labels")):
        if key in (*_ANNOTATIONS, *as_annotations(vendor)) and key != vendor.count:
            right = as_annotations(vendor).get(key, key)
            raise FormatError(f"{key} does nothing as a label; write the annotation {right}")
    for body in members:
        for key, _ in _ours(resources(body)):
            # Where ours has another name, NVIDIA's own plugin may offer the usual count.
            if key not in (*vendor.resources, NVIDIA.count) and (
                resource := _resource(key, vendor)
            ):
                raise FormatError(
                    f"container {body['name']}: no node offers {shown(key)}; "
                    f"write the limit {resource}"
                )


def check_lists(annotations: Json, vendor: Vendor) -> None:
    lists = vendor.use_models, vendor.ban_models, vendor.use_uuids, vendor.ban_uuids
    for key in (*lists, *vendor.second_lists):
        if _NO_LIST.search(value := annotations.get(key, "")):
            raise FormatError(f"{key} is {shown(value)}; write only the names, with commas between")


def _ours(entries: Json | None) -> Iterator[tuple[str, str]]:
    return (each for each in (entries or {}).items() if each[0].lower().startswith(DOMAINS))


def _repeats(key: str, value: str, members: Iterable[Json], defaults: Defaults) -> bool:
    """A chart may repeat a limit as an annotation, for people to read. 3000 is stored as 3k."""
    vendor, memory_factor = defaults.vendor, defaults.memory_factor
    if key not in vendor.resources:
        return False
    try:
        amount = math.ceil(quantity(value))
    except FormatError:
        return False
    if key == vendor.memory:
        amount = math.ceil(read_memory(amount, memory_factor) / memory_factor)
    return any(whole_limit(each, key, vendor=vendor) == amount for each in members)


def _resource(key: str, vendor: Vendor) -> str | None:
    """The one that the key's writer means."""
    if not (found := _AMOUNT.match(key)):
        return None
    memory = vendor.percent if "percent" in key.lower() else vendor.memory
    return memory if found[1] else vendor.cores if found[2] else vendor.count


def _check_annotation(key: str, value: str, vendor: Vendor) -> None:
    if key.lower().startswith(names.ASK_COUNT):
        return  # All of these are ours, so `read_annotations` refuses any that it does not know.
    if (resource := _resource(key, vendor)) and (
        resource != vendor.count or value.strip().isdecimal()
    ):
        raise FormatError(
            f"{shown(key)} does nothing as an annotation; write the annotation "
            f"{as_annotations(vendor)[resource]}, or {resource} among the container's limits"
        )
    if key == vendor.priority:
        raise FormatError(
            f"{key} does nothing as an annotation; put it among the container's limits"
        )
    if near := meant(key):
        raise FormatError(f"annotation {shown(key)} is unknown; did you mean {near}?")


def meant(key: str) -> str | None:
    """Our annotation that this one is, or nearly is."""
    if not key.lower().startswith(DOMAINS):
        return None
    known = {_letters(each): each for each in _CHOICES}
    near = difflib.get_close_matches(_letters(key), known, n=1, cutoff=0.8)
    return known[near[0]] if near else None


def _letters(key: str) -> str:
    return re.sub("[^a-z]", "", key.lower().partition("/")[2][:63])


def idle_bans(selector: Selector, vendor: Vendor, books: Snapshot) -> Iterator[str]:
    """A misspelt wish leaves the pod waiting, which shows. A misspelt ban would not."""
    if selector.banned_uuids and books.nodes:
        unknown = set(selector.banned_uuids).difference(card.uuid for card in all_cards(books))
        if unknown:
            yield f"{vendor.ban_uuids}: no card has the UUID {shown(', '.join(sorted(unknown)))}"
    if not (selector.banned_models and books.nodes):
        return
    models = sorted({card.model for card in all_cards(books) if card.vendor == vendor.key})
    if idle := [each for each in selector.banned_models if not _bans_any(each, models)]:
        yield (
            f"{vendor.ban_models}: {shown(', '.join(idle))} matches none of the cluster's cards, "
            f"which are {', '.join(models[:10]) or 'not registered yet'}"
        )


def about_mig(annotations: Json, selector: Selector, books: Snapshot) -> Iterator[str]:
    only_mig = set(selector.modes) == {NVIDIA.partitioned_mode}
    if only_mig and not any(card.sizes for card in books.tree.cards if not card.vendor):
        yield (
            f"{NVIDIA.use_modes} is mig, and the cluster has no card in MIG mode, so the pod will "
            "wait; remove the annotation, or turn MIG on as in docs/mig.md"
        )
    if _PREFERENCE in annotations:
        yield (
            f"{_PREFERENCE} is not honoured: a container gets the smallest profile that holds "
            "its request; ask for the memory of the profile that you want"
        )


def _bans_any(entry: str, models: Iterable[str]) -> bool:
    return any(map(Selector((entry,)).accepts_model, models))
