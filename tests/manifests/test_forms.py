"""The chart, the files that kustomize reads, and the image's pins say the same."""

import json
import re
import shutil
import subprocess
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hami_operator import __version__
from hami_operator.agent.settings import AgentSettings
from hami_operator.sandbox import binaries
from hami_operator.settings import OperatorSettings
from manifests import plain
from manifests.plain import CHART
from tests.manifests.helm import MONITORING, helm, images, one, render


@pytest.fixture
async def kustomize(tmp_path):
    """Builds a copy, after replacing text in its files."""
    copy = shutil.copytree(CHART, tmp_path / "manifests")
    kubectl = await binaries.install() / "kubectl"

    def build(*edits):
        for name, old, new in edits:
            text = (copy / name).read_text()
            assert old in text
            (copy / name).write_text(text.replace(old, new))
        return list(yaml.safe_load_all(subprocess.check_output([kubectl, "kustomize", copy])))

    return build


def meaning(objects):
    """Without the marks by which each tool restarts the pods when their settings change."""
    text = re.sub(r"(hami-operator-config)-\w+", r"\1", json.dumps(objects))
    text = re.sub(r'"checksum/config": "\w+", |, "checksum/config": "\w+"', "", text)
    text = text.replace(r"\n\n", r"\n")  # kustomize doubles the line breaks in folded text.
    found = {}
    for each in json.loads(text):
        for name, content in each.get("data", {}).items():
            each["data"][name] = (json.loads if name.endswith("json") else yaml.safe_load)(content)
            if name == "settings.yaml":
                each["data"][name] = OperatorSettings(**each["data"][name])
            elif name == "agent.yaml":
                each["data"][name] = AgentSettings(node_name="n1", **each["data"][name])
        found[each["kind"], each["metadata"]["name"]] = each
    return found


async def test_the_built_files_are_current():
    for file, text in (await plain.files()).items():
        assert file.read_text() == text, "change manifests/templates, and run `make manifests`"


async def test_kustomize_and_helm_make_the_same_objects(kustomize):
    built = kustomize(("kustomization.yaml", "# - monitoring/", "- monitoring/"))
    built.remove(one(built, "Namespace"))
    version = images(built)["kube-scheduler"].partition(":")[2]
    assert meaning(built) == meaning(await render(MONITORING, "--no-hooks", version=version))


async def test_helm_3_makes_the_same_objects():
    older = await render(MONITORING, package="kubernetes-helm=3")
    assert meaning(older) == meaning(await render(MONITORING))


async def test_the_chart_passes_helms_lint():
    assert "0 chart(s) failed" in await helm("lint", "--strict", CHART, values=MONITORING)


def test_kustomize_takes_images_and_settings_from_where_the_docs_say(kustomize):
    built = kustomize(
        ("kustomization.yaml", "newName: hami-operator", "newName: example.com/ours"),
        ("kustomization.yaml", "newTag: v1.", "newTag: v9."),
        ("settings.yaml", "log_level: info", "log_level: debug"),
    )
    named = images(built)
    assert named["operator"] == named["agent"] == f"example.com/ours:{__version__}"
    assert named["kube-scheduler"].startswith("registry.k8s.io/kube-scheduler:v9.")
    config = meaning(built)["ConfigMap", "hami-operator-config"]
    assert config["data"]["settings.yaml"].log_level == "debug"


async def test_both_forms_can_leave_out_the_agent(kustomize):
    built = meaning(kustomize(("kustomization.yaml", "  - agent.yaml\n", "")))
    assert not any("agent" in name for _, name in built)
    rendered = meaning(await render({"agent": {"enabled": False}}, "--no-hooks"))
    assert built.keys() - rendered.keys() == {("Namespace", "hami-system")}
    assert rendered.keys() <= built.keys()


def test_the_chart_has_the_packages_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__


def test_the_image_pins_every_dependency_within_its_range():
    pinned = re.findall(r"^(\S+)==(\S+)", (CHART.parent / "requirements.txt").read_text(), re.M)
    project = tomllib.loads((CHART.parent / "pyproject.toml").read_text())["project"]
    for wanted in map(Requirement, project["dependencies"]):
        versions = [version for name, version in pinned if name == canonicalize_name(wanted.name)]
        assert versions, f"{wanted.name} has no pin; run `make pins`"
        assert all(each in wanted.specifier for each in versions), f"{wanted}; run `make pins`"
