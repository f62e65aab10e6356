"""`kubectl hami why`."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import click

from hami_operator.cli.kubectl import Failure, PluginCommand, Session, all_namespaces, names_of
from hami_operator.console import surveying, why
from hami_operator.console.client import NODES, PODS, Forbidden
from hami_operator.console.forms import Form
from hami_operator.console.status import is_queued, queue_order
from hami_operator.console.text import sections
from hami_operator.console.why_text import render_why
from hami_operator.formats import Json, shown
from hami_operator.formats.nodes import read_node
from hami_operator.formats.pods import read_pod
from hami_operator.model.books import Snapshot
from hami_operator.scheduling.planner import Planner
from hami_operator.settings import OperatorSettings

MOST_PODS = 20
_PENDING = "status.phase=Pending"


@click.command("why", cls=PluginCommand)
@click.argument(
    "words", metavar="[POD]", nargs=-1, shell_complete=names_of(PODS, True, fieldSelector=_PENDING)
)
@all_namespaces
def command(session: Session, words: tuple[str, ...], everywhere: bool) -> None:
    """Explain why a pod waits, and what would get it placed.

    Without a name, it explains the namespace's waiting GPU pods.
    """
    name = re.sub(r"^(pods?|po)[/ ]", "", " ".join(words))
    inquiry = _Inquiry(session)
    if name:
        report = inquiry.explain(_named(session, name, everywhere))
        session.show(report, lambda: render_why(report, session.wide))
        return
    namespace = "" if everywhere else session.client.namespace
    waiting = inquiry.waiting(namespace)
    reports = [inquiry.explain(body) for body in waiting[:MOST_PODS]]
    if not waiting:
        where = f" in namespace {namespace}" if namespace else ""
        click.echo(f"No pod waits for GPUs{where}.", err=True)
    elif len(waiting) > MOST_PODS:
        click.echo(f"These are the first {MOST_PODS} of {len(waiting):,} waiting pods.", err=True)
    session.show(
        {"items": reports}, lambda: sections(*(render_why(each, session.wide) for each in reports))
    )


def _named(session: Session, text: str, everywhere: bool) -> Json:
    """`status` and this command print pods as namespace/name, so that is taken too."""
    client = session.client
    namespace, _, name = text.rpartition("/")
    if not re.fullmatch(r"([-a-z0-9]+/)?[a-z0-9][-.a-z0-9]*", text):
        raise Failure(f"{shown(text)} is not the name of one pod")
    if everywhere and not namespace:
        found = list(client.items(PODS, fieldSelector=f"metadata.name={name}"))
        if len(found) != 1:
            raise Failure(f"{len(found) or 'no'} namespaces have a pod {name}; name one with -n")
        return found[0]
    namespace = namespace or client.namespace
    if not (body := client.find(PODS, name, namespace)):
        raise Failure(f"there is no pod {name} in namespace {namespace}")
    return body


class _Inquiry:
    """Reads the cluster at most once, and only if a pod needs it."""

    def __init__(self, session: Session) -> None:
        self._client, self._defaults = session.client, session.published.defaults
        self._planner = Planner()
        self._settings = OperatorSettings.model_construct(**session.published.settings)

    @cached_property
    def _books(self) -> Snapshot | Forbidden:
        try:
            return surveying.survey(self._client, self._defaults, planning=True).books
        except Forbidden as error:
            return error

    def waiting(self, namespace: str) -> list[Json]:
        bodies = self._client.items(PODS, namespace, fieldSelector=f"{_PENDING},spec.nodeName=")
        pods = [(read_pod(body, self._defaults), body) for body in bodies]
        pods.sort(key=lambda pair: queue_order(pair[0]))
        return [body for pod, body in pods if is_queued(pod)]

    def explain(self, body: Json) -> why.Explanation:
        pod, books = read_pod(body, self._defaults), Snapshot()
        cluster = self._books if why.is_ours_to_place(pod) else None
        if isinstance(cluster, Snapshot):
            books = cluster
        with suppress(Forbidden):
            if pod.node and (node := self._client.find(NODES, pod.node)):
                books = books.with_node(read_node(node))
        if pod.group and not pod.node:
            try:
                books = surveying.with_members(self._client, self._defaults, books, pod.group)
            except Forbidden:
                pod = replace(pod, group=None)
        known = why.from_record(pod, body, self._defaults, books)
        if isinstance(cluster, Forbidden):
            return replace(known, missing_permissions=list(cluster.permissions))
        return (
            known
            if cluster is None
            else why.explain(known, pod, books, self._planner, Form(body, self._settings))
        )
