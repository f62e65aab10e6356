"""What the leading operator tells every user, so that `kubectl hami` answers as it would."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson

from hami_operator.formats import FormatError
from hami_operator.formats.choices import one_of, read_card_policies
from hami_operator.formats.limits import Defaults
from hami_operator.model.requests import NodePolicy, Policy
from hami_operator.vendors.describing import AS_SHIPPED, table

CONFIG_MAP = "hami-operator-published"

PUBLIC = (
    *("scheduler_name", "node_policy", "gpu_policy", "memory_factor", "core_policy"),
    *("default_gpus", "default_memory", "default_cores", "runtime_class", "hide_unrequested_gpus"),
    *("moves_per_minute", "served_vendors"),
)
"""The settings that bear on what a pod means and where it goes."""


class PublicSettings(NamedTuple):
    """All that admission may read of the settings, since the plugin admits pods too."""

    defaults: Defaults = Defaults()
    core_policy: str = "default"
    runtime_class: str = ""
    hide_unrequested_gpus: bool = False


class Publication(NamedTuple):
    version: str
    """Empty if no operator has published yet."""
    settings: PublicSettings
    moves_unasked: bool = True
    """Whether the operator moves the pods that are marked movable."""

    @property
    def defaults(self) -> Defaults:
        return self.settings.defaults


NOTHING = Publication("", PublicSettings())


def read_public(settings: Mapping[str, Any]) -> PublicSettings:
    defaults = Defaults(
        scheduler=settings["scheduler_name"],
        cards=settings["default_gpus"],
        memory=settings["default_memory"],
        cores=settings["default_cores"],
        memory_factor=settings["memory_factor"],
        policy=Policy(
            one_of("node_policy", settings["node_policy"], list(NodePolicy)),
            read_card_policies("gpu_policy", settings["gpu_policy"]),
        ),
        vendors=table(settings.get("served_vendors", AS_SHIPPED)),
    )
    return PublicSettings(
        defaults,
        core_policy=settings["core_policy"],
        runtime_class=settings["runtime_class"],
        hide_unrequested_gpus=settings["hide_unrequested_gpus"],
    )


def encode(version: str, settings: Mapping[str, Any]) -> dict[str, str]:
    public = {name: settings[name] for name in PUBLIC}
    return {"version": version, "settings": orjson.dumps(public).decode()}


def decode(data: Mapping[str, str]) -> Publication:
    if not data:
        return NOTHING
    try:
        settings = orjson.loads(data["settings"])
        public = read_public(settings)
        # An operator without that setting moves nobody.
        return Publication(data["version"], public, settings.get("moves_per_minute", 0) > 0)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise FormatError(
            f"cannot read the settings in ConfigMap {CONFIG_MAP}; install the plugin of the "
            f"operator's version ({data.get('version', 'unknown')})"
        ) from None
