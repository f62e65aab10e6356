"""Finds each container's region, and publishes them all as one immutable listing.

A listing holds values only, no descriptor or mapping, so nothing in it can be pulled away
from under a feedback round or a scrape.
"""

import logging
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from hami_operator.agent import regions
from hami_operator.agent.regions import Fault, Region, RegionError, Signals
from hami_operator.agent.tenants import Tenant, Tenants

log = logging.getLogger(__name__)

REGION_NAME = "region.cache"
"""What our device plugin tells libvgpu to use. HAMi's picks a random name."""
_MOST_ENTRIES = 64


class Entry(NamedTuple):
    directory: str
    file: str
    region: Region
    tenant: Tenant | None
    """None if its pod has finished, or is unknown to us."""


class Listing(NamedTuple):
    entries: tuple[Entry, ...] = ()
    skipped: tuple[Fault, ...] = ()
    """One for each container that has a region file, but none that we can read."""


def directory_name(uid: str, container: str) -> str:
    return f"{uid}_{container}"


class Lister:
    def __init__(self, root: Path, processes: Callable[[], Mapping[str, Set[int]]] = dict) -> None:
        """`processes` gives the live PIDs by container ID."""
        self.listing = Listing()
        self._root, self._processes = root, processes
        self._missing_since: dict[str, float] = {}

    def refresh(self, pods: Mapping[str, Tenants]) -> Listing:
        entries, skipped, directories = [], [], list(self._directories())
        processes = self._processes() if directories and pods else {}
        # Only HAMi's mistake gives a folder to a container that has no share.
        misnamed = {
            uid
            for _, uid, container in directories
            if (tenant := pods.get(uid, {}).get(container)) and not tenant.shares
        }
        for name, uid, container in directories:
            tenants = pods.get(uid, {})
            own = hamis = tenants.get(container)
            if uid in misnamed:
                hamis = next((each for each in tenants.values() if each.alias == container), own)
            try:
                if entry := self._find(name, own, hamis, processes):
                    entries.append(entry)
            except RegionError as error:
                log.debug("Skipping the region in %s: %s", name, error)
                skipped.append(error.fault)
        self.listing = Listing(tuple(entries), tuple(skipped))
        return self.listing

    def signal(self, entry: Entry, signals: Signals) -> None:
        """If the file has changed since it was listed, the next round will see to it."""
        if signals != entry.region.signals:
            with (
                suppress(OSError, RegionError),
                self._entered(entry.directory) as directory,
                regions.opened(directory, entry.file, os.O_RDWR) as file,
            ):
                regions.write(file, entry.region, signals)

    def sweep(self, uids: Collection[str] | None, now: float, grace: float) -> None:
        """Remove what belongs to pods that were missing for all of `grace`. None is "unsure"."""
        self._missing_since = {
            name: self._missing_since.get(name, now)
            for name, uid, _ in self._directories()
            if uids is not None and uid not in uids
        }
        for name, since in self._missing_since.items():
            if now - since >= grace:
                try:
                    shutil.rmtree(self._root / name)
                except (OSError, RecursionError) as error:
                    log.warning("Cannot remove %s: %s", self._root / name, error)
                    self._missing_since[name] = now

    def _directories(self) -> Iterator[tuple[str, str, str]]:
        with suppress(FileNotFoundError), os.scandir(self._root) as found:
            for each in found:
                uid, _, container = each.name.partition("_")
                if uid and container and each.is_dir(follow_symlinks=False):
                    yield each.name, uid, container

    @contextmanager
    def _entered(self, name: str) -> Iterator[int]:
        directory = os.open(f"{self._root}/{name}", os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            yield directory
        finally:
            os.close(directory)

    def _find(
        self, name: str, own: Tenant | None, hamis: Tenant | None, processes: Mapping[str, Set[int]]
    ) -> Entry | None:
        """The first good region. None is normal: libvgpu makes it at the first use of CUDA.

        It is `own`'s if we served the container, and `hamis`'s if HAMi's plugin did.
        """
        faults = []
        with suppress(OSError), self._entered(name) as directory:
            for candidate in _candidates(directory):
                tenant = own if candidate == REGION_NAME else hamis
                pids = processes.get(tenant.runtime_id) if tenant else None
                try:
                    with regions.opened(directory, candidate) as file:
                        return Entry(name, candidate, regions.read(file, pids), tenant)
                except FileNotFoundError:
                    continue
                except OSError:
                    faults.append(Fault.UNREADABLE)
                except RegionError as error:
                    faults.append(error.fault)
        if faults:
            raise RegionError(faults[0])
        return None


def _candidates(directory: int) -> Iterator[str]:
    yield REGION_NAME
    with os.scandir(directory) as found:
        others = sorted(each.name for each in islice(found, _MOST_ENTRIES))
    yield from (name for name in others if name.endswith(".cache") and name != REGION_NAME)
