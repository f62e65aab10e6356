from contextlib import suppress

from hami_operator.cluster.api import ClusterError, path
from tests.lab import eventually


async def until(condition, what):
    """`eventually`, for a plain function."""

    async def probe():
        return condition()

    return await eventually(probe, what)


async def rehearse(lab, body, namespace=None):
    where = path("pods", namespace or lab.namespace)
    return await lab.api.call("POST", where, body, params={"dryRun": "All"})


async def admitting(lab):
    """The Service takes a moment to notice which replicas are ready."""

    async def probe():
        with suppress(ClusterError):
            return await rehearse(lab, lab.body("probe", mem=1))

    await eventually(probe, "the webhook")
