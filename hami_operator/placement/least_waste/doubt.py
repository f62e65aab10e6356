"""How much the simple rule, the tightest fit, counts against the forecast.

On a small cluster a few applications decide everything, and one broken node can shut out a tenth of
the work. On a large one chance evens out, and the forecast gains from the first pod on.
"""

import math

FIRST, LASTING = 4.0, 0.03
"""It starts above any other loss. What lasts lets emptier nodes empty as pods leave."""
HALVED_BY = 20
"""Independent arrivals."""
SMALL, LARGE = 320, 640
"""In cards. Between these it fades out."""


def doubt(evidence: float, cards: int) -> float:
    smallness = min(1, max(0, (LARGE - cards) / (LARGE - SMALL)))
    return smallness * (LASTING + FIRST * math.exp2(-evidence / HALVED_BY))
