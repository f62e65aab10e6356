"""Changes to a disruption budget or a quota that would let a pod run as it is."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson
from immutables import Map

from hami_operator.console.quotas import raise_words, raised
from hami_operator.console.rehearsal import LongQueueError, is_ahead, rehearse, rivals
from hami_operator.console.text import counted
from hami_operator.formats import Json
from hami_operator.model.books import Snapshot
from hami_operator.model.disruptions import Budget
from hami_operator.model.pods import Pod
from hami_operator.model.selectors import selects
from hami_operator.scheduling.budgets import charged_budgets
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.plans import Plan


@dataclass(frozen=True)
class Remedy:
    """Each one is enough by itself."""

    advice: str
    commands: list[str] = field(default_factory=list)


class Easing(NamedTuple):
    budgets: list[str]
    """Those that keep it from preempting."""
    remedies: list[Remedy]
    untried: bool
    """Easing would let it run, but too many pods go first to tell by how much."""


class _Eased(NamedTuple):
    books: Snapshot
    advice: list[str]
    commands: list[str]
    budgets: list[str]
    untried: bool = False


def kubectl(namespace: str, *words: str) -> str:
    return shlex.join(["kubectl", "-n", namespace, *words])


def patch(namespace: str, kind: str, name: str, spec: Json) -> str:
    change = orjson.dumps({"spec": spec}).decode()
    # A budget's name may be anything, and by itself could pass for a flag.
    return kubectl(namespace, "patch", f"{kind}/{name}", "--type=merge", "-p", change)


def easing(books: Snapshot, pod: Pod, planner: Planner) -> Easing:
    """Lift the limits, see what is then taken, and allow just that."""
    unguarded = books._replace(budgets=Map())
    unlimited = books._replace(quotas=books.quotas.set(pod.namespace, Map()))
    guarded = books.budgets and planner.entitlement.may_preempt(books, pod)
    lifts = [unguarded] * bool(guarded) + [unlimited] * (pod.namespace in books.quotas)
    found = [each for lifted in lifts if (each := _least(books, lifted, pod, planner))]
    if len(lifts) > 1 and not found:
        both = _least(books, unlimited._replace(budgets=Map()), pod, planner)
        found = [both] if both else []
    return Easing(
        [name for each in found for name in each.budgets],
        [Remedy(" and ".join(each.advice), each.commands) for each in found if each.advice],
        any(each.untried for each in found),
    )


def _least(books: Snapshot, lifted: Snapshot, pod: Pod, planner: Planner) -> _Eased | None:
    """Without advice if the pods that wait ahead of it would take all that could be allowed."""
    if not (alone := rehearse(lifted, pod, (), planner)):
        return None
    # Free room is shared out before anyone is evicted, so then all the others may come first.
    first = [each for each in rivals(books, pod) if alone[0].waits or is_ahead(each, pod)]
    eased = own = _allowing(books, pod, alone)
    try:
        works = bool(rehearse(eased.books, pod, first, planner))
        if first and not works:
            eased = _allowing(books, pod, rehearse(lifted, pod, first, planner))
            works = bool(eased.advice and rehearse(eased.books, pod, first, planner))
    except LongQueueError:
        return own._replace(advice=[], commands=[], untried=True)
    return eased if works else own._replace(advice=[], commands=[])


def _allowing(books: Snapshot, pod: Pod, plans: Sequence[Plan]) -> _Eased:
    advice, commands, names = [], [], []
    victims = [victim.pod for plan in plans for victim in plan.victims]
    # The Eviction API refuses a pod that has two budgets, whatever they allow.
    extra = {each for victim in victims for each in sorted(charged_budgets(books, victim))[1:]}
    for budget in sorted(extra):
        books = books.without_budget(budget.namespace, budget.name)
        names.append(name := f"{budget.namespace}/{budget.name}")
        advice.append(f"delete PodDisruptionBudget {name}, as no pod with two can be evicted")
        commands.append(kubectl(budget.namespace, "delete", f"pdb/{budget.name}"))
    charged = [(each, victim) for victim in victims for each in charged_budgets(books, victim)]
    for budget, count in sorted(Counter(budget for budget, _ in charged).items()):
        if count > budget.allowed:
            ready = [victim.ready for each, victim in charged if each == budget]
            relaxed, spec = _relaxed(books, budget, ready)
            books = books.with_budget(relaxed)
            names.append(name := f"{budget.namespace}/{budget.name}")
            advice.append(f"let PodDisruptionBudget {name} allow {counted(count, 'eviction')}")
            commands += (patch(budget.namespace, "pdb", budget.name, each) for each in spec)
    for old, new in raised(books, pod, plans):
        books = books.with_quota(new)
        advice.append(raise_words(old, new))
    return _Eased(books, advice, commands, names)


def _relaxed(books: Snapshot, budget: Budget, ready: list[bool]) -> tuple[Budget, list[Json]]:
    """`ready` has an entry for each victim. Only a minimum works for pods without a controller."""
    changes: list[Json] = []
    if not all(ready):
        budget = budget._replace(frees_unready=True)
        changes.append({"unhealthyPodEvictionPolicy": "AlwaysAllow"})
    if sum(ready) > budget.allowed:
        healthy = sum(
            each.ready and not each.terminating and selects(budget.selector or (), each.labels)
            for each in books.pods.values()
            if each.node and each.namespace == budget.namespace
        )
        budget = budget._replace(allowed=sum(ready))
        changes.append({"minAvailable": healthy - sum(ready), "maxUnavailable": None})
    return budget, changes
