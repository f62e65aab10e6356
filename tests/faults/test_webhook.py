"""The webhook when it is down, and while its certificate changes."""

import asyncio
import ssl
from base64 import b64decode, b64encode
from datetime import timedelta

import pytest

from hami_operator.admission.certificate import CONFIGURATIONS, SECRET
from hami_operator.certificates import self_signed
from hami_operator.cluster.api import ClusterError, path
from hami_operator.formats import names
from hami_operator.sandbox.installation import NAMESPACE
from tests.faults.waiting import rehearse
from tests.lab import eventually


async def test_without_the_webhook_only_gpu_pods_are_held_up(lab, rig):
    await lab.node()
    ours = await lab.api.get(path("deployments", NAMESPACE, "hami-operator", "apps/v1"))
    own_pod = ours["spec"]["template"]
    own_pod["metadata"]["name"] = "own"
    async with rig.killed(*(replica.operator for replica in rig.replicas)):
        await lab.workload("Deployment", "web", 2, mem=1000)
        with pytest.raises(ClusterError, match="failed calling webhook"):
            await lab.create("gpu", mem=1000)
        await rehearse(lab, own_pod, NAMESPACE)
        await lab.run("plain")
        assert await lab.pods("web") == []
    pods = await lab.count("web", running=2)
    assert {pod["spec"]["schedulerName"] for pod in pods} == {names.SCHEDULER}


async def test_renewing_the_certificate_fails_no_creation(lab, rig):
    secret = path("secrets", NAMESPACE, SECRET)
    ageing = self_signed([rig.replicas[0].host], timedelta(days=1))

    async def served(replica):
        address = (replica.host, replica.webhook_port)
        return (await asyncio.to_thread(ssl.get_server_certificate, address)).encode()

    before = await served(rig.replicas[0])
    data = dict(zip(("tls.crt", "tls.key"), (b64encode(p).decode() for p in ageing), strict=True))
    await lab.api.patch(secret, {"data": data})

    async def renewed():
        # Calls side by side make the API server open new connections.
        await asyncio.gather(*(rehearse(lab, lab.body("a", mem=1)) for _ in range(4)))
        stored = b64decode((await lab.api.get(secret))["data"]["tls.crt"])
        serving = {await served(replica) for replica in rig.replicas}
        for where in CONFIGURATIONS:
            client = (await lab.api.get(where))["webhooks"][0]["clientConfig"]
            assert all(each in b64decode(client["caBundle"]) for each in serving)
        return stored not in (before, ageing.certificate) and serving == {stored}

    await eventually(renewed, "both replicas to serve a new certificate")
    await rehearse(lab, lab.body("a", mem=1))
