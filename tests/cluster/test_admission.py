"""The webhook and the policy, as the API server calls them."""

import json

import pytest

from hami_operator.cluster.api import Rejected, path
from hami_operator.formats import names
from hami_operator.sandbox import SandboxError
from hami_operator.vendors.nvidia import NVIDIA
from tests.bodies import container
from tests.lab import allocated

IGNORE = {"hami.io/webhook": "ignore"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"pct": 101}, "gpumem-percentage is '101'; write a whole number from 0 to 100"),
        ({"init": [container("i", pct=150)]}, "container i: nvidia.com/gpumem-percentage"),
        ({"mem": 1, "annotations": {names.CARD_POLICY: "binpak"}}, "did you mean binpack?"),
        ({"annotations": {"hami.io/gpu-mem": "8Gi"}}, "did you mean hami.io/gpu-memory?"),
        ({"annotations": {"hami.io/GPU": "1"}}, "did you mean hami.io/gpu?"),
        ({"mem": 1, "spec": {"nodeName": "n1"}}, "nodeSelector: {kubernetes.io/hostname: n1}"),
        ({"annotations": {names.GROUP_MINIMUM: "two"}}, "pod-group-min is 'two'"),
    ],
)
async def test_nonsense_is_refused_with_the_fix(lab, options, words):
    with pytest.raises(Rejected) as refusal:
        await lab.create("a", **options)
    assert words in str(refusal.value)


async def test_kubectl_shows_the_warning_for_a_limit_in_bytes(lab):
    body = json.dumps(lab.body("a", mem="16Gi"))
    with pytest.raises(SandboxError, match="16Gi was read as 16384 MiB"):
        create = ("create", "-n", lab.namespace, "--warnings-as-errors", "-f-")
        await lab.sandbox.plane.kubectl(*create, stdin=body)
    resources = (await lab.get("a"))["spec"]["containers"][0]["resources"]
    assert resources["limits"][NVIDIA.memory] == resources["requests"][NVIDIA.memory] == "16384"


async def test_pods_without_gpus_never_reach_the_webhook(lab):
    before = await lab.metric("hami_operator_admissions_total")
    for name, limits in (("bare", {}), ("sized", {"cpu": 1}), ("none", {"gpu": 0})):
        pod = await lab.create(name, annotations={"hami.io/other": "x"}, **limits)
        assert pod["spec"]["schedulerName"] == "default-scheduler"
    assert await lab.metric("hami_operator_admissions_total") == before


@pytest.mark.parametrize("scheduler", [names.SCHEDULER, "another"])
async def test_a_copied_pod_loses_its_allocation(lab, scheduler):
    await lab.node()
    original = await lab.run("a", mem=9000)
    del original["spec"]["nodeName"]
    original["spec"]["schedulerName"] = scheduler
    kept = {key: original["metadata"][key] for key in ("annotations", "labels")}
    copy = {"metadata": kept | {"name": "b"}, "spec": original["spec"]}
    created = await lab.api.post(path("pods", lab.namespace), copy)
    assert not created["metadata"].get("annotations")
    assert not created["metadata"].get("labels")


async def test_nobody_else_writes_allocations_by_any_route(lab):
    node = await lab.node()
    before = allocated(await lab.run("a", mem=9000))
    await lab.unattended("unbound", gpu=1)
    forged = {NVIDIA.allocated: "n1-0,NVIDIA,1,0:;"}
    binding = {"metadata": {"name": "unbound", "annotations": forged}, "target": {"name": node}}
    attempts = [
        lambda: lab.create("new", gpu=1, annotations=forged, labels=IGNORE),
        lambda: lab.api.patch(lab.path("a"), {"metadata": {"annotations": forged}}),
        lambda: lab.api.patch(lab.path("a"), {"metadata": {"annotations": None}}),
        lambda: lab.api.patch(f"{lab.path('a')}/status", {"metadata": {"annotations": forged}}),
        lambda: lab.api.patch(lab.path("unbound"), {"metadata": {"annotations": forged}}),
        lambda: lab.api.post(f"{lab.path('unbound')}/binding", binding),
        lambda: lab.api.post(path("bindings", lab.namespace), binding),
    ]
    for attempt in attempts:
        with pytest.raises(Rejected, match="only hami-operator may write"):
            await attempt()
    await lab.api.patch(lab.path("a"), {"metadata": {"annotations": {"note": "fine"}}})
    assert allocated(await lab.get("a")) == before
    await lab.charged(node, 9000)


async def test_every_guarded_key_is_in_the_policy(lab):
    for key in names.guarded([NVIDIA]):
        with pytest.raises(Rejected, match=key):
            await lab.create("a", annotations={key: "x"}, labels=IGNORE)
    pod = await lab.create("a", annotations=dict.fromkeys(names.guarded([NVIDIA]), "x"))
    assert not pod["metadata"].get("annotations")


async def test_a_pods_owner_cannot_write_the_plugins_keys(lab):
    await lab.node()
    await lab.run("a", mem=1000)
    kubectl, here = lab.sandbox.plane.kubectl, f"--namespace={lab.namespace}"
    await lab.grant("tenant", "pods")
    more = f"{NVIDIA.to_allocate}=n1-0,NVIDIA,16000,0:;"
    with pytest.raises(SandboxError, match="only hami-operator may write"):
        await kubectl("annotate", "pod", "a", here, "--overwrite", "--as=tenant", more)


async def test_only_a_privileged_gpu_container_is_refused(lab):
    with pytest.raises(Rejected, match="container greedy is privileged"):
        await lab.create("a", container("greedy", privileged=True, mem=1000))
    await lab.node()
    await lab.run("b", container(mem=1000), init=[container("side", sidecar=True, privileged=True)])
    await lab.run("c", container(privileged=True))
