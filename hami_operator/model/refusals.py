"""Why a pod cannot go somewhere."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple


class Reason(StrEnum):
    """The values are HAMi's names where it has one, so that its users' searches keep working."""

    # A card, in the order in which it is tested.
    VENDOR = "CardVendorMismatch"
    MODEL = "CardTypeMismatch"
    MODE = "CardModeMismatch"
    UUID = "CardUuidMismatch"
    SIZE = "CardSizeNotOffered"
    TOO_SMALL = "CardTooSmall"
    PARTITIONED = "CardInMigMode"
    UNHEALTHY = "CardNotHealth"
    CORDONED = "CardCordoned"
    PLACE = "CardMigTopologyInfeasible"
    SLOTS = "CardTimeSlicingExhausted"
    MEMORY = "CardInsufficientMemory"
    CORES = "CardInsufficientCore"
    EXCLUSIVE = "ExclusiveDeviceAllocateConflict"
    COMPANY = "CardCompanyMismatch"
    # A node.
    NUMA = "NumaNotFit"
    UNWIRED = "NodeFreeCardsNotWired"
    BOND = "ContainersCardsConflict"
    COUNT = "NodeCardCountNotWired"
    TOO_FEW_CARDS = "NodeInsufficientDevice"
    DEVICES = "NodeDeviceCountExhausted"
    UNREGISTERED = "NodeUnregistered"
    NO_GPUS = "NodeHasNoGpus"
    BAD_REGISTRATION = "NodeRegistrationUnreadable"
    PLUGIN_DOWN = "NodeDevicePluginDown"
    DISPLACED = "NodeDevicePluginDisplaced"
    DRA = "NodeGpusAlsoInDra"
    TAKEN = "NodeGpusTaken"
    UNACCOUNTED_POD = "NodeHasUnaccountedPod"
    STALLED = "NodeHandOverStalled"
    ENDING = "NodeInstanceEnding"
    CONTAINERS = "NodeTooSmallForContainers"
    # A pod.
    QUOTA = "ResourceQuotaNotFit"
    LIMIT = "QueueLimitReached"
    GUARANTEE = "QueueGuaranteeUsedUp"
    BAD_REQUEST = "InvalidRequest"
    NO_HOST = "NoEligibleNode"
    HOSTS_RULED_OUT = "SuitableNodesRuledOut"
    UNTRIED = "NotYetTried"
    KEPT = "RoomKeptForOthers"
    PREEMPTING = "WaitingForVictims"
    DRAINING = "WaitingForPodsToEnd"
    GROUP_DISAGREES = "GroupMinimumDiffers"
    GROUP_INCOMPLETE = "GroupIncomplete"
    GROUP_NO_ROOM = "GroupDoesNotFit"
    GROUP_FORMING = "GroupForming"
    GROUP_PAUSED = "GroupTimedOut"


class Refusal(NamedTuple):
    reason: Reason
    detail: str = ""
    """Must hold no live figure: kube-scheduler retries at once whenever the text changes."""
    ration: "Refusal | None" = None
    """The quota, limit or guarantee that a drain waits for."""


NEAREST_FIRST = (
    *(Reason.KEPT, Reason.QUOTA, Reason.LIMIT, Reason.GUARANTEE, Reason.STALLED, Reason.DEVICES),
    *(Reason.ENDING, Reason.NUMA, Reason.UNWIRED, Reason.BOND, Reason.COMPANY, Reason.PLACE),
    *(Reason.EXCLUSIVE, Reason.TAKEN, Reason.CORES),
    *(Reason.MEMORY, Reason.SLOTS, Reason.CORDONED, Reason.UNHEALTHY, Reason.UNACCOUNTED_POD),
    *(Reason.DISPLACED, Reason.DRA),
    *(Reason.PARTITIONED, Reason.PLUGIN_DOWN, Reason.BAD_REGISTRATION, Reason.TOO_SMALL),
    Reason.CONTAINERS,
    *(Reason.SIZE, Reason.COUNT, Reason.TOO_FEW_CARDS, Reason.UUID, Reason.MODE, Reason.MODEL),
    *(Reason.UNREGISTERED, Reason.VENDOR, Reason.NO_GPUS),
)
"""The reasons that a node can give."""

BUSY = frozenset(
    (
        *(Reason.SLOTS, Reason.MEMORY, Reason.CORES, Reason.EXCLUSIVE, Reason.NUMA, Reason.DEVICES),
        *(Reason.PLACE, Reason.COMPANY, Reason.UNWIRED, Reason.BOND, Reason.ENDING),
    )
)
"""Those that the end of another pod cures."""

UNSUITABLE = frozenset(NEAREST_FIRST[NEAREST_FIRST.index(Reason.TOO_SMALL) :])
"""Those that say that the node lacks the cards that the pod asks for."""

RATIONED = frozenset((Reason.QUOTA, Reason.LIMIT, Reason.GUARANTEE))
"""Those that the end of a pod in the same namespace or queue cures, on any node."""


def nearest_miss(refusals: Iterable[Refusal]) -> Refusal:
    return min(
        set(refusals),
        key=lambda refusal: (NEAREST_FIRST.index(refusal.reason), refusal.detail),
        default=Refusal(Reason.NO_HOST),
    )
