"""The pods of a run. An arrival is one pod, or all the members of a group."""

from hami_operator.formats import names
from hami_operator.sandbox.kubelet import STOP
from hami_operator.sandbox.reporter import IDLE
from tests.bodies import apart, container

MEMORY = 16000
PRIORITIES = {"chaos-low": 10, "chaos-middle": 20, "chaos-high": 30}
POOL = {"pool": "churn"}
GUARDED = {"guarded": "yes"}
DEMAND = {"": 25, "greedy": 30, "modest": 10, "rival": 17, "tenant": 18}
"""By team. The first is the lab's own namespace, which is in no queue."""
SLEEPY = {"hami.io/idle-after": "30m"}
IDLENESS = ("3600", "60", None)
"""For long enough, for too short a time, and busy."""
_ORDINARY = {"one": 72, "wide": 6, "pair": 7, "init": 6, "whole": 2, "plain": 2, "group": 5}
_URGENT = {"one": 2, "wide": 1, "whole": 3, "plain": 1, "group": 4}


class Arrivals:
    def __init__(self, lab, rng):
        self._lab, self._rng, self._serial = lab, rng, 0

    def ordinary(self):
        return self._draw(_ORDINARY, priorities=(88, 8, 4), cpus=(0, 0, "500m", 1, 1, 2, 4), odd=1)

    def urgent(self):
        return self._draw(_URGENT, priorities=(0, 1, 2), cpus=(0, 1, 4, 10), odd=4)

    def reclaimer(self):
        """It outranks nobody, and its queue is seldom at its guarantee."""
        shapes, demand = {"whole": 3, "wide": 1}, {"modest": 1, "rival": 1}
        return self._draw(shapes, priorities=(1, 0, 0), cpus=(0, 1, 4), odd=1, demand=demand)

    def _draw(self, shapes, priorities, cpus, odd, demand=DEMAND):
        """`odd` multiplies the chances of anti-affinity and of the extended resource."""
        rng = self._rng
        self._serial += 1
        name, shape = f"p{self._serial}", rng.choices(list(shapes), list(shapes.values()))[0]
        priority = rng.choices(list(PRIORITIES), priorities)[0]
        spec = {"priorityClassName": priority, "nodeSelector": POOL}
        labels = dict(GUARDED) if rng.random() < 0.2 else {}
        annotations = {STOP: str(rng.choice((0, 0, 0, 0.3, 1)))}
        host = {"cpu": rng.choice(cpus)} | ({"fabric": 1} if rng.random() < 0.04 * odd else {})
        if rng.random() < (0.4 if shape == "group" else 0.08 * odd):
            labels["family"] = family = name if shape == "group" else rng.choice("ab")
            spec |= apart(family=family)
        members, init, size = [self._share(**host)], [], 1
        match shape:
            case "wide":
                members = [self._share(gpu=2, **host)]
            case "pair":
                members += [container("log"), self._share("side")]
            case "init":
                init = [self._share("setup")]
            case "whole":
                members = [container(gpu=1, mem=MEMORY, cores=100, **host)]
            case "plain":
                members = [container(**host)]
                spec["schedulerName"] = names.SCHEDULER
            case "group":
                minimum = rng.randint(2, 3)
                labels[names.GROUP_LABEL], annotations[names.GROUP_MINIMUM] = name, str(minimum)
                size = minimum + rng.randint(0, 1)
        team = rng.choices(list(demand), list(demand.values()))[0]
        namespace = f"{self._lab.namespace}-{team}" if team else self._lab.namespace
        if team and rng.random() < 0.08:
            annotations[names.PREEMPTIBLE] = "false"
        if shape not in ("group", "plain") and rng.random() < 0.02:
            annotations |= SLEEPY | {IDLE: rng.choice(IDLENESS[:2])}
        spec["restartPolicy"] = rng.choice(("Always", "Never"))
        options = {"init": init, "labels": labels, "annotations": annotations, "spec": spec}
        bodies = [self._lab.body(f"{name}-{i}", *members, **options) for i in range(size)]
        return [body | {"metadata": body["metadata"] | {"namespace": namespace}} for body in bodies]

    def _share(self, name="main", gpu=1, **host):
        memory, cores = self._rng.randrange(1000, 8001, 500), self._rng.choice((5, 10, 20, 30, 50))
        return container(name, gpu=gpu, mem=memory, cores=cores, **host)
