"""MIG instances: which profile and place a request gets, and what is read back."""

import json
from dataclasses import replace
from itertools import product

import pytest
from immutables import Map

from hami_operator.formats import claims, names, registrations
from hami_operator.formats.limits import Defaults
from hami_operator.formats.nodes import read_node
from hami_operator.formats.pods import read_pod
from hami_operator.model.allocations import Grant, Share
from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card, Size
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.parts import CARD
from hami_operator.model.quotas import Quota
from hami_operator.model.refusals import Reason
from hami_operator.model.requests import Container, Role
from hami_operator.model.reservations import Claim
from hami_operator.placement.fit import fit
from hami_operator.placement.placer import Placer
from hami_operator.placement.soundness import is_sound
from hami_operator.scheduling.ledger import SPOILT_SECONDS
from hami_operator.vendors import NVIDIA, mig
from tests.bodies import pod_body
from tests.scheduling.world import World
from tests.values import ask, card, node, place, pod, request
from tests.vendors import fleet

A100 = fleet.node("n1", {fleet.MIG: 1})
TWELVE = {"1g.24gb": (24192, 25, 3, (0, 3, 6, 9)), "2g.48gb": (48512, 50, 6, (0, 6))}
TWELVE |= {"4g.96gb": (97408, 100, 12, (0,))}


def registered(**changes):
    body = fleet.node_body("n1", {fleet.MIG: 1})
    (entry,) = json.loads(body["metadata"]["annotations"][NVIDIA.register])
    body["metadata"]["annotations"][NVIDIA.register] = json.dumps([entry | changes])
    return read_node(body)


def instances(host, allocation):
    cards = {card.uuid: card for card in host.cards}
    shares = (share for grant in allocation for share in grant.shares)
    return [
        (each.size_on(cards[each.card]).name, mig.placement(each.place)["start"]) for each in shares
    ]


def world(host=A100):
    cluster = World()
    cluster.node("n1", host.cards, devices=host.devices)
    return cluster


def alone(*asks, host=A100):
    return fit(Snapshot.of([host]).book("n1"), request(*asks))


@pytest.mark.parametrize(
    ("asked", "profile"),
    [
        (ask(4864), "1g.5gb"),
        (ask(5000), "2g.10gb"),
        (ask(5120), "2g.10gb"),
        (ask(1000, cores=15), "1g.5gb"),
        (ask(1000, cores=16), "2g.10gb"),
        (ask(1000, cores=60), "7g.40gb"),
        (ask(percent=10), "1g.5gb"),
        (ask(percent=45), "3g.20gb"),
        (ask(percent=99), "7g.40gb"),
        (ask(cores=100), "7g.40gb"),
    ],
)
def test_a_request_gets_the_smallest_profile_that_covers_it(asked, profile):
    assert instances(A100, alone(asked))[0][0] == profile


def test_a_request_that_no_profile_covers_is_told_so():
    assert alone(ask(40500)).reason is Reason.SIZE


def test_seven_of_the_smallest_fit_though_their_cores_were_rounded_up():
    books = place(Snapshot.of([A100]), *(pod(ask(4000, cores=15)) for _ in range(7)))
    assert fit(books.book("n1"), request(ask(4000))).reason is Reason.PLACE
    assert sum(
        amount for c in books.charges.values() for _, amount in books.parts(c)
    ) == pytest.approx(CARD, abs=7)


def test_sizes_that_the_driver_could_not_place_in_this_order_all_fit():
    found = instances(A100, alone(*map(ask, (4000, 4000, 9000, 19000))))
    assert [name[:2] for name, _ in found] == ["1g", "1g", "2g", "3g"]


def test_an_unlisted_model_with_twelve_units_is_served_from_its_registration():
    host = registered(type="Unheard of", devmem=97887, count=4, migProfiles=fleet.profiles(TWELVE))
    found = instances(host, alone(ask(20000, cards=2), ask(40000), host=host))
    assert found == [("1g.24gb", 0), ("1g.24gb", 3), ("2g.48gb", 6)]
    assert registrations.decode(registrations.encode(host.cards)).cards == host.cards


@pytest.mark.parametrize(
    "profiles",
    [
        None,
        [],
        "x",
        [{"name": "1g"}],
        [{"name": "1g", "memoryMB": 1, "placements": [{"size": 99}]}],
    ],
)
def test_a_card_without_readable_profiles_takes_no_pod(profiles):
    assert alone(ask(1), host=registered(migProfiles=profiles)).reason is Reason.PARTITIONED


def test_an_init_container_has_the_very_instance_of_a_later_one_or_overlaps_none():
    first, second = instances(A100, alone(ask(cores=100, role=Role.INIT), ask(cores=100)))
    assert first == second
    assert alone(ask(cores=100, role=Role.INIT), ask(4000)).reason is Reason.CONTAINERS
    books = place(Snapshot.of([A100]), both := pod(ask(9000, role=Role.INIT), ask(4000)))
    assert books.charges[both.uid].amount.memory == 9856 + 4864


def test_one_container_has_instances_or_shares_and_never_both():
    shared = node("n1").cards[0]._replace(index=1)
    host = replace(A100, cards=(*A100.cards, shared), devices=17)
    assert alone(ask(cores=100, cards=2), host=host).reason is Reason.CONTAINERS
    assert len(instances(host, alone(ask(4000, cards=2), host=host))) == 2


def test_an_instance_goes_to_the_card_on_which_it_strands_least():
    host = fleet.node("n1", {fleet.MIG: 2})
    one, other = ((each.uuid, 4864, 15) for each in host.cards)

    def holding(where, *starts):
        shares = (Share(*where, mig.place({"start": start, "size": 1})) for start in starts)
        return pod(ask(1), node="n1", allocation=(Grant(Container("", 0), tuple(shares)),))

    # The fuller card has a place left for a 2g, and the other for a 3g with or without this pod.
    books = Snapshot.of([host], [holding(one, 0, 1, 4, 5, 6), holding(other, 4, 6)])
    found = Placer().choose(books, pod(ask(4000)), ["n1"])
    assert found.allocation[0].shares[0].card == other[0]
    assert instances(host, found.allocation) == [("1g.5gb", 5)]


def test_a_container_of_several_cards_gets_instances_only_if_it_must():
    shared = node("n2", [card(index, "n2", memory=40960) for index in range(2)], cpu=8000)
    books = place(Snapshot.of([fleet.node("n1", {fleet.MIG: 2}), shared]), pod(ask(4000)), on="n1")
    assert Placer().choose(books, pod(ask(4800, cards=2)), ["n1", "n2"]).node == "n2"


def test_a_quota_is_charged_the_instance_and_not_the_request():
    cluster = world()
    cluster.quota(Quota("default", "q", 9000))
    cluster.create("a", memory=5000)
    cluster.settle()
    assert cluster.reasons("a") == {Reason.QUOTA}


def test_a_preemptor_evicts_only_the_instances_that_lie_in_its_place():
    cluster = world()
    small = cluster.run("small", 7, memory=4000)
    high = [each for each in small if instances(A100, each.allocation)[0][1] >= 4]
    cluster.create("large", memory=19000, priority=1)
    cluster.settle()
    assert {each.uid for each in cluster.evicted} == {each.uid for each in high}
    assert instances(A100, cluster.running("large")[0].allocation) == [("3g.20gb", 4)]


def bound(reservations, **annotations):
    body = pod_body("p", gpu=1)
    body["metadata"] |= {"uid": "p", "resourceVersion": "1"}
    body["spec"]["nodeName"] = "n1"
    allocated = {NVIDIA.allocated: f"{A100.cards[0].uuid},NVIDIA,4864,15:;"}
    body["metadata"]["annotations"] = allocated | {NVIDIA.instances: reservations} | annotations
    return read_pod(body, Defaults())


def reservation(start):
    return json.dumps([{"gpuUUID": A100.cards[0].uuid, "placement": {"start": start, "size": 1}}])


@pytest.mark.parametrize("text", ["", "[", "[]", '[{"gpuUUID": "other"}]', reservation(-1)])
def test_an_instance_whose_place_is_unknown_takes_its_card_out_of_use(text):
    books = Snapshot.of([A100], [bound(text)])
    assert fit(books.book("n1"), request(ask(1))).reason is Reason.PLACE
    assert books.without_pod("p").book("n1") == Snapshot.of([A100]).book("n1")


def test_a_place_where_hamis_plugin_has_failed_is_avoided_for_a_while():
    cluster = world()
    failed = {"hami.io/bind-phase": "failed", "hami.io/bind-time": str(int(cluster.now))}
    cluster.put(bound(reservation(6), **failed))
    cluster.remove("p")
    cluster.create("small", 7, memory=4000)
    cluster.settle()
    cluster.node("n1", [A100.cards[0]._replace(numa=1)], devices=7)
    cluster.settle()
    starts = [instances(A100, each.allocation)[0][1] for each in cluster.running("small")]
    assert sorted(starts) == [*range(6)]
    cluster.settle(SPOILT_SECONDS)
    assert len(cluster.running("small")) == 7


def test_a_failure_that_a_terminating_pod_explains_spoils_no_place():
    cluster = world()
    failed = {"hami.io/bind-phase": "failed", "hami.io/bind-time": str(int(cluster.now))}
    cluster.put(replace(bound(reservation(6), **failed), terminating=True))
    cluster.remove("p")
    cluster.create("small", 7, memory=4000)
    cluster.settle()
    assert len(cluster.running("small")) == 7


def test_a_pod_whose_place_is_unknown_can_be_preempted():
    cluster = world()
    cluster.put(replace(bound(""), labels=Map(app="old")))
    cluster.create("high", memory=4000, priority=1)
    cluster.settle()
    assert (len(cluster.evicted), len(cluster.running("high"))) == (1, 1)


def test_a_container_gets_one_instance_on_each_of_eight_cards_by_preemption():
    cluster = world(host := fleet.node("n1", {fleet.MIG: 8}))
    for each, start in product(host.cards, range(7)):
        share = Share(each.uuid, 4864, 15, mig.place({"start": start, "size": 1}))
        held = {"node": "n1", "allocation": (Grant(Container("c0", 0), (share,)),)}
        cluster.put(pod(ask(4000), priority=9 * bool(start), labels=Map(app="old"), **held))
    cluster.create("high", memory=4000, cards=8, priority=5)
    cluster.settle()
    assert (len(cluster.evicted), len(cluster.running("high"))) == (8, 1)


def test_containers_that_run_at_once_cannot_inherit_one_instance():
    book = Snapshot.of([A100]).book("n1")
    shares = [grant.shares for grant in alone(ask(4000, role=Role.INIT), ask(4000))]
    for role in (Role.INIT, Role.SIDECAR):
        heir = pod(ask(4000, role=role), ask(4000))
        grants = tuple(map(Grant, (each.container for each in heir.request.asks), shares))
        seat = Charge.of(heir, "n1", grants, Stage.PROMISED)
        assert is_sound(book.plus(seat), seat) == (role is Role.INIT)


def test_more_instances_than_an_empty_node_holds_are_not_told_to_wait():
    assert alone(ask(cores=100, cards=2)).reason is Reason.TOO_FEW_CARDS


def test_a_claim_keeps_its_place_and_nonsense_in_it_raises_nothing():
    waiting = pod(ask(19000))
    claim = Claim(Charge.of(waiting, "n1", alone(ask(19000)), Stage.PROMISED), ())
    stored = json.loads(claims.encode(claim))

    def read(**changes):
        annotations = {names.CLAIM: json.dumps(stored | changes)}
        return claims.read_claim({"metadata": {"annotations": annotations}}, waiting).seat

    assert read() == claim.seat
    odd = read(marks=[[10**18]])
    assert not is_sound(Snapshot.of([A100]).book("n1").plus(odd), odd)


def test_a_share_whose_cores_hami_rounded_up_still_has_its_profile():
    size = Size("1g.5gb", 4864, 14, 1, (place := mig.place({"size": 1}),))
    card = Card("GPU-0", 0, "A100", 40960, sizes=(size,))
    found = [Share(card.uuid, 4864, cores, place).size_on(card) for cores in (13, 14, 15, 16)]
    assert found == [None, size, size, None]


def test_hamis_plugin_gets_no_pod_until_every_victim_on_its_node_has_gone():
    cluster = world(fleet.node("n1", {fleet.MIG: 2}))
    cluster.run("low", 2)
    cluster.terminate(cluster.running("low")[0].uid, grace=60)
    cluster.create("high", 2, priority=1)
    cluster.settle(50)
    assert (len(cluster.evicted), cluster.running("high"), len(cluster.books.seats)) == (1, [], 2)
    cluster.settle(20)
    assert (len(cluster.evicted), len(cluster.running("high"))) == (1, 2)


@pytest.mark.parametrize(("lock_free", "first_choice"), [(False, "n2"), (True, "n1")])
def test_a_terminating_instance_sends_pods_elsewhere_only_under_hamis_plugin(
    lock_free, first_choice
):
    cluster = World()
    for name in ("n1", "n2"):
        cluster.node(name, fleet.node(name, {fleet.MIG: 1}).cards, lock_free=lock_free)
    cluster.terminate(cluster.run("old", memory=4000, on="n1")[0].uid, grace=60)
    assert cluster.run("new", memory=4000)[0].node == first_choice
