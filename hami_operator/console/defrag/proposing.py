"""The moves for waiting pods, in their turn, each plan on top of the earlier ones."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from hami_operator.console.defrag.hindrances import hindered
from hami_operator.console.defrag.proposals import MOVES, MOVING, Proposal
from hami_operator.console.moves import MoveFinder, after, moves_of, shielded, starters, under_way
from hami_operator.console.obstacles import NO_NODE_AT_FAULT
from hami_operator.console.spots import spot
from hami_operator.console.states import queue_order
from hami_operator.console.surveys import Survey
from hami_operator.console.text import counted
from hami_operator.console.why import describe, group_status
from hami_operator.formats.refusals import words
from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Refusal
from hami_operator.model.rosters import takes_part
from hami_operator.scheduling.foresight import foresee, hosts
from hami_operator.scheduling.kinds import likeness
from hami_operator.scheduling.lineup import Lineup
from hami_operator.scheduling.plans import Plan

Complete = Callable[[Snapshot, Pod], Snapshot]
"""Adds what a survey lacks about a waiting pod: its volumes, and its group's finished members."""


class Turn(NamedTuple):
    proposal: Proposal
    uids: Collection[str]
    """The waiting pods that it answers for."""
    plan: Plan | None = None
    """If moves would help."""


def turns(
    survey: Survey,
    pods: Sequence[Pod],
    finder: MoveFinder,
    complete: Complete = lambda books, _: books,
    settled: Collection[str] = (),
) -> Iterator[Turn]:
    """The pods in `settled` have just got their place, and move again only as a last resort."""
    books, settled = survey.books, set(settled)
    waiting = sorted((pod for pod in pods if not pod.node and takes_part(pod)), key=queue_order)
    left = {pod.uid: _kind(books, pod) for pod in waiting}
    yield from (Turn(_not_ours(survey, pod), [pod.uid]) for pod in pods if pod.uid not in left)
    lineup = Lineup(books, waiting, finder.planner.entitlement)
    while pod := lineup.pop(books, lambda each: each.uid in left, None):
        books = complete(books, pod)
        pod = books.pods[pod.uid]
        proposal, plan = _propose(survey._replace(books=books), pod, finder, settled)
        uids = {each.uid for each in starters(books, pod)[0]}
        if plan:
            books = after(books, plan)
            settled.update(each.pod.uid for each in (*plan.seats, *plan.berths))
        else:
            alike = {uid for uid, kind in left.items() if kind == left[pod.uid]} - uids
            proposal, uids = replace(proposal, alike=len(alike)), uids | alike
        for uid in uids:
            left.pop(uid, None)
        yield Turn(proposal, uids, plan if proposal.reason == MOVES else None)


def _kind(books: Snapshot, pod: Pod) -> Hashable:
    return pod.uid if pod.uid in books.seats else (likeness(books, pod), pod.group)


def _not_ours(survey: Survey, pod: Pod) -> Proposal:
    books, vendor = survey.books, survey.vendors[pod.vendor]
    known = Proposal(pod.namespace, pod.name, describe(pod, survey.vendors))
    if pod.node or pod.terminating:
        message = "it has its place" if pod.node else "it is being deleted"
        spots = [spot(books, pod.node, pod.allocation, vendor)] if pod.node else []
        return replace(known, runs=True, reason="NotWaiting", message=message, spots=spots)
    if pod.gated:
        return replace(known, reason="SchedulingGated", message="a scheduling gate holds it back")
    return replace(known, reason="WrongScheduler", message="another scheduler places it")


def _propose(
    survey: Survey, pod: Pod, finder: MoveFinder, settled: Collection[str]
) -> tuple[Proposal, Plan | None]:
    books, planner = survey.books, finder.planner
    known = Proposal(
        pod.namespace, pod.name, describe(pod, survey.vendors), group_status(books, pod)
    )
    outcome = foresee(books, pod, planner, hosts(books, pod, planner))
    if not isinstance(outcome, Refusal):
        return _needless(known, survey, outcome), outcome
    if outcome.reason in NO_NODE_AT_FAULT:
        return replace(
            known, reason=outcome.reason, message=words(outcome, survey.vendors[pod.vendor])
        ), None
    plan, gave_up, unasked = finder.best(shielded(books, settled), pod)
    if settled and not plan:
        plan, gave_up, unasked = finder.best(books, pod)
    if not plan:
        return hindered(replace(known, gave_up=gave_up), survey, pod, outcome, finder), None
    if not plan.victims:
        return _needless(known, survey, plan), plan
    if taker := finder.taker(books, pod, plan):
        message = (
            f"pod {taker.key} waits with a higher priority, and would take the room; "
            "make room for that one first"
        )
        return replace(known, reason="Outranked", message=message), None
    moves = moves_of(books, plan, survey.vendors)
    known = replace(_running(known, survey, plan, MOVES), moves=moves)
    return replace(known, gave_up=gave_up, unasked=plan is unasked), plan


def _needless(known: Proposal, survey: Survey, plan: Plan) -> Proposal:
    if moves := under_way(survey, (*plan.victims, *plan.awaited)):
        message = "the operator is moving pods for it, and it starts when they have gone"
        return replace(_running(known, survey, plan, MOVING), message=message, moves=moves)
    message = "it fits now"
    if plan.victims:
        message = f"it gets its room by evicting {counted(len(plan.victims), 'pod')}"
    elif plan.awaited:
        message = "it fits once the pods that are leaving have gone"
    return replace(_running(known, survey, plan, "RoomForIt"), message=message)


def _running(known: Proposal, survey: Survey, plan: Plan, reason: str) -> Proposal:
    books, vendors = survey.books, survey.vendors
    spots = [spot(books, s.node, s.allocation, vendors[s.pod.vendor]) for s in plan.seats]
    return replace(known, runs=True, reason=reason, spots=spots)
