"""From admitted pods to the questions about room: how many are new, and which pods make way."""

from dataclasses import dataclass, field

from hami_operator.admission.trial import Question
from hami_operator.console.controllers import most_unavailable
from hami_operator.console.fit import objects
from hami_operator.console.fit.native import Quotas
from hami_operator.console.fit.tried import Part, Tried
from hami_operator.console.forms import Form
from hami_operator.formats import Json
from hami_operator.formats.limits import Defaults
from hami_operator.formats.pods import read_pod
from hami_operator.scheduling.fitting import MOST_SPARE
from hami_operator.settings import OperatorSettings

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
    staying: int = 0
    """As in a `Batch`."""
    over_quota: str = ""
    """What keeps some of its pods from being created."""
    stuck_on_quota: str = ""
    """What keeps the first new pod from being created beside the old ones."""
    new: int = 0
    """How many pods would be created."""
    spare: int = MOST_SPARE
    """How many more Kubernetes' quotas would let be."""

    @property
    def is_placed(self) -> bool:
        faults = (self.tried.fault, self.part.fault)
        return bool(self.part.pod) and not any(each and each.final for each in faults)

    @property
    def had_dry_run(self) -> bool:
        return "managedFields" in objects.section(self.part.pod or {}, "metadata")

    def form(self, settings: OperatorSettings) -> Form | None:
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
    found = [
        Case(tried, part, replicas or max(least, part.workload.count.pods), bool(replicas))
        for part in tried.parts
    ]
    for case in found:
        if case.part.pod and tried.same_pods and tried.body["kind"] != "DaemonSet":
            request = read_pod(case.part.pod, defaults).request
            alike = (
                each.pod
                for each in left
                if each.pod["spec"].get("nodeName")
                and not each.outdated
                and read_pod(each.pod, defaults).request == request
            )
            case.kept = list(alike)[: case.wanted]
            kept = set(map(id, case.kept))
            left = [each for each in left if id(each.pod) not in kept]
        case.new = case.wanted - len(case.kept)
    if first := next((case for case in found if case.part.pod), None):
        first.old = [each.pod for each in left]
    if first and first.old and first.is_placed:  # A refused strategy may be malformed.
        first.staying = max(0, first.new - most_unavailable(tried.body, first.wanted))
    return found


def count_against(quotas: Quotas, placed: list[Case]) -> None:
    """Leaves each case with as many new pods as Kubernetes would create."""
    for case in placed:
        for pod in case.old:
            quotas.count(pod, -1)
    for case in placed:
        assert case.part.pod is not None
        most, case.over_quota = quotas.most(case.part.pod, case.new)
        staying = [pod for pod in case.old if pod["spec"].get("nodeName")][: case.staying]
        for pod in staying:
            quotas.count(pod, 1)
        case.stuck_on_quota = quotas.most(case.part.pod, min(1, most))[1]
        for pod in staying:
            quotas.count(pod, -1)
        case.new = most
        quotas.count(case.part.pod, most)
    for case in placed:
        case.spare = quotas.most(case.part.pod or {}, MOST_SPARE)[0]


def count_daemons(quotas: Quotas, case: Case, nodes: int) -> None:
    """How many pods a DaemonSet has is known only once there has been a look at the nodes."""
    assert case.part.pod is not None
    more, lack = quotas.most(case.part.pod, max(0, nodes - case.new))
    quotas.count(case.part.pod, more)
    case.new, case.over_quota = case.new + more, case.over_quota or lack
