"""`kubectl hami why`."""

import click

from hami_operator.cli.kubectl import PluginCommand, Session, all_namespaces, names_of
from hami_operator.console.client import PODS
from hami_operator.console.text import clean, sections
from hami_operator.console.why.inquiry import PENDING, Inquiry
from hami_operator.console.why.subjects import read_subjects
from hami_operator.console.why.text import render_why

subject_words = click.argument(
    "words",
    metavar="[POD | KIND/NAME]...",
    nargs=-1,
    shell_complete=names_of(PODS, True, fieldSelector=PENDING),
)


@click.command("why", cls=PluginCommand)
@subject_words
@all_namespaces
def command(session: Session, words: tuple[str, ...], everywhere: bool) -> None:
    """Explain why a pod or a workload waits, and what would get it placed.

    KIND is a Deployment, StatefulSet, Job, CronJob, ReplicaSet or DaemonSet, as kubectl spells it.
    Without a name, it explains the namespace's waiting GPU pods, and those that were never created.
    """
    subjects = read_subjects(words)
    inquiry = Inquiry(session.client, session.published)
    namespace = "" if everywhere else session.client.namespace
    reports = [report for each in subjects for report in inquiry.named(each, everywhere)]
    if not subjects and not (reports := inquiry.everything(namespace)):
        where = f" in namespace {namespace}" if namespace else ""
        click.echo(f"No pod waits for GPUs{where}.", err=True)
    one_pod = len(subjects) == 1 and reports[0].kind == "Pod"
    session.show(
        reports[0] if one_pod else {"items": reports},
        lambda: sections(*(render_why(each, session.wide) for each in reports)),
    )
    for note in dict.fromkeys(inquiry.notes):
        click.echo(clean(note), err=True)
