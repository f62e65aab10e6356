"""Whether workloads would fit now. They are placed together, the highest priority first."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from immutables import Map

from hami_operator.admission.mutation import admit, check_quotas
from hami_operator.console.obstacles import Obstacles, obstacles
from hami_operator.console.spots import Holder, Spot, holders, spot
from hami_operator.console.why import GroupStatus, describe, group_status
from hami_operator.console.workloads import Workload
from hami_operator.formats import FormatError, Json, shown
from hami_operator.formats.choices import suggestion
from hami_operator.formats.pods import read_pod
from hami_operator.formats.refusals import words
from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.placement.hosts import has_host_room
from hami_operator.scheduling.foresight import foresee, hosts
from hami_operator.scheduling.planner import Planner
from hami_operator.scheduling.plans import Plan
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
        self._planner = Planner()
        self._seats: dict[str, Spot] = {}
        for pod in sorted(books.pods.values(), key=lambda pod: (pod.created, pod.key)):
            if pod.ours or pod.allocation:
                self._planner.placer.learn(pod)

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
        offered = hosts(self._books, pods[0], self._planner) if pods else []
        for pod in pods:
            while pod.uid not in self._seats and not answer.reason:
                outcome = foresee(self._books, pod, self._planner, offered)
                if isinstance(outcome, Refusal):
                    answer = self._refused(answer, pod, outcome)
                    break
                evicts += holders((*outcome.victims, *outcome.awaited))
                for seat in outcome.seats:
                    self._seats[seat.pod.uid] = spot(self._books, seat.node, seat.allocation)
                    self._planner.placer.learn(seat.pod)
                self._books = _carried_out(self._books, outcome)
                offered = self._still_offered(self._books, pod, outcome, offered)
        spots = [self._seats[pod.uid] for pod in pods if pod.uid in self._seats]
        return replace(answer, fits=not answer.reason, spots=spots, evicts=evicts)

    def _still_offered(
        self, books: Snapshot, pod: Pod, plan: Plan, offered: list[str]
    ) -> list[str]:
        """Placing a pod without rules changes nothing but its own node."""
        if plan.waits or pod.hosts.order_matters or books.repelled:
            return hosts(books, pod, self._planner)
        full = {seat.node for seat in plan.seats if not has_host_room(books.book(seat.node), pod)}
        return [name for name in offered if name not in full] if full else offered

    def _refused(self, answer: Answer, pod: Pod, refusal: Refusal) -> Answer:
        incomplete = refusal.reason in (Reason.GROUP_INCOMPLETE, Reason.GROUP_DISAGREES)
        # Only pods that really exist can be in the way.
        books = self._books._replace(shielded=Map(dict.fromkeys(self._seats, math.inf)))
        return replace(
            answer,
            reason=refusal.reason,
            message=words(refusal),
            group=group_status(self._books, pod),
            obstacles=Obstacles() if incomplete else obstacles(books, pod, self._planner),
        )

    def _with_spare(self, answer: Answer, pod: Pod) -> Answer:
        books, spare = self._books, 0
        offered = hosts(books, pod, self._planner)
        while spare < MOST_SPARE:
            copy = replace(pod, uid=f"spare/{spare}", group=None)
            if not (seat := self._planner.place(books, copy, offered)):
                break
            books, spare = _carried_out(books, Plan((seat,))), spare + 1
            offered = self._still_offered(books, pod, Plan((seat,)), offered)
        return replace(answer, spare=spare, spare_is_floor=spare == MOST_SPARE)


def _carried_out(books: Snapshot, plan: Plan) -> Snapshot:
    for leaver in (*plan.victims, *plan.awaited):
        books = books.without_pod(leaver.pod.uid)
    for pod, node, allocation, *_ in plan.seats:
        books = books.with_pod(replace(pod, node=node, allocation=allocation))
    return books


def _unchecked(workloads: Sequence[Workload], books: Snapshot) -> Iterator[str]:
    """What only kube-scheduler and the API server look at. The first few are in the manifest."""
    specs = [each.pod["spec"] for each in workloads]
    volumes = [volume for spec in specs for volume in spec.get("volumes", ())]
    present = {
        "its volumes": any("persistentVolumeClaim" in v or "ephemeral" in v for v in volumes)
        or any(each.kind == "StatefulSet" for each in workloads),
        "its resource claims": any("resourceClaims" in spec for spec in specs),
        "its scheduling gates": any("schedulingGates" in spec for spec in specs),
        "its RuntimeClass": any("runtimeClassName" in spec for spec in specs),
        "its nodeName": any("nodeName" in spec for spec in specs),
    }
    yield from (what for what, found in present.items() if found)
    if any(pod.ours and not pod.node for pod in books.pods.values()):
        yield "pods that already wait"
    yield from ("LimitRanges", "other quotas", "other webhooks")
