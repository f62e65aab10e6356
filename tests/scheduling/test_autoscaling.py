"""Which nodes are asked for. An imaginary autoscaler adds them, and the planner fills them."""

import random
from dataclasses import replace

import pytest
from immutables import Map

from hami_operator.formats import FormatError, placeholders
from hami_operator.formats.limits import Defaults
from hami_operator.formats.pods import read_pod
from hami_operator.model.books import Snapshot
from hami_operator.model.hosts import Hosts, Peers
from hami_operator.model.parts import CARD
from hami_operator.model.placeholders import HOSTNAME, INSTANCE_TYPE, OCCUPANT
from hami_operator.model.pods import Group
from hami_operator.model.queues import Entry, Queue
from hami_operator.model.quotas import Quota
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.requests import Selector
from hami_operator.model.selectors import NODE_NAME, Requirement, Taint, Toleration
from hami_operator.placement.hosts import admits, has_host_room
from hami_operator.scheduling.autoscaling import occupants, ordering, shapes, wording
from hami_operator.scheduling.autoscaling.errands import PATIENCE_SECONDS, stamp
from hami_operator.scheduling.autoscaling.ordering import Limits, Ordering
from hami_operator.scheduling.autoscaling.packing import MOST_CARDS, Cause
from hami_operator.scheduling.fitting import carried_out
from hami_operator.scheduling.foresight import foresee, hosts
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.plans import Plan
from hami_operator.scheduling.scheduler import Scheduler
from hami_operator.scheduling.slices import finish
from hami_operator.settings import OperatorSettings
from hami_operator.vendors import DEFAULT
from tests.values import ask, card, node, place, pod, request

START = 1_800_000_000
GPU_ONLY = Taint("gpu", "only", "NoSchedule")
TYPES = {
    "small": {"count": 1, "memory": 16000, "model": "T4", "cpu": 8000},
    "medium": {"count": 2, "memory": 16000, "model": "T4", "cpu": 32000},
    "large": {"count": 4, "memory": 40000, "model": "A100", "cpu": 64000},
}


def selecting(**labels):
    return Hosts((tuple(Requirement(key, "In", (value,)) for key, value in labels.items()),))


def quarter(**fields):
    return request(ask(memory=4000), **fields)


class Cloud:
    def __init__(self, *offered, most=32):
        self.books, self.now, self.offered = Snapshot(), START, list(offered)
        self.shapes, self.asked, self.volumes, self.limits = [], {}, {}, Limits(most)
        self.added, self.foreseen = [], []

    def machine(self, kind, labels=None, **fields):
        name, facts = f"{kind}-{len(self.added)}", dict(TYPES[kind])
        count, cpu = facts.pop("count"), facts.pop("cpu")
        own = {INSTANCE_TYPE: kind, "pool": kind, HOSTNAME: name, NODE_NAME: name}
        cards = [card(index, name, **facts) for index in range(count)]
        labels = Map({key: value for key, value in (own | (labels or {})).items() if value})
        return node(name, cards, cpu=cpu, labels=labels, created=stamp(self.now), **fields)

    def add(self, kind, starting=False, **fields):
        made = self.machine(kind, **fields)
        self.added.append(made)
        if starting:
            made = replace(made, cards=(), devices=0, problem=Refusal(Reason.UNREGISTERED))
        self.books = self.books.with_node(made)
        self.now += 1
        return made.name

    def full(self, kind, **fields):
        name = self.add(kind, **fields)
        whole = ask(cards=TYPES[kind]["count"], cores=100)
        self.books = place(self.books, pod(whole, namespace="others"), on=name)

    def submit(self, wants, count=1, **fields):
        made = [pod(wants=wants, created=stamp(self.now), **fields) for _ in range(count)]
        for each in made:
            self.books = self.books.with_pod(each)
        self.now += ordering.SETTLE_SECONDS
        return made

    def decide(self):
        books, planner = self.books, Planner()
        found = finish(shapes.survey(books, self.shapes))
        self.shapes = placeholders.decode_shapes(
            placeholders.encode_shapes(found, DEFAULT), DEFAULT
        )
        waiting = finish(ordering.candidates(books, planner, self.limits, self.now))
        decision = Ordering(books, found, planner, self.limits, self.now)
        orders = finish(decision.orders(waiting, self.volumes, self.asked))
        self.asked = dict(order.errand[:2] for order in orders.open)
        return orders

    def cards(self):
        return [order.placeholder.cards for order in self.decide().open]

    def waiting(self):
        return [each for each in self.books.pods.values() if not each.node]

    def schedule(self):
        planner = Planner()
        for each in sorted(self.waiting(), key=lambda each: (each.created, each.uid)):
            if each.uid not in self.books.charges:
                found = foresee(self.books, each, planner, hosts(self.books, each, planner))
                if isinstance(found, Plan):
                    self.books = finish(carried_out(self.books, found))

    def grow(self):
        """One turn of an autoscaler, which reads the placeholders as Pods. Returns its nodes."""
        idle = [book for book in self.books.nodes.values() if not book.devices]
        kinds, orders = [], self.decide().open
        for order in orders:
            wish = as_read(order.placeholder)
            if taken := next((book for book in idle if suits(book, wish)), None):
                idle.remove(taken)
                continue
            for kind in self.offered:
                fresh = replace(self.machine(kind), devices=TYPES[kind]["count"])
                if suits(Snapshot().with_node(fresh).book(fresh.name), wish):
                    kinds.append(kind)
                    break
        seen = {each.labels.get(INSTANCE_TYPE) for each in self.added}
        names = [self.add(kind) for kind in kinds]
        if seen.issuperset(kinds) and not any(order.errand.lapses for order in orders):
            self.foreseen += names
        return names

    def settle(self):
        """Returns how many nodes were added."""
        before, quiet = len(self.added), 0
        while quiet < 8:
            self.schedule()
            quiet = 0 if self.grow() else quiet + 1
            self.now += PATIENCE_SECONDS if quiet else 10
            assert len(self.added) < before + 200, "it grows without end"
        return len(self.added) - before


def as_read(placeholder):
    body = placeholders.pod_of("p", placeholder, placeholders.Standing("", "", False), "", DEFAULT)
    return read_pod(body | {"spec": body["spec"] | {"schedulerName": ""}}, Defaults())


def suits(book, wish):
    enough = wish.request.devices <= book.node.devices
    return enough and admits(book.node, wish) and has_host_room(book, wish)


def test_quarters_get_the_nodes_that_they_need_and_none_when_they_fit():
    cloud = Cloud("medium")
    cloud.add("medium")
    cloud.submit(quarter(), 8)
    assert cloud.cards() == []
    cloud.submit(quarter(), 20, outside=True)
    assert cloud.cards() == [2, 2, 1]
    assert (cloud.settle(), cloud.waiting(), cloud.cards()) == (3, [], [])


def test_from_zero_one_node_shows_the_shape_which_is_then_remembered():
    cloud = Cloud("medium")
    cloud.submit(quarter(), 20)
    assert cloud.cards() == [1]
    assert (cloud.settle(), cloud.waiting()) == (3, [])
    cloud.books = Snapshot()
    cloud.submit(quarter(), 20)
    assert cloud.cards() == [2, 2, 1]


@pytest.mark.parametrize(
    "key",
    [
        "karpenter.sh/capacity-type",
        "eks.amazonaws.com/capacityType",
        "cloud.google.com/gke-spot",
        "cloud.google.com/gke-preemptible",
        "kubernetes.azure.com/scalesetpriority",
        "node.kubernetes.io/lifecycle",
    ],
)
def test_spot_and_on_demand_nodes_of_one_pool_are_two_shapes(key):
    cloud = Cloud()
    for value in ("older", "newer"):
        cloud.full("medium", labels={key: value})
    cloud.submit(quarter(), 20, hosts=selecting(**{key: "older"}))
    assert cloud.cards() == [2, 2, 1]


def test_no_node_is_imagined_with_more_cards_than_any_has():
    cloud = Cloud()
    (huge,) = cloud.submit(request(ask(cards=MOST_CARDS + 1)))
    assert cloud.decide().unserved == [(huge, Cause.NO_SHAPE)]


@pytest.mark.parametrize(("leaving", "cpu"), [(False, 32000), (True, 1000)])
def test_a_shape_regains_what_a_daemon_set_took_unless_its_node_is_being_drained(leaving, cpu):
    cloud = Cloud()
    name = cloud.add("medium")
    daemon = pod(wants=request(cpu=31000), node=name, daemon=True)
    cloud.books = cloud.books.with_pod(daemon)
    cloud.decide()
    taints = (Taint("ToBeDeletedByClusterAutoscaler", "1", "NoSchedule"),) * leaving
    later = replace(cloud.books.book(name).node, taints=taints)
    cloud.books = cloud.books.with_node(later).without_pod(daemon.uid)
    cloud.decide()
    assert [each.node.cpu for each in cloud.shapes] == [cpu]


def test_cpu_counts_less_what_daemon_sets_take():
    cloud = Cloud("medium")
    cloud.full("medium")
    daemon = pod(wants=request(cpu=1000), node="medium-0", daemon=True)
    cloud.books = cloud.books.with_pod(daemon)
    cloud.submit(quarter(cpu=8000, ram=100), 4)
    asked = [order.placeholder[:3] for order in cloud.decide().open]
    assert asked == [(1, 24000, 300), (1, 8000, 100)]


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize(
    "fields",
    [
        {"problem": "nonsense"},
        {"gated": True},
        {"terminating": True},
        {"ours": False},
        {"priority": -11},
        {"namespace": "quota"},
        {"namespace": "queue"},
        {"group": Group("default", "incomplete", 3)},
        {"group": Group("half", "too large", 2), "namespace": "half"},
        {"hosts": selecting(**{HOSTNAME: "medium-0"})},
        {"hosts": selecting(**{HOSTNAME: "new node 000000"})},
        {"hosts": Hosts(near=(Peers(HOSTNAME, (Requirement("absent"),), ("default",)),))},
        {"hosts": Hosts(unmodelled=("claim missing",))},
        {"wants": quarter(selector=Selector(uuids=("GPU-medium-0-0",)))},
    ],
    ids=str,
)
def test_nothing_is_asked_for_a_pod_that_a_new_node_would_not_help(fields, known):
    cloud = Cloud()
    if known:
        cloud.full("medium")
    queue = Queue("q", namespaces=("queue",), entries=(Entry("", 0, 0),))
    cloud.books = cloud.books.with_quota(Quota("quota", "q", memory=3999)).with_queue(queue)
    cloud.books = cloud.books.with_quota(Quota("half", "q", memory=4000))
    cloud.submit(**{"wants": quarter(), "count": 2} | fields)
    assert cloud.cards() == []
    cloud.submit(quarter())
    assert cloud.cards() == [1]


def test_only_what_a_quota_or_a_limit_leaves_is_asked_for():
    cloud = Cloud()
    cloud.full("medium")
    queue = Queue("q", namespaces=("queue",), entries=(Entry("", 0, CARD),))
    cloud.books = cloud.books.with_quota(Quota("quota", "q", memory=24000)).with_queue(queue)
    cloud.submit(quarter(), 50, namespace="quota")
    cloud.submit(quarter(), 50, namespace="queue")
    served = [each.namespace for order in cloud.decide().open for each in order.pods]
    assert (served.count("quota"), served.count("queue")) == (6, 4)


def test_a_pod_that_has_victims_gets_no_node():
    cloud = Cloud()
    cloud.full("small")
    (mighty,) = cloud.submit(quarter(), priority=10)
    assert cloud.cards() == [1]
    scheduler = Scheduler(ledger := Ledger(cloud.books), Planner(), asks=False)
    scheduler.filter(mighty, ["small-0"], cloud.now)
    while scheduler.is_busy:
        scheduler.step(cloud.now)
    cloud.books = ledger.books
    assert cloud.books.reservation_of(mighty.uid).victims
    assert cloud.cards() == []


def test_a_starting_node_takes_one_placeholders_place():
    cloud = Cloud()
    cloud.full("medium")
    cloud.submit(quarter(), 16)
    name = cloud.add(
        "medium", True, taints=(Taint("node.kubernetes.io/not-ready", "", "NoSchedule"),)
    )
    assert (cloud.cards(), list(cloud.decide().starting)) == ([2], [name])
    cloud.add("medium", True, taints=(GPU_ONLY,))
    assert cloud.cards() == [2]


def test_a_node_that_never_gets_cards_is_not_replaced_for_the_pods_that_it_came_for():
    cloud = Cloud()
    (first,) = cloud.submit(quarter())
    cloud.add("medium", starting=True)
    cloud.now += 10 * ordering.START_SECONDS
    assert cloud.cards() == []
    cloud.books = cloud.books.without_pod(first.uid)
    cloud.submit(quarter())
    assert cloud.cards() == [1]


def test_what_the_autoscaler_asks_for_by_itself_is_left_to_it():
    cloud, whole = Cloud(), request(ask(cores=100), cpu=5000, plain=True)
    cloud.submit(whole, 3, countable=True)
    assert cloud.cards() == []
    cloud.full("small")
    # It takes the full node to have room for one of them.
    assert cloud.cards() == [1]
    cloud.submit(whole, 2, countable=True, outside=True)
    assert cloud.cards() == [1, 1, 1]


def test_a_pod_that_no_shape_holds_tries_two_new_ones_and_is_then_told():
    cloud = Cloud("small", "medium", "large")
    (huge,) = cloud.submit(request(ask(memory=99000)))
    assert cloud.settle() == 2
    assert cloud.decide().unserved == [(huge, Cause.NO_SHAPE)]


def test_a_shape_that_cannot_be_ruled_out_is_not_asked_for_again():
    cloud = Cloud("small")
    cloud.full("small", labels={INSTANCE_TYPE: None})
    cloud.submit(request(ask(memory=30000)))
    assert cloud.cards() == []


def test_a_larger_shape_is_found_beside_an_idle_small_node():
    cloud = Cloud("small", "large")
    cloud.add("small")
    cloud.submit(request(ask(memory=30000)))
    assert (cloud.grow(), cloud.settle(), cloud.waiting()) == (["large-1"], 0, [])


def test_a_shape_that_is_not_on_offer_is_given_up_after_a_while():
    cloud = Cloud("small")
    cloud.full("large")
    cloud.submit(quarter(), 20)
    assert (cloud.cards(), cloud.grow()) == ([2], [])
    cloud.now += PATIENCE_SECONDS
    assert len(cloud.grow()) == 1
    cloud.schedule()
    assert len(cloud.grow()) == 4


def test_an_impossible_pod_does_not_hide_another_for_long():
    cloud = Cloud("medium")
    cloud.submit(request(ask(), cpu=10**7))
    cloud.submit(request(ask(cards=2)))
    assert (cloud.settle(), len(cloud.waiting())) == (1, 1)


def test_a_group_gets_all_its_nodes_though_the_first_stay_idle():
    cloud = Cloud("medium", most=2)
    cloud.submit(request(ask(cards=2, cores=100)), 5, group=Group("default", "g", 5))
    assert (cloud.settle(), cloud.waiting()) == (5, [])


def test_an_idle_node_without_usable_cards_does_not_pass_for_the_answer():
    cloud = Cloud("small")

    def cordon(name):
        made = cloud.books.book(name).node
        cordoned = made.cards[0]._replace(cordoned=True)
        cloud.books = cloud.books.with_node(replace(made, cards=(cordoned,)))

    cordon(cloud.add("small"))
    cloud.submit(quarter())
    (new,) = cloud.grow()
    # If the new one is no better, the next would not be either.
    cordon(new)
    assert cloud.settle() == 0


def test_an_idle_node_that_a_copied_label_hides_gets_no_placeholder_of_its_own():
    cloud = Cloud()
    name = cloud.add("medium")
    cloud.submit(request(ask(cards=2, cores=100)), 2, group=Group("default", "g", 2))
    assert cloud.cards() == [2, 2]
    cloud.books = cloud.books.with_pod(pod(node=name, labels=Map({OCCUPANT: "true"})))
    assert cloud.cards() == [2]


def test_pods_with_long_wishes_do_not_multiply_in_one_placeholder():
    def absent(prefix, count):
        return tuple(Requirement(f"{prefix}-{n}", "DoesNotExist") for n in range(count))

    cloud = Cloud()
    cloud.full("medium")
    cloud.submit(quarter(), hosts=Hosts(tuple((each,) for each in absent("first", 200))))
    for number in range(7):
        cloud.submit(quarter(), hosts=Hosts((absent(number, 400),)))
    (order,) = cloud.decide().open
    assert sum(map(len, order.placeholder.hosts.alternatives)) <= 2 * wording.MOST_WORDS


MANY = range(wording.MOST_WORDS + 1)


@pytest.mark.parametrize(
    "fields",
    [
        {"hosts": Hosts((tuple(Requirement(f"k{n}", "DoesNotExist") for n in MANY),))},
        {"hosts": Hosts(tolerations=tuple(Toleration(f"k{n}") for n in MANY))},
        {"hosts": Hosts(near=tuple(Peers(f"k{n}", (), ("default",)) for n in MANY))},
        {"wants": quarter(others=tuple((f"example.com/r{n}", 1) for n in MANY))},
    ],
)
def test_a_pod_that_says_too_much_is_told_so(fields):
    cloud = Cloud()
    (wordy,) = cloud.submit(**{"wants": quarter()} | fields)
    orders = cloud.decide()
    assert (orders.open, orders.unserved) == ([], [(wordy, Cause.TOO_LONG)])


def test_one_namespaces_volumes_do_not_keep_anothers_from_being_read():
    pods = {n: pod(namespace="greedy") for n in range(100)} | {100: pod(namespace="modest")}
    read_at = dict.fromkeys(pods, 0) | {0: 50, 1: 5}
    due = ordering.due_volumes(pods, read_at, 10)
    assert (due[:3], due[-1], len(due)) == ([2, 100, 3], 1, 100)


def test_pods_with_different_wishes_share_a_node_that_suits_them_all():
    cloud = Cloud()
    cloud.full("medium", taints=(GPU_ONLY,))
    not_there = Requirement(HOSTNAME, "NotIn", ("medium-0",))
    cloud.submit(quarter(), hosts=Hosts(((not_there,),), (Toleration(),)))
    choosy = selecting(pool="medium")._replace(tolerations=(Toleration("gpu"),))
    cloud.submit(quarter(), hosts=choosy)
    (order,) = cloud.decide().open
    assert order.placeholder.hosts == choosy._replace(tolerations=(Toleration(*GPU_ONLY),))


def test_pods_that_shun_each_other_get_a_node_each():
    cloud = Cloud()
    cloud.full("medium")
    apart = Hosts(apart=(Peers(HOSTNAME, (Requirement("app"),), ("default",)),))
    cloud.submit(quarter(), 3, hosts=apart, labels=Map(app="a"))
    assert cloud.cards() == [1, 1, 1]


def test_a_pod_that_seeks_another_gets_a_node_in_its_zone():
    cloud = Cloud()
    for zone in "ab":
        cloud.full("medium", labels={"zone": zone})
    cloud.books = cloud.books.with_pod(pod(node="medium-0", labels=Map(app="a")))
    near = Hosts(near=(Peers("zone", (Requirement("app"),), ("default",)),))
    cloud.submit(quarter(), hosts=near)
    assert [order.placeholder.hosts for order in cloud.decide().open] == [selecting(zone="a")]


def test_a_volume_chooses_the_zone():
    cloud = Cloud()
    cloud.full("medium", labels={"zone": "a"})
    (mounting,) = cloud.submit(quarter(), hosts=Hosts(unmodelled=("claim data",)))
    cloud.volumes = {ordering.volumes_of(mounting): None}
    assert cloud.decide().unserved == [(mounting, Cause.VOLUMES)]
    cloud.volumes = {ordering.volumes_of(mounting): (selecting(zone="b").alternatives,)}
    assert [order.placeholder.hosts for order in cloud.decide().open] == [selecting(zone="b")]


def test_two_pods_of_a_node_get_the_label_and_never_a_daemon_sets():
    def unlabelled(*pods):
        book = place(Snapshot.of([node()]), *pods).book("n1")
        return occupants.is_idle(book), [each.name for each in occupants.unlabelled(book)]

    daemon, leaving = pod(ask(1), daemon=True), pod(ask(1), terminating=True)
    jobs = [pod(ask(1), name=name, created=name) for name in "abc"]
    bypassed = pod(ask(1), node="n1", problem="it has no allocation")
    assert not occupants.is_idle(Snapshot.of([node()], [bypassed]).book("n1"))
    assert unlabelled(daemon) == (True, [])
    assert unlabelled(daemon, leaving, *jobs) == (False, ["a", "b"])
    assert unlabelled(*jobs, pod(ask(1), created="z", labels=Map({OCCUPANT: ""}))) == (False, ["a"])
    unseen = [pod(ask(1), priority=-11, labels=Map({OCCUPANT: ""})) for _ in range(2)]
    assert unlabelled(*unseen, jobs[0]) == (False, ["a"])


def test_no_tenant_uses_up_the_placeholders():
    cloud = Cloud(most=4)
    cloud.full("small")
    cloud.submit(request(ask(cores=100)), 100, namespace="greedy")
    for number in range(100):
        cloud.submit(quarter(), namespace="greedy", hosts=selecting(pool=f"none-{number}"))
    cloud.submit(quarter(), namespace="modest")
    served = [order.pods[0].namespace for order in cloud.decide().open]
    assert sorted(served) == ["greedy"] * 3 + ["modest"]


@pytest.mark.parametrize("seed", range(40))
def test_every_pod_that_a_node_on_offer_can_hold_runs_and_no_node_comes_in_vain(seed):
    rng = random.Random(seed)
    cloud = Cloud(*rng.sample(sorted(TYPES), rng.randint(1, 2)), most=rng.choice([4, 32]))
    for kind in rng.choices(sorted(TYPES), k=rng.randint(0, 3)):
        cloud.full(kind)
    cloud.books = cloud.books.with_quota(Quota("quota", "q", cards=rng.randint(0, 4)))
    for number in range(rng.randint(1, 4)):
        amount = rng.choice([{"memory": m} for m in (4000, 9000, 30000, 99000)] + [{"percent": 25}])
        wants = request(ask(cards=rng.choice([1, 1, 2]), **amount), cpu=rng.choice([0, 3000, 9000]))
        count, namespace = rng.randint(1, 6), rng.choice(["default", "default", "quota"])
        cloud.submit(
            wants,
            count,
            namespace=namespace,
            outside=rng.random() < 0.5,
            hosts=rng.choice([Hosts(), Hosts(), selecting(pool=rng.choice(sorted(TYPES)))]),
            group=Group(namespace, f"g{number}", count) if rng.random() < 0.3 else None,
        )
    assert len(cloud.decide().open) <= cloud.limits.nodes
    cloud.settle()
    # A shape that we had not seen can turn out too small, or larger than we packed for.
    assert all(cloud.books.book(name).devices for name in cloud.foreseen)
    left = len(cloud.waiting())
    for kind in cloud.offered * 6:
        cloud.add(kind)
    cloud.schedule()
    assert len(cloud.waiting()) == left


@pytest.mark.parametrize("text", ["", "{}x", "[1]", '[{"node": {}}]', '"text"'])
def test_stored_shapes_that_somebody_has_spoilt_are_named(text):
    with pytest.raises(FormatError, match=placeholders.CONFIG_MAP):
        placeholders.decode_shapes(text, DEFAULT)


@pytest.mark.parametrize(("typed", "meant"), [(True, "on"), (False, "off"), (" Auto", "auto")])
def test_the_switch_is_read_as_yaml_gives_it(typed, meant):
    assert OperatorSettings.of({"autoscaling": typed}, {}).autoscaling == meant
    with pytest.raises(FormatError, match="write auto, on or off"):
        OperatorSettings.of({"autoscaling": "maybe"}, {})
