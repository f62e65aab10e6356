"""Where a workload stands, and why some of its pods were never created."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from hami_operator.console.controllers import KUEUE_QUEUE, controller
from hami_operator.console.obstacles import Obstacles
from hami_operator.console.remedies import Remedy, kubectl, patch
from hami_operator.console.text import counted
from hami_operator.console.why.evictions import event_words, evictions, time_of
from hami_operator.console.why.explanations import Explanation, PodCounts
from hami_operator.formats import Json, names
from hami_operator.formats.limits import containers, resources
from hami_operator.formats.pods import is_finished
from hami_operator.vendors import Vendors

FAILED_CREATE = "FailedCreate"
_PREAMBLE = re.compile(r"^(\(combined from similar events\): )?(Error creating: )?")


class Family(NamedTuple):
    body: Json
    makers: list[Json]
    """Those that create its pods: a Deployment's ReplicaSets, a CronJob's Jobs, or itself."""
    pods: list[Json]


def concerns_gpus(body: Json, vendors: Vendors) -> bool:
    """By its template, which admission has not seen, so a misspelt key counts too."""
    template = body["spec"].get("jobTemplate", body)["spec"]["template"]
    keys = [*((template.get("metadata") or {}).get("annotations") or ())]
    for _, container in containers(template["spec"]):
        keys += (key for key, value in resources(container).items() if value != "0")
    ours = names.ASK_COUNT, vendors.default.count
    domains = tuple(key.partition("/")[0] + "/" for key in ours)
    return any(key in vendors.resources or key.lower().startswith(domains) for key in keys)


def is_suspended(body: Json) -> bool:
    return bool(body["spec"].get("suspend")) and not _ending(body)


def standing(family: Family, events: Sequence[Json], now: datetime) -> Explanation:
    """The events are the namespace's."""
    body, metadata = family.body, family.body["metadata"]
    live = list(filter(is_live, family.pods))
    placed = sum(bool(each["spec"].get("nodeName")) for each in live)
    short = [each for each in family.makers if _missing(each, live)]
    # A Deployment has no ReplicaSet at first, and gets none while it is paused.
    missing = sum(_missing(each, live) for each in family.makers or [body])
    counts = PodCounts(placed, len(live) - placed, missing)
    known = Explanation(
        metadata["namespace"],
        metadata["name"],
        kind=body["kind"],
        pods=counts,
        evictions=list(_evictions(family, events, now)),
    )
    if suspended := next(filter(is_suspended, (body, *family.makers)), None):
        return _suspended(known, suspended)
    refusals = (_refusal(each, family.pods, events) for each in short or [body])
    if (short or body["kind"] == "CronJob") and (said := next(filter(None, refusals), "")):
        return replace(known, reason=FAILED_CREATE, message=_PREAMBLE.sub("", said))
    updated = (body.get("status") or {}).get("updatedReplicas", 0)
    if body["spec"].get("paused") and updated < body["spec"]["replicas"]:
        found = Obstacles(remedies=[Remedy("resume it", [resume(body)])])
        message = "it is paused, and creates no pods from its present template"
        return replace(known, reason="Suspended", message=message, obstacles=found)
    if counts.missing:
        return replace(known, reason="PodsMissing", message=_not_created(body, counts))
    if counts.waiting:
        return replace(known, reason="PodsWaiting")
    if ending := _ending(body):
        return replace(
            known, waiting=False, reason=ending["type"], message=ending.get("message", "")
        )
    return replace(known, waiting=False, reason="AllPlaced" if placed else "NoPodsWanted")


def resume(deployment: Json) -> str:
    metadata = deployment["metadata"]
    return kubectl(metadata["namespace"], "rollout", "resume", "deployment", metadata["name"])


def is_live(pod: Json) -> bool:
    return not (is_finished(pod) or pod["metadata"].get("deletionTimestamp"))


def _condition(body: Json, *types: str) -> Json | None:
    conditions = (body.get("status") or {}).get("conditions") or ()
    return next((c for c in conditions if c["type"] in types and c["status"] == "True"), None)


def _ending(body: Json) -> Json | None:
    return _condition(body, "Complete", "Failed", "FailureTarget", "SuccessCriteriaMet")


def _missing(maker: Json, live: Sequence[Json]) -> int:
    spec, status = maker["spec"], maker.get("status") or {}
    if _ending(maker) or maker["metadata"].get("deletionTimestamp"):
        return 0
    if maker["kind"] == "Job":
        done, wanted = status.get("succeeded", 0), spec["parallelism"]
        # Without a number of completions, no pod is started after the first success.
        wanted = min(wanted, spec.get("completions", 0 if done else wanted) - done)
    else:
        wanted = spec.get("replicas", status.get("desiredNumberScheduled", 0))
    return max(0, int(wanted) - sum(controller(p)["uid"] == maker["metadata"]["uid"] for p in live))


def _refusal(maker: Json, pods: Sequence[Json], events: Sequence[Json]) -> str:
    """An Event outlives its cause, so one from before the last success does not count."""
    if failure := _condition(maker, "ReplicaFailure"):
        return str(failure.get("message", ""))
    uid = maker["metadata"]["uid"]
    made = [p["metadata"]["creationTimestamp"] for p in pods if controller(p)["uid"] == uid]
    made += filter(None, [(maker.get("status") or {}).get("lastScheduleTime")])
    since = datetime.fromisoformat(max(made, default=maker["metadata"]["creationTimestamp"]))
    own = (
        e
        for e in events
        if (e.get("reason"), e["involvedObject"].get("uid")) == (FAILED_CREATE, uid)
    )
    last = max(own, key=time_of, default=None)
    return str(last.get("message", "")) if last and time_of(last) >= since else ""


def _not_created(body: Json, counts: PodCounts) -> str:
    spec = body["spec"]
    if spec.get("podManagementPolicy") != "OrderedReady" or not (counts.placed or counts.waiting):
        return f"its controller has yet to create {counted(counts.missing, 'pod')}"
    ordered = "it creates each pod only when the one before is ready"
    if names.GROUP_MINIMUM in (spec["template"]["metadata"].get("annotations") or ()):
        fix = "create it again with podManagementPolicy: Parallel"
        return f"{ordered}, and a group starts together; {fix}"
    return ordered


def _suspended(known: Explanation, body: Json) -> Explanation:
    metadata, kind, owner = body["metadata"], body["kind"], controller(body)
    where, name, remedies = metadata["namespace"], metadata["name"], []
    # Whoever suspended it would do so again, and a queue is not to be jumped.
    if queue := (metadata.get("labels") or {}).get(KUEUE_QUEUE):
        label = f"kueue.x-k8s.io/job-uid={owner['uid'] if _is_foreign(owner) else metadata['uid']}"
        look = kubectl(where, "describe", "workloads", "-l", label)
        message = f"Kueue has not admitted it from queue {queue}; see why with {look}"
    elif _is_foreign(owner):
        message = f"{owner['kind']} {owner['name']} keeps it suspended; see the status of that"
    else:
        message = f"{kind} {name} is suspended, so it creates no pods"
        remedies = [Remedy("resume it", [patch(where, kind.lower(), name, {"suspend": False})])]
    return replace(
        known, reason="Suspended", message=message, obstacles=Obstacles(remedies=remedies)
    )


def _is_foreign(owner: Json) -> bool:
    return owner["kind"] not in ("", "CronJob")


def _evictions(family: Family, events: Sequence[Json], now: datetime) -> Iterator[str]:
    """An Event does not name its pod's owner, but the pod's name starts with that."""
    for event in evictions(events):
        name = event["involvedObject"].get("name", "")
        if any(_is_named_by(each, name, time_of(event)) for each in family.makers):
            yield f"{name}, {event_words(event, now)}"


def _is_named_by(maker: Json, name: str, time: datetime) -> bool:
    metadata, base = maker["metadata"], f"{maker['metadata']['name']}-"
    if maker["kind"] == "StatefulSet":
        pattern = rf"{re.escape(base)}\d+"
    else:
        index = r"\d+-" * (maker["spec"].get("completionMode") == "Indexed")
        pattern = rf"{re.escape(base[:58])}{index}[b-z2-9]{{5}}"
    born = datetime.fromisoformat(metadata["creationTimestamp"])
    return bool(re.fullmatch(pattern, name)) and time >= born
