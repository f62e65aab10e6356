"""Our admission beside LimitRanges and other people's webhooks, before and after ours."""

import base64
import copy
import json
import ssl
from contextlib import asynccontextmanager
from datetime import timedelta

import jsonpatch
import pytest

from hami_operator.certificates import self_signed
from hami_operator.cluster.api import Rejected, path
from hami_operator.formats import names
from hami_operator.formats.limits import Defaults
from hami_operator.formats.pods import read_request
from hami_operator.sandbox import SandboxError
from hami_operator.sandbox.processes import free_port
from hami_operator.serving import listening, read_json, reply
from hami_operator.vendors.nvidia import NVIDIA
from tests.bodies import amounts, container
from tests.lab import eventually

GROUP = "admissionregistration.k8s.io/v1"
BEFORE_AND_AFTER = pytest.mark.parametrize("name", ["aaa", "spark", "zzz"])


def shares(pod):
    asks = read_request(pod, Defaults()).asks
    assert (pod["spec"]["schedulerName"] == names.SCHEDULER) == bool(asks)
    return {ask.container.name: (ask.cards, ask.memory, ask.cores) for ask in asks}


async def tried(lab, *containers, **options):
    return await dry_run(lab, lab.body("a", *containers, **options))


async def dry_run(lab, body):
    return await lab.api.call("POST", path("pods", lab.namespace), body, params={"dryRun": "All"})


@asynccontextmanager
async def webhook(lab, tmp_path, name, change, again=False):
    """It changes each pod of the lab once, or with `again` whenever it is called."""

    async def review(request):
        asked = (await read_json(request))["request"]
        pod = copy.deepcopy(asked["object"])
        if "changed" not in pod["metadata"].setdefault("labels", {}) or again:
            pod["metadata"]["labels"]["changed"] = "yes"
            change(pod)
        patch = base64.b64encode(
            json.dumps(jsonpatch.make_patch(asked["object"], pod).patch).encode()
        )
        answer = {"uid": asked["uid"], "allowed": True, "patchType": "JSONPatch"}
        answer["patch"] = patch.decode()
        return reply(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": answer}
        )

    host, port = lab.sandbox.state.replicas[0].host, free_port()
    pair, tls = self_signed([host], timedelta(days=1)), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (tmp_path / "pair").write_bytes(pair.certificate + pair.key)
    tls.load_cert_chain(tmp_path / "pair")
    hook = {
        "name": "pods.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "reinvocationPolicy": "IfNeeded" if again else "Never",
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": lab.namespace}},
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "resources": ["pods"],
                "operations": ["CREATE"],
            }
        ],
        "clientConfig": {
            "url": f"https://{lab.sandbox.state.address(port)}/",
            "caBundle": base64.b64encode(pair.certificate).decode(),
        },
    }
    where, name = path("mutatingwebhookconfigurations", group=GROUP), f"{name}-{lab.namespace}"

    async def is_called():
        return "changed" in (await tried(lab))["metadata"].get("labels", {})

    async with listening(host, port, {"POST /": review}, tls):
        await lab.api.post(where, {"metadata": {"name": name}, "webhooks": [hook]})
        try:
            await eventually(is_called, "the webhook to be called")
            yield
        finally:
            await lab.api.delete(f"{where}/{name}")


async def limit_range(lab, side="default", **limits):
    spec = {"limits": [{"type": "Container", side: amounts(**limits)}]}
    await lab.apply("LimitRange", "limitranges", "gpus", spec)
    # The operator does not show its LimitRanges. A quota written later is the nearest sign.
    await lab.quota("mark", cores=10**6)

    async def is_applied():
        given = (await tried(lab))["spec"]["containers"][0]["resources"]
        return given.get("limits", {}).keys() >= amounts(**limits).keys()

    await eventually(is_applied, "the LimitRange to apply")


def asking(**limits):
    def change(pod):
        resources = pod["spec"]["containers"][0].setdefault("resources", {})
        for side in ("limits", "requests"):
            resources[side] = resources.get(side, {}) | amounts(**limits)

    return change


def proxy_first(pod):
    pod["spec"]["containers"].insert(0, container("proxy"))


@BEFORE_AND_AFTER
async def test_limits_that_another_webhook_adds_are_a_request(lab, tmp_path, name):
    async with webhook(lab, tmp_path, name, asking(gpu=2)):
        assert shares(await tried(lab)) == {"main": (2, 0, 100)}
        await limit_range(lab, gpu=0, mem=2000)
        assert shares(await tried(lab)) == {"main": (2, 2000, 0)}


async def test_a_later_webhook_may_ask_for_just_what_the_limit_range_has(lab, tmp_path):
    await limit_range(lab, "max", gpu=1)
    async with webhook(lab, tmp_path, "spark", asking(gpu=1)):
        assert shares(await tried(lab)) == {"main": (1, 0, 100)}


async def test_a_later_webhook_may_name_our_scheduler_too(lab, tmp_path):
    def change(pod):
        pod["metadata"]["annotations"] = {names.ASK_MEMORY: "4Gi"}
        pod["spec"]["schedulerName"] = names.SCHEDULER

    async with webhook(lab, tmp_path, "spark", change):
        assert shares(await tried(lab)) == {"main": (1, 4096, 0)}


async def test_a_later_webhook_need_not_write_the_request(lab, tmp_path):
    def change(pod):
        pod["spec"]["containers"][0]["resources"]["limits"] |= amounts(gpu=1)

    await limit_range(lab, mem=2000)
    async with webhook(lab, tmp_path, "spark", change):
        assert shares(await tried(lab)) == {"main": (1, 2000, 0)}


async def test_a_second_limit_range_does_not_turn_defaults_into_a_request(lab):
    for name, resource in (("a", "cpu"), ("z", "memory")):
        spec = {"limits": [{"type": "Container", "default": {resource: "1"}}]}
        await lab.apply("LimitRange", "limitranges", name, spec)
    await limit_range(lab, gpu=1, mem=2000)
    for _ in range(10):  # The API server applies them in no fixed order.
        assert shares(await tried(lab)) == {}


@BEFORE_AND_AFTER
async def test_an_injected_container_gets_no_share(lab, tmp_path, name):
    asked = {"annotations": {names.ASK_MEMORY: "16Gi"}}
    async with webhook(lab, tmp_path, name, proxy_first):
        pod = await tried(lab, **asked)
        assert [each["name"] for each in pod["spec"]["containers"]] == ["proxy", "main"]
        assert shares(pod) == {"main": (1, 16384, 0)}
        kept = {key: pod["metadata"][key] for key in ("name", "annotations", "labels")}
        assert shares(await dry_run(lab, {"metadata": kept, "spec": pod["spec"]})) == shares(pod)
        await limit_range(lab, gpu=1, mem=2000, cores=10)
        assert shares(await tried(lab, **asked)) == {"main": (1, 16384, 10)}
        assert shares(await tried(lab)) == {}


async def test_a_variable_that_a_later_webhook_adds_is_removed(lab, tmp_path):
    def change(pod):
        pod["spec"]["containers"][0]["env"] = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]

    async with webhook(lab, tmp_path, "zzz", change, again=True):
        assert not (await tried(lab, mem=1000))["spec"]["containers"][0].get("env")


@pytest.mark.parametrize(
    ("side", "defaults", "wanted"),
    [
        ("default", {"gpu": 0}, [(1, 4096, 0), (1, 0, 0), (1, 0, 100), (1, 500, 0)]),
        ("default", {"mem": 2000}, [(1, 4096, 0), (1, 0, 0), (1, 2000, 0), (1, 500, 0)]),
        (
            "default",
            {"pct": 100, "cores": 20},
            [(1, 4096, 20), (1, 0, 20), (1, 0, 20), (1, 500, 20)],
        ),
        ("default", {"gpu": 2}, [(2, 4096, 0), (2, 0, 0), (1, 0, 100), (2, 500, 0)]),
        ("max", {"gpu": 2, "mem": 8000}, [(1, 4096, 0), (1, 0, 0), (1, 8000, 0), (1, 500, 0)]),
        ("max", {"gpu": 5000, "cores": 100}, [(1, 4096, 0), (1, 0, 0), (1, 0, 100), (1, 500, 0)]),
    ],
)
async def test_a_limit_range_gives_defaults_and_makes_no_request(lab, side, defaults, wanted):
    await lab.node()
    await limit_range(lab, side, **defaults)
    requests = (
        (container(), {names.ASK_MEMORY: "4Gi"}),
        (container(), {names.ASK_MEMORY: "50%"}),
        (container(gpu=1), {}),
        (container(mem=500), {}),
    )
    for (main, annotations), share in zip(requests, wanted, strict=True):
        pod = await tried(
            lab, main, container("other"), init=[container("i")], annotations=annotations
        )
        assert shares(pod) == {"main": share}
    assert shares(await lab.run("plain")) == {}


@pytest.mark.parametrize("most", [8192, "8Gi"])
async def test_a_limit_ranges_ceiling_on_memory_holds_in_any_form(lab, most):
    await lab.node()
    await limit_range(lab, "max", mem=most)
    assert shares(await tried(lab, mem=8192)) == {"main": (1, 8192, 0)}
    for limits in ({"pct": 60}, {"mem": 9000}, {"gpu": 1, "mem": 0}):
        with pytest.raises(Rejected, match="LimitRange gpus allows 8192"):
            await tried(lab, **limits)


async def test_a_pod_whose_gpu_is_switched_off_runs(lab):
    await lab.node()
    assert shares(await lab.run("a", gpu=0, mem=1000)) == {}


@pytest.mark.parametrize(
    "options",
    [
        {"annotations": {NVIDIA.memory: "3000"}},
        {"annotations": {NVIDIA.count: "1"}},
        {"labels": {names.ASK_MEMORY: "8Gi"}},
    ],
)
async def test_a_request_in_the_wrong_place_reaches_the_webhook(lab, options):
    with pytest.raises(Rejected, match=r"write the annotation hami\.io/gpu"):
        await tried(lab, **options)


async def test_an_edit_that_could_have_no_effect_is_refused(lab):
    async def annotate(name, annotations):
        await lab.api.patch(lab.path(name), {"metadata": {"annotations": annotations}})

    await lab.node()
    await lab.run("plain")
    await lab.create("a", annotations={names.ASK_MEMORY: "4Gi", NVIDIA.use_models: "T4"})
    await lab.waits("a", "CardTypeMismatch")
    for typed in ('["A10"]', "'A10'", "T4; A10"):
        with pytest.raises(Rejected, match="with commas between"):
            await annotate("a", {NVIDIA.use_models: typed})
    await annotate("a", {NVIDIA.use_models: "A10", names.PREEMPTIBLE: "true"})
    await lab.bound("a")
    for name, change in (
        ("a", {names.ASK_MEMORY: "8Gi"}),
        ("a", {names.ASK_CORES: "30"}),
        ("a", {NVIDIA.use_models: "T4"}),
        ("a", {names.ASK_MEMORY: None}),
        ("a", {names.PREEMPTIBLE: "false"}),
        ("a", {NVIDIA.memory: "8000"}),
        ("plain", {names.ASK_COUNT: "1"}),
    ):
        with pytest.raises(Rejected, match="delete the pod and create it again"):
            await annotate(name, change)
    await annotate("plain", {"note": "fine"})
    await lab.api.patch(lab.path("a"), {"metadata": {"labels": {"hami.io/webhook": "ignore"}}})
    for value in ("false", None):
        with pytest.raises(Rejected, match="fixed once a pod has cards"):
            await annotate("a", {names.PREEMPTIBLE: value})


async def test_a_request_on_the_workload_and_not_its_template_is_pointed_out(lab):
    asked = {names.ASK_MEMORY: "4Gi", names.PREEMPTIBLE: "false"}

    async def create(template):
        spec = {
            "template": template | {"spec": {"restartPolicy": "Never", "containers": [container()]}}
        }
        job = {"apiVersion": "batch/v1", "kind": "Job", "spec": spec}
        job["metadata"] = {"name": "a", "annotations": asked}
        flags = ("-n", lab.namespace, "--warnings-as-errors", "--dry-run=server", "-f-")
        await lab.sandbox.plane.kubectl("create", *flags, stdin=json.dumps(job))

    await create({"metadata": {"annotations": asked}})
    for key in asked:
        with pytest.raises(SandboxError, match=f"{key} does nothing on a Job; move it"):
            await create({"metadata": {"annotations": {k: asked[k] for k in asked.keys() - {key}}}})


async def test_preemptible_on_a_namespace_gets_a_warning(lab):
    kubectl = lab.sandbox.plane.kubectl
    annotate = "annotate", "namespace", lab.namespace, "--warnings-as-errors", "--dry-run=server"
    await kubectl(*annotate, "example.com/other=false")
    with pytest.raises(SandboxError, match="preemptible does nothing on a Namespace; move it"):
        await kubectl(*annotate, "hami.io/preemptible=false")


async def test_the_event_of_a_waiting_pod_reads_as_written(lab):
    await lab.node()
    room = {"cpu": "8", "memory": "8Gi", "pods": "10"}
    plain = {"metadata": {"name": lab.node_name("cpu"), "labels": lab.selector}}
    await lab.api.post(path("nodes"), plain | {"status": {"allocatable": room}})
    await lab.run("first", gpu=1)
    await lab.create("second", pct=50)

    async def told():
        events = await lab.api.items(
            path("events", lab.namespace), fieldSelector="reason=FailedScheduling"
        )
        return next((e["message"] for e in events if "NodeHasNoGpus" in e["message"]), None)

    message = await eventually(told, "the Event")
    assert "too few cards have 50 percent of their memory free" in message
    assert "agent" not in message
