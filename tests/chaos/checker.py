"""Judges the operator by what the API server stored. It shares no code with the operator."""

from collections import Counter
from typing import NamedTuple

from tests.chaos.evictions import Evictions
from tests.chaos.moves import Moves
from tests.chaos.objects import Finding
from tests.chaos.reclaims import Reclaims, plain_loans
from tests.chaos.room import Cluster, footprint, mixes_templates, units, within
from tests.chaos.vendors import CAMBRICON

_NO_RACE = ("do not match slot", "has no place", "belongs to no container", "denied request")
"""A plugin also fails pods when the API server is away, or another pod is deleted just then."""


class Review(NamedTuple):
    findings: list
    excused: Counter
    """Evictions that were in vain because the cluster changed, by what changed."""


def check_rest(cluster, charged, window=0):
    """What must hold once nothing moves. `charged` is the operator's own figure for each card.

    Pods may be outside only while `window` or more are inside, and with 0 none may.
    """
    used = cluster.room().used
    for card in (card for node in cluster.nodes.values() for card in node.cards):
        if (theirs := charged.get(card)) != used[card]:
            kind = "leak" if theirs and not within(theirs, used[card]) else "undercount"
            yield Finding(kind, f"card {card} is charged {theirs} and its pods use {used[card]}")
    for pod in cluster.waiting:
        company, needed = cluster.company(pod)
        if pod == company[0] and cluster.fits(pod):
            if pod.minimum > 1 and needed < pod.minimum:
                yield Finding("partial group", f"{pod.group} is partly bound and the rest fits")
            else:
                yield Finding("idle room", f"{pod.key} waits and fits")
        elif loans := plain_loans(cluster, pod):
            yield Finding("unmet guarantee", f"{pod.key} could reclaim {[v.key for v in loans]}")
    for move in cluster.vacancies.moves:
        if not move.heir:
            yield Finding("move in vain", f"{move.stand_in.key} has no replacement")
    outside = [pod.key for pod in cluster.waiting if pod.outside]
    if outside and not 0 < window <= len(cluster.waiting) - len(outside):
        yield Finding("stranded", f"{outside} are behind the gate, and the window has space")


def review(changes, disturbances=(), calms=()):
    """What must hold at every revision.

    Disturbances are the (start, end) of each fault. Calms are the times at which a rest ended with
    the operator's books right and nothing under way.
    """
    cluster, findings = Cluster(), []
    reclaims = Reclaims(cluster)
    evictions = Evictions(changes, cluster, reclaims, disturbances, calms)
    moves = Moves(cluster, calms, evictions.excused)
    for change in changes:
        found = [*evictions.before(change), *moves.before(change)]
        new, old = change.value, cluster.apply(change)
        if new and change.kind == "pods":
            found += _check_pod(cluster, old, new)
        found += reclaims.after(change, old)
        found += evictions.after(change, old)
        found += moves.after(change, old)
        findings += (Finding(kind, f"at revision {change.revision}, {why}") for kind, why in found)
    last = (*evictions.close(), *moves.close())
    findings += (Finding(kind, f"at the end, {why}") for kind, why in last)
    return Review(findings, evictions.excused)


def _check_pod(cluster, old, new):
    if old and old.node:
        if old.shares != new.shares:
            yield "wrong allocation", f"{new.key} went from {old.shares} to {new.shares}"
        if new.received != old.received:
            slots = zip(new.needs, new.shares, strict=True)
            own = tuple((need.name, m, card) for need, slot in slots for card, m, *_ in slot)
            if new.received != own:
                yield "wrong allocation", f"{new.key} has {own} and received {new.received}"
        if new.rejection != old.rejection and any(each in new.rejection for each in _NO_RACE):
            yield "wrong hand-over", f"{new.key} was rejected: {new.rejection}"
    elif new.node:
        yield from _check_binding(cluster, new)


def _check_binding(cluster, pod):
    """It may land just after its card or its node was removed."""
    capacities, node = cluster.queues_in_force.cards, cluster.ever.get(pod.node)
    if any(need.cards for need in pod.needs) and not _is_as_asked(pod, node):
        yield "wrong allocation", f"{pod.key} asked for {pod.needs} and has {pod.shares}"
    room, cards = cluster.room(), footprint(pod.needs, pod.shares)
    for card in cards:
        if not within(room.used[card], capacities.get(card, (0, 0, 0))):
            yield "overcommit", f"{pod.key} brought card {card} to {room.used[card]}"
    if shared := [unit for unit in units(pod) if room.units[unit] > 1]:
        yield "overlap", f"{pod.key} has the memory units {shared}, and they are taken"
    if cards and not room.within_quota(pod):
        spent = room.spent[pod.namespace, pod.vendor]
        yield "over quota", f"{pod.key} brought its namespace to {spent}"
    if pod.vendor == CAMBRICON:
        unserved = [each.key for each in cluster.bound if each.node == pod.node and each.unserved]
        if unserved != [pod.key]:
            yield "wrong hand-over", f"the plugin would find {unserved}, and not just {pod.key}"


def _is_as_asked(pod, node):
    if not node or node.vendor != pod.vendor or len(pod.needs) != len(pod.shares):
        return False
    return not mixes_templates(pod) and all(
        len(set(slot)) == len(slot) == need.cards
        and all(share in node.offers(need, share[0]) for share in slot)
        for need, slot in zip(pod.needs, pod.shares, strict=True)
    )
