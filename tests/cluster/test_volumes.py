"""Claims and volumes, as the operator reads them and as the real kube-scheduler does."""

import asyncio
from contextlib import closing

from hami_operator.cluster.api import path
from hami_operator.console import kubeconfig
from hami_operator.console.client import Client
from hami_operator.console.volumes import Volumes
from hami_operator.formats.limits import Defaults
from hami_operator.formats.nodes import read_node
from hami_operator.formats.pods import read_pod
from hami_operator.model.selectors import selects
from hami_operator.reconciler.volumes import VolumeReader
from tests.cluster.priorities import staying
from tests.console.conftest import Plugin

ZONE, OLD_ZONE = "topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"
STORAGE = "storage.k8s.io/v1"


def mounting(*claims):
    return {"volumes": [{"name": n, "persistentVolumeClaim": {"claimName": n}} for n in claims]}


async def claim(lab, name, annotations=None, **spec):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}} | spec
    body = {"metadata": {"name": name, "annotations": annotations}, "spec": spec}
    await lab.api.post(path("persistentvolumeclaims", lab.namespace), body)


async def bound_claim(lab, name, zone=None, labels=None, mode="ReadWriteOnce"):
    volume, both = f"{lab.namespace}-{name}", {"accessModes": [mode], "storageClassName": ""}
    spec = both | {"capacity": {"storage": "1Gi"}, "csi": {"driver": "disk", "volumeHandle": name}}
    if zone:
        term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    body = {"metadata": {"name": volume, "labels": labels}, "spec": spec}
    await lab.api.post(path("persistentvolumes"), body)
    await claim(lab, name, {"pv.kubernetes.io/bind-completed": "yes"}, volumeName=volume, **both)


async def unbound_claim(lab, name, annotations=None, **fields):
    kind = f"{lab.namespace}-{name}"
    body = {"provisioner": "example.com/disk", "volumeBindingMode": "WaitForFirstConsumer"} | fields
    await lab.api.post(path("storageclasses", group=STORAGE), body | {"metadata": {"name": kind}})
    await claim(lab, name, annotations, storageClassName=kind)


async def test_a_pod_reclaims_in_its_volumes_zone_from_nodes_that_are_full_of_cpu(lab):
    borrower = await lab.team("borrower")
    await lab.queue({"guaranteed": 1})
    await borrower.queue()
    for zone in "abc":
        await lab.node(zone, cpu="4", labels={ZONE: zone})
        await borrower.run(zone, gpu=1, cpu=4, spec={"nodeSelector": {ZONE: zone}})
    await bound_claim(lab, "data", zone="b")
    await lab.create("lacking", gpu=1, cpu=1, spec=mounting("data", "absent"))
    pod = await lab.run("train", gpu=1, cpu=1, spec=mounting("data"))
    assert pod["spec"]["nodeName"] == lab.node_name("b")
    assert await staying(borrower) == {"a", "c"}


async def test_which_nodes_each_kind_of_claim_allows(lab):
    for zone in "abc":
        await lab.node(zone, labels={ZONE: zone})
    await lab.node("x")
    await bound_claim(lab, "free")
    await bound_claim(lab, "zonal", zone="b")
    await bound_claim(lab, "labelled", labels={OLD_ZONE: "a__b"})
    for name in ("idle", "taken"):
        await bound_claim(lab, name, zone="a", mode="ReadWriteOncePod")
    await lab.run("holder", mem=1000, spec=mounting("taken"))
    topology = {"matchLabelExpressions": [{"key": ZONE, "values": ["b", "c"]}]}
    await unbound_claim(lab, "late", allowedTopologies=[topology])
    await unbound_claim(lab, "begun", {"volume.kubernetes.io/selected-node": lab.node_name("c")})
    await unbound_claim(lab, "early", volumeBindingMode="Immediate")
    await unbound_claim(lab, "local", provisioner="kubernetes.io/no-provisioner")
    driver = {"metadata": {"name": lab.namespace}, "spec": {"storageCapacity": True}}
    await lab.api.post(path("csidrivers", group=STORAGE), driver)
    await unbound_claim(lab, "scarce", provisioner=lab.namespace)
    expected = {
        "free": "abcx",
        "zonal": "b",
        "labelled": "abx",
        "idle": "a",
        "late": "bc",
        "begun": "c",
        "late.labelled": "b",
        "zonal.idle": "",
        **dict.fromkeys(("absent", "taken", "early", "local", "scarce", "zonal.absent")),
    }
    bodies = (lab.unattended(name, gpu=1, spec=mounting(*name.split("."))) for name in expected)
    pods = [read_pod(body, Defaults()) for body in await asyncio.gather(*bodies)]
    nodes = [read_node(await lab.api.get(path("nodes", name=lab.node_name(n)))) for n in "abcx"]

    def allowed(reach):
        passing = (n for n in nodes if all(any(selects(w, n.labels) for w in r) for r in reach))
        return None if reach is None else "".join(node.name[-1] for node in passing)

    answers = await VolumeReader(lab.api).read(pods)
    assert {pod.name: allowed(answers[pod.uid]) for pod in pods} == expected

    # The plugin reads only running pods, whose claims are bound, and has to agree on those.
    running = [pod for pod in pods if pod.name in ("free", "zonal", "labelled", "taken", "absent")]
    with closing(Client(kubeconfig.target(lab.sandbox.kubeconfig, None))) as client:
        assert list(map(Volumes(client).reach, running)) == [answers[pod.uid] for pod in running]


async def test_a_claim_name_that_is_no_name_spoils_no_other_answer(lab):
    await lab.node()
    await bound_claim(lab, "free")
    bodies = [await lab.create("sound", mem=99000, spec=mounting("free"))]
    for number, name in enumerate((".", "..", "a/b", "%")):
        mount = {"name": "data", "persistentVolumeClaim": {"claimName": name}}
        bodies.append(await lab.create(f"odd-{number}", gpu=1, spec={"volumes": [mount]}))
    pods = [read_pod(body, Defaults()) for body in bodies]
    answers = await VolumeReader(lab.api).read(pods)
    assert [answers[pod.uid] for pod in pods] == [(), None, None, None, None]
    assert len((await Plugin(lab).json("why"))["items"]) == len(pods)


async def test_why_advises_no_room_that_a_volumes_zone_label_rules_out(lab):
    for zone in "ab":
        await lab.node(zone, labels={ZONE: zone})
    await lab.run("holder", mem=12000, spec={"nodeSelector": {ZONE: "a"}})
    await bound_claim(lab, "data", labels={ZONE: "a"})
    await lab.create("late", mem=8000, spec=mounting("data"))
    await lab.waits("late", "CardInsufficientMemory")
    assert 'Would fit: nvidia.com/gpumem: "4000"' in await Plugin(lab).text("why", "late")
