"""Label selectors, written as for kubectl, as a `nodeSelector` or as a `LabelSelector`."""

import re
from collections.abc import Mapping
from typing import Any

from hami_operator.formats import FormatError, shown
from hami_operator.formats.choices import comma_list, one_of
from hami_operator.model.selectors import Requirement

_TERM = re.compile(
    r"(?P<absent>!)?\s*(?P<key>[\w./-]+)"
    r"(?:\s*(?P<sign>!=|==?)\s*(?P<value>[\w.-]*)|\s+(?P<word>in|notin)\s*\((?P<set>[^()]*)\))?"
)

_OPERATORS = {each.lower(): each for each in ("In", "NotIn", "Exists", "DoesNotExist")}


def read_selector(given: Any) -> tuple[Requirement, ...]:
    if isinstance(given, str):
        parts = (part.strip() for part in re.split(r",(?![^(]*\))", given))
        return tuple(_typed(part) for part in parts if part)
    try:
        labels = dict(given)
        expressions = labels.pop("matchExpressions", None) or ()
        labels |= labels.pop("matchLabels", None) or {}
        equal = (Requirement(key, "In", (_text(value),)) for key, value in labels.items())
        return (*equal, *map(_expression, expressions))
    except (TypeError, KeyError):
        raise FormatError(f"selector: {shown(given)} is not a label selector") from None


def _typed(text: str) -> Requirement:
    found = _TERM.fullmatch(text)
    if not found or (found["absent"] and (found["sign"] or found["word"])):
        raise FormatError(f"selector: {shown(text)} is not like pool=a, pool in (a,b) or !pool")
    if found["sign"]:
        return Requirement(
            found["key"], "NotIn" if found["sign"] == "!=" else "In", (found["value"],)
        )
    if found["word"]:
        return Requirement(found["key"], _OPERATORS[found["word"]], comma_list(found["set"]))
    return Requirement(found["key"], "DoesNotExist" if found["absent"] else "Exists")


def _expression(given: Mapping[str, Any]) -> Requirement:
    operator = _OPERATORS[one_of("selector", str(given["operator"]), _OPERATORS)]
    values = tuple(map(_text, given["values"])) if operator.endswith("In") else ()
    return Requirement(given["key"], operator, values)


def _text(value: object) -> str:
    if isinstance(value, bool):
        # YAML reads `on`, `yes` and `true` alike, and as label values they differ.
        raise FormatError('selector: put quotes around a label value such as "on" or "true"')
    if not isinstance(value, str | int | float):
        raise TypeError
    return str(value)
