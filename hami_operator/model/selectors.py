"""Kubernetes' selectors, taints and tolerations."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

NODE_NAME = "metadata.name"
"""Stands among a node's labels for its name, which affinity can select by."""
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(NamedTuple):
    key: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()

    def admits(self, value: str | None) -> bool:
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt":
                # Python would read 550_54 as a number, and Kubernetes does not.
                numbers = (value or "", *self.values)
                if len(numbers) != 2 or not all(map(_INTEGER.fullmatch, numbers)):
                    return False
                difference = int(numbers[0]) - int(numbers[1])
                return difference > 0 if self.operator == "Gt" else difference < 0
            case _:
                return value is not None


def selects(wanted: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
    return all(each.admits(labels.get(each.key)) for each in wanted)


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Toleration(NamedTuple):
    key: str = ""
    value: str | None = None
    """None tolerates any value; so do an empty key and an empty effect."""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.value in (None, taint.value)
            and self.effect in ("", taint.effect)
        )
