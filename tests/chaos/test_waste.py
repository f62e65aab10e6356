"""The checker against made-up histories with moves and idle victims."""

import pytest

from tests.bodies import pod_body
from tests.chaos.checker import review
from tests.chaos.objects import Berth, Report, read_pod, read_report
from tests.chaos.test_checker import (
    NODE,
    WHOLE,
    evicted,
    found,
    found_at_rest,
    history,
    placed,
    pod,
    urgent,
)

MOVER = pod("mover", 7000, "a", owner="set", movable=True)
FIRM, HEIR = pod("firm", 8000, "b"), pod("heir", 7000, owner="set")


def berth(victim, card):
    return Berth(victim.uid, "n", (((card, victim.needs[0].memory, 0),),))


ASKER = urgent(16000, "mover", priority=0, berths=(berth(MOVER, "b"),))
MOVE = (MOVER, FIRM, ASKER, evicted(MOVER), "mover")
SERVED, REPLACED = placed(ASKER, "a"), (HEIR, placed(HEIR, "b"))
IN_VAIN = ["move in vain"]


def test_a_move_needs_no_rank():
    assert found(*MOVE, SERVED, *REPLACED) == []


@pytest.mark.parametrize("fields", [{"movable": False}, {"owner": ""}, {"group": "g"}])
def test_a_move_of_a_pod_that_did_not_agree_or_cannot_be_moved(fields):
    victim = MOVER._replace(**fields)
    assert "wrong move" in found(victim, FIRM, ASKER._replace(priority=9), evicted(victim))


def test_agreeing_to_a_move_is_not_agreeing_to_an_eviction():
    assert "needless eviction" in found(MOVER, FIRM, ASKER._replace(berths=()), evicted(MOVER))


def test_a_move_that_nobody_needed():
    assert "needless eviction" in found(MOVER, ASKER, evicted(MOVER))


def test_a_pod_may_be_moved_out_of_the_way_of_anothers_replacement():
    def findings(memory):
        node = NODE._replace(cards=NODE.cards | {"c": (16000, 100, 3)})
        second = pod("second", 2000, "b", owner="other", movable=True)
        berths = berth(MOVER, "b"), berth(second, "c")
        asker = ASKER._replace(victims=("mover", "second"), berths=berths)
        staying = pod("p", memory, "b"), pod("q", 14000, "c")
        return found(node, MOVER, second, *staying, asker, evicted(second))

    assert "needless eviction" not in findings(7001)
    assert "needless eviction" in findings(7000)


def test_after_a_move_both_pods_have_to_run_by_the_next_rest():
    assert found(*MOVE, *REPLACED) == ["eviction in vain"]
    assert found(*MOVE, SERVED) == IN_VAIN
    assert found(*MOVE, SERVED, HEIR) == IN_VAIN
    assert found(*MOVE, SERVED, *REPLACED, calms=[450]) == IN_VAIN
    assert found_at_rest(*MOVE, SERVED) == IN_VAIN


def test_a_berth_is_only_for_a_pod_that_outranks_the_replacement():
    def steps(priority):
        thief = pod("thief", 2000, priority=priority)
        return *MOVE, SERVED, thief, placed(thief, "b"), "thief"

    assert found(*steps(0), *REPLACED) == IN_VAIN
    assert review(history(*steps(1))) == ([], {"a pod of higher priority took the room": 1})


def test_a_move_is_excused_if_its_berths_card_goes():
    less = NODE._replace(cards={"a": NODE.cards["a"]})
    assert review(history(*MOVE, SERVED, less)) == ([], {"a card or node was removed": 1})


def test_a_berth_is_not_idle_room():
    def findings(*more):
        return found_at_rest(*MOVE, SERVED, *more)

    assert "idle room" not in findings(pod("w", 1001))
    assert "idle room" in findings(pod("w", 1000))
    assert "idle room" in findings(pod("w", 1001, priority=1))
    assert findings(HEIR) == ["idle room"]
    assert findings(HEIR, "heir", pod("w", 8000)) == ["idle room"]


SLEEPER = pod("sleeper", 16000, "a", priority=5, owner="set", idle_after=600)
WAITER = urgent(16000, "sleeper", priority=0, idlers=("sleeper",))


def idle_eviction(*seconds, victim=SLEEPER, waiter=WAITER):
    reports = (Report("n", {} if each is None else {"sleeper": each}) for each in seconds)
    return victim, WHOLE, *reports, waiter, evicted(victim), "sleeper", placed(waiter, "a")


def test_an_idle_pod_goes_for_any_other():
    assert found(*idle_eviction(600)) == []


@pytest.mark.parametrize("seconds", [(), (599,), (600, None)], ids=["unknown", "early", "woken"])
def test_a_victim_that_was_not_idle_long_enough(seconds):
    assert found(*idle_eviction(*seconds)) == ["not idle"]


def test_an_idle_victim_has_to_agree_and_to_be_needed():
    silent = SLEEPER._replace(idle_after=float("inf"))
    assert found(*idle_eviction(600, victim=silent)) == ["needless eviction"]
    assert found(*(step for step in idle_eviction(600) if step != WHOLE)) == ["needless eviction"]


def test_an_idle_pods_replacement_evicts_nobody_whether_or_not_it_is_marked():
    def steps(**fields):
        again = urgent(16000, "whole", priority=5, name="again", **fields)
        return *idle_eviction(600), again, evicted(WHOLE), "whole", placed(again, "b")

    assert found(*steps(owner="other")) == []
    assert found(*steps(owner="set")) == ["taking turns"]
    assert found(*steps(meek=True)) == ["wrong mark", "taking turns"]


def test_it_reads_consent_plans_and_reports():
    plan = """{"victims": ["m", "i"], "replacements": [
        {"victim": "m", "node": "n", "devices": "b,NVIDIA,7000,0:;"}, {"victim": "i"}]}"""
    notes = {"idle-after": "30m", "movable": "true", "replaces-idle": "true", "preemption": plan}
    body = pod_body(annotations={f"hami.io/{key}": text for key, text in notes.items()})
    owners = [{"kind": "Job", "uid": "job"}, {"kind": "StatefulSet", "uid": "set"}]
    body["metadata"] |= {"namespace": "team", "uid": "u", "ownerReferences": owners}
    read = read_pod(body | {"status": {"phase": "Pending"}})
    assert (read.owner, read.movable, read.idle_after, read.meek) == ("set", True, 1800, True)
    assert (read.berths, read.idlers) == ((berth(pod("m", 7000), "b"),), ("i",))
    pods = [{"uid": "i", "idleSeconds": 5}, {"uid": "b", "busy": True}]
    assert read_report({"metadata": {"name": "n"}, "pods": pods}) == Report("n", {"i": 5})
