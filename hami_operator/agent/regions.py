"""libvgpu's shared region. The tenant owns the file, and may change it at any moment.

So it is never mapped, its layout is known only by exact size and version, and every count in
it is bounded. A read that comes up short means that the file was cut meanwhile.
"""

import os
import stat
import struct
from collections.abc import Container, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import NamedTuple

MAGIC = 19920718
MOST_DEVICES = 16
MOST_PROCESSES = 1024
_TRIES = 3

_HEADER = struct.Struct("<iII")
_DEVICES = struct.Struct("<Q" + "96s" * 16 + "16Q16Q")
_TAIL = struct.Struct("<iiii")
_USED = struct.Struct("<QQQ8xQ")
_I32 = struct.Struct("<i")
_U64 = struct.Struct("<Q")


class Fault(StrEnum):
    NOT_A_FILE = "not_a_file"
    UNKNOWN_LAYOUT = "unknown_layout"
    UNINITIALIZED = "uninitialized"
    UNREADABLE = "unreadable"


class RegionError(Exception):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


class Layout(NamedTuple):
    """Offsets: three in the file, then the size of a process's slot, and those within it."""

    versions: tuple[tuple[int, int], ...]
    """Empty for the first layout, which has neither a version nor a kernel time."""
    devices: int
    slots: int
    tail: int
    slot_size: int
    used: int
    used_stride: int
    sm: int
    sm_stride: int
    status: int
    seqlock: int | None

    @property
    def switch(self) -> int:
        return self.tail + 4

    @property
    def recent_kernel(self) -> int:
        return self.tail + 8


LAYOUTS = {
    1197897: Layout((), 48, 1848, 1197880, 1168, 8, 40, 792, 24, 1160, None),
    2008953: Layout(((1, 1), (1, 2)), 56, 1856, 2008896, 1960, 8, 64, 1176, 48, 1928, 1936),
    # HAMi v2.8.1 moved the fields and kept the version.
    2008985: Layout(((1, 1),), 88, 1888, 2008928, 1960, 16, 64, 1184, 48, 1936, 8),
}
"""By the file's size, which libvgpu makes one byte more than its structure needs."""
_VERSIONS = {version for layout in LAYOUTS.values() for version in layout.versions}


class Device(NamedTuple):
    """A container's use of one card. Sizes are bytes."""

    uuid: str
    limit: int
    sm_limit: int
    context: int = 0
    module: int = 0
    buffer: int = 0
    used: int = 0
    utilization: int = 0


class Signals(NamedTuple):
    """The two fields by which we steer libvgpu, and the only ones that we write."""

    switch: int
    """1 makes the core limit bind."""
    recent_kernel: int
    """A launch sets it to 2. Below 0, launches wait."""


class Region(NamedTuple):
    devices: tuple[Device, ...]
    processes: int
    priority: int
    signals: Signals
    last_kernel: int
    """Unix seconds, or 0 if unknown."""
    identity: tuple[int, int]
    """The file's inode and size."""


@contextmanager
def opened(directory: int, name: str, flags: int = os.O_RDONLY) -> Iterator[int]:
    """Opening a pipe can block and opening a device can act, so first pin the file and look."""
    pinned = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=directory)
    try:
        info = os.fstat(pinned)
        if not stat.S_ISREG(info.st_mode) or info.st_nlink > 1:
            raise RegionError(Fault.NOT_A_FILE)
        file = os.open(f"/proc/self/fd/{pinned}", flags | os.O_NONBLOCK)
    finally:
        os.close(pinned)
    try:
        yield file
    finally:
        os.close(file)


def read(file: int, pids: Container[int] | None = None) -> Region:
    """`pids` are the container's live processes as it sees them, if they are known."""
    layout, identity = _recognize(file)
    count, *columns = _DEVICES.unpack(_exactly(file, _DEVICES.size, layout.devices))
    processes, switch, recent, priority = _TAIL.unpack(_exactly(file, _TAIL.size, layout.tail))
    last = _U64.unpack(_exactly(file, 8, layout.tail + _TAIL.size))[0] if layout.versions else 0
    processes = min(max(processes, 0), MOST_PROCESSES)
    slots = _steady_slots(file, layout, processes)
    # A process that was killed keeps its status and its bytes.
    live = [
        start
        for start in range(0, len(slots), layout.slot_size)
        if _I32.unpack_from(slots, start + layout.status)[0]
        and (pids is None or _I32.unpack_from(slots, start)[0] in pids)
    ]
    devices = []
    for index in range(min(count, MOST_DEVICES)):
        uuid, limit, sm_limit = columns[index::MOST_DEVICES]
        used, sm = layout.used + index * layout.used_stride, layout.sm + index * layout.sm_stride
        rows = (
            _USED.unpack_from(slots, at + used) + _U64.unpack_from(slots, at + sm) for at in live
        )
        text = uuid.partition(b"\0")[0].decode("ascii", "replace")
        devices.append(Device(text, limit, sm_limit, *map(sum, zip(*rows, strict=True))))
    return Region(tuple(devices), processes, priority, Signals(switch, recent), last, identity)


def write(file: int, region: Region, signals: Signals) -> None:
    """Store what differs from `region`, if this is still the file that it was read from."""
    layout, identity = _recognize(file)
    if identity != region.identity:
        return
    if signals.switch != region.signals.switch:
        os.pwrite(file, _I32.pack(signals.switch), layout.switch)
    if signals.recent_kernel != region.signals.recent_kernel:
        os.pwrite(file, _I32.pack(signals.recent_kernel), layout.recent_kernel)


def _recognize(file: int) -> tuple[Layout, tuple[int, int]]:
    info = os.fstat(file)
    layout = LAYOUTS.get(info.st_size) or LAYOUTS.get(info.st_size + 1)
    if layout is None:
        raise RegionError(Fault.UNKNOWN_LAYOUT if info.st_size else Fault.UNINITIALIZED)
    magic, major, minor = _HEADER.unpack(_exactly(file, _HEADER.size, 0))
    if magic != MAGIC:
        raise RegionError(Fault.UNINITIALIZED)
    # The first layout has no version, but a later file that was cut to its size still has one.
    version = (major, minor) if layout.versions or (major, minor) in _VERSIONS else None
    if version and version not in layout.versions:
        raise RegionError(Fault.UNKNOWN_LAYOUT)
    return layout, (info.st_ino, info.st_size)


def _steady_slots(file: int, layout: Layout, count: int) -> bytes:
    """A slot's sequence number is odd during a change. One stuck there cannot hold us up."""
    size = count * layout.slot_size
    slots = _exactly(file, size, layout.slots)
    if layout.seqlock is None:
        return slots
    low_bytes = slice(layout.seqlock, None, layout.slot_size)
    for _ in range(_TRIES):
        again = _exactly(file, size, layout.slots)
        if slots[low_bytes] == again[low_bytes] and not any(n & 1 for n in slots[low_bytes]):
            break
        slots = again
    return slots


def _exactly(file: int, size: int, offset: int) -> bytes:
    data = os.pread(file, size, offset)
    if len(data) < size:
        raise RegionError(Fault.UNREADABLE)
    return data
