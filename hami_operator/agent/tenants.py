"""What the monitor believes about a container. All of it comes from the API server."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from hami_operator.formats import FormatError, Json, allocations, pods
from hami_operator.formats.limits import Defaults, containers, whole_limit
from hami_operator.model.allocations import Share
from hami_operator.vendors.nvidia import NVIDIA, PRIORITY_ENV

DEFAULT_PRIORITY = 1
_USUAL = Defaults()


class Tenant(NamedTuple):
    namespace: str
    pod: str
    container: str
    shares: tuple[Share, ...]
    priority: int = DEFAULT_PRIORITY
    """Lower is more important."""
    running: bool = True
    runtime_id: str = ""
    alias: str = ""
    """The container after which HAMi 2.10's plugin would have named this one's folder."""


Tenants = Mapping[str, Tenant]
"""One pod's containers, by name."""


class Resident(NamedTuple):
    """A pod that is bound to this node."""

    body: Json
    tenants: Tenants


def read_resident(body: Json, defaults: Defaults = _USUAL) -> Resident:
    metadata = {key: value for key, value in body["metadata"].items() if key != "managedFields"}
    return Resident(body | {"metadata": metadata}, read_tenants(body, defaults))


def read_tenants(body: Json, defaults: Defaults = _USUAL) -> Tenants:
    if pods.is_finished(body):
        return {}
    pod = pods.read_pod(body, defaults)
    shares = {grant.container.name: grant.shares for grant in pod.allocation}
    statuses = {
        each["name"]: each
        for key in ("initContainerStatuses", "containerStatuses")
        for each in (body.get("status") or {}).get(key) or ()
    }
    aliases = _aliases(body, list(shares))
    return {
        name: Tenant(
            pod.namespace,
            pod.name,
            name,
            shares.get(name, ()),
            _priority(spec, defaults.vendor.priority),
            # The status trails the container, so one that has none yet may well be running.
            name not in statuses or "running" in (statuses[name].get("state") or {}),
            statuses.get(name, {}).get("containerID", "").rpartition("/")[2],
            aliases.get(name, ""),
        )
        for (name, _, _), spec in containers(body["spec"])
        if pod.allocation and not pod.vendor
    }


def _aliases(body: Json, owners: list[str]) -> dict[str, str]:
    """HAMi 2.10's scheduler drops empty slots, and its plugin goes by a slot's position."""
    text = (body["metadata"].get("annotations") or {}).get(NVIDIA.allocated, "")
    with suppress(FormatError):
        pairs = zip(containers(body["spec"]), allocations.decode_slots(text), strict=False)
        named = (container.name for (container, _), slot in pairs if slot)
        return dict(zip(owners, named, strict=False))
    return {}


def literal_env(container: Json, name: str) -> str:
    values = [
        each.get("value") or "" for each in container.get("env") or () if each["name"] == name
    ]
    return values[-1].strip() if values else ""


def _priority(container: Json, resource: str) -> int:
    with suppress(FormatError):
        if (limit := whole_limit(container, resource)) is not None:
            return limit
    with suppress(ValueError):
        return max(0, int(literal_env(container, PRIORITY_ENV)))
    return DEFAULT_PRIORITY
