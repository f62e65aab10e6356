"""The pods of real controllers. They come back when they end, so they last the whole run."""

from hami_operator.cluster.api import path
from hami_operator.sandbox.kubelet import STOP
from tests.chaos.arrivals import GUARDED, SLEEPY
from tests.chaos.fleet import FLEET, POOL, SHARED

MOVABLE = {"hami.io/movable": "true"}
_PLURALS = {"ReplicaSet": "replicasets", "StatefulSet": "statefulsets"}
_SERVICES = (
    ("", "ReplicaSet", 2, "low", MOVABLE, {"mem": 3000, "cores": 10, "labels": GUARDED}),
    ("", "StatefulSet", 1, "low", MOVABLE, {"mem": 2000, "cores": 10, "gpu": 2}),
    ("greedy", "ReplicaSet", 2, "low", MOVABLE, {"mem": 2500, "cores": 5, "cpu": 1}),
    ("", "ReplicaSet", 1, "middle", SLEEPY, {"mem": 8000, "cores": 30}),
    ("modest", "StatefulSet", 1, "middle", SLEEPY, {"mem": 6000, "cores": 30, "cpu": 1}),
)
"""An idle pod has no siblings, so that the checker can tell which pod replaces it."""


async def start(labs):
    """In the pool of the churn. The labs are by team."""
    for number, (team, kind, count, priority, consent, options) in enumerate(_SERVICES):
        spec = {"priorityClassName": f"chaos-{priority}", "nodeSelector": POOL | {FLEET: SHARED}}
        await control(labs[team], kind, f"s{number}", count, consent, spec=spec, **options)


async def control(lab, kind, name, count, consent, labels=None, **options):
    own = {"app": name}
    notes = consent | {STOP: "0.3"}
    body = lab.body(name, annotations=notes, labels=own | (labels or {}), **options)
    del body["metadata"]["name"]
    template = {"metadata": body["metadata"], "spec": body["spec"]}
    spec = {"replicas": count, "selector": {"matchLabels": own}, "template": template}
    await lab.apply(kind, _PLURALS[kind], name, spec, "apps/v1")


async def stop(lab):
    for plural in _PLURALS.values():
        await lab.api.call("DELETE", path(plural, lab.namespace, group="apps/v1"))
