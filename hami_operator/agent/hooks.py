"""The environment and mounts that put a container under libvgpu, as HAMi's plugin gives them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hami_operator.agent.handover import HandoverError, Waiting
from hami_operator.agent.lister import REGION_NAME, directory_name
from hami_operator.agent.settings import AgentSettings, Sharing
from hami_operator.agent.tenants import literal_env
from hami_operator.formats import names
from hami_operator.model.allocations import Share

# Paths in the container. libvgpu has these built in.
_HOOK = "/usr/local/vgpu"
_LIBRARY = f"{_HOOK}/libvgpu.so"
_LOCKS = "/tmp/vgpulock"


class Mount(NamedTuple):
    container_path: str
    host_path: str
    read_only: bool


def environment(shares: Sequence[Share], sharing: Sharing) -> dict[str, str]:
    variables = {
        names.VISIBLE_DEVICES_ENV: ",".join(share.card for share in shares),
        **{f"CUDA_DEVICE_MEMORY_LIMIT_{n}": f"{share.memory}m" for n, share in enumerate(shares)},
        "CUDA_DEVICE_SM_LIMIT": str(shares[0].cores),
        "CUDA_DEVICE_MEMORY_SHARED_CACHE": f"{_HOOK}/{REGION_NAME}",
    }
    if sharing.memory_scaling > 1:
        variables["CUDA_OVERSUBSCRIBE"] = "true"
    if sharing.library_log_level is not None:
        variables["LIBCUDA_LOG_LEVEL"] = str(sharing.library_log_level)
    if sharing.disable_core_limit:
        variables[names.CORE_POLICY_ENV] = "disable"
    return variables


def prepare_mounts(waiting: Waiting, settings: AgentSettings) -> list[Mount]:
    hook = settings.hook_dir.absolute()
    # The link names one version, which the container then keeps through restarts and upgrades.
    library = (hook / "libvgpu.so").resolve()
    if not library.is_file():
        raise HandoverError(
            f"{hook}/libvgpu.so is missing, so {waiting} would run without limits; "
            "restart this node's agent pod, whose init container installs it"
        )
    own = hook / "containers" / directory_name(waiting.uid, waiting.container["name"])
    own.parent.mkdir(mode=0o700, exist_ok=True)
    for shared in (own, settings.lock_dir):
        _open_to_all(shared)
    mounts = [
        Mount(_HOOK, str(own), False),
        Mount(_LIBRARY, str(library), True),
        Mount(_LOCKS, str(settings.lock_dir.absolute()), False),
    ]
    if literal_env(waiting.container, "CUDA_DISABLE_CONTROL").lower() not in ("1", "t", "true"):
        preload, line = hook / "ld.so.preload", f"{_LIBRARY}\n"
        if not preload.exists() or preload.read_text().strip() != line.strip():
            preload.write_text(line)
            preload.chmod(0o644)
        mounts.append(Mount("/etc/ld.so.preload", str(preload), True))
    return mounts


def _open_to_all(directory: Path) -> None:
    """A container may run as any user."""
    directory.mkdir(exist_ok=True)
    directory.chmod(0o777)
