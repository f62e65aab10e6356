"""A quota that stops a pod: what is left of it, who has the rest, and what would be enough."""

from collections.abc import Collection, Iterator, Sequence

from hami_operator.console.rehearsal import without
from hami_operator.console.text import counted, size
from hami_operator.model.books import Snapshot
from hami_operator.model.charges import Charge
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Amount, Quota
from hami_operator.placement.quota import allowance, spent
from hami_operator.scheduling.plans import Plan
from hami_operator.vendors import Vendor


def spenders(
    books: Snapshot, pod: Pod, amount: Amount, spared: Collection[str] = ()
) -> list[Charge] | None:
    """Pods whose end would leave the amount, none of them needlessly. None if no end would."""
    own = (each for each in books.charges.values() if each.pod.namespace == pod.namespace)
    charges = [each for each in own if any(each.amount) and each.pod.uid not in spared]
    charges.sort(key=lambda each: (-each.pod.priority, each.amount, each.pod.name))
    left, needed = without(books, (each.pod.uid for each in charges)), []
    if allowance(left, pod).refuses(amount):
        return None
    for each in charges:
        if allowance(back := left.with_charge(each), pod).refuses(amount):
            needed.append(each)
        else:
            left = back
    return needed


def raised(books: Snapshot, pod: Pod, plans: Sequence[Plan]) -> Iterator[tuple[Quota, Quota]]:
    seats = [seat for plan in plans for seat in plan.seats]
    leavers = [each for plan in plans for each in (*plan.victims, *plan.awaited)]
    for _, quota in sorted((books.quotas.get(pod.namespace) or {}).items()):
        staying = spent(books, quota).plus(_billed(quota, leavers), -1)
        new = holding(quota, staying, _billed(quota, seats))
        if quota.covers(pod.traits) and new != quota:
            yield quota, new


def _billed(quota: Quota, charges: Sequence[Charge]) -> Amount:
    total = Amount()
    for each in charges:
        if each.billed and each.pod.namespace == quota.namespace and quota.covers(each.pod.traits):
            total = total.plus(each.amount)
    return total


def holding(quota: Quota, used: Amount, more: Amount) -> Quota:
    """The quota, raised as far as it has to be."""
    memory, cores, cards = (
        max(limit, old + new) if limit is not None and new else limit
        for limit, old, new in zip(quota.limits, used, more, strict=True)
    )
    return quota._replace(memory=memory, cores=cores, cards=cards)


def raise_words(old: Quota, new: Quota, vendor: Vendor) -> str:
    sides = zip(old.limits, new.limits, _amounts(new, vendor), strict=True)
    amounts = (words for before, after, words in sides if before != after)
    return f"raise ResourceQuota {old.name} to {' and '.join(amounts)}"


def quota_figures(books: Snapshot, pod: Pod, vendor: Vendor) -> Iterator[str]:
    for _, quota in sorted((books.quotas.get(pod.namespace) or {}).items()):
        if quota.covers(pod.traits):
            sides = zip(quota.limits, spent(books, quota), _amounts(quota, vendor), strict=True)
            for side, (limit, used, whole) in enumerate(sides):
                if limit is not None:
                    left = max(0, limit - used)
                    memory = size(left) if vendor.is_default else left // vendor.memory_unit
                    yield f"{quota.name} has {left if side else memory} of {whole} left"


def _amounts(quota: Quota, vendor: Vendor) -> tuple[str, str, str]:
    memory, cores, cards = (limit or 0 for limit in quota.limits)
    if vendor.is_default:
        return f"{size(memory)} of GPU memory", f"{cores} cores", counted(cards, "card")
    units = -(-memory // vendor.memory_unit)
    return f"{units} {vendor.memory}", f"{cores} {vendor.cores}", f"{cards} {vendor.count}"
