"""Admission of the pods that ask for other vendors' cards."""

import copy

import pytest
from immutables import Map

from hami_operator.admission.mutation import admit, check_quotas
from hami_operator.formats import FormatError, names
from hami_operator.formats.nodes import read_node
from hami_operator.formats.pods import read_pod
from hami_operator.formats.publication import PublicSettings
from hami_operator.formats.quotas import read_limit_range, read_quotas
from hami_operator.model.books import Snapshot
from hami_operator.settings import OperatorSettings
from hami_operator.vendors import SHIPPED
from tests.admission.test_authorship import fill, sent
from tests.vendors.cases import CASES, case_pod, node_body

SETTINGS = PublicSettings(runtime_class="nvidia", core_policy="force", hide_unrequested_gpus=True)


def books_of(name):
    return Snapshot().with_node(read_node(node_body(CASES[name])))


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("NVIDIA")])
def test_a_pod_is_stored_as_hami_stores_it(name):
    books = books_of(name)
    for given in CASES[name]["pods"]:
        body, expected = case_pod(given), given["expected"]
        if expected["result"] == "refused":
            with pytest.raises(FormatError):
                admit(body, SETTINGS, books)
            continue
        wanted, changes = copy.deepcopy(body), expected.get("admission", {})
        wanted["spec"]["schedulerName"] = names.SCHEDULER
        if added := changes.get("annotations"):
            wanted["metadata"]["annotations"] = wanted["metadata"].get("annotations", {}) | added
        for container in wanted["spec"]["containers"]:
            for part, entries in changes.get(container["name"], {}).items():
                if part == "env":
                    container["env"] = [{"name": k, "value": v} for k, v in entries.items()]
                else:
                    container["resources"].setdefault(part, {}).update(entries)
        stored = admit(body, SETTINGS, books).pod
        assert stored == wanted, given["name"]
        again = admit(stored, SETTINGS, books)
        assert again.pod == stored
        assert not any("became" in each for each in again.warnings)


HYGON = {"hygon.com/dcunum": "1", "hygon.com/dcumem": "2000"}
AMD = {"amd.com/gpu": "1"}
MLU = {"cambricon.com/mlu.smlu.vmemory": "20", "cambricon.com/mlu.smlu.vcore": "30"}
OURS = next(name for name in CASES if name.startswith("AMD"))


def asking(*limits, annotations=None, **spec):
    pod = case_pod({"name": "a", "containers": limits, "annotations": annotations or {}})
    pod["spec"] |= spec
    return pod


def limits_of(pod):
    return [each["resources"]["limits"] for each in pod["spec"]["containers"]]


def test_a_whole_card_is_routed_only_where_a_node_of_ours_could_serve_it():
    odd = {"predicate-time": "1", **{f"hami.io/note-{n}": "" for n in range(99)}}
    for pod in (
        asking(AMD, annotations=odd),
        asking(AMD, nodeName="n2"),
        asking({"huawei.com/Ascend910C": "3"}),
    ):
        assert admit(pod, SETTINGS) == (pod, [])
    assert (
        admit(asking(AMD), SETTINGS, books_of(OURS)).pod["spec"]["schedulerName"] == names.SCHEDULER
    )
    elsewhere = asking(AMD, nodeSelector={"pool": "stock"})
    assert admit(elsewhere, SETTINGS, books_of(OURS)) == (elsewhere, [])


def test_another_schedulers_pod_is_untouched():
    pod = asking(HYGON | AMD, annotations={"predicate-time": "1"}, schedulerName="volcano")
    assert admit(pod, SETTINGS, books_of(OURS)) == (pod, [])


@pytest.mark.parametrize(
    ("limits", "annotations", "words"),
    [
        (
            HYGON,
            {"nvidia.com/use-gputype": "A10"},
            "use-gputype' does nothing for a pod with hygon",
        ),
        ({"nvidia.com/gpu": "1"}, {"hygon.com/use-dcutype": "K"}, "for a pod with nvidia.com/gpu"),
        (MLU, {"cambricon.com/use-mlutype": "370"}, "mlutype' does nothing"),
        ({"cambricon.com/vmlu": "1"}, {}, "add cambricon.com/mlu.smlu.vmemory"),
        (AMD, {names.ASK_MEMORY: "8Gi"}, "annotations ask for NVIDIA's cards"),
        (HYGON | {"hygon.com/dcunum": "0"}, {}, "its hygon.com/dcumem was set to 0"),
        (HYGON | {"hygon.com/dcunum": "2"}, {}, "plugin will apply no limit"),
        ({"hygon.com/dcucores": "30"}, {}, "plugin will apply no limit"),
        ({"mthreads.com/sgpu-memory": "4", "mthreads.com/sgpu-core": "50"}, {}, "counts as 16"),
        (MLU | {"cambricon.com/mlu.smlu.vmemory": "5Gi"}, {}, "5Gi became 20 (5120 MiB)"),
        ({"huawei.com/Ascend310P-memory": "4000"}, {}, "4000 became 6144"),
        ({"nvidia.com/gpu": "1"}, {"nvidia.com/vgpu-mode": "mig"}, "has no card in MIG mode"),
        ({"nvidia.com/gpu": "1"}, {"nvidia.com/mig-profile-preference": "1g"}, "is not honoured"),
    ],
)
def test_what_has_no_effect_as_written_is_told(limits, annotations, words):
    [warning] = admit(asking(limits, annotations=annotations), SETTINGS).warnings
    assert words in warning


@pytest.mark.parametrize(
    ("pod", "words"),
    [
        (asking(HYGON, {"nvidia.com/gpu": "1"}), "use separate pods"),
        (asking(HYGON, annotations={names.ASK_MEMORY: "8Gi"}), "write only hygon.com/dcunum"),
        (asking(HYGON, annotations={"hygon.com/use-dcutype": "a;b"}), "with commas between"),
        (asking(HYGON, annotations={"hygon.com/use-gpuuuid": "a," * 257}), "the limit is 256"),
        (asking(*[HYGON] * 33), "33 containers with GPUs"),
        (asking(HYGON, nodeName="n1"), "skips the scheduler"),
        (asking({"cambricon.com/mlu.smlu.vmemory": "5120"}), "in units of 256 MiB"),
        (asking({"mthreads.com/vgpu": "21"}), "vgpu is 21; no node has that many"),
    ],
)
def test_nonsense_is_refused(pod, words):
    with pytest.raises(FormatError, match=words):
        admit(pod, SETTINGS)


@pytest.mark.parametrize("restart", [{}, {"restartPolicy": "Always"}])
@pytest.mark.parametrize("limits", [MLU, {"enflame.com/drs-gcu": "1"}])
def test_an_init_container_is_refused_where_the_plugin_would_not_see_it(limits, restart):
    setup = {"name": "setup", "resources": {"limits": limits}} | restart
    with pytest.raises(FormatError, match=r"container setup: .* serves no init container"):
        admit(asking({}, initContainers=[setup]), SETTINGS)
    admit(asking(limits, initContainers=[setup | {"resources": {}}]), SETTINGS)


@pytest.mark.parametrize(
    ("limits", "name"),
    [
        ({"huawei.com/Ascend310P-memory": "6144"}, "ASCEND_VISIBLE_DEVICES"),
        ({"huawei.com/Ascend310P-memory": "6144"}, "ASCEND_VNPU_SPECS"),
        ({"amd.com/gpumem": "4096"}, "HIP_DEVICE_MEMORY_LIMIT"),
        ({"enflame.com/drs-gcu": "1"}, "ENFLAME_VISIBLE_DEVICES"),
        (MLU, "VIRTUAL_DEVICES"),
    ],
)
def test_a_variable_that_would_override_the_plugins_is_removed(limits, name):
    pod, own = asking(limits), {"name": "MODEL", "value": "small"}
    pod["spec"]["containers"][0]["env"] = [{"name": name, "value": "0"}, own]
    stored, [warning] = admit(pod, SETTINGS)
    assert stored["spec"]["containers"][0]["env"] == [own]
    assert f"{name} was removed" in warning


@pytest.mark.parametrize(
    ("limits", "key"),
    [
        ({"amd.com/gpumem": "4096"}, "hami.io/amd-cu-allocated"),
        (MLU, "CAMBRICON_DSMLU_PROFILE_INSTANCE"),
    ],
)
def test_a_copy_loses_what_the_plugin_recorded_on_the_original(limits, key):
    assert not admit(asking(limits, annotations={key: "1"}), SETTINGS).pod["metadata"][
        "annotations"
    ]


def test_a_huge_pod_is_refused_before_it_is_compared_with_the_nodes():
    with pytest.raises(FormatError, match="257 containers"):
        admit(asking(*[AMD] * 257), SETTINGS)
    pod = asking(AMD, nodeSelector={f"label-{n}": "" for n in range(1025)})
    assert admit(pod, SETTINGS) == (pod, [])
    with pytest.raises(FormatError, match="1025 selector requirements"):
        admit(pod, SETTINGS, books_of(OURS))


def test_a_static_mig_pod_is_untouched():
    pod = asking({"nvidia.com/mig-1g.5gb": "1"})
    assert admit(pod, SETTINGS) == (pod, [])


def test_a_quota_is_checked_in_the_vendors_names():
    hard = {"limits.hygon.com/dcumem": "1000", "limits.nvidia.com/gpumem": "0"}
    body = {"metadata": {"namespace": "default", "name": "q"}, "spec": {"hard": hard}}
    books = Snapshot().with_quotas("default", "q", read_quotas(body, SETTINGS.defaults))
    check_quotas(admit(asking(HYGON | {"hygon.com/dcumem": "9"}), SETTINGS).pod, books, SETTINGS)
    with pytest.raises(FormatError, match=r"2000 MiB of hygon\.com/dcumem, and ResourceQuota q"):
        check_quotas(admit(asking(HYGON), SETTINGS).pod, books, SETTINGS)


def test_a_configured_chip_gets_its_units_class_and_variable():
    chip = {"commonWord": "Ascend310P", "memoryFactor": 4, "runtimeClassName": "ascend"}
    settings = OperatorSettings.of({"vnpus": [chip | {"overwriteEnv": True}]}, {}).public
    pod = admit(asking({"huawei.com/Ascend310P-memory": "4000"}, {}), settings).pod
    assert limits_of(pod)[0] == {
        "huawei.com/Ascend310P": "1",
        "huawei.com/Ascend310P-memory": "5381",
    }
    assert pod["spec"]["runtimeClassName"] == "ascend"
    variables = [each.get("env") for each in pod["spec"]["containers"]]
    assert variables == [None, [{"name": "ASCEND_VISIBLE_DEVICES", "value": ""}]]
    assert admit(pod, settings) == (pod, [])


def test_the_older_iluvatar_plugin_serves_only_a_first_container():
    settings, share = OperatorSettings.of({"iluvatar": {}}, {}).public, {"iluvatar.ai/vgpu": "1"}
    assert admit(asking(share, {}), settings).pod["spec"]["schedulerName"] == names.SCHEDULER
    with pytest.raises(FormatError, match="only in the first container"):
        admit(asking({}, share), settings)


def test_a_running_pod_stays_counted_after_its_resources_are_renamed():
    renamed = {"resourceCountName": "x.test/count", "resourceMemoryName": "x.test/memory"}
    written = {"hami.io/dcu-devices-allocated": "DCU-0,DCU,2000,60:;"}
    body = asking(HYGON, annotations=written, nodeName="n1")
    pod = read_pod(body, OperatorSettings.of({"hygon": renamed}, {}).defaults)
    assert [share[:3] for grant in pod.allocation for share in grant.shares] == [
        ("DCU-0", 2000, 60)
    ]


def under_limit_range(defaults, *limits):
    """The containers' limits that are not 0, once the API server has called us twice."""
    entry = {"default": defaults, "defaultRequest": defaults}
    ranged = read_limit_range({"spec": {"limits": [entry]}}, SHIPPED)
    books = Snapshot(limit_ranges=Map(team=Map(one=ranged)))
    pod = sent(*asking(*limits)["spec"]["containers"])
    for _ in range(2):
        fill(pod, entry)
        pod = admit(pod, PublicSettings(), books).pod
    return [{name: n for name, n in each.items() if n != "0"} for each in limits_of(pod)]


def test_a_limit_range_gives_defaults_only_to_containers_that_ask_for_that_vendor():
    nvidia = {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "500"}
    assert under_limit_range(nvidia, HYGON, {}) == [HYGON, {}]
    assert under_limit_range(nvidia, AMD) == [AMD]
    assert under_limit_range(HYGON, nvidia, {}) == [nvidia, {}]
    assert under_limit_range(HYGON | nvidia, {"hygon.com/dcunum": "1"}, {}) == [HYGON, {}]
    assert under_limit_range(HYGON, {}) == [{}]
    assert under_limit_range(AMD, AMD, {}) == under_limit_range(AMD, {}, {}) == [AMD, AMD]


@pytest.mark.parametrize(
    "limits",
    [AMD | {"amd.com/gpucores": "100"}, {"huawei.com/Ascend910B3-memory": "65536"}],
)
def test_a_whole_card_with_amounts_is_routed_as_no_stock_plugin_offers_those(limits):
    assert admit(asking(limits), SETTINGS).pod["spec"]["schedulerName"] == names.SCHEDULER


def test_cambricons_plugin_gets_both_amounts():
    body = case_pod({"name": "p", "containers": [{"cambricon.com/vmlu": "1"}]})
    admitted = admit(body, SETTINGS, books_of("Cambricon: units of 256 MiB"))
    limits = admitted.pod["spec"]["containers"][0]["resources"]["limits"]
    assert ([limits[name] for name in SHIPPED["MLU"].resources], admitted.warnings) == (
        ["1", "96", "100"],
        [],
    )
