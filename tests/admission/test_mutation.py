import pytest

from hami_operator.admission.mutation import admit
from hami_operator.formats import FormatError, names
from hami_operator.formats.choices import read_selector
from hami_operator.formats.pods import read_request
from hami_operator.formats.publication import PublicSettings
from hami_operator.model.books import Snapshot
from hami_operator.settings import OperatorSettings
from hami_operator.vendors.nvidia import CORE_POLICY_ENV, NVIDIA, PRIORITY_ENV, VISIBLE_DEVICES_ENV
from tests.bodies import container, pod_body
from tests.values import node


def admitted(body, **settings):
    settings = OperatorSettings(**settings)
    pod = admit(body, settings.public).pod
    assert admit(pod, settings.public) == (pod, []), "a second pass must change nothing"
    return pod


def asks(body, **settings):
    request = read_request(admitted(body, **settings), OperatorSettings(**settings).defaults)
    return [(a.container.name, a.cards, a.memory or f"{a.percent}%", a.cores) for a in request.asks]


def annotated(*containers, limits=None, **values):
    annotations = {
        f"hami.io/gpu-{key}".removesuffix("-count"): text for key, text in values.items()
    }
    return pod_body("a", *containers, annotations=annotations, **(limits or {}))


@pytest.mark.parametrize(
    ("limits", "ask"),
    [
        ({"gpu": 1}, (1, "100%", 100)),
        ({"gpu": 2, "mem": "3k"}, (2, 3000, 0)),
        ({"mem": 3000}, (1, 3000, 0)),
        ({"gpu": 1, "cores": 30}, (1, "100%", 30)),
        ({"gpu": 1, "pct": 50}, (1, "50%", 0)),
        ({"gpu": 1, "pct": 100}, (1, "100%", 100)),
        ({"gpu": 1, "mem": 0}, (1, "100%", 0)),
        ({"gpu": 1, "pct": 0}, (1, "100%", 0)),
        ({"mem": 10, "pct": 50, "cores": 150}, (1, 10, 100)),
        ({"mem": "16Gi"}, (1, 16384, 0)),
        ({"mem": "1M"}, (1, 1, 0)),
        ({"mem": "107374182400m"}, (1, 103, 0)),
    ],
)
def test_limits_mean_what_they_do_in_hami(limits, ask):
    assert asks(pod_body(**limits)) == [("main", *ask)]


@pytest.mark.parametrize(
    ("text", "memory"),
    [
        *(
            (text, 8192)
            for text in ("8Gi", "8GiB", "8 Gi", "8gi", " 8Gi\n", "8192", "8192Mi", "8\xa0GiB")
        ),
        *((text, 7630) for text in ("8G", "8GB", "8 gb", "8000M", "8000000000")),
        ("1.5Gi", 1536),
        (".5Gi", 512),
        ("3k", 3000),
        ("50%", "50%"),
        (" 50 % ", "50%"),
    ],
)
def test_memory_as_people_type_it(text, memory):
    assert asks(annotated(memory=text)) == [("main", 1, memory, 0)]


def test_the_other_annotations():
    assert asks(annotated(count="2")) == [("main", 2, "100%", 100)]
    assert (
        asks(annotated(cores=" 30 %")) == asks(annotated(cores="30")) == [("main", 1, "100%", 30)]
    )
    assert asks(annotated(count="0", memory="1Gi")) == []
    assert asks(annotated(memory="1Gi", limits={"gpu": 2, "mem": 1024})) == [("main", 2, 1024, 0)]


def test_which_containers_the_annotations_are_for():
    members = (container("a"), container("b"), container("c"))
    body = annotated(*members, memory="1")
    assert [ask[0] for ask in asks(body)] == ["a"]
    body["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"] = "b"
    assert [ask[0] for ask in asks(body)] == ["b"]
    assert [ask[0] for ask in asks(annotated(*members, memory="1", container=" c, a "))] == [
        "a",
        "c",
    ]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        *(
            (annotated(memory=t), "such as 8Gi")
            for t in ("", "lots", "1,5Gi", "-1", "1.5", "9Ti", "8Ki1")
        ),
        *(
            (annotated(**{k: t}), "no card or all")
            for k, t in (("memory", "0"), ("cores", "0%"), ("container", ""))
        ),
        (annotated(memory="8.000"), "such as 8Gi"),
        (pod_body(annotations={"hami.io/gpumem": "1"}), "did you mean hami.io/gpu-memory?"),
        (annotated(container("web"), container("model", gpu=1), memory="4Gi"), "model has the GPU"),
        (annotated(memory="101%"), "0 to 100%"),
        (annotated(cores="0.3"), "hami.io/gpu-cores is '0.3'"),
        (annotated(count="0.5"), "for part of a card use hami.io/gpu-memory"),
        (annotated(container="mian"), "did you mean main?"),
        (annotated(core="30"), "did you mean hami.io/gpu-cores?"),
        (annotated(memory="8Gi", limits={"mem": 4000}), "gpumem: 4000 disagrees"),
        (annotated(memory="8Gi", limits={"pct": 50}), "percentage: 50 disagrees"),
        (annotated(memory="50%", limits={"mem": 10}), "gpumem: 10 disagrees"),
        (
            annotated(memory="1Gi", limits={"gpu": 0}),
            "gpu: 0 disagrees with the annotation hami.io/gpu-memory",
        ),
        (annotated(count="2", limits={"gpu": 1}), "disagrees with the annotation hami.io/gpu;"),
        (pod_body(mem="500m"), "write a whole number"),
        (pod_body(mem="9Ti"), "no card is that large"),
        (pod_body(mem=1, annotations={names.NODE_POLICY: "sprad"}), "did you mean spread?"),
        (pod_body(mem=1, annotations={names.WEIGHTS: "slot=0,core=0,memory=0"}), "slot=1,core=1"),
        (pod_body(mem=1, annotations={NVIDIA.use_modes: "hami"}), "did you mean hami-core?"),
        (pod_body(mem=1, annotations={names.PREEMPTIBLE: "flase"}), "did you mean false?"),
        (pod_body(annotations={names.GROUP_MINIMUM: "0"}), "from 1 up"),
        (pod_body(annotations={names.GROUP_MINIMUM: "2"}), names.GROUP_LABEL),
        (
            pod_body(annotations={names.ASK_COUNT: "1"}, spec={"schedulerName": "x"}),
            "schedulerName is 'x'",
        ),
    ],
)
def test_a_refusal_names_the_fix(body, words):
    with pytest.raises(FormatError) as refusal:
        admit(body, PublicSettings())
    assert words in str(refusal.value)


@pytest.mark.parametrize("limits", [{"gpu": 1}, {"gpu": 8}, {"gpu": 2, "pct": 100}])
def test_a_request_for_whole_cards_keeps_its_limits(limits):
    body = pod_body(**limits)
    assert admitted(body)["spec"]["containers"] == body["spec"]["containers"]


@pytest.mark.parametrize(
    "limits", [{"gpu": 0, "mem": 1000}, {"gpu": 0, "cores": 30, "priority": 1}, {"priority": 1}]
)
def test_amounts_without_a_card_do_not_hold_the_pod_up(limits):
    pod, (warning,) = admit(pod_body(**limits), PublicSettings())
    assert set(pod["spec"]["containers"][0]["resources"]["limits"].values()) == {"0"}
    assert "schedulerName" not in admitted(pod)["spec"]
    assert "asks for no card" in warning


def test_amounts_of_0_without_a_count_ask_for_one_card():
    assert asks(pod_body(mem=0, cores=0)) == asks(pod_body(gpu=1, cores=0)) != []


def test_uuids_as_people_paste_them():
    uuid = "GPU-0a1b2c3d-0000-4000-8000-00000000abcd"
    typed = f"{uuid.lower()} {uuid.upper()},{uuid[4:]}\nother-0"
    assert read_selector({NVIDIA.ban_uuids: typed}).banned_uuids == (uuid, uuid, uuid, "other-0")
    body = pod_body(mem=1, annotations={NVIDIA.ban_uuids: "0"})
    (warning,) = admit(body, PublicSettings(), Snapshot.of([node("n1")])).warnings
    assert "no card has the UUID '0'" in warning


def with_env(limits, annotations=None, **variables):
    body = pod_body(annotations=annotations, **limits)
    body["spec"]["containers"][0]["env"] = [{"name": n, "value": v} for n, v in variables.items()]
    return body


@pytest.mark.parametrize(
    ("name", "value", "stays"),
    [
        (VISIBLE_DEVICES_ENV, "all", False),
        (VISIBLE_DEVICES_ENV, "none", False),
        ("CUDA_DEVICE_MEMORY_LIMIT_0", "80g", False),
        ("CUDA_DEVICE_SM_LIMIT", "100", False),
        ("CUDA_DEVICE_SM_LIMIT_1", "0", False),
        ("CUDA_DEVICE_MEMORY_SHARED_CACHE", "/tmp/mine", False),
        ("CUDA_DEVICE_ORDER", "FASTEST_FIRST", False),
        (CORE_POLICY_ENV, "disable", False),
        ("CUDA_DEVICE_ORDER", "PCI_BUS_ID", True),
        (CORE_POLICY_ENV, "force", True),
        ("CUDA_VISIBLE_DEVICES", "0", True),
        ("CUDA_DISABLE_CONTROL", "false", True),
    ],
)
def test_a_variable_that_overrides_the_share_is_removed(name, value, stays):
    body = with_env({"mem": 4096}, OTHER="x", **{name: value})
    left = [each["name"] for each in admitted(body)["spec"]["containers"][0]["env"]]
    assert left == ["OTHER", name][: 1 + stays]
    assert [name in each for each in admit(body, PublicSettings()).warnings] == [True][stays:]


def test_only_a_container_with_its_cards_to_itself_may_run_unlimited():
    unlimited = {"CUDA_DISABLE_CONTROL": "True"}
    assert asks(with_env({"gpu": 2}, **unlimited))
    assert asks(with_env({"mem": 4096}, {names.CARD_POLICY: "mutex"}, **unlimited))
    with pytest.raises(FormatError, match="lifts its limits"):
        admitted(with_env({"mem": 4096}, **unlimited))


@pytest.mark.parametrize(
    "where",
    [
        *("/etc/ld.so.preload", "/usr/local/vgpu/", "/var/run/nvidia-container-devices/all"),
        *("//etc/ld.so.preload", "usr/local/lib/../vgpu"),
    ],
)
def test_a_mount_that_overrides_the_share_is_refused(where):
    body = pod_body(mem=4096)
    body["spec"]["containers"][0]["volumeMounts"] = [{"name": "v", "mountPath": where}]
    with pytest.raises(FormatError, match="mount it elsewhere"):
        admitted(body)


@pytest.mark.parametrize(
    ("place", "key", "value", "words"),
    [
        ("annotations", NVIDIA.memory, "3000", "write the annotation hami.io/gpu-memory"),
        ("annotations", "nvidia.com/gpu-cores", "30", "write the annotation hami.io/gpu-cores"),
        ("annotations", NVIDIA.count, "2", "write the annotation hami.io/gpu,"),
        ("annotations", NVIDIA.priority, "1", "among the container's limits"),
        ("annotations", "nvidia.com/nouse-gpu-type", "T4", f"did you mean {NVIDIA.ban_models}?"),
        ("annotations", "hami.io/use-gputypes", "T4", f"did you mean {NVIDIA.use_models}?"),
        ("annotations", NVIDIA.ban_models, '["T4"]', "with commas between"),
        ("annotations", NVIDIA.ban_models, "T4; A10", "with commas between"),
        ("annotations", "cdi.k8s.io/mine", "nvidia.com/gpu=all", "beside its share"),
        ("annotations", "nvidia.com/gpu-type", "T4", f"did you mean {NVIDIA.use_models}?"),
        ("annotations", "hami.io/preemptable", "false", f"did you mean {names.PREEMPTIBLE}?"),
        ("labels", names.PREEMPTIBLE, "false", "does nothing as a label"),
        ("limits", "nvidia.com/GPU", "1", "write the limit nvidia.com/gpu"),
        ("labels", names.ASK_MEMORY, "8Gi", "write the annotation hami.io/gpu-memory"),
        ("labels", NVIDIA.use_models, "T4", "does nothing as a label"),
        ("limits", names.ASK_MEMORY, "8Gi", "write the limit nvidia.com/gpumem"),
        ("limits", "nvidia.com/gpucore", "30", "write the limit nvidia.com/gpucores"),
    ],
)
def test_a_name_in_the_wrong_place_is_refused_with_the_right_one(place, key, value, words):
    body = pod_body(gpu=1)
    (body["metadata"] | body["spec"]["containers"][0]["resources"])[place][key] = value
    with pytest.raises(FormatError) as refusal:
        admitted(body)
    assert words in str(refusal.value)


def test_other_peoples_names_and_a_repeated_limit_pass():
    annotations = {NVIDIA.memory: "3000", NVIDIA.count: "true", "nvidia.com/gpu.product": "x"}
    body = pod_body(mem=3000, annotations=annotations, labels={NVIDIA.count: "1"})
    body["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/hostdev"] = "1"
    assert asks(body) == [("main", 1, 3000, 0)]


@pytest.mark.parametrize(
    ("text", "stored", "factor", "memory"),
    [("3000", "3k", 1, 3000), ("16Gi", "16Gi", 1, 16384), ("1500Mi", "1500Mi", 1024, 2048)],
)
def test_a_repeated_limit_passes_however_it_is_rewritten(text, stored, factor, memory):
    body = pod_body(mem=stored, annotations={NVIDIA.memory: text})
    assert asks(body, memory_factor=factor) == [("main", 1, memory, 0)]
    with pytest.raises(FormatError, match="does nothing as an annotation"):
        admitted(pod_body(mem=7, annotations={NVIDIA.memory: text}), memory_factor=factor)


@pytest.mark.parametrize(
    ("entry", "models"),
    [
        ("A10", ["NVIDIA A10", "NVIDIA A10G"]),
        ("=a10", ["NVIDIA A10"]),
        ("A10*", ["NVIDIA A10", "NVIDIA A10G", "NVIDIA A100-SXM4-80GB"]),
        ("A100*80GB", ["NVIDIA A100-SXM4-80GB"]),
        ("A40", ["NVIDIA A40"]),
        ("40", ["NVIDIA A40"]),
        ("NVIDIA-NVIDIA A40", ["NVIDIA A40"]),
        ("NVIDIA-Tesla T4", ["Tesla T4"]),
        ("NVIDIA-RTX-A4000", ["NVIDIA RTX A4000"]),
        ("T4\nA40\n", ["NVIDIA A40", "Tesla T4"]),
    ],
)
def test_which_models_an_entry_names(entry, models):
    cards = ("A10", "A10G", "A100-SXM4-80GB", "A40", "RTX A4000")
    cards = [*(f"NVIDIA {each}" for each in cards), "Tesla T4"]
    wish, ban = (read_selector({key: entry}) for key in (NVIDIA.use_models, NVIDIA.ban_models))
    assert [each for each in cards if wish.accepts_model(each)] == models
    assert [each for each in cards if not ban.accepts_model(each)] == models


def test_a_ban_that_matches_no_card_is_pointed_out():
    books = Snapshot.of([node("n1")])
    model = books.nodes["n1"].node.cards[0].model
    body = pod_body(mem=1, annotations={NVIDIA.ban_models: f"{model}, V1OO"})
    (warning,) = admit(body, PublicSettings(), books).warnings
    assert f"'V1OO' matches none of the cluster's cards, which are {model}" in warning


def test_policy_names_take_any_case():
    annotations = {
        names.NODE_POLICY: " Spread",
        names.CARD_POLICY: "BinPack, NUMA",
        NVIDIA.numa_bind: "TRUE",
    }
    pod = admitted(pod_body(mem=1, annotations=annotations))
    policy = read_request(pod, OperatorSettings().defaults).policy
    assert (policy.node, policy.cards, policy.numa_bind) == ("spread", ("binpack", "numa"), True)


def test_another_schedulers_pod_and_a_plain_pod_are_left_alone():
    for body in (
        pod_body(mem="1Gi", spec={"schedulerName": "volcano"}),
        pod_body(annotations={names.ASK_COUNT: "0"}, spec={"schedulerName": "volcano"}),
        pod_body(gpu=0),
        pod_body(cpu=1),
    ):
        assert admitted(body) == body


def test_the_settings_fill_in_what_a_pod_leaves_out():
    defaults = {"default_memory": 2000, "default_cores": 20, "default_gpus": 2}
    assert asks(pod_body(cores=30), **defaults) == [("main", 2, 2000, 30)]
    assert asks(pod_body(gpu=1, mem=5), **defaults) == [("main", 1, 5, 20)]
    assert asks(annotated(cores="30"), **defaults) == [("main", 1, "100%", 30)]
    assert asks(pod_body(mem=4), memory_factor=1024) == [("main", 1, 4096, 0)]
    assert asks(annotated(memory="1.5Gi"), memory_factor=1024) == [("main", 1, 2048, 0)]


def test_environment_and_runtime_class():
    body = pod_body("a", container(mem=1, priority=0), container("plain"))
    body["spec"]["containers"][0]["env"] = [{"name": PRIORITY_ENV, "value": "9"}]
    spec = admitted(body, core_policy="force", runtime_class="nvidia", hide_unrequested_gpus=True)[
        "spec"
    ]
    assert [[(e["name"], e["value"]) for e in each["env"]] for each in spec["containers"]] == [
        [(PRIORITY_ENV, "0"), (CORE_POLICY_ENV, "force")],
        [(VISIBLE_DEVICES_ENV, "void")],
    ]
    assert (spec["runtimeClassName"], spec["schedulerName"]) == ("nvidia", names.SCHEDULER)


@pytest.mark.parametrize(
    ("nodes", "spec", "profile"),
    [
        (100, {"topologySpreadConstraints": [{}]}, ""),
        (101, {}, ""),
        (101, {"volumes": [{"emptyDir": {}}], "nodeSelector": {"a": "b"}}, ""),
        (101, {"topologySpreadConstraints": [{}]}, "-all-nodes"),
        (101, {"volumes": [{"persistentVolumeClaim": {}}]}, "-all-nodes"),
        (1, {"schedulerName": "hami-scheduler-all-nodes"}, "-all-nodes"),
    ],
)
def test_a_pod_is_sampled_only_where_we_can_forecast_kube_scheduler(nodes, spec, profile):
    books = Snapshot.of(node(f"n{number}") for number in range(nodes))
    pod = admit(pod_body(mem=1, spec=spec), PublicSettings(), books).pod
    assert pod["spec"]["schedulerName"] == names.SCHEDULER + profile
