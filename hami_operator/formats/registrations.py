"""A node's inventory, as its device plugin writes it."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import orjson
from immutables import Map

from hami_operator.formats import FormatError, Json, shown
from hami_operator.model.cards import Card
from hami_operator.vendors import DEFAULT, Vendor
from hami_operator.vendors.seam import Site

AGENT = "hami-operator"
"""The key under each card's `custominfo` by which our agent gives its version.

It sits inside the registration, so going back to HAMi's plugin erases it.
"""
MOST_CARDS = 128
NOWHERE = Site("", {}, {}, {})
_COLON_FIELDS = ("id", "count", "devmem", "devcore", "type", "numa", "health", "index", "mode")


class Registration(NamedTuple):
    cards: tuple[Card, ...]
    agent: str = ""
    """Our agent's version. Empty for HAMi's plugin, which needs the node lock."""


def encode(cards: Iterable[Card], agent: str = "", vendor: Vendor = DEFAULT) -> str:
    claim = {"custominfo": {AGENT: agent}} if agent else {}
    entries = [
        {
            "id": card.uuid,
            "index": card.index,
            "count": card.slots,
            "devmem": card.memory,
            "devcore": card.cores,
            "type": card.model,
            "numa": card.numa,
            "mode": card.mode or vendor.shared_mode,
            "health": card.healthy,
            **vendor.entry(card),
            **claim,
        }
        for card in cards
    ]
    return orjson.dumps(entries).decode()


def decode(text: str, vendor: Vendor = DEFAULT, site: Site = NOWHERE) -> Registration:
    """The default vendor's cards are the same on any site, so they are read only once."""
    return _remembered(text, vendor) if vendor.is_default else _decode(text, vendor, site)


def _decode(text: str, vendor: Vendor, site: Site = NOWHERE) -> Registration:
    entries = _entries(text, vendor, site)
    agents = {_agent(entry) for entry in entries}
    return Registration(read_cards(entries, vendor, site), agents.pop() if len(agents) == 1 else "")


_remembered = lru_cache(maxsize=256)(_decode)


def _entries(text: str, vendor: Vendor, site: Site) -> list[Json]:
    text = text.strip()
    if text[:1] not in ("[", "{"):
        return _colon_entries(text, vendor)
    return _json(vendor.register, text, lambda each: vendor.entries(each, site))


def read_cards(entries: list[Json], vendor: Vendor, site: Site) -> tuple[Card, ...]:
    if len(entries) > MOST_CARDS:
        raise FormatError(f"{vendor.register or vendor.count} lists more than {MOST_CARDS} cards")
    known = (vendor.card(_card(entry, vendor), entry, site) for entry in entries)
    cards = sorted(filter(None, known), key=lambda card: (card.index, card.uuid))
    if len({card.uuid for card in cards}) < len(cards):
        raise FormatError(f"{vendor.register} lists a card's id twice")
    return tuple(cards)


def encode_links(links: Mapping[tuple[str, str], int]) -> str:
    scores: dict[str, dict[str, int]] = {}
    for (one, other), score in sorted(links.items()):
        scores.setdefault(one, {})[other] = scores.setdefault(other, {})[one] = score
    return orjson.dumps([{"uuid": uuid, "score": row} for uuid, row in scores.items()]).decode()


def decode_links(text: str, vendor: Vendor = DEFAULT) -> Map[tuple[str, str], int]:
    """A pair on which the two cards disagree scores nothing."""
    scores = {
        (_field(entry, "uuid", "", vendor), other): score
        for entry in _json(vendor.links, text)
        for other, score in _field(entry, "score", {}, vendor).items()
        if isinstance(score, int)
    }
    return Map({pair: score for pair, score in scores.items() if scores.get(pair[::-1]) == score})


def _json(key: str, text: str, as_usual: Callable[[Any], Any] = lambda each: each) -> list[Json]:
    try:
        entries = as_usual(orjson.loads(text))
    except (ValueError, LookupError, TypeError, AttributeError):
        entries = None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise FormatError(f"{key}: {shown(text)} is not a JSON array of cards")
    return entries


def _colon_entries(text: str, vendor: Vendor) -> list[Json]:
    """The form of some vendors' plugins, and of HAMi's own up to v2.7."""
    entries = []
    for position, record in enumerate(filter(None, text.split(":"))):
        fields = record.split(",")
        if len(fields) not in (7, 9):
            raise FormatError(f"{vendor.register}: {shown(text)} is not a JSON array of cards")
        entry: Json = {"index": position, **dict(zip(_COLON_FIELDS, fields, strict=False))}
        for key in ("count", "devmem", "devcore", "numa", "index"):
            if (value := str(entry[key])).removeprefix("-").isdecimal() and len(value) < 12:
                entry[key] = int(value)
        entries.append(entry | {"health": entry["health"] == "true"})
    return entries


def _card(entry: Json, vendor: Vendor) -> Card:
    uuid, mode = (
        _field(entry, "id", "", vendor),
        _field(entry, "mode", "", vendor) or vendor.shared_mode,
    )
    if not uuid or not set(uuid).isdisjoint(",:;["):
        raise FormatError(f"{vendor.register}: {shown(uuid)} cannot be a card's id")
    return Card(
        uuid=uuid,
        index=_field(entry, "index", 0, vendor),
        model=_field(entry, "type", "", vendor),
        memory=_amount(entry, "devmem", vendor),
        cores=_amount(entry, "devcore", vendor),
        slots=_amount(entry, "count", vendor),
        numa=_field(entry, "numa", 0, vendor),
        mode=mode,
        healthy=_field(entry, "health", False, vendor),
        partitioned=bool(mode) and mode == vendor.partitioned_mode,
    )


def _agent(entry: Json) -> str:
    info = entry.get("custominfo")
    return str(info.get(AGENT, "")) if isinstance(info, dict) else ""


def _amount(entry: Json, key: str, vendor: Vendor) -> int:
    value: int = _field(entry, key, 0, vendor)
    if not 0 <= value < 2**31:
        raise FormatError(f"{vendor.register}: a card's {key} is {value}, which is out of range")
    return value


def _field(entry: Json, key: str, zero: object, vendor: Vendor) -> Any:
    """Go leaves zero values out."""
    value = entry.get(key)
    if value is None:
        return zero
    if type(value) is not type(zero):
        kind = type(zero).__name__
        raise FormatError(
            f"{vendor.register}: a card's {key} is {shown(value)}, not of type {kind}"
        )
    return value
