"""What in a pod would override its allocation. A container's own variables beat the plugin's."""

import posixpath
import re
from collections.abc import Collection, Iterator

from hami_operator.admission.amounts import AGAIN
from hami_operator.formats import FormatError, Json, shown
from hami_operator.formats.limits import whole_limit
from hami_operator.formats.publication import PublicSettings
from hami_operator.vendors.nvidia import CORE_POLICY_ENV, PRIORITY_ENV, VISIBLE_DEVICES_ENV

_ALLOCATION = re.compile(
    rf"{VISIBLE_DEVICES_ENV}|CUDA_DEVICE_((MEMORY|SM)_LIMIT(_\d+)?|MEMORY_SHARED_CACHE)"
)
_ONLY = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", CORE_POLICY_ENV: "FORCE"}
"""Another order puts each limit on the wrong card, and another policy lifts the one on cores."""
_UNLIMITED = "CUDA_DISABLE_CONTROL"
_PLUGINS_PATHS = (
    "/etc/ld.so.preload/",
    "/usr/local/vgpu/",
    "/var/run/nvidia-container-devices/",
    "/run/nvidia-container-devices/",
)


def check_pod(annotations: Json) -> None:
    for key, value in annotations.items():
        if key.startswith("cdi.k8s.io/") and "nvidia.com/gpu=" in value:
            raise FormatError(
                f"annotation {shown(key)} gives the pod cards beside its share; remove it"
            )


def confine(container: Json, is_alone: bool, settings: PublicSettings) -> Iterator[str]:
    """For a container with cards. Yields the warnings."""
    _check(container, is_alone)
    wanted = {}
    if (priority := whole_limit(container, settings.defaults.vendor.priority, 1024)) is not None:
        wanted[PRIORITY_ENV] = str(priority)
    if settings.core_policy != "default":
        wanted[CORE_POLICY_ENV] = settings.core_policy
    variables = container.get("env") or []
    overriding = {e["name"] for e in variables if e["name"] not in wanted and _overrides(e)}
    yield from remove_variables(container, overriding)
    for name, value in wanted.items():
        set_variable(container, name, value)


def remove_variables(container: Json, names: Collection[str]) -> Iterator[str]:
    """Yields the warning."""
    variables = container.get("env") or []
    if removed := {each["name"] for each in variables if each["name"] in names}:
        container["env"] = [each for each in variables if each["name"] not in removed]
        yield (
            f"container {container['name']}: {', '.join(sorted(removed))} was removed, "
            f"as it would override the container's share{AGAIN}"
        )


def _overrides(variable: Json) -> bool:
    name = variable["name"]
    if name in _ONLY:
        return bool(variable.get("value", "").upper() != _ONLY[name])
    return bool(_ALLOCATION.fullmatch(name))


def _check(container: Json, is_alone: bool) -> None:
    name = container["name"]
    if (container.get("securityContext") or {}).get("privileged"):
        raise FormatError(
            f"container {name} is privileged, so it would see every card on the "
            "node; remove securityContext.privileged or its GPU request"
        )
    for mount in container.get("volumeMounts") or ():
        path = posixpath.normpath("/" + mount.get("mountPath", "").lstrip("/"))
        if f"{path}/".startswith(_PLUGINS_PATHS):
            raise FormatError(
                f"container {name} mounts a volume at {shown(path)}, through which it gets "
                "its cards and their limits; mount it elsewhere"
            )
    for variable in () if is_alone else container.get("env") or ():
        if variable["name"] == _UNLIMITED and variable.get("value", "").lower() in (
            "1",
            "t",
            "true",
        ):
            raise FormatError(
                f"container {name} sets {_UNLIMITED}, which lifts its limits on a card that others "
                "share; remove it, or ask for whole cards"
            )


def set_variable(container: Json, name: str, value: str) -> None:
    others = [entry for entry in container.get("env") or () if entry.get("name") != name]
    wanted = {"name": name, "value": value}
    if len(container.get("env") or ()) != len(others) + 1 or wanted not in container["env"]:
        container["env"] = [*others, wanted]
