"""A stand-in for the driver, for tests."""

import asyncio
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from hami_operator.agent.drivers import Gpu, MigError, Reading
from hami_operator.formats import FormatError
from hami_operator.settings import read_yaml


class SimulatedDriver:
    """Reads `cards:`, a list with `Gpu`'s fields, from a YAML file each time it is asked."""

    _CARDS = TypeAdapter(list[Gpu])

    def __init__(self, file: Path) -> None:
        self._file = file

    async def read(self) -> Reading:
        content = await asyncio.to_thread(read_yaml, self._file)
        try:
            return Reading(self._CARDS.validate_python(content.get("cards")))
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, ("cards", *fault["loc"])))
            raise FormatError(f"{self._file}: {where}: {fault['msg']}") from None

    async def mig(self, action: str, card: str, *numbers: int) -> Any:
        raise MigError("simulated cards have no MIG")

    def release(self) -> None:
        """A file is not held."""
