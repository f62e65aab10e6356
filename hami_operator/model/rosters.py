"""The live pods that carry one group label."""

from typing import NamedTuple

from immutables import Map

from hami_operator.model.maps import counted, put
from hami_operator.model.pods import Group, Pod


def takes_part(pod: Pod) -> bool:
    return pod.ours and not (pod.terminating or pod.gated)


class Roster(NamedTuple):
    members: Map[str, Pod] = Map()
    counts: Map[tuple[Group, bool], int] = Map()
    """Of the members that take part, by their group and whether they are bound."""
    newest: str = ""
    """When its last member was created."""
    firm: int = 0
    """How many members are not preemptible."""

    def plus(self, pod: Pod) -> "Roster":
        members, firm = self.members.set(pod.uid, pod), self.firm + (not pod.preemptible)
        return Roster(members, self._counting(pod, 1), max(self.newest, pod.created), firm)

    def minus(self, pod: Pod) -> "Roster":
        members, firm = put(self.members, pod.uid, None), self.firm - (not pod.preemptible)
        return Roster(members, self._counting(pod, -1), self.newest, firm)

    def _counting(self, pod: Pod, change: int) -> Map[tuple[Group, bool], int]:
        assert pod.group is not None
        return counted(self.counts, (pod.group, bool(pod.node)), change * takes_part(pod))
