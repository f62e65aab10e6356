"""What is stored of the pods that controllers will make in the place of our victims."""

from typing import NamedTuple

from hami_operator.model.allocations import Allocation

MOST_REPLACEMENTS = 100
"""In one claim, which has to stay small."""


class Replacement(NamedTuple):
    victim: str
    owner: str
    since: float
    node: str = ""
    """Of its berth. The replacement of an idle pod has none."""
    allocation: Allocation = ()
    namespace: str = ""
    priority: int = 0
    """With the namespace, it decides who may take the berth."""
