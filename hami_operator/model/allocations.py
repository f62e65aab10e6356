"""What a pod was given, and what that takes from each card."""

from typing import NamedTuple

from hami_operator.model.cards import IDLE, WHOLE, Card, Size, Usage
from hami_operator.model.marks import ALL_UNITS
from hami_operator.model.requests import Ask, Container, Role


class Share(NamedTuple):
    card: str
    """The card's UUID."""
    memory: int
    cores: int
    marks: int = 0

    def usage(self, exclusive: bool = False) -> Usage:
        # HAMi can grant 0 MiB, which leaves the container without a limit.
        alone = exclusive or self.cores >= WHOLE or not self.memory
        return Usage(self.memory, self.cores, 1, int(alone), self.marks)

    @property
    def place(self) -> int:
        return self.marks & ALL_UNITS

    def size_on(self, card: Card) -> Size | None:
        """None on a card that is shared in any amount, or no longer offers it."""
        # HAMi rounds a profile's cores up, and our agent, which may have taken over, down.
        alike = (s for s in card.sizes if s.memory == self.memory and 0 <= self.cores - s.cores < 2)
        return next((size for size in alike if self.place in size.places), None)


def shares_on(card: Card, ask: Ask) -> list[Share]:
    """What the container could be given of an empty card: one share for each place."""
    if not card.sizes:
        return [Share(card.uuid, ask.memory_on(card), ask.cores_on(card), ask.badge)]
    size = ask.size_on(card)
    return [Share(card.uuid, size.memory, size.cores, at) for at in size.places] if size else []


class Grant(NamedTuple):
    container: Container
    shares: tuple[Share, ...]


class Instance(NamedTuple):
    """A hardware partition that a device plugin has made for a pod. We only report it."""

    card: str
    uuid: str
    profile: str
    gpu_instance: str
    compute_instance: str
    start: str
    size: str


Allocation = tuple[Grant, ...]
"""One grant for each container that has a GPU, in the pod's order."""

Footprint = tuple[tuple[str, Usage], ...]
"""A pod's charge on each of its cards, by UUID."""


def footprint(allocation: Allocation, exclusive: bool = False) -> Footprint:
    """The most that the pod ever takes of each card.

    An init container runs again when its pod's sandbox is recreated, so its peak never lapses.
    A share with a place lasts as long as the pod, and containers that take turns on it count once.
    """
    lasting: dict[str, Usage] = {}
    most: dict[str, Usage] = {}
    placed: set[Share] = set()
    for grant in allocation:
        running = dict(lasting) if grant.container.role is Role.INIT else lasting
        for share in grant.shares:
            if share.place:
                if share not in placed:
                    most[share.card] = most.get(share.card, IDLE).plus(share.usage(exclusive))
                placed.add(share)
                continue
            now = running[share.card] = running.get(share.card, IDLE).plus(share.usage(exclusive))
            most[share.card] = most[share.card].peak(now) if share.card in most else now
    return tuple(most.items())
