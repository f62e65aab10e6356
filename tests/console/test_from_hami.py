"""A HAMi's settings as our values. Each is carried over, or else named."""

import pytest
import yaml

from hami_operator.agent.settings import AgentSettings
from hami_operator.cli.from_hami import OurPrograms, lines
from hami_operator.console.from_hami.values import carry_over
from hami_operator.console.installation import pod_spec
from hami_operator.formats import FormatError
from hami_operator.model.cards import Card
from hami_operator.sandbox.nodes import node_body
from hami_operator.settings import OperatorSettings
from tests.console import hamis
from tests.console.hamis import hami
from tests.manifests import helm


def values(found):
    return carry_over(found, OurPrograms()).values


def notes(found):
    return [f"{n.weight} {n.subject}: {n.text}" for n in carry_over(found, OurPrograms()).notes]


def agent_on(node, found):
    """What the agent itself makes of the values."""
    return AgentSettings(node_name=node, **values(found)["agent"]["settings"]).on_node({})


def test_a_plain_hami_keeps_its_policies_and_nodes_and_leaves_the_agent_off():
    assert values(hami({"deviceSplitCount": 10, "memoryFactor": 0, "runtimeClassName": ""})) == {
        "operator": {"settings": {"node_policy": "binpack", "gpu_policy": "spread"}},
        "agent": {
            "enabled": False,
            "nodeSelector": {"gpu": "on"},
            "settings": {"offer_reserved_memory": True},
        },
    }
    assert notes(hami()) == []


def test_flags_of_the_first_version_give_what_the_file_of_later_ones_does():
    flags = hami(
        None,
        scheduler=["--default-mem=500", "--default-cores", "20", "--resource-name=nvidia.com/gpu"],
        plugin=["--device-split-count=20", "--device-memory-scaling=1.5", "--disable-core-limit"],
    )
    keys = {"deviceSplitCount": 20, "deviceMemoryScaling": 1.5, "disableCoreLimit": True}
    assert values(flags) == values(hami(keys | {"defaultMemory": 500, "defaultCores": 20}))
    agent = agent_on("any", flags)
    assert (agent.split_count, agent.memory_scaling, agent.disable_core_limit) == (20, 1.5, True)
    assert OperatorSettings(**values(flags)["operator"]["settings"]).default_cores == 20


def test_a_flag_that_hami_ignores_does_not_come_alive():
    found = hami(plugin=["--disable-core-limit=true"], scheduler=["--default-mem=500"])
    assert values(found) == values(hami())
    assert [note.split(":")[0] for note in notes(found)] == [
        "lost --default-mem=500",
        "lost --disable-core-limit=true",
    ]


def test_each_node_keeps_its_own_settings():
    entries = [
        {"name": "your-node-name", "devicememoryscaling": 1.8},
        {"Name": "a", "DeviceSplitCount": 10, "devicememoryscaling": 0, "migstrategy": "none"},
        {"name": "b", "filterdevices": {"UUID": ["GPU-1"], "index": [0]}, "devicesplitcont": 3},
    ]
    found = hami({"deviceSplitCount": 20, "deviceMemoryScaling": 2}, nodeconfig=entries)
    a, b = agent_on("a", found), agent_on("b", found)
    assert (a.split_count, a.memory_scaling, a.excluded_cards) == (10, 2, ())
    assert (b.split_count, b.excluded_cards) == (20, ("GPU-1", "0"))
    assert [entry["name"] for entry in values(found)["agent"]["settings"]["nodes"]] == ["a", "b"]
    assert notes(found) == [
        "lost nodeconfig of b: devicesplitcont: HAMi does not know that key either"
    ]


@pytest.mark.parametrize("name", ["gpu-6, gpu-7", "gpu-*", "GPU-7"])
def test_an_entry_that_can_match_no_node_is_named_and_left_out(name):
    found = hami(nodeconfig=[{"name": name, "devicesplitcount": 3}])
    assert values(found) == values(hami())
    assert notes(found) == [
        f"lost nodeconfig of {name}: no node can have that name, in HAMi either"
    ]


def test_a_log_level_is_text_to_hami_and_costs_no_node_its_settings():
    found = hami(nodeconfig=[{"name": "a", "libcudaloglevel": "4", "devicesplitcount": 3}])
    node = agent_on("a", found)
    assert (node.library_log_level, node.split_count, notes(found)) == (4, 3, [])


@pytest.mark.parametrize(
    "slip",
    [
        {"devicesplitcount": 2.5},
        {"devicesplitcount": True},
        {"libcudaloglevel": 4},
        {"enablenumatopology": 1},
        {"filterdevices": {"index": ["0"]}},
        {"filterdevices": {"uuid": [0]}},
    ],
)
def test_a_wrong_type_voids_every_node_s_entry_as_it_does_in_hami(slip):
    found = hami(nodeconfig=[{"name": "a", "devicememoryscaling": 2}, {"name": "b"} | slip])
    assert values(found) == values(hami())
    (note,) = notes(found)
    assert note.startswith("lost the plugin's config.json: HAMi cannot read it either")


@pytest.mark.parametrize(("name", "has_its_own"), [("default-scheduler", True), ("batch", False)])
def test_the_name_of_another_scheduler_is_not_taken(name, has_its_own):
    found = hami(scheduler=[f"--scheduler-name={name}"])
    if not has_its_own:
        del pod_spec(found.scheduler)["containers"][0]
    assert "scheduler_name" not in values(found)["operator"]["settings"]
    assert any(note.startswith(f"lost schedulerName: {name}") for note in notes(found))


async def test_helm_reads_text_that_looks_like_a_number_or_a_truth_as_text(tmp_path):
    words = ("y", "N", "on", "08", "1e5", "0o17", "0X1F", "1_0e1", "1.10", "10.0.0.5")
    selector = {word: word for word in words}
    found = hami(selector=selector)
    text = "\n".join(lines(carry_over(found, OurPrograms()), found.scheduler))
    (tmp_path / "hami.yaml").write_text(text)
    objects = await helm.render({"agent": {"enabled": True}}, f"--values={tmp_path}/hami.yaml")
    assert helm.pod_spec(objects, "DaemonSet")["nodeSelector"] == selector


def test_how_cards_are_handed_over_and_judged_is_kept():
    env = {
        "DEVICE_LIST_STRATEGY": "volume-mounts",
        "NVIDIA_DRIVER_ROOT": "/opt/driver",
        "DP_DISABLE_HEALTHCHECKS": "62",
        "PASS_DEVICE_SPECS": "true",
    }
    agent, usual = agent_on("any", hami(env=env)), agent_on("any", hami())
    assert (agent.delivery, str(agent.driver_root)) == ("mounts", "/opt/driver")
    assert set(agent.ignored_xids) == {*usual.ignored_xids, 62}
    assert notes(hami(env=env)) == []


def test_the_agent_is_left_to_find_the_host_s_driver_and_a_cdi_spec():
    found = hami(env={"DEVICE_LIST_STRATEGY": "cdi-cri", "NVIDIA_DRIVER_ROOT": "/"})
    assert values(found) == values(hami())
    (note,) = notes(found)
    assert note.startswith("do deviceListStrategy: cdi-cri")
    assert "nvidia-ctk cdi generate" in note


def elaborate():
    found = hami(
        {"runtimeClassName": "nvidia", "deviceSplitCount": 20, "gpuCorePolicy": "force"},
        scheduler=[
            "--scheduler-name=gpus",
            "--node-label-selector=pool=a,tier=1",
            "--legacy-metrics",
        ],
        env={"HOOK_PATH": "/opt"},
        nodeconfig=[{"name": "a", "filterdevices": {"index": [1]}}],
    )
    scheduler, plugin = pod_spec(found.scheduler), found.plugins[0]["spec"]["template"]["spec"]
    found.scheduler["spec"]["replicas"] = 3
    found.scheduler["spec"]["template"]["spec"]["tolerations"] = [
        {"key": "infra", "operator": "Exists"}
    ]
    scheduler["containers"][0]["image"] = "mirror.test:5000/kube-scheduler:v1.34.0"
    scheduler["containers"][0]["args"] = ["--feature-gates=Some=true"]
    plugin["imagePullSecrets"] = [{"name": "mirror"}]
    plugin["containers"][0]["image"] = "mirror.test:5000/hami:v2.6.0@sha256:00"
    for name, inside, host in (
        ("lib", "/opt/vgpu", "/opt/vgpu/"),
        ("sockets", "/var/lib/kubelet/device-plugins", "/data/kubelet/device-plugins"),
    ):
        plugin["volumes"].append({"name": name, "hostPath": {"path": host}})
        plugin["containers"][0]["volumeMounts"].append({"name": name, "mountPath": inside})
    webhook = found.webhooks[0]["webhooks"][0]
    others = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["ci"]}
    webhook["namespaceSelector"]["matchExpressions"].append(others)
    webhook["objectSelector"] = {"matchLabels": {"shared": "true"}}
    found.monitors.append({"metadata": {"labels": {"release": "stack", "helm.sh/chart": "hami"}}})
    return found


def test_places_images_selectors_and_monitoring_are_kept():
    found = values(elaborate())
    del found["agent"]["settings"]
    assert found == yaml.safe_load("""
        runtimeClass: nvidia
        imagePullSecrets: [{name: mirror}]
        operator:
          replicas: 3
          tolerations: [{key: infra, operator: Exists}]
          settings:
            {scheduler_name: gpus, core_policy: force, node_policy: binpack, gpu_policy: spread}
        kubeScheduler:
          image: {repository: "mirror.test:5000/kube-scheduler"}
          featureGates: {Some: true}
        webhook:
          namespaceSelector:
            matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [ci]}]
          objectSelector: {matchLabels: {shared: "true"}}
        agent:
          enabled: false
          nodeSelector: {gpu: "on", pool: a, tier: "1"}
          library: {image: {repository: "mirror.test:5000/hami"}}
          hostPaths:
            hook: /opt/vgpu
            devicePlugins: /data/kubelet/device-plugins
            podResources: /data/kubelet/pod-resources
        monitoring: {prometheus: true, legacyNames: true, labels: {release: stack}}
    """)


async def test_the_printed_values_pass_the_chart_and_reach_both_programs(tmp_path):
    found = elaborate()
    printed = tmp_path / "values.yaml"
    printed.write_text("\n".join(lines(carry_over(found, OurPrograms()), found.scheduler)))
    first = await helm.render(None, f"--values={printed}")
    assert "DaemonSet" not in [each["kind"] for each in first]

    objects = await helm.render({"agent": {"enabled": True}}, f"--values={printed}")
    for each in objects:
        for name, text in each.get("data", {}).items():
            (tmp_path / name).write_text(text)
    operator = OperatorSettings.load(tmp_path / "settings.yaml", {})
    assert (operator.scheduler_name, operator.runtime_class) == ("gpus", "nvidia")
    agent = AgentSettings.load(tmp_path / "agent.yaml", {"node_name": "a"}).on_node({})
    assert (agent.split_count, agent.excluded_cards) == (20, ("1",))
    selector = helm.pod_spec(objects, "DaemonSet")["nodeSelector"]
    assert selector == {"gpu": "on", "pool": "a", "tier": "1"}


def test_a_plugin_on_every_node_does_not_become_one_on_labelled_nodes():
    assert values(hami(selector={}))["agent"]["nodeSelector"] == {"kubernetes.io/os": "linux"}


def offering(resource):
    return {"metadata": {"name": "n"}, "status": {"allocatable": {resource: "2"}}}


def with_sidecar():
    found = hami()
    pod_spec(found.scheduler)["containers"].append({"name": "proxy"})
    return found


ILUVATAR = {"iluvatar": {"resourceCountName": "iluvatar.ai/vgpu"}}


@pytest.mark.parametrize(
    ("found", "note"),
    [
        (hami(plugin=["--mig-strategy=mixed"]), "blocks migStrategy: mixed"),
        (hami(nodeconfig=[{"name": "a", "operatingmode": "mps"}]), "blocks nodeconfig of a"),
        (hami(nodes=[node_body("n", [Card("c", 0, "A", 1, mode="mig")])]), "blocks MIG on n"),
        (
            hami(scheduler=["--mlu-name=x.test/m"], nodes=[offering("x.test/m")]),
            "blocks the nodes' x",
        ),
        (hami(sections={"amd": {"resourceCountName": "gpu"}}), "lost device-config.yaml's amd"),
        (hami({"deviceSplitCount": 0}), "lost deviceSplitCount: '0' cannot be our split_count"),
        (hami(scheduler=["--gpu-scheduler-policy=sprad"]), "lost --gpu-scheduler-policy: 'sprad'"),
        (hami({"overwriteEnv": True}), "lost overwriteEnv for other pods"),
        (hami({"newKey": 1}), "lost device-config.yaml's newKey"),
        (hami(scheduler=["--new-flag", "3"]), "lost extender's --new-flag=3"),
        (hami(scheduler=["--metrics-bind-address=:1"]), "lost extender's --metrics-bind-address"),
        (hami(scheduler=["--force-overwrite-default-scheduler=false"]), "lost forceOverwrite"),
        (hami(env={"IMEX_CHANNEL_IDS": "0"}), "lost plugin's IMEX_CHANNEL_IDS=0"),
        (hami(env={"GDS_ENABLED": "true"}), "lost gdsEnabled: set NVIDIA_GDS=enabled"),
        (hami(version="v2.8.3"), "lost the metrics' names"),
        (hami()._replace(webhooks=[]), "lost HAMi's webhook"),
        (hami()._replace(plugins=[]), "lost HAMi's device plugin"),
        (hami()._replace(plugins=hami().plugins * 2), "lost DaemonSet old-plugin"),
        (
            hami(env={"NVIDIA_DRIVER_ROOT": "$(ROOT)"}),
            "lost plugin's NVIDIA_DRIVER_ROOT=$(ROOT): its",
        ),
        (with_sidecar(), "lost container proxy"),
        (
            hami(nodeconfig=[{"name": "a", "devicesplitcount": "4"}]),
            "lost the plugin's config.json",
        ),
        (
            hami(nodeconfig=[{"name": "a", "filterdevices": {"index": 1}}]),
            "lost the plugin's config",
        ),
        (hami(nodeconfig=["a"]), "lost the plugin's config.json"),
        (
            hami(nodes=[node_body("n", [Card("c", 0, "A", 1, slots=20)])]),
            "do n: the slots or cores",
        ),
    ],
)
def test_what_cannot_be_carried_over_is_named(found, note):
    (only,) = notes(found)
    assert only.startswith(note)


def test_vendors_and_nodes_that_change_nothing_get_no_note():
    nodes = [offering("rdma.test/nic"), node_body("a", [Card("c", 0, "A", 1, slots=4)])]
    found = hami(sections=ILUVATAR, nodes=nodes, nodeconfig=[{"name": "a", "devicesplitcount": 4}])
    assert notes(found) == []


def test_a_missing_file_is_not_taken_for_the_defaults():
    with pytest.raises(FormatError, match=r"reads /device-config\.yaml, which is in no ConfigMap"):
        values(hami()._replace(config_maps={}))


def test_someone_s_text_stays_in_its_comment():
    found = hami(env={"NOTE": "x\nruntimeClass: other\u2028registry: other"})
    outcome = carry_over(found, OurPrograms())
    assert yaml.safe_load("\n".join(lines(outcome, found.scheduler))) == outcome.values


async def test_changed_names_and_sections_reach_both_programs(tmp_path):
    sections = ILUVATAR | {"amd": {"resourceCountName": "amd.com/gpu"}}
    nodes = [offering("iluvatar.ai/vgpu"), offering("amd.com/gpu")]
    found = hami({"resourceCountName": "x.test/vgpu"}, sections=sections, nodes=nodes)
    assert notes(found) == []
    assert "amd" not in values(found)["operator"]["settings"]
    for each in await helm.render(values(found) | {"agent": {"enabled": True}}):
        for name, text in each.get("data", {}).items():
            (tmp_path / name).write_text(text)
    operator = OperatorSettings.load(tmp_path / "settings.yaml", {})
    agent = AgentSettings.load(tmp_path / "agent.yaml", {"node_name": "a"})
    assert operator.vendors.default.count == agent.vendors.default.count == "x.test/vgpu"
    assert "iluvatar.ai/vgpu" in operator.vendors.resources


def test_a_node_in_mig_mode_stays_in_it():
    found = hami(nodeconfig=[{"name": "a", "operatingmode": "mig"}])
    assert (agent_on("a", found).mode, agent_on("b", found).mode) == ("mig", "")
    (note,) = notes(found)
    assert note.endswith("kubectl label node a hami.io/mig=true")


def test_an_older_enflame_is_named_where_a_node_has_it():
    sections = {"enflame": {"resourceNameVGCU": "enflame.com/vgcu"}}
    assert notes(hami(sections=sections)) == []
    lost, blocks = notes(hami(sections=sections, nodes=[offering("enflame.com/vgcu")]))
    assert lost.startswith("lost enflame.resourceNameVGCU")
    assert blocks.startswith("blocks the nodes' enflame.com/vgcu")


def test_a_pasted_file_starts_the_operator_and_names_the_agent_s_part(tmp_path, caplog):
    nvidia = {"deviceMemoryScaling": 2, "deviceCoreScaling": 1, "defaultMemory": 5}
    document = {"nvidia": nvidia, "newcomer": {"resourceCountName": "x.test/gpu"}}
    (tmp_path / "settings.yaml").write_text(yaml.safe_dump(document))
    assert OperatorSettings.load(tmp_path / "settings.yaml", {}).default_memory == 5
    assert caplog.messages == [
        "These HAMi settings are not honoured: newcomer",
        "These take effect only in the agent's settings: memory_scaling: 2",
    ]


async def test_the_command_reads_a_hami_that_runs(lab, hami):
    hami.flags = hami.flags[:1]
    assert "HAMi is not in this cluster" in (await hami("from-hami", status=2)).stderr
    async with hamis.installed(lab, elaborate()._replace(monitors=[])):
        result = await hami("from-hami")
    assert yaml.safe_load(result.stdout) == values(elaborate()._replace(monitors=[]))
    assert f"# - Secret mirror: copy it from {lab.namespace} to" in result.stdout

    async with hamis.installed(lab, hamis.hami(plugin=["--mig-strategy=mixed"])):
        result = await hami("from-hami", status=1)
    assert "migStrategy: mixed" in result.stderr
