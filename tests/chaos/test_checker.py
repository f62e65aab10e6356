"""The checker against made-up histories, each with one thing wrong or just short of it."""

import subprocess
import sys

import pytest

from tests.chaos.checker import Change, Cluster, Need, Node, Pod, check_history, check_rest

NODE = Node("n", {"a": (16000, 100, 3), "b": (16000, 100, 3)}, 6, {})


def pod(name, memory, card=None, cores=0, **fields):
    placed = {"node": "n", "shares": (((card, memory, cores),),)} if card else {}
    return Pod(name, (Need("main", False, 1, memory, cores),), uid=name, **placed, **fields)


def history(*steps):
    """A minute apart. A bare name is a deletion."""
    changes = [Change(0, 0, False, "n", NODE)]
    for number, step in enumerate(steps, 1):
        key, value = (step, None) if isinstance(step, str) else (step.key, step)
        changes.append(Change(number, 60 * number, True, key, value))
    return changes


def found(*steps, disturbances=()):
    return [finding.kind for finding in check_history(history(*steps), disturbances)]


def found_at_rest(*pods, charged=None):
    cluster = Cluster()
    for change in history(*pods):
        cluster.apply(change)
    truth = {card: cluster.room().used[card] for card in NODE.cards}
    return [finding.kind for finding in check_rest(cluster, truth | (charged or {}))]


def test_it_imports_nothing_of_the_operator():
    probe = "import sys, tests.chaos.history; sys.exit('hami_operator' in sys.modules)"
    subprocess.run([sys.executable, "-c", probe], check=True)


@pytest.mark.parametrize(
    ("memory", "cores", "fitting"), [(8000, 0, 2), (8001, 0, 1), (1, 51, 1), (1, 0, 3)]
)
def test_overcommit_of_memory_cores_or_slots(memory, cores, fitting):
    pods = [pod(f"p{number}", memory, "a", cores) for number in range(fitting + 1)]
    assert found(*pods[:-1]) == []
    assert found(*pods, "p0") == ["overcommit"]


def test_a_share_returns_when_its_pod_has_finished_or_gone_and_no_sooner():
    first, second = pod("first", 9000, "a"), pod("second", 9000, "a")
    assert found(first, "first", second) == []
    assert found(first, first._replace(phase="Failed"), second) == []
    assert found(first, first._replace(leaving=True), second) == ["overcommit"]


def test_an_init_container_counts_at_its_peak():
    needs = (Need("setup", True, 1, 9000, 0), Need("main", False, 1, 2000, 0))
    staged = Pod("s", needs, node="n", shares=((("a", 9000, 0),), (("a", 2000, 0),)))
    assert found(staged, pod("other", 7000, "a")) == []
    assert found(staged, pod("other", 7001, "a")) == ["overcommit"]


def test_an_allocation_that_is_short_rewritten_or_anothers():
    right = pod("p", 1000, "a")
    assert found(right, right._replace(received=(("main", 1000, "a"),))) == []
    assert found(right._replace(shares=((("a", 999, 0),),))) == ["wrong allocation"]
    assert found(right, pod("p", 1000, "b")) == ["wrong allocation"]
    assert found(right, right._replace(received=(("main", 3000, "a"),))) == ["wrong allocation"]


def test_books_that_differ_from_the_truth():
    running = pod("p", 1000, "a")
    assert found_at_rest(running) == []
    assert found_at_rest(running, charged={"b": (1, 0, 1)}) == ["leak"]
    assert found_at_rest(running, charged={"a": (0, 0, 0)}) == ["undercount"]


def test_a_pod_that_waits_and_fits():
    running = pod("p", 9000, "a"), pod("q", 9000, "b")
    assert found_at_rest(*running, pod("w", 7001)) == []
    assert found_at_rest(*running, pod("w", 7000)) == ["idle room"]


def test_a_group_left_partly_bound_while_the_rest_fits():
    def group(memory, card):
        places = zip("xyz", (card, None, None), strict=True)
        return (pod(name, memory, place, group="g", minimum=3) for name, place in places)

    assert found_at_rest(*group(8000, "a")) == ["partial group"]
    assert found_at_rest(*group(8000, None)) == ["idle room"]
    assert found_at_rest(*group(9000, "a")) == []
    assert found_at_rest(*group(9000, None)) == []


LEFT, RIGHT, WHOLE = pod("left", 8000, "a"), pod("right", 8000, "a"), pod("whole", 16000, "b")
EVICTED = LEFT._replace(evicted=True, leaving=True)


def urgent(memory, *victims, priority=1):
    return pod("urgent", memory, priority=priority, victims=victims)


@pytest.mark.parametrize(
    "asker", [urgent(8000, "left"), urgent(8001, "left", "right")], ids=["one", "both"]
)
def test_an_eviction_that_was_needed(asker):
    assert found(LEFT, RIGHT, WHOLE, asker, EVICTED) == []


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param((WHOLE, urgent(8000, "right")), id="nobody asked"),
        pytest.param((WHOLE, urgent(8000, "left", priority=0)), id="equal priority"),
        pytest.param((WHOLE, urgent(8000, "left", "right")), id="one victim too many"),
        pytest.param((urgent(8000, "left"),), id="there was room"),
        pytest.param((WHOLE, urgent(8000, "left"), "urgent"), id="the preemptor had gone"),
    ],
)
def test_a_needless_eviction(steps):
    assert found(LEFT, RIGHT, *steps, EVICTED) == ["needless eviction"]


def test_room_that_appeared_during_a_fault_may_not_have_been_seen():
    steps = (LEFT, RIGHT, WHOLE, "whole", urgent(8000, "left"), EVICTED)
    assert found(*steps) == ["needless eviction"]
    assert found(*steps, disturbances=[(200, 400)]) == []
