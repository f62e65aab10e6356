"""Consent to eviction that is mistaken, or has no effect."""

from collections.abc import Iterator

from hami_operator.formats import FormatError, Json, names
from hami_operator.formats.consent import NOT_REMADE, controller, read_consent, remakes

_IN_A_GROUP = (
    f"{names.MOVABLE} has no effect on a member of a group, which would stop meanwhile; "
    "remove the annotation"
)


def check_consent(metadata: Json, in_group: bool) -> Iterator[str]:
    """Raises `FormatError` for a mistake, and otherwise gives the warnings."""
    consent, owner = read_consent(metadata.get("annotations") or {}), controller(metadata)
    if consent.mistake:
        raise FormatError(consent.mistake)
    # `fit` tries a workload's template as a pod with a generated name and no owner.
    remade = remakes(owner) or (not owner and "generateName" in metadata)
    if consent.movable and (why := never_moved(remade, in_group)):
        yield why


def never_moved(remade: bool, in_group: bool) -> str:
    """Why a pod that is marked movable stays where it is. Empty if it can move."""
    return _IN_A_GROUP if in_group else "" if remade else NOT_REMADE
