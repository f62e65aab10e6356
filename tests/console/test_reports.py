"""What the reports promise holds on any cluster."""

from dataclasses import replace
from datetime import UTC, datetime

import click
from hypothesis import given, settings
from hypothesis import strategies as st

from hami_operator.console import status_text
from hami_operator.console.forms import Form
from hami_operator.console.obstacles import obstacles
from hami_operator.console.status import Scope, status
from hami_operator.console.surveys import Survey, recorded_reason
from hami_operator.formats.publication import PublicSettings
from hami_operator.model.allocations import Grant, Share
from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card
from hami_operator.model.nodes import Node
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.requests import Ask, Container, Request
from hami_operator.placement.fit import fit
from hami_operator.scheduling.planner import Planner
from hami_operator.vendors import SHIPPED
from tests.bodies import pod_body

MAIN = Container("main", 0)
asks = st.builds(
    lambda **amounts: Ask(MAIN, **amounts),
    cards=st.integers(1, 3),
    memory=st.integers(0, 110),
    cores=st.sampled_from([0, 20, 50, 100]),
    percent=st.integers(1, 100),
)


@st.composite
def clusters(draw):
    books = Snapshot()
    for name in "ab":
        health = draw(st.lists(st.sampled_from([True, True, False]), min_size=1, max_size=3))
        cards = [Card(f"{name}{i}", i, "A", 100, slots=3, healthy=h) for i, h in enumerate(health)]
        books = books.with_node(Node(name, tuple(cards), devices=draw(st.integers(1, 9))))
        for number, ask in enumerate(draw(st.lists(asks, max_size=5))):
            request = Request((ask._replace(cards=1),))
            if not isinstance(found := fit(books.nodes[name], request), Refusal):
                books = books.with_pod(
                    Pod(f"{name}-{number}", "n", f"{name}-{number}", request, name, found)
                )
    return books


def fits(books, ask):
    return any(not isinstance(fit(book, Request((ask,))), Refusal) for book in books.nodes.values())


def report(books):
    return status(Survey(books, {}, datetime.now(UTC)), Scope())


@settings(max_examples=100)
@given(clusters())
def test_the_largest_request_fits_and_a_larger_one_does_not(books):
    (largest,) = report(books).largest
    assert not largest.memory_mib or fits(
        books, Ask(MAIN, 1, largest.memory_mib, cores=largest.cores)
    )
    assert not fits(books, Ask(MAIN, 1, largest.memory_mib + 1))
    whole = largest.whole_cards_on_one_node
    assert not whole or fits(books, Ask(MAIN, whole, cores=100))
    assert not fits(books, Ask(MAIN, whole + 1, cores=100))


@settings(max_examples=100)
@given(clusters(), asks)
def test_every_remedy_works(books, ask):
    form = Form(pod_body(mem=1), PublicSettings())
    found = obstacles(books, Pod("new", "n", "new", Request((ask,))), Planner(), SHIPPED, form)
    assert bool(found.smaller) == (not fits(books, ask) and fits(books, Ask(MAIN, memory=1)))
    for change in found.smaller:
        values = {"cards": change.cards, "memory": change.memory_mib, "cores": change.cores}
        values = {key: value for key, value in values.items() if value is not None}
        assert fits(books, ask._replace(**values))
        if len(values) == 1:
            assert not fits(books, ask._replace(**{key: v + 1 for key, v in values.items()}))
    for holder in found.in_the_way:
        books = books.without_pod(holder.name)
    empty = Snapshot.of(book.node for book in books.nodes.values())
    assert fits(books, ask) == fits(empty, ask)


def test_a_large_cluster_takes_one_screen_and_others_text_stays_text():
    model = "A10\x1b]0;title\x07"
    nodes = [
        Node(f"node-{n}", tuple(Card(f"{n}-{i}", i, model, 24576) for i in range(8)), devices=80)
        for n in range(1000)
    ]
    nodes[:50] = [replace(each, problem=Refusal(Reason.PLUGIN_DOWN)) for each in nodes[:50]]
    grant = (Grant(MAIN, (Share("50-0", 1024, 0),)),)
    books = Snapshot.of(nodes, [Pod("u", "n", "p", node="node-50", allocation=grant)])
    lines = [
        click.unstyle(line) for line in status_text.render(report(books), SHIPPED, False, False)
    ]
    assert lines[0] == "8,000 cards on 1,000 nodes, 7,599 wholly free"
    assert len(lines) < 30
    assert all(len(line) <= 80 and line.isprintable() for line in lines)
    assert "node-0, node-1, node-2 and 47 more: NodeDevicePluginDown" in "".join(lines)


def test_the_recorded_reason_is_the_nearest_miss():
    message = "0/9 nodes are available: 2 CardTooSmall: a, 1 CardCordoned: b, 6 NodeUnregistered: c"
    assert recorded_reason(message) is Reason.CORDONED
    assert (
        recorded_reason("0/9 nodes are available: 6 NodeUnregistered: c, 3 Insufficient cpu")
        is None
    )
