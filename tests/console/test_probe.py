"""`doctor --probe` against the real cluster. The test plays the kubelet."""

import asyncio
import json
import signal
import sys
from contextlib import asynccontextmanager

from hami_operator.cluster.api import path
from hami_operator.console.probe.running import LABEL
from hami_operator.formats import allocations
from hami_operator.sandbox.nodes import cards
from tests.lab import allocated, eventually


async def node(lab, short, model="NVIDIA A10", **options):
    inventory = cards(lab.node_name(short), 1, model, 16000)
    return await lab.node(short, inventory, served=False, lock_free=True, **options)


@asynccontextmanager
async def probing(hami, *words):
    command = (sys.executable, "-m", "hami_operator", "doctor", "--probe", *words, *hami.flags)
    process = await asyncio.create_subprocess_exec(*command, "-ojson", stdout=-1)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def findings(process, status):
    output, _ = await process.communicate()
    found = json.loads(output)["findings"]
    assert process.returncode == status, found
    return [f"{f['result']} {f['message']}" for f in found if f["check"] == "probe"]


async def probes(lab):
    return await lab.api.items(path("pods", lab.namespace), labelSelector=LABEL)


async def bound(lab, count):
    async def probe():
        pods = [pod for pod in await probes(lab) if pod["spec"].get("nodeName")]
        return len(pods) == count and pods

    return await eventually(probe, f"{count} probes to be bound")


async def jobs(lab):
    return await lab.api.items(path("jobs", lab.namespace, group="batch/v1"))


async def nothing_is_left(lab):
    assert not await jobs(lab)
    # These nodes have no kubelet to finish what the deletion began.
    assert all(pod["metadata"].get("deletionTimestamp") for pod in await probes(lab))


async def run(lab, driver, pod, report, **changes):
    container, share = pod["spec"]["containers"][0], allocations.decode_slots(allocated(pod))[0][0]
    state = await asyncio.to_thread(driver.run, container["command"], share, report, **changes)
    ended = {"name": "probe", "image": "", "imageID": "", "ready": False, "restartCount": 0}
    status = {"containerStatuses": [ended | {"state": state}]}
    await lab.api.patch(f"{lab.path(pod['metadata']['name'])}/status", {"status": status})


async def test_the_roomiest_node_of_each_kind_is_probed(lab, hami, driver, tmp_path):
    restricted = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    busy, idle = await node(lab, "busy"), await node(lab, "idle")
    tainted = {"taints": [{"key": "team", "value": "a", "effect": "NoSchedule"}]}
    t4 = await node(lab, "t4", "Tesla T4", spec=tainted, cpu="0")
    await lab.create("tenant", mem=4000, spec={"nodeSelector": {"kubernetes.io/hostname": busy}})
    await lab.bound("tenant")
    await lab.api.patch(path("namespaces", name=lab.namespace), restricted)

    async with probing(hami) as process:
        pods = {pod["spec"]["nodeName"]: pod for pod in await bound(lab, 2)}
        await run(lab, driver, pods[idle], tmp_path / "report")
        await run(lab, driver, pods[t4], tmp_path / "report", LD_PRELOAD=None)
        assert await findings(process, 1) == [
            f"ok {idle}: it saw only its own card, used 64Mi of its 1Gi, and was refused more "
            "than 1Gi",
            f"failed {t4}: libvgpu is not loaded, so no limit binds",
        ]
    await nothing_is_left(lab)


async def test_a_full_node_is_not_probed_so_nobody_is_evicted(lab, hami):
    full, _ = await node(lab, "full"), await node(lab, "other")
    low = {"metadata": {"name": lab.namespace}, "value": -5}
    await lab.api.post(path("priorityclasses", group="scheduling.k8s.io/v1"), low)
    spec = {"priorityClassName": lab.namespace, "nodeSelector": {"kubernetes.io/hostname": full}}
    await lab.create("tenant", mem=15500, spec=spec)
    await lab.bound("tenant")
    async with probing(hami, f"node/{full}") as process:
        assert await findings(process, 2) == [
            f"unknown {full}: not probed, as no card has 1Gi free"
        ]
    assert not (await lab.get("tenant"))["metadata"].get("deletionTimestamp")


async def test_a_node_that_fills_just_after_the_check_loses_no_pod(lab, hami):
    await node(lab, "n1")
    async with probing(hami) as process:
        (first,) = await bound(lab, 1)
        (job,) = await jobs(lab)
        process.terminate()
        await process.wait()
    await lab.delete(first["metadata"]["name"])
    low = {"metadata": {"name": lab.namespace}, "value": -5}
    await lab.api.post(path("priorityclasses", group="scheduling.k8s.io/v1"), low)
    await lab.create("tenant", mem=15500, spec={"priorityClassName": lab.namespace})
    await lab.bound("tenant")

    late = job["spec"]["template"]
    late["metadata"]["name"] = "late"
    stored = await lab.api.post(path("pods", lab.namespace), late)
    assert stored["spec"]["preemptionPolicy"] == "Never"
    await lab.waits("late", "CardInsufficientMemory")
    assert not (await lab.get("tenant"))["metadata"].get("deletionTimestamp")


async def test_a_pod_that_never_starts_is_explained_and_removed(lab, hami):
    name = await node(lab, "n1")
    async with probing(hami, name, "--timeout=3", "--image=mine") as process:
        await eventually(lambda: jobs(lab), "the Job")
        process.send_signal(signal.SIGSTOP)  # Or a slow machine would not be in time.
        (pod,) = await bound(lab, 1)
        about = {"kind": "Pod", "namespace": lab.namespace, "name": pod["metadata"]["name"]}
        event = {"metadata": {"name": "e"}, "type": "Warning", "message": "no runtime for nvidia"}
        await lab.api.post(path("events", lab.namespace), event | {"involvedObject": about})
        process.send_signal(signal.SIGCONT)
        assert await findings(process, 1) == [
            f"failed {name}: the pod did not finish: no runtime for nvidia"
        ]
    assert pod["spec"]["containers"][0]["image"] == "mine"
    await nothing_is_left(lab)


async def test_an_interrupted_probe_removes_its_pods(lab, hami):
    await node(lab, "n1")
    async with probing(hami) as process:
        await bound(lab, 1)
        process.terminate()
        await process.wait()
    await nothing_is_left(lab)


async def test_the_cluster_removes_the_pods_of_a_probe_that_was_killed(lab, hami):
    await node(lab, "n1")
    async with probing(hami):
        await bound(lab, 1)
    (job,) = await jobs(lab)
    spec = job["spec"]
    assert (spec["activeDeadlineSeconds"], spec["ttlSecondsAfterFinished"]) == (90, 30)
    where = path("jobs", lab.namespace, job["metadata"]["name"], "batch/v1")
    await lab.api.patch(where, {"spec": {"activeDeadlineSeconds": 1}})

    async def going():
        return all(pod["metadata"].get("deletionTimestamp") for pod in await probes(lab))

    await eventually(going, "the Job's deadline")


async def test_nothing_is_created_where_the_pod_would_be_refused_or_missed(lab, hami):
    await node(lab, "n1")
    await lab.quota("small", memory=512)
    async with probing(hami) as process:
        (found,) = await findings(process, 2)
    assert found.startswith("unknown its pod was refused:")
    assert "GPU memory" in found
    await nothing_is_left(lab)

    hami.flags = (hami.flags[0], "-n", "hami-system")
    async with probing(hami) as process:
        missed = "failed the webhook missed a trial pod in namespace hami-system"
        assert await findings(process, 1) == [missed]
