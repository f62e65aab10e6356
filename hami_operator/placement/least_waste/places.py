"""The expected waste of cards that are cut at fixed places.

A card wastes, for each size, that size's part of the requests times the free units that none of its
free places covers. A container costs what it adds to that, and what rounding up gives it beyond its
request.
"""

import numpy as np

from hami_operator.model.cards import WHOLE, Card
from hami_operator.model.requests import Ask
from hami_operator.placement.cutting import bits, free_places, grid, stranded
from hami_operator.placement.least_waste.workload import Mix
from hami_operator.placement.table import Array, Candidates, OfCard

PRIOR = 1.0
"""Each size counts as asked for so many times more, so that a new one still finds a place."""
SEVERAL = 100.0
"""Several instances cannot work together as cards can, so they are a container's last resort."""
_KIND = 2**32


class PlaceWaste:
    def __init__(self, mix: Mix, kinds: tuple[Card, ...]) -> None:
        self._kinds = kinds
        self._weights = {at: _weights(mix, card) for at, card in enumerate(kinds) if card.is_cut}
        self._known: dict[tuple[int, object, int], float] = {}

    def correct(
        self, waste: Array, candidates: Candidates, ask: Ask, passing: Array, prices: list[float]
    ) -> None:
        """Replace the waste of the cards that are cut and take the container."""
        kinds = candidates.cards(OfCard.KIND)
        cut = passing & np.isin(kinds, list(self._weights))
        states, which = np.unique(
            kinds[cut] * _KIND + candidates.cards(OfCard.TAKEN)[cut], return_inverse=True
        )
        costs = [self._cost(ask, prices, *divmod(state, _KIND)) for state in states.tolist()]
        waste[cut] = np.array(costs)[which]

    def _cost(self, ask: Ask, prices: list[float], kind: int, taken: int) -> float:
        card = self._kinds[kind]
        size = ask.size_on(card)
        assert size is not None
        if (key := (kind, size, taken)) not in self._known:
            after = taken | bits(free_places(card.sizes, size, taken)[0])
            added = np.subtract(stranded(card.sizes, after), stranded(card.sizes, taken))
            self._known[key] = self._weights[kind] @ added / grid(card.sizes).bit_count()
        asked = max((ask.memory / card.memory) or ask.percent / WHOLE, ask.cores / WHOLE)
        given = max(size.memory / card.memory, size.cores / WHOLE)
        price = given * prices[kind] + SEVERAL * (ask.cards > 1)
        return self._known[key] + max(0, given - asked) + price


def _weights(mix: Mix, card: Card) -> Array:
    counts = dict.fromkeys(card.sizes, PRIOR)
    for ask, weight in mix.asks(card):
        if size := ask.size_on(card):
            counts[size] += weight
    weights: Array = np.array([counts[size] for size in card.sizes]) / sum(counts.values())
    return weights
