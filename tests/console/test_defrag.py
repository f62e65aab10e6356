"""`defrag` and `fit --without` on a real cluster."""

import asyncio
import json
import signal
import sys
from contextlib import asynccontextmanager

import pytest

from hami_operator.cluster.api import Rejected
from hami_operator.formats import names
from tests.cluster.priorities import protect, staying
from tests.cluster.test_volumes import ZONE, bound_claim, mounting
from tests.cluster.test_waste import scattered, stateful  # noqa: F401
from tests.console.test_commands import grant, member
from tests.lab import eventually


@asynccontextmanager
async def applying(hami, *words):
    command = (sys.executable, "-m", "hami_operator", "defrag", "--apply", *words, *hami.flags)
    process = await asyncio.create_subprocess_exec(
        *command,
        stdout=-1,
        stderr=-1,
        # A shell starts background jobs with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def apply(hami, *words, status=0):
    async with applying(hami, *words) as process:
        output, errors = (each.decode() for each in await process.communicate())
    assert process.returncode == status, output + errors
    return output, errors


async def asked(lab):
    pods = (pod["metadata"] for pod in await lab.pods())
    return [each["name"] for each in pods if names.MAKE_WAY in each.get("annotations", ())]


async def test_moves_are_printed_and_made_only_with_apply_and_the_right_to_patch(lab, hami):
    old, user = await scattered(lab), f"{lab.namespace}-ann"
    n1, n2 = lab.node_name(), lab.node_name("n2")
    text = await hami.text("defrag")
    assert f"large can run after 1 move Asks for: 2 whole cards Room on: {n1} cards 0, 1" in text
    assert f"{old} from {n1} card" in text
    assert f"to {n2} card 0 (4000Mi)" in text
    assert f"kubectl hami defrag -n {lab.namespace} large --apply" in await hami.text(
        "why", "large"
    )
    assert "No such pod waits" in await hami.text("defrag", "deploy/small")
    assert "there is no pod absent" in (await hami("defrag", "absent", status=2)).output
    assert "list nodes" in await hami.text("defrag", f"--as={user}", status=2)

    await grant(lab, user, "hami-viewer")
    _, errors = await apply(hami, "large", f"--as={user}", status=2)
    assert f"patch pods in namespace {lab.namespace}" in errors
    assert (await asked(lab), await staying(lab)) == ([], {old})

    kubectl, scope = lab.sandbox.plane.kubectl, f"-n{lab.namespace}"
    await kubectl("create", "role", "mover", "--verb=patch", "--resource=pods", scope)
    await kubectl("create", "rolebinding", "mover", "--role=mover", f"--user={user}", scope)
    output, _ = await apply(hami, "large", f"--as={user}")
    (heir,) = (pod["metadata"]["name"] for pod in await lab.count("small", running=1))
    assert f"{heir} replaces {old} on {n2}" in output
    assert f"large is placed on {n1}" in output
    assert await staying(lab) == {"large", heir}


async def test_several_pods_get_their_moves_one_after_the_other(lab, hami, stateful):  # noqa: F811
    await lab.node(cards=2, labels={ZONE: "a"})
    await bound_claim(lab, "data", zone="a")
    await stateful(spec=mounting("data"))
    await lab.run("plug", mem=12000, gpu=2)
    await lab.run("cork", mem=4000)
    await lab.node("n2", cards=2)
    await lab.workload("Deployment", "small", 1, mem=4000)
    await lab.count("small", running=1)
    await lab.delete("plug"), await lab.delete("cork")
    for name in ("first", "second"):
        await lab.create(name, gpu=2)
        await lab.waits(name, "Card")
    await lab.node("elsewhere")
    first, second = (await hami.json("defrag", status=1))["items"]
    assert (first["reason"], second["reason"]) == ("MovesHelp", "NoPlaceForReplacement")
    await lab.node("near", labels={ZONE: "a"})
    output, _ = await apply(hami, "-ojson")
    assert [each["reason"] for each in json.loads(output)["items"]] == ["Moved", "Moved"]
    assert (await lab.get("db-0"))["spec"]["nodeName"] == lab.node_name("near")
    assert len(await staying(lab)) == 4


async def test_room_is_made_for_a_jobs_group(lab, hami):
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"k": "v"}}}
    rule = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    for name in "ab":
        await lab.node(name, cards=2)
        await lab.workload(
            "Deployment", name, 1, mem=12000, labels={"k": "v"}, spec={"affinity": rule}
        )
        await lab.count(name, running=1)
    await lab.workload("Job", "g", 2, gpu=2, **member(2))
    await lab.count("g", running=0, waiting=2)
    assert "not helped by moves: ClusterFull" in await hami.text("defrag", "job/g", status=1)
    await lab.node("c"), await lab.node("d")
    assert "can run after 2 moves" in (await apply(hami, "job/g"))[0]
    for app, count in (("g", 2), ("a", 1), ("b", 1)):
        await lab.count(app, running=count)


@pytest.mark.parametrize("end", ["time-out", "interrupt"])
async def test_the_request_is_withdrawn_if_nobody_is_moved(lab, hami, end):
    old = await scattered(lab)
    # The operator's dry run of the eviction is refused, which no plan foresees.
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/eviction"]}]},
        "validations": [{"expression": f"request.namespace != '{lab.namespace}'"}],
    }
    binding = {"policyName": lab.namespace, "validationActions": ["Deny"]}
    for kind, spec in (("Policy", policy), ("PolicyBinding", binding)):
        body = {"apiVersion": "admissionregistration.k8s.io/v1", "spec": spec}
        body |= {"kind": f"ValidatingAdmission{kind}", "metadata": {"name": lab.namespace}}
        await lab.sandbox.plane.kubectl("create", "-f-", stdin=json.dumps(body))

    async def refused():
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": old}}
        try:
            await lab.api.post(
                f"{lab.path(old)}/eviction", eviction | {"deleteOptions": {"dryRun": ["All"]}}
            )
        except Rejected:
            return True

    await eventually(refused, "the policy")
    async with applying(hami, "large", f"--timeout={1 if end == 'time-out' else 60}") as process:
        await eventually(lambda: asked(lab), "the annotation")
        if end == "interrupt":
            process.send_signal(signal.SIGINT)
        _, errors = await process.communicate()
    assert process.returncode == 1
    assert (b"the operator has moved nobody" in errors) == (end == "time-out")
    assert (await asked(lab), await staying(lab)) == ([], {old})


async def test_whether_a_nodes_pods_would_fit_elsewhere(lab, hami):
    old = await lab.node(cards=2, labels={ZONE: "a"})
    await bound_claim(lab, "data", zone="a")
    await lab.workload("Deployment", "web", 2, mem=8000)
    await lab.run("bare", mem=4000, spec=mounting("data"))
    await lab.count("web", running=2)
    await protect(lab, "web", 2)
    other = await lab.node("n2", cards=2)
    text = await hami.text("fit", "--without", old, status=1)
    assert "do not fit elsewhere: 2 of 3 pods" in text
    assert f"No room: {lab.namespace}/bare: NoEligibleNode" in text
    assert "bare: nobody would make it again" in text
    assert "web covers 2 pods here, and allows no eviction" in text

    await lab.delete("bare")
    report = await hami.json("fit", f"--without=node/{old}")
    assert [pod["spot"]["node"] for pod in report["without"]["pods"]] == [other, other]
    await hami("fit", "--without", old, "--without", other, status=1)
    pod = json.dumps(lab.body("new", gpu=2) | {"apiVersion": "v1", "kind": "Pod"})
    await hami("fit", "-f-", stdin=pod)
    await lab.sandbox.plane.kubectl("annotate", "namespace", lab.namespace, f"{names.MOVABLE}=true")
    assert "would move pods" in await hami.text("fit", "-f-", "--replicas=2", stdin=pod, status=1)
    assert "new does not fit" in await hami.text(
        "fit", "-f-", "--without", old, stdin=pod, status=1
    )
    own = await lab.sandbox.plane.kubectl("get", "deploy/web", "-ojson", f"-n{lab.namespace}")
    (web,) = (await hami.json("fit", "-f-", "--without", old, stdin=own))["workloads"]
    assert ([each["node"] for each in web["spots"]], web["running"]) == ([other, other], 0)
    assert "there is no node" in (await hami("fit", "--without=absent", status=2)).output
    assert "list nodes" in (await hami("fit", "--without", old, "--as=nobody", status=2)).output
