"""How many pods a template stands for, and whether they are all created at once."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from hami_operator.formats import FormatError, Json, shown

_COUNT_LIKE = re.compile(
    r"(?i)(?!max).*(replicas?|replica_?count|instances|nodes|workers|executors|parallelism)"
    r"|size|count"
)
_SCALING = re.compile(r"(?i)scal(e|er|ing)$")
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


def read_count(steps: Sequence[Step]) -> Count:
    """The last step is the template. Counts multiply, as a JobSet's replicas by its parallelism."""
    pods, at_first, cure, doubt = 1, None, "", ""
    for at, step in enumerate(steps):
        level = _level(steps, at)
        pods *= level.pods
        if level.at_first is not None and at_first is None:
            at_first, cure = level.at_first, level.cure
        cure = cure or level.cure
        doubt = doubt or level.doubt or _doubt(step)
    return Count(pods, at_first, cure, doubt)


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


def _doubt(step: Step) -> str:
    known = {"replicas", "minReplicas", "parallelism"}
    known |= {"size"} if step.key == "leaderWorkerTemplate" else set()
    fields = [(key, key, value) for key, value in step.body.items() if key not in known]
    for outer, inner in step.body.items():
        if isinstance(inner, dict) and _SCALING.search(outer):
            fields += ((f"{outer}.{key}", key, value) for key, value in inner.items())
    doubts = (
        f"{path}: {value}"
        for path, key, value in fields
        if _COUNT_LIKE.fullmatch(key) and type(value) in (int, str) and _MANY.fullmatch(str(value))
    )
    return next(doubts, "")


def _whole(body: Json, key: str, default: int) -> int:
    value = body.get(key, default)
    if type(value) is not int or not 0 <= value < 2**31:
        raise FormatError(f"{key} is {shown(value)}; write a whole number, without quotes")
    return value
