"""A table as text: how it differs from the shipped one. The settings keep and publish that."""

from collections.abc import Callable, Iterable
from dataclasses import MISSING, fields, replace
from functools import cache
from typing import Any

import orjson

from hami_operator.model.cards import Size, Wiring
from hami_operator.model.requests import Bond
from hami_operator.vendors import SHIPPED
from hami_operator.vendors.ascend import Ascend
from hami_operator.vendors.seam import Json, Vendor
from hami_operator.vendors.table import Vendors

AS_SHIPPED = "{}"

_ROWS = {row.word: row for row in SHIPPED}
_KINDS: dict[str, type[Vendor]] = {"plain": Vendor, "ascend": Ascend}
"""Of the rows that the settings can add."""
_READERS: dict[str, Callable[[Any], object]] = {
    "ladder": lambda sizes: tuple(Size(*size[:3]) for size in sizes),
    "wiring": Wiring,
    "bond": Bond,
}


def describe(rows: Iterable[Vendor]) -> str:
    """By word: null for a row that is left out, and otherwise the columns that differ."""
    found: Json = dict.fromkeys(_ROWS)
    for row in rows:
        shipped = _ROWS.get(row.word)
        columns = {
            each.name: value
            for each in fields(row)
            if (value := getattr(row, each.name)) != getattr(shipped, each.name, each.default)
            or (each.default is MISSING and not shipped)
        }
        if not shipped:
            columns["kind"] = next(name for name, kind in _KINDS.items() if type(row) is kind)
        found[row.word] = columns
    changes = {word: columns for word, columns in found.items() if columns != {}}
    return orjson.dumps(changes, list, orjson.OPT_SORT_KEYS).decode()


@cache
def table(text: str) -> Vendors:
    """The same object for the same text, since rows are the keys of caches."""
    if not (changes := orjson.loads(text)):
        return SHIPPED
    rows: dict[str, Vendor | None] = dict(_ROWS)
    for word, columns in changes.items():
        rows[word] = columns and _row(word, columns)
    return Vendors(filter(None, rows.values()))


def _row(word: str, stored: Json) -> Vendor:
    columns: Json = {name: _READERS.get(name, _frozen)(value) for name, value in stored.items()}
    if word in _ROWS:
        return replace(_ROWS[word], **columns)
    return _KINDS[columns.pop("kind")](**columns)


def _frozen(value: object) -> object:
    return tuple(value) if isinstance(value, list) else value
