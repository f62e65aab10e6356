"""Why no moves would help. What holds pods in place is lifted step by step, until some would."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from immutables import Map

from hami_operator.console import berths, rationing
from hami_operator.console.defrag.proposals import Proposal, Stayer
from hami_operator.console.moves import MoveFinder
from hami_operator.console.rehearsal import rehearse
from hami_operator.console.remedies import relaxing
from hami_operator.console.states import absent_mode
from hami_operator.console.surveys import Survey
from hami_operator.console.text import counted
from hami_operator.formats import names
from hami_operator.formats.refusals import cause, words
from hami_operator.model.books import Snapshot
from hami_operator.model.hosts import ANYWHERE, Hosts
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import RATIONED, Reason, Refusal
from hami_operator.model.reservations import ANYONE
from hami_operator.model.selectors import Toleration
from hami_operator.scheduling.budgets import charged_budgets
from hami_operator.scheduling.foresight import foresee, hosts
from hami_operator.scheduling.moves import MOST_MEMBERS, MOST_MOVES
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.plans import Plan
from hami_operator.scheduling.rights import may_move

_BUDGET, _PINNED, _QUOTA = "DisruptionBudget", "NoPlaceForReplacement", "OverQuota"
_NOT_REMADE = "NotRemade"
_GAVE_UP = (
    "the search reached its limit before it found any moves, so there may be some; it tries up to "
    f"{MOST_MOVES} moves, for a group of up to {MOST_MEMBERS}"
)


def hindered(
    known: Proposal, survey: Survey, pod: Pod, refusal: Refusal, finder: MoveFinder
) -> Proposal:
    """For a pod for which a search has found nothing."""
    books, vendor = survey.books, survey.vendors[pod.vendor]
    if (lifted := berths.without_berths(books)) is not books:
        plans = rehearse(lifted, pod, (), finder.planner)
        if plan := plans[0] if plans else finder.search(lifted, pod).plan:
            message = berths.kept_words(survey, berths.in_the_way(books, plan))
            return replace(known, reason=Reason.KEPT, message=message, gave_up=False)
    if refusal.reason in RATIONED:
        return replace(known, reason=refusal.reason, message=words(refusal, vendor))
    if bare := _refusal_when_empty(books, pod, finder.planner):
        said = absent_mode(books, pod, vendor) or words(bare, vendor)
        message = f"{said}. That would be so even if no pod ran"
        return replace(known, reason=bare.reason, message=message, gave_up=False)
    if known.gave_up:
        return replace(known, reason="GaveUp", message=_GAVE_UP)
    wary = True
    for reason, lift in _LIFTS.items():
        wary = wary and reason != _NOT_REMADE
        frees_unsafe = reason == _NOT_REMADE and finder.unsafe
        if (looser := lift(lifted, pod)) is lifted and not frees_unsafe:
            continue
        plan, gave_up, _ = finder.search(lifted := looser, pod, wary=wary)
        if plan:
            return _held(replace(known, reason=reason), survey, pod, plan, finder.unsafe)
        if gave_up:
            message = "no moves of the pods that may be moved leave room for it"
            return replace(
                known, reason="NoMoves", message=f"{cause(refusal, vendor)}, and {message}"
            )
    if refusal.reason is Reason.KEPT:
        return replace(known, reason=refusal.reason, message=words(refusal, vendor))
    message = (
        "the nodes that it can use are too full, however their GPU pods were arranged; ask for "
        "less, add cards or wait for a pod to finish"
    )
    return replace(known, reason="ClusterFull", message=message)


def _refusal_when_empty(books: Snapshot, pod: Pod, planner: Planner) -> Refusal | None:
    if pod.hosts.near:  # It needs other pods.
        return None
    alone = replace(pod, group=None)
    empty = Snapshot.of((book.node for book in books.nodes.values()), [alone])
    found = foresee(empty, alone, planner, hosts(empty, alone, planner))
    return found if isinstance(found, Refusal) else None


def _held(
    known: Proposal, survey: Survey, pod: Pod, plan: Plan, unsafe: Mapping[str, str]
) -> Proposal:
    books, vendor = survey.books, survey.vendors[pod.vendor]
    if known.reason == _QUOTA:
        message = (
            "a quota or a queue's limit has too little left for it, or for the replacement of a "
            "pod in its way; kubectl hami status and kubectl hami queues show them"
        )
        return replace(known, message=message)
    plan = plan._replace(victims=tuple(books.charges[each.pod.uid] for each in plan.victims))
    stayers = list(_stayers(books, pod, plan, known.reason == _PINNED, unsafe))
    moves = counted(len(plan.victims), "move")
    message = f"{moves} would make room, but {counted(len(stayers), 'pod')} cannot be moved"
    remedies = [relaxing(books, pod, plan, vendor)] if known.reason == _BUDGET else []
    return replace(known, message=message, stayers=stayers, remedies=remedies)


def _stayers(
    books: Snapshot, waiter: Pod, plan: Plan, pinned: bool, unsafe: Mapping[str, str]
) -> Iterator[Stayer]:
    pods = sorted((each.pod for each in plan.victims), key=lambda pod: pod.key)
    spent = Counter(budget for pod in pods for budget in charged_budgets(books, pod))
    for pod in pods:
        budgets = sorted(charged_budgets(books, pod))
        causes = [_immovable(books, pod)]
        if pod.uid in unsafe:
            causes.append(f"it {unsafe[pod.uid]}")
        if len(budgets) > 1:
            causes.append("no pod with two PodDisruptionBudgets can be evicted")
        elif budgets and spent[budgets[0]] > (allowed := budgets[0].allowed):
            causes.append(
                f"PodDisruptionBudget {budgets[0].name} allows {counted(allowed, 'eviction')}"
            )
        if pinned and _freed(pod, waiter) is not pod:
            causes.append("its selectors, affinity or volumes allow it no other place with room")
        if any(causes):
            yield Stayer(pod.namespace, pod.name, pod.node, ", and ".join(filter(None, causes)))


def _immovable(books: Snapshot, pod: Pod) -> str:
    if may_move(books, pod, ANYONE):
        return ""
    if pod.group:
        return f"its group {pod.group.name} would stop meanwhile"
    if not pod.owner:
        return "it has no controller, so nobody would make it again"
    if not pod.remade:
        return "its controller is not sure to make it again, as a Deployment or a StatefulSet is"
    if not pod.ours:
        return "another scheduler would place its replacement"
    whose = "its namespace" if pod.consent.movable is None else "it"
    return f'{whose} has {names.MOVABLE}: "false"'


def _changed(books: Snapshot, change: Callable[[Pod], Pod]) -> Snapshot:
    for pod in [each.pod for each in books.charges.values() if each.pod.allocation]:
        if (changed := change(pod)) is not pod:
            books = books.with_pod(changed)
    return books


def _unguarded(books: Snapshot, _: Pod) -> Snapshot:
    return books._replace(budgets=Map()) if books.budgets else books


def _willing(books: Snapshot, _: Pod) -> Snapshot:
    def agreeing(pod: Pod) -> Pod:
        refuses = pod.consent.movable is False
        return replace(pod, consent=pod.consent._replace(movable=None)) if refuses else pod

    return _changed(books._replace(consents=Map()) if books.consents else books, agreeing)


def _remade(books: Snapshot, waiter: Pod) -> Snapshot:
    def remade(pod: Pod) -> Pod:
        is_peer = pod.group and waiter.group and pod.group.key == waiter.group.key
        if is_peer or may_move(books, pod, ANYONE):
            return pod
        demands = pod.demands if pod.remade else _likely_demands(books, pod)
        return replace(pod, remade=True, ours=True, group=None, demands=demands)

    return _changed(books, remade)


def _likely_demands(books: Snapshot, pod: Pod) -> Hosts:
    """The books have none for a pod that is not remade. It has put up with its node's taints."""
    own = (Toleration(*taint) for taint in books.book(pod.node).node.taints)
    return pod.hosts._replace(tolerations=(*pod.hosts.tolerations, *own))


def _freed(pod: Pod, waiter: Pod) -> Pod:
    """It gains only the nodes that the waiter selects, as room in another pool is no remedy for a
    full one. Its tolerations stay, or it would lose nodes.
    """
    own = pod.demands.alternatives
    wider = own if () in own else tuple(dict.fromkeys((*own, *waiter.hosts.alternatives)))
    demands = ANYWHERE._replace(alternatives=wider, tolerations=pod.demands.tolerations)
    return pod if demands == pod.demands else replace(pod, demands=demands)


def _unpinned(books: Snapshot, waiter: Pod) -> Snapshot:
    return _changed(books, lambda pod: _freed(pod, waiter))


def _unrationed(books: Snapshot, pod: Pod) -> Snapshot:
    return rationing.unlimited(books._replace(quotas=Map()) if books.quotas else books, pod)


_LIFTS = {
    _BUDGET: _unguarded,
    "NotMovable": _willing,
    _NOT_REMADE: _remade,
    _PINNED: _unpinned,
    _QUOTA: _unrationed,
}
"""What is easiest to put right comes first. Each returns the same books if it changes nothing."""
