"""The operator's `settings.yaml` in a sandbox's folder, which belongs to the user."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic_settings import SettingsConfigDict

from hami_operator.sandbox import SandboxError
from hami_operator.sandbox.installation import MANIFESTS
from hami_operator.settings import OperatorSettings, read_yaml

FILE = "settings.yaml"
_FIXED = ("kubeconfig", "identity", "listen_address", "namespace", "scheduler_name")


class _FileSettings(OperatorSettings):
    # The sandbox hides the user's variables from its operator, and no variable's name has a `=`.
    model_config = SettingsConfigDict(env_prefix="=")


def prepare(directory: Path, extra: Mapping[str, Any]) -> None:
    file = directory / FILE
    if not file.exists():
        file.write_bytes((MANIFESTS / FILE).read_bytes())
    if extra:
        file.write_text(yaml.safe_dump(read_yaml(file) | dict(extra)))
    check(directory)


def check(directory: Path) -> None:
    """Raises if the operator would not start with the file, or would ignore a part of it."""
    file = directory / FILE
    for name, value in _FileSettings.load(file, {}):
        changed = value != OperatorSettings.model_fields[name].default
        if changed and (name in _FIXED or name.endswith("_port")):
            raise SandboxError(f"the sandbox sets {name} itself; remove it from {file}")
