"""Why a pod cannot go somewhere."""

from enum import StrEnum
from typing import NamedTuple


class Reason(StrEnum):
    """The values are HAMi's names where it has one, so that its users' searches keep working."""

    # A card, in the order in which it is tested.
    MODEL = "CardTypeMismatch"
    MODE = "CardModeMismatch"
    UUID = "CardUuidMismatch"
    TOO_SMALL = "CardTooSmall"
    PARTITIONED = "CardInMigMode"
    UNHEALTHY = "CardNotHealth"
    CORDONED = "CardCordoned"
    SLOTS = "CardTimeSlicingExhausted"
    MEMORY = "CardInsufficientMemory"
    CORES = "CardInsufficientCore"
    EXCLUSIVE = "ExclusiveDeviceAllocateConflict"
    # A node.
    NUMA = "NumaNotFit"
    TOO_FEW_CARDS = "NodeInsufficientDevice"
    DEVICES = "NodeDeviceCountExhausted"
    UNREGISTERED = "NodeUnregistered"
    BAD_REGISTRATION = "NodeRegistrationUnreadable"
    PLUGIN_DOWN = "NodeDevicePluginDown"
    UNACCOUNTED_POD = "NodeHasUnaccountedPod"
    STALLED = "NodeHandOverStalled"
    # A pod.
    QUOTA = "ResourceQuotaNotFit"
    BAD_REQUEST = "InvalidRequest"
    NO_HOST = "NoEligibleNode"
    PREEMPTING = "WaitingForVictims"
    GROUP_DISAGREES = "GroupMinimumDiffers"
    GROUP_INCOMPLETE = "GroupIncomplete"
    GROUP_NO_ROOM = "GroupDoesNotFit"
    GROUP_PAUSED = "GroupTimedOut"


class Refusal(NamedTuple):
    reason: Reason
    detail: str = ""
    """Must hold no live figure: kube-scheduler retries at once whenever the text changes."""
