"""Who may take whose cards between queues, at an eviction and at rest."""

from bisect import bisect_left
from collections import Counter
from itertools import combinations

from tests.chaos.room import footprint

UNSEEN_SECONDS = 10
"""How long after a card is back the operator may still count the pods on it as using nothing."""


class Reclaims:
    """Is shown each change after the cluster has taken it."""

    def __init__(self, cluster):
        self._cluster, self._queues = cluster, cluster.queues_in_force
        self._times, self._uses = [float("-inf")], [Counter()]
        self._cards, self._whole_since = set(), float("-inf")
        self._creditors, self._last_bound = {}, {}
        """For each reclaimer, the queue that lost a pod and when; when each pod was bound."""

    def after(self, change, old):
        new, cluster = change.value, self._cluster
        if change.kind == "nodes":
            cards = {card for node in cluster.nodes.values() for card in node.cards}
            if self._cards - cards:
                self._whole_since = float("inf")
            else:
                self._whole_since = min(self._whole_since, change.time + UNSEEN_SECONDS)
            self._cards |= cards
        before, now = (self._bill(each) if change.kind == "pods" else {} for each in (old, new))
        if before != now or change.kind == "queues":
            self._times.append(change.time)
            self._uses.append(use := cluster.room().use)
            if now and not before:
                self._last_bound.setdefault(self._queues.path(new)[-1], []).append(change)
                yield from self._check_bounds(new, use - now, now, change.time)

    def is_blind(self, time):
        """Whether the operator may count the pods on some card as using nothing of their queues."""
        return time < self._whole_since

    def _bill(self, pod):
        return bill_of(self._queues, pod) if pod and pod.node and pod.live else {}

    def _check_bounds(self, pod, use, bill, now):
        for key in self._queues.overdrawn(use, bill) if now >= self._whole_since else ():
            yield "over limit", f"{pod.key} brought {key} to {use[key] + bill[key]} millionths"

    def objection(self, victim, asker, since, earlier):
        """The kind of finding and why, if the asker had no right to this victim.

        The operator's view may be from any time since then. `earlier` are the plan's other victims.
        """
        queues, lower = self._queues, victim.priority < asker.priority
        own, theirs = queues.path(asker), queues.path(victim)
        if own and not theirs and not lower:
            return "wrong reclaim", "it is in no queue"
        if theirs in ((), own) or (lower and not any(victim.shares)):
            return None if lower else ("needless eviction", "only for a pod of no higher priority")
        if not victim.preemptible:
            return "wrong reclaim", "it is not preemptible"
        if self._is_revenge(victim, asker):
            return "back and forth", f"it had just reclaimed from the queue of {asker.key}"
        uses = self._uses[max(0, bisect_left(self._times, since) - 1) :]
        others = (each for each in earlier if not victim.group or each.group != victim.group)
        gone = sum((bill_of(queues, each) for each in others), Counter())
        for name in queues.apart(victim, asker):
            if max(use[name] for use in uses) - gone[name] <= queues.guarantee(name):
                return "wrong reclaim", f"queue {name} was within its guarantee"
        if not (self._is_entitled(asker, victim, since, uses, earlier) if own else lower):
            return "wrong reclaim", f"{asker.key} had no guarantee to reclaim for"
        self._creditors[asker.uid] = own and theirs, since
        return None

    def _is_entitled(self, asker, victim, since, uses, earlier):
        """Its relatives may be victims of the same plan, and then they count as gone."""
        queues, cluster = self._queues, self._cluster
        leaving = [pod for pod in cluster.bound if pod.uid in asker.victims or not pod.staying]
        # Those that have gone already still count in the earlier uses.
        leaving = {pod.uid: pod for pod in (*earlier, *leaving)}.values()
        gone = sum((bill_of(queues, pod) for pod in leaving), Counter())
        bill = bill_of(queues, asker._replace(shares=asker.kept))
        return since < self._whole_since or any(
            min(use[name] for use in uses) - gone[name] + bill[name] <= queues.guarantee(name)
            for name in queues.apart(asker, victim)
        )

    def _is_revenge(self, victim, asker):
        """Nothing but the victim itself has been added to its queues since it reclaimed."""
        queue, since = self._creditors.get(victim.uid, ((), 0))
        if not queue or queue != self._queues.path(asker):
            return False
        bound = self._last_bound.get(self._queues.path(victim)[-1], ())
        added = {change.value.uid for change in bound if change.time >= since}
        return added == {victim.uid} and since >= self._whole_since


def bill_of(queues, pod):
    return queues.bill(pod, footprint(pod.needs, pod.shares))


def plain_loans(cluster, pod):
    """One or two loans on one node, whose leaving would let the pod start within its guarantee."""
    queues, taken = cluster.queues_in_force, cluster.taken_from(pod)
    if pod.group or pod.meek or not queues.path(pod) or cluster.has_preempted(pod):
        return ()
    own = queues.path(pod)[0]
    most = max((bill_of(queues, each)[own] for each in cluster.imagined(pod)), default=0)
    if not most or cluster.room(taken).use[own] + most > queues.guarantee(own):
        return ()
    use, budgets = cluster.room().use, cluster.budgets.values()

    def are_loans(victims):
        return all(
            use[name] - sum(bill_of(queues, o)[name] for o in victims if o is not each)
            > queues.guarantee(name)
            for each in victims
            for name in queues.apart(each, pod)
        )

    easy = [
        each
        for each in cluster.bound
        if each.staying and each.preemptible and any(each.shares) and not each.group
        if each.vendor == pod.vendor
        if queues.apart(each, pod) and not any(budget.covers(each) for budget in budgets)
    ]
    for victims in (*combinations(easy, 1), *combinations(easy, 2)):
        if victims[0].node == victims[-1].node and are_loans(victims):
            rest = [each for each in taken if each not in victims]
            if cluster.sure_room(rest).takes([pod]):
                return victims
    return ()
