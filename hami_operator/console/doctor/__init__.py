"""Checks of the installation, each finding with its fix. They change nothing."""

from collections.abc import Callable, Iterator

from hami_operator.console.client import Forbidden, Refused
from hami_operator.console.doctor import (
    books,
    control,
    kueue,
    leftovers,
    nodes,
    queues,
    quotas,
    versions,
)
from hami_operator.console.findings import Finding, Verdicts
from hami_operator.console.installation import Installation
from hami_operator.formats import FormatError

Check = Callable[[Installation], Verdicts]

CHECKS: dict[str, Check] = {
    "operator": control.operator,
    "leader": control.leader,
    "webhook": control.webhook,
    "certificate": control.certificate,
    "agents": nodes.agents,
    "runtime": nodes.runtime,
    "registrations": nodes.registrations,
    "pods": books.pods,
    "quotas": quotas.quotas,
    "queues": queues.queues,
    "kueue": kueue.kueue,
    "versions": versions.versions,
    "hami": leftovers.hami,
    "gates": leftovers.gates,
}


def examine(site: Installation, checks: dict[str, Check]) -> Iterator[Finding]:
    for name, check in checks.items():
        try:
            for verdict in check(site):
                yield Finding(name, *verdict)
        except Forbidden as error:
            yield Finding(name, "unknown", str(error), "run this as an administrator")
        except (Refused, FormatError) as error:
            yield Finding(name, "unknown", str(error), "")
