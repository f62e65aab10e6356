"""The annotations by which a pod selects cards and picks policies."""

import difflib
import re
from collections.abc import Collection, Mapping
from typing import TypeVar

from hami_operator.formats import FormatError, names, shown
from hami_operator.formats.quantities import typed_whole
from hami_operator.model.requests import CardPolicy, NodePolicy, Policy, Selector, Weights
from hami_operator.vendors import DEFAULT, Vendor

_Word = TypeVar("_Word", bound=str)
_UUID = re.compile(r"(?:gpu-)?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")
_TRUTH = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}
ANY_CARD = Selector()


def comma_list(text: str) -> tuple[str, ...]:
    return tuple(entry for part in text.replace("\n", ",").split(",") if (entry := part.strip()))


def one_of(field: str, text: str, valid: Collection[_Word]) -> _Word:
    """The valid word that the text spells, in any letter case."""
    word = text.strip().lower()
    for candidate in valid:
        if candidate == word:
            return candidate
    raise FormatError(f"{field}: {shown(text)} is unknown; {suggestion(word, valid)}")


def read_truth(field: str, text: str) -> bool:
    return _TRUTH[one_of(field, text, _TRUTH)]


def suggestion(word: str, valid: Collection[str]) -> str:
    words = [str(each) for each in valid]
    nearest = difflib.get_close_matches(word[:100], words, n=1, cutoff=0.5)
    choices = f"use one of {', '.join(words)}"
    return f"did you mean {nearest[0]}? Otherwise {choices}" if nearest else choices


def read_selector(annotations: Mapping[str, str], vendor: Vendor = DEFAULT) -> Selector:
    if annotations.keys().isdisjoint(vendor.choice_keys):
        return ANY_CARD

    def listed(key: str) -> tuple[str, ...]:
        return comma_list(annotations.get(key, ""))

    def models(key: str) -> tuple[str, ...]:
        return tuple(read_model(entry, vendor) for entry in listed(key))

    def uuids(key: str) -> tuple[str, ...]:
        words = (word for entry in listed(key) for word in entry.split())
        return tuple(map(_uuid, words) if vendor.is_default else words)

    wanted, banned = uuids(vendor.use_uuids), uuids(vendor.ban_uuids)
    if vendor.second_lists:
        also, more = map(uuids, vendor.second_lists)
        banned += (*more, *(set(wanted).difference(also) if also else ()))
        wanted = wanted or also
    modes = tuple(one_of(vendor.use_modes, mode, vendor.modes) for mode in listed(vendor.use_modes))
    lists = models(vendor.use_models), models(vendor.ban_models), wanted, banned
    return Selector(*lists, modes or vendor.modes_asked(annotations))


def read_model(text: str, vendor: Vendor = DEFAULT) -> str:
    """HAMi once registered each model with the vendor before its name, and people copied it."""
    if not vendor.is_default:
        return text.strip()
    return re.sub(rf"(?i)^(=?) *{vendor.word}-(?=.)", r"\1", text.strip())


def _uuid(word: str) -> str:
    found = _UUID.fullmatch(word.lower())
    return f"GPU-{found[1]}" if found else word


def read_policy(
    annotations: Mapping[str, str], default: Policy, vendor: Vendor = DEFAULT
) -> Policy:
    policy = default if vendor.bond is default.bond else default._replace(bond=vendor.bond)
    if text := annotations.get(names.NODE_POLICY, "").strip():
        policy = policy._replace(node=one_of(names.NODE_POLICY, text, list(NodePolicy)))
    text = annotations.get(names.CARD_POLICY, "")
    if text and (cards := read_card_policies(names.CARD_POLICY, text)):
        policy = policy._replace(cards=cards)
    if text := annotations.get(names.WEIGHTS, "").strip():
        policy = policy._replace(weights=_weights(text))
    if text := annotations.get(vendor.numa_bind, "").strip():
        policy = policy._replace(numa_bind=read_truth(vendor.numa_bind, text))
    return policy


def read_card_policies(field: str, text: str) -> tuple[CardPolicy, ...]:
    return tuple(one_of(field, word, list(CardPolicy)) for word in comma_list(text))


def _weights(text: str) -> Weights:
    pairs = [entry.partition("=") for entry in comma_list(text.lower())]
    given = {key.strip(): typed_whole(value) for key, _, value in pairs}
    weights = [
        weight for key in ("slot", "core", "memory") if (weight := given.get(key)) is not None
    ]
    if len(pairs) != 3 or len(weights) != 3 or not any(weights):
        raise FormatError(
            f"{names.WEIGHTS}: {shown(text)} is not three whole numbers with one above 0; "
            "write slot=1,core=1,memory=3"
        )
    return Weights(*weights)
