"""Who may be evicted for a party, and who has to go with them."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.disruptions import Budget
from hami_operator.model.pods import Group, Pod
from hami_operator.placement.neighbours import Rules, is_among
from hami_operator.scheduling.anchors import Anchor
from hami_operator.scheduling.budgets import charged_budgets
from hami_operator.scheduling.groups import run_of
from hami_operator.scheduling.rights import Right
from hami_operator.scheduling.slices import Search, mapped, passing

MOST_RELATIVES = 2048


class Protection:
    def __init__(
        self,
        view: Snapshot,
        pods: Sequence[Pod],
        rules: Iterable[Rules],
        right: Right,
        anchors: Collection[Anchor],
    ) -> None:
        """The view is a later one, whose budgets have paid for the evictions under way."""
        self._view, self._pods, self.right = view, pods, right
        self._relatives: list[Charge] | None = None
        self._own = pods[0].group and pods[0].group.key
        self._sought = {tally for each in rules for tally in each.sought}
        self._anchors = anchors
        self.anchored: set[str] = set()
        """The nodes on which a pod was passed over only for the sake of another party's seat."""
        self._budgets: dict[str, list[Budget]] = {}
        self._runs: dict[Group, tuple[int, dict[str, Charge]]] = {}
        self._spent: Counter[Budget] = Counter()
        self.taken: dict[str, Charge] = {}
        """The plan's victims so far. They bear on budgets and on their own groups."""

    def take(self, victims: Collection[Charge]) -> None:
        if self.right.takes_loans:
            self.right.loans.take(victims, self.run)
        for victim in victims:
            self.taken[victim.pod.uid] = victim
            self._spent.update(self.budgets(victim))
            self.run(victim)[1].pop(victim.pod.uid, None)

    def worth(self, charge: Charge) -> int | None:
        running = charge.stage is Stage.BOUND and not charge.pod.terminating
        return self.right.worth(charge) if running else None

    def order(self, charge: Charge) -> tuple[object, ...]:
        """In which exposed pods are tried."""
        return self.worth(charge), -charge.amount.memory, self.right.age(charge), charge.pod.uid

    def relatives(self) -> Search[list[Charge]]:
        """The cheapest exposed pods that share a quota or a queue with the party."""
        if self._relatives is None:
            staying = (
                each for each in self.right.relatives() if self._view.departure(each) is None
            )
            exposed = yield from passing(self.exposes, staying)
            keys = yield from mapped(self.order, exposed)
            first = heapq.nsmallest(MOST_RELATIVES, range(len(keys)), keys.__getitem__)
            self._relatives = [exposed[at] for at in first]
        return self._relatives

    def exposes(self, charge: Charge) -> bool:
        """Whether the pod could be the next victim."""
        return self.allows([charge])

    def allows(self, victims: Collection[Charge]) -> bool:
        """Whether they could all be evicted, besides those taken."""
        if not all(map(self._is_fair_game, victims)):
            return False
        if self.right.takes_loans and not self.right.loans.allows(victims, self.run):
            return False
        if not (charged := list(filter(None, map(self.budgets, victims)))):
            return True
        # The Eviction API refuses a pod that has two budgets.
        counts = Counter(budgets[0] for budgets in charged)
        return all(len(budgets) == 1 for budgets in charged) and all(
            count <= self.left(budget) for budget, count in counts.items()
        )

    def left(self, budget: Budget) -> int:
        return budget.allowed - self._spent[budget]

    def _is_fair_game(self, charge: Charge) -> bool:
        pod, view = charge.pod, self._view
        return (
            self.worth(charge) is not None
            and (pod.uid not in view.shielded or self.right.ground.patient)
            and not (pod.group and pod.group.key == self._own)
            # The party may need to be near it.
            and not any(tally.counts(pod, view) for tally in self._sought)
            and not self._is_anchor(charge)
            and not (self.right.ground.moves and self._would_follow(pod))
        )

    def _would_follow(self, pod: Pod) -> bool:
        """Its replacement could get a berth beside the party, whose seats it would not count."""
        lower = (each for each in self._pods if each.priority < pod.priority)
        return any(is_among(e, peers, self._view) for e in lower for peers in pod.demands.near)

    def _is_anchor(self, charge: Charge) -> bool:
        if found := any(each.includes(self._view, charge) for each in self._anchors):
            self.anchored.add(charge.node)
        return found

    def budgets(self, charge: Charge) -> list[Budget]:
        if self.right.ground.patient:
            return []
        if (uid := charge.pod.uid) not in self._budgets:
            self._budgets[uid] = charged_budgets(self._view, charge.pod)
        return self._budgets[uid]

    def run(self, charge: Charge) -> tuple[int, dict[str, Charge]]:
        """How many of the pod's group must run, and those that have a charge and mean to stay."""
        pod, view = charge.pod, self._view
        if pod.group is None or self.right.ground.patient:
            return 0, {}
        if pod.group not in self._runs:
            run = run_of(view, pod)
            charges = filter(None, (view.charges.get(each.uid) for each in run.members(view)))
            staying = {each.pod.uid: each for each in charges if view.departure(each) is None}
            minimum = run.group.minimum - run.finished
            self._runs.update(dict.fromkeys([pod.group, *run.groups], (minimum, staying)))
        return self._runs[pod.group]

    def closed(self, gone: dict[str, Charge], victim: Charge) -> dict[str, Charge]:
        """With one more victim, and the rest of its group if that falls below its minimum."""
        gone = gone | {victim.pod.uid: victim}
        minimum, members = self.run(victim)
        return gone | members if len(members.keys() - gone.keys()) < minimum else gone
