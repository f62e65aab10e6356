"""Requests made by annotation."""

import re
from collections.abc import Mapping, Sequence

from hami_operator.admission.authorship import Authorship
from hami_operator.formats import FormatError, Json, names, shown
from hami_operator.formats.choices import comma_list, suggestion
from hami_operator.formats.limits import MOST_CARDS, Limits, containers
from hami_operator.formats.quantities import BYTES_FROM, quantity, typed_size, typed_whole
from hami_operator.model.cards import WHOLE

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_GROUPED = re.compile(r"\s*\d+\.000\s*")
"""Eight to some people, and eight thousand to others."""
_KNOWN = (*names.ASK_KEYS, names.CARD_POLICY)


def read_annotations(annotations: Mapping[str, str]) -> Limits | None:
    """None if the pod asks for nothing in this way."""
    for key in annotations:
        if key.lower().startswith(names.ASK_COUNT) and key not in _KNOWN:
            advice = suggestion(re.sub("gpu[-_.]?mem$", "gpu-memory", key.lower()), _KNOWN)
            raise FormatError(f"annotation {shown(key)} is unknown; {advice}")
    if annotations.keys().isdisjoint(names.ASK_KEYS):
        return None
    memory = percent = None
    if (text := annotations.get(names.ASK_MEMORY)) is not None:
        if "%" in text:
            percent = _whole(annotations, names.ASK_MEMORY, WHOLE, "%")
        elif (
            (memory := typed_size(text)) is None or memory >= BYTES_FROM or _GROUPED.fullmatch(text)
        ):
            raise FormatError(
                f"{names.ASK_MEMORY} is {shown(text)}; write one card's amount, "
                "such as 8Gi, 8192 (MiB) or 50%"
            )
    cards = _whole(annotations, names.ASK_COUNT, MOST_CARDS)
    asked = Limits(cards, memory, percent, _whole(annotations, names.ASK_CORES, WHOLE, "%"))
    if cards is None and not (any(asked) or comma_list(annotations.get(names.ASK_CONTAINER, ""))):
        raise FormatError(
            f"the {names.ASK_COUNT}-* annotations are all 0 or empty, which could mean no card or "
            f'all of its memory; add {names.ASK_COUNT}: "0" or "1"'
        )
    return asked


def _whole(annotations: Mapping[str, str], key: str, most: int, unit: str = "") -> int | None:
    if key not in annotations:
        return None
    value = typed_whole(annotations[key], unit)
    if value is None or value > most:
        share = f"; for part of a card use {names.ASK_MEMORY}" if key == names.ASK_COUNT else ""
        fix = f"write a whole number from 0 to {most}{unit}{share}"
        raise FormatError(f"{key} is {shown(annotations[key])}; {fix}")
    return value


def targets(annotations: dict[str, str], spec: Json, own: Sequence[str]) -> tuple[str, ...]:
    """The names of the containers that the annotations are for. `own` has no injected one."""
    present = [container.name for container, _ in containers(spec)]
    named = comma_list(annotations.get(names.ASK_CONTAINER, ""))
    for name in named:
        if name not in present:
            raise FormatError(
                f"{names.ASK_CONTAINER}: there is no container {shown(name)}; "
                f"{suggestion(name, present)}"
            )
    if named:
        return named
    default = annotations.get(_DEFAULT_CONTAINER, "")
    chosen = default if default in present else own[0]
    if chosen not in (default, spec["containers"][0]["name"]):
        # In a copy of the pod, nothing else would tell the injected container from this one.
        annotations[names.ASK_CONTAINER] = chosen
    return (chosen,)


def check_target(chosen: str, spec: Json, authorship: Authorship) -> None:
    """For one that is not named. A chart may have the count, and its user add the amounts."""
    asked = {body["name"]: authorship.given(body).asked for body in spec["containers"]}
    count = authorship.vendor.count
    for name in () if asked.get(chosen) else authorship.own_containers():
        if asked[name].keys() == {count} and quantity(asked[name][count]):
            raise FormatError(
                f"the annotations would be for container {chosen}, and {name} has the GPU; "
                f"say which is meant with {names.ASK_CONTAINER}"
            )
