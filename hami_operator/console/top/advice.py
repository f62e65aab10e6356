"""The request that would have sufficed, written where the pod's author wrote the present one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from immutables import Map

from hami_operator.admission.annotations import targets
from hami_operator.console.optional import OPTIONAL
from hami_operator.console.text import size
from hami_operator.formats import FormatError, Json, names
from hami_operator.formats.limits import Defaults
from hami_operator.model.activity import Activity, Draw
from hami_operator.model.allocations import Allocation, Share
from hami_operator.model.cards import Card, Size
from hami_operator.model.requests import Ask, Container

LEAST_WATCHED_SECONDS = 600
"""A pod that is still loading its model has yet to show what it needs."""
HEADROOM_PERCENT = 10
MEMORY_STEP, CORES_STEP = 256, 5


class Form(NamedTuple):
    """The amounts that stand in a pod's annotations, and the containers that they are for."""

    keys: frozenset[str] = frozenset()
    containers: tuple[str, ...] = ()


class Need(NamedTuple):
    """Of one container, on each of its cards."""

    memory: int
    cores: int


@dataclass(frozen=True)
class Advice:
    annotations: dict[str, str]
    limits: dict[str, dict[str, str]]
    """By container."""
    watched_seconds: int
    pods: int
    """How many pods of the workload it is drawn from."""
    profiles: list[str] = field(default_factory=list, metadata=OPTIONAL)
    """Those that it would then get on the same MIG cards."""


def read_form(body: Json) -> Form:
    annotations, spec = body["metadata"].get("annotations") or {}, body["spec"]
    if not (keys := frozenset(annotations.keys() & {names.ASK_MEMORY, names.ASK_CORES})):
        return Form()
    try:
        return Form(keys, targets(dict(annotations), spec, [spec["containers"][0]["name"]]))
    except FormatError:
        return Form()


def advise(
    replicas: Sequence[tuple[Allocation, Activity]],
    form: Form,
    defaults: Defaults,
    asks: Sequence[Ask] = (),
    cut: Mapping[str, Card] = Map(),
) -> tuple[Advice, Mapping[str, Need]] | None:
    """One answer for all pods of a template, since that is where it goes. None if nothing is spare.

    The needs are by container. `cut` has the cards with profiles, by UUID.
    """
    watched = max(activity.watched for _, activity in replicas)
    if watched < LEAST_WATCHED_SECONDS:
        return None
    held: dict[str, Need] = {}
    draws: dict[str, list[Draw]] = {}
    instances: dict[str, set[Share]] = {}
    asked = {ask.container.name: ask.cores for ask in asks}
    for allocation, activity in replicas:
        shares = ((grant.container.name, each) for grant in allocation for each in grant.shares)
        for (name, share), draw in zip(shares, activity.draws, strict=True):
            if share.place:
                instances.setdefault(name, set()).add(share)
            # An instance's cores may have come only with its memory.
            cores = asked.get(name, share.cores) if share.place else share.cores
            # A percentage comes to different amounts on different cards.
            held[name] = _highest([Need(share.memory, cores), held.get(name, Need(0, 0))])
            draws.setdefault(name, []).append(draw)
    needs = {name: _need(held[name], draws[name], defaults.memory_factor) for name in held}
    if together := [name for name in form.containers if name in needs]:
        needs |= dict.fromkeys(together, _highest([needs[name] for name in together]))
    profiles: set[str] = set()
    for name, own in instances.items():
        if all(sizes := [_smaller_size(needs[name], each, cut.get(each.card)) for each in own]):
            profiles.update(size.name for size in sizes if size)
        else:
            needs |= {each: held[each] for each in (together if name in together else [name])}
    annotations, limits = dict[str, str](), dict[str, dict[str, str]]()
    for name, need in needs.items():
        for key, text, resource, amount in _lines(held[name], need, defaults):
            if key in form.keys and name in together:
                annotations[key] = text
            else:
                limits.setdefault(name, {})[resource] = str(amount)
    advice = Advice(annotations, limits, int(watched), len(replicas), sorted(profiles))
    return (advice, needs) if annotations or limits else None


def size_for(need: Need, card: Card | None) -> Size | None:
    return Ask(Container("", 0), 1, need.memory, cores=need.cores).size_on(card) if card else None


def _smaller_size(need: Need, held: Share, card: Card | None) -> Size | None:
    """Less within the same profile would give nothing back."""
    found = size_for(need, card)
    return found if found and (found.memory, found.cores) < (held.memory, held.cores) else None


def _highest(needs: Sequence[Need]) -> Need:
    return Need(max(each.memory for each in needs), max(each.cores for each in needs))


def _need(held: Need, draws: Sequence[Draw], memory_unit: int) -> Need:
    """A container that has yet to use its card tells nothing of what it will need."""
    memory = max(each.peak_memory or 0 for each in draws)
    if not memory:
        return held
    cores = [each.peak_cores for each in draws if each.peak_cores is not None]
    enough = math.ceil(_padded(memory, MEMORY_STEP) / memory_unit) * memory_unit
    return Need(
        min(held.memory, enough),
        min(held.cores, _padded(max(cores), CORES_STEP)) if cores else held.cores,
    )


def _padded(peak: int, step: int) -> int:
    """Never 0, which would mean no limit."""
    return max(1, math.ceil(peak * (100 + HEADROOM_PERCENT) / (100 * step))) * step


def _lines(held: Need, need: Need, defaults: Defaults) -> Iterator[tuple[str, str, str, int]]:
    """Each amount as an annotation and as a limit."""
    vendor, less_memory = defaults.vendor, need.memory < held.memory
    if less_memory:
        amount = need.memory // defaults.memory_factor
        yield names.ASK_MEMORY, size(need.memory), vendor.memory, amount
    # A whole card's cores go without saying, but only while its memory does too.
    if need.cores < held.cores or (less_memory and held.cores):
        yield names.ASK_CORES, str(need.cores), vendor.cores, need.cores
