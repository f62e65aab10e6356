"""What is stored of the pods that controllers will make in the place of our victims."""

import hashlib
from functools import lru_cache
from typing import NamedTuple

from hami_operator.model.allocations import Allocation

MOST_REPLACEMENTS = 100
"""In one claim, which has to stay small."""


@lru_cache(maxsize=4096)
def fingerprint(name: str) -> str:
    """A claim stands on one team's pod, and must not name another team's."""
    return hashlib.blake2s(name.encode(), digest_size=12).hexdigest()


class Replacement(NamedTuple):
    victim: str
    owner: str
    since: float
    node: str = ""
    """Of its berth. The replacement of an idle pod has none."""
    allocation: Allocation = ()
    namespace: str = ""
    """Its fingerprint."""
    priority: int = 0
    """With the namespace, it decides who may take the berth."""
