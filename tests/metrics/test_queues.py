"""The meter, and the series of queues."""

from hami_operator.metrics.queues import queue_families
from hami_operator.model.books import Snapshot
from hami_operator.model.queues import Queue
from hami_operator.scheduling.accounts import accounts
from hami_operator.scheduling.metering import KEPT_SECONDS, Meter
from hami_operator.scheduling.slices import finish
from tests.scheduling.world import entry
from tests.values import ask, node, place, pod

EMPTY = Snapshot.of([node(cards=2)])
BUSY = place(EMPTY, pod(ask(4000), namespace="a"), pod(ask(), namespace="a", preemptible=False))
ALONE, QUEUED = ("a", "", "NVIDIA A10", ""), ("a", "team", "NVIDIA A10", "")


def test_card_seconds_go_to_the_queue_that_had_the_namespace_at_the_time():
    meter, queued = Meter(), BUSY.with_queue(Queue("team", ("a",)))
    for books, now in ((BUSY, 100), (BUSY, 104), (queued, 108), (EMPTY, 112), (EMPTY, 200)):
        meter.note(books, now)
    assert meter.readings(200) == {ALONE: 10, QUEUED: 5}


def test_nothing_is_counted_between_two_terms():
    meter = Meter()
    for start in (0, 1000):
        meter.note(BUSY, start)
        meter.note(BUSY, start + 4)
        meter.stop()
    assert meter.readings(2000) == {ALONE: 10}


def test_only_a_reading_that_stands_still_is_forgotten():
    meter, later = Meter(), 2 * KEPT_SECONDS
    meter.note(BUSY, 0)
    meter.note(BUSY, later)
    assert meter.readings(later) == {ALONE: 1.25 * later}
    meter.stop()
    assert meter.readings(later + KEPT_SECONDS) == {}


def test_an_entry_written_twice_gives_one_series():
    entries = entry(1, 2, "A10"), entry(5, 5, "A10"), entry(model="T4"), entry(model="L4")
    books = BUSY.with_queue(Queue("team", ("a",), entries=entries))
    found = {
        family.name.removeprefix("hami_operator_queue_"): [s.value for s in family.samples]
        for family in queue_families(finish(accounts(books)))
    }
    assert (found["limit_cards"], sum(found["borrowed_cards"])) == ([2], 0.25)
    assert found["problem"] == [1, 1]
