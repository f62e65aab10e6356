"""What the checker reads from the stored objects.

It knows what the runs ask for: limits in MiB and cores in app and plain init containers, CPU, an
extended resource, a node selector, anti-affinity by host name, quotas without scopes, queues
that list their namespaces and have one entry for all models, and consent on the pod itself.
"""

import json
import re
from math import inf
from typing import NamedTuple

_COUNTED = ("cpu", "example.com/fabric")
_THOUSANDTHS = {"m": 1, "": 1000, "k": 1000**2}
_REMAKERS = ("ReplicaSet", "StatefulSet")
BY_SCHEDULER, BY_EVICTION = "PreemptionByScheduler", "EvictionByEvictionAPI"


class Finding(NamedTuple):
    kind: str
    detail: str


class Need(NamedTuple):
    """One container's, on each of its cards."""

    name: str
    init: bool
    cards: int
    memory: int
    cores: int


class Berth(NamedTuple):
    """The place that a plan keeps for the replacement of a pod that it moves."""

    victim: str
    node: str
    shares: tuple


class Pod(NamedTuple):
    key: str
    needs: tuple
    host: tuple = (0, 0)
    """Thousandths of each resource that kube-scheduler counts."""
    selector: tuple = ()
    labels: frozenset = frozenset()
    shuns: tuple = ()
    """It shares no node with a pod of its namespace that has one of these sets of labels."""
    priority: int = 0
    group: str = ""
    minimum: int = 1
    node: str = ""
    shares: tuple = ()
    """For each container, its (card, memory, cores)."""
    phase: str = "Pending"
    leaving: bool = False
    refused: bool = False
    evicted: str = ""
    """How, if it was."""
    victims: tuple = ()
    target: str = ""
    """The node on which it means to preempt."""
    kept: tuple = ()
    """The shares that the victims are to make room for."""
    received: tuple = ()
    """(container, memory, card), as the simulated device plugin served them."""
    uid: str = ""
    preemptible: bool = True
    patient: bool = False
    """Its room is kept until pods end by themselves."""
    outside: bool = False
    """It is behind the operator's gate."""
    owner: str = ""
    """The UID of the controller that will make it again."""
    movable: bool = False
    idle_after: float = inf
    meek: bool = False
    """It is marked as the replacement of an idle pod."""
    berths: tuple = ()
    """Of its victims, those that are moved."""
    idlers: tuple = ()
    """And those that are taken for idle, if they have a controller."""

    @property
    def namespace(self):
        return self.key.rpartition("/")[0]

    @property
    def party(self):
        return self.group or self.uid

    @property
    def live(self):
        return self.phase not in ("Succeeded", "Failed")

    @property
    def waiting(self):
        return self.live and not self.node and not self.leaving

    @property
    def staying(self):
        return self.live and bool(self.node) and not self.leaving and not self.evicted


class Node(NamedTuple):
    name: str
    cards: dict
    """The (memory, cores, slots) of each healthy card."""
    devices: int
    labels: dict
    host: tuple = (0, 0)


class Quota(NamedTuple):
    namespace: str
    memory: float
    cores: float
    cards: float = inf


class Queue(NamedTuple):
    name: str
    namespaces: tuple = ()
    guaranteed: float = 0
    limit: float = inf
    parent: str = ""


class Budget(NamedTuple):
    namespace: str
    labels: frozenset
    allowed: int

    def covers(self, pod):
        return pod.namespace == self.namespace and self.labels <= pod.labels


class Report(NamedTuple):
    node: str
    idle: dict
    """Seconds, by the pod's UID."""


class Change(NamedTuple):
    revision: int
    time: float
    kind: str
    """One of `pods`, `nodes`, `quotas`, `queues`, `budgets` and `reports`."""
    key: str
    value: Pod | Node | Quota | Queue | Budget | Report | None


def pods_in(changes):
    return (change.value for change in changes if change.kind == "pods" and change.value)


def is_loss(change, old):
    """Whether a pod was deleted, or a node or one of its cards removed."""
    new = change.value
    if not old or change.kind not in ("pods", "nodes"):
        return False
    if change.kind == "pods":
        return not new or (new.leaving and not old.leaving)
    return not new or new.devices < old.devices or not old.cards.keys() <= new.cards.keys()


def read_node(body):
    metadata, room = body["metadata"], body["status"]["allocatable"]
    listed = json.loads(metadata["annotations"]["hami.io/node-nvidia-register"])
    cards = {c["id"]: (c["devmem"], c["devcore"], c["count"]) for c in listed if c.get("health")}
    host = tuple(_thousandths(room.get(name, "0")) for name in _COUNTED)
    return Node(metadata["name"], cards, int(room["nvidia.com/gpu"]), metadata["labels"], host)


def read_quota(body):
    hard = body["spec"]["hard"]
    limits = (hard.get(f"limits.nvidia.com/{name}") for name in ("gpumem", "gpucores", "gpu"))
    amounts = (_thousandths(text) // 1000 if text else inf for text in limits)
    return Quota(body["metadata"]["namespace"], *amounts)


def read_queue(body):
    spec = body["spec"]
    (entry,) = spec.get("cards") or [{}]
    amounts = entry.get("guaranteed", 0), entry.get("limit", inf)
    namespaces = tuple(spec.get("namespaces", ()))
    return Queue(body["metadata"]["name"], namespaces, *amounts, spec.get("parent", ""))


def read_budget(body):
    allowed = body["status"].get("disruptionsAllowed", 0)
    return Budget(body["metadata"]["namespace"], _wanted(body["spec"]["selector"]), allowed)


def read_report(body):
    idle = {pod["uid"]: pod["idleSeconds"] for pod in body.get("pods", ()) if "idleSeconds" in pod}
    return Report(body["metadata"]["name"], idle)


def read_pod(body):
    metadata, spec, status = body["metadata"], body["spec"], body["status"]
    notes, namespace = metadata.get("annotations", {}), metadata["namespace"]
    group = metadata.get("labels", {}).get("scheduling.x-k8s.io/pod-group")
    plan = json.loads(notes.get("hami.io/preemption", "{}"))
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    disruption = conditions.get("DisruptionTarget", {}).get("reason")
    rules = spec.get("affinity", {}).get("podAntiAffinity", {})
    owners = (each for each in metadata.get("ownerReferences", ()) if each["kind"] in _REMAKERS)
    replaced, minutes = plan.get("replacements", ()), notes.get("hami.io/idle-after", "never")
    return Pod(
        key=f"{namespace}/{metadata['name']}",
        needs=tuple(
            _need(each, field == "initContainers")
            for field in ("initContainers", "containers")
            for each in spec.get(field, ())
        ),
        host=tuple(_requested(spec, name) for name in _COUNTED),
        selector=tuple(spec.get("nodeSelector", {}).items()),
        labels=frozenset(metadata.get("labels", {}).items()),
        shuns=tuple(
            _wanted(term["labelSelector"])
            for term in rules.get("requiredDuringSchedulingIgnoredDuringExecution", ())
        ),
        priority=spec.get("priority", 0),
        group=f"{namespace}/{group}" if group else "",
        minimum=int(notes.get("hami.io/pod-group-min", 1)),
        node=spec.get("nodeName", ""),
        shares=_shares(notes.get("hami.io/vgpu-devices-allocated", "")),
        phase=status["phase"],
        leaving="deletionTimestamp" in metadata,
        refused=conditions.get("PodScheduled", {}).get("status") == "False",
        evicted=disruption if disruption in (BY_SCHEDULER, BY_EVICTION) else "",
        victims=tuple(plan.get("victims", ())),
        target=plan.get("node") or status.get("nominatedNodeName", ""),
        kept=_shares(plan.get("devices", "")),
        received=tuple(
            (name, int(memory), card)
            for name, given in re.findall(r"(\w+) has ([^;]+)", status.get("message", ""))
            for memory, card in re.findall(r"(\d+) MiB of ([^,]+)", given)
        ),
        uid=metadata["uid"],
        preemptible=notes.get("hami.io/preemptible") != "false",
        patient=plan.get("patient", False),
        outside={"name": "hami.io/queue"} in spec.get("schedulingGates", ()),
        owner=next((each["uid"] for each in owners), ""),
        movable=notes.get("hami.io/movable") == "true",
        idle_after=inf if minutes == "never" else 60 * int(minutes.removesuffix("m")),
        meek="hami.io/replaces-idle" in notes,
        berths=tuple(
            Berth(each["victim"], each["node"], _shares(each["devices"]))
            for each in replaced
            if "node" in each
        ),
        idlers=tuple(each["victim"] for each in replaced if "node" not in each),
    )


def _wanted(selector):
    return frozenset(selector.get("matchLabels", {}).items())


def _thousandths(text):
    number = text.rstrip("mk")
    return int(number) * _THOUSANDTHS[text[len(number) :]]


def _limit(container, name):
    return _thousandths(container.get("resources", {}).get("limits", {}).get(name, "0"))


def _requested(spec, name):
    apps = sum(_limit(each, name) for each in spec["containers"])
    return max([apps, *(_limit(each, name) for each in spec.get("initContainers", ()))])


def _need(container, init):
    amounts = (_limit(container, f"nvidia.com/{name}") for name in ("gpu", "gpumem", "gpucores"))
    return Need(container["name"], init, *(amount // 1000 for amount in amounts))


def _shares(text):
    return tuple(
        tuple(
            (card, int(m), int(c)) for card, m, c in re.findall(r"([^,:]+),\w+,(\d+),(\d+)", slot)
        )
        for slot in text.split(";")[:-1]
    )
