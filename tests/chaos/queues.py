"""What the queues use, and what they may.

An entry counts each vendor's cards apart, so each vendor has a copy of the whole tree.
"""

from collections import Counter

from tests.chaos.vendors import NAMES

CARD = 1_000_000


class Queues:
    def __init__(self):
        self.by_name, self._paths, self.cards = {}, {}, {}
        """The last has the memory and cores of every card that there has been."""

    def see(self, queues):
        self.by_name, self._paths = {}, {}
        for queue in queues.values():
            path = [queue.name]
            while (parent := queues[path[-1]].parent) in queues:
                path.append(parent)
            for vendor in NAMES:
                own = tuple(f"{name} on {vendor}" if vendor else name for name in path)
                amounts = (vendor and queue.others) or (queue.guaranteed, queue.limit)
                self.by_name[own[0]] = queue._replace(guaranteed=amounts[0], limit=amounts[1])
                self._paths |= {(namespace, vendor): own for namespace in queue.namespaces}

    def path(self, pod):
        """Its queue, and then the ancestors. Empty for a pod in no queue."""
        return self._paths.get((pod.namespace, pod.vendor), ())

    def apart(self, pod, other):
        """The pod's queues that are not the other's too."""
        return [name for name in self.path(pod) if name not in self.path(other)]

    def are_related(self, pod, other):
        return not set(self.path(pod)).isdisjoint(self.path(other))

    def outranks(self, pod, other):
        higher = pod.priority > other.priority and not pod.meek
        return higher and self.path(other) in ((), self.path(pod))

    def size(self, taken):
        """Of each card, the greater of the parts of its memory and of its cores.

        An imagined card has the name of a real one, a space and more.
        """
        total = 0
        for card, (m, c, _) in taken.items():
            memory, cores, _ = self.cards[card.partition(" ")[0]]
            total += CARD if c >= 100 else max(m * CARD // memory, c * CARD // cores)
        return total

    def bill(self, pod, taken):
        """By queue, and for a pod that is not preemptible also by (queue, "firm")."""
        if not (path := self.path(pod)):
            return Counter()
        firm = [] if pod.preemptible else [(path[0], "firm")]
        return Counter(dict.fromkeys([*path, *firm], self.size(taken)))

    def guarantee(self, name):
        return self.by_name[name].guaranteed * CARD

    def overdrawn(self, use, bill):
        """The accounts of the bill that are past their bounds, if it is added to the use."""
        return [key for key, size in bill.items() if size and use[key] + size > self._bound(key)]

    def _bound(self, key):
        return self.by_name[key].limit * CARD if key in self.by_name else self.guarantee(key[0])
