"""Fields that a report has in JSON only where they say something."""

from dataclasses import fields
from functools import cache
from typing import Any

OPTIONAL = {"optional": True}
"""A field's metadata."""


def said(report: Any) -> dict[str, Any]:
    given, left_out = vars(report), _optional(report.__class__)
    return {key: value for key, value in given.items() if value or key not in left_out}


@cache
def _optional(kind: type) -> frozenset[str]:
    return frozenset(each.name for each in fields(kind) if each.metadata == OPTIONAL)
