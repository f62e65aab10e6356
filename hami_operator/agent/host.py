"""The node's own files, as the agent's container sees them under one folder."""

import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, NamedTuple

NVML = "libnvidia-ml.so.1"
_DRIVER_ROOTS = ("/run/nvidia/driver", "/home/kubernetes/bin/nvidia", "/")
"""The GPU Operator's driver container, GKE's installer, and the distribution's packages."""
_LIBRARY_FOLDERS = ("usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu", "usr/lib64", "lib64")
_TOOLKIT_SETTINGS = (
    "/usr/local/nvidia/toolkit/.config/nvidia-container-runtime/config.toml",
    "/etc/nvidia-container-runtime/config.toml",
)
_VALIDATIONS = "/run/nvidia/validations"
_MOST_LINKS = 40


class Installation(NamedTuple):
    """A driver on the host."""

    root: PurePath
    """By the host's own path."""
    nvml: Path
    """By the agent's path."""


class Host(NamedTuple):
    root: Path = Path("/")

    def path(self, path: str | PurePath) -> Path:
        """Where the agent finds the host's `path`. An absolute link starts at the host's root."""
        done: list[str] = []
        ahead, links = list(PurePath(path).parts), 0
        while ahead:
            part = ahead.pop(0)
            if part in ("/", ".."):
                done = done[:-1] if part == ".." else []
            elif (here := self.root.joinpath(*done, part)).is_symlink() and links < _MOST_LINKS:
                ahead, links = [*here.readlink().parts, *ahead], links + 1
            else:
                done.append(part)
        return self.root.joinpath(*done)

    def text(self, path: str) -> str:
        """Empty if there is no such file."""
        with suppress(OSError):
            return self.path(path).read_text(errors="replace")
        return ""

    def driver(self, root: PurePath | None = None) -> Installation | None:
        for place in [root] if root else map(PurePath, _DRIVER_ROOTS):
            # A driver container's links mean its own root.
            within = Host(self.path(place))
            for folder in _LIBRARY_FOLDERS:
                if (library := within.path(f"{folder}/{NVML}")).is_file():
                    return Installation(place, library)
        return None

    def has_gpu_operator(self) -> bool:
        return self.path(_VALIDATIONS).is_dir()

    def awaits_toolkit(self) -> bool:
        """The GPU Operator sets up its toolkit after its driver, at every boot and upgrade."""
        return self.has_gpu_operator() and not self.path(f"{_VALIDATIONS}/toolkit-ready").exists()

    def toolkit_settings(self) -> dict[str, Any]:
        """Those of the NVIDIA container runtime. It starts no container if they are garbled."""
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(next(filter(None, map(self.text, _TOOLKIT_SETTINGS)), ""))
        return {}

    def container_file_label(self) -> str:
        """The SELinux label of files that every container may use. Empty without SELinux."""
        if not self.path("/sys/fs/selinux/enforce").exists():
            return ""
        policy = _value("SELINUXTYPE", self.text("/etc/selinux/config"))
        contexts = self.text("/usr/share/containers/selinux/contexts") or self.text(
            f"/etc/selinux/{policy}/contexts/lxc_contexts"
        )
        return _value("file", contexts)


def _value(key: str, text: str) -> str:
    found = re.search(rf'^\s*{key}\s*=\s*"?([^"\s]+)', text, re.MULTILINE)
    return found[1] if found else ""


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def replace(file: Path, content: bytes, durably: bool = False) -> None:
    """Readers see the old content or the new. A file that is already right is left alone."""
    with suppress(FileNotFoundError):
        if file.read_bytes() == content:
            return
    draft = file.with_name(f".{file.name}.new")
    with draft.open("wb") as stream:
        stream.write(content)
        if durably:
            stream.flush()
            os.fsync(stream.fileno())
    draft.chmod(0o644)
    draft.replace(file)
