"""Allocate as each vendor's device plugin does it, faults included.

As in the real call, nothing says which pod a container belongs to. So a wrong hand-over shows as a
container that gets another's share, or as a pod that fails.
"""

from hami_operator.sandbox.plugin import mutex, searching
from hami_operator.sandbox.plugin.calls import AllocateError, Call
from hami_operator.vendors.enflame import Sliced
from hami_operator.vendors.seam import MUTEX

__all__ = ["AllocateError", "Call", "allocate"]


async def allocate(call: Call) -> list[str]:
    """Serve one container. Returns each of its shares in words."""
    vendor = call.vendor
    if vendor.lock == MUTEX:
        serve = mutex.allocate
    elif vendor.lock:
        serve = searching.cambricon
    else:
        serve = searching.enflame if isinstance(vendor, Sliced) else searching.oldest
    try:
        return await serve(call)
    except (LookupError, ValueError, TypeError) as error:
        raise AllocateError(f"the plugin cannot read the pod's annotations: {error!r}") from None
