"""The rules that the operator derives from the table of vendors, as the API server applies them."""

import asyncio
import json
import re
from pathlib import Path

import pytest
import yaml

from hami_operator.admission.certificate import CONFIGURATIONS
from hami_operator.admission.rules import POLICY
from hami_operator.cluster.api import Rejected, path
from hami_operator.formats import names
from hami_operator.sandbox import SandboxError, installation
from hami_operator.vendors import SHIPPED
from tests.cluster.vendors import add, on, sample, started

PAGE = (Path(__file__).parents[2] / "docs/vendors.md").read_text()
HYGON = {"hygon.com/dcunum": "1", "hygon.com/dcumem": "2000"}
FLAG, INSTANCE = "CAMBRICON_DSMLU_ASSIGHED", "CAMBRICON_DSMLU_PROFILE_INSTANCE"


def body(name, limits, annotations=None, **spec):
    containers = [{"name": "main", "image": "none", "resources": {"limits": limits}}]
    metadata = {"name": name, "annotations": annotations or {}}
    return {"metadata": metadata, "spec": {"containers": containers, **spec}}


async def create(lab, *arguments, **spec):
    return await lab.api.post(path("pods", lab.namespace), body(*arguments, **spec))


async def annotate(lab, name, annotations):
    await lab.api.patch(lab.path(name), {"metadata": {"annotations": annotations}})


async def annotate_as(lab, user, name, key):
    options = f"--namespace={lab.namespace}", "--overwrite", f"--as={user}"
    await lab.sandbox.plane.kubectl("annotate", "pod", name, *options, f"{key}=true")


async def test_each_example_in_the_manual_runs_as_it_is_written(lab):
    examples = [yaml.safe_load(each) for each in re.findall(r"\| `(\{.*?\})` \|", PAGE)]
    rows = [SHIPPED.named_by(limits)[0] for limits in examples]
    assert {row.maker for row in rows} == {row.maker for row in SHIPPED if row.key}
    await add(lab, *(sample(lab, f"n{number}", row.key) for number, row in enumerate(rows)))
    pods = [yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.S)[1])]
    for number, limits in enumerate(examples):
        pod = body(f"p{number}", limits, **on(lab.node_name(f"n{number}")))
        pods.append({"apiVersion": "v1", "kind": "Pod"} | pod)
    apply = ("apply", "-n", lab.namespace, "--warnings-as-errors", "-f-")
    await lab.sandbox.plane.kubectl(*apply, stdin="\n".join(map(json.dumps, pods)))
    for pod in await asyncio.gather(*(started(lab, each["metadata"]["name"]) for each in pods)):
        assert pod["spec"]["schedulerName"] == names.SCHEDULER
        assert names.ASSIGNED_NODE in pod["metadata"]["annotations"]


async def test_a_share_is_routed_and_cannot_bring_an_allocation(lab):
    forged = {"hami.io/dcu-devices-allocated": "DCU-0,DCU,1,0:;", "predicate-time": "1"}
    pod = await create(lab, "a", HYGON, forged)
    assert pod["spec"]["schedulerName"] == names.SCHEDULER
    assert not pod["metadata"].get("annotations")
    for key, value in forged.items():
        with pytest.raises(Rejected, match=f"only hami-operator may write {key};"):
            await annotate(lab, "a", {key: value})


async def test_another_schedulers_pod_may_have_generic_keys_but_no_allocation(lab):
    pod = await create(lab, "a", HYGON, {"predicate-time": "1"}, schedulerName="volcano")
    assert pod["metadata"]["annotations"] == {"predicate-time": "1"}
    await annotate(lab, "a", {"predicate-time": "2", names.BIND_PHASE: "allocating"})
    forged = {"hami.io/dcu-devices-to-allocate": "DCU-0,DCU,1,0:;"}
    binding = {"metadata": {"name": "a", "annotations": forged}, "target": {"name": "n1"}}
    as_ours = binding["metadata"] | {"labels": {names.ASSIGNED_NODE: "n1"}}
    for attempt in (
        lambda: create(lab, "b", HYGON, forged, schedulerName="volcano"),
        lambda: annotate(lab, "a", forged),
        lambda: lab.api.post(f"{lab.path('a')}/binding", binding),
        lambda: lab.api.post(f"{lab.path('a')}/binding", binding | {"metadata": as_ours}),
    ):
        with pytest.raises(Rejected, match="only hami-operator may write"):
            await attempt()
    binding["metadata"]["annotations"] = {"predicate-time": "3"}
    await lab.api.post(f"{lab.path('a')}/binding", binding)


async def test_only_a_plugin_writes_its_part_and_nobody_the_rest(lab):
    await add(lab, sample(lab, "n1", "MLU", served=False))
    await create(lab, "a", {"cambricon.com/vmlu": "1"}, nodeSelector=lab.selector)
    await lab.bound("a")
    await lab.grant("tenant", "pods")
    for key in (FLAG, INSTANCE):
        with pytest.raises(SandboxError, match=f"only hami-operator may write {key};"):
            await annotate_as(lab, "tenant", "a", key)
    await annotate(lab, "a", {FLAG: "true", INSTANCE: "1"})
    for key in ("CAMBRICON_DSMLU_PROFILE", SHIPPED["MLU"].allocated):
        with pytest.raises(Rejected, match=f"only hami-operator may write {key};"):
            await annotate(lab, "a", {key: None})
    with pytest.raises(Rejected, match="cannot change the cards of this pod any more"):
        await annotate(lab, "a", {"cambricon.com/use-gpuuuid": "other"})


async def test_what_a_plugin_obeys_on_any_pod_is_only_for_schedulers_and_plugins(lab):
    """These plugins do not ask who has placed a pod, and need no allocation string."""
    others = {"schedulerName": "makers"}
    for key in (FLAG, INSTANCE, "enflame.com/gcu-assigned-time", "hami.io/amd-cu-allocated"):
        with pytest.raises(Rejected, match=f"only hami-operator may write {key};"):
            await create(lab, "forged", {}, {key: "false"}, nodeName="n1", **others)
    await create(lab, "waits", {}, **others)
    await create(lab, "bound", {}, nodeName="n1", **others)
    await asyncio.gather(lab.grant("tenant", "pods"), lab.grant("makers", "pods,pods/binding"))
    for name in ("waits", "bound"):
        with pytest.raises(SandboxError, match="only hami-operator may write"):
            await annotate_as(lab, "tenant", name, FLAG)
    await annotate_as(lab, "makers", "waits", FLAG)
    await annotate(lab, "bound", {FLAG: "true", INSTANCE: "1"})


async def test_a_huge_pod_without_cards_stays_within_the_rules_cost(lab):
    limits = {"cpu": "1", "memory": "1Gi"} | {f"example.com/r{n}": "1" for n in range(6)}
    pod = body("a", limits, {f"n{n}": "" for n in range(2000)}, schedulerName="default-scheduler")
    [one] = pod["spec"]["containers"]
    pod["spec"]["containers"] = [one | {"name": f"c{n}"} for n in range(300)]
    await lab.api.call("POST", path("pods", lab.namespace), pod, params={"dryRun": "All"})


@pytest.mark.parametrize(
    "way", [(), ("--server-side", "--force-conflicts", "--field-manager=sync")]
)
async def test_applying_the_manifests_again_keeps_the_rules(lab, way):
    shipped = yaml.safe_load_all((installation.MANIFESTS / "admission.yaml").read_text())
    objects = [each for each in shipped if re.search("^z|vendors$", each["metadata"]["name"])]
    installation.redirect(objects, lab.sandbox.state.address(lab.sandbox.state.webhook_port))
    apply = ("apply", *way, "--dry-run=server", "--output=json", "-f-")
    said = await lab.sandbox.plane.kubectl(*apply, stdin="\n".join(map(json.dumps, objects)))
    after = {(each["kind"], each["metadata"]["name"]): each for each in json.loads(said)["items"]}
    for where, part in ((POLICY, "spec"), (CONFIGURATIONS[-1], "webhooks")):
        stored = await lab.api.get(where)
        applied = after[stored["kind"], stored["metadata"]["name"]]
        # kustomize doubles the line breaks in folded text.
        texts = {
            json.dumps(each[part], sort_keys=True).replace(r"\n", "") for each in (stored, applied)
        }
        assert len(texts) == 1


def test_the_webhook_for_the_time_before_the_start_covers_the_shipped_shares():
    objects = yaml.safe_load_all((installation.MANIFESTS / "admission.yaml").read_text())
    [condition] = [each for each in objects if "webhooks" in each][-1]["webhooks"][1][
        "matchConditions"
    ]
    pattern = re.search(r"'(\^.*\$)'", condition["expression"])[1]
    for row in SHIPPED:
        for name in row.resources:
            is_whole = row.has_stock_plugin and (name == row.count or row.counts_cores)
            assert bool(re.match(pattern, name)) != (row.is_default or is_whole), name
