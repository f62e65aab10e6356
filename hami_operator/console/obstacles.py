"""What stands between a refused pod and a card, and the least change that would get it one."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import reduce

from immutables import Map

from hami_operator.console.forms import Form, Rewrite
from hami_operator.console.profiles import makeable
from hami_operator.console.quotas import quota_figures
from hami_operator.console.rationing import no_reclaim, queue_figures
from hami_operator.console.rehearsal import party, rehearse
from hami_operator.console.remedies import Remedy, easing
from hami_operator.console.resizing import Resizing
from hami_operator.console.shrinking import Smaller, shrunk, smaller
from hami_operator.console.spots import Holder, holders, spot
from hami_operator.console.states import card_state, has_gpus
from hami_operator.console.text import natural, size
from hami_operator.formats.refusals import cause
from hami_operator.model.books import FOR_GOOD, Snapshot
from hami_operator.model.cards import Card, Usage
from hami_operator.model.charges import Charge
from hami_operator.model.nodebooks import NodeBook
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Amount
from hami_operator.model.refusals import Reason
from hami_operator.model.requests import Selector
from hami_operator.model.reservations import Drain, Ground
from hami_operator.model.selectors import Requirement, selects
from hami_operator.placement import neighbours
from hami_operator.placement.hosts import admits, is_selected, untolerated
from hami_operator.placement.neighbours import HostTest
from hami_operator.placement.quota import all_cards, allowance, least_amount
from hami_operator.scheduling.fitting import ABOVE_ALL
from hami_operator.scheduling.foresight import host_model
from hami_operator.scheduling.grouping import GroupSearch
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.plans import Plan
from hami_operator.scheduling.slices import finish
from hami_operator.vendors import Vendor, Vendors

MOST_MEMBERS = 64
"""For a larger group no smaller request is sought, as each try is a search of its own."""
NO_NODE_AT_FAULT = (Reason.BAD_REQUEST, Reason.GROUP_INCOMPLETE, Reason.GROUP_DISAGREES)


@dataclass(frozen=True)
class Exclusion:
    cause: str
    places: list[str]


@dataclass(frozen=True)
class Obstacles:
    nodes: list[Exclusion] = field(default_factory=list)
    cards: list[Exclusion] = field(default_factory=list)
    """Those that the pod's selectors rule out, or that are out of service."""
    quotas: list[str] = field(default_factory=list)
    queues: list[str] = field(default_factory=list)
    """The standing of its GpuQueue, and of those above."""
    no_reclaim: str = ""
    """Why it takes no cards back for its queue."""
    kept_for: list[Holder] = field(default_factory=list)
    """It would fit but for the room that is kept for these pods, which have waited long."""
    in_the_way: list[Holder] = field(default_factory=list)
    """The pod would fit once these have ended."""
    only_its_own: bool = False
    """Those are of its own workload, and will not end by themselves."""
    smaller: list[Smaller] = field(default_factory=list)
    """Requests that fit now."""
    rewrites: list[Rewrite] = field(default_factory=list)
    """How to write each of those."""
    budgets: list[str] = field(default_factory=list)
    """The disruption budgets that keep it from preempting."""
    remedies: list[Remedy] = field(default_factory=list)
    untried: bool = False
    """A budget, quota or queue is all that stops it, but too many pods go first for a figure."""
    levers: list[str] = field(default_factory=list)
    """What would help, in a few words each."""


def obstacles(
    books: Snapshot,
    pod: Pod,
    planner: Planner,
    vendors: Vendors,
    form: Form | None = None,
    kin: Collection[str] = (),
) -> Obstacles:
    """Without a form, no smaller request is sought.

    `kin` has the UIDs of its workload's pods, if that runs until it is stopped.
    """
    seen, vendor = finish(planner.views.now(books, pod)), vendors[pod.vendor]
    model = host_model(seen, pod, planner)
    relevant = sorted(
        (
            book
            for book in seen.nodes.values()
            if not pod.request.asks
            or (pod.vendor in book.node.vendors and (has_gpus(book) or book.node.foreign))
        ),
        key=lambda book: natural(book.node.name),
    )
    refusals = planner.refusals(books, pod, [book.node.name for book in relevant])
    nodes: dict[str, list[str]] = {}
    cards: dict[str, list[str]] = {}
    for book in relevant:
        name = book.node.name
        refusal = refusals.get(name)
        if words := _host_cause(book, pod, model) or (refusal and cause(refusal, vendor)):
            nodes.setdefault(words, []).append(name)
        is_open = pod.request.asks and admits(book.node, pod)
        for card, used in zip(book.node.cards, book.used, strict=True) if is_open else ():
            if card.vendor != pod.vendor:
                continue
            words = _card_cause(card, pod.request.selector, vendor)
            if words := words or (refusal and vendor.memory and _profile_cause(card, used, pod)):
                cards.setdefault(words, []).append(f"{name} card {card.index}")
    limited = any(refusal.reason is Reason.QUOTA for refusal in refusals.values())
    limited = limited or _is_group_over_quota(seen, pod)
    budgets, remedies, untried, levers = easing(books, pod, planner, vendor)
    guarded = _guarded(books, pod, planner) if budgets else []
    others = guarded or _in_the_way(books, pod, planner, kin)
    own = _in_the_way(books, pod, planner) if kin and not others else []
    kept_for = _kept_for(books, pod, planner)
    # Cards that are taken back would not cure a limit.
    is_over = allowance(seen, pod).rules_out(pod.request, seen.tree.cards)
    explained = budgets or kept_for or is_over or pod.meek
    found = Obstacles(
        _ranked(nodes),
        _ranked(cards),
        list(quota_figures(seen, pod, vendor)) if limited else [],
        list(queue_figures(books, pod)),
        "" if explained else no_reclaim(books, pod, others or own),
        holders(kept_for, vendors),
        holders(others or own, vendors, books),
        only_its_own=bool(own),
        budgets=budgets,
        remedies=remedies,
        untried=untried,
        levers=levers,
    )
    if not form:
        return found
    offered = list(filter(model.passes, seen.nodes))
    within = [card for name in offered for card in seen.nodes[name].node.cards]

    def profiles(changed: Pod) -> list[str]:
        best = finish(planner.chooser.best(seen, changed, offered))
        shares = spot(seen, best.node, best.allocation, vendor).cards if best else []
        return [share.profile for share in shares if share.profile]

    fits = _fitting(books, seen, pod, planner, offered)
    return with_smaller(found, pod, form, within, fits, profiles)


def _ranked(places: dict[str, list[str]]) -> list[Exclusion]:
    return sorted(map(Exclusion, places, places.values()), key=lambda each: -len(each.places))


def _host_cause(book: NodeBook, pod: Pod, model: HostTest) -> str:
    node, request = book.node, pod.request
    if not is_selected(node, pod.hosts):
        alternatives = pod.hosts.alternatives
        unmet = (next(r for r in each if not selects([r], node.labels)) for each in alternatives)
        wanted = " or ".join(dict.fromkeys(map(_requirement, unmet)))
        who = "the pod and its volumes select" if pod.hosts.unmodelled else "the pod selects"
        return f"{who} nodes with {wanted}" if wanted else f"{who} no node"
    if taints := untolerated(node.taints, pod.hosts):
        return f"the pod does not tolerate the taint {taints[0].key}"
    if not (lack := next(model.shortfalls(book), None)):
        return ""
    return {
        "cpu": f"less than {request.cpu / 1000:g} CPU is free",
        "memory": f"less than {size(math.ceil(request.ram))} of RAM is free",
        "pods": "the node takes no more pods",
        "ports": "a host port of the pod is in use",
        neighbours.ANTI_AFFINITY: "anti-affinity between it and a pod there keeps it out",
        neighbours.AFFINITY: "the pods that it must be near are elsewhere",
        neighbours.SPREADING: "its topology spread constraint keeps it out",
    }.get(lack.what, f"too little {lack.what} is free")


def _requirement(wanted: Requirement) -> str:
    if wanted.operator == "In" and len(wanted.values) == 1:
        return f"{wanted.key}={wanted.values[0]}"
    return f"{wanted.key} {wanted.operator} {','.join(wanted.values)}".strip()


def _card_cause(card: Card, selector: Selector, vendor: Vendor) -> str:
    if not selector.accepts_model(card.model):
        banned = Selector(selector.models).accepts_model(card.model)
        return f"{vendor.ban_models if banned else vendor.use_models} rules out {card.model}"
    if not selector.accepts_mode(card.mode):
        return f"{vendor.use_modes or ' or '.join(vendor.options)} rules out mode {card.mode}"
    if not selector.accepts_uuid(card.uuid):
        banned = card.uuid in selector.banned_uuids
        return f"ruled out by {vendor.ban_uuids if banned else vendor.use_uuids}"
    return "" if card.usable else card_state(card)


def _profile_cause(card: Card, used: Usage, pod: Pod) -> str:
    if not card.sizes:
        return ""
    sizes, free = [ask.size_on(card) for ask in pod.request.asks], makeable(card, used)
    if not all(sizes):
        return f"no profile covers it; they are {', '.join(size.name for size in card.sizes)}"
    if not (lacking := [size.name for size in sizes if size and size not in free]):
        return ""
    others = f"; there is for {', '.join(size.name for size in free)}" * bool(free)
    return f"no room for a {lacking[0]} instance{others}"


def _is_group_over_quota(books: Snapshot, pod: Pod) -> bool:
    pods, needed = party(books, pod)
    sizes = {card.kind: card for card in all_cards(books)} if needed > 1 else {}
    amounts = (least_amount(each.request, sizes.values()) for each in pods[:needed])
    return needed > 1 and bool(allowance(books, pod).refuses(reduce(Amount.plus, amounts)))


def _in_the_way(
    books: Snapshot, pod: Pod, planner: Planner, spared: Collection[str] = ()
) -> list[Charge]:
    """Whom it would evict if it outranked everyone, nothing protected them, and none were overdue.

    No priority reaches into other queues, and an end gives it no room that a drain keeps. There,
    they are the pods that a drain of its own would wait for.
    """
    pods, needed = party(books, pod)
    ground = Ground(stayers=frozenset(spared))
    books = books.with_departures((books.charges[uid] for uid in books.terminating), FOR_GOOD)
    if not books.tree.queues and books.without_drains() is books:
        pods = [replace(each, priority=ABOVE_ALL, may_preempt=True, meek=False) for each in pods]
        shielded = books.shielded.update(dict.fromkeys(spared, math.inf))
        books, ground = books._replace(budgets=Map(), groups=Map(), shielded=shielded), Ground()
    if needed > 1:
        plan = finish(GroupSearch(planner, books, pods, needed).with_victims(ground))
    else:
        alone = replace(pods[0], group=None)
        plan = finish(planner.victims(books, alone, books.nodes, grounds=[ground])).plan
    return [*plan.victims, *plan.awaited] if plan else []


def _guarded(books: Snapshot, pod: Pod, planner: Planner) -> list[Charge]:
    """Whom it would evict but for their budgets."""
    plans = rehearse(books._replace(budgets=Map()), pod, (), planner)
    return [each for plan in plans for each in (*plan.victims, *plan.awaited)]


def _kept_for(books: Snapshot, pod: Pod, planner: Planner) -> list[Charge]:
    """The seats of the drains that keep it out."""
    if (bare := books.without_drains()) is books or not (plans := rehearse(bare, pod, (), planner)):
        return []
    drains = (each for each in books.reservations.values() if isinstance(each, Drain))
    seats = [seat for drain in drains for seat in books.seats_of(drain)]
    nodes, root = {seat.node for seat in plans[0].seats}, books.tree.path(pod.namespace)[:1]
    # A seat elsewhere takes its part of a quota or a limit.
    return [seat for seat in seats if seat.node in nodes] or [
        seat
        for seat in seats
        if seat.pod.namespace == pod.namespace
        or (root and books.tree.path(seat.pod.namespace)[:1] == root)
    ]


def _fitting(
    books: Snapshot, seen: Snapshot, pod: Pod, planner: Planner, offered: list[str]
) -> Callable[[Pod], bool]:
    """A test of the pod with another request. Its group's members that ask alike change too."""
    pods, needed = party(books, pod)

    def alone(changed: Pod) -> bool:
        return bool(finish(planner.chooser.best(seen, changed, offered)))

    def together(changed: Pod) -> bool:
        members = [
            replace(each, request=changed.request) if each.request == pod.request else each
            for each in pods
        ]
        search = GroupSearch(planner, books, members, needed)
        return needed <= MOST_MEMBERS and isinstance(finish(search.in_free_room()), Plan)

    return together if needed > 1 else alone


def with_smaller(
    found: Obstacles,
    pod: Pod,
    form: Form,
    cards: Iterable[Card],
    fits: Callable[[Pod], bool],
    profiles: Callable[[Pod], list[str]] = lambda _: [],
) -> Obstacles:
    """`cards` are those that it could reach, and `profiles` names what a changed pod would get."""
    own = [card for card in cards if card.vendor == pod.vendor]
    if pod.vendor:
        is_refused = pod.request.asks and not fits(pod)
        options = dict(Resizing(pod, form, own, fits).options() if is_refused else ())
    else:
        largest, options = max((card.memory for card in own), default=0), {}
        has_profiles = any(card.sizes for card in own)
        for change in smaller(pod, largest, form.step, fits):
            changed = shrunk(pod, change, largest)
            if rewrite := form.rewrite(pod.request.asks, changed.request.asks):
                named = profiles(changed) if has_profiles else []
                options[change] = replace(rewrite, profiles=named)
    return replace(found, smaller=list(options), rewrites=list(options.values()))
