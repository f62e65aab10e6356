"""From admitted pods to the questions about room: how many are new, and which pods make way."""

from dataclasses import dataclass, field
from functools import cached_property

from hami_operator.admission.trial import Question
from hami_operator.console.fit import objects, rollouts
from hami_operator.console.fit.native import Quotas
from hami_operator.console.fit.tried import Fault, Part, Tried
from hami_operator.console.forms import Form
from hami_operator.console.text import natural
from hami_operator.formats import Json
from hami_operator.formats.limits import Defaults
from hami_operator.formats.pods import read_pod
from hami_operator.formats.publication import PublicSettings
from hami_operator.scheduling.fitting import MOST_SPARE

_RUN_TO_COMPLETION = ("Job", "CronJob", "JobSet")


@dataclass
class Case:
    """One workload."""

    tried: Tried
    part: Part
    wanted: int
    is_counted: bool
    """The user has said how many."""
    kept: list[Json] = field(default_factory=list)
    """Its pods that run already, and stay."""
    old: list[Json] = field(default_factory=list)
    stale: list[Json] = field(default_factory=list)
    """Those of the old pods that wait, with an earlier template."""
    staying: int = 0
    """As in a `Batch`."""
    over_quota: str = ""
    """What keeps some of its pods from being created."""
    stuck_on_quota: str = ""
    """What keeps a new pod from being created beside the old ones."""
    stuck_by: int = 0
    """As in an `Outcome`, for that."""
    faults: list[Fault] = field(default_factory=list)
    new: int = 0
    """How many pods would be created."""
    spare: int = MOST_SPARE
    """How many more Kubernetes' quotas would let be."""

    @property
    def is_placed(self) -> bool:
        faults = (self.tried.fault, self.part.fault)
        return bool(self.part.pod) and not any(each and each.final for each in faults)

    @cached_property
    def held_back(self) -> set[str]:
        """The names of the pods that keep an earlier template."""
        tried = self.tried
        is_updated = not tried.same_pods or any(each.outdated for each in tried.owned)
        applies = tried.existing and is_updated and self.is_placed
        return set(rollouts.held_back(tried.body, self.wanted) if applies else ())

    @property
    def had_dry_run(self) -> bool:
        return "managedFields" in objects.section(self.part.pod or {}, "metadata")

    def form(self, settings: PublicSettings) -> Form | None:
        """None if pods of it stay: another request would replace those too."""
        body = self.part.pod if self.had_dry_run else self.part.workload.pod
        return Form(body, settings) if body and not self.kept else None

    def question(self) -> Question:
        body, count, pod = self.tried.body, self.part.workload.count, self.part.pod
        assert pod is not None
        metadata = pod["metadata"] | {"name": objects.name(body), "namespace": self.tried.namespace}
        metadata.pop("managedFields", None)
        uid = (self.tried.existing or {}).get("metadata", {}).get("uid")
        is_run = body["kind"] in _RUN_TO_COMPLETION
        return Question(
            {"metadata": metadata, "spec": pod["spec"]},
            self.new,
            owner="" if objects.is_pod(body) else (self.kept and uid) or objects.title(body),
            job=is_run,
            at_first=count.at_first,
            old=tuple(each["metadata"]["uid"] for each in self.old),
            staying=self.staying,
            each_node=body["kind"] == "DaemonSet",
        )


def cases(tried: Tried, replicas: int | None, least: int, defaults: Defaults) -> list[Case]:
    """An object's old pods all go to its first workload that is placed."""
    left = [each for each in tried.owned if not each.pod["metadata"].get("deletionTimestamp")]
    left.sort(key=lambda each: natural(objects.name(each.pod)))  # The last leaves first.
    found = [
        Case(tried, part, replicas or max(least, part.workload.count.pods), bool(replicas))
        for part in tried.parts
    ]
    for case in found:
        if case.part.pod and tried.body["kind"] != "DaemonSet":
            request, held = read_pod(case.part.pod, defaults).request, case.held_back
            alike = (
                pod
                for pod, outdated in left
                if pod["spec"].get("nodeName")
                if objects.name(pod) in held
                or (tried.same_pods and not outdated and read_pod(pod, defaults).request == request)
            )
            case.kept = list(alike)[: case.wanted]
            kept = set(map(id, case.kept))
            left = [each for each in left if id(each.pod) not in kept]
        case.new = case.wanted - len(case.kept)
    if first := next((case for case in found if case.part.pod), None):
        first.old = [each.pod for each in left]
    if first and first.old and first.is_placed:  # A refused strategy may be malformed.
        is_settled = tried.same_pods and tried.body["kind"] == "DaemonSet"
        first.staying = 0 if is_settled else rollouts.staying(tried.body, first.wanted, first.new)
        members = set(rollouts.members(tried.body, first.wanted))
        first.stale = [
            pod
            for pod, outdated in left
            if (outdated or not tried.same_pods) and not pod["spec"].get("nodeName")
            if not members or objects.name(pod) in members
            if objects.name(pod) not in first.held_back
        ]
    return found


def count_against(quotas: Quotas, placed: list[Case]) -> None:
    """Leaves each case with as many new pods as Kubernetes would create."""
    for case in placed:
        for pod in case.old:
            quotas.count(pod, -1)
    for case in placed:
        assert case.part.pod is not None
        most, case.over_quota = quotas.most(case.part.pod, case.new)
        case.new = most
        _roll(quotas, case, case.part.pod)
    for case in placed:
        case.spare = quotas.most(case.part.pod or {}, MOST_SPARE)[0]


def _roll(quotas: Quotas, case: Case, new: Json) -> None:
    """Count the new pods one by one, each beside the old ones that are still there."""
    old, made = [pod for pod in case.old if pod["spec"].get("nodeName")], 0
    for pod in old:
        quotas.count(pod, 1)
    while old:
        if made == case.new or len(old) + made > case.staying - case.stuck_by:
            quotas.count(old.pop(), -1)
        elif lack := quotas.most(new, 1)[1]:
            case.stuck_on_quota, case.stuck_by = lack, case.staying - len(old) - made + 1
        else:
            quotas.count(new, 1)
            made += 1
    quotas.count(new, case.new - made)


def count_daemons(quotas: Quotas, case: Case, nodes: int) -> None:
    """How many pods a DaemonSet has is known only once there has been a look at the nodes."""
    assert case.part.pod is not None
    more, lack = quotas.most(case.part.pod, max(0, nodes - case.new))
    quotas.count(case.part.pod, more)
    case.new, case.over_quota = case.new + more, case.over_quota or lack
