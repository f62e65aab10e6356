"""The fewest moves that let a party start. Nothing here changes the books.

A move evicts a pod, and keeps a berth for its replacement. The search places one pod after the
other, the party's first. A pod that lacks room pushes others out, whose stand-ins then need a
place too. It goes in passes: first each stand-in takes the free room that the policy likes best,
then every place is tried, and then ever more pods may be pushed out by stand-ins. If the work
allowed suffices, as on a small cluster, no plan has fewer moves.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.hosts import Reach, reaches
from hami_operator.model.pods import Pod
from hami_operator.model.reservations import Ground, stand_in, stands_for
from hami_operator.placement.hosts import admits
from hami_operator.placement.neighbours import Rules
from hami_operator.placement.quota import least_amount
from hami_operator.scheduling.hunting import Hunt, Levels
from hami_operator.scheduling.kinds import EvidenceOf, Kind
from hami_operator.scheduling.planner import NO_EVIDENCE, Planner
from hami_operator.scheduling.plans import Plan
from hami_operator.scheduling.seating import size
from hami_operator.scheduling.slices import Search, mapped, passing
from hami_operator.scheduling.trials import Trial, rules_for
from hami_operator.scheduling.victims import Eviction
from hami_operator.scheduling.ways import Ways

MOST_MOVES = 32
MOST_MEMBERS = 64
MOST_WORK = 2000
"""In searches of one node. Past it the best plan so far stands."""
WORK_PER_MOVE = 30
"""A search that is held to fewer moves is one of many, and gets less."""
NODES_PER_WORK = 100
"""A look at so many nodes for free room counts as one such search."""

Reaches = Mapping[str, Reach | None]
"""By UID, the nodes that a running pod's volumes allow. None where that cannot be told."""


class _State(NamedTuple):
    trial: Trial
    unplaced: tuple[Kind, ...]
    """One pod each, the next first."""
    seats: tuple[Charge, ...] = ()
    moved: tuple[Charge, ...] = ()
    pushed: int = 0
    """How many of those make way for a stand-in, and not for the party."""

    @property
    def touched(self) -> dict[str, None]:
        return dict.fromkeys(each.node for each in (*self.moved, *self.seats))


class MoveSearch:
    def __init__(
        self,
        planner: Planner,
        books: Snapshot,
        movers: str,
        volumes: Reaches,
        levels: Levels | None = None,
        most: int = MOST_MOVES,
    ) -> None:
        """`movers` is as in `Ground`. Volumes that are not given are taken to allow any node."""
        self._planner, self._books, self._volumes = planner, books, volumes
        self._ground, self._levels = Ground(movers=movers), {} if levels is None else levels
        self._rankings: dict[Hashable, list[tuple[int, str]]] = {}
        self._stand_ins: dict[str, Kind] = {}
        self._best: Plan | None = None
        self._needed, self._greedy, self._may_push, self._held_back = 0, True, 0, False
        per_move = WORK_PER_MOVE + 3 * len(books.nodes) // NODES_PER_WORK
        self._most_work = min(MOST_WORK, most * per_move) if most < MOST_MOVES else MOST_WORK
        self._most, self.work = most, 0

    @property
    def gave_up(self) -> bool:
        """Whether a plan with fewer moves, or any, may have been missed."""
        return self.work >= self._most_work

    def plan(
        self, pods: Sequence[Pod], needed: int = 1, evidence_of: EvidenceOf = lambda _: NO_EVIDENCE
    ) -> Search[Plan | None]:
        """For so many of the pods, which have no seats. It has no victims if none must move."""
        if needed > MOST_MEMBERS:
            self.work = MOST_WORK
            return None
        kinds, proof = yield from self._planner.proof(
            self._books, pods, evidence_of, later=True, ground=self._ground
        )
        self._start, self._protection, self._needed = proof.trial, proof.protection(), needed
        members = sorted((k._replace(pods=[pod]) for k in kinds for pod in k.pods), key=size)
        # A member with affinity can be placed only after the one that it seeks.
        chosen = sorted(
            members[:needed], key=lambda k: (not k.pod.hosts.near, size(k)), reverse=True
        )
        view, party = proof.trial.books, [each.pod for each in chosen]
        allowance = self._planner.entitlement.allowance(view, party[0])
        if allowance.rules_out(party[0].request, view.tree.cards):
            return None
        if not (yield from _is_enough_free(view, party)):
            return None
        start = _State(proof.trial, tuple(chosen))
        yield from self._place(start)
        self._greedy = False
        for self._may_push in count():
            self._held_back = False
            yield from self._place(start)
            if self.gave_up or not self._held_back:
                break
        return self._best

    def _spare_moves(self, state: _State) -> int:
        """How many more it may take and still be the best."""
        most = len(self._best.victims) - 1 if self._best else self._most
        return -1 if self.gave_up else most - len(state.moved)

    def _place(self, state: _State) -> Search[None]:
        if self._spare_moves(state) < 0:
            return
        if not state.unplaced:
            yield from self._propose(state)
            return
        kind, is_member = state.unplaced[0], len(state.seats) < self._needed
        state = state._replace(trial=(yield from self._counting(state.trial, kind.rules)))
        ranking = yield from self._ranking(kind)
        nodes = [(0, name) for name in state.touched], ranking
        if self._greedy:
            roomy = {name: None for some in nodes for fewest, name in some if not fewest}
            if seat := (yield from self._free_room(state.trial, kind, roomy)):
                yield from self._take(state, seat, ())
            if seat or not is_member:
                return
        tried = set()
        for fewest, name in (each for some in nodes for each in some):
            spare = self._spare_moves(state)
            most = spare if is_member else min(spare, self._may_push - state.pushed)
            if fewest > most:
                self._held_back |= fewest <= spare
                break
            if name not in tried and self._allows(kind, name):
                tried.add(name)
                for way in (yield from self._ways(state, kind, name, most)):
                    yield from self._take(state, way.seat, way.victims)

    def _take(self, state: _State, seat: Charge, victims: Sequence[Charge]) -> Search[None]:
        moved = (*state.moved, *victims)
        if len(victims) > self._spare_moves(state) or not self._protection.allows(moved):
            return
        trial = (yield from state.trial.without(victims)).plus(seat)
        seats, rest = (*state.seats, seat), list(state.unplaced[1:])
        members = max(0, self._needed - len(seats))
        for victim in victims:
            rest.append(kind := (yield from self._stand_in(victim)))
            # Found only after the party's other members were placed, this would use up the work.
            if self._greedy and not any(n == 0 for n, _ in (yield from self._ranking(kind))[:1]):
                return
        rest[members:] = sorted(rest[members:], key=size, reverse=True)
        pushed = state.pushed + len(victims) * (len(seats) > self._needed)
        yield from self._place(_State(trial, tuple(rest), seats, moved, pushed))

    def _ways(self, state: _State, kind: Kind, name: str, most: int) -> Search[list[Eviction]]:
        self.work += 1
        entitlement = self._planner.entitlement
        ways = Ways(state.trial, kind.pod, kind.rules, name, self._protection, entitlement)
        found = yield from ways.every(most)
        self.work += len(found) // 4
        self._held_back |= ways.held_back and most < self._spare_moves(state)
        yield
        return found

    def _free_room(self, trial: Trial, kind: Kind, nodes: Iterable[str]) -> Search[Charge | None]:
        names, test = list(nodes), trial.test(kind.pod, kind.rules)
        self.work += 1 + len(names) // NODES_PER_WORK
        hosts = yield from passing(lambda n: self._allows(kind, n) and test.passes(n), names)
        seat = yield from self._planner.chooser.best(trial.books, kind.pod, hosts)
        yield
        return seat and seat._replace(stage=Stage.PROMISED)

    def _allows(self, kind: Kind, name: str) -> bool:
        node = self._books.book(name).node
        if not (uid := stands_for(kind.pod)):
            return admits(node, kind.pod) and kind.allows_victims(name)
        running, reach = self._books.pods[uid], self._volumes.get(uid, ())
        way = running.consent.way
        if way and way.party == self._ground.movers and way.node != name:
            return False
        # Its volumes are known to work where it is.
        return admits(node, kind.pod) and (
            name == running.node or (reach is not None and reaches(reach, node.labels))
        )

    def _ranking(self, kind: Kind) -> Search[list[tuple[int, str]]]:
        """The nodes whose cards could take the pod, each with the fewest moves that it needs."""
        request = kind.pod.request
        if (key := (request.asks, request.selector, request.plain)) not in self._rankings:
            hunt = Hunt(kind, self._protection, self._planner.entitlement, self._levels)
            yield from hunt.consider(self._start, self._books.nodes)
            self.work += len(self._books.nodes) // NODES_PER_WORK
            self._rankings[key] = yield from hunt.ranking()
        return self._rankings[key]

    def _stand_in(self, victim: Charge) -> Search[Kind]:
        if (uid := victim.pod.uid) not in self._stand_ins:
            pod = stand_in(victim.pod, self._books.parts(victim))
            rules = yield from rules_for(self._books, pod)
            self._stand_ins[uid] = Kind([pod], rules, NO_EVIDENCE)
        return self._stand_ins[uid]

    def _counting(self, trial: Trial, rules: Rules) -> Search[Trial]:
        if all(tally in trial.counts for tally in rules.tallies):
            return trial
        self.work += len(trial.books.nodes) // NODES_PER_WORK
        more = yield from self._planner.census.trial(trial.books, [rules], later=True)
        return trial._replace(counts=trial.counts.update(more.counts))

    def _propose(self, state: _State) -> Search[None]:
        """The search has tested each pod in its turn, and a later move may have undone that."""
        seats, berths = state.seats[: self._needed], state.seats[self._needed :]
        plan = Plan(seats, state.moved, ground=self._ground, berths=berths)
        self.work += len(state.seats)
        if not (best := (yield from self._planner.checked(self._books, plan))):
            return
        for victim in state.moved if len(state.moved) > 1 else ():
            fewer = best._replace(victims=tuple(each for each in best.victims if each != victim))
            best = (yield from self._planner.checked(self._books, fewer)) or best
        self._best = best


def unread(plan: Plan, volumes: Reaches) -> list[Pod]:
    """The pods to be moved whose volumes must be read before the plan can be trusted."""
    pods = (victim.pod for victim in plan.victims)
    return [pod for pod in pods if pod.demands.unmodelled and pod.uid not in volumes]


def _is_enough_free(view: Snapshot, pods: Sequence[Pod]) -> Search[bool]:
    """Moves make no room. Only a share that is a percentage can shrink, on a smaller card."""
    vendors, memory, cores = {pod.vendor for pod in pods}, 0, 0
    cards = [card for card in view.tree.cards if card.vendor in vendors]
    rides = any(ask.rides for pod in pods for ask in pod.request.asks)

    def add(name: str) -> None:
        nonlocal memory, cores
        book = view.nodes[name]
        for card, used in zip(book.node.cards, book.used, strict=True):
            if card.usable and card.vendor in vendors and (rides or not used.exclusive):
                memory += max(0, card.memory - used.memory)
                cores += max(0, card.cores - used.cores)

    yield from mapped(add, view.nodes)
    least = [least_amount(pod.request, cards) for pod in pods]
    shrinks = len({(card.memory, card.sizes) for card in cards}) > 1
    return bool(view.foreign_nodes) or (
        cores >= sum(each.cores for each in least)
        and (shrinks or memory >= sum(each.memory for each in least))
    )
