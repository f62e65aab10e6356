"""The placer, with the entitlement's allowance, soft taints, and foreign nodes."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TypeVar

from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Model
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.pods import Pod
from hami_operator.placement import foreign
from hami_operator.placement.hosts import by_soft_taints
from hami_operator.placement.placer import Placer
from hami_operator.placement.quota import UNLIMITED, Allowance
from hami_operator.placement.rations import least_parts, overdrawn
from hami_operator.scheduling.entitlement import Entitlement
from hami_operator.scheduling.slices import Search
from hami_operator.scheduling.standing import guaranteed_models, spoken_for

_Result = TypeVar("_Result")
NODES_PER_STEP = 250


class Chooser:
    def __init__(self, entitlement: Entitlement) -> None:
        self.placer, self.entitlement = Placer(), entitlement
        self.gave_up = False

    def allowance(self, view: Snapshot, pod: Pod) -> Allowance:
        return self.entitlement.allowance(view, pod)

    def seat(self, view: Snapshot, pod: Pod, nodes: Iterable[str]) -> Charge | None:
        """One bounded try. After it, `gave_up` says whether some nodes were left unsearched."""
        allowance, self.gave_up = self.allowance(view, pod), False
        for tier in _tiers(view, pod, nodes, allowance):
            if found := self.placer.choose(view, pod, tier, allowance):
                return Charge.of(pod, found.node, found.allocation, Stage.KEPT)
            if self.placer.gave_up:
                self.gave_up = True
                break
            if others := foreign.fitting(view, pod.request, tier, allowance):
                return Charge.of(pod, others[0], (), Stage.KEPT)
        return None

    def best(self, view: Snapshot, pod: Pod, nodes: list[str]) -> Search[Charge | None]:
        while not (seat := self.seat(view, pod, nodes)) and self.gave_up:
            yield
        return seat

    def fitting(
        self, view: Snapshot, pod: Pod, nodes: Iterable[str], allowance: Allowance = UNLIMITED
    ) -> Search[list[str]]:
        """Those whose cards take the pod."""
        names = list(nodes)
        found = yield from self._in_steps(
            lambda some: self.placer.fitting(view, pod, some, allowance), names
        )
        theirs = foreign.fitting(view, pod.request, names, allowance)
        return [*(name for some in found for name in some), *theirs]

    def ranked(self, view: Snapshot, pod: Pod, nodes: list[str]) -> Search[list[str]]:
        """Fitting nodes, the best first."""
        found = yield from self._in_steps(lambda some: self.placer.costs(view, pod, some), nodes)
        costs = {name: cost for some in found for name, cost in some.items()}
        by_cost = sorted(costs, key=lambda name: (costs[name], name))
        by_cost += foreign.fitting(view, pod.request, nodes)
        return [name for tier in _tiers(view, pod, by_cost, UNLIMITED) for name in tier]

    def _in_steps(
        self, call: Callable[[list[str]], _Result], names: list[str]
    ) -> Search[list[_Result]]:
        results = []
        for start in range(0, len(names), NODES_PER_STEP):
            if start:
                yield
            result = call(names[start : start + NODES_PER_STEP])
            while self.placer.gave_up:
                yield
                result = call(names[start : start + NODES_PER_STEP])
            results.append(result)
        return results


def _tiers(
    view: Snapshot, pod: Pod, nodes: Iterable[str], allowance: Allowance
) -> Iterator[list[str]]:
    """A pod borrows one model only if it finds no room on those that its queue is guaranteed.

    Among either, it takes last what another queue's guarantee of that model may need.
    """
    if len(view.tree.cards) < 2 or not view.tree.path(pod.namespace):
        yield from by_soft_taints(view, pod, nodes)
        return

    def has(name: str, models: Collection[Model]) -> bool:
        cards = view.book(name).node.cards if models else ()
        return any(card.vendor_model in models for card in cards)

    # Each node of a model that is beyond a limit would cost a search.
    least = least_parts(pod.request, view.tree.cards) if allowance.rations else {}
    barred = {each[0] for each in least.items() if overdrawn(allowance.rations, (each,))}
    if barred and pod.request.devices == 1:
        allowed = set(view.tree.models_of(pod.request.vendor)) - barred
        nodes = (name for name in nodes if has(name, allowed) or name in view.foreign_nodes)
    guaranteed, taken = guaranteed_models(view, pod), spoken_for(view, pod)
    for tier in by_soft_taints(view, pod, nodes):
        ranked: dict[tuple[bool, bool], list[str]] = {}
        for name in tier:
            ranked.setdefault((not has(name, guaranteed), has(name, taken)), []).append(name)
        yield from map(ranked.__getitem__, sorted(ranked))
