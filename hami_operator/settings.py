"""Settings. A flag beats the environment (`HAMI_*`), which beats the YAML file."""

import logging
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, ValidationInfo, field_validator

from hami_operator.device_config import translate
from hami_operator.documents import read_mapping
from hami_operator.formats import FormatError, Json, names
from hami_operator.formats.choices import comma_list, one_of, read_card_policies, suggestion
from hami_operator.formats.limits import MOST_CARDS, Defaults
from hami_operator.formats.publication import PublicSettings, read_public
from hami_operator.model.requests import NodePolicy, Policy
from hami_operator.setting_values import Values, keyed, mistake
from hami_operator.vendor_settings import Columns, served
from hami_operator.vendors import Vendors
from hami_operator.vendors.describing import AS_SHIPPED, describe, table
from hami_operator.vendors.nvidia import NVIDIA

log = logging.getLogger(__name__)

_PREFIX = "hami_"
_DERIVED = ("configured_vendors", "served_vendors")
_SERVICE_LINK = re.compile(r"_service_(host|port)|_port_\d+_|=(tcp|udp|sctp)://")
"""The kubelet sets such variables for each Service whose name starts with hami-."""


class Settings(Values):
    """What the operator and the agent have in common."""

    kubeconfig: Path | None = Field(None, description="Kubeconfig file. Not needed in a pod.")
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="Log level."
    )
    configured_vendors: str = AS_SHIPPED
    """The table that HAMi's sections give."""

    @classmethod
    def names(cls) -> list[str]:
        """The settings that people write."""
        return [name for name in cls.model_fields if name not in _DERIVED]

    @classmethod
    def load(cls, file: Path | None, flags: Mapping[str, Any]) -> Self:
        """Raises `FormatError`, whose message is one line."""
        given = {key: value for key, value in flags.items() if value is not None}
        return cls.of(read_yaml(file) if file else {}, _environment(cls.names()) | given)

    @classmethod
    def of(cls, document: Json, overrides: Mapping[str, Any]) -> Self:
        """As `load`, from what a file holds, and without the environment."""
        translated, rows = translate(document, cls.names())
        stored = keyed(translated, cls.names(), "setting ") | {"configured_vendors": describe(rows)}
        try:
            return cls(**{**stored, **overrides})
        except ValidationError as error:
            raise mistake(error) from None

    @property
    def vendors(self) -> Vendors:
        """Its default row has NVIDIA's resource names."""
        return table(self.configured_vendors)

    @field_validator("log_level", "core_policy", mode="before", check_fields=False)
    @classmethod
    def _any_case(cls, value: object) -> str:
        return "" if value is None else str(value).strip().lower()


class OperatorSettings(Settings):
    namespace: str = Field("hami-system", description="Holds the Lease and the webhook's Secret.")
    identity: str = Field("", description="This replica's name. The host name if empty.")
    scheduler_name: str = Field(
        names.SCHEDULER, min_length=1, description="The profile in our kube-scheduler."
    )
    listen_address: str = Field(
        "", description="For all ports but the extender's. Empty is every IPv4 and IPv6 address."
    )
    metrics_port: int = Field(9395, ge=1, le=65535, description="Metrics and health probes.")
    webhook_port: int = Field(9443, ge=1, le=65535, description="The admission webhook.")
    extender_port: int = Field(9396, ge=1, le=65535, description="kube-scheduler's calls.")
    autoscaler_port: int = Field(9397, ge=1, le=65535, description="The autoscaler's filter calls.")
    node_policy: NodePolicy = Field(Policy().node, description="For pods that name none.")
    gpu_policy: str = Field(",".join(Policy().cards), description="For pods that name none.")
    default_gpus: int = Field(
        1, ge=0, le=MOST_CARDS, description="Cards for limits that give no count."
    )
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
    patience_seconds: float = Field(
        300, ge=0, description="After this long, room is kept for a pod as others end. 0 is never."
    )
    moves_per_minute: float = Field(
        10, ge=0, description="How many movable pods may be moved unasked in a minute. 0 is none."
    )
    window_pods: int = Field(
        8, ge=0, description="How many pods may wait inside kube-scheduler. 0 is any number."
    )
    autoscaling: str = Field(
        "auto", description="Ask an autoscaler for GPU nodes: auto (if one is found), on or off."
    )
    autoscaling_nodes: int = Field(
        32, ge=1, le=256, description="How many GPU nodes may be asked for at once."
    )
    autoscaling_priority: int = Field(
        -10, ge=-(2**31), le=2**31, description="Pods of a lower priority get no new nodes."
    )
    audit_seconds: float = Field(
        600, gt=0, description="How often the books are compared with a fresh list."
    )
    certificate_days: float = Field(
        365, gt=0, description="The webhook certificate's life. It is renewed when a third is left."
    )
    extra_vendors: tuple[Columns, ...] = ()
    ignored_vendors: tuple[str, ...] = Field(
        (), description="Makers or chips whose pods and nodes are left alone, with commas between."
    )
    served_vendors: str = Field(AS_SHIPPED, validate_default=True)
    """The table once those two are applied."""

    @field_validator("extra_vendors", "ignored_vendors", mode="before")
    @classmethod
    def _listed(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, str) and info.field_name == "ignored_vendors":
            return comma_list(value)
        return [value] if isinstance(value, dict) else value or ()

    @field_validator("served_vendors")
    @classmethod
    def _served(cls, _: str, info: ValidationInfo) -> str:
        extra, ignored = (info.data.get(key, ()) for key in ("extra_vendors", "ignored_vendors"))
        return describe(served(table(info.data["configured_vendors"]), extra, ignored))

    @field_validator("node_policy", mode="before")
    @classmethod
    def _node_policy(cls, value: object) -> NodePolicy:
        return one_of("node_policy", "" if value is None else str(value), list(NodePolicy))

    @field_validator("autoscaling", mode="before")
    @classmethod
    def _autoscaling(cls, value: object) -> str:
        """YAML reads on and off as true and false."""
        text = "" if value is None else str(value).strip().lower()
        text = {"true": "on", "false": "off"}.get(text, text)
        if text not in ("auto", "on", "off"):
            raise ValueError("write auto, on or off")
        return text

    @field_validator("gpu_policy")
    @classmethod
    def _gpu_policy(cls, value: str) -> str:
        return ",".join(read_card_policies("gpu_policy", value))

    @property
    def vendors(self) -> Vendors:
        return table(self.served_vendors)

    @property
    def public(self) -> PublicSettings:
        return read_public(vars(self))

    @property
    def defaults(self) -> Defaults:
        return self.public.defaults


def read_yaml(file: Path) -> Json:
    try:
        return read_mapping(file.read_bytes(), str(file), strict=True)
    except OSError as error:
        raise FormatError(f"cannot read {file}: {error.strerror}") from None


def _environment(known: Collection[str]) -> Json:
    """Other programs share the environment, so a variable that is not ours stops nothing."""
    found = {}
    for variable, value in os.environ.items():
        name = variable.lower().removeprefix(_PREFIX)
        if name in (variable.lower(), "config") or _SERVICE_LINK.search(f"_{name}={value}"):
            continue
        if name in known:
            found[name] = value
        else:
            log.warning("The variable %s is no setting; %s", variable, suggestion(name, known))
    return found
