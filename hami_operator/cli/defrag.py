"""`kubectl hami defrag`."""

import sys
from collections.abc import Iterator
from dataclasses import replace

import click

from hami_operator.cli.kubectl import (
    PluginCommand,
    Session,
    all_namespaces,
    stop_as_on_ctrl_c,
    warn,
)
from hami_operator.cli.times import timeout_option
from hami_operator.cli.why import subject_words
from hami_operator.console.defrag.applying import Applier
from hami_operator.console.defrag.progress import Progress
from hami_operator.console.defrag.proposals import MOVES, Proposal
from hami_operator.console.defrag.reading import Look
from hami_operator.console.defrag.text import render
from hami_operator.console.text import clean, counted
from hami_operator.console.why.inquiry import MOST, Inquiry
from hami_operator.console.why.subjects import read_subjects

_TO_APPLY = (
    "Nothing was changed. --apply makes the moves. A pod that is moved restarts,\n"
    "and loses its memory and its emptyDir."
)


class _Command(PluginCommand):
    who_may = (
        "Moves are planned on the whole cluster. The ClusterRole hami-viewer shows it.\n"
        "--apply also has to patch the pods that it moves, and moves none without that."
    )


@click.command("defrag", cls=_Command)
@subject_words
@click.option("--apply", is_flag=True, help="Make the moves, and follow them.")
@timeout_option("5m", 24, "How long the moves for one pod may take.")
@all_namespaces
def command(
    session: Session, words: tuple[str, ...], apply: bool, timeout: int, everywhere: bool
) -> None:
    """Print the fewest moves of running pods that would let a waiting pod or its group run.

    Without a name, it goes through the waiting pods of every namespace, or with -n those of one.
    Only --apply changes anything. The exit status is 1 if a pod would still wait.
    """
    subjects, client, defaults = read_subjects(words), session.client, session.published.defaults
    inquiry = Inquiry(client, session.published)
    uids = [uid for each in subjects for uid in inquiry.unplaced(each, everywhere)]
    look = Look(client, session.published, warn)
    if not subjects:
        uids = look.waiting("" if everywhere else session.namespace)
    is_text = session.output not in ("json", "yaml")

    def say(line: str) -> None:
        click.echo(clean(line), err=not is_text)

    applier = Applier(client, defaults, timeout, say, warn) if apply else None
    if apply:
        stop_as_on_ctrl_c()
    found = list(_proposals(session, look, uids, applier, is_text))
    if not found:
        click.echo("No such pod waits for GPUs." if words else "No pod waits for GPUs.", err=True)
    if not is_text:
        one_pod = len(subjects) == len(found) == 1 and found[0].name == subjects[0][0].name
        session.show(found[0] if one_pod else {"items": found}, list)
    elif not apply and any(each.reason == MOVES for each in found):
        click.echo(f"\n{_TO_APPLY}")
    sys.exit(not all(each.runs for each in found))


def _proposals(
    session: Session, look: Look, uids: list[str], applier: Applier | None, is_text: bool
) -> Iterator[Proposal]:
    """After each pod's moves, the others are planned afresh. Moves that fail are the last."""
    left, settled = dict.fromkeys(uids), set[str]()
    turns = look.turns(uids, settled)
    for number in range(MOST):
        if not (turn := next(turns, None)):
            return
        proposal, party, plan = turn
        left = {uid: None for uid in left if uid not in party}
        if is_text:
            session.show(proposal, [*[""] * bool(number), *render(proposal, session.wide)].copy)
        if not (applier and plan):
            yield proposal
            continue
        progress = Progress(look.books, plan, party)
        if failure := applier.apply(plan, progress):
            warn(f"{failure}; see kubectl hami why -n {proposal.namespace} {proposal.name}")
            yield replace(proposal, runs=False, reason="Unfinished", message=failure)
            return
        yield progress.outcome(proposal, session.published.defaults.vendors)
        if not left:
            return
        settled |= progress.settled
        look = Look(session.client, session.published, warn)
        turns = look.turns(left, settled)
    if left:
        warn(f"{counted(len(left), 'more waiting pod')} got no answer; name those that matter")
