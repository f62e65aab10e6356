import random
import re

import pytest

from hami_operator.model.books import Snapshot
from hami_operator.model.requests import Selector
from hami_operator.placement import least_waste
from hami_operator.placement.least_waste import cells, doubt
from hami_operator.placement.least_waste.forecast import forecast
from hami_operator.placement.least_waste.outlook import MOST_SIZES
from hami_operator.placement.least_waste.workload import Workload
from hami_operator.placement.placer import Placer
from tests.placement.worlds import running
from tests.values import ask, card, node, pod, request

pytestmark = pytest.mark.filterwarnings("error")

WHOLE_CARD = ask(cores=100)
_HOST = {"cpu": 96_000, "ram": 1100 * 1024}


def having_seen(*requests, times=100, placer=None):
    placer, pods = placer or Placer(), [pod(wants=each) for each in requests]
    for arrival in pods * times:
        placer.learn(arrival)
    return placer


def where(placer, books, wants):
    return placer.choose(books, pod(wants=wants), books.nodes).node


def holes(**used):
    """Nodes of one card, each with one pod of this memory and these cores."""
    nodes = [node(name) for name in used]
    return Snapshot.of(nodes, [running(each, 0, *used[each.name]) for each in nodes])


def arrive(books, requests):
    placer = Placer()
    for wants in requests:
        placer.learn(arrival := pod(wants=wants))
        found = placer.choose(books, arrival, books.nodes)
        books = books.with_hold(arrival, found.node, found.allocation)
    return books


def test_the_worked_example_has_the_numbers_that_the_code_gives():
    rows = re.findall(r"^ +(\d+)((?: +-?\d\.\d\d){5})$", least_waste.__doc__, re.MULTILINE)
    assert len(rows) == 3
    usual, workload, only = request(ask(8000)), Workload(), card(0, memory=20000)
    workload.learn(usual)
    fill = forecast(workload.mix, only).fill
    for text, numbers in rows:
        free, host = int(text), node(cards=[only])
        tenants = [running(host, 0, 20000 - free)] if free < 20000 else []
        books = Snapshot.of(
            [host, *(node(f"rest-{n}", 8) for n in range(doubt.LARGE // 8))], tenants
        )
        before, after = (fill[cells.of(only, left, 100, 9)] for left in (free, free - 2000))
        cost = having_seen(usual).costs(books, pod(ask(2000)), ["n1"])["n1"]
        lost = before - after - 0.1
        expected = pytest.approx([before, after, lost, cost - lost, cost], abs=0.001)
        assert [float(each) for each in numbers.split()] == expected


@pytest.mark.parametrize("seed", range(8))
def test_the_first_pods_on_three_nodes_leave_two_for_a_job_not_seen_yet(seed):
    chance = random.Random(seed)
    asks = [WHOLE_CARD, ask(8000, 50), ask(4000), ask(2000, 10), ask(percent=30, cores=30)]
    requests = [
        request(chance.choice(asks), cpu=chance.choice([500, 2000, 4000]), ram=8192)
        for _ in range(8)
    ]
    books = arrive(Snapshot.of(node(name, 8) for name in "abc"), requests)
    assert [len(books.book(name).charges) for name in "abc"] == [8, 0, 0]


def test_a_few_small_replicas_do_not_make_it_scatter_larger_pods():
    books = Snapshot.of(node(f"n{n}", 8, cpu=96_000, ram=1100 * 1024) for n in range(8))
    server = request(ask(4000, 25), cpu=4000, ram=16 * 1024)
    trainer = request(ask(cores=100, cards=4), cpu=16_000, ram=200 * 1024)
    books = arrive(books, [server] * 3 + [trainer] * 6)
    assert [len(book.charges) for _, book in sorted(books.nodes.items())] == [
        4,
        2,
        2,
        1,
        0,
        0,
        0,
        0,
    ]


def test_on_a_small_cluster_small_pods_leave_the_large_cards_for_a_job_not_seen_yet():
    large = node("large", [card(index, "large", memory=48000) for index in range(2)])
    books = arrive(Snapshot.of([large, node("small", 4)]), [request(ask(8000, 50))] * 8)
    assert not books.book("large").charges


@pytest.mark.parametrize("by_label", [False, True])
def test_a_small_pool_in_a_large_cluster_is_packed_as_a_small_cluster_is(by_label):
    pool = [
        node(f"p{n}", [card(at, f"p{n}", model="H100") for at in range(8)], **_HOST)
        for n in range(8)
    ]
    books = Snapshot.of([*pool, *(node(f"rest-{n}", 8, **_HOST) for n in range(100))])
    offered = [each.name for each in pool] if by_label else books.nodes
    others = (request(ask(1000 + 10 * n), cpu=1000, ram=96 * 1024) for n in range(200))
    placer = having_seen(*others, times=2)
    selector = Selector() if by_label else Selector(models=("H100",))
    trainer = request(ask(cores=100, cards=4), cpu=16_000, ram=500 * 1024, selector=selector)
    for _ in range(6):
        placer.learn(arrival := pod(wants=trainer))
        found = placer.choose(books, arrival, offered)
        books = books.with_hold(arrival, found.node, found.allocation)
    assert [len(books.book(each.name).charges) for each in pool] == [2, 2, 2, 0, 0, 0, 0, 0]


def test_replicas_count_for_less_than_unlike_pods_also_when_they_are_interleaved():
    replicas, unlike = Workload(), Workload()
    for number in range(200):
        replicas.learn(request(ask(1000 + number % 8)))
        unlike.learn(request(ask(1000 + number)))
    assert unlike.mix.evidence > 8 * replicas.mix.evidence > 0


def test_equal_shares_fill_one_card_after_another():
    books = arrive(Snapshot.of(node(name, 2) for name in "abc"), [request(ask(4000, 25))] * 10)
    used = [usage.memory for name in "abc" for usage in books.book(name).used]
    assert used == [16000, 16000, 8000, 0, 0, 0]


@pytest.mark.parametrize("memory", [1, 100, 700])
def test_tiny_shares_use_up_a_cards_many_slots_before_opening_another(memory):
    cards = [card(index, memory=80000, slots=30) for index in range(2)]
    books = arrive(Snapshot.of([node(cards=cards)]), [request(ask(memory))] * 31)
    assert [usage.slots for usage in books.book("n1").used] == [30, 1]


def test_it_keeps_the_hole_that_the_workload_can_fill_and_follows_a_new_workload():
    books, small = holes(six=(10000,), eight=(8000,)), request(ask(2000))
    placer = having_seen(request(ask(6000)))
    assert where(placer, books, small) == "eight"
    having_seen(request(ask(8000)), times=12000, placer=placer)
    assert where(placer, books, small) == "six"


def test_memory_and_cores_are_matched_separately():
    books = holes(has_memory=(2000, 70), has_cores=(11500, 5))
    hungry_for_memory, hungry_for_cores = request(ask(10000, 20)), request(ask(1000, 80))
    placer = having_seen(hungry_for_memory, hungry_for_cores)
    assert where(placer, books, request(ask(4000, 10))) == "has_memory"
    assert where(placer, books, request(ask(1000, 15))) == "has_cores"


def test_a_small_pod_does_not_take_the_last_slot_of_a_roomy_card():
    few, many = node("few", [card(0, "few", slots=2)]), node("many")
    books = Snapshot.of([few, many], [running(few, 0, 3000), running(many, 0, 3000)])
    placer = having_seen(request(ask(12000)), request(ask(1000)))
    assert where(placer, books, request(ask(1000))) == "many"


def test_large_cards_are_kept_for_what_needs_or_fills_them():
    books = Snapshot.of([node("large", [card(0, "large", memory=80000)]), node("small")])
    assert where(having_seen(request(ask(8000))), books, request(WHOLE_CARD)) == "small"
    placer = having_seen(request(ask(8000)), request(ask(75000)))
    assert where(placer, books, request(ask(8000))) == "small"


def test_a_model_that_others_insist_on_is_left_to_them():
    books = Snapshot.of([node("a", [card(0, "a", model="NVIDIA T4")]), node("b", 2)])
    anything = request(WHOLE_CARD)
    assert where(having_seen(anything), books, anything) == "a"
    placer = having_seen(anything, request(WHOLE_CARD, selector=Selector(models=("T4",))))
    assert where(placer, books, anything) == "b"


@pytest.mark.parametrize(("resource", "unit"), [("cpu", 1000), ("ram", 4096)])
def test_a_greedy_pod_goes_where_it_strands_no_card(resource, unit):
    books = Snapshot.of(
        [node("a", 4, **{resource: 32 * unit}), node("b", 4, **{resource: 64 * unit})]
    )
    placer = having_seen(request(WHOLE_CARD, **{resource: 8 * unit}))
    assert where(placer, books, request(WHOLE_CARD, **{resource: 8 * unit})) == "a"
    assert where(placer, books, request(WHOLE_CARD, **{resource: 24 * unit})) == "b"
    assert where(placer, books, request(**{resource: 24 * unit})) == "b"


def test_a_pod_without_gpus_keeps_off_the_cards_nodes():
    books = Snapshot.of([node("a", 4), node("b", 0)])
    assert where(Placer(), books, request(cpu=1000)) == "b"


def test_room_for_the_usual_pod_of_several_cards_is_kept_whole():
    books = Snapshot.of([node("three", 3), node("four", 4)])
    usual = request(ask(cores=100, cards=3)), request(WHOLE_CARD)
    # Until it has seen many, it takes the tightest fit.
    assert where(having_seen(*usual, times=10), books, request(WHOLE_CARD)) == "three"
    placer = having_seen(*usual, times=2000)
    assert where(placer, books, request(WHOLE_CARD)) == "four"
    placer = having_seen(request(ask(cores=100, cards=4)), request(WHOLE_CARD))
    assert where(placer, books, request(WHOLE_CARD)) == "three"


def test_two_containers_fill_the_holes_that_suit_them():
    roomy, holed = node("a", 2), node("b", 2)
    books = Snapshot.of([roomy, holed], [running(holed, 0, 10000), running(holed, 1, 13000)])
    wants = request(ask(3000), ask(6000))
    found = having_seen(wants).choose(books, pod(wants=wants), books.nodes)
    assert [grant.shares[0].card for grant in found.allocation] == ["GPU-b-1", "GPU-b-0"]


def test_forecasts_stay_right_while_more_sizes_come_and_go_than_are_kept():
    placer, small = Placer(), request(ask(2000))
    for memory in (16000 + 9000 * (n % 2) + n for n in range(MOST_SIZES + 30)):
        having_seen(request(ask(6000)), times=500, placer=placer)
        hosts = [node(name, [card(0, name, memory=memory)]) for name in "ab"]
        tenants = [running(hosts[0], 0, memory - 6500), running(hosts[1], 0, memory - 8500)]
        books = Snapshot.of(hosts, tenants)
        assert where(placer, books, small) == "b"


def test_nodes_of_sixteen_cards_and_of_many_sizes_fill_completely():
    nodes = [
        node(f"n{n}", [card(i, f"n{n}", memory=4000 * (n + 1)) for i in range(16 if n else 2)])
        for n in range(5)
    ]
    books = arrive(Snapshot.of(nodes), [request(ask(4000), cpu=500)] * (2 + 16 * 14))
    for book in books.nodes.values():
        assert [used.memory for used in book.used] == [each.memory for each in book.node.cards]
