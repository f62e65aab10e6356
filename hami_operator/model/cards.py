"""A card, and how much of it is taken."""

from enum import StrEnum
from typing import NamedTuple

WHOLE = 100
"""One card's compute, or all of its memory, in percent."""


class Size(NamedTuple):
    """One of the fixed sizes in which a card is given out."""

    name: str
    memory: int
    cores: int = 0
    slices: int = 0
    places: tuple[int, ...] = (0,)
    """The marks of each place on the card that it can take."""
    code: str = ""
    """What the device plugin calls it."""


class Wiring(StrEnum):
    """Which of a node's cards one container can use together. See `placement.wiring`."""

    ANY = ""
    MODULES = "modules"
    RUNS = "runs"
    BLOCKS = "blocks"
    WINGS = "wings"


class Model(NamedTuple):
    """What queues and bills tell cards apart by. Two vendors may register the same name."""

    vendor: str
    name: str


class Card(NamedTuple):
    """One that is shared only by count has its slots as its memory, and a share takes 1 of it."""

    uuid: str
    index: int  # type: ignore[assignment]  # hides tuple.index, which nobody needs here
    model: str
    memory: int
    cores: int = WHOLE
    slots: int = 10
    numa: int = 0
    mode: str = ""
    healthy: bool = True
    cordoned: bool = False
    partitioned: bool = False
    """Split in hardware, in sizes that we do not know. We count what runs there and add nothing."""
    vendor: str = ""
    """Empty for the default one."""
    sizes: tuple[Size, ...] = ()
    """The smallest first. Without any, it is shared in any amount."""
    units: int = 0
    """The compute units that its percentages are turned into, if they are."""
    wiring: Wiring = Wiring.ANY
    group: str = ""
    """Cards on one network or board, which work best together."""
    code: str = ""
    """What the device plugin calls it, where neither the UUID nor the index will do."""

    @property
    def is_cut(self) -> bool:
        """Whether each share of it has a place."""
        return bool(self.sizes and self.sizes[0].places[0])

    @property
    def has_instances(self) -> bool:
        """A wired card's places are single cores, so its amounts alone tell what fits."""
        return self.is_cut and not self.wiring

    @property
    def kind(self) -> "Card":
        """All that decides what a share of it comes to."""
        return Card("", 0, *self[2:5], vendor=self.vendor, sizes=self.sizes, units=self.units)

    @property
    def vendor_model(self) -> Model:
        return Model(self.vendor, self.model)

    @property
    def usable(self) -> bool:
        return self.healthy and not self.cordoned and not self.partitioned

    def lacks(self, memory: int, cores: int, slots: int) -> str:
        """The first of these totals that the card cannot give. Empty if it can give them all."""
        if slots > self.slots:
            return "slots"
        if memory > self.memory:
            return "memory"
        return "cores" if cores > self.cores else ""


class Usage(NamedTuple):
    """What is taken of one card. A slot is one container's use of it."""

    memory: int = 0
    cores: int = 0
    slots: int = 0
    exclusive: int = 0
    """How many of those containers want the card to themselves."""
    marks: int = 0

    def plus(self, other: "Usage", times: int = 1) -> "Usage":
        return Usage(
            self.memory + times * other.memory,
            self.cores + times * other.cores,
            self.slots + times * other.slots,
            self.exclusive + times * other.exclusive,
            self.marks + times * other.marks,
        )

    def peak(self, other: "Usage") -> "Usage":
        return Usage(*map(max, self, other))._replace(marks=self.marks | other.marks)


IDLE = Usage()
