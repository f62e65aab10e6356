"""What the reconciler writes to pods, and when it must not."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from hami_operator.cluster.api import Conflict, Rejected
from hami_operator.formats import names
from hami_operator.formats.limits import Defaults
from hami_operator.formats.nodes import read_node
from hami_operator.formats.pods import read_pod
from hami_operator.model.books import FOR_GOOD, Snapshot
from hami_operator.model.reservations import Claim, Preemption
from hami_operator.reconciler.awaiting import ending
from hami_operator.reconciler.evicting import Evictor
from hami_operator.reconciler.labelling import Labeller
from hami_operator.reconciler.prompting import Prompter
from hami_operator.reconciler.takeover import Takeover
from hami_operator.sandbox import samples
from hami_operator.scheduling.effects import Prepare, Wake
from hami_operator.vendors import DEFAULT
from tests.bodies import pod_body

SHARE = "GPU-n-0,NVIDIA,4864,15:;"


def stored(version, node="", **annotations):
    body = pod_body(gpu=1, mem=4000, annotations=annotations, spec={"nodeName": node})
    body["metadata"] |= {"uid": "uid", "resourceVersion": str(version)}
    return body


async def test_a_pod_is_labelled_only_once_its_instances_are_made():
    term = Mock(api=AsyncMock())
    labeller, empty = (
        Labeller(term),
        Snapshot().with_node(read_node(samples.mig_node("n", DEFAULT))),
    )
    for phase, left, writes in (("allocating", SHARE, 0), ("success", ";", 1)):
        notes = {DEFAULT.allocated: SHARE, DEFAULT.to_allocate: left, names.BIND_PHASE: phase}
        books = empty.with_pod(read_pod(stored(1, "n", **notes), Defaults()))
        term.parts.cache.snapshot.return_value = books
        await labeller.tick(books)
        assert term.api.patch.await_count == writes


@pytest.mark.parametrize(("node", "versions"), [("n", [1]), ("", [1, 2])])
async def test_a_new_leader_does_not_touch_a_pod_whose_binding_has_won(node, versions):
    touch = AsyncMock(side_effect=[Conflict(409, "changed"), None])
    api = SimpleNamespace(get=AsyncMock(return_value=stored(2, node)))
    takeover = Takeover(Mock(touch=touch, api=api), Mock(), Mock())
    assert await takeover._touch(read_pod(stored(1), Defaults()))
    assert [call.kwargs["version"] for call in touch.await_args_list] == versions


async def test_a_binding_can_wait_for_a_wake_up_that_is_under_way():
    prompter, pod = Prompter(Mock(), Mock()), read_pod(stored(1), Defaults())
    async with prompter.turn(pod):
        finished = asyncio.create_task(prompter.finish(pod))
        await asyncio.sleep(0)
        assert not finished.done()
    await finished


def two_instances(left):
    """A running pod, and one of which the plugin has this much left to serve."""
    books = Snapshot().with_node(read_node(samples.mig_node("n", DEFAULT)))
    for uid, text in (("victim", ";"), ("new", left)):
        body = stored(1, "n", **{DEFAULT.allocated: SHARE, DEFAULT.to_allocate: text})
        body["metadata"] |= {"uid": uid, "name": uid}
        books = books.with_pod(read_pod(body, Defaults()))
    return books


def test_an_instance_waits_for_a_pod_that_we_are_evicting_and_not_for_one_that_we_may():
    books = two_instances(";")
    for party, holder in (("planner", ""), (FOR_GOOD, "terminating pod default/victim")):
        leaving = books.with_departures([books.charges["victim"]], party)
        assert ending(leaving, leaving.book("n")) == holder


async def test_an_eviction_waits_for_the_instances_that_are_being_made():
    term, changed = Mock(), asyncio.Event()
    term.parts.settings.defaults, cache = Defaults(), term.parts.cache
    cache.snapshot.return_value, cache.next_change.return_value = two_instances(SHARE), changed
    victims = [cache.snapshot().charges["victim"]]
    waiting = asyncio.create_task(Evictor(term, Mock(), Mock())._let_hand_overs_end(victims))
    await asyncio.sleep(0)
    assert not waiting.done()
    cache.snapshot.return_value = two_instances(";")
    changed.set()
    await waiting


@pytest.mark.parametrize("status", [403, 422])
async def test_a_wake_up_that_is_refused_is_logged_and_tried_again(status, caplog):
    pod, scheduler = read_pod(stored(1), Defaults()), Mock()
    term = Mock(touch=AsyncMock(side_effect=[Rejected(status, "a webhook says no"), None]))
    term.parts.cache.snapshot.return_value = Snapshot().with_pod(pod)
    await Prompter(term, Mock(deciding=lambda: nullcontext(scheduler))).wake(Wake(pod))
    assert term.touch.await_count == 2
    assert f"Cannot wake pod {pod.key}: a webhook says no" in caplog.text
    scheduler.wake_failed.assert_called_once_with(pod.uid)


async def test_a_preemptor_is_told_when_a_dry_run_is_refused():
    books = two_instances(";")
    victim, seat = books.charges["victim"], books.charges["new"]
    plan = Preemption(party="new", members=("new",), since=0, until=0, victims=(victim,))
    term = Mock(api=Mock(post=AsyncMock(side_effect=[Rejected(403, "a policy says no"), {}])))
    driver = Mock(deciding=lambda: nullcontext(Mock()))
    await Evictor(term, driver, Mock()).prepare(Prepare(plan, (Claim(seat, ()),), False))
    _, event = term.api.post.await_args.args
    assert (event["involvedObject"]["name"], event["reason"]) == ("new", "EvictionRefused")
