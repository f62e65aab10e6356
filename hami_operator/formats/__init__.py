"""Kubernetes objects and HAMi's strings, to and from the model."""

import re
from typing import Any

Json = dict[str, Any]


class FormatError(ValueError):
    """Input that cannot be read. The message names the field, the value and the fix."""


def shown(value: object, most: int = 60) -> str:
    """Someone else's text, quoted and cut short enough for a message."""
    text = str(value)
    return repr(text if len(text) <= most else text[:most] + "...")


def is_name(text: str) -> bool:
    """Nothing validates a reference to another object, and `..` in a URL leads to a third."""
    return bool(re.fullmatch(r"[A-Za-z0-9][-A-Za-z0-9.]{0,252}", text))
