"""Cards that are given out in fixed sizes, as in MIG mode."""

from dataclasses import dataclass

from hami_operator.model.allocations import Allocation, Share
from hami_operator.model.cards import Card, Size, Usage
from hami_operator.model.marks import every
from hami_operator.vendors.mig import placement


@dataclass(frozen=True)
class Place:
    """In the card's memory units, as nvidia-smi lists placements."""

    start: int
    size: int

    def __str__(self) -> str:
        return f"{self.start}:{self.size}"


def place_of(share: Share) -> Place | None:
    return Place(**placement(share.place)) if share.place else None


def profile_of(card: Card, share: Share) -> str:
    """Empty if the card lists none like it."""
    return size.name if (size := share.size_on(card)) else ""


def instances(allocation: Allocation, card: str) -> list[Share]:
    """An init container's instance may serve a later container too, and is then listed once."""
    shares = [share for grant in allocation for share in grant.shares if share.card == card]
    return list(dict.fromkeys(shares)) if all(share.place for share in shares) else shares


def makeable(card: Card, used: Usage) -> dict[Size, int]:
    """How many more of each size there is room for, if no other is made."""
    counts = {size: _count(card, used, size) for size in card.sizes} if not used.exclusive else {}
    return {size: count for size, count in counts.items() if count}


def _count(card: Card, used: Usage, size: Size) -> int:
    before = used.slots
    for place in sorted(size.places) if any(size.places) else [0] * card.slots:
        more = used.plus(Usage(size.memory, size.cores, 1, marks=place))
        if not (used.marks & every(place) or card.lacks(*more[:3])):
            used = more
    return used.slots - before
