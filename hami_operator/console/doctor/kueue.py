"""Kueue's count of shares, which knows nothing of the operator's settings."""

from hami_operator.console import client as api
from hami_operator.console.findings import Verdict, Verdicts
from hami_operator.console.installation import OPERATOR, Installation

_BINDINGS = api.Resource("validatingadmissionpolicybindings", api.WEBHOOKS.group)


def kueue(site: Installation) -> Verdicts:
    """Says nothing unless there is a fault."""
    defaults = site.published.defaults
    is_set = {
        "memory_factor": defaults.memory_factor != 1,
        "default_memory": defaults.memory,
        "default_cores": defaults.cores,
    }
    wrong = " and ".join(key for key in is_set if is_set[key])
    if wrong and site.client.find(_BINDINGS, f"{OPERATOR}-kueue-shares"):
        where = "the value operator.settings" if site.release else "manifests/settings.yaml"
        yield Verdict(
            "failed",
            f"Kueue miscounts shares, as it cannot see the operator's {wrong}",
            f"write each pod's MiB and cores in full in its limits, then remove {wrong} from "
            f"{where} and apply that",
        )
