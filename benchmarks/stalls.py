"""The longest that one input holds the event loop, and what it costs in all, without a cluster.

python benchmarks/stalls.py

Each case is run at its own size and at ten times that. A stall is the CPU time of one call into the
scheduler, or of one review at admission. The garbage collector is set as in the operator.
"""

import gc
import time
from dataclasses import replace
from itertools import cycle

import click
from immutables import Map

from hami_operator.admission.bounds import MOST_MEMBERS
from hami_operator.admission.mutation import admit
from hami_operator.formats import FormatError, names
from hami_operator.formats.publication import PublicSettings
from hami_operator.model.allocations import Grant, Share
from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card
from hami_operator.model.hosts import Hosts, Peers
from hami_operator.model.idleness import Consent, Report
from hami_operator.model.nodes import Node
from hami_operator.model.parts import CARD
from hami_operator.model.pods import Group, Pod
from hami_operator.model.queues import Entry, Queue
from hami_operator.model.quotas import Quota
from hami_operator.model.requests import Ask, Container, Request
from hami_operator.model.reservations import Gathering
from hami_operator.model.selectors import Requirement
from hami_operator.scheduling import effects
from hami_operator.scheduling.keeping import Tuning
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.scheduler import Scheduler
from hami_operator.vendors.nvidia import NVIDIA

MAIN, NOW = Container("main", 0), 1e9


class Clock:
    def __init__(self):
        self.longest = self.total = 0.0
        self.calls = 0

    def __call__(self, work, *arguments):
        started, self.calls = time.process_time(), self.calls + 1
        try:
            return work(*arguments)
        finally:
            spent = time.process_time() - started
            self.longest, self.total = max(self.longest, spent), self.total + spent


def _node(name, model):
    cards = tuple(Card(f"{name}-{i}", i, model, 16000) for i in range(8))
    return Node(name, cards, 80, labels=Map(host=name))


def _terminating(pod):
    return replace(pod, terminating=True, deadline=NOW + 30, version=1)


class Cluster:
    """Nodes of 8 cards, each card with as many low pods of a quarter of it.

    With `whole` the pod takes all of it. The nodes take the low pods' namespaces in turn.
    """

    def __init__(self, nodes, tenants=0, quota=None, queues=(), spaces=("others",), whole=False):
        books = Snapshot.of(quotas=[Quota("team", "q", quota)] * (quota is not None))
        for queue in queues:
            books = books.with_queue(queue)
        for number, space in zip(range(nodes), cycle(spaces)):
            name = f"n{number}"
            books = books.with_node(node := _node(name, "A10"))
            for card, at in ((card, at) for card in node.cards for at in range(tenants)):
                size, uid = 16000 if whole else 4000 - 10 * at, f"low-{card.uuid}-{at}"
                grant = Grant(MAIN, (Share(card.uuid, size, 0),))
                wants = Request((Ask(MAIN, 1, size),))
                books = books.with_pod(Pod(uid, space, uid, wants, name, (grant,)))
        self.ledger, self.clock, self.names = Ledger(books), Clock(), list(books.nodes)
        self.scheduler, self.evicted = Scheduler(self.ledger, Planner()), []
        self.scheduler.planner.placer.warm(books, self.names)
        gc.collect()

    def add(self, name, model):
        """An empty node, which is the first to be offered."""
        self.ledger.see_node(_node(name, model), 1)
        self.names.insert(0, name)
        self.scheduler.planner.placer.warm(self.ledger.books, [name])

    def submit(self, count, ask, group=False, sizes=1, spaces=("team",), **fields):
        fields = {"group": Group("team", "g", count) if group else None} | fields
        pods = [
            Pod(f"p{n}", space, f"p{n}", Request((ask._replace(memory=memory),)), **fields)
            for n, space in zip(range(count), cycle(spaces))
            for memory in [ask.memory + n % sizes]
        ]
        for pod in pods:
            self.clock(self.ledger.see_pod, pod)
            if not pod.outside:
                self.clock(self.scheduler.filter, pod, self.names[:100], NOW)
        return pods

    def work(self, victims_stay=False):
        """Until it rests. Dry runs pass, and victims leave at once or stay terminating."""
        scheduler, clock = self.scheduler, self.clock
        while scheduler.is_busy or self.ledger.effects:
            clock(scheduler.step, NOW)
            for effect in scheduler.effects():
                if isinstance(effect, effects.Prepare):
                    clock(scheduler.prepared, effect.plan, [], True, NOW)
                elif isinstance(effect, effects.Evict):
                    self.evicted += effect.plan.victims
                    for pod in (victim.pod for victim in effect.plan.victims):
                        if victims_stay:
                            clock(self.ledger.see_pod, _terminating(pod))
                        else:
                            clock(self.ledger.lose_pod, pod.uid)
        clock(scheduler.tick, NOW)

    def release(self, uid):
        """Only what follows counts in the total. Returns the CPU time until a seat is kept."""
        self.work()
        self.work()
        self.clock.total, seats = 0.0, len(self.ledger.books.seats)
        self.clock(self.ledger.lose_pod, uid)
        while self.scheduler.is_sharing and len(self.ledger.books.seats) == seats:
            self.clock(self.scheduler.step, NOW, True)
        delay = self.clock.total
        self.work()
        return delay

    def start(self, pods):
        """Take a group from its seats through filter and bind."""
        scheduler, clock = self.scheduler, self.clock
        for pod in pods:
            if isinstance(self.ledger.books.reservation_of(pod.uid), Gathering):
                node = self.ledger.books.seats[pod.uid].charge.node
                clock(scheduler.filter, pod, [node], NOW)
                clock(scheduler.secure, pod, node, NOW)
                clock(scheduler.arrive, pod.uid, NOW)
        for charge in filter(None, (self.ledger.books.charges.get(pod.uid) for pod in pods)):
            bound = replace(charge.pod, node=charge.node, allocation=charge.allocation, version=1)
            clock(self.ledger.see_pod, bound)
        self.work()

    def result(self, pods):
        books = self.ledger.books
        placed = sum(pod.uid in books.charges for pod in pods)
        reasons = {waiter.refusal.reason for waiter in books.waiting.values()}
        return self.clock, ", ".join([f"{placed} placed, {len(self.evicted)} evicted", *reasons])


def over_quota(scale):
    cluster = Cluster(12 * scale, 4, quota=0)
    pods = cluster.submit(1, Ask(MAIN, 4, 8000), priority=9)
    cluster.work()
    return cluster.result(pods)


def group(nodes, tenants, members, cards, **fields):
    if members > MOST_MEMBERS:
        return review({names.GROUP_MINIMUM: str(members)})
    cluster = Cluster(nodes, tenants)
    pods = cluster.submit(members, Ask(MAIN, cards, cores=100), group=True, **fields)
    cluster.work()
    cluster.start(pods)
    return cluster.result(pods)


def apart(members):
    hosts = Hosts(apart=(Peers("host", (Requirement("app", "In", ("g",)),), ("team",)),))
    return group(members, 4, members, 1, priority=9, hosts=hosts, labels=Map(app="g"))


def replicas(count, quota=None):
    cluster = Cluster(count // 8 + 1, 1, quota, whole=True)
    pods = cluster.submit(count, Ask(MAIN, 1, 16000), priority=9)
    cluster.work(victims_stay=True)
    return cluster.result(pods)


def displace(members):
    """Lower groups have all the seats, under a quota."""
    cluster, ask = Cluster(members // 8, quota=10**9), Ask(MAIN, 1, 16000)
    for n in range(members):
        low = Pod(f"l{n}", "team", f"l{n}", Request((ask,)), group=Group("team", f"l{n // 8}", 8))
        cluster.ledger.see_pod(low)
        cluster.scheduler.filter(low, cluster.names, NOW)
    cluster.work()
    pods = cluster.submit(members, ask, group=True, priority=9)
    cluster.work()
    cluster.start(pods)
    return cluster.result(pods)


def take_over(members):
    """Half of the group is bound, and some other pod is terminating."""
    cluster = Cluster(2, 4)
    cluster.ledger.see_pod(_terminating(cluster.ledger.books.pods["low-n0-0-0"]))
    pods = cluster.submit(members, Ask(MAIN, 1, 8000), group=True, outside=True)
    for pod in pods[::2]:
        cluster.ledger.see_pod(replace(pod, node="n1", request=Request(), version=1))
    cluster.clock(cluster.scheduler.take_over, pods[1::2], {}, NOW)
    return cluster.result(pods)


def shapes(scale, quota):
    """One round, after a pod in their namespace has ended."""
    cluster = Cluster(1000, 4, quota=quota)
    (small,) = cluster.submit(1, Ask(MAIN, 1, 10))
    pods = cluster.submit(1000 * scale + 1, Ask(MAIN, 1, 5000), sizes=10**4)[1:]
    cluster.ledger.see_pod(replace(small, uid="own", node="n0", allocation=_share("n0-0")))
    cluster.release("own")
    return cluster.result(pods)


def _share(card):
    return (Grant(MAIN, (Share(card, 10, 0),)),)


def queue(name, guaranteed=0, limit=None, model="", **fields):
    entry = Entry(model, guaranteed * CARD, limit and limit * CARD)
    return Queue(name, **{"namespaces": (name,), "entries": (entry,)} | fields)


def reclaim(nodes, members=1, cards=1):
    cluster = Cluster(nodes, 1, queues=[queue("team", members * cards), queue("others")])
    pods = cluster.submit(members, Ask(MAIN, cards, cores=100), group=members > 1)
    cluster.work()
    cluster.start(pods)
    return cluster.result(pods)


def _seat_after_a_release(cluster, pods):
    delay = cluster.release("low-n0-0-0")
    clock, outcome = cluster.result(pods)
    return clock, f"{len(cluster.ledger.books.seats)} seat in {1000 * delay:.1f} ms, {outcome}"


def all_wait(count):
    """Each queue has a node, of which six cards are guaranteed, and ten pods that wait."""
    spaces = [f"team-{number}" for number in range(count)]
    queues = [queue(name, 6, 16) for name in spaces]
    cluster = Cluster(count, 1, queues=queues, spaces=spaces, whole=True)
    pods = cluster.submit(10 * count, Ask(MAIN, 1, cores=100), spaces=spaces, outside=True)
    return _seat_after_a_release(cluster, pods)


def all_unlike(count):
    cluster = Cluster(100, 1, whole=True)
    spaces = [f"team-{number}" for number in range(count // 10_000 | 1)]
    pods = cluster.submit(count, Ask(MAIN, 1, 6000), sizes=10_000, spaces=spaces, outside=True)
    return _seat_after_a_release(cluster, pods)


def over_limit(nodes):
    """Its queue's pods fill that limit, and it may go only to a node that is empty."""
    cluster = Cluster(nodes, 4, queues=[queue("team", limit=nodes * 797 // 100)], spaces=["team"])
    cluster.add("own", "A10")
    hosts = Hosts(((Requirement("host", "In", ("own",)),),))
    pods = cluster.submit(1, Ask(MAIN, 4, cores=100), priority=9, hosts=hosts)
    cluster.work()
    return cluster.result(pods)


def drain(members):
    cluster = Cluster(4 * members, 1)
    pods = cluster.submit(members, Ask(MAIN, 8, cores=100), True, created="2001-01-01T00:00:00Z")
    cluster.work()
    cluster.work()
    return cluster.result(pods)


def selectors(spaces, count=200):
    """Half of the queues come before the namespaces, and half after them."""
    cluster = Cluster(100, 1)
    ledger, clock = cluster.ledger, cluster.clock
    for number in range(count):
        wanted = (Requirement("team", "In", (str(number),)),)
        clock(ledger.see_queue, queue(f"q{number}", 1, namespaces=(), selector=wanted))
        for each in range(spaces) if number == count // 2 else ():
            clock(ledger.see_namespace, f"space-{each}", Map(team=str(each % count)))
    pods = cluster.submit(1, Ask(MAIN, 1, 1000), spaces=["space-0"])
    cluster.work()
    return cluster.result(pods)


def barred(nodes):
    """The model that it may have is full, and the other is empty."""
    cluster = Cluster(nodes // 2, 1, queues=[queue("team", limit=0, model="H100")])
    for number in range(nodes // 2):
        cluster.add(f"h{number}", "H100")
    pods = cluster.submit(1, Ask(MAIN, 2, cores=100))
    cluster.work()
    return cluster.result(pods)


def _scattered(nodes, size):
    """Each card has one movable pod of so much memory, which also agrees to go when it is idle."""
    cluster, wants = Cluster(0), Request((Ask(MAIN, 1, size),))
    books, fields = Snapshot(), {"remade": True, "consent": Consent(60, movable=True)}
    for name in (f"n{number}" for number in range(nodes)):
        books = books.with_node(node := _node(name, "A10"))
        for card in node.cards:
            uid, grants = f"low-{card.uuid}", (Grant(MAIN, (Share(card.uuid, size, 0),)),)
            books = books.with_pod(Pod(uid, "x", uid, wants, name, grants, owner=uid, **fields))
    cluster.ledger.books, cluster.names = books, list(books.nodes)
    cluster.scheduler = Scheduler(cluster.ledger, Planner(), Tuning(patience=0))
    cluster.scheduler.planner.placer.warm(books, cluster.names)
    gc.collect()
    return cluster


def moves(nodes, members=1, size=8000):
    """They have waited for so long that the search may take all its moves and all its time."""
    cluster = _scattered(nodes, size)
    pods = cluster.submit(members, Ask(MAIN, 1, 16000), members > 1, created="2001-01-01T00:00:00Z")
    cluster.work()
    cluster.work()
    return cluster.result(pods)


def one_idle(nodes, kinds, first):
    """No kind fits in its place. Unless it is idle `first`, the total starts when it falls idle."""
    cluster, report = _scattered(nodes, 9000), Report(2 * NOW, Map({"low-n0-0": 3600}))
    cluster.ledger.see_report("n0", report if first else None)
    pods = cluster.submit(kinds, Ask(MAIN, 2, 10_000), sizes=kinds)
    cluster.work()
    if not first:
        cluster.work()
        cluster.clock.total = 0.0
        cluster.clock(cluster.ledger.see_report, "n0", report)
    cluster.work()
    return cluster.result(pods)


def review(annotations=None, inits=0):
    gpu = {"resources": {"limits": {NVIDIA.count: "1"}}}
    early = [{"name": f"i{n}", **gpu} for n in range(inits)]
    spec = {"containers": [{"name": "main", **gpu}], "initContainers": early}
    clock, settings = Clock(), PublicSettings()
    try:
        clock(admit, {"metadata": {"annotations": annotations or {}}, "spec": spec}, settings)
    except FormatError:
        return clock, "refused"
    return clock, "admitted"


CASES = {
    "A high pod over its quota, 12 full nodes": over_quota,
    "A high group of 32 x 4 cards on 50 full nodes": lambda s: group(
        50 * s, 4, 32 * s, 4, priority=9
    ),
    "A high group one too large for 16 full nodes": lambda s: group(
        16 * s, 4, 32 * s + 1, 4, priority=9
    ),
    "A group one too large for 16 empty nodes": lambda s: group(16 * s, 0, 32 * s + 1, 4),
    "A group of 256": lambda s: group(128 * s, 0, 256 * s, 4),
    "A group of 512": lambda s: group(256 * s, 0, 512 * s, 4),
    "A group of 1,024 on 512 nodes": lambda s: group(512 * s, 0, 1024, 4),
    "A high group of 1,024 x 4 cards on 512 full nodes": lambda s: group(
        512 * s, 1, 1024, 4, priority=9
    ),
    "A high group of 100, apart, on as many full nodes": lambda s: apart(100 * s),
    "80 high pods, on 11 full nodes": lambda s: replicas(80 * s),
    "80 high pods under a quota": lambda s: replicas(80 * s, 10**9),
    "A high group takes the seats of 96 lower pods": lambda s: displace(96 * s),
    "Taking over a partly bound group of 102": lambda s: take_over(102 * s),
    "1,000 shapes on 1,000 nodes, a round": lambda s: shapes(s, None),
    "The same under a quota": lambda s: shapes(s, 4000),
    "Queues: a reclaim on 1,000 full nodes": lambda s: reclaim(1000 * s),
    "Queues: a group reclaims 256 cards on 100 full nodes": lambda s: reclaim(100 * s, 64 * s, 4),
    "Queues: a release with 200 that all wait": lambda s: all_wait(200 * s),
    "Queues: a release with 10,000 unlike pods waiting": lambda s: all_unlike(10_000 * s),
    "Queues: a high pod over its limit, 5,000 lower pods": lambda s: over_limit(157 * s),
    "Queues: a drain for a group of 64 nodes": lambda s: drain(64 * s),
    "Queues: loading 200 with selectors, 2,000 namespaces": lambda s: selectors(2000 * s),
    "Queues: a limit of 0 on one of two models, 1,000 nodes": lambda s: barred(1000 * s),
    "Waste: moves for a pod, on 500 nodes": lambda s: moves(500 * s),
    "Waste: moves for a pod that none can help": lambda s: moves(500 * s, size=9000),
    "Waste: moves for a group of 32": lambda s: moves(500 * s, 32),
    "Waste: moves for a group of 64": lambda s: moves(500 * s, 64),
    "Waste: a pod falls idle while 100 kinds wait": lambda s: one_idle(500 * s, 100 * s, False),
    "Waste: 10 kinds come while a pod is idle": lambda s: one_idle(500 * s, 10 * s, True),
    "1,000 GPU init containers": lambda s: review(inits=1000 * s),
    "200 KB of UUIDs": lambda s: review({NVIDIA.use_uuids: f"{'a' * 39}," * 5000 * s}),
    "255 KiB of annotations": lambda s: review({"note": "x" * 255 * 1024 * s}),
}


@click.command()
@click.option("--scale", "scales", default=(1, 10), multiple=True, type=click.IntRange(1, 10))
@click.option("--only", default="", help="Cases whose names have this text.")
def main(scales, only):
    gc.freeze()
    gc.set_threshold(25_000, 0, 800)
    print("| Case | Size | Longest stall, ms | CPU in all, s | Outcome |\n|---|---|---|---|---|")
    for name, case in CASES.items():
        for scale in scales if only in name else ():
            clock, outcome = case(scale)
            figures = f"{1000 * clock.longest:.0f} | {clock.total:.2f}"
            print(f"| {name} | {scale}x | {figures} | {outcome} |", flush=True)


if __name__ == "__main__":
    main()
