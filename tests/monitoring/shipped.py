"""The monitoring manifests, as Grafana and Prometheus would read them."""

import json

import yaml

from hami_operator.sandbox.installation import MANIFESTS

FOLDER = MANIFESTS / "monitoring"
DASHBOARDS = {
    file.stem: json.loads(file.read_text()) for file in sorted(FOLDER.glob("dashboards/*.json"))
}


def groups(file):
    return yaml.safe_load((FOLDER / file).read_text())["spec"]["groups"]


ALERTS, LEGACY = groups("prometheus/alerts.yaml"), groups("legacy-names/rules.yaml")


def rules(groups):
    return [rule for group in groups for rule in group["rules"]]
