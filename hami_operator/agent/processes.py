"""Which processes live in each container.

libvgpu records a "host PID" too, but the open kernel module reports PIDs as the container sees
them. So a slot is matched by its PID in the container, and the container by its cgroup.
"""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Set
from contextlib import suppress
from pathlib import Path

_CONTAINER_ID = re.compile(rb"[0-9a-f]{64}")
_PIDS = re.compile(rb"^NSpid:(.*)", re.MULTILINE)


def containers_of(proc: Path, pid: int) -> Set[str]:
    """The container IDs in the cgroups of a host's process. None are left once it has ended."""
    try:
        found = _CONTAINER_ID.findall((proc / str(pid) / "cgroup").read_bytes())
    except OSError:
        return set()
    return {each.decode() for each in found}


def pod_runs(proc: Path, uid: str) -> bool:
    """Whether any process is in the pod's cgroup, whose name has underscores under systemd."""
    for process in proc.glob("[0-9]*"):
        with suppress(OSError):  # It has just ended.
            if f"pod{uid}".encode() in (process / "cgroup").read_bytes().replace(b"_", b"-"):
                return True
    return False


def by_container(proc: Path) -> Mapping[str, Set[int]]:
    """By the runtime's container ID. `proc` is the host's."""
    found: defaultdict[str, set[int]] = defaultdict(set)
    with suppress(OSError):
        for pid in filter(str.isdecimal, os.listdir(proc)):  # noqa: PTH208  # thousands, each round
            with suppress(OSError):  # It has just ended.
                containers = containers_of(proc, int(pid))
                if containers and (line := _PIDS.search((proc / pid / "status").read_bytes())):
                    # One PID for each namespace, the host's first.
                    pids = [int(each) for each in line[1].split()]
                    for container in containers:
                        found[container].update(pids[1:] or pids)
    return dict(found)
