import pytest

from hami_operator.agent.drivers import Gpu
from hami_operator.agent.health import Inventory, observe
from hami_operator.agent.inventory import annotation_changes, offered
from hami_operator.agent.settings import AgentSettings, Sharing
from hami_operator.formats import FormatError, names
from hami_operator.formats.nodes import read_node
from hami_operator.model.cards import Card
from hami_operator.model.refusals import Reason
from hami_operator.vendors.nvidia import NVIDIA
from tests.agent.values import MIB, A, B

T4 = Gpu(A, 0, "Tesla T4", 15360 * MIB, numa=1)
A10 = Gpu(B, 1, "NVIDIA A10", 23028 * MIB)


def cards(*gpus, held=0, **settings):
    sharing = Sharing(**settings)
    return offered(observe(Inventory(), gpus, sharing, 0), sharing, {A: held})


def test_cards_are_split_and_scaled():
    assert cards(A10, T4, split_count=4, memory_scaling=1.5, core_scaling=1.15) == (
        Card(A, 0, "NVIDIA-Tesla T4", 23040, 115, 4, 1, "hami-core"),
        Card(B, 1, "NVIDIA A10", 34542, 115, 4, 0, "hami-core"),
    )


@pytest.mark.parametrize("excluded", ["0", 0, [0], A, f" {A.upper()}, 7", f'["{A}"]'])
def test_cards_are_excluded_by_index_or_uuid(excluded):
    assert [card.uuid for card in cards(T4, A10, excluded_cards=excluded)] == [B]


def test_a_card_without_a_total_needs_the_setting():
    assert cards(T4._replace(total=None)) == ()
    assert cards(T4._replace(total=None), unified_memory=8000)[0].memory == 8000


@pytest.mark.parametrize(
    ("held", "settings", "memory"),
    [
        (0, {}, 14959),
        (15000, {}, 15000),
        (15360, {}, 15360),
        (20000, {}, 15360),
        (0, {"memory_scaling": 2}, 29918),
        (0, {"offer_reserved_memory": True}, 15360),
    ],
)
def test_the_drivers_reserve_is_offered_only_as_far_as_pods_hold_it(held, settings, memory):
    [card] = cards(T4._replace(reserved=400 * MIB + 1), held=held, **settings)
    assert card.memory == memory


def test_the_operator_reads_back_what_the_agent_registers():
    def node(annotations):
        metadata = {"name": "n1", "annotations": annotations}
        return read_node({"metadata": metadata, "status": {"allocatable": {NVIDIA.count: "20"}}})

    both, links = cards(T4, A10._replace(partitioned=True)), {(A, B): 1220, (A, "GPU-left-out"): 10}
    written = annotation_changes({}, both, links, paused="")
    found = node(written)
    assert (found.cards, found.lock_free, found.problem) == (both, True, None)
    assert dict(found.links) == {(A, B): 1220, (B, A): 1220}
    assert annotation_changes(written, both, links, paused="") == {}
    paused = written | annotation_changes(written, both, links, paused="true")
    assert node(paused).problem.reason is Reason.PLUGIN_DOWN
    hamis = f'[{{"id":"{A}","count":10,"devmem":100,"devcore":100,"health":true}}]'
    assert node(paused | {NVIDIA.register: hamis}).problem is None
    taken_over = annotation_changes({NVIDIA.register: hamis, names.LOCK: "x"}, both, {}, "")
    assert taken_over[names.LOCK] is None


def load(tmp_path, text, **flags):
    (tmp_path / "agent.yaml").write_text(text)
    return AgentSettings.load(tmp_path / "agent.yaml", {"node_name": "n1"} | flags)


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ("pool=a", True),
        ("'pool == a, size != 9'", True),
        ("'pool in (b, a),size'", True),
        ("pool notin (a)", False),
        ("'!pool'", False),
        ("{pool: a, size: 8}", True),
        ("{matchLabels: {pool: b}}", False),
        ("{matchExpressions: [{key: zone, operator: DoesNotExist}]}", True),
        ("{matchExpressions: [{key: pool, operator: NotIn, values: [a]}]}", False),
    ],
)
def test_settings_are_chosen_by_selector(tmp_path, selector, matches):
    settings = load(tmp_path, f"nodes:\n- selector: {selector}\n  split-count: 3")
    assert settings.on_node({"pool": "a", "size": "8"}).split_count == (3 if matches else 10)


def test_hamis_settings_apply_and_a_name_beats_a_selector(tmp_path):
    text = """
    nvidia: {deviceSplitCount: 5, deviceCoreScaling: 2, libCudaLogLevel: "1"}
    nodeconfig:
    - {name: n1, devicememoryscaling: 1.5, devicecorescaling: 0, filterdevices: {index: [3]}}
    - {name: n2, devicesplitcount: 99}
    nodes:
    - {selector: pool, memory_scaling: 3, numa_hints: true}
    """
    settings = load(tmp_path, text).on_node({"pool": "a"})
    assert (settings.split_count, settings.core_scaling, settings.memory_scaling) == (5, 2, 1.5)
    assert (settings.excluded_cards, settings.library_log_level) == (("3",), 1)
    assert settings.numa_hints


def test_lists_may_come_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("HAMI_IGNORED_XIDS", "13, 94")
    assert load(tmp_path, "").ignored_xids == (13, 94)


def test_values_may_be_typed_loosely(tmp_path):
    settings = load(tmp_path, "delivery: ' CDI'\nignored_xids: All\ndriver_root: ''")
    assert (settings.delivery, settings.ignored_xids) == ("cdi", ("all",))
    assert settings.driver_root is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("split_count: 0", "split_count is '0'"),
        ("memory_scaling: .nan", "memory_scaling"),
        ("excluded_cards: A10", "not an index"),
        ("nodes: [{split_count: 2}]", "needs a name or a selector"),
        ("nodes: [{name: n1, splitcount: 2}]", "did you mean split_count"),
        ("nodes: [{selector: 'a b'}]", "is not like"),
        ("nodes: [{selector: {gpu: true}}]", "put quotes"),
        ("nodes: [{selector: 7}]", "not a label selector"),
        ("ignored_xids: 13 or 31", "'or' is not a number or all"),
        ("delivery: envvar", "'variable', 'mounts'"),
        ("nodes: n1", "list of mappings"),
    ],
)
def test_bad_settings_name_their_cause(tmp_path, text, message):
    with pytest.raises(FormatError, match=message):
        load(tmp_path, text)


def test_the_nodes_name_comes_from_the_variable_that_the_manifests_set(monkeypatch):
    monkeypatch.setenv("NODE_NAME", "gpu-7")
    assert AgentSettings.load(None, {}).node_name == "gpu-7"
    monkeypatch.delenv("NODE_NAME")
    with pytest.raises(FormatError, match="node_name is missing"):
        AgentSettings.load(None, {})
