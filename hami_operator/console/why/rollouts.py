"""An update that is stuck, as its new pods need the room of old ones that nothing removes."""

import copy
import math
import operator
import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from itertools import combinations, islice
from typing import NamedTuple

from hami_operator.console.controllers import controller, is_held_back, most_unavailable, revision
from hami_operator.console.fit.native import Quotas
from hami_operator.console.remedies import Remedy, deleting, patch
from hami_operator.console.spots import Holder, holders
from hami_operator.console.text import counted, natural
from hami_operator.console.why.explanations import Explanation
from hami_operator.console.why.workloads import Family, is_live, resume
from hami_operator.formats import Json
from hami_operator.formats.quantities import quantity
from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.vendors import Vendors

MOST_TRIALS = 16
"""The Deployment chooses which old pods go, so its choices are tried, up to this many."""
_PLACEMENT = ("nodeSelector", "affinity", "tolerations", "volumes")
_OUTAGE = ", and has none running for a while"


Runs = Callable[[Collection[str], int], int]
"""Once the pods with these UIDs have gone, how many of so many new ones get room."""


class Kin(NamedTuple):
    """The pods of a pod's workload, if that runs until it is stopped."""

    uids: frozenset[str] = frozenset()
    workload: Json | None = None
    old: frozenset[str] = frozenset()
    """Those that its update replaces."""
    has_moved: bool = False
    """The update changes which nodes its pods can use."""
    successor: Pod | None = None
    """If the pod is itself an old one, what would be created in its place."""


class Stuck(NamedTuple):
    words: str
    """With a remedy they follow the refusal's cause, and otherwise they are a sentence."""
    remedy: Remedy | None = None
    old: Sequence[Holder] = ()


def read_kin(family: Family | None, pod: Json | None = None) -> Kin:
    if not family or family.body["kind"].endswith("Job"):
        return Kin()
    body, uids = family.body, frozenset(each["metadata"]["uid"] for each in family.pods)
    if body["kind"] == "StatefulSet":
        outdated = [each for each in family.pods if _is_outdated(each, body)]
        moved = any(_has_moved(each["spec"], body["spec"]["template"]["spec"]) for each in outdated)
        return Kin(uids, body, frozenset(each["metadata"]["uid"] for each in outdated), moved)
    if not ("rollingUpdate" in body["spec"].get("strategy", {}) and family.makers):
        return Kin(uids)
    newest = max(family.makers, key=revision)["metadata"]["uid"]
    if pod and controller(pod)["uid"] != newest:
        return Kin(uids)
    old = {each["metadata"]["uid"] for each in family.pods if controller(each)["uid"] != newest}
    specs = [each["spec"]["template"]["spec"] for each in family.makers if each["spec"]["replicas"]]
    moved = any(each.get(key) != specs[0].get(key) for each in specs for key in _PLACEMENT)
    return Kin(uids, body, frozenset(old), moved)


def _is_outdated(pod: Json, body: Json) -> bool:
    own = pod["metadata"]["labels"].get("controller-revision-hash")
    differs = own != body["status"].get("updateRevision", own)
    return bool(differs) and not is_held_back(body, pod["metadata"]["name"])


def _has_moved(pod: Json, template: Json) -> bool:
    """The API server adds tolerations to a pod."""
    more = any(each not in pod.get("tolerations", ()) for each in template.get("tolerations", ()))
    return more or any(pod.get(key) != template.get(key) for key in ("nodeSelector", "affinity"))


def unstick(
    kin: Kin, books: Snapshot, runs: Runs, vendors: Vendors, exact: bool = True
) -> Stuck | None:
    """Unless it is `exact`, `runs` counts only the pods that are sure of room."""
    live = [pod for uid in kin.uids if (pod := books.pods.get(uid)) and not pod.terminating]
    old = sorted((pod for pod in live if pod.uid in kin.old), key=lambda pod: natural(pod.name))
    if not (kin.workload and old) or (not kin.successor and runs([], 1)):
        return None
    # Those that have no node go first, and free no card. A StatefulSet's last pods go next.
    unbound = [pod.uid for pod in old if not pod.node]
    bound = [pod.uid for pod in reversed(old) if pod.node]
    placed = [pod for pod in live if pod.node and pod.uid not in kin.old]
    replicas = kin.workload["spec"]["replicas"]
    wanted = max(1, replicas - len(placed))
    most = runs([*unbound, *bound], wanted)
    share = f"{len(placed) + most} of its {counted(replicas, 'pod')}"
    doubt = f" (only {share} can be counted on to run)" * (most < wanted)

    def suffices(count: int) -> bool:
        """Whichever the Deployment stops."""
        choices = islice(combinations(bound, count), MOST_TRIALS)
        known = count == 1 or math.comb(len(bound), count) <= MOST_TRIALS
        return known and all(runs([*unbound, *each], 1) for each in choices)

    def completes(count: int) -> bool:
        """A StatefulSet replaces nothing more until it has all its pods."""
        needed = max(1, wanted - len(bound) + count)
        return runs([*unbound, *bound[:count]], needed) == needed

    if kin.successor and runs(unbound, 1):
        return _deleting(kin.workload, [books.pods[uid] for uid in unbound], doubt * exact)
    if not most or most < (wanted if exact else min(wanted, len(bound))):
        words = f"Even without its old pods, the update would leave {share} running"
        return Stuck(words) if exact and (most or kin.successor) else None
    if kin.workload["kind"] == "StatefulSet":
        count = bisect_left(range(len(bound)), True, key=completes)
        bound, kept = bound[:count], len(placed) + len(bound) - count
        gone = [books.pods[uid] for uid in (*unbound, *bound)]
        found: Stuck | None = _deleting(kin.workload, gone, _OUTAGE * (kept < 1) + doubt)
    else:
        count = next(filter(suffices, range(len(bound))), len(bound))
        kept = len(bound) - count + sum(pod.ready for pod in placed)
        found = _stopping(kin.workload, count or len(unbound), kept, doubt)
    return found and found._replace(old=holders((books.charges[uid] for uid in bound), vendors))


def within(runs: Runs, quotas: Quotas, family: Family, new: Json) -> Runs:
    """For a new pod that the API server's own quotas refuse."""
    live = [each for each in family.pods if is_live(each)]

    def created(gone: Collection[str], wanted: int) -> int:
        # A LimitRange or a webhook may make it larger than its template, so the refusal is
        # believed until a pod has gone.
        if not gone and len(live) >= family.body["spec"]["replicas"]:
            return 0
        left = copy.deepcopy(quotas)
        for each in family.pods:
            if each["metadata"]["uid"] in gone and is_live(each):
                left.count(each, -1)
        return runs(gone, most) if (most := left.most(new, wanted)[0]) else 0

    return created


def is_held_by_quota(known: Explanation) -> bool:
    """And the quota is not overdrawn, when nobody can tell how many pods would have to go."""
    if not (figures := re.search(r"exceeded quota: .* used: (\S+), limited: (\S+)", known.message)):
        return False
    used, limited = ([quantity(e.split("=")[1]) for e in f.split(",")] for f in figures.groups())
    return not any(map(operator.gt, used, limited))


def _deleting(body: Json, pods: Sequence[Pod], caveat: str) -> Stuck:
    fix, name = f"delete {counted(len(pods), 'old pod')}", body["metadata"]["name"]
    advice = f"{fix}, which StatefulSet {name} then creates from its new template{caveat}"
    return Stuck(
        f", and its StatefulSet's template has changed, but no pod is being replaced; {fix}",
        deleting(body, body["metadata"]["namespace"], [pod.name for pod in pods], advice),
    )


def _stopping(deployment: Json, count: int, kept: int, caveat: str) -> Stuck | None:
    """Have it stop `count` old pods, which leaves `kept`. None if it is about to anyway."""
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
    stops = counted(count, "old pod") + _OUTAGE * (kept < 1) + caveat
    return Stuck(
        f", and the rolling update stops no old pod until a new one is ready; {fix}",
        Remedy(f"{fix}, so that Deployment {name} first stops {stops}", commands),
    )
