"""How long we have been asking in vain.

An autoscaler does not tell us that a pool is at its limit, or is none of its own. So the
placeholders that the same nodes would answer form an errand, and each carries its errand's age.
"""

import hashlib
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from hami_operator.model.nodes import Node
from hami_operator.model.placeholders import Placeholder
from hami_operator.placement.hosts import admits
from hami_operator.scheduling.autoscaling.wording import as_pod
from hami_operator.scheduling.slices import Search, passing

PATIENCE_SECONDS = 300
"""When no node has come for this long, the shape that we packed for may not be on offer."""


class Errand(NamedTuple):
    name: str
    since: str
    """When it began, or a node last came for it."""
    lapses: int
    """How often our patience has run out since then."""


def stamp(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


class Errands:
    def __init__(self, asked: Mapping[str, str], arrivals: Sequence[Node], now: float) -> None:
        """`asked` has the `since` of each errand that has a placeholder."""
        self._asked, self._arrivals, self._now = asked, arrivals, now
        self._known: dict[str, Errand] = {}

    def of(self, least: Placeholder) -> Search[Errand]:
        wishes = least.hosts, [resource for resource, _ in least.others]
        name = hashlib.sha256(repr(wishes).encode()).hexdigest()[:16]
        if name not in self._known:
            wish = as_pod(least)
            come = yield from passing(lambda node: admits(node, wish), self._arrivals)
            since = max([self._asked.get(name, stamp(self._now)), *(n.created for n in come)])
            waited = max(0, self._now - datetime.fromisoformat(since).timestamp())
            self._known[name] = Errand(name, since, int(waited // PATIENCE_SECONDS))
        return self._known[name]
