"""Objects as Kueue's users write them and as Kueue leaves them, for a cluster without Kueue."""

from contextlib import asynccontextmanager

from hami_operator.cluster.api import Rejected, path
from tests.bodies import amounts, pod_body
from tests.lab import eventually

QUEUED = {"kueue.x-k8s.io/queue-name": "gpus"}
GATED = {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}


def template(*containers, **options):
    """Takes the arguments of `pod_body`."""
    pod = pod_body("pod", *containers, **options)
    del pod["metadata"]["name"]
    return {"metadata": pod["metadata"], "spec": pod["spec"] | {"restartPolicy": "Never"}}


def job(pod, labels=QUEUED):
    metadata = {"name": "job", "labels": labels}
    spec = {"suspend": True, "template": pod}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


async def submit(lab, body, **params):
    group = body["apiVersion"] if "/" in body["apiVersion"] else ""
    where = path(f"{body['kind'].lower()}s", lab.namespace, group=group)
    return await lab.api.call("POST", where, body, params=params)


async def refusal(lab, body):
    """What a policy says to a dry run, or nothing if it passes."""
    try:
        await submit(lab, body, dryRun="All")
    except Rejected as error:
        policy, _, message = str(error).partition(" denied request: ")
        assert "hami-operator-kueue" in policy, error
        return message
    return ""


async def refused(lab, body):
    """Waits, as the API server takes a moment to notice a binding or a LimitRange."""
    return await eventually(lambda: refusal(lab, body), "a refusal")


async def limit_range(lab, **defaults):
    limits = [{"type": "Container", "default": amounts(**defaults)}]
    await lab.apply("LimitRange", "limitranges", "defaults", {"limits": limits})


@asynccontextmanager
async def defined(api, kinds):
    """Custom resources that take any content, from pairs of an API version and a kind."""
    definitions = path("customresourcedefinitions", group="apiextensions.k8s.io/v1")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    made = []
    try:
        for api_version, kind in kinds:
            (group, version), plural = api_version.split("/"), f"{kind.lower()}s"
            spec = {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
            }
            approval = {"api-approved.kubernetes.io": "unapproved"}  # Spark's group needs it.
            metadata = {"name": f"{plural}.{group}", "annotations": approval}
            await api.post(definitions, {"metadata": metadata, "spec": spec})
            made.append(metadata["name"])
        for api_version, kind in kinds:
            where = path(f"{kind.lower()}s", group=api_version)
            await eventually(lambda where=where: api.find(where), f"{kind} to be served")
        yield
    finally:
        for name in made:
            await api.delete(f"{definitions}/{name}")
