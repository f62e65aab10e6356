"""The environment and mounts that put a container under libvgpu, as HAMi's plugin gives them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hami_operator.agent.delivery import Delivery, Mount
from hami_operator.agent.host import Host, replace
from hami_operator.agent.lister import REGION_NAME, directory_name
from hami_operator.agent.matching import RefusedError, Waiting
from hami_operator.agent.messages import wire
from hami_operator.agent.settings import AgentSettings, Sharing
from hami_operator.agent.tenants import literal_env
from hami_operator.model.allocations import Share
from hami_operator.vendors.nvidia import CORE_POLICY_ENV

# Paths in the container. libvgpu has these built in.
_HOOK = "/usr/local/vgpu"
_LIBRARY = f"{_HOOK}/libvgpu.so"
_LOCKS = "/tmp/vgpulock"


def response(
    waiting: Waiting, shares: Sequence[Share], settings: AgentSettings, delivery: Delivery
) -> Any:
    """All that the kubelet passes on to the runtime: the cards, and their limits."""
    cards = [share.card for share in shares]
    variables = delivery.variable(cards) | environment(shares, settings)
    mounts = prepare_mounts(waiting, settings, delivery.libraries) + delivery.mounts(cards)
    return wire.ContainerResponse(
        envs=[{"key": key, "value": value} for key, value in variables.items()],
        mounts=[mount._asdict() for mount in mounts],
        devices=delivery.devices(cards),
        cdi_devices=[{"name": name} for name in delivery.cdi_devices(cards)],
    )


def environment(shares: Sequence[Share], sharing: Sharing) -> dict[str, str]:
    variables = {
        **{f"CUDA_DEVICE_MEMORY_LIMIT_{n}": f"{share.memory}m" for n, share in enumerate(shares)},
        # libvgpu finds a limit by CUDA's number for the card, and CUDA puts the fastest first.
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "CUDA_DEVICE_SM_LIMIT": str(shares[0].cores),
        "CUDA_DEVICE_MEMORY_SHARED_CACHE": f"{_HOOK}/{REGION_NAME}",
    }
    if sharing.memory_scaling > 1:
        variables["CUDA_OVERSUBSCRIBE"] = "true"
    if sharing.library_log_level is not None:
        variables["LIBCUDA_LOG_LEVEL"] = str(sharing.library_log_level)
    if sharing.disable_core_limit:
        variables[CORE_POLICY_ENV] = "disable"
    return variables


def prepare_mounts(
    waiting: Waiting, settings: AgentSettings, libraries: Sequence[str] = ()
) -> list[Mount]:
    """`libraries` are loaded after libvgpu, by their paths in the container."""
    hook = settings.hook_dir.absolute()
    # The link names one version, which the container then keeps through restarts and upgrades.
    library = (hook / "libvgpu.so").resolve()
    if not library.is_file():
        raise RefusedError(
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
        preload = hook / ("ld.so.preload.driver" if libraries else "ld.so.preload")
        replace(preload, "".join(f"{each}\n" for each in (_LIBRARY, *libraries)).encode())
        mounts.append(Mount("/etc/ld.so.preload", str(preload), True))
    # The kubelet relabels no mount that a plugin gives, and libvgpu exits if it cannot write.
    if label := Host(settings.host_root).container_file_label():
        for mount in mounts:
            os.setxattr(mount.host_path, "security.selinux", label.encode())
    return mounts


def _open_to_all(directory: Path) -> None:
    """A container may run as any user."""
    directory.mkdir(exist_ok=True)
    directory.chmod(0o777)
