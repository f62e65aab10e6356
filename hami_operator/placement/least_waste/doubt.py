"""How much the simple rule, the tightest fit, counts against the forecast.

On a small cluster a few applications decide everything, and one broken node can shut out a tenth of
the work. On a large one chance evens out, and the forecast gains from the first pod on.

A small pool in a large cluster is as easily broken. The forecast is then mostly of other pods, so
no number of arrivals makes it fit to be trusted there.
"""

import math

FIRST, LASTING = 4.0, 0.03
"""It starts above any other loss. What lasts lets emptier nodes empty as pods leave."""
HALVED_BY = 20
"""Independent arrivals."""
SMALL, LARGE = 320, 640
"""In cards. Between these it fades out."""
SMALL_POOL, LARGE_POOL = 96, 192
"""The same for a pool. In a larger one the forecast does as well on average."""


def doubt(evidence: float, cards: int, pool: int) -> float:
    """`pool` counts the cluster's cards of the models on which the pod has room."""
    small = _smallness(cards, SMALL, LARGE)
    of_cluster = LASTING + FIRST * math.exp2(-evidence / HALVED_BY)
    return small * of_cluster + (1 - small) * FIRST * _smallness(pool, SMALL_POOL, LARGE_POOL)


def _smallness(cards: int, small: int, large: int) -> float:
    return min(1, max(0, (large - cards) / (large - small)))
