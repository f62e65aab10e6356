"""Changes to a disruption budget, a quota or a GpuQueue that would let a pod run as it is."""

import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

import orjson
from immutables import Map

from hami_operator.console import rationing
from hami_operator.console.quotas import raise_words, raised
from hami_operator.console.rehearsal import LongQueueError, party, rehearse, rivals
from hami_operator.console.text import counted, natural
from hami_operator.formats import Json, names
from hami_operator.model.books import Snapshot
from hami_operator.model.disruptions import Budget
from hami_operator.model.pods import Pod
from hami_operator.model.selectors import selects
from hami_operator.scheduling.budgets import charged_budgets
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.plans import Plan
from hami_operator.vendors import Vendor

RAISE_THE_QUOTA = "raise the quota"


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
    levers: list[str]
    """The remedies in a few words each, and also those that could not be tried."""


class _Eased(NamedTuple):
    books: Snapshot
    advice: list[str]
    commands: list[str]
    budgets: list[str]
    levers: list[str]
    untried: bool = False


_Lift = Callable[[Snapshot, Pod], Snapshot]


def kubectl(namespace: str, *words: str) -> str:
    return shlex.join(["kubectl", "-n", namespace, *words])


def patch(namespace: str, kind: str, name: str, spec: Json) -> str:
    change = orjson.dumps({"spec": spec}).decode()
    # A budget's name may be anything, and by itself could pass for a flag.
    return kubectl(namespace, "patch", f"{kind}/{name}", "--type=merge", "-p", change)


def deleting(workload: Json, namespace: str, pods: Sequence[str], advice: str) -> Remedy:
    """Have its old pods created again from its new template."""
    # The pods come back under the same names, and kubectl may then wait for their end for ever.
    command = kubectl(namespace, "delete", "pod", *sorted(pods, key=natural), "--wait=false")
    if workload["spec"].get("updateStrategy") != {"type": "RollingUpdate"}:
        return Remedy(advice, [command])
    # With no partition, Kubernetes may create a deleted pod from the old template again.
    change = {"updateStrategy": {"rollingUpdate": {"partition": 0}}}
    first = patch(namespace, "statefulset", workload["metadata"]["name"], change)
    return Remedy(f"set partition: 0 and {advice}", [first, command])


def easing(books: Snapshot, pod: Pod, planner: Planner, vendor: Vendor) -> Easing:
    """Lift the limits, see what is then taken, and allow just that."""
    queued = bool(pod.request.asks and books.tree.path(pod.namespace))
    possible: dict[_Lift, object] = {
        _unguarded: books.budgets and planner.entitlement.may_preempt(books, pod),
        _without_quotas: pod.namespace in books.quotas,
        rationing.unlimited: queued and rationing.unlimited(books, pod) is not books,
    }
    lifts = [lift for lift, applies in possible.items() if applies]
    promise = [rationing.guaranteed_the_rest] * queued

    def tried(*choices: Sequence[_Lift]) -> list[_Eased]:
        return [each for some in choices if (each := _least(books, some, pod, planner, vendor))]

    found = tried(*([lift] for lift in (*lifts, *promise)))
    if len(lifts) > 1 and not found:
        found = tried(lifts)
    if queued and not found and (lifts or books.budgets):
        found = tried([*lifts, _unguarded, *promise])
    if queued and not pod.preemptible:
        found += _borrowing(books, pod, planner)
    remedies = {" and ".join(each.advice): each.commands for each in found if each.advice}
    return Easing(
        list(dict.fromkeys(name for each in found for name in each.budgets)),
        list(map(Remedy, remedies, remedies.values())),
        any(each.untried for each in found),
        list(dict.fromkeys(" and ".join(e.levers) for e in found if e.advice or e.untried)),
    )


def relaxing(books: Snapshot, pod: Pod, plan: Plan, vendor: Vendor) -> Remedy:
    """For a plan that only budgets stop."""
    eased = _allowing(books, pod, [plan], vendor, promising=False)
    return Remedy(" and ".join(eased.advice), eased.commands)


def _unguarded(books: Snapshot, _: Pod) -> Snapshot:
    return books._replace(budgets=Map())


def _without_quotas(books: Snapshot, pod: Pod) -> Snapshot:
    return books._replace(quotas=books.quotas.set(pod.namespace, Map()))


def _least(
    books: Snapshot, lifts: Sequence[_Lift], pod: Pod, planner: Planner, vendor: Vendor
) -> _Eased | None:
    """Without advice if the pods that wait ahead of it would take all that could be allowed."""
    lifted = reduce(lambda some, lift: lift(some, pod), lifts, books)
    if not (alone := rehearse(lifted, pod, (), planner)):
        return None
    # Free room is shared out before anyone is evicted, so then all the others may come first.
    others, last = rivals(books, pod), alone[0].waits
    promising = rationing.guaranteed_the_rest in lifts
    eased = own = _allowing(books, pod, alone, vendor, promising)
    try:
        works = bool(rehearse(eased.books, pod, others, planner, last))
        if others and not works:
            plans = rehearse(lifted, pod, others, planner, last)
            # The others may be blocked too, and then nothing need be allowed for them.
            for some in (plans[-1:], plans):
                eased = _allowing(books, pod, some, vendor, promising)
                if works := bool(
                    eased.advice and rehearse(eased.books, pod, others, planner, last)
                ):
                    break
    except LongQueueError:
        return own._replace(advice=[], commands=[], untried=bool(own.advice))
    if promising and not (works and not rationing.takes_a_guarantee(books, eased.books)):
        return None
    return eased if works else own._replace(advice=[], commands=[])


def _borrowing(books: Snapshot, pod: Pod, planner: Planner) -> list[_Eased]:
    """It has to be created again for that, and so goes behind the others."""
    pods = [replace(each, preemptible=True) for each in party(books, pod)[0]]
    books = reduce(Snapshot.with_pod, pods, books)
    try:
        if not rehearse(books, pods[0], rivals(books, pod), planner, last=True):
            return []
    except LongQueueError:
        return []
    whom = "its group's pods" if len(pods) > 1 else "it"
    advice = f"create {whom} again without {names.PREEMPTIBLE}, to run on borrowed cards"
    return [_Eased(books, [advice], [], [], [f"drop {names.PREEMPTIBLE}"])]


def _allowing(
    books: Snapshot, pod: Pod, plans: Sequence[Plan], vendor: Vendor, promising: bool
) -> _Eased:
    advice, commands, budgets = [], [], []
    victims = [victim.pod for plan in plans for victim in plan.victims]
    # The Eviction API refuses a pod that has two budgets, whatever they allow.
    extra = {each for victim in victims for each in sorted(charged_budgets(books, victim))[1:]}
    for budget in sorted(extra):
        books = books.without_budget(budget.namespace, budget.name)
        budgets.append(name := f"{budget.namespace}/{budget.name}")
        advice.append(f"delete PodDisruptionBudget {name}, as no pod with two can be evicted")
        commands.append(kubectl(budget.namespace, "delete", f"pdb/{budget.name}"))
    charged = [(each, victim) for victim in victims for each in charged_budgets(books, victim)]
    for budget, count in sorted(Counter(budget for budget, _ in charged).items()):
        if count > budget.allowed:
            ready = [victim.ready for each, victim in charged if each == budget]
            relaxed, spec = _relaxed(books, budget, ready)
            books = books.with_budget(relaxed)
            budgets.append(name := f"{budget.namespace}/{budget.name}")
            advice.append(f"let PodDisruptionBudget {name} allow {counted(count, 'eviction')}")
            commands += (patch(budget.namespace, "pdb", budget.name, each) for each in spec)
    levers = ["relax the budget"] * bool(budgets)
    for old, new in raised(books, pod, plans):
        books = books.with_quota(new)
        advice.append(raise_words(old, new, vendor))
        levers.append(RAISE_THE_QUOTA)
    for made in rationing.raises(books, pod, plans, promising):
        books = made.books
        advice.append(made.advice)
        commands += made.commands
        levers.append(f"raise the {made.what}")
    return _Eased(books, advice, commands, budgets, list(dict.fromkeys(levers)))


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
