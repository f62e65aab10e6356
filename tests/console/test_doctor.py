"""`doctor`, and finding the operator, against the real cluster."""

import json
from contextlib import closing
from datetime import timedelta

import pytest

from hami_operator import __version__
from hami_operator.cluster.api import path
from hami_operator.console import AccessError
from hami_operator.console.client import Client
from hami_operator.console.doctor import examine
from hami_operator.console.doctor.control import certificate, webhook
from hami_operator.console.installation import Installation
from hami_operator.console.kubeconfig import target
from hami_operator.formats import names, publication, registrations
from hami_operator.formats.nodes import read_node
from hami_operator.formats.refusals import words
from hami_operator.vendors.nvidia import NVIDIA
from tests.console import hamis

NO_BUNDLE = {"webhooks": [{"clientConfig": {}}]}


def troubles(report):
    """Less the sandbox's idle Deployment, and the quotas that other tests leave behind."""
    return {
        (each["check"], each["message"]): each["fix"]
        for each in report["findings"]
        if each["result"] != "ok" and each["check"] not in ("operator", "quotas")
    }


async def test_doctor_finds_broken_nodes_and_skew(lab, hami):
    node = await lab.node()
    assert not troubles(await hami.json("doctor"))
    await lab.annotate_node(node, {NVIDIA.register: registrations.encode(lab.cards(), "0.0.1")})
    await lab.node("bad", annotations={NVIDIA.register: "[{"})
    await lab.node("bare", [], labels={"gpu": "on"})
    await lab.unattended("stray", gpu=1)
    found = troubles(await hami.json("doctor", status=1))
    assert all(found.values())
    messages = " ".join(message for _, message in found)
    assert f"{node}: agent 0.0.1, operator {__version__}" in messages
    assert f"{lab.node_name('bad')}: {NVIDIA.register}: '[{{' is not a JSON array" in messages
    assert f"{lab.node_name('bare')}: no GPUs are registered" in messages
    assert f"{lab.namespace}/stray: asks for GPUs and names another scheduler" in messages


@pytest.mark.parametrize(
    ("lease", "said"),
    [
        (None, "nobody holds the Lease"),
        ({"holderIdentity": "old_1", "renewTime": "2020-01-01T00:00:00.000000Z"}, "old last ren"),
    ],
)
async def test_doctor_finds_no_leader_and_no_webhook(lab, hami, lease, said):
    if lease:
        body = {"metadata": {"name": "hami-operator"}, "spec": lease}
        await lab.api.post(path("leases", lab.namespace, group="coordination.k8s.io/v1"), body)
    hami.flags = (hami.flags[0], "-n", "hami-system", f"--operator-namespace={lab.namespace}")
    text = " ".join((await hami("doctor", status=1)).output.split())
    assert f"failed leader {said}" in text
    assert "failed webhook the webhook missed a trial pod in namespace hami-system" in text
    assert "failed operator there is no Deployment" in text


async def test_doctor_finds_an_expired_certificate(lab):
    client = Client(target(lab.sandbox.kubeconfig, None))
    site = Installation(client, "hami-system")
    assert [result for result, *_ in certificate(site)] == ["ok"]
    # The operator mends a real one within seconds, so the clock is moved instead.
    ask = client.find

    def later(days):
        def find(*arguments):
            body = ask(*arguments)
            client.now += timedelta(days=days)
            return body

        client.find = find
        return [result for result, *_ in certificate(site)]

    assert (later(300), later(400)) == (["warning"], ["failed"])
    client.close()


def about(report, check):
    return " ".join(
        f"{each['result']}: {each['message']} -> {each['fix']}"
        for each in report["findings"]
        if each["check"] == check
    )


async def install_here(lab, hami, agent=None, release="", **settings):
    """The lab's namespace stands for an installation. Only its objects are there."""
    data = (await lab.api.get(path("configmaps", "hami-system", publication.CONFIG_MAP)))["data"]
    data["settings"] = json.dumps(json.loads(data["settings"]) | settings)
    copy = {"metadata": {"name": publication.CONFIG_MAP}, "data": data}
    await lab.api.post(path("configmaps", lab.namespace), copy)
    operator = hamis.workload("hami-operator", "operator", [{"name": "operator", "image": "ours"}])
    operator["spec"]["replicas"] = 0
    operator["metadata"]["annotations"] = {"meta.helm.sh/release-name": release} if release else {}
    await lab.api.post(path("deployments", lab.namespace, group="apps/v1"), operator)
    spec = {"nodeSelector": {"pool": lab.namespace}} | (agent or {})
    daemons = hamis.workload("hami-agent", "agent", [{"name": "agent", "image": "ours"}], **spec)
    await lab.api.post(path("daemonsets", lab.namespace, group="apps/v1"), daemons)
    hami.flags = (*hami.flags, f"--operator-namespace={lab.namespace}")


async def test_the_remedy_for_an_old_agent_names_both_daemon_sets(lab, hami):
    await lab.annotate_node(
        await lab.node(), {NVIDIA.register: registrations.encode(lab.cards(), "0.0.1")}
    )
    await install_here(lab, hami)
    daemons = hamis.workload("hami-agent-mig", "agent", [{"name": "agent", "image": "ours"}])
    await lab.api.post(path("daemonsets", lab.namespace, group="apps/v1"), daemons)
    found = troubles(await hami.json("doctor", status=1))
    [fix] = (fix for (_, message), fix in found.items() if "agent 0.0.1" in message)
    assert fix.endswith("rollout status daemonset/hami-agent daemonset/hami-agent-mig")
    await lab.sandbox.plane.kubectl(*fix.split()[1:], "--watch=false")


async def test_the_operator_is_found_in_any_namespace_by_anyone(lab, hami):
    await lab.node()
    flags = hami.flags
    await install_here(lab, hami, memory_factor=1024)
    hami.flags = flags
    kubectl = lab.sandbox.plane.kubectl
    viewer = ("-n", lab.namespace, f"--user={lab.namespace}")
    await kubectl(
        "create", "clusterrolebinding", lab.namespace, "--clusterrole=hami-viewer", *viewer
    )
    await kubectl("create", "rolebinding", "view", "--clusterrole=view", *viewer)
    where = path("mutatingwebhookconfigurations", "", "hami-operator", hamis.ADMISSION)

    async def point_at(config):
        step = {"op": "replace", "path": "/webhooks/0/clientConfig", "value": config}
        await lab.api.call("PATCH", where, [step], content_type="application/json-patch+json")

    before = (await lab.api.get(where))["webhooks"][0]["clientConfig"]
    service = {"namespace": lab.namespace, "name": "hami-operator"}
    await point_at({"service": service, "caBundle": before["caBundle"]})
    try:
        pod = json.dumps(lab.body("pod", mem=4))
        text = await hami.text("fit", "-f-", f"--as={lab.namespace}", stdin=pod)
    finally:
        await point_at(before)
    assert "Asks for: 4Gi" in text


async def test_a_node_under_nvidia_s_plugin_is_not_ours(lab, hami):
    await lab.node()
    theirs = await lab.node("theirs", [], annotations={NVIDIA.register: None}, served=False)
    await lab.advertise(theirs, 8)
    await lab.adopt("running", theirs, None, gpu=1)
    await lab.unattended("waiting", gpu=1)
    report = await hami.json("doctor")
    assert not troubles(report)
    assert "1 card on 1 node; 1 node left to NVIDIA's own plugin" in about(report, "registrations")


async def test_what_keeps_a_node_from_nvidia_s_plugin_is_named(lab, hami):
    await install_here(lab, hami)
    options = {"annotations": {NVIDIA.register: None, names.PAUSED: "1"}, "served": False}
    marked, left = await lab.node("marked", [], **options), await lab.node("left", 2)
    await lab.advertise(marked, 8)
    await lab.advertise(left, 2)
    text = about(await hami.json("doctor", status=1), "registrations")
    assert f"warning: {marked}: no GPU pod is placed" in text
    assert f"-> kubectl annotate node NODE {names.PAUSED}-" in text
    assert f"shared no more, run kubectl annotate node NODE {NVIDIA.register}-" in text


async def test_a_node_s_problem_is_given_in_its_own_words(lab, hami):
    down = await lab.node("down")
    await lab.advertise(down, 0)
    said = {names.PAUSED: "another plugin has displaced the agent; take it off the node"}
    paused = await lab.node("paused", lock_free=True, annotations=said)
    text = about(await hami.json("doctor", status=1), "registrations")
    problem = read_node(await lab.api.get(path("nodes", name=down))).problem
    assert f"failed: {down}: {words(problem)}" in text.replace(" -> ", "; ")
    assert f"{paused}: another plugin has displaced the agent -> take it off the node" in text


async def test_the_taint_that_keeps_the_agent_off_is_named(lab, hami):
    await install_here(lab, hami, {"tolerations": [{"key": "known", "operator": "Exists"}]}, "r")
    taints = [{"key": key, "effect": "NoSchedule"} for key in ("known", "team")]
    node = await lab.node("kept", [], labels={"pool": lab.namespace}, spec={"taints": taints})
    text = about(await hami.json("doctor", status=1), "agents")
    assert text == (
        f"failed: {node}: the taint team:NoSchedule keeps the agent off -> "
        "add the toleration {key: team, operator: Exists} to the value agent.tolerations"
    )


@pytest.mark.parametrize(
    ("of_agent", "of_pods", "expected"),
    [
        ("there", "there", "ok: GPU pods get RuntimeClass there"),
        ("there", "", "failed: the agent has RuntimeClass there, and GPU pods get the node's def"),
        ("", "there", "warning: the agent has the node's default runtime"),
        ("absent", "absent", "failed: there is no RuntimeClass absent"),
    ],
)
async def test_the_agent_and_gpu_pods_need_one_runtime(lab, hami, of_agent, of_pods, expected):
    there = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "nvidia"}
    body = json.dumps(there | {"metadata": {"name": "there"}})
    await lab.sandbox.plane.kubectl("apply", "-f-", stdin=body)
    agent = {"runtimeClassName": of_agent} if of_agent else {}
    await install_here(lab, hami, agent, "gpus", runtime_class=of_pods)
    text = about(await hami.json("doctor", status=1), "runtime")
    assert text.startswith(expected)
    if of_agent != of_pods:
        assert f"helm -n {lab.namespace} upgrade gpus " in text
        assert text.endswith("--set runtimeClass=there")


async def test_an_old_kubelet_and_an_overfull_card_are_named(lab, hami):
    old, new = await lab.node("old"), await lab.node("new", served=False)
    for node, version in ((old, "v1.30.14-eks-1"), (new, "v1.31.0")):
        status = {"status": {"nodeInfo": {"kubeletVersion": version}}}
        await lab.api.patch(f"{path('nodes', name=node)}/status", status)
    await lab.adopt("large", new, "new-0,NVIDIA,25600,0:;", gpu=1)
    report = await hami.json("doctor")
    assert f"warning: {old}: a kubelet before 1.31 rejects" in about(report, "versions")
    assert f"warning: {new} card 0 (25/15.6Gi): pods hold more" in about(report, "pods")


async def test_what_is_left_of_hami_or_has_come_back_is_named(lab, hami):
    node = await lab.node(labels={"gpu": "on", "pool": lab.namespace})
    async with hamis.installed(lab, hamis.hami(selector={"pool": lab.namespace})):
        text = about(await hami.json("doctor", status=1), "hami")
    assert f"kubectl -n {lab.namespace} scale deploy/old-scheduler --replicas=0" in text
    assert "kubectl delete mutatingwebhookconfiguration old-webhook" in text
    assert f"{node}: both our agent and HAMi's old-plugin" in text


@pytest.mark.parametrize(
    ("plural", "name", "left", "said"),
    [
        ("mutatingwebhookconfigurations", names.WEBHOOKS[1], None, "there is no Mutating"),
        ("mutatingwebhookconfigurations", names.WEBHOOKS[1], NO_BUNDLE, "holds no certificate"),
        ("validatingadmissionpolicies", "hami-operator", None, "anyone can forge"),
        ("validatingadmissionpolicies", "hami-operator-edits", None, "edits"),
        ("validatingadmissionpolicybindings", "hami-operator-edits", None, "edits"),
    ],
)
async def test_doctor_misses_any_part_of_admission(lab, plural, name, left, said):
    """Other tests need these objects, so they are only hidden from this client."""
    with closing(Client(target(lab.sandbox.kubeconfig, None))) as client:
        ask, hidden = client.find, (plural, name)
        client.find = lambda kind, *at: left if (kind.plural, at[0]) == hidden else ask(kind, *at)
        site = Installation(client, "hami-system")
        (failure,) = (v for v in (*webhook(site), *certificate(site)) if v.result == "failed")
    assert said in failure.message
    assert name in failure.message


def test_a_server_that_stops_answering_is_not_asked_again_by_each_check():
    asked = []

    class Site:
        published = operator = agent = None

        @property
        def nodes(self):
            asked.append("nodes")
            raise AccessError("timed out")

    with pytest.raises(AccessError, match="timed out"):
        examine(Site(), dict.fromkeys("abc", lambda site: site.nodes))
    assert asked == ["nodes"]
