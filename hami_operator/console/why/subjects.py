"""What the user asks about, named as kubectl takes it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from hami_operator.console.client import DAEMON_SETS, DEPLOYMENTS, PODS, STATEFUL_SETS, Resource
from hami_operator.formats import FormatError, shown

RESOURCES = {
    "Pod": PODS,
    "Deployment": DEPLOYMENTS,
    "StatefulSet": STATEFUL_SETS,
    "Job": Resource("jobs", "batch"),
    "CronJob": Resource("cronjobs", "batch"),
    "ReplicaSet": Resource("replicasets", "apps"),
    "DaemonSet": DAEMON_SETS,
}
_SHORT = ("po", "deploy", "sts", "job", "cj", "rs", "ds")
_SPELLINGS = {
    word + suffix: kind
    for (kind, (plural, group, version)), short in zip(RESOURCES.items(), _SHORT, strict=True)
    for word in (kind.lower(), plural, short)
    for suffix in ("", f".{group}", f".{version}.{group}")
}
_NAME, _NAMESPACE = r"[a-z0-9][-.a-z0-9]*", r"[-a-z0-9]+"


class Subject(NamedTuple):
    kind: str
    name: str
    namespace: str = ""


def read_subjects(words: Sequence[str]) -> list[list[Subject]]:
    """For each thing that is named, what it may mean, the likeliest first."""
    words = " ".join(words).split()
    if len(words) > 1 and words[0].lower() in _SPELLINGS:
        words = [f"{words[0]}/{name}" for name in words[1:]]
    return list(map(_meanings, words))


def _meanings(word: str) -> list[Subject]:
    """`status` and this command print pods as namespace/name, and a namespace may be `jobs`."""
    prefix, slash, name = word.rpartition("/")
    found = []
    if kind := _SPELLINGS.get(prefix.lower()) if slash else "Pod":
        found.append(Subject(kind, name))
    if re.fullmatch(_NAMESPACE, prefix):
        found.append(Subject("Pod", name, prefix))
    if not (found and re.fullmatch(_NAME, name)):
        raise FormatError(f"{shown(word)} is not the name of one pod or workload; {HOW}")
    return found


HOW = "write POD, NAMESPACE/POD or KIND/NAME, where KIND is one of " + ", ".join(
    kind.lower() for kind in RESOURCES
)
