"""The rules for keys, numbers and names that hold in every setting, wherever it was written."""

import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from hami_operator.formats import FormatError, Json, shown
from hami_operator.formats.choices import suggestion

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,2})?", re.I | re.A)
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_THOUSANDS = re.compile(r"\+?[1-9]\d{0,2}[.,]\d{3}", re.A)


class Values(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _unambiguous(cls, given: Any, info: ValidationInfo) -> Any:
        field = cls.model_fields[str(info.field_name)]
        if given is None or field.annotation not in (int, float, int | None):
            return given
        text = plain_digits(str(given).strip())
        digits = re.sub(r"(?<=\d)_(?=\d)", "", text)
        if not _NUMBER.fullmatch(digits):
            raise ValueError("write a number, with no unit")
        number = Decimal(digits.replace(",", "."))
        most = min((each.le for each in field.metadata if hasattr(each, "le")), default=10**6)
        if _THOUSANDS.fullmatch(text) and (large := int(number * 1000)) <= most:
            small = f"{number.normalize():f}" if text.endswith("0") else f"{number}0"
            other = (
                f", or else {small}" if field.annotation is float or text.endswith("000") else ""
            )
            raise ValueError(f"that separator has two meanings; write {large}{other}")
        return int(number) if number == int(number) else float(number)


def mistake(
    error: ValidationError, place: str = "", keys: Mapping[str, str] | None = None
) -> FormatError:
    """The first fault, in one line. `keys` are the fields' names as users write them."""
    fault = error.errors()[0]
    cause = fault.get("ctx", {}).get("error") or fault["msg"]
    if isinstance(cause, FormatError):
        return FormatError(f"setting {cause}")
    key = place + ".".join((keys or {}).get(part, part) for part in map(str, fault["loc"]))
    if fault["type"] == "missing":
        return FormatError(f"setting {key} is missing")
    value = "empty" if fault["input"] in (None, "") else shown(fault["input"])
    return FormatError(f"setting {key} is {value}: {cause}")


def plain_digits(text: str) -> str:
    """kubectl and Helm read 030 as 24, and people as 30."""
    if re.match(r"[-+]?0[\d_]", text):
        raise ValueError("YAML reads a leading zero as octal; write the number without it")
    return text


def is_subdomain(name: str) -> bool:
    """The rule for a node's name, and for the prefix of a label."""
    return len(name) <= 253 and bool(re.fullmatch(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*", name))


def keyed(given: Json, known: Collection[str], place: str = "", others: bool = False) -> Json:
    """With the `known` spelling of each key. One that is not known is an error, unless `others`."""
    spellings = {_folded(name): name for name in known}
    found: Json = {}
    for written, value in given.items():
        name = spellings.get(_folded(written), written)
        if name not in known and not others:
            advice = suggestion(written, known)
            raise FormatError(f"{place}{shown(written)} is unknown; {advice}")
        if name in found:
            raise FormatError(f"{place}{name} is given twice, once as {shown(written)}")
        found[name] = value
    return found


def _folded(key: str) -> str:
    return key.lower().replace("-", "_")
