"""What `defrag` reports about one waiting pod, or its group."""

from dataclasses import dataclass, field

from hami_operator.console.moves import Move
from hami_operator.console.remedies import Remedy
from hami_operator.console.spots import Spot
from hami_operator.console.why import GroupStatus

MOVES, MOVED, MOVING = "MovesHelp", "Moved", "Moving"


@dataclass(frozen=True)
class Stayer:
    """A pod that would have to move, and cannot."""

    namespace: str
    name: str
    node: str
    cause: str


@dataclass(frozen=True)
class Proposal:
    namespace: str
    name: str
    request: list[str] = field(default_factory=list)
    group: GroupStatus | None = None
    alike: int = 0
    """How many more waiting pods have the same answer, which is that nothing helps."""
    runs: bool = False
    """It does, or will once the moves are made."""
    reason: str = ""
    message: str = ""
    spots: list[Spot] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)
    gave_up: bool = False
    """Fewer moves may do, or some where none were found."""
    unasked: bool = False
    """The operator makes these moves by itself."""
    stayers: list[Stayer] = field(default_factory=list)
    remedies: list[Remedy] = field(default_factory=list)
