"""Namespace limits on GPU memory, cores and cards."""

from typing import NamedTuple

from immutables import Map

from hami_operator.model.selectors import Requirement


class Amount(NamedTuple):
    """GPU memory and cores summed over cards, and the cards as a pod's limits count them."""

    memory: int = 0
    cores: int = 0
    cards: int = 0

    def plus(self, other: "Amount", times: int = 1) -> "Amount":
        return Amount(
            self.memory + times * other.memory,
            self.cores + times * other.cores,
            self.cards + times * other.cards,
        )


class Traits(NamedTuple):
    """The facts about a pod that decide which quotas cover it."""

    priority_class: str = ""
    has_deadline: bool = False
    best_effort: bool = False
    cross_namespace_affinity: bool = False
    vendor: str = ""


class Quota(NamedTuple):
    """What one ResourceQuota says of one vendor's cards."""

    namespace: str
    name: str
    memory: int | None = None
    """None is unlimited; 0 forbids."""
    cores: int | None = None
    cards: int | None = None
    scopes: tuple[Requirement, ...] = ()
    vendor: str = ""

    @property
    def key(self) -> str:
        """In its namespace."""
        return f"{self.name}/{self.vendor}" if self.vendor else self.name

    @property
    def limits(self) -> tuple[int | None, ...]:
        """In the order of an `Amount`."""
        return self.memory, self.cores, self.cards

    def covers(self, traits: Traits) -> bool:
        return self.vendor == traits.vendor and all(_in_scope(s, traits) for s in self.scopes)


class LimitRange(NamedTuple):
    """Its GPU amounts for one container, as written."""

    defaults: Map[str, str] = Map()
    ceilings: Map[str, str] = Map()


def _in_scope(scope: Requirement, traits: Traits) -> bool:
    if scope.key == "PriorityClass":
        return scope.admits(traits.priority_class or None)
    return {
        "Terminating": traits.has_deadline,
        "NotTerminating": not traits.has_deadline,
        "BestEffort": traits.best_effort,
        "NotBestEffort": not traits.best_effort,
        "CrossNamespacePodAffinity": traits.cross_namespace_affinity,
    }.get(scope.key, False)
