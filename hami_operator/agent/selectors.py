"""Label selectors, written as for kubectl, as a `nodeSelector` or as a `LabelSelector`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from hami_operator.formats import FormatError, shown
from hami_operator.formats.choices import comma_list, one_of
from hami_operator.model.selectors import Requirement
from hami_operator.setting_values import is_subdomain, keyed

_TERM = re.compile(
    r"(?P<absent>!)?\s*(?P<key>[\w./-]+)"
    r"(?:\s*(?P<sign>!=|==?)\s*(?P<value>[\w.-]*)|\s+(?P<word>in|notin)\s*\((?P<set>[^()]*)\))?"
)

_OPERATORS = {each.lower(): each for each in ("In", "NotIn", "Exists", "DoesNotExist")}
_LABEL_WORD = re.compile(r"[a-z0-9]([-\w.]{0,61}[a-z0-9])?", re.I | re.A)


def read_selector(given: Any) -> tuple[Requirement, ...]:
    """Refuses one that no node could match."""
    try:
        terms = tuple(_terms(given))
    except (TypeError, KeyError):
        raise FormatError(f"selector: {shown(given)} is not a label selector") from None
    if isinstance(given, str) and given and not terms:
        raise FormatError(f"selector: {shown(given)} names no label")
    for term in terms:
        prefix, slash, name = term.key.rpartition("/")
        if not _LABEL_WORD.fullmatch(name) or (slash and not is_subdomain(prefix)):
            raise FormatError(f"selector: no label can have the key {shown(term.key)}")
        for value in term.values:
            if value and not _LABEL_WORD.fullmatch(value):
                raise FormatError(
                    f"selector: no label can have the value {shown(value)}; "
                    f"for several, write {term.key} in (a, b)"
                )
        alike = [each for each in terms if each.key == term.key]
        # "?" stands for all the values that no term names.
        tries = (None, "?", *(value for each in alike for value in each.values))
        if not any(all(each.admits(value) for each in alike) for value in tries):
            raise FormatError(
                f"selector: no node can meet all its terms on {term.key}; "
                f"for either of two values, write {term.key} in (a, b)"
            )
    return terms


def written(selector: Iterable[Requirement]) -> str:
    """As for kubectl."""
    forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    return ", ".join(forms[op].format(key, ", ".join(values)) for key, op, values in selector)


def _terms(given: Any) -> Iterable[Requirement]:
    if isinstance(given, str):
        parts = (part.strip() for part in re.split(r",(?![^(]*\))", given))
        return [_typed(part) for part in parts if part]
    labels = {**given}
    expressions = labels.pop("matchExpressions", None) or ()
    nested = {**(labels.pop("matchLabels", None) or {})}
    pairs = (*labels.items(), *nested.items())
    equal = (Requirement(key, "In", (_text(value),)) for key, value in pairs)
    return (*equal, *map(_expression, expressions))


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
    term = keyed({**given}, ("key", "operator", "values"), "selector: ")
    operator = _OPERATORS[one_of("selector", str(term["operator"]), _OPERATORS)]
    values = term.get("values") or []
    if operator.endswith("In") != bool(values):
        raise FormatError(f"selector: {operator} takes {'no' if values else 'a list of'} values")
    listed = values if isinstance(values, list) else [values]
    return Requirement(_text(term["key"]), operator, tuple(map(_text, listed)))


def _text(value: object) -> str:
    if isinstance(value, bool):
        # Helm turns `on` and `yes` into `true`, and as label values they differ.
        raise FormatError('selector: put quotes around a label value such as "on" or "true"')
    if not isinstance(value, str | int | float):
        raise TypeError
    return str(value)
