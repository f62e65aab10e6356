"""What the agent needs from a GPU driver, and a stand-in for tests."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from pydantic import TypeAdapter, ValidationError

from hami_operator.formats import FormatError
from hami_operator.settings import read_yaml

Links = Mapping[tuple[str, str], int]


class Gpu(NamedTuple):
    """One reading of a card. Sizes are bytes; None is what the card cannot tell."""

    uuid: str
    index: int  # type: ignore[assignment]  # hides tuple.index, which nobody needs here
    name: str
    total: int | None = None
    used: int | None = None
    reserved: int = 0
    """Kept by the driver itself, and not part of `used`."""
    utilization: int | None = None
    memory_utilization: int | None = None
    numa: int | None = None
    partitioned: bool = False
    needs_reset: bool = False
    xids: tuple[int, ...] = ()
    """Critical errors since the last reading."""


class Driver(Protocol):
    """`read` and `links` may block."""

    def read(self) -> list[Gpu]:
        """The cards that answer."""

    def links(self) -> Links: ...

    def has_ended(self, pid: int) -> bool:
        """Whether the process that the driver knew by this ID is surely gone."""


class SimulatedDriver:
    """Reads `cards:`, a list with `Gpu`'s fields, from a YAML file each time it is asked."""

    _CARDS = TypeAdapter(list[Gpu])

    def __init__(self, file: Path) -> None:
        self._file = file

    def read(self) -> list[Gpu]:
        try:
            return self._CARDS.validate_python(read_yaml(self._file).get("cards"))
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, ("cards", *fault["loc"])))
            raise FormatError(f"{self._file}: {where}: {fault['msg']}") from None

    def links(self) -> Links:
        return {}

    def has_ended(self, pid: int) -> bool:
        return False
