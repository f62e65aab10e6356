"""Enflame's DRS: cards cut into slices, by the profiles that each node lists.

A card's slices are its cores in the model, since HAMi's rounded percentages do not add up.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import orjson

from hami_operator.model.allocations import Share
from hami_operator.model.cards import WHOLE, Card, Size
from hami_operator.model.requests import Ask, Bond, Container
from hami_operator.vendors.seam import (
    Annotations,
    Bound,
    Json,
    Limits,
    Site,
    UnservableError,
    Vendor,
    lists_under,
)

_PROFILE = re.compile(r"([1-9]\d{0,2})g\.([1-9]\d{0,3})gb", re.I | re.ASCII)
_CONTAINERS = "assigned-containers"
_ID, _INDEX, _MINOR = (f"enflame.com/gcu-assigned-{each}" for each in ("id", "index", "minor"))
_SIZE = "enflame.com/gcu-request-size"
_GB = 1024


class Sliced(Vendor):
    @property
    def quota_resources(self) -> tuple[str, str, str]:
        return self.memory, "", self.count

    def entries(self, stored: Any, site: Site) -> Any:
        sizes = tuple(sorted(_sizes(stored["profiles"]), key=lambda size: size[2:0:-1]))
        return [
            {
                "id": f"{site.name}-enflame-drs-{int(each['index'])}",
                "index": int(each["index"]),
                "count": int(each["capacity"]),
                "devmem": sizes[-1].memory,
                "health": True,
                "sizes": sizes,
                "minor": str(each.get("minor") or each["index"]),
            }
            for each in stored["devices"]
        ]

    def card(self, card: Card, entry: Json, site: Site) -> Card | None:
        known = card._replace(vendor=self.key, model=self.word, cores=card.slots)
        return (
            known._replace(sizes=entry["sizes"], code=entry["minor"]) if "sizes" in entry else None
        )

    def settle(self, limits: Limits, annotations: Annotations, sizes: Iterable[Size]) -> Limits:
        """The plugin serves only a container that has the count, so it is worked out here."""
        offered = sorted(sizes, key=lambda size: size.slices)
        if not offered:
            if limits.cards:
                return limits
            raise UnservableError(
                f"no node lists profiles to choose from; add {self.count}, in slices"
            )
        largest, memory = offered[-1], limits.memory or 0
        # HAMi takes a small number for GB.
        memory *= _GB if memory * _GB <= 2 * largest.memory else 1
        covering = [
            size.slices
            for size in offered
            if size.memory >= memory and _percent(size, largest) >= (limits.cores or 0)
        ]
        is_offered = any(size.slices == limits.cards for size in offered)
        if not covering or (is_offered and limits.cards not in covering):
            names = ", ".join(dict.fromkeys(size.name for size in offered))
            raise UnservableError(
                f"no profile covers {self.count}, {self.memory} and {self.cores} at once; "
                f"ask for one of {names}"
            )
        return limits._replace(cards=limits.cards or covering[0])

    def ask(self, container: Container, limits: Limits, annotations: Annotations) -> Ask:
        slices = limits.cards or _slices_given(container, annotations)
        return Ask(container, 1, 1, vendor=self.key, slices=slices)

    def written(self, share: Share, ask: Ask, card: Card) -> tuple[int, int]:
        return share.memory, _percent(_size_of(share, card), card.sizes[-1])

    def charged(self, written: Share, ask: Ask, annotations: Annotations) -> Share:
        return written._replace(cores=ask.slices or WHOLE)

    def extras(self, bound: Bound) -> dict[str, str]:
        first = bound.allocation[0].shares[0]
        card, containers = bound.cards[first.card], {}
        for grant in bound.allocation:
            size = _size_of(grant.shares[0], card)
            profile = {"request": size.slices, "profileID": size.code, "profileName": size.name}
            containers[grant.container.name] = {"allocated": False, **profile}
        return super().extras(bound) | {
            _CONTAINERS: orjson.dumps(containers).decode(),
            _ID: str(card.index),
            _INDEX: str(card.index),
            _MINOR: card.code,
            _SIZE: str(first.cores),
        }


def _sizes(profiles: Json) -> Iterable[Size]:
    for name, code in profiles.items():
        if found := _PROFILE.fullmatch(name):
            yield Size(name, int(found[2]) * _GB, int(found[1]), int(found[1]), code=str(code))


def _size_of(share: Share, card: Card) -> Size:
    size = share.size_on(card)
    assert size is not None
    return size


def _percent(size: Size, largest: Size) -> int:
    return -(-WHOLE * size.slices // largest.slices)


def _slices_given(container: Container, annotations: Annotations) -> int:
    """HAMi placed containers without a count."""
    with suppress(ValueError, LookupError, TypeError):
        return max(0, int(orjson.loads(annotations[_CONTAINERS])[container.name]["request"]))
    return 0


DRS = Sliced(
    word="Enflame",
    maker="Enflame",
    register="enflame.com/gcu-drs-capacity",
    count="enflame.com/drs-gcu",
    memory="enflame.com/gcu-memory",
    cores="enflame.com/gcu-core",
    gigabytes_below=4096,
    # The annotations have one index for the pod.
    bond=Bond.TOGETHER,
    skips_inits=True,
    variables=("ENFLAME_VISIBLE_DEVICES", "TOPS_VISIBLE_DEVICES"),
    **lists_under("enflame.com"),
    allocated="hami.io/enflame-vgpu-devices-allocated",
    patterns={"enflame.com/gcu-assigned-time": "{nanoseconds}"},
    coded=(_CONTAINERS, _ID, _INDEX, _MINOR, _SIZE),
    lock="",
    flags=("enflame.com/gcu-assigned",),
    rewritten=(_CONTAINERS, "enflame.com/gcu-assigned-time"),
)
