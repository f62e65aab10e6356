"""The scheduler under random work on small, full clusters, against an exhaustive oracle.

Each round changes the cluster in the middle of whatever the scheduler is doing, and then leaves it
alone until it is at rest.
"""

import random
from collections import Counter
from dataclasses import replace
from itertools import combinations

import pytest
from immutables import Map

from hami_operator.model.hosts import Hosts, Port
from hami_operator.model.quotas import Quota
from hami_operator.model.selectors import Taint
from hami_operator.placement.neighbours import HostTest
from hami_operator.scheduling import effects, rounds, victims
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.plans import Proof
from tests.scheduling import oracle
from tests.scheduling.world import HOST, ZONE, RestlessError, World, apart, near, only, spread
from tests.values import card

SEEDS, ROUNDS, MOVES = 24, 50, 30
MODELS = {16000: "A10", 10000: "T4"}
FABRIC = "example.com/fabric"


class BrokenError(AssertionError):
    def __init__(self, promise, text):
        super().__init__(f"promise {promise}: {text}")
        self.promise = promise


def keep(promise, holds, text):
    if not holds:
        raise BrokenError(promise, text)


def expect_to_break(promise, runs):
    for run in runs:
        try:
            run.play()
        except BrokenError as error:
            if error.promise == promise:
                return
        except RestlessError:
            continue  # A planted fault can break more than the promise that it is meant for.
    pytest.fail("no run broke that promise")


class Run(World):
    def __init__(self, seed, **tuning):
        super().__init__(**{"patience": 0} | tuning)
        self.rng, self.seen, self.quiet, self.owed = random.Random(seed), Counter(), False, []
        rng = self.rng
        for name in ("n1", "n2", "n3")[: rng.randint(2, 3)]:
            sizes = [rng.choice([16000, 16000, 10000]) for _ in range(rng.randint(1, 3))]
            cards = [
                card(i, name, memory=size, slots=3, model=MODELS[size])
                for i, size in enumerate(sizes)
            ]
            others = Map({FABRIC: rng.choice([0, 1, 2])})
            self.node(name, cards, rng.choice("xxy"), cpu=8000, pods=5, others=others)

    def submit(self):
        rng, app = self.rng, f"app{self.seen['apps']}"
        self.seen["apps"] += 1
        if len(self.unbound) > 7:
            return
        other = rng.choice([pod.labels["app"] for pod in self.pods.values()] or [app])
        rules = [apart(app), apart(app, ZONE), apart(other), near(app), near(app, HOST)]
        rules += [spread(app), spread(app, HOST), only("n1"), Hosts(ports=(Port(80),))]
        rules += [near(other), near(other, HOST)]
        common = {
            "priority": rng.choice([0, 0, 1, 2, 3]),
            "may_preempt": rng.random() < 0.9,
            "namespace": "default",
            "hosts": rng.choice(rules) if rng.random() < 0.4 else Hosts(),
        }
        if common["hosts"] == Hosts() and rng.random() < 0.4:
            common["namespace"] = "team"
        common |= self.extras(common)

        def shape():
            memory = rng.choice([0, 0, 4000, 7000, 9000])
            return {
                "memory": memory,
                "cores": rng.choice([0, 30]) if memory else 100,
                "cards": rng.choice([1, 1, 1, 1, 2, 0]),
                "cpu": rng.choice([0, 1000, 3000, 5000]),
                "others": ((FABRIC, 1),) * (rng.random() < 0.1),
            }

        if rng.random() < 0.3:
            minimum = rng.randint(2, 3)
            self.create(
                app, minimum - 1 + (rng.random() < 0.2), minimum=minimum, **shape(), **common
            )
            if common["hosts"] == Hosts() and rng.random() < 0.3:
                common["hosts"] = only(rng.choice(list(self.nodes)))
            self.create(app, minimum=minimum, **shape(), **common)
        else:
            self.create(app, rng.choice([1, 1, 2, 3]), **shape(), **common)

    def extras(self, common):
        return {}

    def bounds(self, ground=None):
        return list(self.quotas.values())

    def outranks(self, pod, other):
        return pod.priority > other.priority

    def judge_right(self, party, doomed, staying):
        """Returns the grounds on which the party could evict each subset of these pods."""
        keep(9, all(v.priority < p.priority for v in doomed for p in party), "a victim's priority")
        return lambda _: [None]

    def end_a_pod(self):
        if self.pods:
            pod = self.rng.choice(list(self.pods.values()))
            self.terminate(pod.uid) if pod.node and self.rng.random() < 0.5 else self.remove(
                pod.uid
            )

    def change_a_rule(self):
        rng = self.rng
        if (chance := rng.random()) < 0.3:
            self.requoted = True
            memory, cards = rng.choice([(0, None), (12000, 4), (20000, None), (40000, 3)])
            self.quota(Quota("team", "q", memory, cards=cards))
        elif chance < 0.8 and self.bound:
            self.budget(rng.choice(self.bound).labels["app"], rng.choice([0, 1, 1, 5]))
        else:
            node = rng.choice(list(self.nodes.values()))
            taints = (Taint("k", "", "NoSchedule"),) * (rng.random() < 0.3)
            self.put_node(replace(node, taints=taints))

    def lose_a_bind(self):
        if self.arriving and (uid := self.arriving.popleft()) in self.assumed:
            self.fail_bind(uid)

    def put(self, pod):
        if pod.node and not self.pods[pod.uid].node:
            over = list(oracle.overdrawn_cards(self.nodes, [*self.bound, pod]))
            keep(1, not over, f"{over} overcommitted by {pod}")
            staying = [each for each in self.bound if not each.terminating]
            within = oracle.is_within_quota(self.bounds(), staying, pod)
            keep(1, within or self.requoted, f"{pod} is over its quota")
            self.seen["groups placed" if pod.group else "placed"] += 1
        return super().put(pod)

    def _bind(self, uid):
        group = self.pods[uid].group if uid in self.pods else None
        if group and self.quiet and not any(pod.group == group for pod in self.placed):
            holds = [
                each for each in self.books.holds if self.books.charges[each].pod.group == group
            ]
            keep(3, len(holds) >= group.minimum, f"{group} starts short of its minimum")
        super()._bind(uid)

    def collect(self):
        known = len(self.due)
        super().collect()
        for effect in list(self.due)[known:]:
            if isinstance(effect, effects.Evict) and effect.plan.victims and self.quiet:
                self.judge(effect)

    def judge(self, effect):
        """At the moment of deciding, with all that is leaving gone and the other seats taken."""
        keep(9, all(seat.pod.uid in self.pods for seat in effect.seats), "its pod is gone")
        party = [self.pods[seat.pod.uid] for seat in effect.seats]
        doomed = [self.pods[each.pod.uid] for each in effect.plan.victims]
        self.owed.append((party, len(self.placed)))
        self.seen["group evictions" if len(party) > 1 else "evictions"] += 1
        books = self.books.without_drains()
        for name, other in books.reservations.items():
            later = other.serial > effect.plan.serial and hasattr(other, "step")
            later &= not (other.paid or other.ousting)
            if later and not any(self.outranks(s.pod, party[0]) for s in books.seats_of(other)):
                books = books.without_reservation(name)
        seats = (seat.charge for seat in books.seats.values() if seat.party != effect.plan.party)

        def may_take(pod):
            theirs = books.reservation_of(pod.uid)
            free = party[0].may_preempt or not (theirs.paid or theirs.victims)
            return free and self.outranks(party[0], pod)

        def is_leaving(charge):
            if not (other := books.departure(charge)):
                return other is not None
            return not may_take(books.seats_of(books.reservations[other])[0].pod)

        staying = {
            each.pod.uid: replace(each.pod, node=each.node, allocation=each.allocation)
            for each in (
                *(seat for seat in seats if not may_take(seat.pod)),
                *(c for c in books.charges.values() if not is_leaving(c)),
            )
        }
        grounds = self.judge_right(party, doomed, staying)
        for size in range(1, len(doomed) + 1):
            for spared in combinations(doomed, size):
                after = [*staying.values(), *spared]
                sizes = Counter(
                    pod.group for pod in after if pod.group and pod.uid in books.charges
                )
                if any(
                    0 < sizes[p.group] < p.group.minimum
                    for p in doomed
                    if p.group and p not in spared
                ):
                    continue
                runs = any(
                    oracle.can_run(self.nodes, after, self.bounds(ground), party, len(party))
                    for ground in grounds([pod for pod in doomed if pod not in spared])
                )
                keep(9, not runs, f"{spared} could have been spared for {party}")

    def check_at_rest(self):
        books = self.books.without_drains()
        truth = {pod.uid: (pod.node, pod.allocation) for pod in self.bound}
        keep(2, {uid: c[1:3] for uid, c in books.charges.items()} == truth, "charges differ")
        keep(
            2,
            not (books.holds or books.seats or books.reservations or books.departing),
            "kept room",
        )
        unseated = (pod for pod in self.unbound if pod.uid not in self.books.seats)
        keep(2, not any(pod.uid in self.claims for pod in unseated), "a claim was left")
        for party, since in self.owed:
            later = self.placed[since:]
            started = {pod.uid for pod in later} >= {pod.uid for pod in party}
            ousted = any(self.outranks(pod, party[0]) for pod in later)
            as_group = sum(pod.group == party[0].group is not None for pod in later) >= len(party)
            keep(9, started or as_group or ousted, f"pods were evicted in vain for {party}")
        for pod in self.unbound:
            pods, needed = [pod], 1
            if pod.group and not any(each.group == pod.group for each in self.bound):
                pods = [each for each in self.unbound if each.group == pod.group]
                needed = pod.group.minimum
            self.check_waiting(pods, needed)
            self.seen["waited"] += 1

    def check_waiting(self, pods, needed):
        fits = oracle.can_run(self.nodes, self.bound, self.bounds(), pods, needed)
        keep(3, not fits, f"{pods} would fit")

    def play(self):
        moves = {
            self.submit: 4,
            self.end_a_pod: 5,
            self.change_a_rule: 1,
            self.lose_a_bind: 0.5,
            self.fail_over: 0.2,
            self.attempt: 8,
            self.arrive: 6,
            self.step: 25,
            self.carry_out: 8,
            self.tick: 2,
        }
        for _ in range(ROUNDS):
            self.quiet, self.requoted, self.owed = False, False, []
            for move in self.rng.choices(list(moves), list(moves.values()), k=MOVES):
                move()
            self.collect()
            self.quiet = True
            self.settle(40)
            while self.books.terminating or self.books.without_drains().reservations:
                self.settle(40)
                self.seen["long settles"] += 1
                keep(2, self.seen["long settles"] < 100, "it never comes to rest")
            self.check_at_rest()
        return self.seen


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_promises_hold(seed, monkeypatch):
    if seed % 2:  # Searches are then set aside, as on a large cluster.
        monkeypatch.setattr(rounds, "HEAD_START", 3)
    seen = (run := Run(seed)).play()
    assert run.steps >= 20_000 / SEEDS
    assert seen["placed"] > 10
    assert seen["waited"] > 10
    assert seen["evictions"] + seen["group evictions"] > 0


def a_terminating_pod_is_taken_for_gone(patch):
    see = Ledger.see_pod

    def hasty(self, pod):
        self.lose_pod(pod.uid) if pod.terminating else see(self, pod)

    patch.setattr(Ledger, "see_pod", hasty)


def a_deletion_is_missed(patch):
    lose = Ledger.lose_pod
    patch.setattr(Ledger, "lose_pod", lambda self, uid: uid.endswith("7") or lose(self, uid))


def freed_room_is_not_noted(patch):
    patch.setattr(Ledger, "open", lambda self, freed: None)


def plans_are_blind_to_hosts(patch):
    patch.setattr(HostTest, "shortfalls", lambda self, book: iter(()))


def a_node_is_cleared_of_all_who_may_go(patch):
    cheapest = victims.Victims.cheapest

    def everyone(self, given, floor):
        return cheapest(self, [each.pod.uid for each in self._candidates], floor)

    def all_needed(self, seats, doomed):
        yield
        return list(doomed)

    patch.setattr(victims.Victims, "cheapest", everyone)
    patch.setattr(Proof, "needed", all_needed)


@pytest.mark.parametrize(
    ("fault", "promise"),
    [
        (a_terminating_pod_is_taken_for_gone, 1),
        (a_deletion_is_missed, 2),
        (freed_room_is_not_noted, 3),
        (plans_are_blind_to_hosts, 9),
        (a_node_is_cleared_of_all_who_may_go, 9),
    ],
)
def test_a_planted_fault_is_caught(fault, promise, monkeypatch):
    fault(monkeypatch)
    expect_to_break(promise, map(Run, range(SEEDS)))
