"""Amounts, as Kubernetes writes them and as people type them."""

import math
import re
from contextlib import suppress
from decimal import ROUND_UP, Decimal

from hami_operator.formats import FormatError, shown
from hami_operator.formats.caching import remembered

MIB = 2**20
BYTES_FROM = 1_000_000
"""No card has a million MiB, so a memory amount from here up is in bytes."""

_UNITS = {"n": Decimal("1e-9"), "u": Decimal("1e-6"), "m": Decimal("1e-3"), "": Decimal(1)}
_UNITS |= {unit: Decimal(1000**power) for power, unit in enumerate("kMGTPE", 1)}
_UNITS |= {f"{unit}i": Decimal(1024**power) for power, unit in enumerate("KMGTPE", 1)}
_QUANTITY = re.compile(r"([+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?)([a-zA-Z]*)", re.ASCII)
_TYPED_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?)b?)?")


@remembered
def quantity(value: str | float) -> Decimal:
    """Rounded up to a thousandth, as the API server rounds a pod's resources."""
    if (found := _QUANTITY.fullmatch(str(value).strip())) and found[2] in _UNITS:
        with suppress(ArithmeticError):  # Far too large.
            return (Decimal(found[1]) * _UNITS[found[2]]).quantize(_UNITS["m"], ROUND_UP)
    raise FormatError(f"{shown(value)} is not a quantity; write a number such as 2")


@remembered
def millis(value: str | float) -> int:
    return math.ceil(quantity(value) * 1000)


def mebibytes(size: Decimal) -> int:
    """Bytes to MiB, rounded up so that nothing becomes 0."""
    return math.ceil(size / MIB)


def typed_size(text: str) -> int | None:
    """MiB from `8Gi`, `8 GiB`, `8gb` or `8192`. None if it is no size."""
    found = _TYPED_SIZE.fullmatch(text.strip().lower())
    if not found or len(found[1]) > 15:
        return None
    number, prefix, binary = Decimal(found[1]), found[2], found[3]
    if prefix == "k" and not binary and not found[0].endswith("b"):
        number *= 1000  # As in a limit, where Kubernetes writes 3000 MiB as 3k.
    elif prefix:
        unit = "k" if prefix + binary == "k" else prefix.upper() + binary
        return mebibytes(number * quantity(f"1{unit}"))
    if number >= BYTES_FROM:
        return mebibytes(number)
    return int(number) if number == int(number) else None


def typed_whole(text: str, unit: str = "") -> int | None:
    """A whole number from `30`, `30.0` or, with that unit, `30 %`. None if it is none."""
    found = re.fullmatch(rf"\+?(\d{{1,9}})(?:\.0*)?\s*(?:{unit})?", text.strip(), re.ASCII)
    return int(found[1]) if found else None
