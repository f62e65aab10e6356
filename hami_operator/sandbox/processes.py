"""Background processes that outlive the command which started them."""

import asyncio
import json
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from hami_operator.sandbox import SandboxError

IPV4, IPV6 = "127.0.0.1", "::1"
_FOREIGN = ("HAMI_", "KUBE", "ETCD")
"""Settings in the user's environment that could lead a process to another cluster."""
_reservations: list[socket.socket] = []


def free_port() -> int:
    """Below the range of outgoing connections, so that it is still free after a restart."""
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        # The UDP port of the same number keeps other sandboxes that are starting from taking it.
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        with socket.socket() as probe, suppress(OSError):
            reservation.bind((IPV4, port))
            probe.bind((IPV4, port))
            _reservations.append(reservation)
            return port
        reservation.close()


def address(host: str, port: int) -> str:
    """As a URL has it."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def clean_environment() -> dict[str, str]:
    kept = {key: value for key, value in os.environ.items() if not key.startswith(_FOREIGN)}
    return kept | {"NO_PROXY": f"{IPV4},{IPV6}"}


class Processes:
    """Each has a name, a record in `run/` and a log in `logs/`."""

    def __init__(self, directory: Path) -> None:
        self._records, self._logs = directory / "run", directory / "logs"
        self._children: list[subprocess.Popen[bytes]] = []

    def names(self) -> list[str]:
        return sorted(record.stem for record in self._records.glob("*.json"))

    def log(self, name: str) -> Path:
        return self._logs / f"{name}.log"

    def command(self, name: str) -> list[str]:
        return list(json.loads((self._records / f"{name}.json").read_text())["command"])

    def start(self, name: str, command: Sequence[str | Path] = ()) -> None:
        """Without a command, start it again as it was."""
        words = [str(word) for word in command] or self.command(name)
        for folder in (self._records, self._logs):
            folder.mkdir(parents=True, exist_ok=True)
        with self.log(name).open("ab") as log:
            child = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._records,
                env=clean_environment(),
                start_new_session=True,
            )
        self._children = [*(each for each in self._children if each.poll() is None), child]
        record = {"command": words, "pid": child.pid, "born": _birth(psutil.Process(child.pid))}
        (self._records / f"{name}.json").write_text(json.dumps(record))

    def find(self, name: str) -> psutil.Process | None:
        """None if it has ended, even if another process has its id now."""
        record = json.loads((self._records / f"{name}.json").read_text())
        with suppress(psutil.Error):
            process = psutil.Process(record["pid"])
            if abs(_birth(process) - record["born"]) < 2 and not _has_ended(process):
                return process
        return None

    def send(self, name: str, number: int) -> None:
        if process := self.find(name):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    async def stop(self, *names: str, number: int = signal.SIGKILL) -> None:
        for name in names:
            self.send(name, number)
        deadline = time.monotonic() + 30
        while running := [name for name in names if self.find(name)]:
            if time.monotonic() > deadline:
                raise SandboxError(f"{', '.join(running)} did not end")
            await asyncio.sleep(0.02)

    async def until(self, name: str, ready: Callable[[], Awaitable[bool]]) -> None:
        """Wait for a condition that depends on the named process."""
        deadline = time.monotonic() + 90
        while not await ready():
            if not (alive := self.find(name)) or time.monotonic() > deadline:
                lines = self.log(name).read_text(errors="replace").splitlines() or [""]
                state = "is not ready" if alive else "has ended"
                raise SandboxError(f"{name} {state}: {lines[-1][:300]} (see {self.log(name)})")
            await asyncio.sleep(0.1)


def _birth(process: psutil.Process) -> float:
    # Counted from boot, since setting the clock moves both.
    return process.create_time() - psutil.boot_time()


def _has_ended(process: psutil.Process) -> bool:
    # The main thread turns zombie while the others still hold the process's ports.
    return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
