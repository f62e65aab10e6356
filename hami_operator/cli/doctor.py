"""`kubectl hami doctor`."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import zip_longest

import click

from hami_operator.cli.kubectl import AdministratorCommand, Session, names_of, stop_as_on_ctrl_c
from hami_operator.cli.times import timeout_option
from hami_operator.console.client import NODES
from hami_operator.console.doctor import CHECKS, examine, findings_of
from hami_operator.console.doctor.settings import Settings, agent_settings
from hami_operator.console.findings import Finding
from hami_operator.console.installation import Installation
from hami_operator.console.text import clean, paint, wrapped
from hami_operator.formats import Json

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "unknown": "yellow"}


@click.command("doctor", cls=AdministratorCommand)
@click.argument("node", default="", shell_complete=names_of(NODES))
@click.option("--probe", is_flag=True, help="Also run a pod on NODE, or each NVIDIA kind.")
@click.option("--image", default="", help="The probe's, with python3. Ours if not given.")
@timeout_option("60s", 1, "How long the probe may take.")
def command(session: Session, node: str, probe: bool, image: str, timeout: int) -> None:
    """Check the installation, and name a fix for each finding.

    Without --probe it changes nothing. The exit status is 1 if a check failed, and 2 if one could
    not be made.
    """
    checks = CHECKS | {"settings": partial(agent_settings, _as_the_agent_reads)}
    if probe:
        stop_as_on_ctrl_c()
    elif node or image:
        raise click.UsageError("NODE and --image are for the probe; add --probe")
    site = Installation(session.client, session.home)
    findings = examine(site, checks)
    if probe:  # In this thread, which Ctrl-C reaches.
        from hami_operator.console.probe.running import Probe

        name = node.removeprefix("node/")
        findings += findings_of(site, "probe", lambda site: Probe(site, image, timeout).run(name))
    session.show({"findings": findings}, lambda: _lines(findings))
    results = {finding.result for finding in findings}
    sys.exit(1 if "failed" in results else 2 if "unknown" in results else 0)


def _as_the_agent_reads(document: Json) -> Settings:
    """The import is slow, so it is made while the other checks wait for the API server."""
    from hami_operator.agent.settings import AgentSettings

    return AgentSettings.of(document, {"node_name": "any"})


def _lines(findings: Sequence[Finding]) -> Iterator[str]:
    for each, following in zip_longest(findings, findings[1:]):
        result = paint(each.result.ljust(9), _COLOURS[each.result])
        yield from wrapped(each.message, f"{result}{each.check.ljust(15)}")
        if following and following.fix == each.fix:
            continue
        if each.fix.startswith(("kubectl", "helm")):  # On one line, to be copied.
            yield f"  fix: {clean(each.fix)}"
        elif each.fix:
            yield from wrapped(each.fix, "  fix: ")
