"""What fits where, by brute force. It shares no logic with the scheduler.

A cluster here is a dictionary of nodes, a list of bound pods and a list of quotas. A quota can
also be a function, which says whether a placed pod may join the bound ones.
"""

from dataclasses import replace
from itertools import combinations, permutations

from tests.vendors import rules


def meets(terms, labels):
    return all((labels.get(term.key) in term.values) == (term.operator == "In") for term in terms)


def is_peer(peers, pod):
    return pod.namespace in peers.namespaces and meets(peers.selector, pod.labels)


def is_static_host(node, pod):
    tolerated = {each.key for each in pod.hosts.tolerations}
    return any(meets(terms, node.labels) for terms in pod.hosts.alternatives) and all(
        taint.key in tolerated for taint in node.taints
    )


def is_host(nodes, bound, pod, name):
    """kube-scheduler's filters."""
    node, here = nodes[name], [pod, *(each for each in bound if each.node == name)]

    def beside(key):
        return [each for each in bound if nodes[each.node].labels[key] == node.labels[key]]

    def spread_holds(spread):
        key = spread.peers.key
        eligible = [n for n in nodes.values() if meets(pod.hosts.alternatives[0], n.labels)]
        counts = {each.labels[key]: 0 for each in eligible}
        for each in bound:
            if nodes[each.node] in eligible and not each.terminating:
                counts[nodes[each.node].labels[key]] += is_peer(spread.peers, each)
        skew = counts[node.labels[key]] + is_peer(spread.peers, pod) - min(counts.values())
        return skew <= spread.skew

    near = pod.hosts.near
    anchors = [each for each in bound if near and all(is_peer(peers, each) for peers in near)]
    ports = [port for each in here for port in each.hosts.ports]
    return (
        is_static_host(node, pod)
        and len(here) <= node.pods
        and (not pod.request.cpu or sum(each.request.cpu for each in here) <= node.cpu)
        and all(
            sum(dict(each.request.others).get(resource, 0) for each in here)
            <= node.others.get(resource, 0)
            for resource, _ in pod.request.others
        )
        and all(ports.count(port) == 1 for port in pod.hosts.ports)
        and not any(is_peer(p, each) for p in pod.hosts.apart for each in beside(p.key))
        and not any(
            is_peer(p, pod) and each in beside(p.key) for each in bound for p in each.hosts.apart
        )
        and (
            all(any(each in anchors for each in beside(peers.key)) for peers in near)
            or (not anchors and all(is_peer(peers, pod) for peers in near))
        )
        and all(map(spread_holds, pod.hosts.spreads))
    )


def shares(pods):
    return [share for pod in pods for grant in pod.allocation for share in grant.shares]


def overdrawn_cards(nodes, bound):
    for card in (card for node in nodes.values() for card in node.cards):
        here = [share for share in shares(bound) if share.card == card.uuid]
        alone = any(share.cores == 100 for share in here) and card.vendor != "Metax-SGPU"
        if (
            sum(share.memory for share in here) > card.memory
            or sum(share.cores for share in here) > card.cores
            or len(here) > (1 if alone else card.slots)
        ):
            yield card.uuid


def is_within_quota(quotas, bound, pod):
    if not all(quota(bound, pod) for quota in quotas if callable(quota)):
        return False
    payer = pod.namespace, pod.vendor
    own = [each for each in (*bound, pod) if (each.namespace, each.vendor) == payer]
    memory = sum(share.memory for share in shares(own))
    cards = sum(each.request.devices for each in own)
    return not pod.allocation or all(
        limit is None or used <= limit
        for quota in quotas
        if not callable(quota) and (quota.namespace, quota.vendor) == payer
        for used, limit in ((memory, quota.memory), (cards, quota.cards))
    )


def placements(nodes, bound, quotas, pod):
    """The pod, bound in every way that it can be. It has one container at most."""
    for name, node in nodes.items():
        if not is_host(nodes, bound, pod, name):
            continue
        if not pod.request.asks:
            yield replace(pod, node=name)
            continue
        here = [each for each in bound if each.node == name]
        for allocation in rules.allocations(node, pod.request):
            placed = replace(pod, node=name, allocation=allocation)
            if rules.may_start(node, here, placed) and is_within_quota(quotas, bound, placed):
                yield placed


def can_run(nodes, bound, quotas, pods, needed):
    """Whether that many of the pods can be placed, one after the other."""

    def extend(placed, rest):
        return not rest or any(
            extend([*placed, each], rest[1:]) for each in placements(nodes, placed, quotas, rest[0])
        )

    ordered = any(pod.hosts.near or pod.hosts.spreads for pod in pods)
    orders = (permutations if ordered else combinations)(pods, needed)
    distinct = {tuple((p.request, p.hosts, p.labels) for p in order): order for order in orders}
    return any(extend(list(bound), order) for order in distinct.values())
