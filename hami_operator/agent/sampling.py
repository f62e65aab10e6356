"""Each pod's use over time. It is idle only while every reading shows that it did no work."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from typing import NamedTuple

from hami_operator.agent.attribution import Holder, Sample, attribute
from hami_operator.agent.drivers import SAMPLE_SECONDS, Gpu
from hami_operator.agent.lister import Listing
from hami_operator.agent.regions import Device, Region
from hami_operator.agent.tenants import Resident
from hami_operator.model.activity import Activity, Draw

QUIET_SECONDS = 60
"""A shorter pause is not called idle. So a pod can wake only once in this time."""


class _Trail(NamedTuple):
    activity: Activity
    marks: object
    """What would not stay the same if it launched a kernel, took memory or restarted."""
    quiet_since: float
    worked_at: float


class Sampler:
    def __init__(self, containers_of: Callable[[int], Set[str]]) -> None:
        """`containers_of` gives the container IDs of a host's PID."""
        self._containers_of = containers_of
        self._trails: dict[str, _Trail] = {}
        self._owners: dict[tuple[str, int], tuple[Holder, float]] = {}
        """By card and PID, with when we last saw each. A process's samples outlive it."""
        self._last = -math.inf

    def sample(
        self, pods: Mapping[str, Resident], gpus: Sequence[Gpu], listing: Listing, now: float
    ) -> dict[str, Activity]:
        regions = {
            (entry.directory.partition("_")[0], entry.tenant.container): entry.region
            for entry in listing.entries
            if entry.tenant
        }
        samples = self._samples(pods, {gpu.uuid: gpu for gpu in gpus}, regions, now)
        self._trails = {
            uid: self._followed(uid, pod, samples, regions, now)
            for uid, pod in pods.items()
            if pod.tenants
        }
        self._last = now
        return {uid: trail.activity for uid, trail in self._trails.items()}

    def _samples(
        self,
        pods: Mapping[str, Resident],
        gpus: Mapping[str, Gpu],
        regions: Mapping[Holder, Region],
        now: float,
    ) -> dict[str, dict[Holder, Sample]]:
        """By card."""
        holders: defaultdict[str, dict[Holder, Device | None]] = defaultdict(dict)
        stopped: defaultdict[str, list[Holder]] = defaultdict(list)
        by_id: dict[tuple[str, str], Holder] = {}
        for uid, pod in pods.items():
            for name, tenant in pod.tenants.items():
                region = regions.get((uid, name))
                devices = {each.uuid: each for each in region.devices} if region else {}
                for share in tenant.shares:
                    if tenant.running:
                        holders[share.card][uid, name] = devices.get(share.card)
                        by_id[share.card, tenant.runtime_id] = uid, name
                    else:
                        stopped[share.card].append((uid, name))
        self._owners = {
            key: each for key, each in self._owners.items() if now - each[1] <= 2 * SAMPLE_SECONDS
        }
        found = {}
        for card in {*holders, *stopped}:
            pids = [each.pid for each in gpus[card].processes] if card in gpus else []
            for pid in pids:
                for each in self._containers_of(pid):
                    if holder := by_id.get((card, each)):
                        self._owners[card, pid] = holder, now
            owners = {
                pid: self._owners[card, pid][0] for pid in pids if (card, pid) in self._owners
            }
            found[card] = attribute(gpus.get(card), holders[card], stopped[card], owners)
        return found

    def _followed(
        self,
        uid: str,
        pod: Resident,
        samples: Mapping[str, Mapping[Holder, Sample]],
        regions: Mapping[Holder, Region],
        now: float,
    ) -> _Trail:
        tenants = {(uid, name): each for name, each in pod.tenants.items() if each.shares}
        own = [
            samples[share.card][holder]
            for holder, tenant in tenants.items()
            for share in tenant.shares
        ]
        mapped = [regions[holder] for holder in tenants if holder in regions]
        memories = [each.memory for each in own]
        marks = (
            [each.runtime_id for each in tenants.values()],
            [each.last_kernel for each in mapped],
            memories,
        )
        old = self._trails.get(uid)
        unbroken = now - self._last <= SAMPLE_SECONDS
        quiet_since, worked_at = (old.quiet_since, old.worked_at) if old else (now, -math.inf)
        started = pod.body["status"].get("phase") == "Running"
        seen = all(each.worked is not None for each in own)
        # A launch that our feedback holds back is stamped once, however long it then waits.
        held = any(each.signals.recent_kernel < 0 for each in mapped)
        if any(each.worked for each in own) or (held and now - worked_at < QUIET_SECONDS):
            quiet_since = worked_at = now
        elif old and marks != old.marks:
            quiet_since, worked_at = now, now if seen or mapped else worked_at
        elif not (seen and unbroken and started):
            quiet_since = now
        # Until it has taken to a card, it has shown nothing of what it needs.
        measured = old and started and None not in memories and any(memories)
        activity = Activity(
            tuple(Draw(each.memory, each.cores, each.memory, each.most_cores) for each in own),
            min(now - self._last, QUIET_SECONDS) if measured else 0,
            now - quiet_since if now - quiet_since >= QUIET_SECONDS else None,
            now - worked_at < QUIET_SECONDS,
        )
        return _Trail(activity.after(old.activity if old else None), marks, quiet_since, worked_at)
