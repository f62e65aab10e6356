"""Whether the pods of some nodes would fit on the others, as after a drain."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from hami_operator.console.controllers import controller
from hami_operator.console.fit.answers import Evacuee, Vacated
from hami_operator.console.rehearsal import without
from hami_operator.console.spots import holders, spot
from hami_operator.console.text import counted
from hami_operator.console.volumes import Volumes, confined
from hami_operator.console.why import describe
from hami_operator.formats import Json
from hami_operator.formats.hosts import read_demands
from hami_operator.formats.refusals import cause
from hami_operator.formats.selectors import read_taints
from hami_operator.model.books import Snapshot
from hami_operator.model.nodes import Node
from hami_operator.model.pods import Pod
from hami_operator.scheduling.budgets import charged_budgets
from hami_operator.scheduling.fitting import Batch, Fitting, Outcome, carried_out, prepared
from hami_operator.scheduling.plans import Plan
from hami_operator.scheduling.slices import finish
from hami_operator.vendors import Vendors

_OF_THE_NODE = ("DaemonSet", "Node")
"""Their pods go with it. The second are static pods."""
_CORDON = read_taints({"unschedulable": True})


class Leaver(NamedTuple):
    pod: Pod
    """As it runs."""
    successor: Pod
    maker: str
    """The kind of its controller, if it has one."""


def leavers(books: Snapshot, bodies: Sequence[Json], volumes: Volumes) -> Iterator[Leaver]:
    for body in bodies:
        pod, maker = books.pods.get(body["metadata"]["uid"]), controller(body)["kind"]
        if pod and not pod.terminating and maker not in _OF_THE_NODE:
            hosts = read_demands(body["metadata"], body["spec"])
            # Whichever scheduler places it, it needs the same room.
            new = replace(pod, node="", allocation=(), problem="", hosts=hosts, ours=True)
            yield Leaver(pod, confined(new, volumes.lasting(body)), maker)


def _drained(books: Snapshot, nodes: Collection[str]) -> Snapshot:
    """The nodes stay, and take no pod: a spread constraint still counts their domains."""
    for name in nodes:
        for seat in (books.kept.get(name) or {}).values():
            if kept := books.seats.get(seat.pod.uid):
                books = books.without_reservation(kept.party)
        node = books.book(name).node
        shut = Node(name, gpuless=True, labels=node.labels, taints=(*node.taints, *_CORDON), pods=0)
        books = without(books, books.book(name).charges).with_node(shut)
    return books


def vacate(
    books: Snapshot, nodes: Sequence[str], going: Sequence[Leaver], vendors: Vendors
) -> tuple[Vacated, Snapshot]:
    """Also returns the books without the nodes, and with the pods in their new places."""
    going = sorted(going, key=lambda each: _order(books, each.successor))
    rest = _drained(books, nodes)
    batches = [Batch(each.successor, 1) for each in going]
    outcomes = finish(Fitting(rest, finish(prepared(rest))).placed(batches))
    for (_, new, _), outcome in zip(going, outcomes, strict=True):
        # The UIDs that a fitting makes up would meet those of the next.
        seats = tuple(seat._replace(pod=new) for seat in outcome.seats)
        rest = finish(carried_out(rest, Plan(seats, tuple(outcome.leavers))))
    for name in nodes:
        rest = rest.without_node(name)
    pods = [_evacuee(books, *each, vendors) for each in zip(going, outcomes, strict=True)]
    pods.sort(key=lambda each: (bool(each.spot), each.namespace, each.name))
    evicts = holders((each for outcome in outcomes for each in outcome.leavers), vendors, books)
    fits = all(each.fits for each in outcomes)
    budgets = list(_budgets(books, [each.pod for each in going]))
    return Vacated(list(nodes), fits, pods, evicts, budgets), rest


def _order(books: Snapshot, pod: Pod) -> tuple[object, ...]:
    """The largest first, but a pod with affinity after those that it may seek."""
    charge, request = books.charges[pod.uid], pod.request
    return bool(pod.hosts.near), -request.devices, -charge.amount.memory, -request.cpu, pod.key


def _evacuee(books: Snapshot, leaver: Leaver, outcome: Outcome, vendors: Vendors) -> Evacuee:
    (pod, _, maker), vendor = leaver, vendors[leaver.pod.vendor]
    known = Evacuee(pod.namespace, pod.name, pod.node, describe(pod, vendors), maker, pod.remade)
    if outcome.refusal:
        return replace(known, reason=outcome.refusal.reason, message=cause(outcome.refusal, vendor))
    (seat,) = outcome.seats
    return replace(known, spot=spot(books, seat.node, seat.allocation, vendor))


def _budgets(books: Snapshot, pods: Sequence[Pod]) -> Iterator[str]:
    charged = [(pod, charged_budgets(books, pod)) for pod in pods]
    for pod, budgets in charged:
        if len(budgets) > 1:
            yield f"pod {pod.key} has several, and so cannot be evicted"
    counts = Counter(budgets[0] for _, budgets in charged if len(budgets) == 1)
    for budget, count in sorted(counts.items()):
        if count > budget.allowed:
            allowed = f"{budget.allowed} at a time" if budget.allowed else "no eviction"
            name = f"{budget.namespace}/{budget.name}"
            yield f"{name} covers {counted(count, 'pod')} here, and allows {allowed}"
