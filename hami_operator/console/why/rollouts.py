"""A rolling update whose new pod needs the room of an old one."""

import math
import operator
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import combinations, islice
from typing import NamedTuple

from hami_operator.console.controllers import controller, most_unavailable, revision
from hami_operator.console.obstacles import Obstacles
from hami_operator.console.remedies import Remedy, patch
from hami_operator.console.spots import Holder, holders
from hami_operator.console.text import counted
from hami_operator.console.why.explanations import Explanation
from hami_operator.console.why.workloads import Family, resume
from hami_operator.formats import Json, names
from hami_operator.formats.limits import containers
from hami_operator.formats.quantities import quantity
from hami_operator.model.books import Snapshot

MOST_TRIALS = 16
"""The Deployment chooses which old pods go, so its choices are tried, up to this many."""
_PLACEMENT = ("nodeSelector", "affinity", "tolerations", "volumes")


class Kin(NamedTuple):
    """The pods of a pod's workload, if that runs until it is stopped."""

    uids: frozenset[str] = frozenset()
    deployment: Json | None = None
    old: frozenset[str] = frozenset()
    """Those that the pod's rolling update replaces."""
    has_moved: bool = False
    """The update changes which nodes its pods can use."""


class Stuck(NamedTuple):
    words: str
    """They follow the refusal's cause."""
    remedy: Remedy
    old: Sequence[Holder] = ()


def read_kin(family: Family | None, pod: Json) -> Kin:
    if not family or family.body["kind"].endswith("Job"):
        return Kin()
    uids = frozenset(each["metadata"]["uid"] for each in family.pods)
    if not _rolls(family.body):
        return Kin(uids)
    newest = max(family.makers, key=revision, default=None)
    if not newest or (maker := controller(pod)["uid"]) != newest["metadata"]["uid"]:
        return Kin(uids)
    old = {each["metadata"]["uid"] for each in family.pods if controller(each)["uid"] != maker}
    specs = [each["spec"]["template"]["spec"] for each in family.makers if each["spec"]["replicas"]]
    moved = any(each.get(key) != specs[0].get(key) for each in specs for key in _PLACEMENT)
    return Kin(uids, family.body, frozenset(old), moved)


def unstick(kin: Kin, books: Snapshot, fits: Callable[[Collection[str]], bool]) -> Stuck | None:
    """`fits` says whether the new pod gets room once these have gone."""
    live = [pod for uid in kin.uids if (pod := books.pods.get(uid)) and not pod.terminating]
    old = [pod for pod in live if pod.uid in kin.old]
    # Those that have no node go first, and free nothing.
    unbound = [pod.uid for pod in old if not pod.node]
    bound = sorted(pod.uid for pod in old if pod.node)
    if not (kin.deployment and bound and fits([*unbound, *bound])) or fits(unbound):
        return None

    def suffices(count: int) -> bool:
        choices = islice(combinations(bound, count), MOST_TRIALS)
        known = count == 1 or math.comb(len(bound), count) <= MOST_TRIALS
        return known and all(fits([*unbound, *each]) for each in choices)

    count = next(filter(suffices, range(1, len(bound))), len(bound))
    staying = len(old) + sum(pod.ready for pod in live if pod.node and pod.uid not in kin.old)
    found = _stopping(kin.deployment, count, staying - len(unbound) - count)
    return found and found._replace(old=holders(books.charges[uid] for uid in bound))


def with_refused_surge(known: Explanation, family: Family) -> Explanation:
    """The API server's own quota refuses the new pod while the old ones count against it."""
    body, active = family.body, [each for each in family.makers if each["spec"].get("replicas")]
    figures = re.search(r"exceeded quota: .* used: (\S+), limited: (\S+)", known.message)
    if not (figures and known.pods and len(active) > 1 and _rolls(body)):
        return known
    used, limited = ([quantity(e.split("=")[1]) for e in f.split(",")] for f in figures.groups())
    # An old pod leaves just enough if it asks the same, and the quota is not overdrawn.
    same = all(_demands(each) == _demands(active[0]) for each in active)
    if not same or any(map(operator.gt, used, limited)):
        return known
    # With fewer than its replicas, one has gone already and the refusal is out of date.
    live = known.pods.placed + known.pods.waiting
    if live < body["spec"]["replicas"] or not (stuck := _stopping(body, 1, live - 1)):
        return known
    late = " (its ReplicaSet may take minutes to try again)"
    found = Obstacles(remedies=[replace(stuck.remedy, advice=stuck.remedy.advice + late)])
    return replace(known, message=known.message + stuck.words, obstacles=found)


def _rolls(body: Json) -> bool:
    return "rollingUpdate" in body["spec"].get("strategy", {})


def _demands(maker: Json) -> object:
    template = maker["spec"]["template"]
    annotations = template["metadata"].get("annotations") or {}
    sizes = [body.get("resources") for _, body in containers(template["spec"])]
    return sizes, [annotations.get(key) for key in names.ASK_KEYS]


def _stopping(deployment: Json, count: int, kept: int) -> Stuck | None:
    """Have it stop `count` running pods, which leaves `kept`. None if it is about to anyway."""
    metadata, spec = deployment["metadata"], deployment["spec"]
    needed = max(1, min(spec["replicas"], spec["replicas"] - kept))
    where, name = metadata["namespace"], metadata["name"]
    commands = [resume(deployment)] * bool(spec.get("paused"))
    fix = "resume it"
    if needed > most_unavailable(deployment, spec["replicas"]):
        change = {"strategy": {"rollingUpdate": {"maxUnavailable": needed}}}
        commands.insert(0, patch(where, "deployment", name, change))
        fix = f"set maxUnavailable: {needed}"
    if not commands:
        return None
    stops = counted(count, "old pod") + ", and has none running for a while" * (kept < 1)
    return Stuck(
        f", and the rolling update stops no old pod until a new one is ready; {fix}",
        Remedy(f"{fix}, so that Deployment {name} first stops {stops}", commands),
    )
