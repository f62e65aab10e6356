"""Card-seconds, for bills."""

from typing import NamedTuple

from hami_operator.model.books import Snapshot
from hami_operator.model.parts import CARD

KEPT_SECONDS = 3600
"""A reading that has stood still for this long is forgotten, as namespaces come and go."""


class Payer(NamedTuple):
    namespace: str
    queue: str
    model: str
    vendor: str


class _Reading(NamedTuple):
    total: float = 0
    cards: float = 0
    since: float = 0


class Meter:
    """It runs only from one `note` to the next, so a leader that was frozen adds nothing."""

    def __init__(self) -> None:
        self._readings: dict[Payer, _Reading] = {}
        self._seen: tuple[object, object] = None, None
        self._now = 0.0

    def note(self, books: Snapshot, now: float) -> None:
        self._now, owners = now, books.tree.owners
        if self._seen[0] is books.use.namespaces and self._seen[1] is owners:
            return
        self._seen = books.use.namespaces, owners
        held: dict[Payer, float] = {}
        for namespace, totals in books.use.namespaces.items():
            for (model, _), amount in totals.items():
                payer = Payer(namespace, owners.get(namespace, ""), model.name, model.vendor)
                held[payer] = held.get(payer, 0) + amount / CARD
        self._forget(now)
        for payer in held.keys() | self._readings.keys():
            old = self._readings.get(payer, _Reading())
            if old.cards != (cards := held.get(payer, 0)):
                self._readings[payer] = _Reading(self._total(old), cards, now)

    def stop(self) -> None:
        """As of the last note."""
        self.note(Snapshot(), self._now)

    def readings(self, now: float) -> dict[Payer, float]:
        self._forget(now)
        return {payer: self._total(each) for payer, each in self._readings.items()}

    def _total(self, reading: _Reading) -> float:
        return reading.total + reading.cards * (self._now - reading.since)

    def _forget(self, now: float) -> None:
        self._readings = {
            payer: each
            for payer, each in self._readings.items()
            if each.cards or now < each.since + KEPT_SECONDS
        }
