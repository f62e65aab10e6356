"""Our kube-scheduler's configuration file."""

import copy

from hami_operator.formats import Json
from hami_operator.vendors import SHIPPED, Vendors


def completed(config: Json, vendors: Vendors) -> Json:
    """It leaves the table's resources to us, and any others that somebody has listed."""
    config = copy.deepcopy(config)
    for profile in config["profiles"]:
        for plugin in profile["pluginConfig"]:
            if plugin["name"] == "NodeResourcesFit":
                added = set(plugin["args"].get("ignoredResources") or ()) - SHIPPED.resources
                plugin["args"]["ignoredResources"] = sorted(added | vendors.resources)
    return config
