"""What is left of HAMi or has come back with a `helm upgrade`, and what is left of us."""

from hami_operator.console import from_hami, ungating
from hami_operator.console.doctor.nodes import for_agents, name_of, selected
from hami_operator.console.findings import Verdict, Verdicts
from hami_operator.console.installation import Installation
from hami_operator.console.text import counted, natural, some
from hami_operator.formats import names


def hami(site: Installation) -> Verdicts:
    """Says nothing on a cluster that never had HAMi."""
    for body in from_hami.schedulers(site.client):
        if body["spec"]["replicas"]:
            namespace, name = body["metadata"]["namespace"], name_of(body)
            yield Verdict(
                "failed",
                f"HAMi's scheduler {namespace}/{name} runs, and competes with ours for pods",
                f"kubectl -n {namespace} scale deploy/{name} --replicas=0",
            )
    for body in from_hami.webhooks(site.client):
        fix = f"kubectl delete mutatingwebhookconfiguration {name_of(body)}"
        yield Verdict("warning", "HAMi's own webhook is still installed", fix)
    for body in from_hami.plugins(site.client):
        if shared := selected(body, for_agents(site)):
            nodes = some(sorted(map(name_of, shared), key=natural))
            yield Verdict(
                "failed",
                f"{nodes}: both our agent and HAMi's {name_of(body)} are meant to run here",
                "give the two DaemonSets nodes that do not overlap, as in docs/from-hami.md",
            )


def gates(site: Installation) -> Verdicts:
    """Says nothing while the operator is installed, as lifting them is its job."""
    if not site.operator and (count := sum(1 for _ in ungating.outside(site.client))):
        message = f"nobody will lift the gate {names.GATE} from {counted(count, 'pod')}"
        yield Verdict("failed", message, "kubectl hami ungate")
