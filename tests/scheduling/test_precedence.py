"""A party for which pods have been evicted starts, however the searches of others interleave."""

from dataclasses import replace

import pytest
from immutables import Map

from hami_operator.model.allocations import Grant
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.idleness import Consent
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.reservations import Draft, Preemption
from hami_operator.scheduling import effects, rounds, slices
from hami_operator.scheduling.committing import from_nominations
from hami_operator.scheduling.plans import Plan, staged
from hami_operator.scheduling.precedence import as_owed
from hami_operator.scheduling.slices import finish
from tests import values
from tests.scheduling.test_queue_promises import QueueRun
from tests.scheduling.world import HOST, entry, near, only, spread


def committer(world):
    return world.scheduler._rounds._server.committer


@pytest.mark.parametrize("elsewhere", [False, True])
def test_it_keeps_its_seat_if_an_outdated_search_has_found_room(world, paid, elsewhere):
    searched = world.books
    world.node("n2")
    (taken,) = world.run("other", on="n2", priority=9)
    seat = world.books.charges[taken.uid]._replace(pod=paid.pod) if elsewhere else paid
    plan = Plan(staged([seat], Stage.KEPT))
    assert not finish(committer(world).commit(paid.pod.uid, plan, searched))
    assert world.books.seats[paid.pod.uid].charge == paid
    assert isinstance(world.books.reservations[paid.pod.uid], Preemption)


def test_a_search_that_fails_does_not_give_up_the_draft_of_another(world, paid):
    searched, party = world.books, paid.pod.uid
    world.remove(world.evicted[0].uid)
    ripening = committer(world).commit(party, Plan(staged([paid], Stage.KEPT)), searched)
    next(ripening)
    assert isinstance(world.books.reservations[party], Draft)
    committer(world).give_up(party)
    assert finish(ripening)


def test_a_group_whose_seat_is_taken_does_not_crowd_out_a_third_party(world):
    world.node("n1", 8, cpu=4)
    world.create("low", 2, minimum=2, cpu=2)
    world.attempt()
    while world.scheduler.is_busy:
        world.step()
    assert len(world.books.seats) == 2
    (high,) = world.create("high", cpu=4, priority=5)
    assert world.scheduler.filter(high, ["n1"], world.now).nodes
    assert not world.books.seats


def test_a_pod_stays_where_a_party_that_has_evicted_needs_it(world):
    world.node("n1", 2)
    world.stuck |= {pod.uid for pod in world.run("victim", 2)}
    world.create("pair", 2, priority=5, hosts=near("pair", HOST))
    world.settle(0)
    assert len(world.evicted) == 2
    world.node("n2")
    world.settle(0)
    world.stuck.clear()
    world.settle()
    assert [pod.node for pod in world.running("pair")] == ["n1", "n1"]


def test_nobody_is_evicted_to_be_near_a_pod_whose_own_plan_may_fail(world):
    world.node("n1")
    world.node("n2")
    world.run("victim", 2)
    (anchor,) = world.create("anchor", priority=5, hosts=only("n1"))
    world.attempt()
    while world.scheduler.is_busy:
        world.step()
    dry_runs = world.due.copy()
    world.due.clear()
    world.create("follower", priority=5, hosts=near("anchor"), refused=True)
    world.settle(0)
    assert len(world.books.reservations) == 2
    assert not world.evicted
    world.due += dry_runs
    world.settle()
    assert world.pods[anchor.uid].node
    assert len(world.evicted) == 2


def test_it_does_not_run_out_while_the_scheduler_is_too_busy_to_look(world, paid):
    world.remove(world.evicted[0].uid)
    world.tick(60)
    assert paid.pod.uid in world.books.seats
    world.settle()
    assert world.running("paid")


def test_the_next_leader_knows_that_pods_have_been_evicted(world, paid):
    world.fail_over()
    assert world.books.reservations[paid.pod.uid].paid


def test_room_that_is_lost_after_an_eviction_is_reported(world, paid):
    world.put_node(replace(world.nodes["n1"], pods=0))
    while world.scheduler.is_busy:
        world.step()
    assert effects.InVain((paid,)) in world.due


class BusyRun(QueueRun):
    """It never rests. Pods come and end, but none that a plan depends on."""

    def collect(self):
        known = len(self.due)
        super().collect()
        for effect in list(self.due)[known:]:
            if isinstance(effect, effects.Evict):
                self.seen["berths"] += len(effect.berths)
            elif isinstance(effect, effects.InVain):
                pod = effect.seats[0].pod
                fresh = [p for p in self.pods.values() if not p.node or p.bound_at > self.now - 9]
                ousted = any(self.outranks(other, pod) for other in fresh)
                # The rest of a running group can be evicted, or end, while it waits.
                assert ousted or any(p.group == pod.group is not None for p in self.placed), pod

    def end_a_pod(self):
        if self.bound and not any(
            s.charge.pod.hosts.order_matters for s in self.books.seats.values()
        ):
            self.terminate(self.rng.choice(self.bound).uid)

    def withdraw(self):
        busy = {*self.books.seats, *self.assumed}
        if len(self.unbound) > 5:
            app = self.rng.choice(self.unbound).labels["app"]
            pods = [pod for pod in self.unbound if pod.labels["app"] == app]
            for pod in pods if busy.isdisjoint(each.uid for each in pods) else ():
                self.remove(pod.uid)

    def play(self):
        moves = {
            self.submit: 3,
            self.end_a_pod: 0.5,
            self.withdraw: 2,
            self.attempt: 10,
            self.arrive: 8,
            self.step: self.rng.choice([40, 150]),
            self.carry_out: 10,
            lambda: self.tick(0.2): 2,
        }
        self.requoted = False
        for move in self.rng.choices(list(moves), list(moves.values()), k=8000):
            move()
        return len(self.evicted)


def test_no_eviction_is_in_vain_on_a_cluster_that_never_rests(monkeypatch):
    evictions = 0
    for seed in range(12):
        monkeypatch.setattr(rounds, "HEAD_START", 3 if seed % 2 else 500)
        monkeypatch.setattr(slices, "ITEMS_PER_STEP", 1 if seed % 3 else 32)
        evictions += BusyRun(seed).play()
    assert evictions > 50


def test_a_higher_pod_that_may_not_preempt_leaves_it_the_room(world):
    world.node("n1")
    world.run("victim")
    world.create("polite", priority=9, may_preempt=False)
    world.settle()
    world.create("paid", priority=5)
    world.settle()
    assert world.running("paid")


@pytest.mark.parametrize("late", [False, True])
def test_it_outwaits_the_victim_that_kube_scheduler_counts_beside_its_equals_nomination(
    world, late
):
    """With `late` the second plan is made while the first pod is on its way."""
    world.node("n1", 2, cpu=8)
    (first,), (second,) = world.run("a", cpu=2), world.run("b", cpu=4, priority=1)
    world.stuck |= {first.uid, second.uid}
    (own,) = world.create("own", cpu=2, priority=5)
    world.settle(0)
    if late:
        world.remove(first.uid)
        while world.scheduler.is_busy:
            world.step()
    (equal,) = world.create("equal", cpu=5, priority=5)
    world.scheduler.filter(equal, [], world.now)
    while world.scheduler.is_busy or world.due:
        world.step() if world.scheduler.is_busy else world.carry_out()
    world.stuck.discard(first.uid)
    world.settle(20)
    assert world.running("own") or world.books.reservations[own.uid].paid
    world.stuck.clear()
    world.settle(2)
    assert not world.unbound


def test_a_node_that_was_refused_for_a_nomination_is_not_ruled_out_for_good(world):
    world.node("n2")
    world.run("fixture", priority=9)
    world.node("n1", 3, pods=3)
    world.gpu_queue("a", entry(0))
    world.gpu_queue("b")
    world.run("loan", namespace="b", priority=9)
    (victim,) = world.run("victim", cards=2)
    world.stuck.add(victim.uid)
    world.create("paid", cards=2, priority=5)
    world.settle(0)
    world.create("owner", namespace="a", priority=1)
    world.settle(0)
    world.put(values.pod(node="n1", priority=9, labels=Map(app="plain")))
    world.stuck.clear()
    world.settle()
    world.gpu_queue("a", entry(1))
    world.settle()
    assert world.running("owner")


@pytest.mark.parametrize("cpu", [4, 3])
def test_a_group_gets_no_seats_that_kube_scheduler_refuses_for_a_nomination(world, cpu):
    """It fits beside the victim and beside the preemptor. Beside both, no member or one does."""
    world.node("n1", 5, cpu=8)
    (victim,) = world.run("victim", cpu=cpu, cards=3)
    world.stuck.add(victim.uid)
    world.create("paid", cpu=4, cards=3, priority=5)
    world.settle(0)
    world.create("pair", 2, minimum=2, cpu=1)
    for _ in range(40):
        world.settle(0.5)
        assert len(world.books.reservations) == 1
    world.stuck.clear()
    world.settle(1)
    assert not world.unbound


@pytest.mark.parametrize("whole", [False, True])
def test_a_spare_member_evicts_only_if_no_other_plan_is_about_to_end_its_group(world, whole):
    world.node("n1", 2 if whole else 3)
    world.node("n2")
    world.run("team", len(world.nodes["n1"].cards), on="n1", minimum=2, priority=1)
    (bystander,) = world.run("bystander")
    world.create("team", minimum=2, priority=1, hosts=only("n2"))
    world.attempt()
    while world.scheduler.is_busy:
        world.step()
    world.create("high", priority=5, hosts=only("n1"), refused=True)
    while world.scheduler.is_busy:
        world.step()
    assert len(world.books.reservations) == 2
    world.settle()
    assert world.running("high")
    assert (bystander in world.evicted) != whole


def test_a_plan_that_counted_on_that_members_victim_goes_ahead_without_it(world):
    """The member has the first turn, so each new try of it would undo the other plan again."""
    world.node("n1", 3, cpu=4)
    team = world.run("team", 2, minimum=2, priority=2, consent=Consent(idle_after=60))
    world.run("bystander", cpu=4)
    world.idle(*team)
    world.create("team", minimum=2, priority=2, cards=0, cpu=4, refused=True)
    world.create("wide", cards=3, priority=1, refused=True)
    world.settle(10)
    assert world.running("wide")


def test_no_nomination_shuts_out_a_pod_that_is_on_its_way(world):
    """Otherwise the two would take the one free place from each other until the old pod left."""
    world.node("n1", 4, pods=2)
    (old,) = world.run("old")
    world.terminate(old.uid, grace=600)
    world.create("twin", 2, priority=5, refused=True)
    world.settle(0)
    assert len(world.running("twin")) == 1


def test_nobody_is_evicted_to_be_near_a_pod_that_has_yet_to_take_its_seat(world):
    world.node("n1", 2)
    world.run("victim")
    (anchor,) = world.create("anchor", priority=5, refused=True)
    world.unusable = lambda pod, node: pod.uid == anchor.uid
    world.create("follower", priority=5, hosts=near("anchor", HOST), refused=True)
    while world.scheduler.is_busy:
        world.step()
    assert len(world.books.reservations) == 2
    world.settle()
    assert not world.evicted


def test_a_member_that_changes_nodes_is_woken_before_those_that_its_nomination_shuts_out(world):
    world.node("n1", 3, pods=2)
    (victim,) = world.run("victim")
    world.stuck.add(victim.uid)
    world.create("pair", 2, minimum=2, priority=5)
    world.settle(0)
    searched, ((party, old),) = world.books, world.books.reservations.items()
    stays, moves = staged(searched.seats_of(old), Stage.KEPT)
    world.node("n2")
    (elsewhere,) = finish(world.scheduler.planner.room(world.books, moves.pod, ["n2"])).plan.seats
    assert finish(committer(world).commit(party, Plan((stays, elsewhere)), searched, True))
    world.collect()
    world.carry_out()
    world.attempt()
    world.settle(0)
    assert len(world.running("pair")) == 2


def test_a_group_whose_last_member_has_no_cards_leaves_it_its_part_of_the_queue(world):
    world.node("n1", 3)
    world.gpu_queue("default", entry(2, 2))
    (victim,) = world.run("victim")
    world.stuck.add(victim.uid)
    world.create("paid", cards=2, priority=5)
    world.settle(0)
    world.create("pair", minimum=2)
    world.tick(1)
    world.create("pair", minimum=2, cards=0)
    world.settle(0)
    assert not world.running("pair")


@pytest.mark.parametrize("priority", [5, 9])
def test_the_pod_that_it_must_be_near_is_not_evicted_until_it_has_started(world, priority):
    for name in ("n1", "n2"):
        world.node(name)
    world.run("low", on="n1")
    (anchor,) = world.run("anchor", on="n2")
    world.create("first", priority=9, hosts=near("anchor")._replace(alternatives=only("n1")[0]))
    world.create("second", priority=priority)
    world.settle(0)
    assert anchor not in world.evicted
    world.settle(30)
    assert (len(world.running("first")), len(world.running("second"))) == (1, 1)


def test_nor_is_a_pod_without_which_its_spreading_would_be_uneven(world):
    for name, zone in (("n1", "x"), ("n2", "x"), ("n3", "y")):
        world.node(name, zone=zone)
    world.run("low", on="n1")
    world.run("even", on="n2", priority=9)
    (peer,) = world.run("even", on="n3", priority=1)
    (first,) = world.create("even", priority=9, hosts=spread("even"))
    world.create("second", priority=5)
    world.settle(0)
    assert peer not in world.evicted
    world.settle(30)
    assert (world.pods[first.uid].node, len(world.running("second"))) == ("n1", 1)


def test_a_pod_that_outranks_it_may_evict_the_one_that_it_must_be_near(world):
    for name in ("n1", "n2"):
        world.node(name)
    world.run("low", on="n1")
    (anchor,) = world.run("anchor", on="n2")
    world.create("first", priority=5, hosts=near("anchor"))
    world.settle(0)
    world.create("second", priority=9, hosts=only("n2"))
    world.settle(0)
    assert anchor in world.evicted


def test_its_spreading_may_count_on_an_earlier_plan_that_only_waits(world):
    for name, zone in (("n1", "x"), ("n2", "x"), ("n3", "y")):
        world.node(name, zone=zone)
    world.run("even", on="n1", priority=9)
    world.run("low", on="n2")
    world.terminate(world.run("ending", on="n3")[0].uid, grace=10)
    world.create("even", 2, priority=9, hosts=spread("even"))
    world.settle(0)
    assert (len(world.evicted), len(world.books.seats)) == (1, 2)
    seats = world.books.seats
    world.put_node(replace(world.nodes["n2"], cpu=123_000))
    world.settle(0)
    assert any(each.paid for each in world.books.reservations.values())
    assert world.books.seats == seats


def test_like_members_never_trade_the_nodes_to_which_they_are_nominated(world):
    for name in ("n1", "n2", "n3", "n4"):
        world.node(name)
    world.run("low", 4)
    world.create("high", 3, priority=9, minimum=3)
    world.settle(0)
    (plan,) = world.books.reservations.values()
    a, b, c = before = world.books.seats_of(plan)
    (spare,) = world.nodes.keys() - {seat.node for seat in before}
    traded = a._replace(pod=b.pod), b._replace(pod=c.pod), c._replace(pod=a.pod, node=spare)
    assert from_nominations(world.books, traded, before) == (c._replace(node=spare), a, b)


def test_the_room_of_one_of_two_equal_seats_is_noted_when_it_is_given_up(world):
    world.node("n1"), world.node("n2")
    world.run("low", 2)
    world.create("high", 2, memory=7000, priority=9, minimum=2)
    world.settle(0)
    (plan,) = world.books.reservations.values()
    first, second = world.books.seats_of(plan)
    assert (first.node, first.allocation) == (second.node, second.allocation)
    (other,) = world.nodes.keys() - {first.node}
    world.scheduler._keeper.draft(plan.party, Plan((first, second._replace(node=other))))
    assert world.ledger.changes.opened == {first.node}


def test_a_plan_that_has_ousted_a_paid_one_does_not_give_way_to_an_earlier_one(world):
    """The ousted party would evict again, the earlier one would take that room too, and so on."""
    world.node("n1"), world.node("n2")
    world.run("victim", on="n1")
    world.terminate(world.run("ending", on="n2", priority=9)[0].uid, grace=600)
    world.create("paid", priority=5, hosts=only("n1"))
    (earlier,) = world.create("earlier", priority=9, hosts=only("n2"))
    world.settle(0)
    (higher,) = world.create("higher", priority=9)
    world.settle(0)
    books = world.books
    assert set(books.seats) == {earlier.uid, higher.uid}
    entitlement = world.scheduler.planner.entitlement
    assert higher.uid in finish(as_owed(books, books.reservations[earlier.uid], entitlement)).seats


def test_it_takes_other_cards_of_its_node_though_another_counts_on_it(world):
    world.node("n1", 2), world.node("n2", 2, zone="y")
    low = [*world.run("low", 2, on="n1"), *world.run("low", 2, on="n2")]
    world.stuck |= {pod.uid for pod in low}
    world.create("even", 2, priority=9, hosts=spread("even"))
    world.settle(0)
    for pod in [pod for pod in low if not world.pods[pod.uid].terminating]:
        world.remove(pod.uid)
    world.settle(0)
    assert len(world.running("even")) == 2


def test_a_seat_that_nominations_have_crowded_out_costs_no_eviction_elsewhere(world):
    world.node("n1", 2, cpu=4000), world.node("n2")
    world.run("bystander", on="n2", priority=1)
    world.terminate(world.run("ending", on="n1", cpu=2000, priority=9)[0].uid, grace=10)
    (pod,) = world.create("own", cpu=1000, priority=5)
    world.queue.clear()
    (nominee,) = world.create("nominee", cpu=3000, priority=5)
    world.settle(0)
    assert world.nominated == {nominee.uid: "n1"}
    ((_, (taken,)),) = world.books.seats[nominee.uid].charge.allocation
    (other,) = (card.uuid for card in world.nodes["n1"].cards if card.uuid != taken.card)
    free = taken._replace(card=other)
    seat = Charge.of(pod, "n1", (Grant(pod.request.asks[0].container, (free,)),), Stage.KEPT)
    scheduler = world.scheduler
    scheduler._enlist(pod, Refusal(Reason.KEPT))
    scheduler._keeper.confirm(scheduler._keeper.draft(pod.uid, Plan((seat,))), Plan((seat,)), False)
    world.settle(15)
    assert (world.evicted, len(world.running("own"))) == ([], 1)


def test_a_member_leaves_its_nominated_node_before_an_unlike_one_enters_it(world):
    big, small = (values.pod(values.ask(size)) for size in (9000, 4000))

    def seats(*nodes):
        pairs = zip((big, small), nodes, strict=True)
        return [Charge.of(pod, node, (), Stage.KEPT) for pod, node in pairs]

    ordered = from_nominations(world.books, seats("n2", "n3"), seats("n1", "n2"))
    assert [(seat.pod, seat.node) for seat in ordered] == [(small, "n3"), (big, "n2")]
