"""What `defrag`, `why` and `fit --without` say of moves, held against the operator's own code."""

import random
from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import click
import pytest

from hami_operator.console import surveying
from hami_operator.console.client import NODES, PODS
from hami_operator.console.defrag.progress import Progress
from hami_operator.console.defrag.proposing import turns
from hami_operator.console.defrag.text import render
from hami_operator.console.fit.vacating import Leaver, leavers, vacate
from hami_operator.console.holdings import Scope
from hami_operator.console.moves import MoveFinder
from hami_operator.console.status import status
from hami_operator.console.volumes import CLAIMS, VOLUMES, Volumes
from hami_operator.console.why import pods as why_pods
from hami_operator.console.why.evictions import evicted
from hami_operator.console.why.explanations import Explanation
from hami_operator.console.why.rollouts import read_kin
from hami_operator.console.why.text import render_why
from hami_operator.formats import names
from hami_operator.formats.limits import Defaults
from hami_operator.formats.pods import read_pod
from hami_operator.model.books import Snapshot
from hami_operator.model.hosts import Hosts
from hami_operator.model.idleness import Consent, Way
from hami_operator.model.quotas import Quota
from hami_operator.model.replacements import Replacement
from hami_operator.model.reservations import stands_for
from hami_operator.model.selectors import Requirement, Taint, Toleration
from hami_operator.placement.hosts import admits
from hami_operator.scheduling import moves
from hami_operator.scheduling.planner import Planner
from hami_operator.vendors import SHIPPED
from tests import values
from tests.bodies import pod_body
from tests.scheduling.world import HOST, ZONE, World, apart, entry, only, spread

CREATED = "2001-01-01T00:00:00Z"


@pytest.fixture
def world():
    return World()


def scatter(world, nodes=2, **fields):
    for number in range(1, nodes + 1):
        world.node(f"n{number}", 2, zone=f"z{number}")
    return [world.deploy(f"on-{name}", on=name, memory=4000, **fields)[0] for name in world.nodes]


def survey(world):
    """From what the API server would hold."""

    def listing(resource, values):
        return surveying.Listing(surveying.Source(resource, None), dict(enumerate(values)), "")

    seen = (surveying._Sighting(p, "", world.claims.get(p.uid)) for p in world.pods.values())
    seen = [each._replace(claim=None) if each.pod.node else each for each in seen]
    listings = listing(NODES, world.nodes.values()), listing(PODS, seen)
    found = surveying.assemble(listings, datetime.fromtimestamp(world.now, UTC), SHIPPED)
    books = found.books
    for budget in world.budgets.values():
        books = books.with_budget(budget)
    for quota in world.quotas.values():
        books = books.with_quota(quota)
    for queue in world.queues.values():
        books = books.with_queue(queue)
    for namespace, consent in world.books.consents.items():
        books = books.with_consent(namespace, consent)
    for node, report in world.books.reports.items():
        books = books.with_report(node, report)
    return found._replace(books=books)


def finder_of(world, planner=None):
    def obstacle(pod):
        return getattr(world, "obstacles", {}).get(pod.uid, "")

    return MoveFinder(planner or Planner(), world.reach, obstacle, world.tuning.moves > 0)


def defrag(world, pods=None):
    found = survey(world)
    pods = [found.books.pods[pod.uid] for pod in pods or world.unbound]
    return list(turns(found, pods, finder_of(world)))


def flat(lines):
    return " ".join(" ".join(map(click.unstyle, lines)).split())


def said(turn):
    return flat(render(turn.proposal, wide=True))


def why(world, pod):
    known, planner = Explanation(pod.namespace, pod.name), Planner()
    kin, finder = read_kin(None, pod_body("any")), finder_of(world, planner)
    found = why_pods.explain(known, world.pods[pod.uid], survey(world), planner, None, kin, finder)
    return flat(render_why(found, wide=True))


def ask(world, plan):
    for berth in plan.berths:
        pod = world.pods[stands_for(berth.pod)]
        way = Way(plan.seats[0].pod.uid, berth.node)
        world.put(replace(pod, consent=pod.consent._replace(way=way)))


def waiting(world, app="large", count=1, **fields):
    pods = world.create(app, count, **{"cards": 2} | fields)
    world.settle(2)
    return pods


def test_it_prints_a_move_with_both_places_and_why_offers_it(world):
    scatter(world)
    (large,) = waiting(world)
    (turn,) = defrag(world)
    (move,) = turn.proposal.moves
    assert {move.source.node, move.target.node} == {"n1", "n2"}
    assert turn.proposal.spots[0].node == move.source.node
    assert "can run after 1 move" in said(turn)
    assert "unasked" not in said(turn) + why(world, large)
    assert f"kubectl hami defrag -n default {large.name} --apply" in why(world, large)


def random_world(seed):
    dice, world = random.Random(seed), World()
    for number in range(dice.randint(2, 4)):
        world.node(f"n{number}", 2)
    for name in list(world.nodes):
        for at in range(dice.randint(1, 2)):
            app = f"{name}-{at}"
            fields = dice.choice(
                [{}] * 6 + [{"remade": False}, {"consent": Consent(movable=False)}]
            )
            (pod,) = world.deploy(app, on=name, memory=dice.choice([2000, 4000, 7000]), **fields)
            if dice.random() < 0.15:
                world.budget(app, 0)
            elif dice.random() < 0.15:
                world.put(replace(pod, demands=only(name)))
    for number in range(dice.randint(1, 3)):
        size = dice.choice(
            [{"cards": 2}, {"cards": 2, "memory": 15000}, {"count": 2, "minimum": 2}]
        )
        world.create(f"large{number}", may_preempt=False, priority=dice.choice([0, 5]), **size)
    world.settle(6)
    return world


def test_each_plan_is_one_that_the_operator_carries_out():
    applied = 0
    for seed in range(40):
        world = random_world(seed)
        while turn := next((each for each in defrag(world) if each.plan), None):
            progress, before = (
                Progress(survey(world).books, turn.plan, turn.uids),
                len(world.evicted),
            )
            ask(world, turn.plan)
            world.settle(10)
            steps = list(progress.steps(survey(world).books))
            assert progress.is_done, (seed, steps)
            assert len(world.evicted) - before == len(turn.proposal.moves), seed
            assert len(steps) == 2 * len(turn.plan.victims) + len(turn.plan.seats), seed
            applied += 1
    assert applied >= 20


def test_only_the_moves_that_were_made_are_reported(world):
    scatter(world)
    waiting(world)
    (turn,) = defrag(world)
    progress = Progress(survey(world).books, turn.plan, turn.uids)
    world.node("new", 2)
    world.settle()
    assert list(progress.steps(survey(world).books))
    done = progress.outcome(turn.proposal, SHIPPED)
    assert (done.reason, done.moves, done.spots[0].node) == ("NotWaiting", [], "new")


def test_later_plans_stand_on_earlier_ones(world):
    scatter(world, nodes=3)
    waiting(world, count=5)
    first, second, rest = defrag(world)
    assert first.proposal.spots[0].node != second.proposal.spots[0].node
    assert first.proposal.moves[0].name != second.proposal.moves[0].name
    assert (rest.proposal.reason, rest.proposal.alike) == ("ClusterFull", 2)


@pytest.mark.parametrize("at", [0, 1])
def test_a_pod_that_has_just_got_its_place_is_spared(world, at):
    pods, finder = scatter(world), finder_of(world)
    large = waiting(world)
    (turn,) = turns(survey(world), large, finder, settled=[pods[at].uid])
    assert [move.name for move in turn.proposal.moves] == [pods[1 - at].name]


def test_a_replacement_moves_again_if_nothing_else_helps(world):
    scatter(world)
    world.node("n3")
    waiting(world, count=2)
    first, second = (each.proposal for each in defrag(world))
    assert second.runs
    assert {move.target.node for move in second.moves} == {"n3"}
    assert first.moves[0].name in {move.name for move in second.moves}


@pytest.mark.parametrize(
    ("fields", "reason", "words"),
    [
        ({"consent": Consent(movable=False)}, "NotMovable", 'it has hami.io/movable: "false"'),
        ({"remade": False, "owner": ""}, "NotRemade", "nobody would make it again"),
        ({"remade": False}, "NotRemade", "its controller is not sure to make it again"),
        ({"minimum": 1}, "NotRemade", "would stop meanwhile"),
        ({"hosts": Hosts(unmodelled=("claim a",))}, "NoPlaceForReplacement", "or volumes allow"),
    ],
)
def test_it_names_the_pod_that_cannot_move(world, fields, reason, words):
    scatter(world, **fields)
    (large,) = waiting(world)
    (turn,) = defrag(world)
    assert (turn.proposal.reason, turn.proposal.runs, turn.plan) == (reason, False, None)
    assert words in said(turn)
    assert "defrag" not in why(world, large)


def test_a_bare_pod_on_tainted_nodes_is_named_too(world):
    for pod in scatter(world, remade=False, owner=""):
        world.put(replace(pod, demands=Hosts()))  # They are read only for a pod that is remade.
    for node in list(world.nodes.values()):
        world.put_node(replace(node, taints=(Taint("gpu", "yes", "NoSchedule"),)))
    waiting(world, hosts=Hosts(tolerations=(Toleration("gpu", None, ""),)))
    assert [each.proposal.reason for each in defrag(world)] == ["NotRemade"]


def test_a_pod_that_an_earlier_plan_placed_keeps_its_selectors(world):
    world.node("wide", 2), world.node("narrow")
    world.create("picky", memory=4000, hosts=only("wide"), remade=True, owner="picky", priority=1)
    world.create("large", cards=2)
    assert [each.proposal.reason for each in defrag(world)] == [
        "RoomForIt",
        "NoPlaceForReplacement",
    ]


@pytest.mark.parametrize("pin", [None, "n1"])
def test_a_full_pool_is_full_though_another_has_room(world, pin):
    world.node("n1", zone="pool"), world.node("other")
    pool = Hosts(((Requirement(ZONE, "In", ("pool",)),),))
    world.deploy("web", on="n1", hosts=only(pin) if pin else pool)
    waiting(world, cards=1, hosts=pool)
    assert [each.proposal.reason for each in defrag(world)] == ["ClusterFull"]


def test_a_namespace_can_refuse(world):
    scatter(world)
    world.ledger.see_consent("default", Consent(movable=False))
    waiting(world)
    assert 'its namespace has hami.io/movable: "false"' in said(*defrag(world))


def test_a_budget_is_named_with_the_command_that_relaxes_it(world):
    for pod in scatter(world):
        world.budget(pod.labels["app"], 0)
    waiting(world)
    text = said(*defrag(world))
    assert "DisruptionBudget Asks for" in text
    assert "allows 0 evictions" in text
    assert '{"spec":{"minAvailable":0,"maxUnavailable":null}}' in text


@pytest.mark.parametrize(
    ("fields", "quota", "reason"),
    [
        ({"cards": 3}, None, "NodeInsufficientDevice"),
        ({"hosts": only("absent")}, None, "NoEligibleNode"),
        ({}, 33000, "ResourceQuotaNotFit"),
        ({"count": 2, "minimum": 3}, None, "GroupIncomplete"),
        ({"count": 2, "minimum": 2}, None, "ClusterFull"),
    ],
)
def test_causes_that_no_move_cures(world, fields, quota, reason):
    scatter(world)
    if quota:
        world.quota(Quota("default", "team", quota))
    waiting(world, **fields)
    assert [each.proposal.reason for each in defrag(world)] == [reason]


def test_no_move_is_needed_for_a_pod_that_fits_or_evicts(world):
    running, _ = scatter(world)
    (small,), (urgent,) = (
        world.create("small", memory=1000),
        world.create("up", cards=2, priority=9),
    )
    assert "needs no move Asks for: 1000Mi on 1 card Cause: it fits now" in said(
        *defrag(world, [small])
    )
    assert "by evicting 1 pod" in said(*defrag(world, [urgent]))
    assert "it has its place" in said(*defrag(world, [running]))


def test_it_says_when_the_search_gave_up(world, monkeypatch):
    scatter(world)
    waiting(world)
    monkeypatch.setattr(moves, "MOST_WORK", 1)
    assert "may or may not be helped by moves: GaveUp" in said(*defrag(world))


def test_no_room_is_made_that_a_pod_of_higher_priority_would_take(world):
    scatter(world)
    (large,), (first,) = waiting(world), waiting(world, "first", priority=9, may_preempt=False)
    assert f"pod {first.key} waits with a higher priority" in said(*defrag(world, [large]))
    assert "defrag" not in why(world, large)


def test_volumes_are_read_and_the_search_repeated(world):
    scatter(world, nodes=3, hosts=Hosts(unmodelled=("claim data",)))
    world.reach = lambda pod: (
        (((Requirement(ZONE, "In", ("z2", "z3")),),),) if pod.node == "n3" else None
    )
    waiting(world)
    ((move,),) = (each.proposal.moves for each in defrag(world))
    assert (move.source.node, move.target.node) == ("n3", "n2")


def test_moves_that_the_operator_makes_unasked_are_told_before_and_meanwhile(world):
    world.stuck = {pod.uid for pod in scatter(world, consent=Consent(movable=True))}
    (large,) = world.create("large", cards=2, created=CREATED)
    assert "the operator moves them unasked" in said(*defrag(world))
    assert "will move them unasked" in why(world, large)
    world.settle(8)
    (victim,) = world.evicted
    text = why(world, large)
    assert "the operator is moving pods for it" in text
    assert f"Moves: {victim.key} from" in text
    assert "Evicts" not in text
    assert [each.proposal.reason for each in defrag(world)] == ["Moving"]


def test_no_unasked_moves_are_promised_where_they_are_turned_off():
    world = World(moves=0)
    scatter(world, consent=Consent(movable=True))
    (large,) = world.create("large", cards=2, created=CREATED)
    world.settle(8)
    assert not world.evicted
    assert "unasked" not in said(*defrag(world)) + why(world, large)
    assert "--apply" in why(world, large)


def test_unasked_moves_are_promised_outright_only_to_the_first_pod(world):
    scatter(world, consent=Consent(movable=True))
    (first,) = world.create("first", cards=2)
    world.now += 1
    (second,) = world.create("second", cards=2)
    assert ["unless pods ahead" in why(world, pod) for pod in (first, second)] == [False, True]
    world.settle(10)
    assert [pod.uid for pod in world.unbound] == [second.uid]


def test_for_a_meek_pod_others_move_only_when_asked(world):
    scatter(world, consent=Consent(movable=True))
    (heir,) = world.create("large", cards=2, created=CREATED, meek=True)
    world.settle(8)
    (turn,) = defrag(world)
    assert "unasked" not in said(turn) + why(world, heir)
    ask(world, turn.plan)
    world.settle()
    assert not world.unbound


@pytest.mark.parametrize("stateful", [False, True])
def test_a_berth_counts_once_before_and_after_its_heir_has_come(world, stateful):
    world.is_stateful = lambda pod: stateful
    world.stuck = {pod.uid for pod in scatter(world, consent=Consent(movable=True))}
    world.create("large", cards=2, created=CREATED)
    world.settle(8)
    report = status(survey(world), Scope())
    offers = sorted(card.offer_memory_mib for node in report.nodes for card in node.cards)
    assert (sum(offers), len(report.queue), len(report.namespaces)) == (24000, 1, 1)


def test_a_berth_is_still_kept_once_the_waiting_pod_is_bound(world):
    first, _ = scatter(world)
    berth = Replacement("gone", "late", world.now, "n1", first.allocation, "default")
    before = status(survey(world), Scope())
    world.put(replace(first, replacements=(berth,), bound_at=int(world.now) - 1))
    after = status(survey(world), Scope())
    offers = [sum(c.offer_memory_mib for n in e.nodes for c in n.cards) for e in (before, after)]
    assert offers[0] - offers[1] == 4000


def berthed(world, leaving=False):
    """Node n2 is empty but for a berth. The pod that was moved from n1 gets no replacement."""
    world.node("n1"), world.node("n2")
    (first,) = world.run("first", on="n1")
    (old,) = world.run("old", on="n2", memory=8000)
    world.remove(old.uid)
    if leaving:
        world.node("n3")
        world.put(replace(old, node="n3", terminating=True))
        world.put_node(replace(world.nodes["n3"], taints=(Taint("off", "", "NoSchedule"),)))
    berth = Replacement(old.uid, "web", world.now, "n2", old.allocation, "default")
    world.put(replace(first, replacements=(berth,), bound_at=int(world.now) - 30))


@pytest.mark.parametrize(
    ("leaving", "when"), [(False, "within 90 s"), (True, "120 s after that pod has gone")]
)
def test_a_berth_that_holds_the_room_is_named_with_its_end(world, leaving, when):
    berthed(world, leaving)
    (late,) = world.create("late")
    for text in (why(world, late), said(*defrag(world))):
        assert "RoomKeptForOthers" in text
        assert "room on n2 is kept for the replacement of a pod that was moved" in text
        assert when in text
    assert "n2: room is kept" in why(world, late)


def test_a_berth_is_not_blamed_where_its_end_would_not_help(world):
    berthed(world)
    (late,) = world.create("late", hosts=only("n1"))
    assert "replacement of a pod" not in why(world, late) + said(*defrag(world))


def test_a_pod_that_might_not_come_back_is_not_moved_and_is_named(world):
    pods, (large,) = scatter(world), waiting(world)
    for stays, moves_instead in (pods, pods[::-1]):
        world.obstacles = {stays.uid: "its template has changed"}
        assert [move.name for move in defrag(world)[0].proposal.moves] == [moves_instead.name]
        assert f"({moves_instead.key})" in why(world, large)
    world.obstacles = {pod.uid: "its template has changed" for pod in pods}
    (turn,) = defrag(world)
    assert (turn.proposal.reason, turn.plan) == ("NotRemade", None)
    for text in (said(turn), why(world, large)):
        assert "might not come back the same, as its template has changed" in text
        assert "--apply" not in text


def test_one_search_finds_out_about_a_whole_namespace(world, monkeypatch):
    world.obstacles = {pod.uid: "a quota" for pod in scatter(world, nodes=6)}
    (large,), searches, plan = waiting(world), [], moves.MoveSearch.plan
    monkeypatch.setattr(moves.MoveSearch, "plan", lambda *a: searches.append(a) or plan(*a))
    assert not finder_of(world).search(survey(world).books, large).plan
    assert len(searches) == 2


@pytest.mark.parametrize("queued", [False, True])
def test_an_idle_victim_is_called_idle_and_no_loan(world, queued):
    world.node("n1")
    for name in ("default", "other") if queued else ():
        world.gpu_queue(name, entry(0))
    world.idle(*world.deploy("nap", namespace="other", priority=9, consent=Consent(idle_after=60)))
    text = why(world, *world.create("late"))
    assert "priority 9, idle)" in text
    assert "Reclaims" not in text


def test_a_meek_pod_is_told_why_and_to_be_deleted_only_if_that_helps(world):
    world.node("n1")
    (busy,) = world.run("busy")
    for priority in (0, 9):
        (heir,) = world.create("heir", meek=True, remade=True, priority=priority)
        text = why(world, heir)
        assert "evicts nobody" in text
        assert f"In the way: {busy.key}" in text
        assert (f"delete pod {heir.name}" in text) == bool(priority)
        world.remove(heir.uid)


@pytest.mark.parametrize(
    ("reason", "message", "remedy"),
    [
        ("Moved", "Moved from a to b", 'hami.io/movable: "false"'),
        ("Preempted", f"because it {names.IDLE_WORDS} for 9 min", "hami.io/idle-after: never"),
    ],
)
def test_an_evicted_pod_gets_the_remedy_for_its_cause(reason, message, remedy):
    event = {"reason": reason, "message": message, "metadata": {"creationTimestamp": CREATED}}
    found = evicted(Explanation("default", "gone"), event, datetime.now(UTC))
    assert remedy in found.obstacles.remedies[0].advice


def without(world, node):
    pods = (pod for pod in world.bound if pod.node == node)
    going = [Leaver(p, replace(p, node="", allocation=(), hosts=p.demands), "") for p in pods]
    return vacate(survey(world).books, [node], going, SHIPPED)


def test_a_nodes_pods_are_placed_together_and_the_largest_first(world):
    world.node("old", 3), world.node("new", 2)
    world.deploy("small", 2, on="old", memory=6000), world.deploy("big", 2, on="old", memory=10000)
    found, books = without(world, "old")
    assert found.fits
    assert [used.memory for used in books.book("new").used] == [16000, 16000]
    world.deploy("more", on="old", memory=1000)
    found, _ = without(world, "old")
    assert [pod.reason for pod in found.pods if not pod.spot] == ["CardInsufficientMemory"]


def test_a_nodes_pods_keep_their_rules_and_budgets_are_named(world):
    world.node("old"), world.node("new")
    for node in ("old", "new"):
        world.deploy("web", on=node, memory=1000, hosts=apart("web"))
    world.budget("web", 0)
    found, _ = without(world, "old")
    assert not found.fits
    assert found.budgets == ["default/web covers 1 pod here, and allows no eviction"]


def test_a_group_on_the_node_is_placed_as_one(world):
    world.node("old", 2), world.node("new", 2)
    world.deploy("train", 2, on="old", minimum=2)
    assert without(world, "old")[0].fits
    world.run("other", on="new")
    assert not any(pod.spot for pod in without(world, "old")[0].pods)


def test_a_drained_node_still_counts_for_spreading(world):
    world.node("old"), world.node("new")
    for node in ("old", "new"):
        world.deploy("web", on=node, memory=1000, hosts=spread("web", HOST))
    found, books = without(world, "old")
    assert not found.fits
    assert "old" not in books.nodes


def test_a_generic_ephemeral_volume_does_not_tie_a_pod_to_its_node():
    local = {"matchExpressions": [{"key": HOST, "operator": "In", "values": ["old"]}]}
    volume = {
        "metadata": {},
        "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [local]}}},
    }
    stored = {CLAIMS: {"spec": {"volumeName": "local"}}, VOLUMES: volume}
    volumes = Volumes(SimpleNamespace(find=lambda resource, *_: stored[resource]))
    for source, stays in (("ephemeral", False), ("persistentVolumeClaim", True)):
        spec = {"nodeName": "old", "volumes": [{"name": "data", source: {"claimName": "data"}}]}
        body = pod_body("web", spec=spec)
        body["metadata"] |= {"uid": "web", "namespace": "default"}
        (leaver,) = leavers(Snapshot.of([], [read_pod(body, Defaults())]), [body], volumes)
        assert admits(values.node("new"), leaver.successor) != stays
