"""What runs in the probe's pod, as `python3 -c`: it uses the card, and writes down what happened.

It draws no conclusions, and needs only the standard library of any Python from 3.8 on. The report
is written before each step, so that a crash or a hang in the driver still shows where it was.
"""

from __future__ import annotations

import ctypes
import faulthandler
import json
import os
import sys
import uuid
from pathlib import Path

MIB = 2**20
WITHIN = 64
"""MiB. The driver's context counts against the share too, and takes hundreds."""
LOAD, BEYOND, DONE = "load", "beyond", "done"


class Trial:
    def __init__(self, report: Path) -> None:
        self._report = report
        self._facts: dict[str, object] = {}

    def note(self, **facts: object) -> None:
        self._facts.update(facts)
        self._report.write_text(json.dumps(self._facts))

    def run(self, share: int) -> None:
        self.note(
            step=LOAD,
            limit=os.environ.get("CUDA_DEVICE_MEMORY_LIMIT_0", ""),
            library="libvgpu.so" in Path("/proc/self/maps").read_text(),
        )
        try:
            # libvgpu stands in for dlsym, so it sees calls through ctypes as it sees any other.
            self._cuda = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            self.note(error=str(error))
            sys.exit(1)
        self._call("cuInit", 0)
        count, context = ctypes.c_int(), ctypes.c_void_p()
        self._call("cuDeviceGetCount", ctypes.byref(count))
        self.note(cards=[self._uuid(ordinal) for ordinal in range(count.value)])
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), self._device(0))
        self._call("cuCtxSetCurrent", context)
        free, total, address = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_uint64()
        self._call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        self.note(total=total.value // MIB)
        within = ctypes.c_size_t(WITHIN * MIB)
        self._call("cuMemAlloc_v2", ctypes.byref(address), within)
        self._call("cuMemsetD8_v2", address, ctypes.c_ubyte(1), within)
        self._call("cuCtxSynchronize")
        # Only just too much: where no limit binds, this is taken from the card's other pods.
        self.note(step=BEYOND)
        rest = ctypes.c_size_t((share - WITHIN + 1) * MIB)
        self.note(beyond=self._cuda.cuMemAlloc_v2(ctypes.byref(address), rest), step=DONE)

    def _call(self, function: str, *arguments: object) -> None:
        self.note(step=function)
        if code := getattr(self._cuda, function)(*arguments):
            self.note(error=code)
            sys.exit(1)

    def _device(self, ordinal: int) -> ctypes.c_int:
        device = ctypes.c_int()
        self._call("cuDeviceGet", ctypes.byref(device), ordinal)
        return device

    def _uuid(self, ordinal: int) -> str:
        raw = ctypes.create_string_buffer(16)
        self._call("cuDeviceGetUuid", raw, self._device(ordinal))
        return f"GPU-{uuid.UUID(bytes=raw.raw)}"


if __name__ == "__main__":
    report, share, seconds = sys.argv[1:]
    # This uses a thread. Neither a driver's call nor a container's first process heeds a signal.
    faulthandler.dump_traceback_later(float(seconds), exit=True)
    Trial(Path(report)).run(int(share))
