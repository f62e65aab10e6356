"""The random runs of `test_promises`, with pods that are idle or movable."""

from collections import Counter
from dataclasses import replace
from itertools import combinations

import pytest

from hami_operator.model.hosts import Hosts
from hami_operator.model.idleness import Consent
from hami_operator.model.reservations import stand_in
from hami_operator.scheduling import keeping, moving, rounds
from hami_operator.scheduling.heirs import Heirs
from hami_operator.scheduling.ledger import Ledger
from hami_operator.scheduling.rights import Right
from tests.scheduling import oracle
from tests.scheduling.test_precedence import BusyRun
from tests.scheduling.test_promises import Run, expect_to_break, keep

SEEDS = 16
CONSENT = "consent"


class Consenting:
    """Mixed into a run."""

    def extras(self, common):
        rng = self.rng
        consent = Consent(rng.choice([None, 60]), rng.choice([True, True, True, None]))
        owner = f"owner{self.seen['apps']}"
        own = {"consent": consent, "owner": owner, "remade": rng.random() < 0.9}
        # Where priorities differ, pods are more often evicted than moved.
        level = {"priority": 1} if rng.random() < 0.7 else {}
        return super().extras(common) | own | level

    def fall_idle(self):
        self.idle(*(pod for pod in self.bound if self.rng.random() < 0.3))


class WasteRun(Consenting, Run):
    patience = 100_000

    def __init__(self, seed):
        super().__init__(seed, moves=600)
        self.replaces = lambda pod: pod.remade
        self.is_stateful = lambda pod: seed % 4 == 0 and pod.remade
        self.moved, self.ousted = [], set()

    def change_a_rule(self):
        self.fall_idle() if self.rng.random() < 0.5 else super().change_a_rule()

    def end_a_pod(self):
        """Pods that can never run would crowd out those that moves could help."""
        if len(self.unbound) > 4 and self.rng.random() < 0.7:
            self.remove(self.unbound[0].uid)
        else:
            super().end_a_pod()

    def outranks(self, pod, other):
        return super().outranks(pod, other) and pod.uid not in self.ousted

    def is_idle(self, pod):
        reported = pod.uid in self.books.reports.get(pod.node, (0, ()))[1]
        return reported and pod.consent.idle_after and pod.allocation

    def judge_right(self, party, doomed, staying):
        keep(CONSENT, self.ousted.isdisjoint(pod.uid for pod in party), "a replacement evicts")
        idle = list(filter(self.is_idle, doomed))
        self.seen["idle victims"] += len(idle)
        # Where one owner has several vacancies, its next pod may fill another.
        alone = (pod for pod in idle if len(self.books.vacancies.get(pod.owner, ())) < 2)
        self.ousted.update(f"{pod.uid}+" for pod in alone if not self.is_stateful(pod))
        busy = [pod for pod in doomed if pod not in idle]
        keep(CONSENT, not busy or all(pod.may_preempt for pod in party), "it may not preempt")
        return super().judge_right(party, busy, staying)

    def judge(self, effect):
        if not effect.berths:
            super().judge(effect)
            return
        party = [self.pods[seat.pod.uid] for seat in effect.seats]
        moved = [self.pods[each.pod.uid] for each in effect.plan.victims]
        keep(CONSENT, all(pod.remade and pod.consent.movable for pod in moved), "it is not movable")
        keep(CONSENT, self.ousted.isdisjoint(pod.uid for pod in party), "a replacement moves pods")
        self.owed.append((party, len(self.placed)))
        self.moved += ((pod, len(self.placed)) for pod in moved)
        self.seen["moves"] += len(moved)
        if len(self.books.seats) > len(party) + len(moved) or self.books.terminating:
            return
        for fewer in (each for size in range(len(moved)) for each in combinations(moved, size)):
            pods, rest = [*party, *map(stand_in, fewer)], [p for p in self.bound if p not in fewer]
            runs = oracle.can_run(self.nodes, rest, self.bounds(), pods, len(pods))
            keep(9, not runs or any(pod.hosts.order_matters for pod in pods), f"{fewer} would do")

    def check_at_rest(self):
        super().check_at_rest()
        for pod, since in self.moved:
            later = self.placed[since:]
            again = any(each.owner == pod.owner for each in later)
            keep(9, again or any(self.outranks(each, pod) for each in later), f"{pod} has no place")
        self.moved = []

    def check_waiting(self, pods, needed):
        super().check_waiting(pods, needed)
        pod = pods[0]
        if pod.group or pod.meek or any(pod.hosts[3:]):
            return
        for other in self.bound:
            if other.group or other.labels["app"] in self.budgets or any(other.hosts[3:]):
                continue
            rest = [each for each in self.bound if each is not other]
            if self.is_idle(other):
                fits = oracle.can_run(self.nodes, rest, self.bounds(), [pod], 1)
                keep(3, not fits, f"{pod} could have the room of the idle {other}")
            # We move no pod to a smaller card to free some quota.
            billed = other.namespace == pod.namespace in self.quotas
            if other.remade and other.consent.movable and other.allocation and not billed:
                both = [pod, replace(other, node="", allocation=())]
                fits = oracle.can_run(self.nodes, rest, self.bounds(), both, 2)
                keep(3, not fits, f"{pod} would fit if {other} moved")


@pytest.mark.parametrize("first", range(0, SEEDS, 8))
def test_the_promises_hold_with_moves_and_idle_victims(first, monkeypatch):
    seen = Counter()
    for seed in range(first, first + 8):
        monkeypatch.setattr(rounds, "HEAD_START", 3 if seed % 2 else 500)
        seen += WasteRun(seed).play()
    assert min(seen[each] for each in ("placed", "waited", "moves", "idle victims")) > 2


class BusyWasteRun(Consenting, BusyRun):
    def submit(self):
        """Small pods that come and go leave the fragments that keep large ones waiting."""
        rng, app = self.rng, f"app{self.seen['apps']}"
        self.seen["apps"] += 1
        fields = self.extras({"hosts": Hosts()}) | {"outside": False}
        fields |= {"namespace": "free"} if rng.random() < 0.6 else {}
        if len(self.unbound) < 4:
            self.create(app, cards=rng.choice([1, 1, 2]), **fields)
        elif len(self.bound) < len(self.cards) + 2:
            self.create(app, memory=rng.choice([2000, 4000]), **fields)

    def end_a_pod(self):
        for pod in self.bound:
            if pod.request.asks[0].cores == 100 or self.rng.random() < 0.1:
                self.terminate(pod.uid)

    def withdraw(self):
        if (chance := self.rng.random()) < 0.02:
            self.fall_idle()
        elif chance < 0.1:
            super().withdraw()


def test_none_is_in_vain_on_a_cluster_with_queues_that_never_rests(monkeypatch):
    for pause in ("WAIT_SECONDS", "FIRST_PAUSE", "LONGEST_PAUSE", "SECONDS_PER_WORK"):
        monkeypatch.setattr(moving, pause, 1e-6)
    moves = 0
    for seed in range(12):
        monkeypatch.setattr(rounds, "HEAD_START", 3 if seed % 2 else 500)
        (run := BusyWasteRun(seed)).play()
        moves += run.seen["berths"]
    assert moves > 10


def no_berth_is_kept(patch):
    patch.setattr(keeping, "with_vacancy", lambda books, *_: books)


def a_replacement_keeps_its_rights(patch):
    patch.setattr(Heirs, "welcome", lambda self: self._ledger.newcomers.clear())


def a_busy_pod_counts_as_idle(patch):
    patch.setattr(Right, "is_idle", lambda self, charge: bool(charge.pod.consent.idle_after))


def an_idle_pod_is_not_noted(patch):
    patch.setattr(Ledger, "_note_idlers", lambda *_: None)


@pytest.mark.parametrize(
    ("fault", "promise"),
    [
        (no_berth_is_kept, 9),
        (a_replacement_keeps_its_rights, CONSENT),
        (a_busy_pod_counts_as_idle, 9),
        (an_idle_pod_is_not_noted, 3),
    ],
)
def test_a_planted_fault_is_caught(fault, promise, monkeypatch):
    fault(monkeypatch)
    expect_to_break(promise, map(WasteRun, range(SEEDS)))


def test_no_pod_is_moved_to_be_near_a_lower_pod_that_has_yet_to_start():
    """Its replacement would not count that pod's seat, and would take its old place back."""
    assert WasteRun(7106).play()["moves"]
