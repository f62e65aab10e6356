"""Each vendor's rules, written again without any of the product's placement code."""

from itertools import combinations, product

from hami_operator.model.allocations import Grant, Share
from hami_operator.model.marks import numbers
from hami_operator.model.requests import Role

ONE_CARD_A_POD = ("Mthreads", "Enflame")


def options(card, ask):
    if card.vendor != ask.vendor or not card.healthy:
        return []
    memory = ask.memory or card.memory * ask.percent // 100
    if not card.sizes:
        return [Share(card.uuid, memory, ask.cores, ask.badge)]
    if ask.slices:
        sizes = [size for size in card.sizes if size.slices == ask.slices]
    elif not ask.memory and ask.percent == 100:
        sizes = [size for size in card.sizes if size.cores == 100]
    else:
        sizes = [size for size in card.sizes if size.memory >= memory and size.cores >= ask.cores]
    least = min(sizes, key=lambda size: (size.memory, size.cores), default=None)
    return [Share(card.uuid, least.memory, least.cores, at) for at in least.places] if least else []


def is_wired(cards):
    at, wiring = sorted(card.index for card in cards), cards[0].wiring
    is_run = at == list(range(at[0], at[0] + len(at)))
    opposite = sorted(index ^ 4 for index in at) == at
    return (
        len(at) == 1
        or {
            "": True,
            "modules": sorted(index ^ 1 for index in at) == at,
            "runs": is_run,
            "blocks": is_run and len(at) in (4, 8, 16) and at[0] % len(at) == 0,
            "wings": len(at) in (2, 4, 8) and (opposite or at[0] // 4 == at[-1] // 4),
        }[wiring]
    )


def units(share):
    return {number for number in numbers(share.marks) if number < 32}


def allocations(node, request):
    """All that the cards' shapes allow, however full they are."""

    def grants(ask):
        offered = [(card, share) for card in node.cards for share in options(card, ask)]
        for chosen in combinations(offered, ask.cards):
            cards, shares = zip(*chosen, strict=True)
            if len({bool(units(share)) for share in shares}) == 1 and is_wired(cards):
                yield Grant(ask.container, shares)

    return product(*map(grants, request.asks))


def _run_together(one, other):
    """`one` comes first in the pod."""
    return one.role is not Role.INIT


def _own_containers_agree(pod):
    for (one, its), (other, theirs) in combinations(pod.allocation, 2):
        cards = [{share.card for share in each} for each in (its, theirs)]
        if pod.vendor in ONE_CARD_A_POD and cards[0] != cards[1]:
            return False
        for a, b in product(its, theirs):
            if a.card == b.card and pod.vendor.startswith("Ascend") and a != b:
                return False
            if a.card == b.card and units(a) & units(b) and (a != b or _run_together(one, other)):
                return False
    return True


def _peak(pod, card):
    """The pod's shares of the card at each moment that may be its fullest."""
    here = [
        (each, share) for each, shares in pod.allocation for share in shares if share.card == card
    ]
    if any(units(share) for _, share in here):
        return [list({share for _, share in here})]
    return [
        [
            share
            for other, share in here
            if other == now or (other.position < now.position and _run_together(other, now))
        ]
        for now in {each for each, _ in here}
    ]


def _may_join(pod, other):
    mine, theirs = (each.labels.get("class", "") for each in (pod, other))
    if bool(mine) != bool(theirs) or (mine, theirs) == ("offline", "online"):
        return False
    return mine == "online" or pod.labels.get("policy") == other.labels.get("policy")


def may_start(node, running, pod):
    """Whether the placed pod breaks no rule beside those that run on its node."""
    rides = pod.labels.get("class") == "online"
    for card in (card for card in node.cards if _peak(pod, card.uuid)):
        tenants = [(each, peaks) for each in running if (peaks := _peak(each, card.uuid))]
        theirs = [share for _, peaks in tenants for each in peaks for share in each]
        taken = [
            sum(max(sum(map(side, each)) for each in peaks) for _, peaks in tenants)
            for side in (lambda s: s.memory, lambda s: s.cores, lambda _: 1)
        ]
        for own in _peak(pod, card.uuid):
            memory, cores = (
                taken[0] + sum(s.memory for s in own),
                taken[1] + sum(s.cores for s in own),
            )
            slots, both = taken[2] + len(own), [*theirs, *own]
            filled = [unit for share in own for unit in units(share)]
            if (
                memory > card.memory
                or cores > card.cores
                or slots > card.slots
                or len(set(filled)) < len(filled)
                or any(units(share) & set(filled) for share in theirs)
                or (slots > 1 and not rides and any(share.cores >= 100 for share in both))
                or (taken[1] >= card.cores and not rides)
                or (card.vendor == "XPU" and len({share.memory for share in both}) > 1)
                or not all(_may_join(pod, other) for other, _ in tenants)
            ):
                return False
    distinct = all(
        len({(share.card, share.marks) for share in shares}) == len(shares)
        for _, shares in pod.allocation
    )
    return distinct and _own_containers_agree(pod)
