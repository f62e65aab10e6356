"""Whether each eviction was needed and allowed, and whether its preemptor then ran."""

from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations
from math import inf

from tests.chaos.objects import BY_SCHEDULER, Pod, is_loss, pods_in
from tests.chaos.vacancies import stand_in

SLACK_SECONDS = 3
"""How far apart the operator's view and the history may be, outside a fault."""
BUDGET_SECONDS = 10
"""How long the API server goes on trying an eviction while its budget keeps changing."""
UNDER_WAY_SECONDS = 1
"""How long before an eviction is stored it may have become too late to call it off."""


@dataclass
class _Plan:
    """From its first eviction until its pod or group runs, or it is clear that it will not."""

    asker: Pod
    company: set
    needed: int
    nodes: set
    victims: set
    """The UIDs of those that have not gone yet."""
    evicted: list = field(default_factory=list)
    carried_out: bool = False
    excuse: str = ""


@dataclass
class _Window:
    """All that the operator may have believed when it chose a victim."""

    recent: list
    """Pairs of a change and the value that it replaced."""
    seen: list
    """Every version of a pod that was current at some time in it."""
    upcoming: list
    """The versions of pods just after it."""
    since: float


class Evictions:
    """Is shown each change in turn, before and after the cluster takes it."""

    def __init__(self, changes, cluster, reclaims, disturbances, calms):
        self._reclaims, self._queues = reclaims, cluster.queues_in_force
        self._changes, self._cluster, self._disturbances = changes, cluster, disturbances
        self._times = [change.time for change in changes]
        self._calms, self._last_calm = sorted(calms), float("-inf")
        self._past, self._plans = [], {}
        self.excused = Counter()

    def before(self, change):
        while self._calms and self._calms[0] < change.time:
            self._last_calm = self._calms.pop(0)
            yield from self.close()

    def close(self):
        for key in list(self._plans):
            yield from self._fail(key, "was still waiting when the cluster came to rest")

    def after(self, change, old):
        self._past.append((change, old))
        new = change.value
        if change.kind == "pods" and new and new.evicted and old and old.staying:
            yield from self._judge(new, self._window(change.time, new))
        for key, plan in list(self._plans.items()):
            plan.excuse = plan.excuse or self._excuse(plan, change, old)
            if change.kind == "pods" and old:
                yield from self._follow(key, plan, old, new)

    def _window(self, now, victim):
        faults = (start for start, end in self._disturbances if now <= end + SLACK_SECONDS)
        since = max(min([now, *faults]) - SLACK_SECONDS, self._last_calm)
        if any(budget.covers(victim) for budget in self._cluster.budgets.values()):
            since -= BUDGET_SECONDS
        recent = self._past[bisect_left(self._times, since) :]
        replaced = (old for change, old in recent if change.kind == "pods" and old)
        faults = (end for start, end in self._disturbances if start <= now + SLACK_SECONDS)
        until = bisect_right(self._times, max([now, *faults]) + SLACK_SECONDS)
        upcoming = list(pods_in(self._changes[len(self._past) : until]))
        return _Window(recent, [*replaced, *self._cluster.pods.values()], upcoming, since)

    # At the eviction.

    def _judge(self, victim, window):
        askers = _askers(victim, window)
        if objection := self._objection(victim, askers, window):
            yield objection[0], f"{victim.key} was evicted, but {objection[1]}"
        plan = askers and self._note(victim, askers, window)
        if plan and victim.evicted == BY_SCHEDULER and (name := self._broken_budget(plan, window)):
            yield "broken budget", f"{victim.key} was deleted against budget {name}"

    def _objection(self, victim, askers, window):
        """None if some pod had the right, and reason, to want this victim gone."""
        if not askers:
            return "needless eviction", "no waiting pod asked for that"
        meek = self._cluster.vacancies.meek
        if not (askers := [pod for pod in askers if not (pod.meek or pod.uid in meek)]):
            return "taking turns", "for the replacement of an idle pod"
        if any(berth.victim == victim.uid for pod in askers for berth in pod.berths):
            objection = _against_moving(victim)
        elif self._was_idle(victim, window):
            objection = None
        elif (objection := self._against_rank(victim, askers, window)) and victim.idle_after < inf:
            objection = "not idle", f"it had not been idle long enough, and {objection[1]}"
        if objection or any(self._needs(asker, victim, window) for asker in askers):
            return objection
        return "needless eviction", f"{askers[-1].key} had room without that"

    def _was_idle(self, victim, window):
        earlier = (old for change, old in window.recent if change.kind == "reports" and old)
        reports = (*earlier, *self._cluster.reports.values())
        return any(each.idle.get(victim.uid, -1) >= victim.idle_after for each in reports)

    def _against_rank(self, victim, askers, window):
        """None if a priority or a guarantee gave one of them the right."""
        evicted = {pod.uid: pod for pod in window.seen if pod.evicted and pod.uid != victim.uid}
        # A group's other members leave with those that borrow, whatever they hold themselves.
        mates = (p for p in window.seen if victim.group and p.group == victim.group and p.node)
        loan = max((victim, *mates), key=lambda pod: any(pod.shares))
        objections = [
            self._reclaims.objection(
                loan, pod, window.since, [evicted[uid] for uid in pod.victims if uid in evicted]
            )
            for pod in askers
        ]
        return objections[-1] if all(objections) else None

    def _needs(self, asker, victim, window):
        """The operator may rightly have counted more than was bound at that revision.

        There are pods that had just gone, pods on their way to being bound, and room kept for other
        preemptors, for replacements and for waiting pods whose turn comes first.
        """
        cluster, seen = self._cluster, window.seen
        plan = [pod for pod in seen if pod.uid in asker.victims]
        placed = {pod.uid: pod for pod in seen if pod.node}
        berths = {berth: stand_in(placed, berth) for pod in seen for berth in pod.berths}
        moved = {berth.victim: pod for berth, pod in berths.items() if pod}
        if self._queues.are_related(asker, victim) and any(
            self._queues.apart(pod, asker)
            for pod in plan
            if pod.party != victim.party and pod.uid not in moved
        ):
            return True  # It may have to go for the asker to be within the guarantee.
        company, needed = cluster.company(asker)
        own = {pod.uid for pod in company}
        unbound = {pod.uid: pod for pod in seen if pod.waiting and pod.uid not in own}
        seated = (*seen, *(pod for pod in window.upcoming if pod.patient))
        counted = {p.uid: p._replace(shares=p.kept, node=p.target) for p in seated if p.kept}
        counted |= {pod.uid: pod for pod in seen if pod.node and pod.live}
        counted |= {pod.uid: pod for pod in window.upcoming if pod.node and pod.uid in unbound}
        # A plan has no victim to spare, but a group may have to go as a whole.
        mates = {pod.uid for pod in seen if victim.group and pod.group == victim.group}
        gone = own | set(asker.victims) - mates - {victim.uid}
        others = [pod for uid, pod in counted.items() if uid not in gone]
        kept = {each.stand_in.uid: each.stand_in for each in cluster.vacancies.moves} | moved
        others += (pod for uid, pod in kept.items() if uid not in asker.victims)
        # A pod may be moved only because it is in the way of another's replacement.
        if fellows := [pod for uid, pod in moved.items() if uid in gone]:
            company, needed = [*company[:needed], *fellows], needed + len(fellows)
        nodes = [node for node in cluster.nodes.values() if node.suits(asker)]
        # Where room was held or kept for a pod that was not bound is not stored anywhere.
        fresh = {pod.uid for pod in seen if pod.waiting and (pod.group or not pod.refused)}
        churned = any(is_loss(*pair) and pair[0].key != victim.key for pair in window.recent)
        unknown = [
            pod
            for uid, pod in unbound.items()
            if uid not in counted and pod.vendor == asker.vendor
            if pod.namespace == asker.namespace
            or self._queues.are_related(pod, asker)
            or any(node.suits(pod) for node in nodes)
            if uid in fresh
            or pod.priority >= asker.priority
            or (not self._queues.outranks(asker, pod) and (churned or cluster.fits(pod)))
        ]
        # On no node they count only against quotas and queues.
        others += (each for pod in unknown for each in cluster.imagined(pod))
        changed = {change.key for change, old in window.recent if _alters_node(change, old)}
        nodes = [node for node in nodes if node.name not in changed]
        return any(
            cluster.sure_room(others, usable).takes(company) < needed
            for usable in combinations(nodes, max(0, len(nodes) - len(unknown)))
        )

    def _broken_budget(self, plan, window):
        """The Eviction API keeps budgets itself, and kube-scheduler's deletions do not."""
        for name, budget in self._cluster.budgets.items():
            earlier = (old for c, old in window.recent if (c.kind, c.key) == ("budgets", name))
            allowed = max(each.allowed for each in (budget, *earlier) if each)
            guarded = [pod for pod in plan.evicted if budget.covers(pod) and pod.phase == "Running"]
            if plan.evicted[-1] in guarded and len(guarded) > allowed:
                return name
        return ""

    # After it.

    def _note(self, victim, askers, window):
        """The plan that this eviction belongs to. None if its pod has been bound meanwhile."""
        asker, pods = askers[-1], self._cluster.pods
        key = (asker.party, asker.victims)
        if key not in self._plans:
            if asker.key in pods and pods[asker.key].node:
                return None
            company, needed = self._cluster.company(asker)
            present = {pod.uid for pod in self._cluster.bound} & set(asker.victims)
            own, nodes = {asker.uid, *(p.uid for p in company)}, {pod.target for pod in askers}
            plan = self._plans[key] = _Plan(asker, own, min(needed, len(own)), nodes, present)
            since = self._past[-1][0].time - UNDER_WAY_SECONDS
            late = (pair for pair in window.recent if is_loss(*pair) or pair[0].time > since)
            excuses = (self._excuse(plan, *pair) for pair in late)
            plan.excuse = next(filter(None, excuses), "")
        plan = self._plans[key]
        plan.evicted.append(victim)
        staying = {pod.uid for pod in pods.values() if pod.staying}
        plan.carried_out = bool(plan.victims) and staying.isdisjoint(plan.victims)
        return plan

    def _excuse(self, plan, change, old):
        new, asker = change.value, plan.asker
        if self._queues.path(asker) and self._reclaims.is_blind(change.time):
            return "a card or node was removed"
        if change.kind == "nodes":
            lost = is_loss(change, old) and change.key in plan.nodes
            return "a card or node was removed" if lost else ""
        if change.kind != "pods" or not old:
            return ""
        if is_loss(change, old) and (old.uid in plan.company or "" != old.group == asker.group):
            return "the preemptor was deleted"
        if new and self._queues.outranks(new, asker) and not old.node and (new.node or new.target):
            limited = any(each.namespace == new.namespace for each in self._cluster.quotas.values())
            same_quota = limited and new.namespace == asker.namespace
            same_quota &= new.vendor == asker.vendor
            same_quota |= self._queues.are_related(new, asker)
            if same_quota or (new.node or new.target) in plan.nodes:
                return "a pod of higher priority took the room"
        return ""

    def _follow(self, key, plan, old, new):
        if new and new.node and not old.node and new.uid in plan.company:
            plan.needed -= 1
            if not plan.needed:
                del self._plans[key]
        elif old.uid in plan.victims and not (new and new.live):
            plan.victims.remove(old.uid)
            if plan.carried_out and not plan.victims and not self._has_room(plan):
                # The churn would soon make room anyway, and hide that the eviction made none.
                yield from self._fail(key, "had no room once its victims had gone")

    def _has_room(self, plan):
        """Without the pods whose node has gone, and others' victims that are being evicted."""
        cluster, at = self._cluster, len(self._past)
        company = [pod for pod in cluster.waiting if pod.uid in plan.company]
        soon = self._changes[
            at : bisect_right(self._times, self._times[at - 1] + UNDER_WAY_SECONDS)
        ]
        others = {
            uid
            for pod in cluster.waiting
            if pod.uid not in plan.company and not pod.patient
            for uid in pod.victims
        }
        doomed = others & {pod.uid for pod in pods_in(soon) if pod.evicted}
        staying = (p for p in cluster.bound if p.staying and p.node in cluster.nodes)
        return cluster.room(p for p in staying if p.uid not in doomed).takes(company) >= plan.needed

    def _fail(self, key, how):
        plan = self._plans.pop(key)
        if plan.excuse:
            self.excused[plan.excuse] += len(plan.evicted)
        else:
            for victim in plan.evicted:
                yield "eviction in vain", f"{victim.key} was evicted, and {plan.asker.key} {how}"


def _askers(victim, window):
    """The pods that wanted the victim gone, each in its latest such version."""
    named = [pod for pod in window.seen if victim.uid in pod.victims and not pod.node]
    named = [pod for pod in named if not pod.patient]
    if not named and victim.evicted == BY_SCHEDULER:
        # kube-scheduler deletes at once, and what is stored on the preemptor may come later.
        waited = {pod.uid for pod in window.seen if pod.waiting}
        versions = [pod for pod in (*window.seen, *window.upcoming) if pod.uid in waited]
        named = [pod for pod in versions if victim.uid in pod.victims] or [
            pod._replace(victims=())
            for pod in versions
            if victim.node in (pod.target, pod.node) and pod.priority > victim.priority
        ]
    return list({pod.uid: pod for pod in named}.values())


def _against_moving(victim):
    if not victim.movable:
        return "wrong move", "it had not agreed to be moved"
    return None if victim.owner and not victim.group else ("wrong move", "it cannot be moved")


def _alters_node(change, old):
    return change.kind == "nodes" and change.value != old
