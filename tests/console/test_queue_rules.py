"""What `why`, `fit` and `status` make of queues, drains and our gate, without a cluster."""

from dataclasses import replace
from datetime import UTC, datetime

import click
import orjson
import pytest

from hami_operator.admission.trial import Room
from hami_operator.console import status_text
from hami_operator.console.forms import Form
from hami_operator.console.holdings import Scope
from hami_operator.console.status import status
from hami_operator.console.surveys import Survey, complaint
from hami_operator.console.why import pods
from hami_operator.console.why.rollouts import Kin
from hami_operator.console.why.text import render_why
from hami_operator.formats import names
from hami_operator.formats.refusals import explain
from hami_operator.model.books import Snapshot
from hami_operator.model.disruptions import Budget
from hami_operator.model.refusals import Reason
from hami_operator.scheduling.claims import with_claims
from hami_operator.scheduling.fitting import Batch, Fitting
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.slices import finish
from hami_operator.settings import OperatorSettings
from hami_operator.vendors import DEFAULT, SHIPPED
from tests import values
from tests.bodies import pod_body
from tests.scheduling.world import World, entry

SETTINGS = OperatorSettings()


@pytest.fixture
def world():
    """Four cards, two of them guaranteed to each team."""
    world = World(patience=60)
    world.node("n1", 4)
    world.gpu_queue("a", entry(2))
    world.gpu_queue("b", entry(2))
    return world


def survey(world, namespace=""):
    """From what the API server would store."""
    live = [pod for pod in world.pods.values() if namespace in ("", pod.namespace)]
    queues = () if namespace else world.queues.values()
    books = Snapshot.of(world.nodes.values(), live, (), world.budgets.values(), queues)
    claims = (claim for uid, claim in world.claims.items() if uid in books.pods)
    said = {uid: explain(each.refusal) for uid, each in world.books.waiting.items()}
    now = datetime.fromtimestamp(world.now, UTC)
    return Survey(with_claims(books, claims, world.now), said, now, namespace)


def flat(lines):
    return " ".join(click.unstyle(" ".join(lines)).split())


def why(world, pod, as_member=False, gates=()):
    found, body = survey(world, pod.namespace * as_member), pod_body(pod.name, gpu=1)
    condition = {"type": "PodScheduled", "status": "False"}
    body["status"] = {"conditions": [condition | {"message": found.complaints.get(pod.uid, "")}]}
    body["spec"]["schedulingGates"] = [{"name": name} for name in gates]
    pod = world.pods[pod.uid]
    known = pods.from_record(pod, body, SETTINGS.defaults, found.books)
    if pods.is_ours_to_place(pod):
        known = pods.explain(known, pod, found, Planner(), Form(body, SETTINGS.public), Kin())
    return flat(render_why(known, wide=False))


def waits(world, team, seconds=10, **fields):
    (pod,) = world.create("late", namespace=team, **fields)
    world.settle(seconds)
    assert not world.pods[pod.uid].node
    return pod


def fit(world, team, count, old=(), **fields):
    pod = values.pod(wants=values.request(values.ask(0, 100, 1)), namespace=team, **fields)
    batch = Batch(pod, count, old=[each.uid for each in old])
    (outcome,) = finish(Fitting(survey(world).books, Planner()).outcomes([batch]))
    return Room.of(outcome, DEFAULT)


def test_a_limit_is_named_with_the_command_that_raises_it(world):
    world.gpu_queue("a", entry(1, 1))
    (own,) = world.run("own", namespace="a")
    said = why(world, waits(world, "a"))
    assert "QueueLimitReached" in said
    assert "; raise the limit or wait for a pod to finish" in said
    assert "a uses 1 card, with 1 guaranteed and a limit of 1" in said
    assert f"In the way: {own.key}" in said
    assert '[{"op":"add","path":"/spec/cards/0/limit","value":2}]' in said
    assert "No reclaim" not in said


def test_a_guarantee_is_not_raised_at_another_queue_s_cost(world):
    world.run("own", 2, namespace="a", preemptible=False)
    pod = waits(world, "a", preemptible=False)
    said = why(world, pod)
    assert "pods that are not preemptible use 2" in said
    assert f"Remedy: create it again without {names.PREEMPTIBLE}" in said
    assert "kubectl patch" not in said
    world.gpu_queue("b", entry(1))
    assert "give GpuQueue a guaranteed: 3" in why(world, pod)


@pytest.mark.parametrize(
    ("holders", "fields", "words"),
    [
        ("aabb", {"priority": -1}, "it would be beyond its queue's guarantee"),
        ("xxxx", {}, "held by 1 pod in no queue"),
        ("bbxx", {"cards": 2}, "within the guarantee of GpuQueue b"),
        ("bbbb", {"may_preempt": False}, "its preemptionPolicy is Never"),
    ],
)
def test_it_says_why_nothing_is_reclaimed(world, holders, fields, words):
    for team in holders:
        world.run("old", namespace=team, lasting=team == "x")
    said = why(world, waits(world, "a", **fields))
    assert words in said.partition("No reclaim:")[2]
    assert "In the way:" in said
    assert "raise its priority" not in said


def test_loans_that_are_not_preemptible_are_named(world):
    world.gpu_queue("a")
    world.gpu_queue("b", entry(4))
    world.run("old", 4, namespace="b", preemptible=False)
    world.gpu_queue("a", entry(2))
    assert "1 pod marked as not preemptible" in why(world, waits(world, "a"))


def test_a_borrower_s_budget_is_the_cause_whatever_its_priority(world):
    world.run("old", 4, namespace="b", priority=9)
    world.budgets["old"] = Budget("b", "old", (), 0)
    world.ledger.see_budget(world.budgets["old"])
    said = why(world, waits(world, "a"))
    assert "PodDisruptionBudget b/old keeps it from evicting pods; relax the budget" in said
    assert "kubectl -n b patch pdb/old" in said


def test_a_pod_that_reclaims_says_from_which_queue(world):
    world.stuck |= {pod.uid for pod in world.run("old", 4, namespace="b")}
    said = why(world, waits(world, "a", 1))
    assert "waits: WaitingForVictims" in said
    assert "Reclaims: the cards that GpuQueue b has borrowed for 1 pod" in said


@pytest.fixture
def drain(world):
    """A pod of a has waited long for all the cards. One is free, and two are b's."""
    old = [*world.run("old", 2, namespace="b"), *world.run("old", namespace="a")]
    return old, waits(world, "a", 70, cards=4)


def test_a_drain_is_shown_to_the_pod_that_starves(world, drain):
    old, large = drain
    said = why(world, large)
    assert "waits: WaitingForPodsToEnd" in said
    assert "Room on: n1" in said
    assert all(pod.key in said.partition("In the way:")[2] for pod in old)
    said = why(world, large, as_member=True)
    assert [pod.key in said for pod in old] == [False, False, True]
    assert "Room on: n1" in said


@pytest.mark.parametrize(("team", "helps"), [("a", True), ("b", False)])
def test_a_drain_is_shown_to_a_pod_that_it_keeps_out(world, drain, team, helps):
    large, small = drain[1], waits(world, team, may_preempt=False)
    assert world.reasons("late") == {Reason.DRAINING, Reason.KEPT}
    said = why(world, small)
    assert "waits: RoomKeptForOthers" in said
    assert f"Kept for: {large.key} on n1" in said
    assert ("raise its priority" in said) == helps
    room = fit(world, team, 1, may_preempt=False)
    assert (room.reason, "raise its priority" in room.message) == (Reason.KEPT, helps)
    assert large.name not in why(world, small, as_member=True)


def test_status_shows_drains_and_the_pods_outside(world, drain):
    world.tuning = world.tuning._replace(window=1)
    world.fail_over()
    waits(world, "b", outside=True)
    said = flat(status_text.render(status(survey(world), Scope()), SHIPPED, False, False))
    assert "0 wholly free" in said
    assert f"PODS TO END {drain[1].key} n1 4 3" in said
    assert "RoomKeptForOthers Outside kube-scheduler until their turn: 1 pod" in said


def test_only_another_s_gate_is_a_cause():
    world = World(window=1)
    world.node("n1")
    (old,) = world.run("old")
    waits(world, "default")
    pod = waits(world, "default", outside=True)
    for as_member in (False, True):
        said = why(world, pod, as_member, [names.GATE])
        assert "waits: CardInsufficientMemory" in said
        assert "gate" not in said
        assert "kube-scheduler says" not in said
        assert (old.key in said) != as_member
    world.put(replace(world.pods[pod.uid], gated=True))
    assert why(world, pod, gates=[names.GATE, "x.io/y"]).endswith("gates are removed: x.io/y")


def test_the_api_server_s_words_for_our_gate_are_no_complaint():
    condition = {"type": "PodScheduled", "status": "False", "message": "Scheduling is blocked"}
    status = {"conditions": [condition | {"reason": "SchedulingGated"}]}
    for gates in ([], [names.GATE], [names.GATE, "x.io/y"]):
        spec = {"schedulingGates": [{"name": name} for name in gates]}
        assert bool(complaint({"spec": spec, "status": status})) == ("x.io/y" in gates)


def test_fit_counts_loans_and_keeps_to_limits(world):
    world.gpu_queue("a", entry(2, 3))
    room = fit(world, "a", 4, outside=True)
    assert (room.queue, room.placed, room.borrowed, room.reason) == ("a", 3, 1, Reason.LIMIT)
    room = fit(world, "a", 3, preemptible=False)
    assert (room.placed, room.borrowed, room.reason) == (2, 0, Reason.GUARANTEE)
    assert fit(world, "a", 1).spare == 2
    assert (fit(world, "x", 4).queue, fit(world, "x", 4).borrowed) == ("", 0)


def test_fit_reclaims_up_to_the_guarantee_and_names_only_the_queue(world):
    old = world.run("old", 4, namespace="b", priority=9)
    room = fit(world, "a", 3)
    assert (room.placed, room.borrowed, room.reclaims) == (2, 0, {"b": 2})
    assert not any(pod.name in orjson.dumps(room).decode() for pod in old)


def test_in_fit_a_guarantee_goes_before_a_borrower_s_priority(world):
    mine = world.run("old", 2, namespace="a")
    world.run("old", 2, namespace="b", priority=9)
    waits(world, "b", priority=9)
    batch = Batch(replace(mine[0], node="", allocation=()), 2, old=[p.uid for p in mine], staying=1)
    (outcome,) = finish(Fitting(survey(world).books, Planner()).outcomes([batch]))
    assert outcome.fits
    assert not outcome.leavers


def test_the_request_is_not_blamed_when_the_right_cards_lack_cpu(world):
    world.node("n2", 1)
    world.run("hog", cards=0, cpu=world.nodes["n1"].cpu, on="n1")
    (pod,) = world.create("hungry", cards=2, cpu=1000, namespace="a")
    world.settle(5)
    said = why(world, pod)
    assert "waits: SuitableNodesRuledOut" in said
    assert "n1: less than 1 CPU is free" in said


@pytest.mark.parametrize("outside", [False, True])
def test_a_drain_does_not_hide_the_limit_that_it_waits_for(outside):
    world = World(patience=60, window=1)
    world.node("n1", 4)
    world.gpu_queue("a", entry(1, 1))
    world.run("old", namespace="a")
    world.create("hopeless", cards=5)
    world.settle(5)
    (pod,) = world.create("next", namespace="a", outside=outside)
    world.settle(70)
    told = explain(world.books.waiting[pod.uid].refusal)
    for said in (told, why(world, pod)):
        assert "WaitingForPodsToEnd" in said
        assert "too little is left of the limit for cards in GpuQueue a" in said
        assert "raise the limit" in said


def test_the_borrowers_that_a_budget_protects_are_the_ones_in_the_way(world):
    world.run("old", 3, namespace="b", lasting=True)
    world.budgets["old"] = Budget("b", "old", (), 0)
    world.ledger.see_budget(world.budgets["old"])
    world.settle(5)
    world.run("sibling", namespace="a", lasting=False)
    assert "In the way: b/" in why(world, waits(world, "a"))
