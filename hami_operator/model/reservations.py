"""Room that is kept for a party (one pod, or a group) until kube-scheduler comes back with it.

Each of its pods has a seat: a charge that is not in the totals. A seat keeps out every pod that
does not outrank its owner, and goes when its pod is bound or gone.

A reservation's life::

    a search --> Draft --the room exists, for one pod------------> Offer -----> bound
                   |   --the room exists, for a group--------------> Gathering -> bound
                   |                                                   ^
                   +--pods must leave first--> Preemption              |
                   |                           PLANNED                 | the room exists now
                   |                              | dry runs passed    |
                   |                           CLEARED                 |
                   |                              | still needed       |
                   |                           EVICTING ---------------+
                   |                                                   |
                   +--pods must end first----> Drain ------------------+

Any of them ends early if it runs out, a member goes, or its room is lost. Its party then waits.

A preemption that moves pods has a berth for each: a seat for a stand-in of its replacement::

    EVICTING --each victim that is moved or idle--> Vacancy --its owner makes a pod--+
                                                                                     |
        that pod's own Preemption, which is fixed to the berth <--if there is one----+
"""

import math
from dataclasses import dataclass, fields, replace
from enum import Enum
from typing import Any, NamedTuple, TypeVar

from immutables import Map

from hami_operator.model.charges import Charge
from hami_operator.model.parts import Parts
from hami_operator.model.pods import Pod
from hami_operator.model.replacements import Replacement

_Kind = TypeVar("_Kind", bound="Reservation")

MOVABLE, ANYONE = "", "*"
"""As `Ground.movers`: the pods that are marked movable, and all that have not said no."""
_AFTER = "after/"


def after(uid: str) -> str:
    """The UID of a running pod's stand-in, and the party of its vacancy."""
    return _AFTER + uid


def stand_in(pod: Pod, parts: Parts = ()) -> Pod:
    """For the replacement of a running pod, until that exists."""
    unbound = replace(pod, node="", allocation=(), hosts=pod.demands, created="")
    return replace(unbound, uid=after(pod.uid), terminating=False, meek=True, heirloom=parts)


def stands_for(pod: Pod) -> str:
    """The UID of a stand-in's running pod. Empty for any other pod."""
    return pod.uid[len(_AFTER) :] if pod.uid.startswith(_AFTER) else ""


class Claim(NamedTuple):
    """A preemptor's seat as it is stored on its pod, so that the next leader keeps the room too."""

    seat: Charge
    victims: tuple[str, ...]
    """UIDs of the pods that must leave first."""
    patient: bool = False
    """It is a drain's, so they leave in their own time."""
    fixed: bool = False
    replacements: tuple[Replacement, ...] = ()


class Seat(NamedTuple):
    charge: Charge
    party: str
    parts: Parts = ()


class Ground(NamedTuple):
    """What gives a party the right to other pods' room. By default, its priority."""

    queue: str = ""
    """The guarantee of this queue, which is its own or an ancestor."""
    stayers: frozenset[str] | None = None
    """Patience: it waits for pods to end, but not for these."""
    movers: str | None = None
    """Moves: `MOVABLE`, `ANYONE`, or the UID of the pod that they were asked to make way for."""

    @property
    def moves(self) -> bool:
        return self.movers is not None

    @property
    def patient(self) -> bool:
        return self.stayers is not None


@dataclass(frozen=True, slots=True, kw_only=True)
class Reservation:
    party: str
    """A pod's UID, or the name of a group's run."""
    members: tuple[str, ...]
    """UIDs, in an order in which kube-scheduler can place them."""
    serial: int = 0
    """Rises with each new plan. A plan may count on an earlier one's victims, never the reverse."""
    since: float
    until: float
    victims: tuple[Charge, ...] = ()
    """Pods that it will evict, or has."""
    paid: bool = False
    """Pods have been evicted for this party."""
    ousting: bool = False
    """It has taken room for which pods were evicted. Were that given away, more would be."""
    stored: bool = False
    """Its pods may carry a claim, which has to be cleared if it fails."""
    nominated: bool = False
    """Its pods' status names their nodes, which tells autoscalers that room is being made."""
    failed_binds: int = 0
    berths: tuple[Charge, ...] = ()
    """Seats of its own, but of no member, for the replacements of the pods that it will move."""
    fixed: bool = False
    """Its pod replaces one that was moved, and takes no other place than the berth."""

    def become(self, kind: type[_Kind], **changes: Any) -> _Kind:
        """The next stage in its life, with all that the stages have in common."""
        common = {each.name: getattr(self, each.name) for each in fields(Reservation)}
        return kind(**common | changes)


@dataclass(frozen=True, slots=True, kw_only=True)
class Draft(Reservation):
    """A plan that is being checked against the books, which may have changed during its search."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Offer(Reservation):
    """Free room for one pod, which has been woken."""

    heard: bool = True
    """False once its wake-up has failed, so that the node is not to blame if it runs out."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Gathering(Reservation):
    """Free room for a group. Its members wait inside bind until all of them are there."""

    ordered: bool = False
    """Rules between the members hold only if they take their seats in order."""
    seated: int = 0
    """How many of `members` have done so."""
    present: Map[str, float] = Map()
    """When each member arrived in bind."""
    last_call: float = math.inf
    """When the first of them can wait there no longer."""
    complete: bool = False


class Step(Enum):
    PLANNED = "planned"
    CLEARED = "cleared"
    EVICTING = "evicting"


@dataclass(frozen=True, slots=True, kw_only=True)
class Preemption(Reservation):
    """Room that will exist once its victims, and the pods that it awaits, have left."""

    step: Step = Step.PLANNED
    looks: int = 0
    """How often its last check has been repeated, because the cluster changed during it."""
    awaited: tuple[Charge, ...] = ()
    """Pods that are leaving anyway."""
    ground: Ground = Ground()


@dataclass(frozen=True, slots=True, kw_only=True)
class Drain(Reservation):
    """Room that is kept as running pods end, for a party that has waited long. Nobody is evicted.

    It lasts `until` a time that moves on whenever one of those pods ends.
    """

    awaited: tuple[Charge, ...] = ()
    borrows: bool = False
    """Its party is in no queue, or would be beyond its guarantee."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Vacancy(Reservation):
    """A replacement is expected. If the victim was moved, a stand-in is its one member."""

    owner: str
    victim: str
    awaited: tuple[Charge, ...] = ()
    """The pods that may have to leave before the berth is free."""
