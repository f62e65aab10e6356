"""`kubectl hami status`."""

import click

from hami_operator.cli.kubectl import Failure, PluginCommand, Session, all_namespaces, names_of
from hami_operator.console import status_text
from hami_operator.console.client import NODES
from hami_operator.console.status import Scope, has_gpus, status
from hami_operator.console.surveying import survey
from hami_operator.formats import shown


@click.command("status", cls=PluginCommand)
@click.argument("nodes", metavar="[NODE]...", nargs=-1, shell_complete=names_of(NODES))
@click.option("-l", "--selector", metavar="LABELS", help="Only the nodes with these labels.")
@all_namespaces
def command(session: Session, nodes: tuple[str, ...], selector: str, everywhere: bool) -> None:
    """Show what is free, who holds the rest, and who waits.

    It lists the pods and quotas of every namespace, or with -n those of one. The cards' figures
    always count them all.
    """
    found = survey(session.client, session.published.defaults)
    named = {name.removeprefix("node/") for name in nodes}
    for name in sorted(named):
        if not has_gpus(found.books.book(name)):
            raise Failure(f"there is no GPU node {shown(name)}")
    chosen = named or set(found.books.nodes)
    if selector:
        matching = session.client.items(NODES, labelSelector=selector)
        chosen &= {body["metadata"]["name"] for body in matching}
    report = status(found, Scope("" if everywhere else session.namespace, chosen.__contains__))
    if selector and not report.nodes:
        raise Failure(f"no GPU node has the labels {shown(selector)}")
    session.show(report, lambda: status_text.render(report, session.wide, bool(named)))
