import math
import random
from collections import Counter

import pytest

from hami_operator.model.books import Snapshot
from hami_operator.model.requests import Policy
from hami_operator.placement.placer import Placer
from hami_operator.simulator.cluster import Spot
from hami_operator.simulator.protocol import at_load
from hami_operator.simulator.replay import POLICIES, ProtocolError, replay
from hami_operator.simulator.synthetic import (
    change_of_work,
    independent,
    small_cluster,
    with_departures,
)
from hami_operator.simulator.traces import Trace, TraceNode, TracePod


def varied(seed, nodes=12, pods=150):
    chance = random.Random(seed)
    hosts = [
        TraceNode(f"n{n}", chance.choice([16000, 64000]), 65536, chance.choice([0, 1, 2, 8]), model)
        for n in range(nodes)
        for model in [chance.choice(["A10", "A100", "A100-80G"])]
    ]
    sizes = [(0, 0), (1, 7), (1, 125), (1, 333), (1, 470), (1, 810), (1, 1000), (2, 1000)]
    shapes = [
        (chance.choice([500, 4000]), 1024, *size, models)
        for size in sizes
        for models in [(), (), ("A10",) * size[0], ("A100",) * size[0]]
    ]
    arrivals = [TracePod(f"p{n}", *chance.choice(shapes)) for n in range(pods)]
    return Trace(tuple(hosts), tuple(arrivals))


@pytest.mark.parametrize("policy", POLICIES)
def test_a_run_passes_the_protocols_checks_and_adds_up(policy):
    trace = varied(1)
    outcome = replay(trace, policy)
    placed = sum(pod.demand for pod, spot in zip(trace.pods, outcome.spots, strict=True) if spot)
    assert outcome.allocation[-1] == pytest.approx(placed / trace.capacity)
    assert None in outcome.spots


@pytest.mark.parametrize("milli", [1, 7, 50, 125, 333, 1000])
def test_neither_slots_nor_rounding_refuse_a_pod(milli):
    pods = (TracePod("p", 0, 0, 1, milli),) * (1000 // milli + 1)
    spots = replay(Trace((TraceNode("n", 1, 1, 1, ""),), pods), "binpack").spots
    assert spots == [Spot(0, (0,))] * (1000 // milli) + [None]


def test_a_policy_that_refuses_a_pod_that_fits_is_caught(monkeypatch):
    monkeypatch.setattr(Placer, "choose", lambda *_: None)
    with pytest.raises(ProtocolError, match="refused although it fits"):
        replay(varied(1), "least-waste")


def test_a_policy_that_overfills_a_card_is_caught(monkeypatch):
    choose, trace = Placer.choose, varied(1)
    empty = Snapshot.of(trace.model_nodes())
    monkeypatch.setattr(Placer, "choose", lambda self, _, *rest: choose(self, empty, *rest))
    with pytest.raises(ProtocolError, match="does not fit"):
        replay(trace, "binpack")


@pytest.mark.parametrize("load", [0.5, 4])
def test_the_load_is_reached_by_deleting_or_drawing_again(load):
    trace = varied(2)
    loaded = at_load(trace, load, seed=3)
    assert abs(sum(pod.demand for pod in loaded.pods) - load * trace.capacity) <= 2000
    assert loaded.nodes != trace.nodes
    assert sorted(loaded.nodes) == sorted(trace.nodes)
    first = set(loaded.pods[: len(trace.pods)])
    assert first == set(trace.pods) if load > 1 else first < set(trace.pods)


def test_the_ratio_at_a_load_is_the_mean_over_the_arrivals_near_it():
    pods = tuple(TracePod("p", 0, 0, 1, milli) for milli in (496, 8, 600))
    outcome = replay(Trace((TraceNode("n", 1, 1, 1, ""),), pods), "best-fit")
    assert outcome.allocation_at(50) == pytest.approx(0.5)
    assert outcome.allocation_at(110) == pytest.approx(0.504)
    assert outcome.allocation_at(100) is None


def test_pods_without_gpus_can_be_spread_as_kube_scheduler_would():
    nodes = tuple(TraceNode(name, 8000, 8192, 1, "") for name in "abc")
    trace = Trace(nodes, (TracePod("p", 1000, 1024, 0, 0),) * 3)
    assert [spot.node for spot in replay(trace, "best-fit").spots] == [0, 0, 0]
    assert [spot.node for spot in replay(trace, "best-fit", True).spots] == [0, 1, 2]


def test_a_pod_that_leaves_makes_room():
    pods = (TracePod("p", 0, 0, 1, 1000, stay=2),) * 4
    spots = replay(Trace((TraceNode("n", 1, 1, 1, ""),), pods), "least-waste").spots
    assert list(map(bool, spots)) == [True, False, True, False]


def test_fgd_makes_the_choices_of_its_definition():
    trace, typical = varied(4, pods=100), {}
    for shape, count in Counter(
        (p.cpu, p.gpus, p.milli, p.models) for p in trace.pods
    ).most_common():
        if sum(typical.values()) < 0.95 * len(trace.pods):
            typical[shape] = count

    def fragmentation(model, cpu, free):
        total = 0
        for (needs, gpus, milli, models), count in typical.items():
            runs = 0 < gpus <= sum(each >= milli for each in free) and cpu >= needs
            runs = runs and (not models or model in models)
            total += count * sum(each for each in free if each < milli or not runs)
        return total / sum(typical.values())

    states = [(node.model, node.cpu, [1000] * node.gpus) for node in trace.nodes]
    for pod, spot in zip(trace.pods, replay(trace, "fgd").spots, strict=True):
        options = []
        for at, (model, cpu, free) in enumerate(states):
            roomy = [gpu for gpu, each in enumerate(free) if each >= pod.milli]
            if cpu < pod.cpu or len(roomy) < pod.gpus or (pod.models and model not in pod.models):
                continue
            for gpus in [(gpu,) for gpu in roomy] if pod.gpus == 1 else [tuple(roomy[: pod.gpus])]:
                left = [each - pod.milli * (gpu in gpus) for gpu, each in enumerate(free)]
                after = (model, cpu - pod.cpu, left)
                rise = fragmentation(*after) - fragmentation(*states[at])
                score = math.floor(100 / (1 + math.exp(round(rise, 6) / 1000)))
                options.append((-score, Spot(at, gpus), after))
        assert spot == (min(options)[1] if options else None)
        if spot:
            states[spot.node] = min(options)[2]


@pytest.mark.parametrize("departures", [False, True])
def test_least_waste_holds_more_than_binpack(departures):
    trace = independent(30, load=1, seed=5)
    trace = with_departures(trace, 1.1, 3, seed=5) if departures else trace
    start = len(trace.pods) // 2 if departures else -1
    ours, theirs = (replay(trace, policy) for policy in (Policy(), "binpack"))
    assert ours.allocation[start:].mean() > theirs.allocation[start:].mean()
    assert ours.core_allocation[start:].mean() > theirs.core_allocation[start:].mean()


@pytest.mark.parametrize("seed", [1005, 1016, 1023, 1056, 1127, 2039, 2147])
def test_least_waste_keeps_up_with_best_fit_where_replicas_mislead_the_forecast(seed):
    ours, simple = (replay(small_cluster(seed), policy) for policy in ("least-waste", "best-fit"))
    assert ours.allocation[-1] > simple.allocation[-1] - 0.01


@pytest.mark.parametrize("seed", [1007, 1010])
def test_least_waste_leaves_whole_nodes_for_large_pods_that_it_has_never_seen(seed):
    ours, simple = (replay(change_of_work(seed), policy) for policy in ("least-waste", "best-fit"))
    assert ours.allocation[-1] >= simple.allocation[-1]


def test_a_sample_moves_on_and_is_widened_when_it_has_no_room():
    nodes = tuple(TraceNode(f"n{n}", 64_000, 65536, 8 if n == 5 else 2, "A10") for n in range(6))
    pods = (*[TracePod("small", 1000, 1024, 1, 1000)] * 3, TracePod("large", 1000, 1024, 8, 1000))
    outcome = replay(Trace(nodes, pods), "least-waste", sample=2)
    assert [spot.node for spot in outcome.spots] == [0, 2, 4, 5]
