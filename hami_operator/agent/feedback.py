"""Priority and contention: who is paused, and whose core limit binds.

Cards and priority come from the pod, since a tenant can write anything into its region.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from hami_operator.agent.lister import Entry, Listing
from hami_operator.agent.regions import Region, Signals

BLOCKED = -1
LAUNCHED = 2
_SLACK = 2
"""libvgpu stamps a launch in whole seconds, and at most once a second."""


def is_active(region: Region, now: float, period: float) -> bool:
    """Whether it launched a kernel since the last round.

    Newer libraries set `recent_kernel` only while they are being throttled, so by that field
    alone a container that was once alone would never look active again.
    """
    stamped = -_SLACK <= now - region.last_kernel <= period + _SLACK
    return stamped or region.signals.recent_kernel >= LAUNCHED


def decide(listing: Listing, now: float, period: float) -> Iterator[tuple[Entry, Signals]]:
    active: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for entry in listing.entries:
        if entry.tenant and is_active(entry.region, now, period):
            for share in entry.tenant.shares:
                active[share.card][entry.tenant.priority] += 1
    for entry in listing.entries:
        if not (tenant := entry.tenant):
            yield entry, released(entry.region)
            continue
        rivals = [active[share.card] for share in tenant.shares]
        if any(counts and min(counts) < tenant.priority for counts in rivals):
            # libvgpu honours a block only while the switch is on.
            yield entry, Signals(1, BLOCKED)
        else:
            contended = any(counts[tenant.priority] > 1 for counts in rivals)
            aged = max(0, min(entry.region.signals.recent_kernel, LAUNCHED) - 1)
            yield entry, Signals(int(contended), aged)


def released(region: Region) -> Signals:
    """As if there were no agent: nothing waits, and core limits always bind."""
    return Signals(1, max(0, region.signals.recent_kernel))
