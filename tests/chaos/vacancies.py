"""Which new pod replaces one that was moved, or evicted as idle."""

from collections import Counter
from dataclasses import dataclass

from tests.chaos.objects import Pod


@dataclass(eq=False)
class Move:
    """From the eviction until the replacement is bound or deleted."""

    stand_in: Pod
    """The victim, as if it were on its berth."""
    leavers: tuple
    """The UIDs of the pods that may have to go before the berth is free."""
    heir: str = ""
    failed: bool = False


def stand_in(pods, berth):
    """None if its victim is not among the pods, which are by UID."""
    pod = pods.get(berth.victim)
    return pod and pod._replace(node=berth.node, shares=berth.shares, leaving=False, evicted="")


class Vacancies:
    def __init__(self):
        self.moves, self.meek = [], set()
        """The second has the UIDs of idle pods' replacements, whether or not they are marked."""
        self._plans, self._idle_owners = {}, Counter()
        self._expected = set()
        """The UIDs of the pods that some plan has named as idle."""

    def see(self, old, new):
        if new and not new.node:
            self._expected |= set(new.idlers)
            self._plans |= dict.fromkeys([*new.idlers, *(b.victim for b in new.berths)], new)
            self._plans |= {uid: None for uid in new.victims if self._is_dropped(uid, new)}
        if old and old.uid in self._expected and not (new and new.staying):
            # The operator cannot tell whether its eviction or somebody's deletion came first.
            self._idle_owners.setdefault(old.owner, 0)
        if new and new.evicted and old and old.staying:
            self._open(new)
        elif new and new.owner and not old:
            self._fill(new)
        elif old and not old.node and not (new and new.waiting):
            self._close(old, new)

    def is_wrongly_marked(self, old, new):
        """One controller's pods are alike, so the mark may go to any of them."""
        marked = new and new.meek and not (old and old.meek)
        return marked and new.owner not in self._idle_owners

    def _is_dropped(self, uid, asker):
        """A later plan has it as an ordinary victim. In a group only one member has the list."""
        earlier = self._plans.get(uid)
        if not earlier or earlier is asker or asker.patient:
            return False
        return earlier.uid == asker.uid or earlier.party != asker.party

    def _open(self, victim):
        if not (asker := self._plans.pop(victim.uid, None)):
            return
        if berth := next((each for each in asker.berths if each.victim == victim.uid), None):
            self.moves.append(Move(stand_in({victim.uid: victim}, berth), asker.victims))
        else:
            self._idle_owners[victim.owner] += 1

    def _fill(self, pod):
        if move := next((m for m in self._of(pod.owner) if not m.heir), None):
            move.heir = pod.uid
        elif self._idle_owners.get(pod.owner):
            self._idle_owners[pod.owner] -= 1
            self.meek.add(pod.uid)

    def _close(self, old, new):
        """One controller's pods are alike, and may take each other's berths."""
        moves = self._of(old.owner)
        if own := next((each for each in moves if each.heir == old.uid), None):
            place = new and (new.node, new.shares)
            taken = next((m for m in moves if (m.stand_in.node, m.stand_in.shares) == place), own)
            own.heir = taken.heir
            self.moves.remove(taken)

    def _of(self, owner):
        return [each for each in self.moves if each.stand_in.owner == owner]
