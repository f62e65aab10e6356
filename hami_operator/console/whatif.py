"""Whether workloads would fit now. They are placed together, the highest priority first."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from immutables import Map

from hami_operator.admission.mutation import admit, check_quotas
from hami_operator.console import forecasts
from hami_operator.console.forecasts import Holder, Spot
from hami_operator.console.obstacles import Obstacles, obstacles
from hami_operator.console.why import GroupStatus, describe, group_status
from hami_operator.console.workloads import Workload
from hami_operator.formats import FormatError, Json, names, shown
from hami_operator.formats.choices import suggestion
from hami_operator.formats.limits import containers, resources
from hami_operator.formats.pods import read_pod
from hami_operator.formats.refusals import words
from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.waiting import Claim
from hami_operator.placement.decisions import Decider
from hami_operator.placement.hosts import has_host_room
from hami_operator.settings import OperatorSettings

MOST_PODS = 10_000
MOST_SPARE = 200


@dataclass(frozen=True)
class Answer:
    kind: str
    namespace: str
    name: str
    wanted: int
    fits: bool = False
    request: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    spots: list[Spot] = field(default_factory=list)
    """One for each pod that fits."""
    evicts: list[Holder] = field(default_factory=list)
    spare: int | None = None
    """How many more would fit without eviction, on top of all the workloads."""
    spare_is_floor: bool = False
    reason: str = ""
    """Of the first pod that does not fit."""
    message: str = ""
    group: GroupStatus | None = None
    obstacles: Obstacles = Obstacles()


@dataclass(frozen=True)
class Answers:
    fits: bool
    workloads: list[Answer]
    skipped: list[str]
    not_considered: list[str]


class WhatIf:
    def __init__(
        self, books: Snapshot, settings: OperatorSettings, classes: Mapping[str, Json]
    ) -> None:
        self._books, self._settings, self._classes = books, settings, classes
        self._decider = Decider()
        self._seats: dict[str, Spot] = {}
        for pod in sorted(books.pods.values(), key=lambda pod: (pod.created, pod.key)):
            if pod.ours or pod.allocation:
                self._decider.placer.learn(pod)

    def answer(self, workloads: Sequence[Workload], skipped: list[str]) -> Answers:
        if sum(each.replicas for each in workloads) > MOST_PODS:
            raise FormatError(f"that is more than {MOST_PODS:,} pods; ask about fewer")
        unchecked = [*_unchecked(workloads, self._books)]
        admitted = [self._admitted(each) for each in workloads]
        copies = [
            [replace(pod, uid=f"{at}/{n}", name=f"{pod.name}-{n}") for n in range(answer.wanted)]
            if pod
            else []
            for at, (answer, pod) in enumerate(admitted)
        ]
        # A group can span several workloads, so all the pods exist before any is placed.
        for copy in chain(*copies):
            self._books = self._books.with_pod(copy)
        answers = [answer for answer, _ in admitted]
        ranked = sorted((-pod.priority, at) for at, (_, pod) in enumerate(admitted) if pod)
        for _, at in ranked:
            answers[at] = self._place(answers[at], copies[at])
        answers = [
            self._with_spare(answer, pod) if pod and answer.fits and pod.request.asks else answer
            for answer, (_, pod) in zip(answers, admitted, strict=True)
        ]
        return Answers(all(each.fits for each in answers), answers, skipped, unchecked)

    def _admitted(self, workload: Workload) -> tuple[Answer, Pod | None]:
        kind, name, namespace, replicas, template = workload
        answer, settings = Answer(kind, namespace, name, replicas), self._settings
        metadata = template["metadata"] | {"name": name, "namespace": namespace}
        try:
            spec = template["spec"] | self._priority(template["spec"])
            body, warnings = admit({"metadata": metadata, "spec": spec}, settings)
            check_quotas(body, self._books, settings)
            pod = read_pod(body, settings.defaults)
            hash(pod)
            if pod.problem:
                raise FormatError(pod.problem)
        except FormatError as error:
            return replace(answer, reason=Reason.BAD_REQUEST, message=str(error)), None
        except (AttributeError, KeyError, TypeError):
            raise FormatError(
                f"{kind} {name}: the pod's spec is malformed; kubectl apply --dry-run=server "
                "names the field"
            ) from None
        answer = replace(answer, request=describe(pod) or ["no GPU"], warnings=warnings)
        if pod.request.asks and not pod.ours:
            message = f"only {settings.scheduler_name} gives out cards; remove its schedulerName"
            return replace(answer, reason="WrongScheduler", message=message), None
        return answer, replace(pod, node="", gated=False)

    def _priority(self, spec: Json) -> Json:
        """What the API server's own admission would fill in."""
        if not (name := spec.get("priorityClassName")):
            defaults = (each for each in self._classes.values() if each.get("globalDefault"))
            chosen = min(defaults, key=lambda each: each["value"], default={})
        elif not (chosen := self._classes.get(name, {})):
            advice = suggestion(name, self._classes) if self._classes else "create it"
            raise FormatError(f"there is no PriorityClass {shown(name)}; {advice}")
        return {
            "priority": chosen.get("value", 0),
            "priorityClassName": chosen.get("metadata", {}).get("name", ""),
            "preemptionPolicy": chosen.get("preemptionPolicy"),
        }

    def _place(self, answer: Answer, pods: Sequence[Pod]) -> Answer:
        evicts: list[Holder] = []
        offered = forecasts.hosts(self._books, pods[0]) if pods else []
        for pod in pods:
            while pod.uid not in self._seats and not answer.reason:
                outcome = forecasts.forecast(self._books, pod, self._decider, offered)
                if isinstance(outcome, Refusal):
                    answer = self._refused(answer, pod, outcome)
                    break
                leaving = forecasts.victims(self._books, outcome)
                evicts += leaving
                self._carry_out(outcome)
                if leaving or not all(self._has_room(claim.node, pod) for claim in outcome):
                    offered = forecasts.hosts(self._books, pod)
        spots = [self._seats[pod.uid] for pod in pods if pod.uid in self._seats]
        return replace(answer, fits=not answer.reason, spots=spots, evicts=evicts)

    def _has_room(self, node: str, pod: Pod) -> bool:
        return has_host_room(self._books.nodes[node], pod.request)

    def _carry_out(self, claims: Sequence[Claim]) -> None:
        for pod, node, allocation, _, victims, _ in claims:
            for uid in victims:
                self._books = self._books.without_pod(uid)
            self._books = self._books.with_pod(replace(pod, node=node, allocation=allocation))
            self._seats[pod.uid] = forecasts.spot(self._books, node, allocation)
            self._decider.placer.learn(pod)

    def _refused(self, answer: Answer, pod: Pod, refusal: Refusal) -> Answer:
        incomplete = refusal.reason in (Reason.GROUP_INCOMPLETE, Reason.GROUP_DISAGREES)
        # Only pods that really exist can be in the way.
        books = self._books._replace(shielded=Map(dict.fromkeys(self._seats, math.inf)))
        return replace(
            answer,
            reason=refusal.reason,
            message=words(refusal),
            group=group_status(self._books, pod),
            obstacles=Obstacles() if incomplete else obstacles(books, pod, self._decider),
        )

    def _with_spare(self, answer: Answer, pod: Pod) -> Answer:
        spare = forecasts.copies(self._books, pod, self._decider, MOST_SPARE)
        return replace(answer, spare=spare, spare_is_floor=spare == MOST_SPARE)


def _unchecked(workloads: Sequence[Workload], books: Snapshot) -> Iterator[str]:
    """What only kube-scheduler and the API server look at. The first few are in the manifest."""
    specs = [each.pod["spec"] for each in workloads]
    members = [body for spec in specs for _, body in containers(spec)]
    volumes = [volume for spec in specs for volume in spec.get("volumes", ())]
    known = ("cpu", "memory", *names.RESOURCES)
    present = {
        "its volumes": any("persistentVolumeClaim" in v or "ephemeral" in v for v in volumes)
        or any(each.kind == "StatefulSet" for each in workloads),
        "its host ports": any("hostPort" in p for each in members for p in each.get("ports", ())),
        "its spread constraints": any("topologySpreadConstraints" in spec for spec in specs),
        "its resource claims": any("resourceClaims" in spec for spec in specs),
        "its scheduling gates": any("schedulingGates" in spec for spec in specs),
        "its RuntimeClass": any("runtimeClassName" in spec for spec in specs),
        "its nodeName": any("nodeName" in spec for spec in specs),
    }
    yield from (what for what, found in present.items() if found)
    others = {name for each in members for name in resources(each) if name not in known}
    yield from (f"its {name}" for name in sorted(others))
    if any(pod.ours and not pod.node for pod in books.pods.values()):
        yield "pods that already wait"
    yield from ("pod affinity", "pods per node", "LimitRanges", "other quotas", "other webhooks")
