"""What each of the chart's values does."""

import json
import re

import pytest
import yaml

from hami_operator import __version__
from hami_operator.agent.settings import AgentSettings, Sharing
from hami_operator.settings import OperatorSettings
from manifests.plain import CHART
from tests.manifests.helm import MONITORING, PRESETS, HelmError, images, one, pod_spec, render

OPTED_IN = {"key": "hami.io/webhook", "operator": "NotIn", "values": ["ignore"]}


@pytest.fixture
def settings(tmp_path):
    """The operator's and the agent's, as each would load them."""

    def load(objects):
        files = one(objects, "ConfigMap", "hami-operator-config")["data"]
        for name, text in (files | one(objects, "ConfigMap", "hami-agent")["data"]).items():
            (tmp_path / name).write_text(text)
        return (
            OperatorSettings.load(tmp_path / "settings.yaml", {}),
            AgentSettings.load(tmp_path / "agent.yaml", {"node_name": "n1"}),
        )

    return load


def scheduler_config(objects):
    files = one(objects, "ConfigMap", "hami-operator-config")["data"]
    return yaml.safe_load(files["kube-scheduler.yaml"])


@pytest.mark.parametrize("namespace", ["gpus", "2024", "on"])
async def test_nothing_is_left_in_the_default_namespace(namespace):
    objects = await render(MONITORING, namespace=namespace)
    assert "hami-system" not in json.dumps(objects)
    assert {each["metadata"].get("namespace") for each in objects} == {None, namespace}
    assert scheduler_config(objects)["leaderElection"]["resourceNamespace"] == namespace


@pytest.mark.parametrize(
    ("cluster", "tag"),
    [
        ("v1.30.14", "v1.30.14"),
        ("v1.33.5-eks-113cf36", "v1.33.5"),
        ("v1.30.0-gke.1167000", "v1.30.0"),
        ("v1.34.1+k3s1", "v1.34.1"),
        ("1.31", "v1.31.0"),
        ("1.32+", "v1.32.0"),
    ],
)
async def test_kube_scheduler_has_the_clusters_version(cluster, tag):
    named = images(await render(version=cluster))
    assert named["kube-scheduler"] == f"registry.k8s.io/kube-scheduler:{tag}"


async def test_a_cluster_without_admission_policies_is_refused():
    with pytest.raises(HelmError, match=r"requires kubeVersion: >=1\.30"):
        await render(version="v1.29.9")


async def test_a_mirror_replaces_every_registry():
    digest = "sha256:" + "0" * 64
    values = {
        "registry": "mirror.example.com:5000/gpu/",
        "image": {"repository": "localhost:5000/team/ours"},
        "agent": {"library": {"image": {"tag": digest}}},
    }
    assert images(await render(values)) == {
        "operator": f"mirror.example.com:5000/gpu/team/ours:{__version__}",
        "scheduler-config": f"mirror.example.com:5000/gpu/team/ours:{__version__}",
        "agent": f"mirror.example.com:5000/gpu/team/ours:{__version__}",
        "kube-scheduler": "mirror.example.com:5000/gpu/kube-scheduler:v1.34.3",
        "library": f"mirror.example.com:5000/gpu/projecthami/hami@{digest}",
    }


async def test_the_images_of_others_name_their_registry():
    """CRI-O refuses a short name that several registries might have."""
    named = images(await render())
    assert named["library"].startswith("docker.io/")
    assert named["kube-scheduler"].startswith("registry.k8s.io/")


@pytest.mark.parametrize(("part", "kind"), [("operator", "Deployment"), ("agent", "DaemonSet")])
async def test_placement_pull_secrets_and_resources_reach_the_pods(part, kind):
    placement = {"nodeSelector": {"pool": "a"}, "tolerations": [{"key": "sku", "value": "gpu"}]}
    secrets = {"imagePullSecrets": [{"name": "mirror"}]}
    values = {part: placement | {"resources": {"limits": {"memory": "9Gi"}}}}
    pod = pod_spec(await render(values | secrets | {"image": {"pullPolicy": "Never"}}), kind)
    assert {key: pod[key] for key in placement | secrets} == placement | secrets
    assert pod["containers"][0]["resources"]["limits"] == {"memory": "9Gi"}
    assert pod["containers"][0]["imagePullPolicy"] == "Never"


async def test_settings_reach_both_programs(settings):
    nodes = [
        {"selector": "pool=inference", "split_count": 20},
        {"name": "n2", "excluded_cards": [0]},
    ]
    values = {
        "runtimeClass": "nvidia",
        "operator": {"settings": {"default-gpus": 0, "node_policy": "spread"}},
        "agent": {"settings": {"memory_scaling": 1.5, "unified_memory": 2000000, "nodes": nodes}},
    }
    objects = await render(values)
    operator, agent = settings(objects)
    assert (operator.default_gpus, operator.node_policy) == (0, "spread")
    assert operator.runtime_class == pod_spec(objects, "DaemonSet")["runtimeClassName"] == "nvidia"
    here = agent.on_node({"pool": "inference"})
    assert (here.split_count, here.memory_scaling, here.unified_memory) == (20, 1.5, 2000000)
    assert here.excluded_cards == ()


async def test_a_setting_is_the_same_in_either_spelling(settings):
    _, agent = settings(await render({"agent": {"settings": {"split-count": 4}}}))
    assert agent.split_count == 4


async def test_a_windows_file_with_keys_left_empty_gives_the_defaults(tmp_path, settings):
    text = (
        "runtimeClass:\noperator:\n  settings:\n  tolerations:\nwebhook:\n  namespaceSelector:\n"
        "agent:\n  settings:\n    nodes:\n  nodeSelector:\n  excludeNodes:\n"
    )
    (tmp_path / "mine.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    objects, defaults = await render(None, f"--values={tmp_path}/mine.yaml"), await render()
    assert settings(objects) == settings(defaults)
    assert pod_spec(objects, "DaemonSet") == pod_spec(defaults, "DaemonSet")


async def test_the_schedulers_name_and_feature_gates_reach_kube_scheduler(settings):
    values = {
        "operator": {"settings": {"scheduler_name": "shares"}},
        "kubeScheduler": {"featureGates": {"GenericWorkload": True}},
    }
    objects = await render(values)
    profiles = {each["schedulerName"] for each in scheduler_config(objects)["profiles"]}
    assert profiles == set(settings(objects)[0].defaults.profiles)
    assert "shares" in profiles
    scheduler = pod_spec(objects, "Deployment")["containers"][1]
    assert "--feature-gates=GenericWorkload=true" in scheduler["command"]


async def test_selectors_narrow_the_webhook_and_opting_out_still_works():
    theirs = {"key": "tier", "operator": "In", "values": ["on", "a: b"]}
    selectors = {
        "namespaceSelector": {"matchExpressions": [theirs]},
        "objectSelector": {"matchLabels": {"shared": "true"}},
    }
    objects = await render({"webhook": selectors})
    webhooks = [webhook for each in objects for webhook in each.get("webhooks", ())]
    assert len(webhooks) == 3
    for webhook in webhooks:
        assert webhook["namespaceSelector"] == {"matchExpressions": [OPTED_IN, theirs]}
        assert webhook["objectSelector"] == {
            "matchLabels": {"shared": "true"},
            "matchExpressions": [OPTED_IN],
        }


@pytest.mark.parametrize("preset", PRESETS, ids=lambda preset: preset.stem)
async def test_a_presets_settings_agree_with_its_ports_and_folders(preset, settings):
    objects = await render(None, f"--values={preset}")
    operator, agent = settings(objects)
    ports = pod_spec(objects, "Deployment")["containers"][0]["ports"]
    assert {"name": "webhook", "containerPort": operator.webhook_port} in ports
    pod = pod_spec(objects, "DaemonSet")
    on_host = {each["name"]: each.get("hostPath", {}).get("path") for each in pod["volumes"]}
    mounted = {
        each["mountPath"]: on_host[each["name"]] for each in pod["containers"][0]["volumeMounts"]
    }
    for folder in map(str, (agent.hook_dir, agent.lock_dir)):
        assert mounted[folder] == folder
    assert f"`{preset.stem}`" in (CHART.parent / "docs" / "install.md").read_text()


async def test_presets_add_up():
    flags = [f"--values={CHART}/presets/{name}.yaml" for name in ("eks", "gpu-operator")]
    affinity = pod_spec(await render(None, *flags), "DaemonSet")["affinity"]["nodeAffinity"]
    (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert {(each["key"], each["operator"]) for each in term["matchExpressions"]} == {
        ("eks.amazonaws.com/compute-type", "NotIn"),
        ("nvidia.com/gpu.workload.config", "NotIn"),
        ("hami.io/mig", "NotIn"),
    }


async def test_openshift_chooses_the_operators_user_and_lets_the_agent_in():
    objects = await render({"openshift": True})
    assert (
        not {"runAsUser", "runAsGroup"} & pod_spec(objects, "Deployment")["securityContext"].keys()
    )
    assert one(objects, "ClusterRole", "hami-agent")["rules"][-1]["resourceNames"] == ["privileged"]


async def test_monitoring_labels_are_added_to_an_objects_own():
    values = {"monitoring": MONITORING["monitoring"] | {"labels": {"release": "stack"}}}
    objects = await render(values)
    assert one(objects, "ServiceMonitor")["metadata"]["labels"] == {"release": "stack"}
    agents = one(objects, "Service", "hami-agent")["metadata"]["labels"]
    assert agents["app.kubernetes.io/component"] == "agent"


async def test_pods_restart_only_for_settings_that_they_read_at_the_start():
    async def pods(values):
        objects = await render(values)
        return [one(objects, kind)["spec"]["template"] for kind in ("Deployment", "DaemonSet")]

    async def restarts(part, **changes):
        after = await pods({part: {"settings": changes}})
        return [old != new for old, new in zip(before, after, strict=True)]

    before = await pods({})
    assert await restarts("operator", node_policy="spread") == [True, False]
    assert await restarts("agent", period_seconds=1) == [False, True]
    followed = dict.fromkeys(Sharing.model_fields, 7) | {"nodes": [{"name": "n1"}]}
    assert await restarts("agent", **followed) == [False, False], "see hami.agentStartSettings"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("agnet: {enabled: false}", "agnet"),
        ("agent: {hostPaths: {hooks: /opt}}", "hooks"),
        ("agent: {hostPaths: {hook: vgpu}}", "/agent/hostPaths/hook"),
        ("agent: {nodeSelector: {gpu: on}}", "got boolean, want string"),
        ("image: {repository: 'example.com/ours:1.0'}", "/image/repository"),
        ("image: {tag: 1.10}", "got number, want string"),
        ("webhook: {objectSelector: {shared: 'yes'}}", "shared"),
        ("agent: {settings: {hook-dir: /opt}}", "use agent.hostPaths.hook"),
        ("operator: {settings: {namespace: gpus}}", "use helm's --namespace"),
        ("operator: {settings: {runtime_class: nvidia}}", "use runtimeClass"),
        ("operator: {settings: {scheduler_name: default-scheduler}}", "the cluster's own"),
        ("operator: {settings: {webhook_port: 9395}}", "webhook_port cannot be 9395"),
        ("image: {repository: /hami-operator}", "/image/repository"),
        ("enabled: false", "/enabled"),
    ],
)
async def test_a_mistake_in_the_values_is_refused_and_named(values, cause):
    with pytest.raises(HelmError, match=re.escape(cause)):
        await render(yaml.safe_load(values))


async def test_a_parent_chart_may_switch_ours_on_by_its_usual_condition():
    assert await render({"enabled": True}) == await render()
