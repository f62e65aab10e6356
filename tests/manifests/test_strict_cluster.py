"""Installing where Pod Security is restricted and, as on GKE, critical pods need a quota."""

import json
import ssl

import aiohttp
import pytest
import yaml

from hami_operator.sandbox import SandboxError, binaries, installation
from hami_operator.sandbox.control_plane import ControlPlane
from hami_operator.sandbox.processes import Processes
from manifests.plain import CHART
from tests.lab import eventually
from tests.manifests.helm import PRESETS, one, pod_spec, render

ADMISSION = """
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: PodSecurity
    configuration:
      apiVersion: pod-security.admission.config.k8s.io/v1
      kind: PodSecurityConfiguration
      defaults: {enforce: restricted}
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes:
            - scopeName: PriorityClass
              operator: In
              values: [system-node-critical, system-cluster-critical]
"""
RUNTIME_CLASS = """
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: nvidia}
handler: nvidia
"""
PRIVILEGED = "pod-security.kubernetes.io/enforce=privileged"


@pytest.fixture(scope="module")
async def plane(tmp_path_factory):
    directory = tmp_path_factory.mktemp("strict")
    (directory / "admission.yaml").write_text(ADMISSION)
    processes = Processes(directory)
    plane = ControlPlane(directory, await binaries.install(), processes)
    try:
        await plane.start([f"--admission-control-config-file={directory / 'admission.yaml'}"])
        plane.start_controllers()
        await plane.kubectl("apply", "-f-", stdin=RUNTIME_CLASS)
        yield plane
    finally:
        await processes.stop(*processes.names())


async def until_counted(plane, namespace):
    """Until then a quota refuses every pod."""

    async def counted():
        asked = ("get", "quota", f"-n{namespace}", "-ojsonpath={.items[0].status.used}")
        return await plane.kubectl(*asked)

    await eventually(counted, "the quota to be counted")


async def add_quota(plane, namespace):
    quota = one(await render(namespace=namespace), "ResourceQuota")
    await plane.kubectl("apply", "-f-", stdin=json.dumps(quota))
    await until_counted(plane, namespace)


def pod_of(objects, kind):
    """A dry run of a controller says nothing of its pods."""
    metadata = {"name": kind.lower(), "namespace": one(objects, kind)["metadata"]["namespace"]}
    spec = pod_spec(objects, kind)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


async def dry_run(plane, *objects):
    flags = ("--dry-run=server", "--server-side", "--force-conflicts", "--warnings-as-errors")
    done = await plane.kubectl("apply", *flags, "-f-", stdin=yaml.safe_dump_all(objects))
    assert done.count("(server dry run)") == len(objects)


@pytest.fixture(scope="module")
async def prepared(plane):
    await plane.kubectl("create", "namespace", "gpus")
    await plane.kubectl("label", "namespace", "gpus", PRIVILEGED)
    await add_quota(plane, "gpus")
    return "gpus"


@pytest.fixture(scope="module")
async def applied(plane):
    await plane.kubectl("apply", "-k", CHART)
    await until_counted(plane, "hami-system")


async def test_our_pods_need_the_quota_and_only_the_agent_needs_the_label(plane):
    await plane.kubectl("create", "namespace", "bare")
    objects = await render(namespace="bare")
    with pytest.raises(SandboxError, match="insufficient quota to match these scopes"):
        await dry_run(plane, pod_of(objects, "Deployment"))
    await add_quota(plane, "bare")
    await dry_run(plane, pod_of(objects, "Deployment"))
    with pytest.raises(SandboxError, match='violates PodSecurity "restricted'):
        await dry_run(plane, pod_of(objects, "DaemonSet"))


@pytest.mark.parametrize("preset", PRESETS, ids=lambda preset: preset.stem)
async def test_a_preset_and_its_pods_are_admitted(plane, prepared, preset):
    objects = await render(None, f"--values={preset}", namespace=prepared)
    await dry_run(plane, *objects, pod_of(objects, "Deployment"), pod_of(objects, "DaemonSet"))


async def test_kustomize_prepares_its_own_namespace(plane, applied):
    objects = list(yaml.safe_load_all(await plane.kubectl("kustomize", CHART)))
    await dry_run(plane, pod_of(objects, "Deployment"), pod_of(objects, "DaemonSet"))


async def test_any_user_can_find_the_operators_namespace(plane, applied):
    query = "-ojsonpath={.webhooks[0].clientConfig.service.namespace}"
    found = await plane.kubectl(
        "get", "mutatingwebhookconfiguration/hami-operator", query, "--as=x"
    )
    assert found == "hami-system"


async def test_the_lease_is_not_queued_with_the_operators_other_calls(plane, applied):
    token = await installation.token(plane, "hami-operator")
    query = "-ojsonpath={range .items[*]}{.metadata.uid} {.metadata.name} {end}"
    words = (await plane.kubectl("get", "prioritylevelconfigurations", query)).split()
    levels = dict(zip(words[::2], words[1::2], strict=True))
    tls = ssl.create_default_context(cafile=plane.certificate)
    leases = "/apis/coordination.k8s.io/v1/namespaces/hami-system/leases"
    async with aiohttp.ClientSession(
        plane.server, headers={"Authorization": f"Bearer {token}"}
    ) as session:

        async def level(method, path):
            async with session.request(method, path, ssl=tls) as response:
                return levels[response.headers["X-Kubernetes-PF-PriorityLevel-UID"]]

        async def apart():
            return await level("GET", f"{leases}/hami-operator") == "leader-election"

        await eventually(apart, "the FlowSchema to apply")
        assert await level("PUT", f"{leases}/hami-operator") == "leader-election"
        assert await level("POST", leases) == "leader-election"
        assert await level("GET", "/api/v1/pods") == "workload-low"
