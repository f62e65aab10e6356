"""What a pod asks for."""

from collections.abc import Iterable
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from hami_operator.model.cards import WHOLE, Card, Size

ONE_UNIT = 4
"""A percentage that comes to one compute unit, or none, is charged as this. It gets the unit."""


class Role(StrEnum):
    INIT = "init"
    SIDECAR = "sidecar"
    APP = "app"


class Container(NamedTuple):
    name: str
    position: int
    """Among all the pod's containers, init containers first."""
    role: Role = Role.APP


class Ask(NamedTuple):
    """One container's request. The amounts apply to each of its cards."""

    container: Container
    cards: int = 1
    memory: int = 0
    """0 leaves the amount to `percent`."""
    percent: int = WHOLE
    cores: int = 0
    vendor: str = ""
    slices: int = 0
    """It wants the size that has just so many, and the kubelet counts those and not its card."""
    badge: int = 0
    """The marks of the company that it keeps."""
    shuns: int = 0
    """A mask for the marks beside which it cannot run."""
    avoids: int = 0
    """A mask for those that it may not join, though they may join it."""
    rides: bool = False
    """It runs ahead of the others on its card, so it needs no cores to be left."""

    def memory_on(self, card: Card) -> int:
        if card.sizes:
            return size.memory if (size := self.size_on(card)) else card.memory + 1
        # Never 0, which the container's limiter would read as "no limit".
        return self.memory or max(1, card.memory * self.percent // WHOLE)

    def cores_on(self, card: Card) -> int:
        """Never fewer than `cores`."""
        if card.sizes and (size := self.size_on(card)):
            return size.cores
        if card.units and self.cores * card.units < 2 * WHOLE:
            return max(self.cores, ONE_UNIT)
        return self.cores

    def size_on(self, card: Card) -> Size | None:
        """The smallest that covers it."""
        # Cutting costs a little memory, so the size with all the cores is all that there is.
        most = card.sizes[-1].memory if card.sizes[-1].cores >= WHOLE else card.memory
        memory = self.memory or min(most, card.memory * self.percent // WHOLE)
        for size in card.sizes:
            covers = size.memory >= memory and size.cores >= self.cores
            if covers and self.slices in (0, size.slices):
                return size
        return None


class Selector(NamedTuple):
    """Which cards a pod accepts. An empty list is no constraint, and a ban beats a wish."""

    models: tuple[str, ...] = ()
    banned_models: tuple[str, ...] = ()
    uuids: tuple[str, ...] = ()
    banned_uuids: tuple[str, ...] = ()
    modes: tuple[str, ...] = ()

    def accepts_model(self, model: str) -> bool:
        wanted = not self.models or any(_names(entry, model) for entry in self.models)
        return wanted and not any(_names(entry, model) for entry in self.banned_models)

    def accepts_uuid(self, uuid: str) -> bool:
        return (not self.uuids or uuid in self.uuids) and uuid not in self.banned_uuids

    def accepts_mode(self, mode: str) -> bool:
        return not self.modes or mode in self.modes

    def accepts_kind(self, card: Card) -> bool:
        return self.accepts_model(card.model) and self.accepts_mode(card.mode)

    @property
    def names_cards(self) -> bool:
        return bool(self.uuids or self.banned_uuids)


def _names(entry: str, model: str) -> bool:
    """`A10` is any part of the name that splits no number, so an A10G and not an A100.

    `=A10` is whole words. With a star, as in `A10*`, it is any part, and the star any text.
    """
    name, wanted = _spaced(model), _spaced(entry.removeprefix("="))
    if "*" in wanted:
        at = 0
        for part in wanted.split("*"):
            if (at := name.find(part, at)) < 0:
                return False
            at += len(part)
        return True
    # No regular expression, as a long list of them would be compiled anew for each card.
    at = -1
    while (at := name.find(wanted, at + 1)) >= 0:
        edges = (name[at - 1 : at], wanted[:1]), (name[at + len(wanted) :][:1], wanted[-1:])
        if entry.startswith("="):
            splits = any(outer.isalnum() for outer, _ in edges)
        else:
            splits = any(outer.isdigit() and inner.isdigit() for outer, inner in edges)
        if not splits:
            return True
    return False


@lru_cache(maxsize=1024)
def _spaced(text: str) -> str:
    """A node's label has hyphens where the card's name has spaces."""
    return " ".join(text.lower().replace("-", " ").replace("_", " ").split())


class NodePolicy(StrEnum):
    LEAST_WASTE = "least-waste"
    BINPACK = "binpack"
    SPREAD = "spread"


class CardPolicy(StrEnum):
    BINPACK = "binpack"
    SPREAD = "spread"
    TOPOLOGY = "topology-aware"
    MUTEX = "mutex"
    NUMA = "numa"


_SORT_KEYS = (CardPolicy.BINPACK, CardPolicy.SPREAD, CardPolicy.NUMA)


class Bond(StrEnum):
    """What a device plugin needs of the containers of one pod."""

    NONE = "none"
    ALIKE = "alike"
    """Those on one card take equal amounts."""
    TOGETHER = "together"
    """All have the same cards."""


class Weights(NamedTuple):
    slots: int = 1
    cores: int = 1
    memory: int = 1


class Policy(NamedTuple):
    node: NodePolicy = NodePolicy.LEAST_WASTE
    cards: tuple[CardPolicy, ...] = ()
    """Empty leaves the cards to `least-waste`, or to `spread` under HAMi's node policies."""
    weights: Weights = Weights()
    numa_bind: bool = False
    bond: Bond = Bond.NONE

    @property
    def exclusive(self) -> bool:
        return CardPolicy.MUTEX in self.cards

    @property
    def card_order(self) -> tuple[CardPolicy, ...]:
        """What cards are sorted by, first key first. Empty means by expected waste."""
        keys = tuple(key for key in self.cards if key in _SORT_KEYS)
        by_waste = self.node is NodePolicy.LEAST_WASTE and CardPolicy.TOPOLOGY not in self.cards
        return keys if keys or by_waste else (CardPolicy.SPREAD,)


class Request(NamedTuple):
    asks: tuple[Ask, ...] = ()
    """One for each container that wants a GPU, in the pod's order. All are of one vendor."""
    selector: Selector = Selector()
    policy: Policy = Policy()
    cpu: int = 0
    ram: float = 0
    """In MiB, and not rounded, so that sums agree with kube-scheduler's."""
    others: tuple[tuple[str, int], ...] = ()
    """What else kube-scheduler counts: storage, huge pages and extended resources."""
    plain: bool = False
    """It asks for a count of whole cards and nothing more, as any device plugin can serve."""

    @property
    def vendor(self) -> str:
        return self.asks[0].vendor if self.asks else ""

    @property
    def devices(self) -> int:
        """The count that the kubelet charges for this pod."""
        return peak((ask.container.role, ask.slices or ask.cards) for ask in self.asks)

    def wants_alone(self, ask: Ask) -> bool:
        """Whether the container needs its cards to itself."""
        return ask.cores >= WHOLE or self.policy.exclusive


def peak(amounts: Iterable[tuple[Role, int]]) -> int:
    """The most that a pod's containers, given in the pod's order, ever need at once.

    Init containers run one by one, each beside the sidecars declared before it.
    """
    lasting = most = 0
    for role, amount in amounts:
        most = max(most, lasting + amount)
        if role is not Role.INIT:
            lasting += amount
    return most
