"""The pods of a run. An arrival is one pod, or all the members of a group."""

from functools import partial

from hami_operator.formats import names
from hami_operator.sandbox.kubelet import STOP
from hami_operator.sandbox.reporter import IDLE
from tests.bodies import apart, container
from tests.chaos.fleet import FLEET, MEMORY, MIG, POOL, SHARED
from tests.chaos.vendors import ASCEND, CAMBRICON, NAMES

PRIORITIES = {"chaos-low": 10, "chaos-middle": 20, "chaos-high": 30}
GUARDED = {"guarded": "yes"}
DEMAND = {"": 25, "greedy": 30, "modest": 10, "rival": 17, "tenant": 18}
"""By team. The first is the lab's own namespace, which is in no queue."""
SLEEPY = {"hami.io/idle-after": "30m"}
IDLENESS = ("3600", "60", None)
"""For long enough, for too short a time, and busy."""
_ORDINARY = {"one": 72, "wide": 6, "pair": 7, "init": 6, "whole": 2, "plain": 2, "group": 5}
_URGENT = {"one": 2, "wide": 1, "whole": 3, "plain": 1, "group": 4}
EITHER = "either"
"""It may have a share of a card or an instance."""
_FLEETS = {SHARED: 62, EITHER: 5, MIG: 9, ASCEND: 12, CAMBRICON: 12}
OTHER_FLEETS = (MIG, ASCEND, CAMBRICON)
_SHAPES = {
    SHARED: _ORDINARY,
    EITHER: ("one", "wide"),
    MIG: ("one", "wide", "pair", "init", "whole", "group"),
    ASCEND: ("one", "pair", "init", "whole", "group"),
    CAMBRICON: ("one", "whole", "group"),
}
_SHARES = {
    MIG: ((1000, 3000, 4864, 5000, 9000, 15000), (5, 10, 10, 20, 30)),
    ASCEND: ((1000, 3000, 3072, 4000, 6144, 7000), (0,)),
    CAMBRICON: (range(4, 41, 2), (5, 10, 20, 30)),
}
"""The memory, in the vendor's units, and the cores to choose from."""
_LARGE = {SHARED: (MEMORY, 100), MIG: (40000, 100), ASCEND: (12288, 0), CAMBRICON: (60, 60)}


class Arrivals:
    def __init__(self, lab, rng):
        self._lab, self._rng, self._serial = lab, rng, 0

    def ordinary(self):
        fleet = self._rng.choices(list(_FLEETS), list(_FLEETS.values()))[0]
        cpus = (0, 0, "500m", 1, 1, 2, 4)
        return self._draw(fleet, _ORDINARY, priorities=(88, 8, 4), cpus=cpus, odd=1)

    def urgent(self, fleet=SHARED):
        return self._draw(fleet, _URGENT, priorities=(0, 1, 2), cpus=(0, 1, 4, 10), odd=4)

    def reclaimer(self, fleet=SHARED):
        """It outranks nobody, and its queue is seldom at its guarantee."""
        shapes, demand = {"whole": 3, "wide": 1}, {"modest": 1, "rival": 1}
        return self._draw(fleet, shapes, priorities=(1, 0, 0), cpus=(0, 1, 4), odd=1, demand=demand)

    def _draw(self, fleet, shapes, priorities, cpus, odd, demand=DEMAND):
        """`odd` multiplies the chances of anti-affinity and of the extended resource."""
        rng, share = self._rng, partial(self._share, fleet)
        shapes = {shape: weight for shape, weight in shapes.items() if shape in _SHAPES[fleet]}
        self._serial += 1
        name, shape = f"p{self._serial}", rng.choices(list(shapes), list(shapes.values()))[0]
        priority = rng.choices(list(PRIORITIES), priorities)[0]
        # The operator alone must keep a pod off another vendor's nodes.
        selector = POOL | ({FLEET: fleet} if fleet in (SHARED, MIG) else {})
        spec = {"priorityClassName": priority, "nodeSelector": selector}
        labels = dict(GUARDED) if rng.random() < 0.2 else {}
        # The churn would often delete a slow pod just as another is given an instance, and fail it.
        slow = (0,) if fleet in (MIG, EITHER) else (0, 0, 0, 0.3, 1)
        annotations = {STOP: str(rng.choice(slow))}
        host = {"cpu": rng.choice(cpus)} | ({"fabric": 1} if rng.random() < 0.04 * odd else {})
        if rng.random() < (0.4 if shape == "group" else 0.08 * odd):
            labels["family"] = family = name if shape == "group" else rng.choice("ab")
            spec |= apart(family=family)
        members, init, size = [share(**host)], [], 1
        match shape:
            case "wide":
                members = [share(gpu=2, **host)]
            case "pair":
                members += [container("log"), share("side")]
            case "init":
                init = [share("setup")]
            case "whole":
                members = [_asking(fleet, "main", 1, *_LARGE[fleet], host)]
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

    def _share(self, fleet, name="main", gpu=1, **host):
        choices = _SHARES.get(fleet, (range(1000, 8001, 500), (5, 10, 20, 30, 50)))
        return _asking(fleet, name, gpu, *map(self._rng.choice, choices), host)


def _asking(fleet, name, cards, memory, cores, host):
    body = container(name, **host)
    limits = zip(NAMES.get(fleet, NAMES[""]), (cards, memory, cores), strict=False)
    given = body.setdefault("resources", {}).setdefault("limits", {})
    given |= {key: str(amount) for key, amount in limits if amount}
    return body
