"""What stands between imagined pods and a card, besides the pods that run."""

from dataclasses import replace

from hami_operator.model.books import Snapshot
from hami_operator.model.disruptions import Budget
from hami_operator.scheduling import fitting
from tests.admission.test_trial import question, rooms
from tests.values import ask, node, place, pod


def update(*waiting, staying=0, **options):
    """Two old pods hold both cards, and two new ones replace them."""
    old = [pod(ask(), namespace="team") for _ in range(2)]
    books = place(Snapshot.of([node(cards=2)], waiting), *old)
    asked = question(2, old=tuple(each.uid for each in old), **options)
    return books, replace(asked, staying=staying)


def waiter(*asks, **fields):
    return pod(*asks or [ask()], name="private", namespace="other", **fields)


async def test_pods_that_wait_take_the_room_that_old_pods_leave():
    for staying in (0, 1, 2):
        (room,) = await rooms(*update(waiter(), waiter(), staying=staying))
        assert room.placed == 0
        assert "pods that already wait" in room.message
        assert "private" not in str(room)
    assert (await rooms(*update(waiter())))[0].placed == 1


async def test_a_waiting_pod_that_cannot_use_the_room_takes_none():
    (room,) = await rooms(*update(waiter(ask(90000)), waiter(gated=True), staying=1))
    assert (room.placed, room.reason) == (2, "")


async def test_a_lower_pod_gets_the_room_only_while_no_new_pod_exists():
    (room,) = await rooms(*update(waiter(), staying=1, spec={"priority": 9}))
    assert (room.placed, room.evictions) == (2, 0)
    (room,) = await rooms(*update(waiter(), spec={"priority": 9}))
    assert (room.placed, room.evictions) == (2, 1)


async def test_behind_too_long_a_queue_nothing_is_promised(monkeypatch):
    monkeypatch.setattr(fitting, "MOST_WORK", 300)
    (room,) = await rooms(*update(*(waiter(ask(90000 + n)) for n in range(9))))
    assert (room.reason, room.placed) == ("Unknown", None)


async def test_a_budget_that_blocks_preemption_is_the_cause_and_has_no_name():
    books = place(Snapshot.of([node()]), pod(ask(), namespace="other"))
    books = books.with_budget(Budget("other", "private", (), 0))
    (room,) = await rooms(books, question(spec={"priority": 9}))
    assert "a PodDisruptionBudget keeps it from evicting pods;" in room.message
    assert "ask for" not in room.message
    assert "private" not in str(room)
    for asked in (question(), question(spec={"priority": 9}, mem=17000)):
        assert "Budget" not in (await rooms(books, asked))[0].message
