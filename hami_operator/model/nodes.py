"""A node as the cluster describes it, before any pod is counted."""

from dataclasses import dataclass, field

from immutables import Map

from hami_operator.model.cards import Card
from hami_operator.model.refusals import Refusal
from hami_operator.model.selectors import Taint


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    cards: tuple[Card, ...] = ()
    """By vendor, and in index order."""
    devices: int = 0
    """The device count that the kubelet admits pods against: slots, not cards."""
    cpu: int = 0
    """Allocatable, in thousandths of a core."""
    ram: float = 0
    links: Map[tuple[str, str], int] = Map()
    """How well two cards are connected, by their UUIDs in either order. Absent means 0."""
    problem: Refusal | None = None
    """Why no new GPU pod may come here."""
    lock_free: bool = False
    """The default vendor's device plugin there can tell pods apart without the node lock."""
    foreign: bool = False
    """It is under the vendor's own plugin, which picks and hands out whole `devices`."""
    gpuless: bool = False
    """It has no cards, and nothing suggests that it should."""
    locks: Map[str, str] = Map()
    """Those that are held, by their annotation's key."""
    uid: str = ""
    labels: Map[str, str] = Map()
    taints: tuple[Taint, ...] = ()
    """Only those that keep pods off."""
    soft_taints: tuple[Taint, ...] = ()
    """Those with the effect PreferNoSchedule."""
    pods: int = 2**31
    """How many pods its kubelet takes."""
    others: Map[str, int] = Map()
    """In step with a request's `others`."""
    vendors: tuple[str, ...] = ("",)
    """Those whose `devices` are counted. Another vendor's pods here are none of our business."""
    unclaimed: bool = False
    """Its cards are known only from a count that the vendor's own plugin offers too."""
    created: str = field(default="", compare=False)
    """RFC 3339 in UTC, so it sorts as text."""
