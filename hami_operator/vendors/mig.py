"""MIG in HAMi's formats: a card's profiles, and a pod's reservations."""

from typing import Any

import orjson

from hami_operator.model.allocations import Allocation, Grant, Instance
from hami_operator.model.cards import Card, Size
from hami_operator.model.marks import UNITS, mark, numbers
from hami_operator.vendors.seam import Bound, Json

PROFILES = "migProfiles"
MOST_PROFILES, MOST_PLACES = 32, 16


def place(placement: Any) -> int:
    """The marks of `{"start", "size"}`, in which Go leaves a zero out."""
    start, size = placement.get("start", 0), placement["size"]
    if not (type(start) is type(size) is int and 0 <= start < start + size <= UNITS):
        raise ValueError(f"{placement} is no placement")
    return mark(*range(start, start + size))


def placement(marks: int) -> Json:
    units = numbers(marks)
    return {"start": units[0], "size": len(units)}


def with_profiles(card: Card, entry: Json) -> Card:
    """Without any that can be read, it stays `partitioned`."""
    try:
        found = [_size(each) for each in entry[PROFILES][:MOST_PROFILES] if each.get("placements")]
    except (ValueError, LookupError, TypeError, AttributeError):
        return card
    if not (sizes := tuple(sorted(found, key=lambda size: (size.memory, size.cores, size.name)))):
        return card
    # HAMi rounds each profile's cores up, and the places alone must decide what fits.
    memory, cores = (max(getattr(card, side), _most(sizes, side)) for side in ("memory", "cores"))
    return card._replace(memory=memory, cores=cores, sizes=sizes, partitioned=False)


def _size(profile: Json) -> Size:
    memory, cores, slices = (
        profile["memoryMB"],
        profile.get("core", 0),
        profile.get("sliceCount", 0),
    )
    if not all(type(each) is int and 0 <= each < 2**24 for each in (memory - 1, cores, slices)):
        raise ValueError("a profile's amounts are out of range")
    places = sorted(set(map(place, profile["placements"][:MOST_PLACES])))
    return Size(str(profile["name"]), memory, cores, slices, tuple(places))


def _most(sizes: tuple[Size, ...], side: str) -> int:
    """The largest sum of any instances that do not overlap."""
    best = [0] * (UNITS + 1)
    spans = ((numbers(at), getattr(size, side)) for size in sizes for at in size.places)
    for units, amount in sorted(spans):
        best[units[-1] + 1] = max(best[units[-1] + 1], max(best[: units[0] + 1]) + amount)
    return max(best)


def encode_profiles(sizes: tuple[Size, ...]) -> list[Json]:
    return [
        {"name": size.name, "memoryMB": size.memory, "core": size.cores, "sliceCount": size.slices}
        | {"placements": list(map(placement, size.places))}
        for size in sizes
    ]


def reservations(bound: Bound) -> list[Json]:
    return [
        {"containerIndex": container.position, "deviceIndex": index, "gpuUUID": share.card}
        | {"profile": size.name, "placement": placement(share.marks)}
        for container, shares in bound.allocation
        for index, share in enumerate(shares)
        if (size := share.size_on(bound.cards[share.card]))
    ]


def with_places(allocation: Allocation, text: str) -> Allocation:
    """Paired in order on each card, since HAMi's positions cannot be trusted.

    A share that is left without a place takes its whole card out of use.
    """
    places: dict[str, list[int]] = {}
    try:
        for entry in sorted(orjson.loads(text), key=_position):
            places.setdefault(entry["gpuUUID"], []).append(place(entry["placement"]))
    except (ValueError, LookupError, TypeError, AttributeError):
        return allocation
    cards = [share.card for grant in allocation for share in grant.shares]
    left = {card: iter(each) for card, each in places.items() if len(each) == cards.count(card)}
    return tuple(
        Grant(
            container,
            tuple(s._replace(marks=next(left[s.card])) if s.card in left else s for s in shares),
        )
        for container, shares in allocation
    )


def _position(entry: Json) -> tuple[int, int]:
    return entry.get("containerIndex", 0), entry.get("deviceIndex", 0)


def instances(text: str) -> tuple[Instance, ...]:
    """Those that the plugin has made."""
    keys = ("gpuUUID", "migUUID", "profile", "gpuInstanceID", "computeInstanceID")
    try:
        return tuple(
            Instance(
                *(str(entry[key]) for key in keys),
                *(str(entry["placement"].get(key, 0)) for key in ("start", "size")),
            )
            for entry in orjson.loads(text)
            if "migUUID" in entry
        )
    except (orjson.JSONDecodeError, KeyError, TypeError, AttributeError):
        return ()
