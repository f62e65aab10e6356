"""The package as a user gets it: installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from hami_operator.sandbox.cluster import Sandbox
from hami_operator.sandbox.installation import MANIFESTS

ROOT = Path(__file__).parents[2]


def call(*words, **options):
    result = subprocess.run(
        list(map(str, words)), capture_output=True, text=True, timeout=300, **options
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def uv(*words):
    return call(sys.executable, "-m", "uv", *words, "--quiet")


def from_wheel(folder):
    uv("build", ROOT, "--out-dir", folder)
    return f"{next(folder.glob('*.whl'))}[sandbox]"


def from_git(folder):
    for name in ("hami_operator", "manifests"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for step in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Test"]):
        call("git", *step, cwd=folder)
    return f"hami-operator[sandbox] @ git+{folder.as_uri()}"


@pytest.fixture
async def directory(tmp_path):
    yield tmp_path / "a sandbox"
    await Sandbox(tmp_path / "a sandbox").down()


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_an_installed_sandbox_schedules_a_pod(source, tmp_path, directory):
    uv("venv", "--python", sys.executable, tmp_path / "venv")
    uv("pip", "install", "--python", tmp_path / "venv", source(tmp_path / "source"))
    (tmp_path / "mine").write_text("not: [a kubeconfig")
    environment = {"KUBECONFIG": str(tmp_path / "mine"), "PYTHONDONTWRITEBYTECODE": ""}
    outside = {"cwd": tmp_path, "env": os.environ | environment}
    command = (tmp_path / "venv/bin/hami-operator", "sandbox")
    if source is from_git:
        shown = call(*command, "demo", **outside)
        assert "notebook (8192)" in shown
        assert "too-large waits: 0/3 nodes are available: 3 CardTooSmall" in shown
        return
    call(*command, "up", "--dir", directory, "--nodes", 1, **outside)
    state = json.loads((directory / "sandbox.json").read_text())
    kubectl = (
        state["kubectl"],
        f"--kubeconfig={directory / 'kubeconfig'}",
        f"--cache-dir={tmp_path}",
    )
    call(*kubectl, "apply", "-f", MANIFESTS / "examples/notebook.yaml")
    call(*kubectl, "wait", "--for=condition=Ready", "pod/notebook", "--timeout=60s")
    call(*command, "restart", "--dir", directory, "operator", **outside)
    assert json.loads((directory / "sandbox.json").read_text())["metrics"] == state["metrics"]
    call(*command, "down", "--dir", directory, **outside)
    commands = (" ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"]))
    assert [each for each in commands if str(directory) in each] == []
