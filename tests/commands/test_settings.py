import re
import subprocess
import sys
from pathlib import Path

import pytest

from hami_operator.formats import FormatError, publication
from hami_operator.sandbox.processes import free_port
from hami_operator.settings import OperatorSettings

DEVICE_CONFIG = """
nvidia:
  resourceCountName: nvidia.com/gpu
  defaultMemory: 2000
  defaultGPUNum: 1
  memoryFactor: 0
  runtimeClassName: ""
  gpuCorePolicy: force
  deviceSplitCount: 10
  migProfileAllowlist: []
cambricon: {resourceCountName: cambricon.com/vmlu}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **flags):
        (tmp_path / "settings.yaml").write_bytes(text.encode(encoding))
        return OperatorSettings.load(tmp_path / "settings.yaml", flags)

    return load


def test_a_flag_beats_the_environment_which_beats_the_file(load, monkeypatch):
    monkeypatch.setenv("HAMI_DEFAULT_CORES", "2")
    monkeypatch.setenv("HAMI_DEFAULT_GPUS", "2")
    settings = load("default_cores: 1\ndefault_gpus: 1\ndefault_memory: 1", default_gpus="3")
    assert (settings.default_memory, settings.default_cores, settings.default_gpus) == (1, 2, 3)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(load, encoding):
    settings = load("node-policy: Spread\r\nlog_level: DEBUG\r\ncore_policy: FORCE\r\n", encoding)
    assert (settings.node_policy, settings.log_level, settings.core_policy) == (
        "spread",
        "debug",
        "force",
    )


def test_hamis_device_config_is_accepted_and_what_we_cannot_honour_is_named(load, caplog):
    settings = load(DEVICE_CONFIG)
    assert (settings.default_memory, settings.memory_factor, settings.core_policy) == (
        2000,
        1,
        "force",
    )
    assert caplog.messages == ["These HAMi settings are not honoured: nvidia.migProfileAllowlist"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("node_polcy: spread", "did you mean node_policy?"),
        ("node_policy: sprad", "did you mean spread?"),
        ("default_cores: 150", "default_cores is '150'"),
        ("nvidia: {resourceMemoryName: memory}", "nvidia.resourceMemoryName"),
        ("- a", "name: value"),
        ("a: [", "settings.yaml, line 2: did not find"),
    ],
)
def test_a_bad_setting_is_one_line_that_names_it(load, text, words):
    with pytest.raises(FormatError) as fault:
        load(text)
    assert words in str(fault.value)
    assert "\n" not in str(fault.value)


def run(*flags):
    result = subprocess.run(
        [sys.executable, "-m", "hami_operator", "run", *flags],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    return line


def test_start_up_stops_with_one_line(sandbox, tmp_path):
    assert "metrics_port is 'x'" in run("--metrics-port=x")
    assert "missing" in run(f"--kubeconfig={tmp_path / 'missing'}")
    server, file = f"https://127.0.0.1:{free_port()}", tmp_path / "kubeconfig"
    sandbox.plane.write_kubeconfig(file, server, "token")
    assert f"no answer from the API server at {server}" in run(f"--kubeconfig={file}")
    taken = f"--metrics-port={sandbox.state.replicas[0].metrics_port}"
    assert "in use" in run(
        f"--kubeconfig={sandbox.kubeconfig}",
        f"--listen-address={sandbox.state.replicas[0].host}",
        taken,
    )


def test_the_plugin_reads_the_settings_that_the_operator_admits_by():
    assert publication.NOTHING.settings == OperatorSettings().public
    settings = OperatorSettings(core_policy="force", runtime_class="nvidia", memory_factor=2)
    assert publication.decode(publication.encode("1", vars(settings))).settings == settings.public


def test_the_plugin_knows_whether_pods_are_moved_unasked():
    def published(rate):
        return publication.encode("1", vars(OperatorSettings(moves_per_minute=rate)))

    assert [publication.decode(published(n)).moves_unasked for n in (0, 0.5)] == [False, True]
    older = published(10)["settings"].replace("moves_per_minute", "unknown")
    assert not publication.decode({"version": "0", "settings": older}).moves_unasked


def test_the_manual_lists_every_setting():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    assert set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)) == set(OperatorSettings.names())
