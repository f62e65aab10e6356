"""What `doctor` has to say."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

Result = Literal["ok", "warning", "failed", "unknown"]


class Verdict(NamedTuple):
    result: Result
    message: str
    fix: str = ""


Verdicts = Iterator[Verdict]


@dataclass(frozen=True)
class Finding:
    check: str
    result: Result
    message: str
    fix: str
