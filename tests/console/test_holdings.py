"""What `status` says of namespaces, and of nodes under NVIDIA's own plugin."""

from dataclasses import astuple, replace
from datetime import UTC, datetime

import click
from hypothesis import given, settings
from hypothesis import strategies as st
from immutables import Map

from hami_operator.console import status_text
from hami_operator.console.holdings import Scope
from hami_operator.console.status import member_status, status
from hami_operator.console.surveys import Survey
from hami_operator.model.books import Snapshot
from hami_operator.model.quotas import Quota
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.selectors import Taint
from hami_operator.vendors import SHIPPED
from tests.values import ask, node, place, pod, request

NOW = datetime(2030, 1, 1, tzinfo=UTC)
CREATED = "2029-12-31T23:59:00Z"


def survey(books, **fields):
    return Survey(books, dict.fromkeys(books.pods, "0/3 nodes are available"), NOW, **fields)


def rows(report, wide=False):
    lines = [click.unstyle(line) for line in status_text.render(report, SHIPPED, wide, False)]
    assert max(map(len, lines)) <= 80
    return [" ".join(line.replace("█", "").replace("░", "").split()) for line in lines]


def theirs(name="theirs", devices=4, **fields):
    return node(
        name, 0, devices=devices, foreign=True, problem=Refusal(Reason.UNREGISTERED), **fields
    )


def whole(cards, **fields):
    return pod(wants=request(ask(cards=cards), plain=True), created=CREATED, **fields)


def three_teams():
    return place(
        Snapshot.of(
            [node("n1", 2), node("n2", 2), theirs()],
            [
                pod(ask(99000), namespace="late", created=CREATED),
                pod(namespace="web", node="n1"),
                whole(3, namespace="large", name="train", node="theirs"),
            ],
        ),
        pod(ask(1024, 10), namespace="small"),
        pod(ask(1536, 20), namespace="small"),
        pod(ask(8192, 30, cards=2), namespace="large", name="serve"),
        on="n1",
    )


def test_each_namespace_that_holds_or_waits_has_its_totals_and_the_largest_is_first():
    report = status(survey(three_teams()), Scope())
    assert list(map(astuple, report.namespaces)) == [
        ("large", 2, 5, 16384, 60, 0),
        ("late", 0, 0, 0, 0, 1),
        ("small", 2, 2, 2560, 30, 0),
    ]
    text = rows(report)
    top = text.index("NAMESPACE PODS CARDS MEMORY CORES WAITING") + 1
    assert text[top : top + 3] == [
        "large 2 5 16Gi 60 0",
        "small 2 2 2.5Gi 30 0",
        "late 0 0 0Mi 0 1",
    ]


def test_totals_follow_the_chosen_namespace_and_nodes():
    def totals(scope):
        return list(map(astuple, status(survey(three_teams()), scope).namespaces))

    assert totals(Scope("large", "n1".__eq__)) == [("large", 1, 2, 16384, 60, 0)]
    assert totals(Scope("idle")) == [("idle", 0, 0, 0, 0, 0)]


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(1, 2), st.integers(1, 1500)), max_size=8)
)
def test_a_member_sees_the_same_use_as_one_who_sees_everything(wishes):
    quota = Quota("a", "team", 9000000, None, 99)
    pods = [pod(ask(memory, 5, cards), namespace=space) for space, cards, memory in wishes]
    books = place(Snapshot.of([node("n1", 2), node("n2", 2)], quotas=[quota]), *pods)
    everything = status(survey(books), Scope())
    held = sum(each.memory_allocated_mib for each in everything.namespaces)
    assert held == everything.totals.memory_allocated_mib

    own = Snapshot.of([], (each for each in books.pods.values() if each.namespace == "a"), [quota])
    member = member_status(survey(own, namespace="a"), Scope("a"), [])
    assert member.quotas == everything.quotas
    assert member.namespaces == status(survey(books), Scope("a")).namespaces


def test_a_member_sees_each_pod_s_shares_and_every_limit_of_a_quota():
    own = (each for each in three_teams().pods.values() if each.namespace == "large")
    books = Snapshot.of([], own, [Quota("large", "team", 40960, None, 6)])
    text = rows(member_status(survey(books, namespace="large"), Scope("large"), []))
    assert {"serve n1 2 8Gi 30%", "train theirs 3 - -"} <= set(text)
    assert "large/team 16/40Gi no limit 5/6" in text
    assert [line for line in text if "free" in line.lower()] == [text[-1]]
    assert text[-1].startswith("Not shown")


def test_nodes_under_nvidias_plugin_are_shown_apart_from_ours():
    labels = Map({"nvidia.com/gpu.product": "NVIDIA-L4"})
    cordon = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
    books = three_teams()
    for each in theirs(labels=labels), theirs("shut", taints=(cordon,)), theirs("down", 0):
        books = books.with_node(each)
    report = status(survey(books), Scope())
    assert report.totals.cards == 4
    assert [
        (n.name, n.devices, n.devices_allocated, n.devices_free) for n in report.foreign_nodes
    ] == [
        ("down", 0, 0, 0),
        ("shut", 4, 0, 0),
        ("theirs", 4, 3, 1),
    ]
    assert {
        "Under NVIDIA's own plugin: 8 GPUs on 3 nodes, 1 free",
        "theirs 1/4 L4",
        "3 GPUs large/train",
        "shut: the node is tainted node.kubernetes.io/unschedulable",
        "down: NVIDIA's plugin offers no healthy GPU",
    } <= set(rows(report))


def test_a_cluster_with_only_nvidias_plugin_is_not_called_broken():
    text = rows(status(survey(Snapshot.of([theirs()])), Scope()))
    assert text[0] == "Under NVIDIA's own plugin: 4 GPUs on 1 node, 4 free"


def test_the_default_scheduler_is_wrong_only_for_a_pod_that_needs_ours():
    pods = [whole(9, name="plain", ours=False), pod(ask(1), name="share", ours=False)]
    pods = [replace(each, created=CREATED) for each in pods]

    def reasons(*nodes, **fields):
        report = member_status(survey(Snapshot.of(nodes, pods), **fields), Scope(), [])
        return [each.reason for each in report.queue]

    assert reasons(node()) == ["WrongScheduler", "WrongScheduler"]
    assert reasons(node(), theirs()) == ["Unschedulable", "WrongScheduler"]
    assert reasons(namespace="default") == ["Unschedulable", "WrongScheduler"]
