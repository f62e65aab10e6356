"""Our values as they are gathered, and what could not be put in them."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from hami_operator.formats import FormatError, Json

Side = Literal["operator", "agent"]


class Programs(Protocol):
    """The operator and the agent, as judges of their own settings."""

    def read(self, side: Side, name: str, value: object) -> object:
        """The value as the program takes it. Raises `FormatError` if it would not start."""

    def default(self, side: Side, name: str) -> Any: ...


@dataclass(frozen=True)
class Note:
    weight: Literal["blocks", "lost", "do"]
    """It breaks pods that work today; it is not carried over; it is a step for the user."""
    subject: str
    text: str


@dataclass
class Outcome:
    programs: Programs
    values: Json = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)

    def put(self, path: str, value: object) -> None:
        *parents, last = path.split(".")
        place = self.values
        for key in parents:
            place = place.setdefault(key, {})
        place[last] = value

    def set(self, side: Side, name: str, value: object, source: str) -> None:
        """One of our settings, unless the value is missing, refused or our default."""
        if value is None or not self.accepts(side, name, value, source):
            return
        if (read := self.programs.read(side, name, value)) != self.programs.default(side, name):
            # Flags give numbers as text.
            self.put(f"{side}.settings.{name}", read if isinstance(read, int | float) else value)

    def accepts(self, side: Side, name: str, value: object, source: str) -> bool:
        try:
            self.programs.read(side, name, value)
        except FormatError as error:
            self.lost(source, str(error))
            return False
        return True

    def blocks(self, subject: str, text: str) -> None:
        self.notes.append(Note("blocks", subject, text))

    def lost(self, subject: str, text: str) -> None:
        self.notes.append(Note("lost", subject, text))

    def do(self, subject: str, text: str) -> None:
        self.notes.append(Note("do", subject, text))
