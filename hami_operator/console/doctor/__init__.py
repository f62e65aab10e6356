"""Checks of the installation, each finding with its fix. They change nothing."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from hami_operator.console.client import Forbidden, Refused
from hami_operator.console.doctor import (
    books,
    consent,
    control,
    kueue,
    leftovers,
    mig,
    nodes,
    queues,
    quotas,
    vendors,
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
    "vendors": vendors.vendors,
    "mig": mig.mig,
    "pods": books.pods,
    "quotas": quotas.quotas,
    "queues": queues.queues,
    "consent": consent.of_namespaces,
    "kueue": kueue.kueue,
    "versions": versions.versions,
    "hami": leftovers.hami,
    "gates": leftovers.gates,
}
_SHARED = ("published", "operator", "agent", "nodes")
_REFUSALS = (Forbidden, Refused, FormatError)
"""These leave one check unmade. Any other failure ends the command."""


def examine(site: Installation, checks: dict[str, Check]) -> list[Finding]:
    """All at once, as they mostly wait for the API server. The findings keep their order."""
    with ThreadPoolExecutor(len(checks)) as pool:
        # What several of them need is read once. Each meets a refusal for itself, but a server
        # that does not answer would keep each of them waiting in turn.
        for read in [pool.submit(getattr, site, each) for each in _SHARED]:
            with suppress(*_REFUSALS):
                read.result()
        found = pool.map(lambda name: list(findings_of(site, name, checks[name])), checks)
        return [finding for each in found for finding in each]


def findings_of(site: Installation, name: str, check: Check) -> Iterator[Finding]:
    try:
        for verdict in check(site):
            yield Finding(name, *verdict)
    except _REFUSALS as error:
        fix = "run this as an administrator" if isinstance(error, Forbidden) else ""
        yield Finding(name, "unknown", str(error), fix)
