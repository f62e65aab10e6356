"""HAMi's policies, by way of the annotations that name them."""

from itertools import combinations

import pytest
from immutables import Map

from hami_operator.formats import FormatError, names
from hami_operator.formats.choices import read_policy, read_selector
from hami_operator.model.books import Snapshot
from hami_operator.model.refusals import Reason
from hami_operator.model.requests import Policy
from hami_operator.placement.placer import Placer
from hami_operator.vendors.nvidia import NVIDIA
from tests.placement.worlds import running
from tests.values import ask, card, node, place, pod, request


def wanting(asked, annotations):
    policy, selector = read_policy(annotations, Policy()), read_selector(annotations)
    return pod(wants=request(asked, policy=policy, selector=selector))


def chosen(books, annotations, cards=1, memory=1000):
    """The indices of the cards that the pod gets on n1, or why it gets none."""
    arrival, placer = wanting(ask(memory, cards=cards), annotations), Placer()
    placer.learn(arrival)
    found = placer.choose(books, arrival, ["n1"])
    if found is None:
        return placer.refusals(books, arrival, ["n1"])["n1"].reason
    return sorted(int(share.card.rpartition("-")[2]) for share in found.allocation[0].shares)


def two_sided(*used, **fields):
    """The first half of the cards is on NUMA node 0. `used` is each one's memory in use."""
    host = node(cards=[card(i, numa=2 * i // len(used)) for i in range(len(used))], **fields)
    return Snapshot.of(
        [host], [running(host, i, memory) for i, memory in enumerate(used) if memory]
    )


def linked(count, scores):
    pairs = {(f"GPU-n1-{a}", f"GPU-n1-{b}"): 10 for a, b in combinations(range(count), 2)}
    return Map(pairs | {(f"GPU-n1-{a}", f"GPU-n1-{b}"): n for (a, b), n in scores.items()})


@pytest.mark.parametrize("bind", ["false", "true"])
@pytest.mark.parametrize("node_policy", ["least-waste", "binpack", "spread"])
def test_the_least_or_most_used_card_wins_on_either_numa_side(node_policy, bind):
    given = {names.NODE_POLICY: node_policy, NVIDIA.numa_bind: bind}
    spread, binpack = ({**given, names.CARD_POLICY: each} for each in ("spread", "binpack"))
    assert chosen(two_sided(9000, 8000, 2000, 1000), spread) == [3]
    assert chosen(two_sided(2000, 1000, 9000, 8000), spread) == [1]
    assert chosen(two_sided(9000, 8000, 2000, 1000), binpack) == [0]
    assert chosen(two_sided(2000, 1000, 9000, 8000), binpack) == [2]


def test_hamis_node_policies_spread_over_cards_and_least_waste_does_not():
    books = two_sided(8000, 0)
    assert chosen(books, {}) == [0]
    assert chosen(books, {names.NODE_POLICY: "binpack"}) == [1]
    assert chosen(books, {names.NODE_POLICY: "spread"}) == [1]


@pytest.mark.parametrize(("policy", "expected"), [("binpack", "busy"), ("spread", "quiet")])
def test_node_policies_score_slots_cores_and_memory_before_the_pod(policy, expected):
    busy, quiet = node("busy", 2), node("quiet", 4)
    books = Snapshot.of([busy, quiet], [running(busy, 0, 8000, 30), running(quiet, 0, 8000, 30)])
    arrival = wanting(ask(1000), {names.NODE_POLICY: policy})
    assert Placer().choose(books, arrival, books.nodes).node == expected
    cost = Placer().costs(books, arrival, books.nodes)["busy"]
    assert abs(cost) == pytest.approx(1 / 20 + 30 / 200 + 8000 / 32000)


def test_the_card_score_includes_the_request():
    books = Snapshot.of([node(cards=[card(0, memory=16000), card(1, memory=40000)])])
    assert chosen(books, {names.CARD_POLICY: "spread"}, memory=8000) == [1]
    assert chosen(books, {names.CARD_POLICY: "binpack"}, memory=8000) == [0]


def test_weights_decide_which_card_is_fuller():
    host = node(cards=2)
    books = Snapshot.of([host], [running(host, 0, 8000, 0), running(host, 1, 1000, 60)])
    binpack = {names.CARD_POLICY: "binpack"}
    assert chosen(books, binpack) == [1]
    assert chosen(books, binpack | {names.WEIGHTS: "slot=1,core=1,memory=3"}) == [0]


@pytest.mark.parametrize(
    ("policies", "expected"),
    [("numa,binpack", [3]), ("binpack,numa", [0]), ("numa,spread", [2]), ("spread,numa", [1])],
)
def test_a_list_sorts_by_its_keys_in_written_order(policies, expected):
    assert chosen(two_sided(9000, 0, 2000, 4000), {names.CARD_POLICY: policies}) == expected


def test_numa_only_sorts_and_numa_bind_insists():
    books = two_sided(0, 16000, 0, 16000)
    assert chosen(books, {names.CARD_POLICY: "numa"}) == [2]
    assert chosen(books, {names.CARD_POLICY: "numa"}, cards=2) == [0, 2]
    assert chosen(books, {NVIDIA.numa_bind: "true"}, cards=2) is Reason.NUMA
    assert chosen(two_sided(0, 0, 8000, 16000), {NVIDIA.numa_bind: "true"}, cards=2) == [0, 1]
    assert chosen(two_sided(8000, 16000, 0, 0), {NVIDIA.numa_bind: "true"}, cards=2) == [2, 3]


@pytest.mark.parametrize("policies", ["mutex", "binpack,mutex", "mutex,topology-aware"])
def test_mutex_takes_an_idle_card_and_keeps_later_pods_off_it(policies):
    mutex = {names.CARD_POLICY: policies}
    assert chosen(two_sided(1000, 0), mutex) == [1]
    assert chosen(two_sided(1000, 1000), mutex) is Reason.EXCLUSIVE
    books = place(Snapshot.of([node()]), wanting(ask(1000), mutex))
    assert chosen(books, {}) is Reason.EXCLUSIVE


def test_topology_takes_the_best_linked_cards_and_for_one_card_the_worst():
    topology = {names.CARD_POLICY: "topology-aware"}
    links = linked(4, {(1, 3): 100, (0, 1): 50})
    assert chosen(two_sided(0, 0, 0, 0, links=links), topology, cards=2) == [1, 3]
    assert chosen(two_sided(0, 0, 0, 0, links=links), topology, cards=3) == [0, 1, 3]
    assert chosen(two_sided(0, 0, 0, 0, links=links), topology) == [2]
    assert chosen(two_sided(0, 0, 0, 16000, links=links), topology, cards=2) == [0, 1]


@pytest.mark.parametrize("best", [(0, 1), (2, 3)])
def test_topology_tries_every_numa_group(best):
    books = two_sided(0, 0, 0, 0, links=linked(4, {best: 50, (1, 2): 100}))
    annotations = {names.CARD_POLICY: "topology-aware", NVIDIA.numa_bind: "true"}
    assert chosen(books, annotations, cards=2) == list(best)


def test_topology_finds_an_island_among_too_many_subsets_to_try():
    island = list(range(1, 32, 4))
    books = two_sided(*[0] * 32, links=linked(32, dict.fromkeys(combinations(island, 2), 100)))
    assert chosen(books, {names.CARD_POLICY: "topology-aware"}, cards=8) == island


def test_a_misspelt_policy_is_reported():
    with pytest.raises(FormatError, match="did you mean spread"):
        read_policy({names.CARD_POLICY: "spred"}, Policy())
    with pytest.raises(FormatError, match="did you mean least-waste"):
        read_policy({names.NODE_POLICY: "leastwaste"}, Policy())


def test_an_empty_list_is_no_constraint_and_a_ban_beats_a_wish():
    books = two_sided(0, 0)
    assert chosen(books, {NVIDIA.use_uuids: " ", NVIDIA.ban_uuids: ""}, cards=2) == [0, 1]
    assert chosen(books, {NVIDIA.use_uuids: "GPU-n1-1"}) == [1]
    assert (
        chosen(books, {NVIDIA.use_uuids: "GPU-n1-0", NVIDIA.ban_uuids: "GPU-n1-0"}) is Reason.UUID
    )


def test_a_type_matches_part_of_a_number_only_with_a_star():
    books = Snapshot.of([node(cards=[card(0, model="NVIDIA A100"), card(1, model="NVIDIA A10")])])
    assert chosen(books, {NVIDIA.use_models: "A10*"}, cards=2) == [0, 1]
    assert chosen(books, {NVIDIA.use_models: "=a10"}) == [1]
    assert chosen(books, {NVIDIA.use_models: "=A10"}, cards=2) is Reason.MODEL
