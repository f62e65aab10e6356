"""A card, and how much of it is taken."""

from typing import NamedTuple

WHOLE = 100
"""One card's compute, or all of its memory, in percent."""


class Card(NamedTuple):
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
    """Split in hardware. We count what runs there and place nothing new."""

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

    def plus(self, other: "Usage", times: int = 1) -> "Usage":
        return Usage(
            self.memory + times * other.memory,
            self.cores + times * other.cores,
            self.slots + times * other.slots,
            self.exclusive + times * other.exclusive,
        )

    def peak(self, other: "Usage") -> "Usage":
        return Usage(*map(max, self, other))


IDLE = Usage()
