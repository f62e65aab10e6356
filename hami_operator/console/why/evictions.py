"""Pods that were evicted. Once one is gone, only its Events tell of it, for an hour by default."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from hami_operator.console.obstacles import Obstacles
from hami_operator.console.remedies import Remedy
from hami_operator.console.text import age
from hami_operator.console.why.explanations import Explanation
from hami_operator.formats import Json, names

_REASONS = ("Preempted", "Moved", "Evicted", "TaintManagerEviction")
_CALLED_OFF = "Cancelling deletion"
_AGAINST_PREEMPTION = Remedy(
    "to keep such a pod running, give it a priority as high as its preemptor's, or a "
    "PodDisruptionBudget"
)
_AGAINST_RECLAIM = Remedy(
    "it ran on borrowed cards, which no priority protects. To keep such a pod running, give it "
    f'{names.PREEMPTIBLE}: "false", so that it starts only within its queue\'s guarantee, or have '
    "that guarantee raised"
)
_AGAINST_IDLENESS = Remedy(
    "no priority protects an idle pod. To keep such a pod running, give it "
    f"{names.IDLE_AFTER}: never, or a longer time; a pod's own wins over its namespace's"
)
_AGAINST_MOVES = Remedy(
    f'to keep such a pod where it is, give it {names.MOVABLE}: "false", or a PodDisruptionBudget'
)


def time_of(event: Json) -> datetime:
    """The two Event APIs fill in different fields."""
    series = event.get("series") or {}
    times = series.get("lastObservedTime"), event.get("lastTimestamp"), event.get("eventTime")
    return datetime.fromisoformat(next(filter(None, times), event["metadata"]["creationTimestamp"]))


def evictions(events: Iterable[Json]) -> list[Json]:
    """The last for each pod, the newest first."""
    ordered = sorted((each for each in events if each.get("reason") in _REASONS), key=time_of)
    last = {each["involvedObject"].get("uid"): each for each in ordered}
    kept = (each for each in last.values() if not each.get("message", "").startswith(_CALLED_OFF))
    return sorted(kept, key=time_of, reverse=True)


def event_words(event: Json, now: datetime) -> str:
    return f"{age((now - time_of(event)).total_seconds())} ago: {event.get('message', '')}"


def evicted(known: Explanation, event: Json, now: datetime) -> Explanation:
    return replace(
        known,
        waiting=False,
        evicted=True,
        reason=event["reason"],
        message=event_words(event, now),
        obstacles=Obstacles(remedies=_remedies(event)),
    )


def _remedies(event: Json) -> list[Remedy]:
    if event["reason"] != "Preempted":
        return [_AGAINST_MOVES] * (event["reason"] == "Moved")
    if names.IDLE_WORDS in (said := event.get("message", "")):
        return [_AGAINST_IDLENESS]
    return [_AGAINST_RECLAIM if names.RECLAIM_WORDS in said else _AGAINST_PREEMPTION]


def with_evictions(
    known: Explanation, body: Json, events: Iterable[Json], now: datetime
) -> Explanation:
    """For a pod that still exists. The events are those of any pod with its name."""
    conditions = (body.get("status") or {}).get("conditions") or ()
    for each in conditions if body["metadata"].get("deletionTimestamp") else ():
        if (each["type"], each["status"]) == ("DisruptionTarget", "True"):
            reason, message = each.get("reason", ""), each.get("message", "")
            known = replace(known, waiting=False, evicted=True, reason=reason, message=message)
    for event in evictions(events):
        if event["involvedObject"].get("uid") == body["metadata"]["uid"]:
            known = evicted(known, event, now)
        else:
            earlier = f"an earlier pod of this name, {event_words(event, now)}"
            known = replace(known, evictions=[*known.evictions, earlier])
    return known
