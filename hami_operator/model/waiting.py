"""Pods that we have refused."""

from typing import NamedTuple

from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Refusal


class Waiter(NamedTuple):
    pod: Pod
    refusal: Refusal
    """The nearest miss."""
    line: int = 0
    """Pods that stand or fall together wait in one line."""
    ticket: int = 0
    """Rises with each new waiter. Creation times are whole seconds, and this breaks their ties."""
