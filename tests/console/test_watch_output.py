"""What `status --watch` writes while the cluster cannot be followed, and on a low screen."""

import sys
from datetime import UTC, datetime, timedelta

import click

from hami_operator.cli import watching
from hami_operator.cli.kubectl import Session
from hami_operator.console import status_text
from hami_operator.console.following import Moment
from hami_operator.console.holdings import Scope
from hami_operator.console.status import status
from hami_operator.console.surveys import Survey
from hami_operator.model.books import Snapshot
from hami_operator.vendors import SHIPPED
from tests.values import node


def watch(*steps):
    """Each step is a second later, and gives the cluster's number of cards and its trouble."""
    start = datetime(2030, 1, 1, tzinfo=UTC)
    moments = (
        Moment(Survey(Snapshot.of([node("n1", cards)]), {}, start + timedelta(seconds=at)), trouble)
        for at, (cards, trouble) in enumerate(steps)
    )
    watching.show(
        Session({}),
        moments,
        lambda survey: status(survey, Scope()),
        lambda report, brief: status_text.render(report, SHIPPED, False, False, brief),
    )


def screens(capfd, monkeypatch, rows, *steps):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("LINES", str(rows))
    watch(*steps)
    return [click.unstyle(each) for each in capfd.readouterr().out.split("\x1b[H")[1:]]


def test_a_pipe_gets_one_warning_and_no_report_during_an_outage(capfd):
    watch((2, ""), (2, ""), (3, "no answer"), (3, "refused"), (4, ""))
    written = capfd.readouterr()
    assert [line[:7] for line in written.out.splitlines() if "wholly" in line] == [
        "2 cards",
        "4 cards",
    ]
    assert written.err.splitlines() == [
        "Warning: cannot follow the cluster, and will keep trying: no answer",
        "Following the cluster again.",
    ]


def test_a_terminal_says_since_when_it_is_out_of_date(capfd, monkeypatch):
    steps = (2, ""), (2, "no answer"), (2, "no answer"), (2, "")
    before, during, after = screens(capfd, monkeypatch, 24, *steps)
    assert f"OUT OF DATE since {before.partition(',')[0][-8:]}" in during
    assert "OUT OF DATE" not in after


def test_a_report_is_summed_up_and_then_cut_to_fit_the_screen(capfd, monkeypatch):
    tall, low, lowest = (screens(capfd, monkeypatch, rows, (20, ""))[0] for rows in (50, 24, 8))
    assert ["SLOTS" in each for each in (tall, low)] == [True, False]
    assert "No pod waits" in low
    assert (lowest.count("\n"), "need a taller window" in lowest) == (7, True)
