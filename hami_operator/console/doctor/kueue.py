"""Kueue's count of shares, which knows nothing of the operator's settings."""

from hami_operator.console import client as api
from hami_operator.console.findings import Verdict, Verdicts
from hami_operator.console.installation import OPERATOR, Installation

_BINDINGS = api.Resource("validatingadmissionpolicybindings", api.WEBHOOKS.group)
_UNSET = {"memory_factor": 1, "default_memory": 0, "default_cores": 0}


def kueue(site: Installation) -> Verdicts:
    """Says nothing unless there is a fault."""
    settings = site.published.settings
    wrong = " and ".join(key for key, unset in _UNSET.items() if settings.get(key, unset) != unset)
    if wrong and site.client.find(_BINDINGS, f"{OPERATOR}-kueue-shares"):
        where = "the value operator.settings" if site.release else "manifests/settings.yaml"
        yield Verdict(
            "failed",
            f"Kueue miscounts shares, as it cannot see the operator's {wrong}",
            f"write each pod's MiB and cores in full in its limits, then remove {wrong} from "
            f"{where} and apply that",
        )
