"""`kubectl hami queues`."""

import click

from hami_operator.cli.kubectl import Failure, PluginCommand, Session, names_of
from hami_operator.console import surveying
from hami_operator.console.client import GPU_QUEUES, Forbidden
from hami_operator.console.queues import Standings, as_written, standings
from hami_operator.console.queues_text import render_queues
from hami_operator.formats import shown


@click.command("queues", cls=PluginCommand)
@click.argument("name", required=False, shell_complete=names_of(GPU_QUEUES))
def command(session: Session, name: str | None) -> None:
    """Show what each GpuQueue is guaranteed, uses, borrows and waits for.

    Amounts are cards, and a queue's include those of the queues below it. With a name, it shows
    that queue and those below it in full.
    """
    report = _standings(session)
    if name:
        name = name.rpartition("/")[2]
        if not (own := [each for each in report.queues if name in (each.name, *each.ancestors)]):
            raise Failure(f"there is no GpuQueue {shown(name)}")
        report = Standings(own, report.missing_permissions)
    session.show(report, lambda: render_queues(report, session.wide or bool(name)))


def _standings(session: Session) -> Standings:
    client = session.client
    if not (bodies := surveying.queue_bodies(client)):
        return Standings([])
    try:
        found = surveying.survey(client, session.published.defaults, planning=True)
    except Forbidden as error:
        return Standings(as_written(bodies), list(error.permissions))
    return Standings(standings(found))
