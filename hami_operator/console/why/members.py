"""The answer for someone who sees one namespace: its quotas and pods, but not the cards' use."""

import math
import re
from collections.abc import Collection
from dataclasses import replace

from hami_operator.console.forms import Form
from hami_operator.console.obstacles import Obstacles, with_smaller
from hami_operator.console.queues import lineage, standings
from hami_operator.console.quotas import holding, quota_figures, raise_words, spenders
from hami_operator.console.rehearsal import party, without
from hami_operator.console.remedies import RAISE_THE_QUOTA, Remedy
from hami_operator.console.spots import holders, spot
from hami_operator.console.surveys import Survey, recorded_reason
from hami_operator.console.why.causes import with_cause, with_sentence
from hami_operator.console.why.explanations import Explanation
from hami_operator.console.why.rollouts import Kin, Runs, unstick
from hami_operator.console.why.standing import with_standing
from hami_operator.formats.quantities import BYTES_FROM
from hami_operator.formats.refusals import cause
from hami_operator.model.books import Snapshot
from hami_operator.model.cards import Card
from hami_operator.model.charges import Charge
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Amount
from hami_operator.model.refusals import BUSY, Reason, Refusal
from hami_operator.model.requests import Ask, Request, Selector
from hami_operator.model.reservations import Drain
from hami_operator.placement.quota import all_cards, allowance, least_amount, spent
from hami_operator.vendors import Vendor

_NO_ROOM = re.compile(rf"{'|'.join((*BUSY, Reason.TAKEN))}|Insufficient|anti-affinity|free ports")
_HUGE = Card("", 0, "", BYTES_FROM - 1)
_UNSEEN_VICTIMS = (
    "It evicts nobody, either as too few pods are idle or have a lower priority or as a "
    "PodDisruptionBudget protects them; an administrator's kubectl hami why tells which, and how "
    "to relax a budget"
)


class _Bill:
    """What the pod, with the rest of its group, would be charged."""

    def __init__(self, books: Snapshot, pod: Pod, said: str, vendor: Vendor) -> None:
        self._pod, (pods, needed) = pod, party(books, pod)
        self._others = pods[1:needed]
        self.cards = [card for card in all_cards(books) if card.vendor == pod.vendor]

        def blames(amount: str) -> bool:
            return cause(Refusal(Reason.QUOTA, f"{amount} in ResourceQuota"), vendor) in said

        # A part of a card has no size without the nodes, so it is taken to be too large. But a
        # quota's memory is tested before its cores, and so has passed if those are the cause.
        self.is_open = not (
            self.cards
            or all(ask.memory for each in pods[:needed] for ask in each.request.asks)
            or allowance(books, pod).memory == math.inf
            or blames("GPU cores")
        )
        self.may_shrink = not self.is_open or blames("GPU memory")
        """Otherwise all that is left of the quota may be more than a card has."""
        self.cards += [_HUGE._replace(vendor=pod.vendor)] * self.is_open

    def amount(self, pod: Pod) -> Amount:
        total = Amount()
        for each in (pod, *self._others):
            request = pod.request if each.request == self._pod.request else each.request
            if self.is_open:
                request = request._replace(selector=Selector())
            total = total.plus(least_amount(request, self.cards))
        return total

    def refusal(self, books: Snapshot, pod: Pod) -> Refusal | None:
        return allowance(books, pod).refuses(self.amount(pod))


def explain(known: Explanation, pod: Pod, survey: Survey, form: Form, kin: Kin) -> Explanation:
    books, said = survey.books, known.scheduler_message
    vendor = survey.vendors[pod.vendor]
    recorded, bill = recorded_reason(said), _Bill(books, pod, said, vendor)
    over = bill.refusal(books, pod) if recorded is Reason.QUOTA else None
    if over:
        known = replace(known, obstacles=_over_quota(pod, books, bill, form, kin), quota_only=True)

    lacks_room = bool(over or recorded in (Reason.LIMIT, Reason.GUARANTEE) or _NO_ROOM.search(said))
    new = kin.successor
    sure = in_place(books, new or pod, kin)

    def runs(gone: Collection[str], wanted: int) -> int:
        # To delete a pod that has not started costs nothing, so a change is reason enough.
        changed = new and (new.request != pod.request or kin.has_moved)
        hope = new and changed and (bill.is_open or not bill.refusal(books, new))
        return max(sure(gone, wanted) * lacks_room, bool(hope))

    stuck = unstick(kin, books, runs, survey.vendors, exact=False)
    if stuck and not over and (lack := re.search(rf"{recorded}: ([^;]*)", said)):
        known = replace(known, message=f"{lack[1]}{stuck.words}")
    known = _with_kept_room(with_cause(known, over, stuck, vendor), pod, survey, recorded)
    if pod.request.asks and (queues := lineage(standings(survey), pod.namespace)):
        is_full = recorded in (*BUSY, Reason.GROUP_NO_ROOM, Reason.DRAINING)
        return with_standing(known, pod, queues, is_full and not (stuck or pod.meek))
    # Other teams' pods are taken to have the default priority, but only its own hold its quota.
    lowest = min(books.priorities, default=pod.priority)
    outranks = (
        pod.may_preempt and not pod.meek and pod.priority > (lowest if over else min(0, lowest))
    )
    short = lacks_room or recorded in (Reason.NO_HOST, Reason.HOSTS_RULED_OUT, Reason.GROUP_NO_ROOM)
    return with_sentence(known, _UNSEEN_VICTIMS) if outranks and short and not stuck else known


def _with_kept_room(
    known: Explanation, pod: Pod, survey: Survey, recorded: Reason | None
) -> Explanation:
    books, vendor = survey.books, survey.vendors[pod.vendor]
    if recorded is Reason.KEPT and survey.queues:  # Whom it is kept for may be in another queue.
        return replace(
            known, message=f"{cause(Refusal(recorded), vendor)}; wait for a pod to finish"
        )
    if not isinstance(drain := books.reservation_of(pod.uid), Drain):
        return known
    seat = books.seats[pod.uid].charge
    found = replace(known.obstacles, in_the_way=holders(drain.awaited, survey.vendors))
    known = replace(known, obstacles=found, spot=spot(books, seat.node, seat.allocation, vendor))
    known = with_cause(known, Refusal(Reason.DRAINING, seat.node), None, vendor)
    return with_sentence(known, "Other namespaces' pods among those are not shown")


def in_place(books: Snapshot, pod: Pod, kin: Kin) -> Runs:
    """An old pod that asks for no less leaves both its room and its part of the quota."""

    def runs(gone: Collection[str], wanted: int) -> int:
        left, total, count = allowance(without(books, gone), pod), Amount(), 0
        for each in filter(None, map(books.charges.get, () if kin.has_moved else gone)):
            if _covers(each.pod.request, pod.request) and not left.refuses(total.plus(each.amount)):
                total, count = total.plus(each.amount), count + 1
        return min(count, wanted)

    return runs


def _covers(old: Request, new: Request) -> bool:
    return (
        (old.selector, old.policy, old.others) == (new.selector, new.policy, new.others)
        and old.cpu >= new.cpu
        and old.ram >= new.ram
        and len(old.asks) == len(new.asks)
        and all(map(_is_no_smaller, old.asks, new.asks))
    )


def _is_no_smaller(old: Ask, new: Ask) -> bool:
    has_memory = old.memory >= new.memory > 0 if old.memory else old.percent >= new.percent
    return has_memory and old.cards >= new.cards and old.cores >= new.cores


def _over_quota(pod: Pod, books: Snapshot, bill: _Bill, form: Form, kin: Kin) -> Obstacles:
    quotas = (q for _, q in sorted(books.quotas[pod.namespace].items()) if q.covers(pod.traits))
    more = bill.amount(pod)._replace(memory=0) if bill.is_open else bill.amount(pod)
    raised = ((each, holding(each, spent(books, each), more)) for each in quotas)
    vendor = form.vendors[pod.vendor]
    advice = [raise_words(old, new, vendor) for old, new in raised if old != new]
    memory = "GPU memory" if vendor.is_default else vendor.memory
    advice += [f"raise the quota's {memory} until the pod's part of a card is left"] * bill.is_open
    others = _in_the_way(pod, books, bill, kin.uids)
    own = [] if others else _in_the_way(pod, books, bill, ())
    found = Obstacles(
        quotas=list(quota_figures(books, pod, vendor)),
        in_the_way=holders(others or own, form.vendors),
        only_its_own=bool(own),
        remedies=[Remedy(", and ".join(advice))],
        levers=[RAISE_THE_QUOTA],
    )
    if not bill.may_shrink:
        return found
    cards = bill.cards or [_HUGE._replace(vendor=pod.vendor)]
    return with_smaller(found, pod, form, cards, lambda each: not bill.refusal(books, each))


def _in_the_way(pod: Pod, books: Snapshot, bill: _Bill, spared: Collection[str]) -> list[Charge]:
    found = spenders(books, pod, bill.amount(pod), spared)
    if found is None and bill.is_open and not spared:
        # How many must end is unknown, but admission has seen that all would do.
        found = [each for each in books.charges.values() if any(each.amount)]
    return found or []
