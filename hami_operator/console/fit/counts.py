"""How many pods a template stands for, and whether they are all created at once."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hami_operator.formats import FormatError, Json, shown

_COUNT_LIKE = re.compile(
    r"(?i)(?!(.*/)?max)("
    r".*(replicas?|instances|nodes|workers|executors|parallelism|pods|copies|shards)([-_]?count)?"
    r"|.*(min|initial)[-_]?scale|((world|cluster|group|pool|gang)[-_]?)?size|scale|min|desired"
    r"|((node|worker|pod|instance)[-_]?)?count)"
)
_NO_COUNT = re.compile(
    r"(?i:^max|port$|seconds|timeout|period|interval|deadline|ttl|limit|retr|version|priority"
    r"|weight|percent|target|concurrency|completions|cpu|memory)|Per[A-Z]"
)
_COUNTS = {"replicas", "minReplicas", "parallelism"}
_ABOUT_OTHER_THINGS = ("status", "labels", "resources", "elasticPolicy", "canary")
_MANY = re.compile(r"[2-9]|[1-9]\d+")


class Step(NamedTuple):
    """One mapping on the way from an object down to a template."""

    key: str
    """Under which it stands. A list's members have the list's key."""
    body: Json


class Count(NamedTuple):
    pods: int = 1
    at_first: int | None = None
    """If the others are created only once those before them run."""
    cure: str = ""
    """What to change if that leaves a group short of members."""
    doubt: str = ""
    """A field that may be a count too."""
    pause: str = ""
    """The field that keeps its controller from creating any."""


def read_count(steps: Sequence[Step]) -> Count:
    """The last step is the template. Counts multiply, as a JobSet's replicas by its parallelism."""
    pods, at_first, cure = 1, None, ""
    for at in range(len(steps)):
        level = _level(steps, at)
        pods *= level.pods
        if level.at_first is not None and at_first is None:
            at_first, cure = level.at_first, level.cure
        cure = cure or level.cure
    holders = [each for _, body in steps for each in (body, body.get("runPolicy"))]
    pauses = (k for k in ("paused", "suspend") for e in holders if isinstance(e, dict) and e.get(k))
    return Count(pods, at_first, cure, next(_doubts(steps), ""), next(pauses, ""))


def _level(steps: Sequence[Step], at: int) -> Count:
    (key, body), above = steps[at], steps[at - 1].body if at else {}
    below = steps[at + 1].key if at + 1 < len(steps) else ""
    if key == "leaderWorkerTemplate":
        if below == "leaderTemplate":
            return Count()
        pods = _whole(body, "size", 1) - ("leaderTemplate" in body)
        if above.get("startupPolicy") != "LeaderReady":
            return Count(max(0, pods))
        at_first = 0 if "leaderTemplate" in body else _whole(above, "replicas", 1)
        cure = "workers are created once their leader is ready; set startupPolicy: LeaderCreated"
        return Count(max(0, pods), at_first, cure)
    if key == "workerGroupSpecs":
        wanted = max(_whole(body, "replicas", 0), _whole(body, "minReplicas", 0))
        pods = min(wanted, _whole(body, "maxReplicas", wanted)) * _whole(body, "numOfHosts", 1)
        return Count(0 if body.get("suspend") else pods)
    if below == "template" and _is_job(steps, at):
        pods = _whole(body, "parallelism", 1)
        pods = min(pods, _whole(body, "completions", pods))
        return Count(pods, None, f"the Job runs {pods} at once; raise parallelism and completions")
    pods = _whole(body, "replicas", _whole(body, "minReplicas", 1))
    return Count(pods, *_order(key, body, above, steps[0].body))


def _is_job(steps: Sequence[Step], at: int) -> bool:
    body, owner = steps[at].body, steps[at - 1]
    return (
        "parallelism" in body
        or owner.body.get("kind") == "Job"
        or owner.key == "jobTemplate"
        or any(step.key == "replicatedJobs" for step in steps[:at])
    )


def _order(key: str, body: Json, above: Json, root: Json) -> tuple[int | None, str]:
    if above.get("kind") == "StatefulSet" and body.get("podManagementPolicy") != "Parallel":
        return 1, (
            "the StatefulSet creates each pod once the one before is ready; "
            "set podManagementPolicy: Parallel"
        )
    if key == "replicatedJobs":
        policy = above.get("startupPolicy")
        in_order = isinstance(policy, dict) and policy.get("startupPolicyOrder") == "InOrder"
        if body.get("dependsOn") or (in_order and body is not above[key][0]):
            return 0, "the JobSet starts its Jobs in turn; remove dependsOn and startupPolicy"
    if key == "Launcher" and root["spec"].get("launcherCreationPolicy") == "WaitForWorkersReady":
        return 0, "the launcher waits for its workers; set launcherCreationPolicy: AtStartup"
    return None, ""


def _doubts(steps: Sequence[Step]) -> Iterator[str]:
    """Where no count that we know is stated, any number on the way may be one."""
    is_stated = any(_COUNTS & body.keys() or key == "leaderWorkerTemplate" for key, body in steps)
    for key, body in steps:
        known = _COUNTS | ({"size"} if key == "leaderWorkerTemplate" else set())
        beside = {k: each for k, each in body.items() if k not in known and not _has_pods(each, k)}
        for path, number in _numbers(beside, ()):
            is_open = not is_stated and len(path) == 1 and not _NO_COUNT.search(path[0])
            if is_open or _COUNT_LIKE.fullmatch(path[-1]):
                yield f"{'.'.join(path)}: {number}"


def _has_pods(value: Any, key: str) -> bool:
    if isinstance(value, list):
        return key in ("containers", "initContainers") or any(_has_pods(e, "") for e in value)
    return isinstance(value, dict) and any(_has_pods(each, k) for k, each in value.items())


def _numbers(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Those above 1, quoted or not."""
    if isinstance(value, dict):
        for key, each in value.items():
            if key not in _ABOUT_OTHER_THINGS:
                yield from _numbers(each, (*path, key))
    elif isinstance(value, list):
        for each in value:
            yield from _numbers(each, path)
    elif _MANY.fullmatch(str(value)):
        yield path, value


def _whole(body: Json, key: str, default: int) -> int:
    value = body.get(key, default)
    if type(value) is not int or not 0 <= value < 2**31:
        raise FormatError(f"{key} is {shown(value)}; write a whole number, without quotes")
    return value
