"""How long a replica may write, from what it reads in the Lease."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hami_operator.cache.device_cache import DeviceCache
from hami_operator.cluster import leadership
from hami_operator.cluster.leadership import Leadership
from hami_operator.reconciler.term import NotNow, Term


def lease(renewal, holder="us_1", transitions=0, **metadata):
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 10, "renewTime": str(renewal)}
    return {"metadata": metadata, "spec": spec | {"leaseTransitions": transitions}}


def term_at(now, *reads):
    """Each read is the Lease and the time at which the read was begun."""
    follower = Leadership(None, "hami-system", "us")
    for read in reads:
        follower.observe(*read)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(leadership, "time", SimpleNamespace(monotonic=lambda: now))
        return follower.term


def test_a_lease_of_unknown_age_gives_no_right():
    assert not term_at(100, (lease(1), 100))
    assert not term_at(101, (lease(1), 100), (lease(1), 101))


def test_a_renewal_counts_from_the_last_read_that_did_not_show_it():
    reads = (lease(1), 100), (lease(2), 101), (lease(2), 107)
    assert term_at(107.9, *reads)
    assert not term_at(108, *reads)


def test_after_a_pause_it_takes_a_second_renewal_to_lead_again():
    reads = (lease(1), 100), (lease(2), 101), (lease(3), 200)
    assert not term_at(200, *reads)
    assert term_at(201, *reads, (lease(4), 201))


@pytest.mark.parametrize("then", [None, lease(3, ""), lease(3, "them_1"), lease(3, "us_too_1")])
def test_the_term_ends_as_soon_as_the_lease_is_seen_not_to_be_ours(then):
    assert not term_at(102, (lease(1), 100), (lease(2), 101), (then, 102))


def test_a_lease_that_went_away_and_came_back_unseen_is_a_new_term():
    reads = (lease(1), 100), (lease(2), 101)
    later = (lease(3), lease(3, transitions=2), lease(3, "us_2"))
    same, *others = (term_at(102, *reads, (each, 102)) for each in later)
    assert same == term_at(102, *reads)
    assert all(others)
    assert same not in others


@pytest.mark.parametrize(("field", "leads"), [("f:holderIdentity", True), ("f:renewTime", False)])
def test_replicas_on_one_host_are_told_apart_by_who_wrote_the_holder(field, leads):
    managers = [{"manager": "us", "fieldsV1": {"f:spec": {field: {}}}}]
    ours = lease(2, "host_1", managedFields=managers)
    assert bool(term_at(101, (None, 100), (ours, 101))) == leads


@given(
    renewals=st.lists(st.floats(1, 60), min_size=1, unique=True),
    gaps=st.lists(st.tuples(st.floats(0, 15), st.floats(0, 15)), min_size=1, max_size=12),
)
def test_we_stop_before_a_rival_can_start_however_slow_the_reads(renewals, gaps):
    """The server answers each read some time after it was begun."""
    reads, now = [], 1.0
    for pause, transit in gaps:
        started, now = now + pause, now + pause + transit
        shown = max((each for each in renewals if each <= now), default=0)
        reads.append((lease(shown), started))
    assert not term_at(max(now, shown + 10), *reads)


def a_term():
    parts = SimpleNamespace(leadership=SimpleNamespace(term="t"), cache=DeviceCache(), api="api")
    return Term(parts, "t")


async def test_a_term_ends_even_if_a_task_takes_its_cancellation_for_a_time_out():
    async def retrying():
        with suppress(asyncio.CancelledError):
            await asyncio.Future()
        await asyncio.Future()

    term = a_term()
    task = term.spawn(retrying())
    await asyncio.sleep(0)
    await asyncio.wait_for(term.end(), 30)
    assert task.cancelled()


async def test_an_ended_term_stays_ended_though_the_lease_is_ours_again():
    term = a_term()
    assert term.api
    await term.end()
    with pytest.raises(NotNow):
        term.api  # noqa: B018
    with pytest.raises(asyncio.CancelledError):
        await term.spawn(asyncio.sleep(0))
