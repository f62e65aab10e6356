"""NVML in a process of its own, which may hang, crash or be ended at no cost to the agent.

Ending it is also the one sure way to let go of the driver, and to load an upgraded library.
"""

import asyncio
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from hami_operator.agent.drivers import DriverError, Gpu, MigError, Reading
from hami_operator.agent.drivers import Process as GpuProcess
from hami_operator.agent.host import NVML, Host
from hami_operator.formats import Json

_MOST_BYTES = 2**22
_SWITCH_SECONDS = 60
"""A change of mode may reset the card."""
_CRASHED = b'{"error": "NVML crashed"}'


class NvmlProcess:
    def __init__(self, host: Host, root: Path | None, patience: float) -> None:
        self._host, self._root, self._patience = host, root, patience
        self._child: Process | None = None
        self._ending = self._released = False
        self._turn = asyncio.Lock()

    async def read(self) -> Reading:
        self._released = False
        async with self._turn:
            answer = await self._ask(b"")
        gpus = [_typed(Gpu(**each)) for each in answer["gpus"]]
        return Reading(gpus, {(one, other): score for one, other, score in answer["links"]})

    async def mig(self, action: str, card: str, *numbers: int) -> Any:
        switching = action == "set_mode"
        try:
            async with asyncio.timeout(_SWITCH_SECONDS if switching else self._patience * 2):
                async with self._turn:
                    if self._released:
                        raise DriverError("the agent has let go of the driver")
                    # Watching a card keeps it open, which blocks the reset, and that in turn
                    # outdates its handles. So a process that does nothing else does this.
                    if switching:
                        self._end()
                    answer = await self._ask(orjson.dumps([action, card, *numbers]))
                    if switching:
                        self._end()
        except TimeoutError:
            raise DriverError("the driver does not answer") from None
        if "refused" in answer:
            raise MigError(answer["refused"])
        return answer["result"]

    def release(self) -> None:
        self._released = True
        self._end()

    async def _ask(self, line: bytes) -> Json:
        if self._child and self._ending:
            # One that is stuck in the kernel outlives its signal, and so would the next.
            await self._child.wait()
            self._child = None
        if not self._child:
            self._child, self._ending = await self._start(), False
        child = self._child
        assert child.stdin and child.stdout
        if child.returncode is None:
            child.stdin.write(line + b"\n")
        try:
            answer: Json = orjson.loads(await child.stdout.readline() or _CRASHED)
        except asyncio.CancelledError:
            self._end()  # Or its answer would be taken for that to the next question.
            raise
        if "error" in answer:
            self._end()
            raise DriverError(
                f"cannot use the NVIDIA driver ({answer['error']}); install it on this node, "
                "or set driver_root to where it is"
            )
        return answer

    def _end(self) -> None:
        if self._child:
            self._ending = True
            with suppress(ProcessLookupError):
                self._child.kill()

    async def _start(self) -> Process:
        installed = self._host.driver(self._root)
        if self._root and not installed:
            raise DriverError(f"driver_root is {self._root}, which has no {NVML}")
        # By its bare name, the loader finds one that NVIDIA's runtime has brought in.
        library = installed.nvml if installed else NVML
        command = [sys.executable, "-m", "hami_operator.agent.nvml", library, self._patience]
        return await asyncio.create_subprocess_exec(
            *map(str, command), stdin=PIPE, stdout=PIPE, limit=_MOST_BYTES
        )


def _typed(gpu: Gpu) -> Gpu:
    """JSON has made lists of its tuples."""
    return gpu._replace(xids=tuple(gpu.xids), processes=tuple(map(GpuProcess._make, gpu.processes)))
