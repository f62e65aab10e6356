"""`python -m tests.node.namespaces COMMAND...` runs a command where a kubelet can do no harm.

A kubelet writes kernel tunables and cgroups. Here it has its own users, mounts, network and
processes, sees those two read-only, and what it writes to the system's directories is in memory.
When the command ends, so does everything that it started.
"""

import asyncio
import os
import socket
import subprocess
import sys
from pathlib import Path

from hami_operator.sandbox import binaries
from manifests.plain import HELM

NODE = "gpu-node"
ADDRESS = "192.0.2.1"
"""On loopback. The kubelet will not take 127.0.0.1 for a node's address."""
_MARKER = Path("/run/hami-test-node")
_UNSHARE = "unshare --user --mount --net --pid --uts --ipc --fork --kill-child --mount-proc"
# A process has no rights in a new user namespace until it runs a program after its IDs are mapped.
_ONCE_MAPPED = 'echo; read -r _; exec "$@" >&2'


def is_inside():
    return _MARKER.exists()


def enter(command):
    if os.geteuid():
        sys.exit("A real kubelet needs root, to map 65536 users into its namespace.")
    # There is no network inside.
    asyncio.run(binaries.install())
    asyncio.run(binaries.install([HELM]))
    again = [sys.executable, "-m", __spec__.name, *command]
    arguments = [*_UNSHARE.split(), "sh", "-c", _ONCE_MAPPED, "sh", *again]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        try:
            if child.stdout.readline():
                for kind in ("uid", "gid"):
                    Path(f"/proc/{child.pid}/{kind}_map").write_text("0 0 65536")
                child.stdin.close()
            return child.wait()
        finally:
            child.kill()


def furnish():
    def run(*command):
        subprocess.run(command, check=True)

    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    run("mount", "--bind", "/proc/sys", "/proc/sys")
    for place in ["/proc/sys", *(each[1] for each in mounts if each[2].startswith("cgroup"))]:
        run("mount", "-o", "remount,bind,ro", place)
    for place in ("/run", "/var/lib", "/var/log"):
        run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", place)
    # The agent writes to these too, but the programs that we run may live there.
    for place in ("/tmp", "/usr/local"):
        upper, work = (Path(f"/run/overlays{place}", part) for part in ("upper", "work"))
        upper.mkdir(parents=True)
        work.mkdir()
        options = f"lowerdir={place},upperdir={upper},workdir={work},userxattr"
        run("mount", "-t", "overlay", "-o", options, "overlay", place)
    run("mount", "--make-rshared", "/")
    run("ip", "link", "set", "lo", "up")
    run("ip", "address", "add", f"{ADDRESS}/32", "dev", "lo")
    socket.sethostname(NODE)
    _MARKER.touch()


def as_first_process(command):
    furnish()
    child = subprocess.Popen(command)
    while True:
        pid, status = os.wait()  # Orphans come to us, too.
        if pid == child.pid:
            return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    mapped = Path("/proc/self/uid_map").read_text().split() == ["0", "0", "65536"]
    sys.exit((as_first_process if os.getpid() == 1 and mapped else enter)(sys.argv[1:]))
