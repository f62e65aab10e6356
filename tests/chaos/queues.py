"""What the queues use, and what they may. All cards are of one model and size."""

from collections import Counter

CARD = 1_000_000


class Queues:
    def __init__(self):
        self.by_name, self._paths, self.card = {}, {}, (1, 1)

    def see(self, queues):
        self.by_name, self._paths = queues, {}
        for queue in queues.values():
            path = [queue.name]
            while (parent := queues[path[-1]].parent) in queues:
                path.append(parent)
            self._paths |= dict.fromkeys(queue.namespaces, tuple(path))

    def path(self, pod):
        """Its queue, and then the ancestors. Empty for a pod in no queue."""
        return self._paths.get(pod.namespace, ())

    def apart(self, pod, other):
        """The pod's queues that are not the other's too."""
        return [name for name in self.path(pod) if name not in self.path(other)]

    def are_related(self, pod, other):
        return not set(self.path(pod)).isdisjoint(self.path(other))

    def outranks(self, pod, other):
        higher = pod.priority > other.priority and not pod.meek
        return higher and self.path(other) in ((), self.path(pod))

    def size(self, amounts):
        """Of each card, the greater of the parts of its memory and of its cores."""
        memory, cores = self.card
        return sum(max(m * CARD // memory, c * CARD // cores) for m, c, *_ in amounts)

    def bill(self, pod, amounts):
        """By queue, and for a pod that is not preemptible also by (queue, "firm")."""
        if not (path := self.path(pod)):
            return Counter()
        firm = [] if pod.preemptible else [(path[0], "firm")]
        return Counter(dict.fromkeys([*path, *firm], self.size(amounts)))

    def guarantee(self, name):
        return self.by_name[name].guaranteed * CARD

    def overdrawn(self, use, bill):
        """The accounts of the bill that are past their bounds, if it is added to the use."""
        return [key for key, size in bill.items() if size and use[key] + size > self._bound(key)]

    def _bound(self, key):
        return self.by_name[key].limit * CARD if key in self.by_name else self.guarantee(key[0])
