"""Which pod has which place on a MIG card, and which of the instances there we made.

The driver knows no owner, and a new instance may get the ID and UUID of an earlier one. So each
step is written down such that, wherever we die, the card and the record together tell the truth:

    NO --> IF_BARE --create--> YES --fill ... empty--> IF_BARE --destroy--> NO
"""

import logging
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import TypeAdapter, ValidationError

from hami_operator.agent.drivers import Layout, Partition
from hami_operator.agent.host import Host, boot_id, replace
from hami_operator.agent.profiles import place

log = logging.getLogger(__name__)


class Made(StrEnum):
    """Whether the instance at the place is of our making."""

    NO = "no"
    IF_BARE = "if it has no compute instance"
    YES = "yes"


class Owner(NamedTuple):
    uid: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"pod {self.namespace}/{self.name}"


class Deed(NamedTuple):
    owner: Owner
    card: str
    profile: int
    start: int
    size: int
    borrowed: bool = False
    """Somebody else made it, so it is not for us to rebuild."""
    made: Made = Made.NO
    id: int | None = None
    given: tuple[str, int] | None = None
    """The UUID and ID that the kubelet was told, and repeats at each start of a container."""

    @property
    def place(self) -> int:
        return place(self.start, self.size)

    def standing(self, layout: Layout) -> Partition | None:
        same = (self.profile, self.start)
        return next((p for p in layout.partitions if (p.profile, p.start) == same), None)

    def after_seeing(self, layout: Layout) -> Self:
        found = self.standing(layout)
        claimed = found and self.made is not Made.NO and self.id in (None, found.id)
        if found and claimed and (self.made is Made.YES or not found.computes):
            return self._replace(made=Made.YES, id=found.id)
        return self.disowned()

    def disowned(self) -> Self:
        return self._replace(made=Made.NO, id=None)


class Deeds:
    """Nothing changes here unless it is in the file. At most one deed covers any unit of a card."""

    _FORM = TypeAdapter(tuple[str, list[Deed]])

    def __init__(self, file: Path, host: Host) -> None:
        self._file, self._host = file, host
        self._era, self._deeds = "", list[Deed]()
        try:
            self._era, self._deeds = self._FORM.validate_json(file.read_bytes())
        except FileNotFoundError:
            pass
        except ValidationError:
            log.warning("Cannot read %s, so every MIG instance counts as somebody else's", file)

    def __iter__(self) -> Iterator[Deed]:
        return iter(self._deeds)

    def on(self, card: str) -> list[Deed]:
        return [deed for deed in self if deed.card == card]

    def put(self, deed: Deed) -> Deed:
        self._store([*self._besides(deed), deed])
        return deed

    def drop(self, deed: Deed) -> None:
        self._store(self._besides(deed))

    def see(self, card: str, layout: Layout) -> None:
        if (era := _era(self._host)) != self._era:
            self.disown()
            self._era = era
        self._store([deed.after_seeing(layout) if deed.card == card else deed for deed in self])

    def disown(self) -> None:
        self._store([deed.disowned() for deed in self])

    def _besides(self, deed: Deed) -> list[Deed]:
        return [each for each in self if (each.card, each.start) != (deed.card, deed.start)]

    def _store(self, deeds: list[Deed]) -> None:
        if deeds != self._deeds:
            replace(self._file, self._FORM.dump_json((self._era, deeds)), durably=True)
            self._deeds = deeds


def _era(host: Host) -> str:
    """No instance outlasts a boot, or the driver's module, whose folder is new at each loading."""
    with suppress(FileNotFoundError):
        return f"{boot_id()} {host.path('/sys/module/nvidia').stat().st_ino}"
    return boot_id()
