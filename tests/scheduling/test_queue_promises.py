"""The random runs of `test_promises` with queues, pods outside the window, and drains."""

from collections import Counter
from dataclasses import replace
from fractions import Fraction

import pytest

from hami_operator.model.parts import CARD
from hami_operator.model.reservations import Drain
from hami_operator.placement import quota
from hami_operator.scheduling import rounds
from hami_operator.scheduling.lines import Lines
from hami_operator.scheduling.loans import Loans
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.window import Window
from tests.scheduling import oracle
from tests.scheduling.test_promises import MODELS, Run, expect_to_break, keep
from tests.scheduling.world import entry

SEEDS = 18
TEAMS = ("a", "b", "team")
GUARANTEE = "guarantee"


class QueueRun(Run):
    """Its guarantees never exceed the cluster, and its entries name whole models."""

    def __init__(self, seed):
        super().__init__(seed, patience=60 * (seed % 3 == 2), window=2)
        self.cards = {card.uuid: card for node in self.nodes.values() for card in node.cards}
        self.replaces = lambda pod: len(self.unbound) < 7 and not pod.group
        self.gpu_queue("parent", namespaces=())
        self.share_out()

    def share_out(self):
        rng, halves = self.rng, Counter()
        for card in (*self.cards.values(), *self.cards.values()):
            halves[rng.choice([*TEAMS, "a", "b", "parent", "nobody"]), card.model] += 1
        family = rng.choice([(), ("a", "b"), ("a",)])

        def entries(names, by_model):
            parts = [[model] for model in MODELS.values()] if by_model else [MODELS.values()]
            for models in parts:
                sure = sum(halves[name, model] for name in names for model in models) / 2
                limit = sure + rng.choice([0, 0.5, 1, 2]) if rng.random() < 0.3 else None
                yield entry(sure, limit, models[0] if by_model else "")

        by_model = rng.random() < 0.5
        above = entries(["parent", *family], by_model) if rng.random() < 0.7 else ()
        self.gpu_queue("parent", *above, namespaces=())
        for name in TEAMS:
            spaces = (name, "default") if name == "a" and rng.random() < 0.5 else (name,)
            self.gpu_queue(
                name,
                *entries([name], by_model),
                namespaces=spaces,
                parent="parent" * (name in family),
                weight=rng.choice([0, 1, 1, 3]),
            )

    def extras(self, common):
        rng, plain = self.rng, not any(common["hosts"][3:])
        return {
            "namespace": rng.choice([*TEAMS, *TEAMS, "default"]) if plain else "default",
            "preemptible": rng.random() < 0.9,
            "outside": rng.random() < 0.3,
            "lasting": rng.random() < 0.5,
        }

    def end_a_pod(self):
        """Pods that can never run would crowd out those that could reclaim."""
        if len(self.unbound) > 3 and self.rng.random() < 0.7:
            self.remove(self.unbound[0].uid)
        else:
            super().end_a_pod()

    def change_a_rule(self):
        if self.rng.random() < 0.2:
            self.requoted = True
            self.share_out()
        else:
            super().change_a_rule()

    def path(self, pod):
        names = [name for name, queue in self.queues.items() if pod.namespace in queue.namespaces]
        return [*filter(None, (self.queues[name].parent for name in names)), *names]

    def entry_of(self, queue, model):
        return next((e for e in self.queues[queue].entries if e.model in ("", model)), entry())

    def use(self, queue, pods):
        """By entry, in the units of the entries."""
        totals = Counter()
        for share in oracle.shares(pod for pod in pods if queue in self.path(pod)):
            card = self.cards[share.card]
            size = max(Fraction(share.memory, card.memory), Fraction(share.cores, 100))
            totals[self.entry_of(queue, card.model)] += size * CARD
        return totals

    def bounds(self, ground=None):
        def allows(bound, pod):
            for queue in self.path(pod):
                everyone = self.use(queue, [*bound, pod])
                firm = self.use(queue, [each for each in (*bound, pod) if not each.preemptible])
                for each in self.use(queue, [pod]):
                    most = each.guaranteed if queue == ground else each.limit
                    if most is not None and everyone[each] > most:
                        return False
                    own = queue == self.path(pod)[-1]
                    if own and not pod.preemptible and firm[each] > each.guaranteed:
                        return False
            return True

        return [*self.quotas.values(), allows]

    def outranks(self, pod, other):
        return pod.priority > other.priority and self.path(other) in ([], self.path(pod))

    def is_loan(self, unit, party, others):
        """Whether these pods would have to borrow to start again beside the others."""
        return all(pod.preemptible for pod in unit) and all(
            any(
                self.use(queue, [*others, *unit])[each] > each.guaranteed
                for each in self.use(queue, unit)
            )
            for queue in self.path(unit[0])
            if queue not in self.path(party)
        )

    def judge_right(self, party, doomed, staying):
        first = party[0]

        def is_foreign(pod):
            return bool(pod.allocation) and self.path(pod) not in ([], self.path(first))

        gone = {pod.uid for pod in doomed}
        others = [pod for pod in self.bound if not pod.terminating and pod.uid not in gone]
        for victim in doomed:
            unit = (
                [pod for pod in doomed if pod.group == victim.group] if victim.group else [victim]
            )
            mates = [pod for pod in self.bound if pod.group == victim.group is not None]
            if not any(map(is_foreign, (*unit, *mates))):
                keep(9, victim.priority < first.priority, "a victim's priority")
            elif is_foreign(victim):
                keep(GUARANTEE, self.is_loan(unit, first, others), f"{victim} was no loan")
                keep(9, self.path(first) or victim.priority < first.priority, "a victim's priority")

        def grounds(victims):
            lenders = [pod for pod in victims if is_foreign(pod)]
            # It also takes a guarantee to evict another queue's pods without cards.
            others = any(self.path(pod) not in ([], self.path(first)) for pod in victims)
            if not (others and self.path(first) and any(pod.request.asks for pod in party)):
                return [None]
            return [q for q in self.path(first) if not any(q in self.path(v) for v in lenders)]

        if grounds(doomed) != [None]:
            self.seen["reclaims"] += 1
            after = list(staying.values())
            bounds = map(self.bounds, grounds(doomed))
            within = any(oracle.can_run(self.nodes, after, b, party, len(party)) for b in bounds)
            keep(GUARANTEE, within, f"{party} reclaims beyond its guarantee")
        keep(9, len(self.owed) < 20, "evictions go back and forth")
        return grounds

    def check_waiting(self, pods, needed):
        pod, books = pods[0], self.books
        drains = [each for each in books.reservations.values() if isinstance(each, Drain)]
        waits_for_one = [each for each in drains if len(each.awaited) == 1]
        keep(3, len(drains) - len(waits_for_one) < 2, "more is kept idle than one party needs")
        self.seen["drains"] += len(drains)
        open_nodes = dict(self.nodes)
        for seat in (s for d in drains if pod.uid not in d.members for s in books.seats_of(d)):
            # Only a pod that has nothing to do with the drained party is sure to be free of it.
            related = pod.namespace == seat.pod.namespace or any(pod.hosts[3:])
            if related or set(self.path(pod)) & set(self.path(seat.pod)):
                return
            open_nodes[seat.node] = replace(self.nodes[seat.node], pods=0)
        fits = oracle.can_run(open_nodes, self.bound, self.bounds(), pods, needed)
        keep(3, not fits, f"{pods} would fit")
        inside = [each for each in self.unbound if not each.outside]
        keep(3, not pod.outside or len(inside) >= 2, "the window has space")
        if not pod.group and pod.may_preempt and pod.request.asks and not any(pod.hosts[3:]):
            self.check_guarantee(pod, open_nodes)

    def check_guarantee(self, pod, nodes):
        for victim in self.bound:
            others = [each for each in self.bound if each is not victim]
            guarded = victim.namespace == "default" and victim.labels["app"] in self.budgets
            if victim.group or guarded or not (victim.allocation and self.path(victim)):
                continue
            for queue in set(self.path(pod)) - set(self.path(victim)):
                runs = self.is_loan([victim], pod, others) and oracle.can_run(
                    nodes, others, self.bounds(queue), [pod], 1
                )
                keep(GUARANTEE, not runs, f"{pod} could reclaim from {victim}")


@pytest.mark.parametrize("first", range(0, SEEDS, 6))
def test_the_promises_hold_with_queues(first, monkeypatch):
    seen = Counter()
    for seed in range(first, first + 6):
        monkeypatch.setattr(rounds, "HEAD_START", 3 if seed % 2 else 500)
        seen += QueueRun(seed).play()
    assert min(seen[each] for each in ("placed", "waited", "evictions", "reclaims", "drains")) > 2


def limits_are_ignored(patch):
    patch.setattr(quota, "rations", lambda books, pod: ())


def every_victim_counts_as_the_only_one(patch):
    patch.setattr(Loans, "excess", lambda self, pool: 99 * CARD)


def a_reclaimer_may_borrow(patch):
    proof = Planner.proof

    def loose(self, *arguments, **options):
        kinds, found = yield from proof(self, *arguments, **options)
        found.trial = found.trial._replace(books=found.trial.books._replace(unborrowing=""))
        return kinds, found

    patch.setattr(Planner, "proof", loose)


def a_new_loan_is_not_noted(patch):
    patch.setattr(Lines, "_hunt_soon", lambda self, line, now: None)


def nobody_is_let_in_to_wait(patch):
    patch.setattr(Window, "fill", lambda self: None)


@pytest.mark.parametrize(
    ("fault", "promise"),
    [
        (limits_are_ignored, 1),
        (every_victim_counts_as_the_only_one, GUARANTEE),
        (a_reclaimer_may_borrow, GUARANTEE),
        (a_new_loan_is_not_noted, GUARANTEE),
        (nobody_is_let_in_to_wait, 3),
    ],
)
def test_a_planted_fault_is_caught(fault, promise, monkeypatch):
    fault(monkeypatch)
    expect_to_break(promise, map(QueueRun, range(SEEDS)))


def test_all_but_one_of_a_victim_group_may_be_spared_by_seating_the_party_otherwise():
    assert QueueRun(5170).play()["group evictions"]


def test_a_group_spares_a_victim_that_a_later_plans_eviction_has_made_needless():
    assert QueueRun(5024).play()["group evictions"]
