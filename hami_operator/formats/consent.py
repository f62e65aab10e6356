"""The annotations by which a pod or a namespace agrees to be evicted."""

from collections.abc import Mapping

from hami_operator.formats import FormatError, Json, names, shown
from hami_operator.formats.choices import read_truth
from hami_operator.formats.durations import typed_seconds
from hami_operator.model.idleness import NEVER, SILENT, Consent, Way
from hami_operator.model.replacements import fingerprint

_NO = ("never", "false", "off")
_REMAKERS = ("ReplicaSet", "ReplicationController", "StatefulSet")
"""A Job may count the eviction as its last failure. A DaemonSet's pod has no other node."""
NOT_REMADE = (
    f"{names.MOVABLE} has no effect on a pod that no controller is sure to make again; "
    "run it under a Deployment or a StatefulSet, or remove the annotation"
)


def read_consent(annotations: Mapping[str, str]) -> Consent:
    """A bad value is not raised: it means no, and becomes the `mistake`."""
    text = annotations.get(names.MAKE_WAY)
    if not (names.IDLE_AFTER in annotations or names.MOVABLE in annotations or text):
        return SILENT
    party, _, node = (text or "").partition("/")
    idle_after, movable, mistakes = None, None, []
    if (text := annotations.get(names.IDLE_AFTER)) is not None:
        try:
            idle_after = _duration(text)
        except FormatError as error:
            idle_after = NEVER
            mistakes.append(str(error))
    if (text := annotations.get(names.MOVABLE)) is not None:
        try:
            movable = read_truth(names.MOVABLE, text)
        except FormatError as error:
            movable = False
            mistakes.append(str(error))
    return Consent(
        idle_after, movable, ". ".join(mistakes), Way(party, node) if party and node else None
    )


def _duration(text: str) -> float:
    if text.strip().lower() in _NO:
        return NEVER
    # Some mean "at once" by 0, and some "never".
    if seconds := typed_seconds(text):
        return seconds
    raise FormatError(
        f"{names.IDLE_AFTER} is {shown(text)}; write a time above 0 with its unit, "
        "such as 30m, 1h30m or 2d, or never"
    )


def controller(metadata: Json) -> Json:
    """The owner reference of the object's controller. Empty if it has none."""
    owners = (each for each in metadata.get("ownerReferences") or () if each.get("controller"))
    return next(owners, {})


def remakes(owner: Json) -> bool:
    """Whether this controller is sure to replace an evicted pod, on whichever node has room."""
    return owner.get("kind") in _REMAKERS


def heritage(metadata: Json, owner: Json) -> str:
    """What a pod has in common with its replacement. Anybody can name another team's owner."""
    if not owner:
        return ""
    name = metadata.get("name") if owner.get("kind") == "StatefulSet" else ""
    return fingerprint(f"{metadata.get('namespace')}/{owner.get('uid')}/{name}")
