"""What a pod really uses of its shares. None is what could not be measured."""

from typing import NamedTuple


class Draw(NamedTuple):
    """On one share."""

    memory: int | None = None
    cores: int | None = None
    peak_memory: int | None = None
    peak_cores: int | None = None

    @classmethod
    def of(cls, memory: int | None, cores: int | None) -> "Draw":
        return cls(memory, cores, memory, cores)

    def after(self, earlier: "Draw") -> "Draw":
        return self._replace(
            peak_memory=_higher(self.peak_memory, earlier.peak_memory),
            peak_cores=_higher(self.peak_cores, earlier.peak_cores),
        )


class Activity(NamedTuple):
    draws: tuple[Draw, ...]
    """In step with the shares of the pod's allocation."""
    watched: float = 0
    """The seconds behind the peaks: those for which it ran and held memory on a card."""
    idle: float | None = None
    """For how many seconds it has done no work."""
    busy: bool = False
    """It was seen at work lately. A pod that is neither idle nor busy is unknown."""

    def after(self, earlier: "Activity | None") -> "Activity":
        """With the peaks of an earlier stretch of time."""
        if not earlier or len(earlier.draws) != len(self.draws):
            return self
        draws = tuple(map(Draw.after, self.draws, earlier.draws))
        return self._replace(draws=draws, watched=self.watched + earlier.watched)


def _higher(one: int | None, other: int | None) -> int | None:
    return other if one is None else max(one, other or 0)
