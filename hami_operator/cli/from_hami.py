"""`kubectl hami from-hami`."""

import sys
import textwrap
from collections.abc import Iterator
from typing import Any

import click
from pydantic import ValidationError

from hami_operator.agent.settings import AgentSettings
from hami_operator.cli.kubectl import AdministratorCommand, Session, warn
from hami_operator.console import from_hami
from hami_operator.console.from_hami import deployment
from hami_operator.console.from_hami.outcome import Outcome, Side
from hami_operator.console.from_hami.values import carry_over
from hami_operator.console.text import clean, counted
from hami_operator.documents import yaml_text
from hami_operator.formats import FormatError, Json, shown
from hami_operator.settings import OperatorSettings, Settings

_HEADINGS = {
    "blocks": "Pods that work today would stop working",
    "do": "To do",
    "lost": "Not carried over",
}


class OurPrograms:
    """Their own settings classes decide, so that no value is printed that would stop them."""

    def read(self, side: Side, name: str, value: object) -> object:
        try:
            return getattr(self._load(side, {name: value}), name)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise FormatError(f"{shown(value)} cannot be our {name}: {reason}") from None

    def default(self, side: Side, name: str) -> Any:
        return getattr(self._load(side, {}), name)

    def _load(self, side: Side, given: Json) -> Settings:
        if side == "agent":
            return AgentSettings(node_name="any", **given)
        return OperatorSettings(**given)


@click.command("from-hami", cls=AdministratorCommand)
def command(session: Session) -> None:
    """Print Helm values that carry over a running HAMi's settings.

    Comments above them name each thing that cannot be carried over. It changes nothing. The exit
    status is 1 if pods that work today would stop working.
    """
    hami = from_hami.read(session.client, session.namespace)
    outcome = carry_over(hami, OurPrograms())
    report = {"values": outcome.values, "notes": outcome.notes}
    session.show(report, lambda: lines(outcome, hami.scheduler))
    # The values usually go to a file, where nobody might look.
    blocking = [note for note in outcome.notes if note.weight == "blocks"]
    for note in blocking:
        warn(f"{note.subject}: {note.text}")
    if outcome.notes:
        warn(f"the values come with {counted(len(outcome.notes), 'note')}; read them first")
    sys.exit(1 if blocking else 0)


def lines(outcome: Outcome, scheduler: Json) -> Iterator[str]:
    source = " ".join(filter(None, ("HAMi", deployment.version(scheduler))))
    yield from _comment(
        f"Values for hami-operator, from {source} in {scheduler['metadata']['namespace']}."
    )
    yield "# The agent is off until you move nodes to it; see docs/from-hami.md."
    for weight, heading in _HEADINGS.items():
        if notes := [note for note in outcome.notes if note.weight == weight]:
            yield from ("#", f"# {heading}:")
            for note in notes:
                yield from _comment(f"{note.subject}: {note.text}.", "- ", "  ")
    yield yaml_text(outcome.values, sort_keys=True).rstrip("\n")


def _comment(text: str, first: str = "", rest: str = "") -> list[str]:
    """A line break in someone's text would otherwise end the comment, and begin a value."""
    return textwrap.wrap(
        clean(text),
        100,
        initial_indent=f"# {first}",
        subsequent_indent=f"# {rest}",
        break_long_words=False,
        break_on_hyphens=False,
    )
