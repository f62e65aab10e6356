"""Whatever is written in a setting takes effect as it reads, or is refused in one line."""

import pytest

from hami_operator.agent.settings import AgentSettings
from hami_operator.formats import FormatError
from hami_operator.sandbox import settings as sandbox_settings
from hami_operator.settings import OperatorSettings


@pytest.fixture
def load(tmp_path):
    def load(text, kind=OperatorSettings, **flags):
        (tmp_path / "s.yaml").write_text(text)
        named = {"node_name": "gpu-7"} if kind is AgentSettings else {}
        return kind.load(tmp_path / "s.yaml", named | flags)

    return load


def refusal(load, *arguments, **flags):
    with pytest.raises(FormatError) as caught:
        load(*arguments, **flags)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.fixture(params=["file", "variable", "flag"])
def setting(request, load, monkeypatch):
    def setting(name, text):
        if request.param == "variable":
            monkeypatch.setenv(f"HAMI_{name.upper()}", text)
        kind = OperatorSettings if name in OperatorSettings.model_fields else AgentSettings
        flags = {name: text} if request.param == "flag" else {}
        return getattr(load(f"{name}: {text}" * (request.param == "file"), kind, **flags), name)

    return setting


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("default_cores", "30", 30),
        ("default_cores", "+30.0", 30),
        ("default_memory", "4_096", 4096),
        ("default_memory", "4e+03", 4000),
        ("hold_seconds", "0.125", 0.125),
        ("hold_seconds", "1.1250", 1.125),
        ("memory_scaling", "1,5", 1.5),
        ("memory_scaling", "1.125", 1.125),
        ("namespace", "007", "007"),
        ("namespace", "7", "7"),
        ("runtime_class", "no", "no"),
        ("numa_hints", "on", True),
        ("excluded_cards", "0; 10", ("0", "10")),
    ],
)
def test_a_value_means_the_same_wherever_it_is_written(setting, name, text, value):
    assert setting(name, text) == value


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("default_cores", "030", "default_cores is '030': YAML reads a leading zero as octal"),
        ("excluded_cards", "[1, 03]", "leading zero"),
        ("ignored_xids", "013", "leading zero"),
        ("default_memory", "2.000", "write 2000, or else 2"),
        ("default_memory", "16,384", "write 16384"),
        ("audit_seconds", "3.600", "write 3600, or else 3.6"),
        ("hold_seconds", "1.125", "write 1125, or else 1.1250"),
        ("hold_seconds", "2024-13-45", "hold_seconds is '2024-13-45': write a number"),
        ("hold_seconds", "1:30", "write a number"),
        ("hold_seconds", "inf", "write a number"),
        ("default_cores", "0x1e", "write a number"),
        ("default_gpus", "true", "write a number"),
        ("default_memory", "4Gi", "with no unit"),
        ("default_cores", "0.5", "valid integer"),
        ("excluded_cards", "GPU-*", "not an index or GPU-<UUID>"),
    ],
)
def test_an_ambiguous_number_is_refused_wherever_it_is_written(setting, name, text, words):
    assert words in refusal(setting, name, text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("split_count: 2\nsplit_count: 3", "s.yaml, line 2: 'split_count' is given twice"),
        ("split_count: 2\nsplit-count: 3", "split_count is given twice"),
        ("split_count: 2\n---\nsplit_count: 3", "several documents"),
        ("split_count:", "split_count is empty"),
        ("nodes:\n- name: a\n  name: b", "line 3: 'name' is given twice"),
        ("nodes: [{name: a, split_count: 2, Split-Count: 3}]", "nodes: split_count is given twice"),
        ("nodes: [{name: a, split_count: 010}]", "nodes.0.split_count is '010'"),
        ("nvidia: {deviceSplitCont: 2}", "did you mean deviceSplitCount?"),
        ("nvidia: {deviceSplitCount: 010}", "leading zero"),
        ("_env_file: x", "'_env_file' is unknown"),
        ("nodeconfig: [{name: a, devicesplitcont: 2}]", "did you mean devicesplitcount?"),
        ("nodeconfig: [{name: a, Name: b}]", "name is given twice"),
        ("nodeconfig: [{name: a, filterdevices: {uuids: [GPU-a]}}]", "did you mean uuid?"),
        ("nodeconfig: [{devicesplitcount: 2}]", "needs a name"),
        ("nodeconfig: [{name: GPU-7}]", "write gpu-7"),
        ("nodes: [{name: GPU-7}]", "write gpu-7"),
        ("nodes:\n- name: gpu-6, gpu-7", "no node can have that name"),
        ("nodes: [{name: gpu-*}]", "no node can have that name"),
        ("nodes: [{name: ' '}]", "no node can have that name"),
        ("nodes: [{selector: 'pool=a,pool=b'}]", "write pool in (a, b)"),
        ("nodes: [{selector: 'pool,!pool'}]", "no node can meet"),
        ("nodes: [{selector: 'pool in ()'}]", "no node can meet"),
        ("nodes: [{selector: 'pool in (a*)'}]", "no label can have the value 'a*'"),
        ("nodes: [{selector: {pool: 'a, b'}}]", "no label can have the value 'a, b'"),
        ("nodes: [{selector: {Example.com/pool: a}}]", "no label can have the key"),
        ("nodes: [{selector: ' , '}]", "names no label"),
        ("log_level:", "log_level is empty"),
        ("nodes: [{selector: [ab]}]", "not a label selector"),
        ("nodes: [{selector: {matchLabel: {a: b}}}]", "not a label selector"),
        ("nodes: [{selector: {matchExpressions: [{key: a, value: b}]}}]", "did you mean values?"),
        (
            "nodes: [{selector: {matchExpressions: [{key: a, operator: Exists, values: [b]}]}}]",
            "Exists takes no values",
        ),
    ],
)
def test_what_would_be_dropped_or_match_no_node_is_refused(load, text, words):
    assert words in refusal(load, text, AgentSettings)


@pytest.mark.parametrize(
    "text",
    [
        "nodeconfig: [{Name: gpu-7, FilterDevices: {UUID: [GPU-a]}}]",
        "nodes:\n\xa0 - name:\xa0gpu-7\n\xa0 \xa0 excluded_cards: GPU-a",
        "nodes: [{name: 'gpu-7 ', excluded-cards: GPU-a}]",
        "nodes: [{selector: {gpu: on, version: 1.10}, excluded_cards: GPU-a}]",
        "nodes:\n- excluded_cards: GPU-a\n"
        "  selector: {matchExpressions: [{key: gpu, operator: In, values: on}]}",
    ],
)
def test_an_entry_as_people_write_it_applies(load, text):
    settings = load(text, AgentSettings).on_node({"gpu": "on", "version": "1.10"})
    assert settings.excluded_cards == ("GPU-a",)


def test_entries_may_come_from_the_environment(load, monkeypatch):
    monkeypatch.setenv("HAMI_NODES", '[{"name": "gpu-7", "split_count": 3}]')
    assert load("", AgentSettings).on_node({}).split_count == 3
    monkeypatch.setenv("HAMI_NODES", "[{")
    assert "nodes, line" in refusal(load, "", AgentSettings)


@pytest.mark.parametrize("kind", [OperatorSettings, AgentSettings])
def test_the_other_vendors_of_an_older_hami_do_not_stop_the_start(load, kind, caplog):
    load("nvidia: {knownMigGeometries: []}\niluvatar: {resourceCoreName: a/b}\nvnpus: []", kind)
    assert caplog.messages == ["These HAMi settings are not honoured: nvidia.knownMigGeometries"]


def test_a_key_of_hamis_that_has_no_effect_here_is_logged(load, caplog):
    text = "split_count: 4\nnvidia: {deviceSplitCount: 20, defaultCores: 5, defaultGPUNum: 1}"
    assert load(text, AgentSettings).split_count == 4
    assert caplog.messages == [
        "These HAMi settings are not honoured: nvidia.deviceSplitCount, since split_count is set",
        "These take effect only in the operator's settings: default_cores: 5",
    ]


def test_a_misspelt_variable_is_logged_and_a_service_s_is_not(load, monkeypatch, caplog):
    monkeypatch.setenv("HAMI_NODE_POLCY", "spread")
    monkeypatch.setenv("HAMI_OPERATOR_SERVICE_HOST", "10.0.0.1")
    monkeypatch.setenv("HAMI_OPERATOR_PORT_443_TCP_PORT", "443")
    monkeypatch.setenv("HAMI_METRICS_PORT", "tcp://10.0.0.2:80")
    assert load("").metrics_port == 9395
    (message,) = caplog.messages
    assert "HAMI_NODE_POLCY is no setting; did you mean node_policy?" in message


def test_any_setting_can_be_appended_to_a_new_sandbox_s_file(tmp_path):
    sandbox_settings.prepare(tmp_path, {})
    with (tmp_path / "settings.yaml").open("a") as file:
        file.write("log_level: debug\n")
    assert OperatorSettings.load(tmp_path / "settings.yaml", {}).log_level == "debug"
