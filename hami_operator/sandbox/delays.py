"""The pod annotations that say how many seconds a simulated pod takes."""

from contextlib import suppress

from hami_operator.formats import Json

RUN = "sandbox.hami.io/run-seconds"
"""The pod succeeds after this long. Without it, it runs for ever."""
STOP = "sandbox.hami.io/stop-seconds"
"""How long it takes to end once deleted."""
ADMIT = "sandbox.hami.io/admit-seconds"
"""How long it takes to reach the device plugin."""


def seconds(pod: Json, key: str) -> float:
    with suppress(ValueError):
        return float(pod["metadata"].get("annotations", {}).get(key, 0))
    return 0
