"""How `status --watch` shows its reports: redrawn on a terminal, and else one after another."""

import os
import select
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import click

from hami_operator.cli.kubectl import Session, warn
from hami_operator.console import text
from hami_operator.console.following import Moment
from hami_operator.console.status import MemberStatus, Status
from hami_operator.console.surveys import Survey

Report = Status | MemberStatus
Lines = Callable[[Report, bool], Iterable[str]]
"""Takes whether to be brief."""
Frames = Iterator[tuple[Report, Moment]]

_CLEAR, _HOME, _ERASE_LINE, _ERASE_BELOW = "\x1b[2J", "\x1b[H", "\x1b[2K", "\x1b[J"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"


def show(
    session: Session, moments: Iterable[Moment], report: Callable[[Survey], Report], lines: Lines
) -> None:
    """Returns when nobody reads the output any more."""
    is_text = session.output not in ("json", "yaml")
    try:
        if is_text and sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
            _redraw(_frames(moments, report, ages=True), lines)
        else:
            _append(session, _frames(moments, report, ages=False), lines, is_text)
    except BrokenPipeError:  # Python would try again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _frames(moments: Iterable[Moment], report: Callable[[Survey], Report], ages: bool) -> Frames:
    """With `ages`, the waiting pods' are kept current between changes."""
    reader = select.poll()
    reader.register(sys.stdout, select.POLLHUP)  # A write would show it only at the next change.
    latest: Report | None = None
    basis = None
    for moment in moments:
        if any(events & (select.POLLERR | select.POLLHUP) for _, events in reader.poll(0)):
            return
        if not latest or moment.survey.books is not basis or (ages and latest.queue):
            latest, basis = report(moment.survey), moment.survey.books
        yield latest, moment


def _append(session: Session, frames: Frames, lines: Lines, is_text: bool) -> None:
    previous, printed, trouble = None, None, ""
    for report, moment in frames:
        if moment.trouble and not trouble:
            warn(f"cannot follow the cluster, and will keep trying: {moment.trouble}")
        elif trouble and not moment.trouble:
            click.echo("Following the cluster again.", err=True)
        if (trouble := moment.trouble) or report is previous:
            continue
        # That a pod has waited for longer is no change.
        ageless = replace(report, queue=[replace(each, seconds=0) for each in report.queue])
        previous = report
        if (content := list(lines(ageless, False)) if is_text else ageless) == printed:
            continue
        if is_text:
            click.echo(("\n" if printed else "") + f"--- {_clock(moment)}")
        elif session.output == "yaml":
            click.echo("---")
        session.show(report, partial(lines, report, False))
        printed = content


def _redraw(frames: Frames, lines: Lines) -> None:
    drawn, heard = "", ""
    for report, moment in frames:
        heard = heard if moment.trouble and heard else _clock(moment)
        head = [f"{heard}, following changes. Ctrl-C ends."]
        if moment.trouble:
            words = f"OUT OF DATE since {heard}, and still trying: {moment.trouble}"
            head = [text.paint(line, "red") for line in text.wrapped(words)]
        screen = "".join(f"{_ERASE_LINE}{line}\n" for line in _fitted(head, report, lines))
        if screen != drawn:
            # A line that wrapped would push the top off the screen.
            start = f"{'' if drawn else _CLEAR}{_HOME}{_NO_WRAP}"
            click.echo(f"{start}{screen}{_ERASE_BELOW}{_WRAP}", nl=False)
            drawn = screen


def _fitted(head: list[str], report: Report, lines: Lines) -> list[str]:
    """Summed up if it is too tall, and then cut short."""
    height = max(3, shutil.get_terminal_size().lines - 1)
    if len(rows := [*head, *lines(report, False)]) > height:
        rows = [*head, *lines(report, True)]
    if (extra := len(rows) - height) > 0:
        rows[height - 1 :] = [f"... and {extra + 1:,} more lines, which need a taller window"]
    return list(map(click.unstyle, rows)) if os.environ.get("NO_COLOR") else rows


def _clock(moment: Moment) -> str:
    return f"{moment.survey.now.astimezone():%H:%M:%S}"
