"""Who may be evicted for a party, and who has to go with them."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge, Stage
from hami_operator.model.disruptions import Budget
from hami_operator.model.pods import Group, Pod
from hami_operator.placement.neighbours import Rules
from hami_operator.scheduling.budgets import charged_budgets
from hami_operator.scheduling.entitlement import Entitlement
from hami_operator.scheduling.groups import run_of


class Protection:
    def __init__(
        self, view: Snapshot, pods: Sequence[Pod], rules: Iterable[Rules], entitlement: Entitlement
    ) -> None:
        """The view is a later one, whose budgets have paid for the evictions under way."""
        self._view, self._entitlement = view, entitlement
        self._ranks = list({entitlement.rank(pod): pod for pod in pods}.values())
        self._own = pods[0].group and pods[0].group.key
        self._sought = {tally for each in rules for tally in each.sought}
        self._budgets: dict[str, list[Budget]] = {}
        self._runs: dict[Group, tuple[int, dict[str, Charge]]] = {}
        self._spent: Counter[Budget] = Counter()
        self.taken: dict[str, Charge] = {}
        """The plan's victims so far. They bear on budgets and on their own groups."""

    def take(self, victims: Iterable[Charge]) -> None:
        for victim in victims:
            self.taken[victim.pod.uid] = victim
            self._spent.update(self.budgets(victim))
            self.run(victim)[1].pop(victim.pod.uid, None)

    @property
    def rank(self) -> object:
        return tuple(map(self._entitlement.rank, self._ranks))

    def outranks(self, charge: Charge) -> bool:
        pod = charge.pod
        return (
            charge.stage is Stage.BOUND
            and not pod.terminating
            and all(self._entitlement.outranks(each, pod) for each in self._ranks)
        )

    def exposes(self, charge: Charge) -> bool:
        """Whether the pod could be the next victim."""
        return self.allows([charge])

    def allows(self, victims: Collection[Charge]) -> bool:
        """Whether they could all be evicted, besides those taken."""
        if not all(map(self._is_fair_game, victims)):
            return False
        if not (charged := list(filter(None, map(self.budgets, victims)))):
            return True
        # The Eviction API refuses a pod that has two budgets.
        counts = Counter(budgets[0] for budgets in charged)
        return all(len(budgets) == 1 for budgets in charged) and all(
            self._spent[budget] + count <= budget.allowed for budget, count in counts.items()
        )

    def _is_fair_game(self, charge: Charge) -> bool:
        pod, view = charge.pod, self._view
        return (
            self.outranks(charge)
            and pod.uid not in view.shielded
            and not (pod.group and pod.group.key == self._own)
            # The party may need to be near it.
            and not any(tally.counts(pod, view) for tally in self._sought)
        )

    def budgets(self, charge: Charge) -> list[Budget]:
        if (uid := charge.pod.uid) not in self._budgets:
            self._budgets[uid] = charged_budgets(self._view, charge.pod)
        return self._budgets[uid]

    def run(self, charge: Charge) -> tuple[int, dict[str, Charge]]:
        """The minimum of the pod's group, and its members that have a charge and mean to stay."""
        pod, view = charge.pod, self._view
        if pod.group is None:
            return 0, {}
        if pod.group not in self._runs:
            run = run_of(view, pod)
            charges = filter(None, (view.charges.get(each.uid) for each in run.members(view)))
            staying = {each.pod.uid: each for each in charges if view.departure(each) is None}
            self._runs.update(dict.fromkeys([pod.group, *run.groups], (run.group.minimum, staying)))
        return self._runs[pod.group]

    def closed(self, gone: dict[str, Charge], victim: Charge) -> dict[str, Charge]:
        """With one more victim, and the rest of its group if that falls below its minimum."""
        gone = gone | {victim.pod.uid: victim}
        minimum, members = self.run(victim)
        return gone | members if len(members.keys() - gone.keys()) < minimum else gone
