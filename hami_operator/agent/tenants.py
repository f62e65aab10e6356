"""What the monitor believes about a container. All of it comes from the API server."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from hami_operator.formats import FormatError, Json, names, pods
from hami_operator.formats.limits import Defaults, containers, whole_limit
from hami_operator.model.allocations import Share

DEFAULT_PRIORITY = 1


class Tenant(NamedTuple):
    namespace: str
    pod: str
    container: str
    shares: tuple[Share, ...]
    priority: int = DEFAULT_PRIORITY
    """Lower is more important."""
    running: bool = True


Tenants = Mapping[str, Tenant]
"""One pod's containers, by name."""


def read_tenants(body: Json) -> Tenants:
    if pods.is_finished(body):
        return {}
    pod = pods.read_pod(body, Defaults())
    shares = {grant.container.name: grant.shares for grant in pod.allocation}
    status = body.get("status") or {}
    # The status trails the container, so one that has none yet may well be running.
    stopped = {
        each["name"]
        for key in ("initContainerStatuses", "containerStatuses")
        for each in status.get(key) or ()
        if "running" not in (each.get("state") or {})
    }
    return {
        name: Tenant(
            pod.namespace,
            pod.name,
            name,
            shares.get(name, ()),
            _priority(spec),
            name not in stopped,
        )
        for (name, _, _), spec in containers(body["spec"])
        if pod.allocation
    }


def literal_env(container: Json, name: str) -> str:
    values = [
        each.get("value") or "" for each in container.get("env") or () if each["name"] == name
    ]
    return values[-1].strip() if values else ""


def _priority(container: Json) -> int:
    with suppress(FormatError):
        if (limit := whole_limit(container, names.PRIORITY)) is not None:
            return limit
    with suppress(ValueError):
        return max(0, int(literal_env(container, names.PRIORITY_ENV)))
    return DEFAULT_PRIORITY
