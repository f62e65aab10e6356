"""The pods that manifests/examples/workloads would make get the shares that the page promises."""

import yaml

from hami_operator.cluster.api import path
from hami_operator.formats.allocations import decode_slots
from hami_operator.sandbox.installation import MANIFESTS
from tests.bodies import container
from tests.cluster.kueue import QUEUED, refusal, submit
from tests.lab import allocated, complaint, eventually


def example(name):
    return next(yaml.safe_load_all((MANIFESTS / "examples/workloads" / name).read_text()))


def shares(pod):
    return [share[:3] for slot in decode_slots(allocated(pod)) for share in slot]


async def test_two_vllm_servers_share_a_card_and_are_updated_with_no_room_to_spare(lab):
    await lab.node(cards=lab.cards(memory=23028))
    deployment = example("vllm.yaml")
    deployment["spec"]["template"]["spec"]["nodeSelector"] = lab.selector
    await submit(lab, deployment)
    assert [shares(pod) for pod in await lab.count("vllm", 2)] == [[("n1-0", 10240, 0)]] * 2
    change = {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}
    await lab.api.patch(path("deployments", lab.namespace, "vllm", "apps/v1"), change)

    async def updated():
        pods = await lab.pods("vllm")
        found = [(pod["metadata"]["labels"].get("version"), pod["status"]["phase"]) for pod in pods]
        return found == [("2", "Running")] * 2

    await eventually(updated, "the update to finish")


async def test_each_jupyterhub_profile_gets_what_its_name_says(lab):
    await lab.node(cards=2)
    found = {}
    for number, profile in enumerate(
        example("jupyterhub-values.yaml")["singleuser"]["profileList"]
    ):
        # The parts of KubeSpawner's pod that matter here, under the chart's defaults.
        chosen = profile.get("kubespawner_override", {})
        pod = await lab.create(
            f"jupyter-{number}",
            container("notebook"),
            init=[container("block-cloud-metadata", privileged=True)],
            annotations=chosen.get("extra_annotations"),
            spec={"schedulerName": chosen.get("scheduler_name", "hub-user-scheduler")},
        )
        if pod["spec"]["schedulerName"] != "hub-user-scheduler":
            pod = await lab.running(f"jupyter-{number}")
            found[profile["display_name"]] = [share[1:] for share in shares(pod)]
    assert found == {"A share of a GPU (8 GiB)": [(8192, 0)], "A whole GPU": [(16000, 100)]}


async def test_the_job_sets_workers_start_only_when_each_has_a_card(lab):
    await lab.node(cards=3)
    (workers,) = example("jobset.yaml")["spec"]["replicatedJobs"]
    # The Job that JobSet's controller makes of it.
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "torch-workers-0"}}
    job["spec"] = workers["template"]["spec"]
    pod = job["spec"]["template"]
    pod["metadata"]["labels"] |= {"app": "torch", "jobset.sigs.k8s.io/jobset-uid": "1"}
    pod["spec"]["nodeSelector"] = lab.selector
    assert not await refusal(lab, job | {"metadata": {"name": "queued", "labels": QUEUED}})
    await submit(lab, job)

    async def turned_down():
        return [each for each in await lab.pods("torch") if "GroupDoesNotFit" in complaint(each)]

    await eventually(turned_down, "the group to be refused")
    await lab.count("torch", 0, 4)
    await lab.node("n2")
    cards = sorted(share for each in await lab.count("torch", 4) for share in shares(each))
    assert cards == [(card, 16000, 100) for card in ("n1-0", "n1-1", "n1-2", "n2-0")]
