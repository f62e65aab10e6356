"""An eviction's log line and Events name its real cause."""

import pytest

from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Group
from hami_operator.model.queues import Queue
from hami_operator.model.quotas import Quota
from hami_operator.model.reservations import Claim, Drain, Ground, Preemption
from hami_operator.reconciler.announcing import Causes, drain_line
from hami_operator.scheduling.effects import Evict
from tests.values import ask, node, place, pod

BOOKS = Snapshot.of(
    [node("n1", 4), node("n2", 4)],
    quotas=[Quota("free", "memory", memory=10**6)],
    queues=[Queue("a", ("a",)), Queue("b", ("b",))],
)
PLAN = {"party": "", "members": (), "since": 0, "until": 0}


def charge(namespace, on="n1", asks=1, **fields):
    placed = pod(*[ask()] * asks, namespace=namespace, **fields)
    return place(BOOKS, placed, on=on).charges[placed.uid]


def notice(namespace, guarantee, *victims):
    plan = Preemption(**PLAN, victims=victims, ground=Ground(guarantee))
    return Causes(BOOKS, Evict(plan, (charge(namespace, priority=5),))).notice(victims[0])


def test_a_reclaim_names_both_queues_and_only_the_log_names_both_pods():
    victim = charge("b", priority=9)
    found = notice("a", "a", victim)
    (_, _, told), (preemptor, _, telling) = found.events
    assert found.cause == "reclaim"
    assert all("guarantee of GpuQueue a" in each for each in (found.line, told, telling))
    assert "GpuQueue b had borrowed" in told
    assert "priority" not in found.line + told
    assert {victim.pod.key, preemptor.key + ","} <= set(found.line.split())
    assert preemptor.name not in told
    assert victim.pod.name not in telling


@pytest.mark.parametrize("victim", [charge("a"), charge("free"), charge("b", asks=0)])
def test_a_plan_that_reclaims_takes_its_other_victims_by_priority(victim):
    found = notice("a", "a", victim, charge("b"))
    assert found.cause == "priority"
    assert "higher priority (5 against 0)" in found.events[0][2]


@pytest.mark.parametrize(
    ("namespace", "words"), [("free", "ResourceQuota memory"), ("a", "ueue a")]
)
def test_a_victim_on_another_node_is_told_what_it_shares_with_the_preemptor(namespace, words):
    found = notice(namespace, "", charge(namespace, "n2"))
    assert all(text.endswith(words) for text in (found.line, *(e[2] for e in found.events)))


def test_a_launcher_goes_as_a_loan_with_its_group():
    group = Group("b", "training", 2)
    found = notice("a", "a", charge("b", "n2", 0, group=group), charge("b", group=group))
    assert found.cause == "reclaim"
    assert found.line.endswith("group to leave n1")


def test_a_drain_names_its_party_and_its_place():
    claims = [Claim(charge("a", on, group=Group("a", "training", 2)), ()) for on in ("n2", "n1")]
    drain = Drain(**PLAN, awaited=(charge("b"),))
    assert "on n1 and 1 more for group a/training" in drain_line(drain, claims)
    assert f"on n2 for pod {claims[0].seat.pod.key}" in drain_line(drain, claims[:1])
