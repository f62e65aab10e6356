"""`top` on a real cluster, whose simulated nodes report what the pods' annotations say."""

import asyncio
import json
from datetime import timedelta

import pytest

from hami_operator.cluster.api import Rejected, path
from hami_operator.console import kubeconfig, reports, surveying
from hami_operator.console.client import Client
from hami_operator.console.doctor import CHECKS, examine
from hami_operator.console.installation import Installation
from hami_operator.formats import names
from hami_operator.formats.consent import read_consent
from hami_operator.formats.limits import Defaults
from hami_operator.formats.reports import LIFETIME_SECONDS
from hami_operator.sandbox.reporter import CORES, IDLE, MEMORY
from tests.lab import eventually


async def annotate(lab, where, annotations):
    await lab.api.patch(where, {"metadata": {"annotations": annotations}})


async def states(hami, *flags, **expected):
    async def probe():
        report = await hami.json("top", *flags)
        return {each["name"]: each["state"] for each in report["pods"]} == expected and report

    return await eventually(probe, f"top to show {expected}")


@pytest.fixture
async def tenants(lab, hami):
    await lab.node(cards=2, lock_free=True)
    await annotate(lab, path("namespaces", name=lab.namespace), {names.IDLE_AFTER: "30m"})
    asleep = {names.ASK_MEMORY: "8Gi", MEMORY: "1536Mi", IDLE: "2400"}
    await lab.create("notebook", annotations=asleep)
    await lab.create("serve", gpu=1, mem=6144, cores=50, annotations={MEMORY: "4Gi", CORES: "20"})
    await lab.create("silent", gpu=1, mem=1024)
    await states(hami, notebook="idle", serve="busy", silent="unknown")


async def test_it_shows_use_idleness_and_what_would_have_sufficed(lab, hami, tenants):
    assert await hami.text("top") == (
        "Memory and cores are given as now/peak/share. "
        "POD CARDS MEMORY CORES STATE "
        "notebook 1 1.5/1.5/8Gi 0/0/0% idle 40m, evictable "
        "serve 1 4/4/6Gi 20/20/50% busy "
        "silent 1 ?/?/1Gi ?/?/0% unknown "
        "NAMESPACE PODS IDLE UNKNOWN MEMORY CORES SPARE "
        f"{lab.namespace} 3 1 1 5.5/5.5/15Gi 20/20/50% 7.8Gi "
        "WOULD HAVE SUFFICED "
        "notebook, watched for 60m # In its annotations hami.io/gpu-memory: 1792Mi "
        "serve, watched for 60m # In the limits of container main "
        "nvidia.com/gpumem: 4608 nvidia.com/gpucores: 25"
    )
    await annotate(lab, lab.path("notebook"), {IDLE: None, MEMORY: "512Mi"})
    report = await states(hami, notebook="busy", serve="busy", silent="unknown")
    assert report["pods"][0]["memory_mib"] == {"allocated": 8192, "used": 512, "peak": 1536}
    queue = await lab.queue()
    totals = {each["name"]: each for each in (await hami.json("top", "-A"))["queues"]}
    assert totals[queue]["memory_mib"]["used"] == 4608


async def test_a_member_sees_their_own_namespace_in_full(lab, hami, tenants, monkeypatch):
    monkeypatch.setattr(reports, "_FEW_NODES", 0)  # A list is tried first.
    await states(hami, notebook="idle", serve="busy", silent="unknown")
    binding = ("rolebinding", "view", "--clusterrole=view", "--user=ann", f"-n{lab.namespace}")
    await lab.sandbox.plane.kubectl("create", *binding)

    async def allowed():
        access = {"namespace": lab.namespace, "verb": "list", "resource": "pods"}
        review = {"spec": {"user": "ann", "resourceAttributes": access}}
        where = path("subjectaccessreviews", group="authorization.k8s.io/v1")
        return (await lab.api.post(where, review))["status"]["allowed"]

    await eventually(allowed, "the role")
    report = await states(hami, "--as=ann", notebook="idle", serve="busy", silent="unknown")
    assert report["pods"][0]["evictable"]
    assert "list pods in all" in (await hami("top", "-A", "--as=ann", status=2)).output
    stored = json.dumps(await lab.api.items(path("gpureports", group="hami.io/v1alpha1")))
    assert "notebook" not in stored


async def test_an_old_report_counts_for_nothing(lab, hami, tenants, monkeypatch):
    def idlers():
        client = Client(kubeconfig.target(lab.sandbox.kubeconfig, None))
        books = surveying.survey(client, Defaults(), planning=True).books
        client.close()
        return [books.pods[uid].name for uid in books.idlers.get(lab.node_name(), ())]

    assert idlers() == ["notebook"]
    answer = Client._answer

    def later(client, *arguments):
        found = answer(client, *arguments)
        client.now += timedelta(seconds=LIFETIME_SECONDS + 1)
        return found

    monkeypatch.setattr(Client, "_answer", later)
    assert idlers() == []
    assert "No figures from" in await hami.text("top")
    await states(hami, notebook="unknown", serve="unknown", silent="unknown")


async def test_doctor_names_consent_that_has_no_effect(lab):
    await lab.node()
    await annotate(lab, path("namespaces", name=lab.namespace), {"hami.io/idle_after": "30m"})
    await lab.run("bare", gpu=1, annotations={names.MOVABLE: "true"})
    client = Client(kubeconfig.target(lab.sandbox.kubeconfig, None))
    checks = {name: CHECKS[name] for name in ("pods", "consent")}
    found = await asyncio.to_thread(examine, Installation(client, "hami-system"), checks)
    client.close()
    # The namespace outlasts the test, and other tests expect the doctor to find nothing.
    await annotate(lab, path("namespaces", name=lab.namespace), {"hami.io/idle_after": None})
    of_pod, of_namespace = (each for each in found if lab.namespace in each.message)
    assert "/bare: hami.io/movable has no effect" in of_pod.message
    assert of_namespace.fix == "write hami.io/idle-after"


TIMES = ["30m", " 1H 30 mins ", "1.5 days", "0h5s", "Off", "30", "", "0m", "0.0s", "5ms", "1h30"]
TIMES += ["-5m", "2 weeks", "1" * 40 + "s", "1 hrs", "1 ds", "true"]


async def test_an_edit_is_refused_exactly_if_the_operator_could_not_read_it(lab):
    await lab.create("plain")
    edits = [{names.IDLE_AFTER: each} for each in TIMES]
    edits += [{names.MOVABLE: each} for each in ("true", " False", "1", "yes", "")]
    for where in (lab.path("plain"), path("namespaces", name=lab.namespace)):
        for edit in edits:
            if read_consent(edit).mistake:
                with pytest.raises(Rejected, match=f"{next(iter(edit))} takes"):
                    await annotate(lab, where, edit)
            else:
                await annotate(lab, where, edit)


async def test_a_job_whose_earlier_pod_crashed_gets_no_advice(lab, hami):
    await lab.node(lock_free=True)
    owner = {"apiVersion": "example.com/v1", "kind": "Run", "name": "run", "uid": "run"}
    for name in ("first", "second"):
        await lab.run(name, mem=4000, annotations={MEMORY: "1Gi", IDLE: "2400"})
        owned = {"ownerReferences": [owner | {"controller": True}]}
        await lab.api.patch(lab.path(name), {"metadata": owned})
    assert (await states(hami, first="idle", second="idle"))["pods"][0]["enough"]
    crashed = {"name": "main", "state": {"terminated": {"exitCode": 1}}}
    status = {"phase": "Failed", "containerStatuses": [crashed]}
    await lab.api.patch(f"{lab.path('first')}/status", {"status": status})
    assert (await states(hami, second="idle"))["pods"][0]["enough"] is None
