import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from hami_operator.sandbox.installation import MANIFESTS
from manifests.monitoring.source import files
from tests.monitoring.shipped import ALERTS, DASHBOARDS, LEGACY, rules

CASES = Path(__file__).parent / "alerts.yaml"


def test_the_built_files_are_current():
    for file, text in files().items():
        assert file.read_text() == text, "run `make monitoring`"


def test_every_panel_has_a_unit_and_the_chosen_data_source():
    assert len(DASHBOARDS) == 4
    for panel in (panel for board in DASHBOARDS.values() for panel in board["panels"]):
        assert panel["datasource"]["uid"] == "${datasource}"
        fields = panel["fieldConfig"]
        assert fields["defaults"].get("unit") or len(fields["overrides"]) == len(panel["targets"])


def test_every_alert_has_a_runbook_and_a_case():
    manual = (MANIFESTS.parent / "docs" / "monitoring.md").read_text()
    cases = (
        c for test in yaml.safe_load(CASES.read_text())["tests"] for c in test["alert_rule_test"]
    )
    alerts = {rule["alert"] for rule in rules(ALERTS)}
    assert alerts == set(re.findall(r"^### (Hami\w+)$", manual, re.MULTILINE))
    assert alerts == {case["alertname"] for case in cases if case.get("exp_alerts")}


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool (Debian's prometheus)")
def test_alerts_fire_when_they_should(tmp_path):
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": ALERTS + LEGACY}))
    command = ["promtool", "test", "rules", shutil.copy(CASES, tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


async def test_the_components_build_when_they_are_turned_on(sandbox, tmp_path):
    file = shutil.copytree(MANIFESTS, tmp_path / "manifests") / "kustomization.yaml"
    file.write_text(file.read_text().replace("# - monitoring/", "- monitoring/"))
    objects = list(yaml.safe_load_all(await sandbox.plane.kubectl("kustomize", file.parent)))

    def all_of(kind):
        return [each for each in objects if each["kind"] == kind]

    assert len(all_of("PrometheusRule")) == 2
    (monitor,) = all_of("ServiceMonitor")
    wanted, (endpoint,) = monitor["spec"]["selector"]["matchLabels"], monitor["spec"]["endpoints"]
    assert {
        each["metadata"]["name"]
        for each in all_of("Service")
        if wanted.items() <= each["metadata"]["labels"].items()
        and endpoint["port"] in [port["name"] for port in each["spec"]["ports"]]
    } == {"hami-operator", "hami-agent", "hami-agent-mig"}
    (boards,) = (
        c for c in all_of("ConfigMap") if "grafana_dashboard" in c["metadata"].get("labels", ())
    )
    assert boards["data"].keys() == {f"{name}.json" for name in DASHBOARDS}
    # A client-side apply copies each object into an annotation, whose size is limited.
    built_in = [each for each in objects if each["kind"] in ("ConfigMap", "Service")]
    await sandbox.plane.kubectl(
        "apply", "--dry-run=server", "-f-", stdin=yaml.safe_dump_all(built_in)
    )
