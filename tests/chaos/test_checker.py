"""The checker against made-up histories, each with one thing wrong or just short of it."""

import subprocess
import sys

import pytest

from tests.bodies import apart, container, pod_body
from tests.chaos.checker import check_rest, review
from tests.chaos.objects import (
    BY_EVICTION,
    BY_SCHEDULER,
    Budget,
    Change,
    Need,
    Node,
    Pod,
    Queue,
    Quota,
    Report,
    read_pod,
)
from tests.chaos.room import Cluster

NODE = Node("n", {"a": (16000, 100, 3), "b": (16000, 100, 3)}, 6, {}, (4000, 1000))
KINDS = {Pod: "pods", Node: "nodes", Quota: "quotas", Queue: "queues", Budget: "budgets"}
KINDS[Report] = "reports"
WEB = frozenset({("app", "web")})


def pod(name, memory, card=None, cores=0, **fields):
    placed = {"node": "n", "shares": (((card, memory, cores),),)} if card else {}
    return Pod(name, (Need("main", False, 1, memory, cores),), uid=name, **placed, **fields)


def history(*steps):
    """A minute apart. A bare name is a deletion."""
    changes = []
    for number, step in enumerate((NODE, *steps)):
        if isinstance(step, str):
            kind, key, value = "nodes" if step == NODE.name else "pods", step, None
        else:
            kind, key, value = KINDS[type(step)], step[0] or "only", step
        changes.append(Change(number, 60 * number, kind, key, value))
    return changes


def found(*steps, disturbances=(), calms=()):
    return [finding.kind for finding in review(history(*steps), disturbances, calms).findings]


def needless(*steps, **times):
    return "needless eviction" in found(*steps, **times)


def found_at_rest(*pods, charged=None, window=0):
    cluster = Cluster()
    for change in history(*pods):
        cluster.apply(change)
    truth = {card: cluster.room().used[card] for card in cluster.queues_in_force.cards}
    return [finding.kind for finding in check_rest(cluster, truth | (charged or {}), window)]


def test_it_imports_nothing_of_the_operator():
    probe = "import sys, tests.chaos.checker, tests.chaos.history"
    probe += "; sys.exit('hami_operator' in sys.modules)"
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


FIRM = {"preemptible": False}
OBSTACLES = [
    pytest.param({"host": (3000, 0)}, {"host": (1001, 0)}, (), id="CPU"),
    pytest.param({"host": (0, 1000)}, {"host": (0, 1000)}, (), id="extended resource"),
    pytest.param({"labels": WEB}, {"shuns": (WEB,)}, (), id="its anti-affinity"),
    pytest.param({"shuns": (WEB,)}, {"labels": WEB}, (), id="another's anti-affinity"),
    pytest.param({}, {}, (Quota("", 15999, 100),), id="quota"),
    pytest.param({}, {}, (Quota("", 99999, 100, 1),), id="quota on cards"),
    pytest.param({}, {}, (Queue("q", ("",), 0, 0.9),), id="queue's limit"),
    pytest.param(FIRM, FIRM, (Queue("q", ("",), 0.9),), id="queue's guarantee"),
]
"""What a running pod of 8000 MiB has, what a second such pod wants, and what else there is."""


@pytest.mark.parametrize(("held", "wanted", "more"), OBSTACLES)
def test_a_pod_may_wait_for_more_than_cards(held, wanted, more):
    waiter = pod("w", 8000, **wanted)
    assert found_at_rest(*more, pod("p", 8000, "a", **held), waiter) == []
    assert found_at_rest(*more, waiter) == ["idle room"]


def test_quotas_and_anti_affinity_end_at_the_namespace():
    theirs = pod("other/p", 8000, "a", labels=WEB)
    assert found_at_rest(Quota("", 8000, 0), theirs, pod("w", 8000, shuns=(WEB,))) == ["idle room"]


@pytest.mark.parametrize(("memory", "cores"), [(3001, 0), (1, 21)])
def test_a_binding_past_a_quota(memory, cores):
    start = (Quota("", 8000, 50), pod("p", 5000, "a", 30))
    assert found(*start, pod("q", 3000, "b", 20)) == []
    assert found(*start, pod("q", memory, "b", cores)) == ["over quota"]


def test_it_reads_what_a_pod_asks_of_its_host():
    members = (container(cpu="500m", fabric=1), container("side", cpu=1))
    body = pod_body("p", *members, init=[container("i", cpu=1, fabric=2)], spec=apart(app="web"))
    body["metadata"] |= {"namespace": "team", "uid": "u"}
    read = read_pod(body | {"status": {"phase": "Pending"}})
    assert (read.namespace, read.host, read.shuns) == ("team", (1500, 2000), (WEB,))


def test_a_group_left_partly_bound_while_the_rest_fits():
    def group(memory, card):
        places = zip("xyz", (card, None, None), strict=True)
        return (pod(name, memory, place, group="g", minimum=3) for name, place in places)

    assert found_at_rest(*group(8000, "a")) == ["partial group"]
    assert found_at_rest(*group(8000, None)) == ["idle room"]
    assert found_at_rest(*group(9000, "a")) == []
    assert found_at_rest(*group(9000, None)) == []


LEFT, RIGHT, WHOLE = pod("left", 8000, "a"), pod("right", 8000, "a"), pod("whole", 16000, "b")


def evicted(victim, how=BY_EVICTION):
    return victim._replace(evicted=how, leaving=True)


EVICTED = evicted(LEFT)


def urgent(memory, *victims, priority=1, name="urgent", **fields):
    return pod(name, memory, priority=priority, victims=victims, target="n", **fields)


def placed(waiter, card):
    return waiter._replace(node="n", shares=(((card, waiter.needs[0].memory, 0),),))


@pytest.mark.parametrize(
    "asker", [urgent(8000, "left"), urgent(8001, "left", "right")], ids=["one", "both"]
)
def test_an_eviction_that_was_needed(asker):
    assert not needless(LEFT, RIGHT, WHOLE, asker, EVICTED)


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
    assert needless(LEFT, RIGHT, *steps, EVICTED)


def test_room_that_appeared_during_a_fault_may_not_have_been_seen():
    steps = (LEFT, RIGHT, WHOLE, "whole", urgent(8000, "left"), EVICTED)
    assert needless(*steps)
    assert not needless(*steps, disturbances=[(200, 400)])
    assert needless(*steps, disturbances=[(200, 400)], calms=[250])


@pytest.mark.parametrize(("held", "wanted", "more"), OBSTACLES)
def test_an_eviction_may_be_needed_for_more_than_cards(held, wanted, more):
    victim, asker = LEFT._replace(**held), urgent(8000, "left", **wanted)
    assert not needless(*more, victim, asker, evicted(victim))
    assert needless(LEFT, asker, EVICTED)


def test_room_may_be_kept_for_a_waiting_pod_whose_turn_comes_first():
    def steps(priority):
        earlier = pod("earlier", 16000, priority=priority, refused=True)
        return LEFT, RIGHT, earlier, urgent(8000, "left"), EVICTED

    assert not needless(*steps(priority=1))
    assert needless(*steps(priority=0))


def test_a_group_may_go_whole_but_not_where_another_victim_is_enough():
    left, right = (each._replace(group="g", minimum=2) for each in (LEFT, RIGHT))
    assert not needless(left, right, WHOLE, urgent(8000, "left", "right"), evicted(left))
    assert needless(left, right, WHOLE, urgent(8000, "left", "right", "whole"), evicted(left))


def test_a_group_that_preempts_has_no_victim_to_spare():
    def steps(memory):
        pair = (urgent(memory, "left", "right", name=n, group="g", minimum=2) for n in "xy")
        return LEFT, RIGHT, WHOLE, *pair, EVICTED

    assert not needless(*steps(4001))
    assert needless(*steps(4000))


def test_kube_scheduler_may_delete_a_victim_before_anything_names_it():
    hog, asker = LEFT._replace(host=(4000, 0)), pod("urgent", 1, priority=1, host=(1, 0))
    steps = (hog, asker, evicted(hog, BY_SCHEDULER), asker._replace(target="n"))
    assert not needless(*steps, disturbances=[(170, 250)])
    assert needless(hog, asker, evicted(hog, BY_SCHEDULER))


@pytest.mark.parametrize(("allowed", "broken"), [(0, True), (1, True), (2, False)])
def test_kube_schedulers_deletions_must_keep_within_a_budget(allowed, broken):
    guarded = [each._replace(labels=WEB, phase="Running") for each in (LEFT, RIGHT)]
    deletions = (evicted(each, BY_SCHEDULER) for each in guarded)
    steps = (Budget("", WEB, allowed), *guarded, WHOLE, urgent(9000, "left", "right"), *deletions)
    assert ("broken budget" in found(*steps)) == broken


def test_an_eviction_under_a_budget_may_land_after_its_preemptor_found_other_room():
    def findings(labels):
        victim, asker = LEFT._replace(labels=labels), urgent(8000, "left")
        steps = (Budget("", WEB, 1), victim, RIGHT, WHOLE, asker, "whole", placed(asker, "b"))
        *changes, last = history(*steps, evicted(victim))
        timed = [change._replace(time=change.revision) for change in changes]
        return review([*timed, last._replace(time=last.revision + 5)]).findings

    assert not findings(WEB)
    assert findings(frozenset())


URGENT, IN_VAIN = urgent(8000, "left"), ["eviction in vain"]
PREEMPTION = (LEFT, RIGHT, WHOLE, URGENT, EVICTED)


def test_a_preemptor_has_to_run_by_the_next_rest():
    steps = (*PREEMPTION, "left", placed(URGENT, "a"))
    assert found(*steps) == []
    assert found(*steps[:-1]) == IN_VAIN
    assert found(*steps, calms=[390]) == IN_VAIN


def test_a_preemptor_that_runs_only_by_luck_does_not_make_up_for_its_plan():
    hog, asker = WHOLE._replace(host=(4000, 0)), URGENT._replace(host=(1, 0))
    assert found(LEFT, RIGHT, hog, asker, EVICTED, "left", "whole", placed(asker, "a")) == IN_VAIN


def test_a_group_that_preempts_has_to_reach_its_minimum():
    x, y = (urgent(4000, "left", name=name, group="g", minimum=2) for name in "xy")
    steps = (LEFT, RIGHT, WHOLE, x, y, EVICTED, "left", placed(x, "a"))
    assert found(*steps) == IN_VAIN
    assert found(*steps, placed(y, "a")) == []


def taking(priority):
    thief = pod("thief", 8000, priority=priority)
    return "left", thief, placed(thief, "a")


@pytest.mark.parametrize(
    ("then", "excuse"),
    [
        (["urgent"], "the preemptor was deleted"),
        (taking(priority=2), "a pod of higher priority took the room"),
        (["n"], "a card or node was removed"),
        ([NODE._replace(cards={"b": NODE.cards["b"]})], "a card or node was removed"),
    ],
)
def test_an_eviction_in_vain_is_excused_and_counted_if_the_cluster_changed(then, excuse):
    assert review(history(*PREEMPTION, *then)) == ([], {excuse: 1})


@pytest.mark.parametrize(
    "then",
    [
        pytest.param(taking(priority=1), id="an equal took the room"),
        pytest.param([NODE._replace(labels={"new": "label"})], id="the node lost nothing"),
        pytest.param([NODE._replace(name="m"), NODE._replace(name="m", cards={})], id="elsewhere"),
    ],
)
def test_other_changes_excuse_nothing(then):
    assert found(*PREEMPTION, *then) == IN_VAIN


def queue(name, *amounts, **fields):
    return Queue(name, (name,), *amounts, **fields)


@pytest.mark.parametrize(
    ("queues", "fields"),
    [
        pytest.param([queue("x", 0, 1)], {}, id="its own"),
        pytest.param([queue("top", 0, 1), queue("x", parent="top")], {}, id="its parent's"),
        pytest.param([queue("x", 1)], FIRM, id="the guarantee, if not preemptible"),
    ],
)
def test_a_binding_past_a_queues_limit(queues, fields):
    start = (*queues, pod("x/p", 8000, "a", **fields))
    assert found(*start, pod("x/q", 8000, "b", 50, **fields)) == []
    assert found(*start, pod("x/q", 8001, "b", **fields)) == ["over limit"]
    assert found(*start, pod("x/q", 1, "b", 51, **fields)) == ["over limit"]


def test_a_binding_past_a_quota_on_cards():
    start = (Quota("", 9999, 100, 2), pod("p", 1, "a"), pod("q", 1, "a"))
    assert found(*start) == []
    assert found(*start, pod("r", 1, "b")) == ["over quota"]


LOAN, KEPT = pod("y/loan", 16000, "a", priority=9), pod("y/kept", 16000, "b")
OWNER = pod("x/owner", 16000, victims=(LOAN.uid,), target="n", kept=((("a", 16000, 0),),))
FAIR = queue("x", 1), queue("y", 1)


def reclaim(*queues, loan=LOAN):
    return *queues, loan, KEPT, OWNER, evicted(loan), loan.key, placed(OWNER, "a")


def test_a_reclaim_takes_a_loan_of_any_priority():
    assert found(*reclaim(*FAIR)) == []


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param(reclaim(queue("x", 1), queue("y", 2)), id="within its guarantee"),
        pytest.param(
            reclaim(queue("x", 1), queue("top", 2), queue("y", parent="top")), id="or its parent's"
        ),
        pytest.param(reclaim(queue("x", 1)), id="in no queue"),
        pytest.param(reclaim(queue("x", 0.9), queue("y", 1)), id="for a borrower"),
        pytest.param(reclaim(*FAIR, loan=LOAN._replace(**FIRM)), id="not preemptible"),
    ],
)
def test_a_wrong_reclaim(steps):
    assert found(*steps) == ["wrong reclaim"]


def test_a_plans_earlier_victims_count_as_gone():
    both = OWNER._replace(victims=(LOAN.uid, KEPT.uid))
    assert "wrong reclaim" not in found(*FAIR, LOAN, KEPT, both, evicted(LOAN))
    assert "wrong reclaim" in found(*FAIR, LOAN, KEPT, both, evicted(LOAN), evicted(KEPT))


def test_a_victim_that_reclaims_back():
    again = pod("y/again", 16000, victims=(OWNER.uid,), target="n")
    assert "back and forth" in found(*reclaim(*FAIR), again, evicted(placed(OWNER, "a")))


def test_a_reclaimer_has_to_run_and_no_priority_in_another_queue_excuses_it():
    thief = pod("y/thief", 16000, priority=99)
    assert found(*reclaim(*FAIR)[:-1]) == IN_VAIN
    assert found(*reclaim(*FAIR)[:-1], thief, placed(thief, "a")) == IN_VAIN


def test_a_pod_that_waits_and_could_plainly_reclaim():
    waiter = pod("x/w", 16000)
    assert found_at_rest(*FAIR, LOAN, KEPT, waiter) == ["unmet guarantee"]
    assert found_at_rest(queue("x", 0.9), queue("y", 1), LOAN, KEPT, waiter) == []
    assert found_at_rest(queue("x", 1), queue("y", 2), LOAN, KEPT, waiter) == []
    assert found_at_rest(queue("x", 1), LOAN, KEPT, waiter) == []
    assert found_at_rest(*FAIR, Budget("y", frozenset(), 0), LOAN, KEPT, waiter) == []


def test_a_drain_keeps_room_but_not_from_a_pod_that_outranks_it():
    large = pod("large", 16000, patient=True, target="n", kept=((("a", 16000, 0),),))
    assert found_at_rest(LEFT, WHOLE, large, pod("w", 8000)) == []
    assert found_at_rest(LEFT, WHOLE, large, pod("w", 8000, priority=1)) == ["idle room"]
    assert found_at_rest(WHOLE, large) == ["idle room"]


def test_nobody_is_evicted_for_a_drain():
    assert needless(LEFT, RIGHT, WHOLE, URGENT._replace(patient=True), EVICTED)


def test_a_pod_that_is_stranded_behind_the_gate():
    full = LEFT, WHOLE, pod("inside", 9000)
    assert found_at_rest(*full, pod("w", 9000, outside=True), window=1) == []
    assert found_at_rest(*full, pod("w", 9000, outside=True), window=2) == ["stranded"]
    assert found_at_rest(*full, pod("w", 8000, outside=True), window=1) == ["idle room"]
