"""The answer for someone who sees one namespace: its quotas and pods, but not the cards' use."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from hami_operator.console.forms import Form
from hami_operator.console.obstacles import Obstacles, with_smaller
from hami_operator.console.rehearsal import party, without
from hami_operator.console.remedies import Remedy, holding, quota_figures, raise_words
from hami_operator.console.spots import Holder, holders
from hami_operator.console.surveys import recorded_reason
from hami_operator.console.why.causes import with_cause
from hami_operator.console.why.explanations import Explanation
from hami_operator.console.why.rollouts import Kin, unstick
from hami_operator.formats.quantities import BYTES_FROM
from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Amount
from hami_operator.model.refusals import BUSY, Reason, Refusal
from hami_operator.model.requests import Ask, Request, Selector
from hami_operator.placement.quota import all_cards, allowance, least_amount, spent

_NO_ROOM = re.compile(rf"{'|'.join((*BUSY, Reason.TAKEN))}|Insufficient|anti-affinity|free ports")
_HUGE = Card("", 0, "", BYTES_FROM - 1)


class _Bill:
    """What the pod, with the rest of its group, would be charged."""

    def __init__(self, books: Snapshot, pod: Pod, said: str) -> None:
        self._pod, (pods, needed) = pod, party(books, pod)
        self._others = pods[1:needed]
        self.cards = list(all_cards(books))
        self.is_known = bool(self.cards) or all(ask.memory for ask in pod.request.asks)
        # A part of a card has no size without the nodes. The operator says if it is too large.
        if not self.cards and "GPU memory in ResourceQuota" in said:
            self.cards = [_HUGE]

    def amount(self, pod: Pod) -> Amount:
        total = Amount()
        for each in (pod, *self._others):
            request = pod.request if each.request == self._pod.request else each.request
            if self.cards == [_HUGE]:
                request = request._replace(selector=Selector())
            total = total.plus(least_amount(request, self.cards))
        return total

    def refusal(self, books: Snapshot, pod: Pod) -> Refusal | None:
        return allowance(books, pod).refuses(self.amount(pod))


def explain(known: Explanation, pod: Pod, books: Snapshot, form: Form, kin: Kin) -> Explanation:
    said = known.scheduler_message
    recorded, bill = recorded_reason(said), _Bill(books, pod, said)
    over = bill.refusal(books, pod) if recorded is Reason.QUOTA else None
    if over:
        known = replace(known, obstacles=_over_quota(pod, books, bill, form, kin), quota_only=True)

    def fits_without(gone: Collection[str]) -> bool:
        """An old pod that asks for no less leaves both its room and its part of the quota."""
        freed = [books.charges[uid].pod.request for uid in gone if uid in books.charges]
        if (over or _NO_ROOM.search(said)) and not kin.has_moved and _covers(freed, pod.request):
            return True
        return bool(over) and not bill.refusal(without(books, gone), pod)

    stuck = unstick(kin, books, fits_without)
    if stuck and not over and (cause := re.search(rf"{recorded}: ([^;]*)", said)):
        known = replace(known, message=f"{cause[1]}{stuck.words}")
    return with_cause(known, over, stuck)


def _covers(freed: Sequence[Request], new: Request) -> bool:
    return any(
        (old.selector, old.policy, old.others) == (new.selector, new.policy, new.others)
        and old.cpu >= new.cpu
        and old.ram >= new.ram
        and len(old.asks) == len(new.asks)
        and all(map(_is_no_smaller, old.asks, new.asks))
        for old in freed
    )


def _is_no_smaller(old: Ask, new: Ask) -> bool:
    has_memory = old.memory >= new.memory > 0 if old.memory else old.percent >= new.percent
    return has_memory and old.cards >= new.cards and old.cores >= new.cores


def _over_quota(pod: Pod, books: Snapshot, bill: _Bill, form: Form, kin: Kin) -> Obstacles:
    quotas = (q for _, q in sorted(books.quotas[pod.namespace].items()) if q.covers(pod.traits))
    raised = ((each, holding(each, spent(books, each), bill.amount(pod))) for each in quotas)
    advice = " and ".join(raise_words(old, new) for old, new in raised if old != new)
    if not bill.is_known and bill.cards:
        advice = "raise the quota by the GPU memory that the pod's part of a card comes to"
    others = _in_the_way(pod, books, bill, kin.uids)
    own = [] if others else _in_the_way(pod, books, bill, ())
    found = Obstacles(
        quotas=list(quota_figures(books, pod)),
        in_the_way=others or own,
        only_its_own=bool(own),
        remedies=[Remedy(advice)],
    )
    largest = max((card.memory for card in bill.cards), default=_HUGE.memory)
    return with_smaller(found, pod, form, largest, lambda each: not bill.refusal(books, each))


def _in_the_way(pod: Pod, books: Snapshot, bill: _Bill, spared: Collection[str]) -> list[Holder]:
    """Pods whose end would leave enough of the quota, none of them needlessly."""
    charges = [c for uid, c in books.charges.items() if uid not in spared and any(c.amount)]
    charges.sort(key=lambda each: (-each.pod.priority, each.amount, each.pod.name))
    left, needed = without(books, (each.pod.uid for each in charges)), []
    if bill.refusal(left, pod):
        # If the size is unknown, so is how many must end. Admission saw that all would do.
        return [] if bill.is_known or spared else holders(charges)
    for each in charges:
        if bill.refusal(back := left.with_charge(each), pod):
            needed.append(each)
        else:
            left = back
    return holders(needed)
