"""From a card's MIG layout to the sizes on offer, and from a share back to its profile."""

from collections.abc import Collection
from typing import NamedTuple

from hami_operator.agent.drivers import Layout, Partition, Profile
from hami_operator.model.allocations import Share
from hami_operator.model.cards import WHOLE, Size
from hami_operator.model.marks import mark


class Cut(NamedTuple):
    """What a card in MIG mode offers."""

    sizes: tuple[Size, ...] = ()
    most: int = 0
    """How many instances it can hold."""
    memory: int = 0
    """That of its largest profile."""
    surplus: int = 0
    """The cores that its pods are charged beyond those of their profiles."""


def place(start: int, size: int) -> int:
    return mark(*range(start, start + size))


def place_of(partition: Partition) -> int:
    return place(partition.start, partition.size)


def cut(layout: Layout, ours: Collection[int], held: Collection[int], barred: int) -> Cut:
    """All three are places: of the instances that we made, that pods have, and not to offer."""
    theirs = [each for each in layout.partitions if place_of(each) not in ours]
    taken = barred | sum(map(place_of, theirs))
    sizes = []
    for profile in layout.profiles:
        free = [place(*at) for at in profile.places if profile.plain and not place(*at) & taken]
        ready = [
            place_of(each)
            for each in theirs
            if each.profile == profile.id and each.uuid and not place_of(each) & barred
            if not each.busy or place_of(each) in held
        ]
        if places := tuple(sorted(free + ready)):
            cores = _cores(profile, layout)
            sizes.append(Size(profile.name, profile.memory, cores, profile.slices, places))
    return Cut(
        tuple(sorted(sizes, key=lambda size: (size.memory, size.cores, size.name))),
        max((len(profile.places) for profile in layout.profiles), default=0),
        max((profile.memory for profile in layout.profiles), default=0),
    )


def profile_for(share: Share, layout: Layout) -> Profile | None:
    """The place and the cores tell it. Memory moves with the driver, and HAMi rounds cores up."""
    standing = {each.profile for each in layout.partitions if place_of(each) == share.place}
    suited = [
        profile
        for profile in layout.profiles
        if profile.id in standing
        or (profile.plain and any(place(*at) == share.place for at in profile.places))
        if share.cores - _cores(profile, layout) in (0, 1)
    ]
    return max(suited, key=lambda profile: profile.id in standing, default=None)


def surplus(share: Share, layout: Layout) -> int:
    """What HAMi added by rounding up. Uncovered, it would keep pods out of the last free places."""
    return share.cores - _cores(profile, layout) if (profile := profile_for(share, layout)) else 0


def _cores(profile: Profile, layout: Layout) -> int:
    """Rounded down, so that those of a full card come to at most 100."""
    return WHOLE * profile.processors // max(each.processors for each in layout.profiles)
