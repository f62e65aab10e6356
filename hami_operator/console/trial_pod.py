"""The GPU pod with which `doctor` tries out admission, and which the probe runs."""

from hami_operator.console.findings import Verdict
from hami_operator.console.installation import Installation
from hami_operator.formats import Json, names

CONTAINER = "probe"


def body(mebibytes: int, container: Json) -> Json:
    """It passes every Pod Security level and quotas that demand limits, and fits a full node."""
    asks = {names.ASK_MEMORY: str(mebibytes), names.ASK_CORES: "0", names.ASK_CONTAINER: CONTAINER}
    confined = {
        "name": CONTAINER,
        "resources": {
            "requests": {"cpu": "0", "memory": "0"},
            "limits": {"cpu": "1", "memory": "1Gi"},
        },
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return {
        "metadata": {"generateName": "hami-doctor-", "annotations": asks},
        "spec": {
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [confined | container],
        },
    }


def missed(admitted: Json, site: Installation) -> Verdict | None:
    if admitted["spec"]["schedulerName"] in site.published.defaults.profiles:
        return None
    return Verdict(
        "failed",
        f"the webhook missed a trial pod in namespace {site.client.namespace}",
        "choose with -n a namespace that passes the webhook's selectors and is not labelled "
        f"hami.io/webhook=ignore; if this one should, run {site.reapply()}",
    )
