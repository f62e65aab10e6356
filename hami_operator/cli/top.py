"""`kubectl hami top`."""

import click

from hami_operator.cli.kubectl import PluginCommand, Session, all_namespaces
from hami_operator.console.client import Forbidden
from hami_operator.console.top.reading import read_scene
from hami_operator.console.top.report import top
from hami_operator.console.top.text import render


@click.command("top", cls=PluginCommand)
@all_namespaces
def command(session: Session, everywhere: bool) -> None:
    """Show what each pod really uses of its share, and the request that would have sufficed.

    It lists the pods of every namespace, or with -n those of one. With rights to one namespace
    only, it shows that one. The figures are from the nodes' agents, and up to a minute old.
    """
    client, defaults = session.client, session.published.defaults
    namespace, missing = "" if everywhere else session.namespace, tuple[str, ...]()
    try:
        scene = read_scene(client, defaults, namespace)
    except Forbidden as error:
        if everywhere or namespace:
            raise
        namespace, missing = client.namespace, error.permissions
        scene = read_scene(client, defaults, namespace)
    report = top(scene, defaults, missing)
    session.show(report, lambda: render(report, defaults.vendors, namespace, session.wide))
