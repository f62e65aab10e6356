"""Priority classes and budgets for the tests of preemption and groups."""

from contextlib import suppress

from hami_operator.cluster.api import Conflict, Rejected, path
from tests.lab import eventually


async def ranked(lab, value, policy="PreemptLowerPriority", **spec):
    """A pod spec with this priority."""
    name = f"p{value}-{policy.lower()}"
    body = {"metadata": {"name": name}, "value": value, "preemptionPolicy": policy}
    with suppress(Conflict):
        await lab.api.post(path("priorityclasses", group="scheduling.k8s.io/v1"), body)

    async def known():
        with suppress(Rejected):
            probe = lab.body("probe", spec={"priorityClassName": name})
            return await lab.api.call(
                "POST", path("pods", lab.namespace), probe, params={"dryRun": "All"}
            )

    await eventually(known, f"priority class {name}")
    return {"priorityClassName": name, **spec}


async def protect(lab, app, available, **spec):
    where = path("poddisruptionbudgets", lab.namespace, app, "policy/v1")
    spec |= {"minAvailable": available, "selector": {"matchLabels": {"app": app}}}
    await lab.apply("PodDisruptionBudget", "poddisruptionbudgets", app, spec, "policy/v1")

    async def counted():
        budget = await lab.api.get(where)
        return budget["status"].get("observedGeneration") == budget["metadata"]["generation"]

    await eventually(counted, "the budget's status")


async def staying(lab, app=None):
    """The names of the bound pods that nobody has asked to leave."""
    return {
        pod["metadata"]["name"]
        for pod in await lab.pods(app)
        if pod["spec"].get("nodeName") and not pod["metadata"].get("deletionTimestamp")
    }


async def evicted(lab, name):
    return await lab.until(name, lambda pod: pod["metadata"].get("deletionTimestamp"), "evicted")
