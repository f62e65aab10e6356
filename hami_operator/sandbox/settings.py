"""The operator's `settings.yaml` in a sandbox's folder, which belongs to the user."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hami_operator.documents import yaml_text
from hami_operator.sandbox import SandboxError
from hami_operator.settings import OperatorSettings, read_yaml

FILE = "settings.yaml"
_FIXED = ("kubeconfig", "identity", "listen_address", "namespace", "scheduler_name")


def prepare(directory: Path, extra: Mapping[str, Any]) -> None:
    file = directory / FILE
    if not file.exists():
        file.write_text("# The operator's settings. `hami-operator run --help` lists them all.\n")
    if extra:
        file.write_text(yaml_text(read_yaml(file) | dict(extra)))
    check(directory)


def check(directory: Path) -> OperatorSettings:
    """Raises if the operator would not start with the file, or would ignore a part of it."""
    file = directory / FILE
    settings = OperatorSettings.of(read_yaml(file), {})
    for name, value in settings:
        changed = value != OperatorSettings.model_fields[name].default
        if changed and (name in _FIXED or name.endswith("_port")):
            raise SandboxError(f"the sandbox sets {name} itself; remove it from {file}")
    return settings
