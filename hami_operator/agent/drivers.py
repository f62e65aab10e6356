"""What the agent needs from a GPU driver. NVML's process imports this, so it stays light."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

Links = Mapping[tuple[str, str], int]

CONTROL_NODES = (
    "/dev/nvidiactl",
    "/dev/nvidia-uvm",
    "/dev/nvidia-uvm-tools",
    "/dev/nvidia-modeset",
)
"""The device nodes that go with any card."""


SAMPLE_SECONDS = 10
"""How far back the driver's samples of utilisation reach."""


class Process(NamedTuple):
    """On one card."""

    pid: int
    memory: int | None = None
    cores: int = 0
    """Its percent of the card since the last reading."""
    other_work: bool = False
    """Meanwhile it has used the card's memory bus, encoder or decoder."""


class Gpu(NamedTuple):
    """One reading of a card. Sizes are bytes; None is what the card cannot tell."""

    uuid: str
    index: int  # type: ignore[assignment]  # hides tuple.index, which nobody needs here
    name: str
    total: int | None = None
    used: int | None = None
    reserved: int = 0
    """Kept by the driver itself: part of `total`, and not of `used`."""
    utilization: int | None = None
    memory_utilization: int | None = None
    numa: int | None = None
    partitioned: bool = False
    needs_reset: bool = False
    xids: tuple[int, ...] = ()
    """Critical errors since the last reading."""
    minor: int | None = None
    answers: bool = True
    """If not, all but `xids` is from its last answer."""
    processes: tuple[Process, ...] = ()
    load: int | None = None
    """The highest utilisation since the last reading. None if work could have gone unseen."""
    next_partitioned: bool | None = None
    """The mode that it will have after a reset. None if it has no MIG."""

    @property
    def node(self) -> str:
        """Its number need not be the card's index."""
        return "" if self.minor is None else f"/dev/nvidia{self.minor}"


class Reading(NamedTuple):
    gpus: Sequence[Gpu] = ()
    links: Links = MappingProxyType({})


class Profile(NamedTuple):
    """One size of MIG instance."""

    id: int
    name: str
    memory: int
    """In MiB."""
    processors: int
    slices: int
    places: tuple[tuple[int, int], ...]
    """The start and size of each, in the card's memory units."""
    plain: bool = True
    """Whether any free place will do. Variants, such as +me, have further limits."""


class Partition(NamedTuple):
    """A GPU instance that stands on a card."""

    id: int
    profile: int
    start: int
    size: int
    computes: tuple[int, ...] = ()
    """The IDs of its compute instances."""
    uuid: str = ""
    """Empty unless one compute instance fills it, and so a container can have it."""
    busy: bool = False


class Layout(NamedTuple):
    """Of one card. It is empty while MIG is off."""

    profiles: tuple[Profile, ...] = ()
    partitions: tuple[Partition, ...] = ()


class DriverError(OSError):
    """The driver is missing, or will not start."""


class MigError(DriverError):
    """The driver works, and has refused."""


class Driver(Protocol):
    async def read(self) -> Reading:
        """It may never return. Raises `DriverError`."""

    async def mig(self, action: str, card: str, *numbers: int) -> Any:
        """One of `nvml_mig.ACTIONS`. After a `DriverError` it may or may not have been done."""

    def release(self) -> None:
        """Hold nothing of the driver until the next `read`."""
