"""A queue's standing, from books that have no `waiting`."""

from dataclasses import replace

import pytest
from immutables import Map

from hami_operator.model.books import Snapshot
from hami_operator.model.parts import CARD
from hami_operator.model.pods import Group
from hami_operator.model.queues import Queue
from hami_operator.model.quotas import Quota
from hami_operator.model.requests import Selector
from hami_operator.model.selectors import Taint
from hami_operator.scheduling.accounts import accounts
from hami_operator.scheduling.slices import finish
from tests import values
from tests.scheduling.world import World, entry, only
from tests.values import ask, request


def queue(name, *entries, **fields):
    return Queue(name, entries=entries, **{"namespaces": (name,), "created": name} | fields)


def cluster(*queues, **fields):
    """Four H100s and four A10s."""
    fast = [values.card(index, "n1", model="NVIDIA H100") for index in range(4)]
    nodes = values.node("n1", fast, **fields), values.node("n2", 4, **fields)
    return Snapshot.of(nodes, queues=queues)


def pods(count, namespace="a", wants=None, **fields):
    wants = wants or request(ask())
    return [values.pod(namespace=namespace, wants=wants, **fields) for _ in range(count)]


def account(books, waiting=(), name="a"):
    for pod in waiting:
        books = books.with_pod(pod)
    return finish(accounts(books))[name]


def cards(found, amount):
    return [getattr(balance, amount) / CARD for balance in found.balances]


def test_each_entry_has_its_own_figures():
    books = cluster(queue("a", entry(1, 3, "H100"), entry(2)))
    books = values.place(books, *pods(2), on="n1")
    books = values.place(books, *pods(1, wants=request(ask(4000))), on="n2")
    fast = request(ask(), selector=Selector(("H100",)))
    found = account(books, [*pods(3, wants=fast), *pods(1, outside=True), *pods(5, "other")])
    assert (found.namespaces, found.waiting_pods, found.problems) == (("a",), 4, ())
    assert cards(found, "used") == [2, 0.25]
    assert cards(found, "borrowed") == [1, 0]
    assert cards(found, "waiting") == [3, 1]
    assert cards(found, "unmet") == [0, 1]


def test_a_pod_that_takes_any_model_is_owed_once_and_leaves_the_choosy_their_model():
    books = cluster(queue("a", entry(1, model="H100"), entry(5, model="A10")))
    fast = request(ask(), selector=Selector(("H100",)))
    found = account(books, [*pods(2), *pods(1, wants=fast)])
    assert cards(found, "unmet") == cards(found, "waiting") == [1, 2]


@pytest.mark.parametrize(
    "fields",
    [
        {"gated": True},
        {"problem": "nonsense"},
        {"group": Group("a", "short", 3)},
        {"hosts": only("elsewhere")},
        {"wants": request(ask(20000))},
        {"wants": request(ask(1000, cards=5))},
        {"wants": request(ask(), cpu=10**6)},
        {"wants": request(ask(), selector=Selector(("B200",)))},
        {"wants": request(ask(), selector=Selector(uuids=("GPU-lost",)))},
    ],
)
def test_pods_that_room_would_not_help_wait_and_are_owed_nothing(fields):
    found = account(cluster(queue("a", entry(8))), pods(2, **fields))
    assert (found.waiting_pods, found.totals("")["unmet"]) == (2, 0)


def test_a_node_in_trouble_still_owes_and_one_that_is_set_aside_does_not():
    for key, unmet in (("node.kubernetes.io/unreachable", 1), ("example.com/private", 0)):
        books = cluster(queue("a", entry(8)), taints=(Taint(key, "", "NoSchedule"),))
        assert cards(account(books, pods(1)), "unmet") == [unmet]


@pytest.mark.parametrize(("guaranteed", "unmet"), [(2, 0), (3, 3)])
def test_a_group_is_owed_all_or_nothing(guaranteed, unmet):
    group = Group("a", "training", 4)
    members = [*pods(3, group=group), *pods(1, wants=request(), group=group)]
    assert cards(account(cluster(queue("a", entry(guaranteed))), members), "unmet") == [unmet]


def test_what_a_quota_or_a_child_s_limit_holds_back_is_not_owed():
    family = queue("top", entry(8), namespaces=()), queue("a", entry(4), parent="top")
    books = cluster(*family, queue("b", entry(0, 1), parent="top"))
    books = books.with_quota(Quota("a", "memory", memory=32000))
    waiting = [*pods(5), *pods(5, "b")]
    assert cards(account(books, waiting), "unmet") == [2]
    top = account(books, waiting, "top")
    assert (top.waiting_pods, cards(top, "unmet")) == (10, [3])


def test_a_pod_that_is_being_bound_or_deleted_does_not_wait():
    held, ending = pods(2)
    books = cluster(queue("a", entry(8))).with_hold(held, "n1", ())
    assert account(books, [held, replace(ending, terminating=True)]).waiting_pods == 0


@pytest.mark.parametrize(
    ("queues", "reason", "words"),
    [
        ([queue("b", namespaces=("a",))], "NamespaceTaken", "a (in a)"),
        ([queue("b", namespaces=("b", "typo"))], "NamespaceMissing", "no namespace typo"),
        ([queue("b", parent="gone")], "ParentMissing", "no GpuQueue gone"),
        ([queue("b", parent="c"), queue("c", parent="b", namespaces=())], "ParentCycle", "c is"),
        ([queue("b", entry(7))], "GuaranteeBeyondCluster", "only 6 left"),
        ([queue("b", entry(3), parent="a")], "GuaranteeBeyondParent", "of a has only 2"),
        ([queue("b", entry(1, model="B200"))], "NoSuchCard", "NVIDIA A10, NVIDIA H100"),
        ([queue("b", entry(1), entry(1, model="A10"))], "EntryHidden", "cards[1] (A10)"),
    ],
)
def test_a_mistake_is_shown_on_the_queue_that_made_it(queues, reason, words):
    books = cluster(queue("a", entry(2)), *queues)
    found = finish(accounts(books.with_namespace("a", Map()).with_namespace("b", Map())))
    (problem,) = found["b"].problems
    assert (problem.reason, words in problem.message) == (reason, True), problem
    assert not found["a"].problems


@pytest.mark.parametrize(("guaranteed", "flagged"), [(0, True), (2, True), (3, False)])
def test_loans_that_cannot_be_reclaimed_are_a_problem_of_their_own_queue(guaranteed, flagged):
    world = World()
    world.node("n1", 4)
    world.run("firm", 3, namespace="a", preemptible=False)
    world.run("loose", namespace="a")
    world.gpu_queue("top", namespaces=())
    world.gpu_queue("a", *[entry(guaranteed)] * bool(guaranteed), parent="top")
    found = finish(accounts(world.books))
    assert [each.reason for each in found["a"].problems] == ["LoansNotPreemptible"] * flagged
    assert not found["top"].problems
