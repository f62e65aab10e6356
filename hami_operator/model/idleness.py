"""What a pod's owner lets us do with it, and what its node says that it is doing."""

import math
from typing import NamedTuple

from immutables import Map

NEVER = math.inf


class Way(NamedTuple):
    """Somebody has asked for a pod to be moved."""

    party: str
    """The UID of the waiting pod, or of one in the waiting group."""
    node: str
    """Where its replacement is to go."""


class Consent(NamedTuple):
    """Of a pod or of a namespace. None is what it does not say."""

    idle_after: float | None = None
    """In seconds, or `NEVER`."""
    movable: bool | None = None
    mistake: str = ""
    """Why a value could not be read. Such a value counts as a no."""
    way: Way | None = None


SILENT = Consent()


class Report(NamedTuple):
    """What a node's agent has last said."""

    until: float
    """When it stops counting, by the reader's own clock."""
    idle: Map[str, float]
    """The seconds for which each idle pod had been so, by UID. The node's clock plays no part."""
