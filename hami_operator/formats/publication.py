"""What the leading operator tells every user, so that `kubectl hami` answers as it would."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson

from hami_operator.formats import FormatError, Json
from hami_operator.formats.choices import one_of, read_card_policies
from hami_operator.formats.limits import Defaults
from hami_operator.model.requests import NodePolicy, Policy

CONFIG_MAP = "hami-operator-published"

PUBLIC = (
    *("scheduler_name", "node_policy", "gpu_policy", "memory_factor", "core_policy"),
    *("default_gpus", "default_memory", "default_cores", "runtime_class", "hide_unrequested_gpus"),
)
"""The settings that bear on what a pod means and where it goes."""


class Publication(NamedTuple):
    version: str
    """Empty if no operator has published yet."""
    settings: Json
    defaults: Defaults


NOTHING = Publication("", {}, Defaults())


def read_defaults(settings: Mapping[str, Any]) -> Defaults:
    return Defaults(
        scheduler=settings["scheduler_name"],
        cards=settings["default_gpus"],
        memory=settings["default_memory"],
        cores=settings["default_cores"],
        memory_factor=settings["memory_factor"],
        policy=Policy(
            one_of("node_policy", settings["node_policy"], list(NodePolicy)),
            read_card_policies("gpu_policy", settings["gpu_policy"]),
        ),
    )


def encode(version: str, settings: Mapping[str, Any]) -> dict[str, str]:
    public = {name: settings[name] for name in PUBLIC}
    return {"version": version, "settings": orjson.dumps(public).decode()}


def decode(data: Mapping[str, str]) -> Publication:
    if not data:
        return NOTHING
    try:
        stored = orjson.loads(data["settings"])
        settings = {name: stored[name] for name in PUBLIC}
        return Publication(data["version"], settings, read_defaults(settings))
    except (ValueError, KeyError, TypeError):
        raise FormatError(
            f"cannot read the settings in ConfigMap {CONFIG_MAP}; install the plugin of the "
            f"operator's version ({data.get('version', 'unknown')})"
        ) from None
