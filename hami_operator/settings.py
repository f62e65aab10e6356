"""Settings. A flag beats the environment (`HAMI_*`), which beats the YAML file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from hami_operator.device_config import translate
from hami_operator.formats import FormatError, names, shown
from hami_operator.formats.choices import one_of, read_card_policies, suggestion
from hami_operator.formats.limits import Defaults
from hami_operator.formats.publication import read_defaults
from hami_operator.model.requests import NodePolicy, Policy
from hami_operator.vendors.nvidia import NVIDIA


class Settings(BaseSettings):
    """What the operator and the agent have in common."""

    model_config = SettingsConfigDict(env_prefix="HAMI_", extra="forbid", frozen=True)

    kubeconfig: Path | None = Field(None, description="Kubeconfig file. Not needed in a pod.")
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="Log level."
    )

    @classmethod
    def load(cls, file: Path | None, flags: Mapping[str, Any]) -> Self:
        """Raises `FormatError`, whose message is one line."""
        stored = translate(read_yaml(file), cls.model_fields) if file else {}
        given = {key: value for key, value in flags.items() if value is not None}
        try:
            return cls(**(stored | EnvSettingsSource(cls)() | given))
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"]))
            if fault["type"] == "extra_forbidden":
                advice = suggestion(key, cls.model_fields)
                raise FormatError(f"setting {shown(key)} is unknown; {advice}") from None
            if isinstance(cause := fault.get("ctx", {}).get("error"), FormatError):
                raise FormatError(f"setting {cause}") from None
            raise FormatError(f"setting {key} is {shown(fault['input'])}: {fault['msg']}") from None

    @field_validator("log_level", "core_policy", mode="before", check_fields=False)
    @classmethod
    def _any_case(cls, value: object) -> str:
        return str(value).strip().lower()


class OperatorSettings(Settings):
    namespace: str = Field("hami-system", description="Holds the Lease and the webhook's Secret.")
    identity: str = Field("", description="This replica's name. The host name if empty.")
    scheduler_name: str = Field(names.SCHEDULER, description="The profile in our kube-scheduler.")
    listen_address: str = Field(
        "", description="For all ports but the extender's. Empty is every IPv4 and IPv6 address."
    )
    metrics_port: int = Field(9395, ge=1, le=65535, description="Metrics and health probes.")
    webhook_port: int = Field(9443, ge=1, le=65535, description="The admission webhook.")
    extender_port: int = Field(9396, ge=1, le=65535, description="kube-scheduler's calls.")
    autoscaler_port: int = Field(9397, ge=1, le=65535, description="The autoscaler's filter calls.")
    node_policy: NodePolicy = Field(Policy().node, description="For pods that name none.")
    gpu_policy: str = Field(",".join(Policy().cards), description="For pods that name none.")
    default_gpus: int = Field(1, ge=0, description="Cards for limits that give no count.")
    default_memory: int = Field(
        0, ge=0, lt=10**6, description="MiB for limits that give none. 0 is the whole card."
    )
    default_cores: int = Field(0, ge=0, le=100, description="Cores for limits that give none.")
    memory_factor: int = Field(1, ge=1, description=f"MiB in one unit of {NVIDIA.memory}.")
    core_policy: Literal["default", "force", "disable"] = Field(
        "default", description="Whether core limits bind under contention only, always or never."
    )
    runtime_class: str = Field("", description="RuntimeClass for GPU pods that name none.")
    hide_unrequested_gpus: bool = Field(
        False, description="Hide all cards from a GPU pod's other containers."
    )
    hold_seconds: float = Field(30, gt=0, description="How long a hold waits for its bind call.")
    stall_seconds: float = Field(
        15, gt=0, description="How long one pod may keep a node locked before others go elsewhere."
    )
    gather_seconds: float = Field(
        15, gt=0, le=45, description="How long a group may hold room while its members assemble."
    )
    audit_seconds: float = Field(
        600, gt=0, description="How often the books are compared with a fresh list."
    )
    certificate_days: float = Field(
        365, gt=0, description="The webhook certificate's life. It is renewed when a third is left."
    )

    @field_validator("node_policy", mode="before")
    @classmethod
    def _node_policy(cls, value: object) -> NodePolicy:
        return one_of("node_policy", str(value), list(NodePolicy))

    @field_validator("gpu_policy")
    @classmethod
    def _gpu_policy(cls, value: str) -> str:
        return ",".join(read_card_policies("gpu_policy", value))

    @property
    def defaults(self) -> Defaults:
        return read_defaults(vars(self))


def read_yaml(file: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(file.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise FormatError(f"cannot read {file}: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict | None):
        raise FormatError(f"{file} must hold settings as `name: value` lines")
    return {str(key).replace("-", "_"): value for key, value in (content or {}).items()}
