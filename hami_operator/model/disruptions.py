"""What protects running pods from eviction."""

from typing import NamedTuple

from hami_operator.model.selectors import Requirement


class Budget(NamedTuple):
    """A PodDisruptionBudget."""

    namespace: str
    name: str
    selector: tuple[Requirement, ...] | None
    """None selects no pod, and an empty one all of the namespace."""
    allowed: int
    frees_unready: bool = False
    """A pod that is not ready may be evicted without counting against it."""
