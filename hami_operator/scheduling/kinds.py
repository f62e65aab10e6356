"""Pods that no rule can tell apart. What holds for one of them holds for the others."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from hami_operator.model.books import Snapshot
from hami_operator.model.pods import Pod
from hami_operator.placement.neighbours import Rules
from hami_operator.scheduling.evidence import Evidence
from hami_operator.scheduling.slices import Search, mapped
from hami_operator.scheduling.trials import rules_for

EvidenceOf = Callable[[Pod], Evidence]


def likeness(books: Snapshot, pod: Pod, volumes: bool = True) -> Hashable:
    """Labels count only if some rule looks at them: an indexed Job's pods each have their own."""
    own = set(pod.hosts.label_keys())
    labels = frozenset(
        item for item in pod.labels.items() if item[0] in own or item[0] in books.label_keys
    )
    hosts = (
        pod.hosts if volumes else pod.hosts._replace(unmodelled=("",) * bool(pod.hosts.unmodelled))
    )
    standing = pod.priority, pod.may_preempt, pod.meek, pod.preemptible, pod.traits, pod.problem
    return pod.namespace, pod.request, hosts, labels, standing


class Kind(NamedTuple):
    pods: Sequence[Pod]
    rules: Rules
    evidence: Evidence

    @property
    def pod(self) -> Pod:
        return self.pods[0]

    def allows(self, node: str, now: float) -> bool:
        return self.evidence.allows(self.pod, node, now)

    def allows_victims(self, node: str) -> bool:
        return self.evidence.allows_victims(self.pod, node)


def kinds_of(books: Snapshot, pods: Sequence[Pod], evidence_of: EvidenceOf) -> Search[list[Kind]]:
    """Pods with volumes of their own are one kind as long as those allow the same nodes."""
    alike: dict[Hashable, list[Pod]] = {}

    def file(pod: Pod) -> None:
        alike.setdefault((likeness(books, pod, volumes=False), evidence_of(pod).key), []).append(
            pod
        )

    yield from mapped(file, pods)
    kinds = []
    for members in alike.values():
        rules = yield from rules_for(books, members[0])
        kinds.append(Kind(members, rules, evidence_of(members[0])))
        if not len(kinds) % 16:
            yield
    return kinds
