"""Our kube-scheduler's configuration file."""

import copy

from hami_operator.formats import Json
from hami_operator.vendors import SHIPPED, Vendors


def completed(config: Json, vendors: Vendors) -> Json:
    """It leaves the table's resources to us, and any others that somebody has listed."""
    config = copy.deepcopy(config)
    for profile in config.get("profiles") or ():
        for plugin in profile.get("pluginConfig") or ():
            if plugin.get("name") == "NodeResourcesFit":
                options = plugin.setdefault("args", {})
                added = set(options.get("ignoredResources") or ()) - SHIPPED.resources
                options["ignoredResources"] = sorted(added | vendors.resources)
    return config
