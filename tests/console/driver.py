"""Runs the probe's script as a container would, on the stand-in driver of cuda.c."""

import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).with_name("cuda.c")


class Driver:
    def __init__(self, folder):
        self.folder, self.limiter = folder, folder / "limiter" / "libvgpu.so"
        self.limiter.parent.mkdir()
        build = ("cc", "-shared", "-fPIC", SOURCE, "-o")
        subprocess.run([*build, folder / "libcuda.so.1", "-Wl,-soname,libcuda.so.1"], check=True)
        subprocess.run([*build, self.limiter, "-DLIMITER", folder / "libcuda.so.1"], check=True)

    def run(self, command, share, report, **changes):
        """The container's last state. A variable that is changed to None is left out."""
        variables = {
            "LD_LIBRARY_PATH": self.folder,
            "LD_PRELOAD": self.limiter,
            "CUDA_DEVICE_MEMORY_LIMIT_0": f"{share.memory}m",
            "STAND_IN_CARDS": share.card,
            "STAND_IN_FREE": 16000,
        } | changes
        report.write_text("")
        words = [report if word == "/dev/termination-log" else word for word in command[1:]]
        ended = subprocess.run(
            [sys.executable, "-I", "-S", *words],
            env={name: str(value) for name, value in variables.items() if value is not None},
            capture_output=True,
            text=True,
            timeout=60,
        )
        # As the kubelet does under FallbackToLogsOnError.
        message = report.read_text() or ended.stderr
        return {"terminated": {"exitCode": ended.returncode, "message": message}}
