"""Whether there is room, by the best means that the user's rights allow."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import NamedTuple

from hami_operator.admission import trial
from hami_operator.admission.trial import UNKNOWN, Question, Room
from hami_operator.console import client as api
from hami_operator.console.client import Client, Forbidden, Refused
from hami_operator.console.forms import Form
from hami_operator.console.obstacles import NO_NODE_AT_FAULT, Obstacles, obstacles, with_smaller
from hami_operator.console.rehearsal import party, without
from hami_operator.console.spots import Holder, Spot, holders, spot
from hami_operator.console.why import GroupStatus, group_status
from hami_operator.formats import FormatError
from hami_operator.formats.limits import Defaults
from hami_operator.formats.refusals import words
from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.quotas import Amount
from hami_operator.placement.quota import all_cards, allowance, least_amount
from hami_operator.scheduling.fitting import Batch, Fitting, Outcome, prepared
from hami_operator.scheduling.groups import run_of
from hami_operator.scheduling.slices import finish
from hami_operator.vendors import Vendors

MOST_EXPLAINED = 8
"""Further workloads that do not fit get their cause, and no search for what is in the way."""
MOST_RETRIED = 64
"""With more pods no smaller request is sought, as each try places them all anew."""


class Found(NamedTuple):
    """The names are for those who may see the cards."""

    room: Room
    spots: Sequence[Spot] = ()
    evicts: Sequence[Holder] = ()
    group: GroupStatus | None = None
    obstacles: Obstacles = Obstacles()


def in_books(
    batches: Sequence[Batch],
    forms: Sequence[Form | None],
    books: Snapshot,
    vendors: Vendors,
    loosened: bool,
) -> list[Found]:
    """A batch without a form gets no advice to ask for less. `loosened` is as for a `Fitting`."""
    planner = finish(prepared(books))
    fitting = Fitting(books, planner, loosened)
    outcomes = finish(fitting.outcomes(batches))
    refused = [at for at, each in enumerate(outcomes) if each.refused][:MOST_EXPLAINED]

    def fits_as(at: int, pod: Pod) -> bool:
        changed = replace(batches[at], pod=replace(batches[at].pod, request=pod.request))
        others = [*batches[:at], changed, *batches[at + 1 :]]
        again = finish(Fitting(books, planner, loosened).placed(others))
        return again[at].fits and not again[at].leavers

    def explained(at: int, then: Snapshot, pod: Pod) -> Obstacles:
        outcome, form = outcomes[at], forms[at]
        is_alone = outcome.wanted == 1
        # Only pods that really run can be in the way.
        imagined = {uid for uid in then.charges if uid not in books.charges}
        found = obstacles(then, pod, planner, vendors, form if is_alone else None, imagined)
        if found.only_its_own:
            found = replace(found, in_the_way=[], only_its_own=False)
        # That advice is for one more pod, and has to hold for them all.
        if outcome.wanted - len(outcome.seats) > len(party(then, pod)[0]):
            found = replace(found, remedies=[], levers=[])
        tries = fitting.waiters.tries + sum(each.wanted for each in outcomes)
        if is_alone or not form or tries > MOST_RETRIED:
            return found
        return with_smaller(found, pod, form, all_cards(books), partial(fits_as, at))

    def detailed(at: int, outcome: Outcome) -> Found:
        vendor = vendors[batches[at].pod.vendor]
        spots = [spot(books, seat.node, seat.allocation, vendor) for seat in outcome.seats]
        found = Found(Room.of(outcome, vendor), spots, holders(outcome.leavers, vendors, books))
        if outcome.refused:
            found = found._replace(group=group_status(*outcome.refused))
            if at in refused and found.room.reason not in NO_NODE_AT_FAULT:
                found = found._replace(obstacles=explained(at, *outcome.refused))
        return found

    return list(starmap(detailed, enumerate(outcomes)))


def for_member(
    questions: Sequence[Question], client: Client, books: Snapshot, defaults: Defaults
) -> list[Found]:
    """The questions and the books are one namespace's. The operator is asked about the cards."""
    batches = [each.batch(defaults) for each in questions]
    try:
        client.dry_run(api.PODS, batches[0].pod.namespace, trial.carrier(questions))
        cause = "the operator's webhook passes over this namespace"
    except Forbidden as error:
        cause = f"the operator answers only those who may {error.permissions[0]}"
    except Refused as error:
        try:
            return list(map(Found, trial.read_reply(str(error))))
        except FormatError as unanswered:
            cause = f"asking the operator failed: {unanswered}"
    unknown = f"you may not see the cards, and {cause}. The ClusterRole hami-viewer shows them"
    return [Found(room) for room in _without_cards(batches, books, defaults.vendors, unknown)]


def _without_cards(
    batches: Sequence[Batch], books: Snapshot, vendors: Vendors, unknown: str
) -> Iterator[Room]:
    """What is certain to stop the pods, whatever the cards hold."""
    for at, batch in enumerate(batches):
        books = without(books, batch.old)
        for number in range(batch.count)[: batch.at_first]:
            books = books.with_pod(replace(batch.pod, uid=f"{at}/{number}"))
    taken: list[tuple[Batch, Amount]] = []
    for at, batch in enumerate(batches):
        pod, room = replace(batch.pod, uid=f"{at}/0"), Room(batch.count)
        least = least_amount(pod.request, all_cards(books))
        taken.append((batch, Amount().plus(least, batch.count)))
        needed = Amount()
        for other, amount in taken:  # Pods with equal traits fall under the same quotas.
            needed = needed.plus(amount, other.pod.traits == pod.traits)
        # Pods that are idle or of lower priority may be evicted for the quota's sake.
        weak = (e for e in books.pods.values() if e.priority < pod.priority or books.is_idler(e))
        spared = without(books, (each.uid for each in weak))
        incomplete = pod.group and batch.count and run_of(books, pod).refusal
        if not batch.count:
            yield replace(room, placed=0)
        elif pod.request.asks and not (pod.ours or pod.request.plain):
            yield replace(room, misrouted=True)
        elif refusal := incomplete or allowance(spared, pod).refuses(needed):
            yield replace(room, reason=refusal.reason, message=words(refusal, vendors[pod.vendor]))
        else:
            yield replace(room, reason=UNKNOWN, message=unknown)
