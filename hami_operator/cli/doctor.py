"""`kubectl hami doctor`."""

import sys
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import click

from hami_operator.cli.kubectl import PluginCommand, Session
from hami_operator.console.doctor import Doctor, Finding
from hami_operator.console.text import clean, paint, wrapped

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "unknown": "yellow"}


@click.command("doctor", cls=PluginCommand)
def command(session: Session) -> None:
    """Check the installation, and name a fix for each finding.

    It changes nothing. The exit status is 1 if a check failed, and 2 if one could not be made.
    """
    findings = list(Doctor(session.client, session.home).examine())
    session.show({"findings": findings}, lambda: _lines(findings))
    results = {finding.result for finding in findings}
    sys.exit(1 if "failed" in results else 2 if "unknown" in results else 0)


def _lines(findings: Sequence[Finding]) -> Iterator[str]:
    for each, following in zip_longest(findings, findings[1:]):
        result = paint(each.result.ljust(9), _COLOURS[each.result])
        yield from wrapped(each.message, f"{result}{each.check.ljust(15)}")
        if following and following.fix == each.fix:
            continue
        if each.fix.startswith("kubectl"):  # On one line, to be copied.
            yield f"  fix: {clean(each.fix)}"
        elif each.fix:
            yield from wrapped(each.fix, "  fix: ")
