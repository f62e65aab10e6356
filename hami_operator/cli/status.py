"""`kubectl hami status`."""

import gc
from collections.abc import Iterator
from contextlib import closing, suppress

import click

from hami_operator.cli import watching
from hami_operator.cli.kubectl import Failure, PluginCommand, Session, all_namespaces, names_of
from hami_operator.console import status_text, surveying
from hami_operator.console.client import NODES, Forbidden
from hami_operator.console.following import follow
from hami_operator.console.holdings import Scope
from hami_operator.console.states import has_gpus
from hami_operator.console.status import MemberStatus, Status, member_status, status
from hami_operator.console.surveys import Survey
from hami_operator.formats import shown


@click.command("status", cls=PluginCommand)
@click.argument("nodes", metavar="[NODE]...", nargs=-1, shell_complete=names_of(NODES))
@click.option("-l", "--selector", metavar="LABELS", help="Only the nodes with these labels.")
@click.option("-w", "--watch", is_flag=True, help="Keep running, and show each change.")
@all_namespaces
def command(
    session: Session, nodes: tuple[str, ...], selector: str | None, watch: bool, everywhere: bool
) -> None:
    """Show what is free, who holds the rest, and who waits.

    It lists the pods and quotas of every namespace, or with -n those of one. The cards' figures
    always count them all. With rights to one namespace only, it shows that namespace's pods,
    quotas and queue.
    """
    named = {name.removeprefix("node/") for name in nodes}
    with suppress(*([KeyboardInterrupt] if watch else [])):  # That is how a watch is ended.
        _run(session, named, selector or "", watch, everywhere)


def _run(session: Session, named: set[str], selector: str, watch: bool, everywhere: bool) -> None:
    client, vendors = session.client, session.published.defaults.vendors
    listings, missing = _list(session, selector, everywhere, bool(named or selector))

    def report(found: Survey) -> Status | MemberStatus:
        def includes(name: str) -> bool:
            return (not named or name in named) and (not selector or _is_gpu_node(found, name))

        if missing:
            return member_status(found, Scope(found.namespace, includes), missing)
        return status(found, Scope("" if everywhere else session.namespace, includes))

    def lines(report: Status | MemberStatus, brief: bool = False) -> Iterator[str]:
        return status_text.render(report, vendors, session.wide, bool(named), brief)

    first = surveying.as_of(surveying.assemble(listings, client.now, vendors), client.now)
    _check_nodes(first, named, selector)
    if not watch:
        session.show(once := report(first), lambda: lines(once))
        return
    gc.enable()  # Over hours, the few cycles would add up.
    with closing(follow(client, listings, vendors)) as moments:
        watching.show(session, moments, report, lines)


def _list(
    session: Session, selector: str, everywhere: bool, needs_nodes: bool
) -> tuple[list[surveying.Listing], tuple[str, ...]]:
    """The whole cluster, or else the namespace and the rights that the whole would have taken."""
    client, defaults = session.client, session.published.defaults
    nodes = surveying.nodes(defaults, selector)
    try:
        whole = [nodes, *surveying.tenants(defaults), *surveying.slices(client, defaults)]
        return surveying.list_all(client, whole), ()
    except Forbidden as error:
        if everywhere:
            raise
        own = [*([nodes] if needs_nodes else []), *surveying.tenants(defaults, client.namespace)]
        return surveying.list_all(client, own), error.permissions


def _is_gpu_node(found: Survey, name: str) -> bool:
    return has_gpus(found.books.book(name)) or name in found.books.foreign_nodes


def _check_nodes(found: Survey, named: set[str], selector: str) -> None:
    for name in sorted(named):
        if not _is_gpu_node(found, name):
            labels = f" with the labels {shown(selector)}" if selector else ""
            raise Failure(f"there is no GPU node {shown(name)}{labels}")
    if selector and not any(_is_gpu_node(found, name) for name in found.books.nodes):
        raise Failure(f"no GPU node has the labels {shown(selector)}")
